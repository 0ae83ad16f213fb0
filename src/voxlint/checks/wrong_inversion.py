"""The prediction does not get back to the scan's own grid intact.

`Invertd` undoes the steps of `transform` that name `orig_keys`. With another key it does nothing, in silence, and with
another `Compose` it raises, as it does after workers that a fork server starts, the default from Python 3.14. It must
come before the argmax, or use nearest neighbours. Without it, `SaveImaged` writes the resampled grid.

Bad:
    scans = loader(T.Spacingd(keys, 2.0, mode=("bilinear", "nearest")))
    undo = T.Invertd("pred", scans.dataset.transform, "image", nearest_interp=False)
    check_training(scans, unet(), post_pred=T.Compose([T.AsDiscreted("pred", argmax=True), undo]))
Good:
    scans = loader(T.Spacingd(keys, 2.0, mode=("bilinear", "nearest")))
    undo = T.Invertd("pred", scans.dataset.transform, "image", nearest_interp=False)
    check_training(scans, unet(), post_pred=T.Compose([undo, T.AsDiscreted("pred", argmax=True)]))
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.checks._inversion import explained
from voxlint.checks._training import worded
from voxlint.model.finding import Finding
from voxlint.training.faults import WrongInversion
from voxlint.training.parts import Followed


def find(followed: Followed) -> Iterator[Finding]:
    for fault in followed.of_kind(WrongInversion):
        message, fix = explained(fault.why, fault.key, fault.other, followed.feed.image)
        details = [] if fault.step is None else [f"see step {fault.step} of the pipeline"]
        yield worded(followed, fault, "wrong-inversion", message, fix, details, fault.error)
