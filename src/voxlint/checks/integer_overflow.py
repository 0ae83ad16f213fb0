"""Values wrap around in a small integer type.

In `uint8`, 250 + 10 is 4, so the brightest pixels turn black. A cast from a wider type wraps in the same way,
as after a window without `clip=True`.

Bad:
    steps = [load, T.CastToTyped(keys, torch.uint8), T.RandShiftIntensityd("image", 25)]
    check_pipeline(steps, keys, [pair])
Good:
    check_pipeline([load, T.RandShiftIntensityd("image", 25)], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.harms import IntegerOverflow
from voxlint.model.wording import quoted


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(IntegerOverflow):
        what, at, names = group.what, run.at(group.step), quoted(group.keys)
        if what.why == "cast":
            message = f"{at}, casts {names} to {what.dtype}, in which its values of {what.range} wrap around"
        elif what.why == "unclipped":
            message = f"{at}, casts {names} to {what.dtype}, in which values beyond its window would wrap around"
        else:
            message = f"{at}, computes on {names} in {what.dtype}, so values near its limits wrap around"
        fix = f"keep {names} in float32, as {run.spelling.name('LoadImage')} does by default"
        yield run.finding(group, message, fix if what.why == "arithmetic" else f"clip it first, or {fix}")
