"""An image gains an axis too many, or has its channels moved again.

`EnsureChannelFirstd` acts on what the reader reported, never on the shape. Run twice, or after
`ensure_channel_first=True`, it adds or moves an axis again; so it does on an array file that was saved channel first.
A vector NIfTI keeps an empty fourth spatial axis.

Bad:
    check_pipeline([load, T.EnsureChannelFirstd(keys)], keys, [pair])
Good:
    check_pipeline([load], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.observations import ExtraAxis
from voxlint.model.size import show
from voxlint.model.wording import quoted


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(ExtraAxis):
        what, at, names = group.what, run.at(group.step), quoted(group.keys)
        if what.why == "fourth":
            message = f"{names} ends at {show(what.shape)}, with more than three spatial axes"
            fix = f"drop the axis of length 1 with {run.spelling.name('SqueezeDim')} straight after the channel step"
        elif what.why == "resized":
            message = f"{at}, appends a spatial axis to {names}, which is {show(what.shape)}"
            fix = "give spatial_size one number for each spatial axis"
        else:
            does = (
                "adds a second channel axis to"
                if what.why == "doubled"
                else "moves a spatial axis in front of the channels of"
            )
            message = f"{at}, {does} {names}: {show(what.shape)} becomes {show(what.result)}"
            fix = "ensure the channel axis once only; for a file that has one, give its position as channel_dim"
        yield run.finding(group, message, fix)
