"""A label is interpolated, which invents values between its classes.

Most spatial steps default to a smooth mode. The edge between classes 0 and 2 then holds class 1, and a later cast to
integers shaves every structure. Under `lazy=True` MONAI drops each step's mode, and only `overrides` sets it.

One-hot labels may be interpolated, and so may a binary mask that is thresholded afterwards. A linear mode beside
a spline for the image is a note, since it seems chosen to give soft labels. In `Resized` and
`Zoomd`, take `"nearest-exact"`: their `"nearest"` lies half a voxel off the smooth modes.

Bad:
    check_pipeline([load, T.Resized(keys, (48, 48, 24))], keys, [pair])
Good:
    check_pipeline([load, T.Resized(keys, (48, 48, 24), mode=("area", "nearest-exact"))], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from voxlint.analysis.fixes.keys import keeping_classes, overriding
from voxlint.analysis.fixes.per_key import nearest_mode
from voxlint.analysis.run import Run
from voxlint.engine.plan import PlanStep
from voxlint.model.edits import Edit, worded
from voxlint.model.finding import Finding
from voxlint.model.harms import InterpolatedLabel
from voxlint.model.wording import quoted


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(InterpolatedLabel):
        what, step, names = group.what, run.steps[group.step or 0], quoted(group.keys)
        why = what.why
        edits: list[Edit] = []
        message, fix = (text.format(step=step, names=names) for text in _CAUSES[why])
        if why == "lazy":
            edits = overriding(run, step, group.keys)
        elif why in ("step", "smoothing", "padding") and step.rule:
            edits = keeping_classes(step, list(group.keys), _images(run, step, run.earliest(group.by_case)))
        if why == "step" and step.resampler:
            message += f" with mode '{what.mode}'"
            fix = f"give it the mode {nearest_mode(step, step.argument('mode', group.first.keys[0]))!r}"
        yield run.finding(group, message, worded(edits, run.spelling) or fix, edits=edits)


_CAUSES = {
    "lazy": (
        "lazy resampling from {step}, ignores the steps' modes and interpolates the label {names}",
        "give {names} the mode 'nearest' in the overrides of every Compose that resamples it",
    ),
    "step": ("{step}, interpolates the label {names}", "give it the mode 'nearest'"),
    "smoothing": ("{step}, smooths the label {names} before it resizes it", "set anti_aliasing to False for {names}"),
    "inverse": (
        "{step}, interpolates {names} after it was made discrete",
        "put AsDiscreted after Invertd, or set nearest_interp=True",
    ),
    "padding": (
        "{step}, pads the label {names} with averages of its classes",
        "pad {names} in a call of its own, with the mode 'constant'",
    ),
    "code": ("{step}, interpolates the label {names}", "resample {names} with nearest neighbours (order=0) there"),
}


def _images(run: Run, step: PlanStep, case: int) -> list[Hashable]:
    given = run.trace(case).context.visits[step.index].values
    return [key for key in step.keys if key in given and run.roles.settle(key, given[key]) == "image"]
