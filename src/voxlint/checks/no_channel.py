"""An image has no channel axis in front, so a step takes a spatial axis for it.

MONAI's steps treat the first axis as channels. Without one, crops raise, `Resized` appends an axis, and `Spacingd`
resamples two axes of three. A colour image that is still channel-last has its colours resized.

It is a note where the arguments fit one axis fewer, since slices may serve as channels on purpose.

Bad:
    check_pipeline([T.LoadImaged(keys), T.CenterSpatialCropd(keys, (32, 32, 16))], keys, [pair])
Good:
    check_pipeline([load, T.CenterSpatialCropd(keys, (32, 32, 16))], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.fixes.insertions import adding_channels
from voxlint.analysis.run import Run
from voxlint.engine.traits import Trait
from voxlint.model.edits import worded
from voxlint.model.finding import Finding
from voxlint.model.observations import NoChannel, UnstatedChannel
from voxlint.model.size import show
from voxlint.model.wording import quoted, verb


def find(run: Run) -> Iterator[Finding]:
    for unstated in run.groups(UnstatedChannel):
        lost, names = unstated.what.lost, quoted(unstated.keys)
        since = "it never had any" if lost is None else f"{run.at(lost)}, dropped it"
        message = f"{run.at(unstated.step)}, needs metadata to find the channel axis of {names}, and {since}"
        fix = f"put it straight after {run.spelling.name('LoadImage')}, or give channel_dim='no_channel' or the axis"
        yield run.finding(unstated, message, fix)
    for group in run.groups(NoChannel):
        what, step, names = group.what, group.step, quoted(group.keys)
        lacks = "no channel axis" if what.channel is None else f"the channels on axis {what.channel}"
        has = verb(list(group.keys), "has", "have")
        where = "in the output" if what.at_end else f"at {run.at(step)}, which takes the first axis for channels"
        adds_later = any(
            other.has(Trait.PUTS_CHANNEL_FIRST) and set(other.keys) & set(group.keys) for other in run.steps
        )
        edits = [] if adds_later else adding_channels(run, run.earliest(group.by_case), group.keys)
        fix = worded(edits, run.spelling) or f"move {run.spelling.name('EnsureChannelFirst')} to just after loading"
        is_loaded = any(other.has(Trait.LOADS) and set(other.keys) & set(group.keys) for other in run.steps)
        if not is_loaded:  # there is no metadata to go by
            axis = "'no_channel'" if what.channel is None else what.channel
            fix = "start with " + run.spelling.call("EnsureChannelFirst", list(group.keys), f"channel_dim={axis}")
        yield run.finding(
            group,
            f"{names} {has} {lacks} {where}",
            fix,
            [f"its shape there is {show(what.shape)}"],
            edits,
            reason=lambda own: f"is {show(own.shape)}",
        )
