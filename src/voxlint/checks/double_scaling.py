"""An intensity window is applied to values that are already rescaled.

A window in Hounsfield units, or a mean and deviation for 0..255, leaves an image in 0..1 nearly flat.

Bad:
    steps = [load, T.ScaleIntensityd("image"), T.ScaleIntensityRanged("image", -160, 240, 0, 1)]
    check_pipeline(steps, keys, [pair])
Good:
    check_pipeline([load, T.ScaleIntensityRanged("image", -160, 240, 0, 1)], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.checks._run import Run
from voxlint.checks._wording import quoted
from voxlint.model.finding import Finding


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups("double-scaling"):
        window, known, step = group.facts["window"], group.facts["range"], group.first.step
        message = f"{run.at(step)}, is written for values of {window}, but {quoted(group.keys)} is already in {known}"
        fix = f"remove one of steps {known.step} and {step}, or swap them"
        yield run.finding(group, message, fix, [f"{run.at(known.step)}, rescaled it"])
