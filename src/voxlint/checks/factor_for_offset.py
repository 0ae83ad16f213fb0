"""A scale is written as a factor, but MONAI adds it to 1.

`scale_range=(0.9, 1.1)` is read per axis and as an offset: the first axis is scaled by anything from 0.1 to 1.9, and
the second can be mirrored. `RandScaleIntensityd(factors=(0.9, 1.1))` doubles the intensities. `RandZoomd` goes the
other way, and takes factors.

Bad:
    steps = [load, T.RandAffined(keys, scale_range=(0.9, 1.1), mode=("bilinear", "nearest"))]
    check_pipeline(steps, keys, [pair])
Good:
    steps = [load, T.RandAffined(keys, scale_range=(0.1, 0.1, 0.1), mode=("bilinear", "nearest"))]
    check_pipeline(steps, keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from voxlint.checks._arguments import RANDOM_AFFINES, affine_ranges, numbers
from voxlint.checks._run import Run
from voxlint.model.finding import Finding


def _around_one(ends: Sequence[float]) -> bool:
    return bool(ends) and 0.5 <= min(ends) <= 1 <= max(ends) <= 2 and min(ends) < max(ends)


def find(run: Run) -> Iterator[Finding]:
    for step, value in run.visits(*RANDOM_AFFINES):
        given = affine_ranges(step).scale_range
        ends = numbers(given)
        if _around_one(ends) or any(not isinstance(entry, list | tuple) and (entry or 0) >= 1 for entry in given):
            message = f"{step}, adds scale_range={given} to 1, so sizes change by far more than it suggests"
            fix = (
                f"give an offset for each axis, such as scale_range=[{max(abs(end - 1) for end in ends):.2g}] * "
                f"{len(value.grid.size)}"
            )
            yield run.about_step("factor-for-offset", "warning", step, message, fix)
    for step, _ in run.visits("RandScaleIntensityd", "RandScaleIntensityFixedMeand"):
        low, high = step.transform.scaler.factors
        if _around_one((low, high)):
            message = f"{step}, multiplies by 1 + factors, which is {1 + low:g} to {1 + high:g}"
            yield run.about_step(
                "factor-for-offset", "warning", step, message, f"write factors=({low - 1:.2g}, {high - 1:.2g})"
            )
    for step, _ in run.visits("RandZoomd"):
        low, high = min(step.transform.rand_zoom.min_zoom), max(step.transform.rand_zoom.max_zoom)
        if high <= 0.3:
            message = f"{step}, takes factors, and shrinks the image to at most {high:.0%} of its size"
            yield run.about_step(
                "factor-for-offset", "note", step, message, f"write min_zoom={1 - abs(low):g}, max_zoom={1 + high:g}"
            )
