"""The dictionary at one point of a pipeline, and how the outcomes of a draw are joined."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from voxlint.model.affine import determinant, flattened
from voxlint.model.history import (
    Choice,
)
from voxlint.model.size import DRAW, LIST, Shape, either
from voxlint.model.value import Value

MAX_STATES = 16


class State(NamedTuple):
    """The values of one case after one step, with a link to the state before it."""

    values: dict[Hashable, Value]
    patches: Shape = ()  # the lengths of the lists around the dictionary
    previous: State | None = None
    step: int | None = None  # that made it
    reads: Sequence[Hashable] = ()
    writes: Sequence[Hashable] = ()

    def trail(self) -> Iterator[State]:
        """This state and those before it, newest first."""
        state: State | None = self
        while state is not None:
            yield state
            state = state.previous


def join(states: Sequence[State], step: int, draw: Hashable, opened: int) -> tuple[list[State], bool]:
    """One state for each structure, so that the work does not grow with the draws, and whether types stayed apart.

    A range of sizes may differ from patch to patch. So where one draw holds for a whole list, which is deeper than the
    ``opened`` levels, its outcomes stay apart. Beyond ``MAX_STATES``, first sizes and then types are no longer told
    apart.
    """
    for detail in (lambda state: _exact(state, opened), _typed, _outline):
        alike: dict[Hashable, list[State]] = {}
        for state in states:
            alike.setdefault(detail(state), []).append(state)
        if len(alike) <= MAX_STATES:
            break
    joined = []
    for group in alike.values():
        origin = DRAW | LIST if len(group[0].patches) > opened else DRAW
        joined.append(_merge(group, step, draw, origin))
    return joined[:MAX_STATES], detail is not _outline


def _outline(state: State) -> Hashable:
    entries = frozenset(
        (key, value.is_array or value.kind, len(value.shape), value.channel, type(value.literal))
        for key, value in state.values.items()
    )
    return entries, len(state.patches)


def _type(value: Value) -> tuple[object, ...]:
    if not value.is_array:
        return (value.kind, type(value.literal), value.batched)
    channels = (value.channel, value.original_channel_dim, value.channel == 0 and value.lead)
    singular = determinant(flattened(value.grid.affine, len(value.grid.size))) == 0
    return (value.kind, value.dtype, len(value.shape), channels, value.pending is None, singular)


def _typed(state: State) -> Hashable:
    entries = frozenset((key, _type(value)) for key, value in state.values.items())
    return entries, len(state.patches)


def _exact(state: State, opened: int) -> Hashable:
    shared = len(state.patches) > opened
    return _typed(state), shared and frozenset((key, value.shape) for key, value in state.values.items())


def _disarray(state: State) -> tuple[int, int]:
    grids = [value.grid for value in state.values.values() if value.is_image]
    return len({grid.placement for grid in grids}), sum(len(grid.draws) + len(grid.warps) for grid in grids)


def _merge(group: list[State], step: int, draw: Hashable, origin: int) -> State:
    """One state for several. Its typical run takes the branch that parts the keys most, so no misalignment hides."""
    if len(group) == 1:
        return group[0]
    typical = max(group, key=_disarray)
    values, patches = dict(typical.values), typical.patches
    for other in group:
        if other is not typical:
            patches = tuple(either(mine, theirs, step) for mine, theirs in zip(patches, other.patches))
            for key, value in values.items():
                values[key] = _merge_values(key, value, other.values[key], step, draw, origin)
    return typical._replace(values=values, patches=patches)


def _merge_values(key: Hashable, first: Value, second: Value, step: int, draw: Hashable, origin: int) -> Value:
    if first is second or not first.is_array:
        return first
    history = first.history
    if history is not second.history:
        history = history.then(Choice(step, key, second.history))
    lead = None if first.lead is None or second.lead is None else either(first.lead, second.lead, step, origin)
    pending = first.pending if first.pending and first.pending.blamed is not None else second.pending
    grid = first.grid.joined(second.grid, step, draw, origin)
    return first._replace(
        lead=lead, grid=grid, history=history, pending=pending, batched=first.batched or second.batched
    )
