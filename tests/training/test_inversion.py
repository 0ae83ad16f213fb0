"""Dictionary post-processing, against what real MONAI makes of a perfect prediction."""

import monai.transforms as T
import pytest
import torch
from monai.data import DataLoader, Dataset, MetaTensor, decollate_batch
from monai.inferers import SlidingWindowInferer
from monai.metrics import DiceMetric
from training_tools import KEYS, codes, unet

from voxlint import check_pipeline, check_training

ARGMAX = T.AsDiscreted("pred", argmax=True)


def preprocessing(keys=KEYS):
    respace = T.Spacingd(keys, 1.7, mode=("bilinear", "nearest")[: len(keys)])
    return T.Compose([T.LoadImaged(KEYS, ensure_channel_first=True), respace])


def undo(pipeline, orig_keys="image"):
    return T.Invertd("pred", pipeline, orig_keys, nearest_interp=False)


def arrives_intact(pipeline, post, sample):
    item = pipeline(sample)
    label = preprocessing()(sample)["label"].as_tensor()
    scores = torch.cat([label == value for value in range(3)]).float()
    try:
        prediction = T.Compose(post)({**item, "pred": MetaTensor(scores).copy_meta_from(item["image"])})["pred"]
    except RuntimeError:
        return None
    return prediction.shape[1:] == (24, 22, 20) and set(prediction.unique().tolist()) <= {0, 1, 2}


@pytest.mark.parametrize(
    "post",
    [
        lambda own: [undo(own), ARGMAX],
        lambda own: [undo(T.Compose(own.transforms)), ARGMAX],
        lambda own: [ARGMAX, T.Invertd("pred", own, "image")],
        lambda own: [ARGMAX, undo(own, "label")],
        lambda own: [ARGMAX, undo(own)],
        lambda own: [undo(own, None), ARGMAX],
        lambda own: [undo(own, "img"), ARGMAX],
        lambda own: [undo(preprocessing()), ARGMAX],
        lambda own: [ARGMAX],
    ],
)
def test_a_prediction_must_get_back_to_its_scan(post, scans, tmp_path):
    sample, pipeline = scans.pair(classes=(2, 1)), preprocessing()
    steps, loader = post(pipeline), DataLoader(Dataset([sample], pipeline))
    save = T.SaveImaged("pred", output_dir=tmp_path / "saved")
    parts = {"inferer": SlidingWindowInferer(8), "post_pred": T.Compose([*steps, save])}
    patches = DataLoader(Dataset([sample], T.Compose([pipeline, T.RandSpatialCropd(KEYS, 8)])))
    report = check_training(patches, unet(3), val_loader=loader, **parts, ignore="split-overlap")
    intact = arrives_intact(pipeline, steps, sample)
    found = [(finding.code, finding.severity) for finding in report.findings if finding.severity != "note"]
    assert found == ([] if intact else [("wrong-inversion", "error" if intact is None else "warning")])
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize(("keys", "expected"), [(["image"], []), (KEYS, ["wrong-inversion"])])
def test_prediction_and_label_must_end_on_one_grid(keys, expected, scans):
    sample, pipeline = scans.pair(classes=(2, 1)), preprocessing(keys)
    patches = DataLoader(Dataset([sample], T.Compose([preprocessing(), T.RandSpatialCropd(KEYS, 8)])))
    parts = {
        "inferer": SlidingWindowInferer(8),
        "post_pred": [undo(pipeline), ARGMAX],
        "metric": DiceMetric(num_classes=3),
    }
    loader = DataLoader(Dataset([sample], pipeline))
    assert codes(check_training(patches, unet(3), val_loader=loader, **parts, ignore="split-overlap")) == expected


def test_a_label_that_is_left_on_its_file_for_an_inverted_prediction_is_not_misaligned(scans):
    sample, pipeline = scans.pair(classes=(2, 1)), T.Compose([preprocessing(["image"]), T.Flipd("image", 0)])
    patches = DataLoader(Dataset([sample], T.Compose([preprocessing(), T.RandSpatialCropd(KEYS, 8)])))
    loader = DataLoader(Dataset([sample], pipeline))

    def found(loader, post, **parts):
        report = check_training(loader, unet(3), post_pred=post, metric=DiceMetric(num_classes=3), **parts)
        return [finding.code for finding in report.findings]

    parts = {"val_loader": loader, "inferer": SlidingWindowInferer(8)}
    assert "misaligned" not in found(patches, [undo(pipeline), ARGMAX], **parts)
    assert "misaligned" in found(patches, [undo(pipeline), ARGMAX, T.Flipd("pred", 1)], **parts)
    assert "misaligned" in found(loader, [undo(pipeline), ARGMAX])  # it is trained on


def test_every_case_is_traced_through_the_post_processing(scans, tmp_path):
    pipeline = T.Compose([T.LoadImaged(KEYS, ensure_channel_first=True), T.SpatialPadd(KEYS, 16)])
    samples = [scans.pair(shape=(12 if case == 13 else 16, 16, 16)) for case in range(30)]
    post = [ARGMAX, T.SaveImaged("pred", output_dir=tmp_path)]
    assert codes(check_training(DataLoader(Dataset(samples[:13], pipeline)), unet(3), post_pred=post)) == []
    assert codes(check_training(DataLoader(Dataset(samples, pipeline)), unet(3), post_pred=post)) == ["wrong-inversion"]


@pytest.mark.parametrize(
    "last", [T.ToTensord("image"), T.ToNumpyd("image"), T.EnsureTyped("image")], ids=lambda step: type(step).__name__
)
def test_a_conversion_that_loses_the_history(last, scans):
    sample, pipeline = scans.pair(classes=(2, 1)), T.Compose([*preprocessing().transforms, last])
    item = decollate_batch(next(iter(loader := DataLoader(Dataset([sample], pipeline)))))[0]
    try:
        is_back = undo(pipeline)({**item, "pred": item["image"].clone()})["pred"].shape[1:] == (24, 22, 20)
    except (RuntimeError, ValueError):
        is_back = False
    report = check_training(loader, torch.nn.Conv3d(1, 3, 1), post_pred=[undo(pipeline), ARGMAX])
    assert codes(report) == ([] if is_back else ["wrong-inversion"])
    assert is_back == isinstance(last, T.EnsureTyped)


def test_post_processing_alone_is_quiet_on_scores_that_go_back_to_the_label(scans):
    pipeline = preprocessing(["image"])
    item = pipeline(scans.pair())
    item["pred"] = MetaTensor(torch.randn(3, *item["image"].shape[1:])).copy_meta_from(item["image"])
    assert check_pipeline([undo(pipeline), T.AsDiscreted("pred", argmax=True, to_onehot=3)], None, item)
