"""With no sample, the axes of files are guessed. A step that moves axes may have been written for others."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from voxlint.engine.context import Context
from voxlint.engine.traits import Trait
from voxlint.model.event import Event
from voxlint.model.observations import ExtraAxis, NoChannel, WrongRank
from voxlint.model.value import UNKNOWN


def with_doubts_on_axes(context: Context, events: Sequence[Event]) -> list[Event]:
    """The events, with complaints about a key's axes turned into notes where they rest on the guess."""

    def is_doubtful(event: Event) -> bool:
        about_axes = isinstance(event.what, NoChannel | ExtraAxis | WrongRank)
        if isinstance(event.what, ExtraAxis) and event.what.why == "doubled" and _is_last_move(context, event):
            return True  # it may be the batch axis of a deployed model
        return about_axes and any(_was_rearranged(context, key, event.step) for key in event.keys)

    return [replace(event, severity="note") if is_doubtful(event) else event for event in events]


def _is_last_move(context: Context, event: Event) -> bool:
    later = context.plan.steps[(event.step or 0) + 1 :]
    return context.plan.arrays and not any(step.spatial for step in later)


def _was_rearranged(context: Context, key: Hashable, until: int | None) -> bool:
    for index, state in context.visits.items():
        if state.previous is None or key not in state.writes or (until is not None and index > until):
            continue
        before, after = state.previous.values.get(key, UNKNOWN), state.values.get(key, UNKNOWN)
        if (
            before.is_image
            and after.is_array
            and (len(before.shape), before.channel) != (len(after.shape), after.channel)
        ):
            return context.plan.steps[index].rule is None or not _has_stated_channel(context, key, index)
    return False


def _has_stated_channel(context: Context, key: Hashable, until: int) -> bool:
    steps = (step for step in context.plan.steps[: until + 1] if key in step.keys)
    return any(
        step.has(Trait.PUTS_CHANNEL_FIRST) or (step.loads and step.argument("ensure_channel_first", key))
        for step in steps
    )
