"""A cause gives one finding, and its fix, when followed, ends it."""

import os
import subprocess
import sys

import monai.transforms as T
import nibabel as nib
import pytest
import torch
from monai.data import ArrayDataset, DataLoader, Dataset
from monai.inferers import SliceInferer, SlidingWindowInferer
from monai.losses import DiceLoss
from monai.metrics import ConfusionMatrixMetric
from torch import nn
from training_tools import CUBE, KEYS, Then, case, classes, classifier, dice, loader, mask, one_hot, scans, unet

from voxlint import Spec, check_training

CE, BCE = nn.CrossEntropyLoss(), nn.BCEWithLogitsLoss()


def check(*parts, **others):
    return check_training(*parts, **others, voxels=True, ignore=["split-overlap", "empty-label"])


def faults(report):
    return [finding for finding in report.findings if finding.severity != "note"]


def files(shapes, *steps):
    samples = [{"image": Spec(shape), "label": Spec(shape, classes=(0, 1))} for shape in shapes]
    return DataLoader(Dataset(samples, T.Compose([T.LoadImaged(KEYS), *steps])))


def validated(*steps, shapes=(CUBE,), **parts):
    return check(files([CUBE], *steps), unet(), dice(), val_loader=files(shapes, *steps), **one_hot(), **parts)


def arrays(*steps):
    images, labels = zip(*(sample.values() for sample in classes(1, 4)))
    return DataLoader(ArrayDataset(images, T.ToTensor(), labels, T.Compose([T.ToTensor(), *steps])), batch_size=2)


def overlap(decide):
    return lambda output, label: 1 - 2 * (decide(output) * label).sum() / (decide(output) + label).sum()


def slices(**parts):
    steps = T.RandSpatialCropd(KEYS, (1, -1, -1)), T.SqueezeDimd(KEYS, 1)
    return check(loader(None, *steps), unet(spatial_dims=2), dice(), val_loader=loader(), **parts)


def copies(**options):
    return [{**sample, "label": sample["image"].copy()} for sample in classes(1, **options)]


def stored_as_255(*steps):
    given = {"loader": loader(classes(255), *steps), "val_loader": loader(classes(255), *steps)}
    return check(model=unet(), loss=dice(), **given, **one_hot())


FIRST = T.EnsureChannelFirstd(KEYS)
ODD = [(18, 20, 21), (23, 20, 20), (16, 16, 16)]
# The fix, and the set-up before and after it is followed.
FIXES = {
    "over the batch, not over the channels: set dim=1": lambda fixed: check(
        loader(), unet(), overlap(lambda x: x.softmax(int(fixed))[:, 1:])
    ),
    "over a spatial axis, not over the channels: set dim=1": lambda fixed: check(
        loader(), unet(), overlap(lambda x: x.softmax(1 if fixed else -1)[:, 1:])
    ),
    "set out_channels=2": lambda fixed: check(loader(scans(0, 1)), classifier(1 + fixed), CE),
    "BCEWithLogitsLoss in its place": lambda fixed: check(loader(), unet(1), BCE if fixed else CE),
    "set out_channels=1": lambda fixed: check(loader(copies()), unet(1 if fixed else 3), nn.L1Loss()),
    "set out_channels=3": lambda fixed: check(
        loader(copies(channels=3)), unet(3 if fixed else 1, in_channels=3), nn.L1Loss()
    ),
    "the output first": lambda fixed: check(loader(), unet(1), lambda x, y: BCE(x, y) if fixed else BCE(y, x)),
    "the label second": lambda fixed: check(
        loader(), unet(1), lambda x, y: DiceLoss(sigmoid=True)(*((x, y) if fixed else (y, x)))
    ),
    "or else with AsDiscreted": lambda fixed: check(
        loader(scans(0, 1), *[T.AsDiscreted("label", to_onehot=2)] * fixed), classifier(), BCE
    ),
    "with no argmax": lambda fixed: check(
        loader(), unet(), overlap(lambda x: x.softmax(1)[:, 1:] if fixed else x.argmax(1, keepdim=True))
    ),
    "as in squeeze(1)": lambda fixed: check(
        loader(scans(0.0, 1.0, 1.0)), Then(classifier(1), lambda x: x.squeeze(1) if fixed else x.squeeze()), BCE
    ),
    "name the axis": lambda fixed: check(
        loader(classes(1, count=3)), unet(), lambda x, y: CE(x, (y.squeeze(1) if fixed else y.squeeze()).long())
    ),
    "make each label a number": lambda fixed: check(
        loader(scans(*map(int if fixed else str, (0, 1)))), classifier(), CE
    ),
    "which is text": lambda fixed: check(
        torch.utils.data.DataLoader([(torch.rand(1, *CUBE), n if fixed else str(n)) for n in (0, 1)], batch_size=2),
        classifier(),
        CE,
    ),
    "subtract 1": lambda fixed: check(loader(scans(*(n - fixed for n in (1, 2, 3, 1)))), classifier(3), CE),
    "add MapLabelValued('label', [1, 2], [0, 1])": lambda fixed: check(
        loader([case(label=mask(CUBE)[None] + 1)] * 2, *[T.MapLabelValued("label", [1, 2], [0, 1])] * fixed),
        unet(),
        dice(),
    ),
    "add MapLabelValue([4], [2])": lambda fixed: check(arrays(*[T.MapLabelValue([4], [2])] * fixed), unet(3), dice()),
    "SlidingWindowInferer(roi_size=(16, 16, 16))": lambda fixed: validated(
        FIRST, shapes=ODD, inferer=SlidingWindowInferer(CUBE) if fixed else None
    ),
    "SliceInferer(roi_size=(16, 16))": lambda fixed: slices(inferer=SliceInferer(roi_size=(16, 16)) if fixed else None),
    "threshold=0.5) after loading, in both": lambda fixed: stored_as_255(
        *[T.AsDiscreted(["label"], threshold=0.5)] * fixed
    ),
    "add EnsureChannelFirstd(['image', 'label'])": lambda fixed: validated(
        *[FIRST] * fixed, inferer=SlidingWindowInferer(CUBE)
    ),
    "add EnsureChannelFirstd(['label'])": lambda fixed: validated(FIRST if fixed else T.EnsureChannelFirstd("image")),
    "put EnsureChannelFirstd": lambda fixed: check(
        files([CUBE], *[FIRST] * fixed, T.Resized(KEYS, CUBE, mode="nearest")), unet(), dice()
    ),
}


@pytest.mark.parametrize("fix", FIXES)
def test_the_one_finding_ends_with_its_fix(fix):
    (finding,) = faults(FIXES[fix](False))
    assert fix in f"{finding.message}: {finding.fix}"
    assert faults(FIXES[fix](True)) == []


def test_a_cause_takes_the_gravity_and_the_cases_of_its_symptoms():
    (encoding,) = faults(stored_as_255())
    assert (encoding.severity, encoding.cases) == ("error", (0, 1, 2, 3)) and "255" in encoding.raises
    (sizes,) = faults(validated(FIRST, shapes=ODD))
    assert sizes.cases == (1, 2)


def test_a_crash_stays_when_its_cause_is_ignored():
    report = check_training(loader(classes(255)), unet(), dice(), voxels=True, ignore="label-encoding")
    assert [finding.code for finding in faults(report)] == ["class-without-output"]


def test_a_broadcast_is_shown_at_its_true_size():
    (finding,) = faults(check(loader(copies()), unet(3), nn.L1Loss()))
    assert "2x3x16x16x16" in finding.message


@pytest.mark.parametrize("background", [True, False])
def test_a_score_that_the_background_carries_is_a_note(background):
    metric = ConfusionMatrixMetric(background, "precision")
    report = check(loader(), unet(), dice(), **one_hot(metric=metric))
    assert report and [finding.code for finding in report.findings] == ["wrong-score"] * background


def test_a_mask_that_is_never_loaded_is_one_error(tmp_path):
    nib.save(nib.Nifti1Image(mask(CUBE), None), path := str(tmp_path / "mask.nii"))
    images = Dataset([{"image": Spec(CUBE), "label": path}], T.LoadImaged("image", ensure_channel_first=True))
    (finding,) = check(DataLoader(images), unet(), dice()).findings
    assert (finding.code, finding.severity) == ("not-loaded", "error")


def test_a_loss_may_read_text_itself():
    def loss(output, names):
        return CE(output, torch.tensor([["healthy", "ill"].index(name) for name in names]))

    report = check(loader(scans("healthy", "ill")), classifier(), loss)
    assert report and any("label is text" in clause for clause in report.unchecked)


def test_cases_that_the_loss_leaves_out_are_a_note():
    report = check(loader(), unet(), lambda output, label: dice()(output[-1:], label[-1:]))
    assert report and [finding.code for finding in report.findings] == ["no-gradient"]


def test_a_softmax_over_all_voxels_is_not_taken_for_one_over_the_channel():
    model = Then(unet(1), lambda x: torch.softmax(x.flatten(2), -1).view_as(x))
    assert not faults(check(loader(), model, DiceLoss()))


def test_the_caller_keeps_nothing_of_torchs_compiler():
    program = """
import os, sys, monai, torch, voxlint
compiler = sys.modules.get("torch._dynamo")  # which some releases import at their start
data = torch.utils.data.DataLoader([(torch.ones(1, 4, 4), torch.ones(1, 4, 4))] * 2)
model = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), torch.nn.BatchNorm2d(1))
check, before = voxlint.check_training, dict(os.environ)
assert check(data, model).memory.training_step
class Compiling(torch.nn.Sequential):
    def forward(self, image):
        from torch._dynamo.utils import counters
        return torch.compiler.disable(super().forward)(image) * (torch._dynamo.config.cache_size_limit > len(counters))
report = check(data, Compiling(*model))
assert report.ok and report.memory.training_step
assert os.environ == before and sys.modules.get("torch._dynamo") is compiler
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TORCHINDUCTOR")}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)
