"""Steps that take the first axis for channels when it is not."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from voxlint.engine.context import Context
from voxlint.model.event import Raises
from voxlint.model.history import UserCode
from voxlint.model.observations import NoChannel, StepRaises, WrongRank
from voxlint.model.value import SHAPE_ONLY, UNKNOWN, Value


def note_missing_channel(
    context: Context, key: Hashable, value: Value, rank: int | None = None, gentle: bool = False
) -> None:
    """Record that the step takes the first axis for channels, and that it holds none."""
    if not value.is_image or value.source is None:
        return
    others = (context.before.values[other] for other in context.step.keys if other in context.before.values)
    alone = any(other.channel == 0 and other.is_image and len(other.shape) != len(value.shape) for other in others)
    first, *rest = value.usual_shape
    signals = len(rest) == 1 and 4 * first <= rest[0]
    by_shape = value.source.header.format in SHAPE_ONLY and (len(rest) > 1 or signals)
    guessed = by_shape or any(isinstance(op, UserCode) and op.resized for op in value.history.ops())
    # Arguments for one axis fewer may mean that slices serve as channels.
    fits = rank == len(rest) and (len(rest) > 1 or value.source.header.format in SHAPE_ONLY)
    meant = value.channel is None and (fits or (rank is None and (gentle or guessed)))
    context.note(NoChannel(value.shape, value.channel), "note" if meant and not alone else "warning", key)


def fail_on(context: Context, failure: Raises, key: Hashable, value: Value) -> None:
    """Record a failure on one key. A wrong rank in an image without a leading channel axis is put down to that."""
    if isinstance(failure.what, WrongRank) and value.channel != 0 and value.is_image:
        failure.what = NoChannel(value.shape, value.channel)
    elif isinstance(failure.what, WrongRank | StepRaises):
        failure.what = replace(failure.what, shape=value.shape)
    context.fail(failure, key)


def blame_missing_channels(context: Context, recorded: int) -> None:
    """Blame the errors of a probed spatial step on a missing channel axis. Its events start at ``recorded``."""
    for key in context.step.keys:
        value = context.before.values.get(key, UNKNOWN)
        if not value.is_image or value.channel == 0:
            continue
        errors = [
            at for at, event in enumerate(context.events) if at >= recorded and event.raises and key in event.keys
        ]
        for at in errors:
            context.events[at] = replace(context.events[at], what=NoChannel(value.shape, value.channel))
        if not errors:
            note_missing_channel(context, key, value, len(value.grid.size))
