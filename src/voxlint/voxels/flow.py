"""Reads off a trace what each step did to an image, and builds the field of its values."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import prod
from typing import cast

import numpy as np

from voxlint.engine.context import Context
from voxlint.engine.plan import PlanStep
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model.history import Mix, Operation, Relabel
from voxlint.model.value import UNKNOWN, Value
from voxlint.probe.apply import acts_on_own_keys
from voxlint.voxels.fields import SAMPLE, SMALL, Doubt, Field, Moved, Run
from voxlint.voxels.layout import size_of
from voxlint.voxels.mapped import BLOCKS, Effort, MapFailed, Mapped, learnt, minds_objects
from voxlint.voxels.moves import is_lazy, move_between, moved_field
from voxlint.voxels.runner import runner, tidies
from voxlint.voxels.smoothed import Smoothed, kernels_of
from voxlint.voxels.stored import stored_field
from voxlint.voxels.treatment import Treatment, treatment
from voxlint.voxels.whole import MOST_WHOLE, around_objects, on_whole

MOST_CHANGES = 100  # of one image


class Flow:
    """The fields of one case."""

    def __init__(self, context: Context, effort: Effort = Effort.SAMPLE) -> None:
        assert context.voxels is not None
        self._context, self._voxels, self._effort = context, context.voxels, effort
        self._known = cast("dict[Hashable, tuple[Value, Field | None]]", {} if effort else context.voxels.fields)
        self._depth = 0

    def field(self, state: State, key: Hashable) -> Field | None:
        """The field of a key in one state; ``None`` where its values cannot be told."""
        value = state.values.get(key, UNKNOWN)
        if not value.is_image or len(value.spatial) > 3 or 0 in size_of(value) or self._depth > MOST_CHANGES:
            return None
        while state.previous and state.previous.values.get(key) is value and not self._may_have_changed(state, key):
            state = state.previous
        name = (id(value), state.step)
        if name not in self._known:
            self._depth += 1
            try:
                self._known[name] = value, self._made(state, key, value)
            except MapFailed:
                self._known[name] = value, None
            finally:
                self._depth -= 1
        return self._known[name][1]

    def _may_have_changed(self, state: State, key: Hashable) -> bool:
        """Whether user code read the key. It may leave a stand-in alone, and act on values of the real image."""
        if state.step is None or key not in state.reads:
            return False
        step = self._context.plan.steps[state.step]
        return step.rule is None and not self._context.is_random(step)

    def _changes(self, state: State, key: Hashable) -> bool:
        """Whether the step changes the image's sorted sample, to which all classes of the file are added.

        Raises ``MapFailed`` where the size of its output hangs on the values.
        """
        value = state.values[key]
        found = self._step_on(state, key, key)
        if found is None:
            return False
        inputs, run = found
        summary = self._voxels.summary(value.source)
        columns = [np.sort(each.sample)[:, np.arange(SAMPLE) * each.sample.shape[1] // SAMPLE] for each in inputs]
        low, high = inputs[0].bounds[0]
        classes = [each for each in (summary and summary.counts) or () if low <= each <= high]
        columns[0][0, SAMPLE - len(classes) :] = classes
        given = [each.reshape(-1, *BLOCKS[len(value.spatial)]) for each in columns]
        try:
            made = run(given)
        except MapFailed:
            return False
        if made.shape != given[0].shape:
            raise MapFailed
        return not np.array_equal(made, given[0], equal_nan=True)

    def _made(self, state: State, key: Hashable, value: Value) -> Field | None:
        """The field of a value that this state's step has loaded, made or may have changed."""
        before = state.previous
        if before is None or state.step is None:
            return stored_field(self._voxels, value)
        kin = [name for name in (key, *state.reads) if before.values.get(name, UNKNOWN).source is value.source]
        if not kin:
            return stored_field(self._voxels, value)
        parent = self.field(before, kin[0])
        if parent is None:
            return None
        if before.values[kin[0]] is value and kin[0] == key:
            return self._computed(state, key, key, False) if self._changes(state, key) else parent
        return self._derived(state, key, kin[0], parent)

    def _derived(self, state: State, key: Hashable, parent_key: Hashable, parent: Field) -> Field | None:
        """The field that a step makes of ``parent``. It leaves a draw out, moves the voxels or computes them."""
        assert state.previous is not None and state.step is not None
        step, old, value = self._context.plan.steps[state.step], state.previous.values[parent_key], state.values[key]
        ops = _added(old, value)
        by_rule = self._context.basis(step) == "rule" or key not in state.writes
        if key in state.writes and self._context.is_random(step):
            if not by_rule:
                return None
            if (step.spatial or not step.within or step.chance < 1) and value.lead == old.lead:
                return Field(parent, step.index, Doubt.DRAWN)
        moves = (size_of(old), old.grid.place, old.grid.warps) != (size_of(value), value.grid.place, value.grid.warps)
        if by_rule and (step.spatial or moves or old.pending):
            moved = moved_field(self._context, state, key, parent, old, ops)
            rough = moved and (moved.doubt & ~parent.doubt & Doubt.ROUGH) and not is_lazy(self._context, step, key, old)
            return self._computed(state, key, parent_key, True) if rough and self._effort else moved
        same = (old.dtype, old.usual_channels) == (value.dtype, value.usual_channels)
        if by_rule and same and (not ops or step.has(Trait.CONVERTS)):
            return parent
        field = self._computed(state, key, parent_key, moves)
        if field is not None and step.within:
            field.doubt |= Doubt.DRAWN
        return field

    def _step_on(self, state: State, key: Hashable, parent_key: Hashable) -> tuple[list[Field], Run] | None:
        """The images that the step reads to make the key, and the real step."""
        assert state.previous is not None and state.step is not None
        step, given, value = self._context.plan.steps[state.step], state.previous.values, state.values[key]
        if (step.rule and not step.rule.name) or state.patches != state.previous.patches or value.dtype == "bfloat16":
            return None
        alone = key in step.keys and (step.rule is not None or acts_on_own_keys(step))
        alone = alone and not any(isinstance(op, Mix) for op in _added(given[parent_key], value))
        others = [name for name in state.reads if not (alone and name in step.keys)]
        names = [name for name in dict.fromkeys([parent_key, *others]) if given.get(name, UNKNOWN).is_image]
        inputs = [field for name in names if (field := self.field(state.previous, name))]
        if len(inputs) < len(names):
            return None
        values = {name: given[name] for name in (parent_key, *others) if name in given} if alone else given
        return inputs, runner(self._context, step, values, names, key, value, alone)

    def _computed(self, state: State, key: Hashable, parent_key: Hashable, moves: bool) -> Field | None:
        """The field of a key, found by running the real step."""
        assert state.previous is not None and state.step is not None
        step, old, value = self._context.plan.steps[state.step], state.previous.values[parent_key], state.values[key]
        found = self._step_on(state, key, parent_key)
        if found is None:
            return None
        inputs, run = found
        if moves and inputs[0].size != size_of(old):
            return None
        largest = max(prod(size) for size in (size_of(value), *(field.size for field in inputs)))
        if largest > SMALL and not moves and all(field.size == inputs[0].size for field in inputs):
            if step.has(Trait.MAPS_VALUES) or step.has(Trait.CONVERTS):
                return Mapped(inputs, step.index, run)
            if tidies(step):
                return around_objects(inputs[0], step.index, run, value.dtype)
            may_mind = len(inputs) == 1 and (step.rule is None or _outlines(step, _added(old, value)))
            is_plain = not may_mind or not minds_objects(run, inputs[0], len(old.spatial))
            if is_plain and (mapped := learnt(inputs, step.index, run, len(value.spatial), self._effort)):
                return mapped
            if self._effort is Effort.STATISTICS and (kernels := self._kernels(step, key, run, old)):
                return Smoothed(inputs[0], step.index, kernels)
        if largest <= (MOST_WHOLE if self._effort else SMALL):
            held = on_whole(inputs, step.index, run, value.dtype, moves)
            held.tidies, held.run = tidies(step), None if tidies(step) else run
            return held
        return self._nearly(step, key, inputs, run, old, value)

    def _kernels(self, step: PlanStep, key: Hashable, run: Run, old: Value) -> list[np.ndarray] | None:
        memo, form = self._context.cache.steps[step.index], (old.usual_channels, len(old.spatial))
        if step.facts.intensity.on_labels == "smooths" and ("kernels", key, form) not in memo:
            memo["kernels", key, form] = kernels_of(run, *form)
        return memo.get(("kernels", key, form))

    def _nearly(
        self, step: PlanStep, key: Hashable, inputs: Sequence[Field], run: Run, old: Value, value: Value
    ) -> Field | None:
        """A rough field for a step that only moves or averages values, and so leaves the figures as they are."""
        parent, memo, block = inputs[0], self._context.cache.steps[step.index], BLOCKS[len(old.spatial)]
        name = ("treatment", key, old.dtype, old.usual_channels, block)
        if name not in memo:

            def beside_blanks(arrays: Sequence[np.ndarray]) -> np.ndarray:
                return run([*arrays, *(np.zeros((len(each.sample), *block), each.sample.dtype) for each in inputs[1:])])

            memo[name] = treatment(beside_blanks, (old.usual_channels, *block), parent.sample.dtype)
        if memo[name] is Treatment.OTHER or old.grid.warps != value.grid.warps or old.grid.draws != value.grid.draws:
            return None
        if old.grid.placement == value.grid.placement:
            return Field(parent, step.index, Doubt.ROUGH)
        move = move_between(old, value)
        if move is None or parent.size != size_of(old):
            return None
        copies = memo[name] is Treatment.COPIES
        moved = Moved(parent, step.index, size_of(value), move, not copies, 0 if copies else None)
        if not copies or moved.resamples or moved.crops or moved.pads:  # more than a change of axes
            moved.doubt |= Doubt.ROUGH
        return moved


def _outlines(step: PlanStep, ops: Sequence[Operation]) -> bool:
    """Whether it is a step on labels that may go by their shapes, as one that draws contours does."""
    effect = step.facts.relabelling
    return any(isinstance(op, Relabel) for op in ops) and effect.result in ("unknown", "binary") and not effect.selected


def _added(old: Value, new: Value) -> list[Operation]:
    ops, history = [], new.history
    while history is not old.history and history.op is not None and history.parent is not None:
        ops.append(history.op)
        history = history.parent
    return ops
