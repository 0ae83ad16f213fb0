"""Every rule against real MONAI: shape, dtype, kind, affine, keys, and whether it raises."""

import monai.transforms as T
import numpy as np
import pytest
from monai.data import set_track_meta
from rules.chain_judge import judge
from rules.rule_cases import BOTH, CASES, INPUTS, OBLIQUE, SIZE, UPRIGHT
from rules.rule_oracle import saved, voxels

from voxlint import check_pipeline
from voxlint.engine.registry import RULES
from voxlint.probe.apply import PROBED

MARKERS = {"Mark": ("m",), "RandMark": ("m",), "RangePush": ("m",), "RandRangePush": ("m",), "RangePop": ()}
MARKERS["RandRangePop"] = ()
WRITERS = {
    "SaveImaged": lambda folder: T.SaveImaged("image", output_dir=folder, print_log=False),
    "SaveClassificationd": lambda folder: T.SaveClassificationd("image", output_dir=folder),
    "WriteFileMappingd": lambda folder: T.WriteFileMappingd("image", folder / "map.json"),
}
TESTED_APART = {"LoadImaged", "Invertd", "ToCupyd", *MARKERS, *WRITERS}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    return {name: make(folder) for name, (_, make) in INPUTS.items()}


def agreed(steps, sample):
    """The outcome that voxlint and MONAI agree on."""
    verdict = judge(T.Compose(steps), sample)
    assert verdict.faults == []
    assert verdict.outcome == "error" or {step.basis for step in verdict.report.steps} == {"rule"}
    return verdict.outcome


def load():
    return T.LoadImaged(BOTH, ensure_channel_first=True)


@pytest.mark.parametrize("name", dict.fromkeys(case.name for case in CASES))
def test_a_rule_agrees_with_monai(name, samples):
    outcomes, faults = set(), []
    for case in (case for case in CASES if case.name == name):
        for given, (rank, _) in INPUTS.items():
            steps = [load()] * ("files" in given) + case.build(rank)
            try:
                outcomes.add(agreed(steps, {**samples[given], **case.extra(rank)}))
            except AssertionError as error:
                faults.append(f"{given}, {case.options}: {error}")
    assert not faults, "\n".join(faults)
    assert "runs" in outcomes


def test_every_dictionary_transform_has_a_rule_or_is_probed():
    classes = {item for item in vars(T).values() if isinstance(item, type) and issubclass(item, T.MapTransform)}
    assert {cls.__name__ for cls in classes - RULES.keys() - {T.MapTransform}} <= set(PROBED)


def test_every_rule_has_a_differential_case():
    ruled = {rule.name for cls, rule in RULES.items() if cls.__module__.startswith("monai.")}
    assert ruled - {case.name for case in CASES} - TESTED_APART == set()


@pytest.mark.parametrize("size", [SIZE[:2], SIZE, (*SIZE, 3)])
@pytest.mark.parametrize(
    "options",
    [{}, {"ensure_channel_first": True}, {"dtype": None}, {"image_only": False, "dtype": np.uint8}],
    ids=str,
)
def test_loading(size, options, tmp_path):
    path = saved(tmp_path / "a.nii", voxels("image", size), OBLIQUE, "int16")
    sample = {"image": path, "label": [path, path]}
    assert agreed([T.LoadImaged(BOTH, **options), T.EnsureChannelFirstd(BOTH)], sample) == "runs"


def test_loading_without_metadata(samples):
    set_track_meta(False)
    try:
        agreed([load()], samples["3D files"])
        steps = [T.LoadImaged(BOTH), T.EnsureChannelFirstd(BOTH, channel_dim="no_channel"), T.Spacingd(BOTH, 2.0)]
        assert agreed(steps, samples["3D files"]) == "runs"
    finally:
        set_track_meta(True)


UNDONE = {
    "resampled": lambda: [T.Orientationd("image", "RAS"), T.Spacingd("image", 1.6), T.ScaleIntensityd("image")],
    "cropped": lambda: [T.CenterSpatialCropd("image", 5), T.DivisiblePadd("image", 4)],
    "random": lambda: [T.RandFlipd("image", 0.5), T.RandSpatialCropd("image", 4)],
    "foreground": lambda: [T.CropForegroundd("image", "label"), T.Zoomd("image", 1.5, keep_size=False)],
}


@pytest.mark.parametrize("undone", UNDONE)
@pytest.mark.parametrize("given", ["3D files", "3D oblique", "2D oblique"])
@pytest.mark.parametrize("options", [{}, {"nearest_interp": False, "to_tensor": False}], ids=str)
def test_inverting(undone, given, options, samples):
    forward = T.Compose([load()] * ("files" in given) + UNDONE[undone]())
    predict = [T.CopyItemsd("image", names="pred"), T.AsDiscreted("pred", argmax=True)]
    assert agreed([forward, *predict, T.Invertd("pred", forward, "image", **options)], samples[given]) == "runs"


@pytest.mark.parametrize("name", [name for name in WRITERS if hasattr(T, name)])
def test_writers_leave_the_data_and_are_not_run(name, tmp_path):
    sample = {key: saved(tmp_path / f"{key}.nii", voxels(key, SIZE), UPRIGHT) for key in BOTH}
    save = T.SaveImaged("image", output_dir=tmp_path / "out", print_log=False, savepath_in_metadict=True)
    steps = [T.LoadImaged(BOTH, ensure_channel_first=True, image_only=False), save, WRITERS[name](tmp_path / "out")]
    assert check_pipeline(steps, BOTH, [sample]).ok
    assert not (tmp_path / "out").exists()
    assert agreed(steps, sample) == "runs"


def test_saving_a_class_needs_the_metadata_key(samples, tmp_path):
    assert agreed([WRITERS["SaveClassificationd"](tmp_path)], samples["3D oblique"]) == "error"


def test_steps_for_a_gpu_need_none(samples):
    steps = [*(getattr(T, name)(*arguments) for name, arguments in MARKERS.items()), T.ToCupyd("image")]
    report = check_pipeline(steps, BOTH, [samples["3D oblique"]], batch_size=1)
    assert {step.basis for step in report.steps} == {"rule"}
    assert report.shape("image") == (2, *SIZE)


@pytest.mark.parametrize(
    ("step", "reads", "creates", "removes"),
    [
        (T.CropForegroundd("image", "label"), BOTH, ("foreground_start_coord", "foreground_end_coord"), ()),
        (T.RandWeightedCropd("image", "label", (3, 3, 3)), BOTH, (), ()),
        (T.RandCropByPosNegLabeld("image", "label", 3), BOTH, (), ()),
        (T.MaskIntensityd("image", mask_key="label"), BOTH, (), ()),
        (T.ResampleToMatchd("image", "label"), BOTH, (), ()),
        (T.ConcatItemsd(BOTH, "joined"), BOTH, ("joined",), ()),
        (T.CopyItemsd("label", names="twin"), ("label",), ("twin",), ()),
        (T.SplitDimd("image"), ("image",), ("image_0", "image_1"), ()),
        (T.FromMetaTensord("image"), ("image",), ("image_meta_dict", "image_transforms"), ()),
        (T.SelectItemsd("image"), ("image",), (), ("label",)),
        (T.DeleteItemsd("image"), (), (), ("image",)),
        (T.Flipd(("image", "absent"), allow_missing_keys=True), ("image",), (), ()),
    ],
    ids=lambda given: type(given).__name__ if callable(given) else "",
)
def test_the_keys_that_a_step_touches(step, reads, creates, removes, samples):
    (traced,) = check_pipeline([step], None, [samples["3D oblique"]], batch_size=1).steps
    assert (set(traced.reads), traced.creates, traced.removes) == (set(reads), creates, removes)
