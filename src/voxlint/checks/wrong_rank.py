"""A step's arguments are written for another number of spatial axes.

Sizes, axes and angles must match the data: two for a slice, three for a volume. The data may be what is wrong: a
slice stored as a one-slice volume, or a whole batch given to a step that takes one sample.

Bad:
    check_pipeline([load, T.CenterSpatialCropd(keys, (32, 32))], keys, [pair])
Good:
    check_pipeline([load, T.CenterSpatialCropd(keys, (32, 32, -1))], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.observations import WrongRank
from voxlint.model.size import show
from voxlint.model.wording import quoted, verb

GUESSED = "by a guess at the files, "


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(WrongRank):
        what, keys = group.what, list(group.keys)
        shape = "not" if what.shape is None else show(what.shape)
        written = f"{run.at(group.step)}, is written for {what.wanted} spatial axes"
        message = f"{written}, but {quoted(keys)} {verb(keys, 'is', 'are')} {shape}"
        squeeze = ""
        if 1 in (what.shape or ())[1:]:
            squeeze = f", or drop the axis of length 1 with {run.spelling.name('SqueezeDim')}"
        finding = run.finding(
            group, message, f"write it for the axes after the channel; in a size, -1 keeps an axis{squeeze}"
        )
        yield (replace(finding, severity="note", message=GUESSED + message) if run.scope.no_sample else finding)
