"""The inferer, the post-processing or the metric raises.

Each is really run, as in a validation loop, on a small made-up prediction and a label of the true form. A real run
meets this only after its first epoch, and some metrics raise only when they are aggregated.

Bad:
    inferer = monai.inferers.SlidingWindowInferer((32, 32))
    check_training(loader(), unet(), val_loader=loader(), inferer=inferer)
Good:
    inferer = monai.inferers.SlidingWindowInferer((32, 32, 32))
    check_training(loader(), unet(), val_loader=loader(), inferer=inferer)
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.checks._training import NAMED_SQUEEZE, adding_channel, part_name, worded
from voxlint.model.finding import Finding
from voxlint.model.size import show
from voxlint.training.faults import PartRaises
from voxlint.training.parts import Followed

_FIXES = {
    "inferer": "give the window the axes of the volume, and use SliceInferer for a 2D network on volumes",
    "post_pred": "it gets one case of the network's output, channels first; match its arguments to that",
    "post_label": "it gets one case's label as the loader gives it; match its arguments to that",
    "metric": "bring prediction and label to one form with post_pred and post_label, such as one-hot",
}


_FIXES_BY_REMEDY = {
    "batch": NAMED_SQUEEZE,
    "resize": "give the label the size of the output",
    "label size": "give the label the size of the image, or undo the image's steps on the prediction with Invertd",
}


def find(followed: Followed) -> Iterator[Finding]:
    for fault in followed.of_kind(PartRaises):
        if fault.part not in _FIXES:
            continue
        message = f"{part_name(followed, fault)} raises"
        if fault.given:
            message += f" on {' and '.join(map(show, fault.given[:2]))}"
        details = []
        if fault.part != "inferer" and any(len(shape) > 2 for shape in fault.given):
            details.append("the spatial sizes are made up")
        yield worded(followed, fault, "validation-raises", message, _fix(followed, fault), details, fault.error)


def _fix(followed: Followed, fault: PartRaises) -> str:
    if fault.remedy == "channel axis":
        return adding_channel(followed, fault)
    return _FIXES_BY_REMEDY.get(fault.remedy or "", _FIXES[fault.part])
