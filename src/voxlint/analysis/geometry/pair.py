"""The past of two keys: which steps moved one without the other, and where they parted."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from voxlint.analysis.geometry.placement import Relation, relation
from voxlint.engine.plan import Plan, PlanStep
from voxlint.engine.state import State
from voxlint.model.value import UNKNOWN, Value


class Parting(NamedTuple):
    """The point from which two keys no longer lie on each other."""

    step: int | None
    at_source: bool  # they never lay on each other


def earlier_name(state: State, key: Hashable, value: Value) -> Hashable:
    """The key that held an array in an earlier state, before it was copied or concatenated."""
    return key if state.values.get(key, UNKNOWN).is_array or value.source is None else value.source.key


def _moves(state: State, key: Hashable, surely: bool = False) -> bool:
    """Whether its step gives an image's voxels other places, and leaves its channel axis."""
    before, after = (each.values.get(key, UNKNOWN) for each in (state.previous or state, state))
    comparable = before.is_image and after.is_image and before.channel == after.channel
    return comparable and (surely or before.grid.placement != after.grid.placement)


class Pair(NamedTuple):
    """Two keys, of which ``key`` should lie on ``partner`` in ``state``."""

    plan: Plan
    state: State
    key: Hashable
    partner: Hashable

    @property
    def values(self) -> tuple[Value, Value]:
        return self.state.values[self.key], self.state.values[self.partner]

    def relation(self) -> Relation:
        """How the key lies on its partner."""
        mine, theirs = self.values
        return relation(self.plan.roles, theirs, mine)

    @property
    def swapped(self) -> Pair:
        return self._replace(key=self.partner, partner=self.key)

    def past(self) -> Iterator[tuple[PlanStep, State, Hashable]]:
        """Each step so far, newest first, with its outcome and the partner's name there."""
        for state in self.state.trail():
            if state.step is not None:
                yield self.plan.steps[state.step], state, earlier_name(state, self.partner, self.values[1])

    def skipped_steps(self) -> list[int]:
        """MONAI's steps that move the partner and not the key, oldest first."""
        return [
            step.index
            for step, state, partner in self.past()
            if partner in step.keys and self.key not in step.keys and self.key in state.values
            if step.spatial or (step.rule and _moves(state, partner))
        ][::-1]

    def has_own_steps(self) -> bool:
        """Whether a step moves the key and not the partner."""
        for step, state, partner in self.past():
            if self.key in state.writes and partner not in state.writes and _moves(state, self.key, step.spatial):
                return True
        return False

    def parting(self, strictly: bool = False) -> Parting:
        """The step after which they never again lie on each other.

        Files of one size must stay voxel for voxel. Others need only keep their field of view or their centre, unless
        this is asked ``strictly``.
        """
        mine, theirs = self.values
        one_size = mine.source and theirs.source and mine.source.size == theirs.source.size
        together: tuple[Relation, ...] = ("same",) if strictly or one_size else ("same", "view", "centre")
        step = None
        for state in self.state.trail():
            first = state.values.get(earlier_name(state, self.partner, theirs), UNKNOWN)
            second = state.values.get(earlier_name(state, self.key, mine), UNKNOWN)
            if not (first.is_array and second.is_array):
                break
            if state is not self.state and relation(self.plan.roles, first, second) in together:
                return Parting(step, False)
            step = state.step
        return Parting(step, True)
