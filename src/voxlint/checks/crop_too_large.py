"""A random crop is larger than the image, and raises.

`RandCropByPosNegLabeld` and `RandCropByLabelClassesd` refuse an image that is smaller than the patch on any axis,
which resampling or a foreground crop can bring about. After a foreground crop it is a note until `voxels=True`
settles it.

Bad:
    check_pipeline([load, T.RandCropByPosNegLabeld(keys, "label", (48, 48, 48))], keys, [pair])
Good:
    steps = [load, T.SpatialPadd(keys, 48), T.RandCropByPosNegLabeld(keys, "label", (48, 48, 48))]
    check_pipeline(steps, keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.fixes.insertions import padding_for
from voxlint.analysis.run import Run
from voxlint.model.edits import worded
from voxlint.model.finding import Finding
from voxlint.model.observations import CropTooLarge
from voxlint.model.size import VOXELS, origin_of, show, typical
from voxlint.model.wording import quoted

_BY_HAND = "crop less; or pad all that the crop reads to the size of its patch, before any indices are taken"


def _reason(own: CropTooLarge) -> str:
    return f"is {show(own.size)}, and the crop needs {show(own.patch)}"


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(CropTooLarge):
        what, step, names = group.what, group.step or 0, quoted(group.keys)
        patch, crop = tuple(map(typical, what.patch)), run.steps[step]
        origin = group.first.origin
        sure = group.severity == "error"
        message = (
            f"{run.at(step)}, cuts {show(patch)} from {names}, which {'is' if origin is None else 'may be'} smaller"
        )
        settle = "" if sure or not (origin or 0) & VOXELS else "; voxels=True tells whether it is needed"
        size = crop.facts.patch or (() if origin_of(what.patch) else patch)
        edits = padding_for(run, run.earliest(group.by_case), crop, size)
        fix = (worded(edits, run.spelling) or _BY_HAND) + settle
        yield run.finding(group, message, fix, [f"its size there is {show(what.size)}"], edits, reason=_reason)
