"""A fault is reported once, and what it hides is still checked or is listed as not checked."""

import monai.transforms as T
import pytest
from monai.losses import DiceLoss
from torch import nn
from training_tools import CUBE, Then, case, classes, codes, dice, loader, one_hot, unet

from voxlint import check_training

IMAGE_ALONE = T.Resized("image", CUBE)
LARGER = (20, 20, 20)
NO_SOFTMAX = DiceLoss(to_onehot_y=True)
# The sizes of the cases, the steps, and the finding on the step at fault.
LABELS_APART = {
    "sizes differ": ([LARGER, (24, 20, 20)], [IMAGE_ALONE], "skipped-resize"),
    "one size": ([LARGER, LARGER], [IMAGE_ALONE], "misaligned"),
    "a crop": ([LARGER, LARGER], [T.RandSpatialCropd("image", CUBE)], "misaligned"),
    "two sizes": ([LARGER, LARGER], [IMAGE_ALONE, T.Resized("label", (8, 8, 8), mode="nearest")], "unequal-sizes"),
    "the image skips it": ([LARGER, (22, 20, 20)], [T.Resized("label", CUBE, mode="nearest")], "skipped-resize"),
}


@pytest.mark.parametrize("name", LABELS_APART)
def test_a_label_of_another_size_is_not_the_fault_of_the_loss(name):
    shapes, steps, code = LABELS_APART[name]
    report = check_training(loader([case(shape) for shape in shapes], *steps), unet(), NO_SOFTMAX)
    assert [(found.code, found.severity) for found in report.findings] == [
        (code, "error"),
        ("wrong-activation", "warning"),
    ]
    assert report.complete == (name != "the image skips it")


def test_a_label_of_another_size_is_not_the_fault_of_the_metric():
    held_out = loader([case(LARGER)], IMAGE_ALONE, batch_size=1)
    parts = {**one_hot(), "post_pred": T.Activations(softmax=True)}
    report = check_training(loader(), unet(), dice(), val_loader=held_out, ignore="preprocessing-mismatch", **parts)
    assert codes(report) == ["misaligned", "wrong-score"]
    assert report.findings[0].raises


def test_a_second_reason_for_the_loss_to_raise_is_reported():
    report = check_training(loader(classes(1, shape=LARGER), IMAGE_ALONE), unet(), DiceLoss(softmax=True))
    assert codes(report) == ["loss-raises", "misaligned"]
    assert ["one-hot" in found.fix for found in report.findings if found.code == "loss-raises"] == [True]


def test_an_output_of_another_size_than_its_image_is_the_fault_of_the_loss():
    report = check_training(loader(), Then(unet(), nn.MaxPool3d(2)), NO_SOFTMAX)
    assert codes(report) == ["loss-raises", "wrong-activation"]


def test_a_loss_that_raises_is_judged_with_its_fix():
    assert codes(check_training(loader(), unet(), DiceLoss())) == ["loss-raises", "wrong-activation"]


def test_a_class_without_an_output_shows_behind_the_size_of_the_label():
    report = check_training(loader(classes(1, 2, shape=LARGER), IMAGE_ALONE), unet(), dice())
    assert codes(report) == ["class-without-output", "misaligned"]


def test_a_loss_that_nothing_mends_is_listed_as_not_checked():
    report = check_training(loader(), unet(), lambda output, label: output.no_such_method())
    assert codes(report) == ["loss-raises"]
    assert report.gaps == ["what the loss makes of a right answer, since it raises"]


def test_what_follows_a_part_of_validation_that_raises_is_listed_as_not_checked():
    parts = {**one_hot(), "post_label": lambda label: label.no_such_method()}
    report = check_training(loader(), unet(), lambda output, label: output.no_such_method(), **parts)
    assert codes(report) == ["loss-raises", "validation-raises"]
    assert report.gaps == [
        "what the loss makes of a right answer, since it raises",
        "what validation makes of a right answer, since the post-processing of the label raises",
    ]
