"""The network and the other parts after a loader, and the keys that the code reads, as the source shows them."""

from pathlib import Path

import pytest

from voxlint.source.check import check_sources
from voxlint.source.options import CheckOptions
from voxlint.source.reading.search import read_sources

HEAD = """\
import torch, monai, monai.transforms as T
from monai.data import DataLoader, Dataset, decollate_batch
from monai.inferers import SlidingWindowInferer, sliding_window_inference
from monai.losses import DiceLoss
from tqdm import tqdm
keys = ["image", "label"]
def loader(*steps):
    return DataLoader(Dataset(files, T.Compose([T.LoadImaged(keys, ensure_channel_first=True), *steps])))
def unet(classes=1):
    return monai.networks.nets.UNet(3, 1, classes, (4, 8, 16), (2, 2))
train_loader = loader(T.ResizeWithPadOrCropd(keys, (16, 16, 16)))
net = torch.nn.DataParallel(unet().to(device))
dice, metric = DiceLoss(sigmoid=True), monai.metrics.DiceMetric()
"""
TRAIN = """
for step, batch in enumerate(tqdm(train_loader)):
    x, y = batch["image"].to(device), batch["label"].cuda()
    out = net(x)
    {}
"""
VALIDATE = (
    TRAIN.format("dice(out, y).backward()")
    + """
val_loader = loader()
for batch in val_loader:
    y, out = batch["label"], sliding_window_inference(batch["image"], {}, 1, lambda window: net(window))
    {}
"""
)
OWN = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv3d(1, 1, 1).cuda()
    def forward(self, x):
        return self.conv(x).sigmoid()
net = Net().to(device)
"""
LIGHTNING = """
import lightning
class Module(lightning.LightningModule):
    def __init__(self):
        self.net, self.loss = unet(), DiceLoss({})
    def forward(self, x): return self.net(x)
    def train_dataloader(self): return train_loader
    def training_step(self, batch, batch_idx): return self.loss(self(batch["image"]), batch["label"])
lightning.Trainer().fit(Module())
"""
ENGINE = "monai.engines.SupervisedTrainer(device, 1, train_loader, net, optimiser, DiceLoss({})).run()"
ITEMS = "post = T.Compose([{}]); metric(y_pred=[post(each) for each in decollate_batch(out)], y=y)"
KEYED = """batch["pred"], post = out, T.Compose([{}T.AsDiscreted("pred", threshold=0.5)])
    out, y = monai.handlers.from_engine(["pred", "label"])([post(each) for each in decollate_batch(batch)])
    metric(out, y)"""
CAST = """for batch in loader(T.ResizeWithPadOrCropd(keys, (16, 16, 16)), T.CastToTyped("image", torch.{})):
    net(batch["image"]{})"""
WINDOWED = """train_loader = loader(T.ResizeWithPadOrCropd(keys, (37, 37, 37)))
for batch in train_loader:
    dice(SlidingWindowInferer({})(batch["image"], net), batch["label"]).backward()"""
SOURCES = {
    TRAIN.format("dice(out, y)"): [],
    TRAIN.format("DiceLoss()(out, y)"): ["wrong-activation"],
    TRAIN.format("DiceLoss()(torch.sigmoid(out), y.float())"): [],
    TRAIN.format("dice(out.sigmoid(), y)"): ["wrong-activation"],
    TRAIN.format("DiceLoss(softmax=True)(out, y)"): ["wrong-activation"],
    OWN + TRAIN.format("dice(out, y)"): ["wrong-activation"],
    OWN + TRAIN.format("DiceLoss()(out, y)"): [],
    LIGHTNING.format(""): ["wrong-activation"],
    LIGHTNING.format("sigmoid=True"): [],
    "train_loader = DataLoader(Dataset(files, T.Compose([T.LoadImaged(keys, ensure_channel_first=True)])), "
    "batch_size=settings.size)" + TRAIN.format("DiceLoss()(out, y)"): ["wrong-activation"],
    CAST.format("float64", ""): ["network-raises"],
    CAST.format("float64", ".float()"): [],
    CAST.format("float16", ""): [],
    ENGINE.format(""): ["wrong-activation"],
    "train_loader = loader(T.ResizeWithPadOrCropd(keys, (18, 16, 16)))" + TRAIN.format("pass"): ["network-raises"],
    "net = unet(3)" + TRAIN.format("DiceLoss(softmax=True)(out, y)"): [],  # the label's file may be one-hot
    "net = monai.networks.nets.UNet(dimensions=3, in_channels=1, out_channels=1, channels=(4, 8), strides=(2,))"
    + TRAIN.format("DiceLoss()(out, y)"): [
        "removed-transform",
        "wrong-activation",
    ],
    """import functools
infer = functools.partial(sliding_window_inference, roi_size=16, sw_batch_size=1, predictor=net)
for batch in loader(T.CropForegroundd(keys, "image")):
    out = infer(batch["image"]) if infer is not None else net(batch["image"])""": [],
    """def predict(x):
    out = net(x).relu()
    return out / out.max()
for batch in loader(T.CropForegroundd(keys, "image")):
    sliding_window_inference(batch["image"], 16, 1, predict)""": [],
    WINDOWED.format(16): [],
    WINDOWED.format(18): ["network-raises"],
    VALIDATE.format((18, 16, 16), "pass"): ["network-raises"],
    VALIDATE.format(16, ITEMS.format("T.Activations(sigmoid=True), T.AsDiscrete(threshold=0.5)")): [],
    VALIDATE.format(16, ITEMS.format("T.AsDiscrete(threshold=0.5)")): ["misplaced-threshold"],
    VALIDATE.format(16, "metric((out.sigmoid() > 0.5).float(), y)"): [],
    VALIDATE.format(16, "metric(out > 0.5, y)"): ["misplaced-threshold"],
    VALIDATE.format(16, KEYED.format("T.Activationsd('pred', sigmoid=True), ")): [],
    VALIDATE.format(16, KEYED.format("")): ["misplaced-threshold"],
    TRAIN.format("batch['image_meta_dict']"): ["missing-key"],
    TRAIN.format("decollate_batch(batch)[0]['label_meta_dict']"): ["missing-key"],
    TRAIN.format("print(f\"{batch['image_meta_dict']}\")"): ["missing-key"],
    "for batch in loader(T.ResizeWithPadOrCropd(keys, (18, 16, 16))): dice(net(batch['image']), batch['age'])": [
        "network-raises"
    ],
    TRAIN.format("batch['lable']"): ["missing-key"],
    TRAIN.format("batch['patient'], batch['label_path']"): [],
    "for batch in loader(T.DeleteItemsd('label')): batch['label']": ["missing-key"],
    "T.Compose([T.LoadImaged('image', image_only=False)])(case)['image_meta_dict']": [],
    "Dataset(files, T.Compose([T.LoadImaged('image')]))[0]['image_meta_dict']": ["missing-key"],
}
NOT_SHOWN = [
    TRAIN.format("DiceLoss()(activate(out), y)"),
    TRAIN.format("out.sigmoid_(); DiceLoss()(out, y)"),
    TRAIN.format("out[:, 0] = 1; DiceLoss()(out, y)"),
    TRAIN.format("if out.max() > 1: out = out.sigmoid()\n    DiceLoss()(out, y)"),
    TRAIN.format("DiceLoss()(out if out.max() < 1 else out.sigmoid(), y)"),
    "net.model[2] = torch.nn.Sigmoid()" + TRAIN.format("DiceLoss()(out, y)"),
    OWN + "net.conv = other" + TRAIN.format("dice(out, y)"),
    TRAIN.format("if 'image_meta_dict' in batch: batch['image_meta_dict']"),
    TRAIN.format("try: batch['image_meta_dict']\n    except KeyError: pass"),
    TRAIN.format("batch.update(more); batch['image_meta_dict']"),
    TRAIN.format("batch['image_meta_dict'] = {}; batch['image_meta_dict']"),
]


def alarms(project, source):
    project("train.py", HEAD + source)
    reports = check_sources([Path()], CheckOptions()).reports
    return [(report, each) for report in reports for each in report.findings if each.severity != "note"]


@pytest.mark.parametrize(("source", "codes"), SOURCES.items(), ids=range(len(SOURCES)))
def test_errors_and_warnings(project, source, codes):
    assert sorted(finding.code for _, finding in alarms(project, source)) == codes


@pytest.mark.parametrize("source", NOT_SHOWN, ids=range(len(NOT_SHOWN)))
def test_nothing_is_read_where_the_source_does_not_show_it(project, source):
    project("train.py", HEAD + source)
    pipelines = read_sources([Path()]).pipelines
    assert pipelines and not any(each.flow and each.flow.loss for each in pipelines)
    assert {read.key for each in pipelines for read in each.reads} <= {"image", "label"}


def test_a_finding_on_the_loss_has_its_line_and_heeds_a_comment_there(project):
    source = "plain = DiceLoss(){}" + TRAIN.format("plain(out, y)")
    ((report, finding),) = alarms(project, source.format(""))
    assert report.steps[finding.step].location == f"train.py:{HEAD.count(chr(10)) + 1}"
    assert not alarms(project, source.format("  # voxlint: ignore[wrong-activation]"))


def test_data_tells_the_channels_and_classes_of_the_label(voxlint, project, scans):
    project("train.py", HEAD + "net = unet(3)" + TRAIN.format("DiceLoss(softmax=True)(out, y)"))
    assert voxlint("check").status == 0
    assert "error[loss-raises]" in voxlint("check", "--data", scans).out


def test_a_threshold_is_reported_at_its_comparison(project):
    source = HEAD + VALIDATE.format(16, "metric(out > 0.5, y)")
    project("train.py", source)
    reports = check_sources([Path()], CheckOptions()).reports
    places = [
        each.steps[found.step].location for each in reports for found in each.findings if found.severity != "note"
    ]
    assert places == [f"train.py:{len(source.splitlines())}"]
    assert "(a comparison)" in "".join(map(str, reports))
