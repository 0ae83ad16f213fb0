"""Made-up voxels that exercise a pipeline's steps, and what the real steps make of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from monai.transforms import RandomizableTrait

from voxlint.analysis.comparison.geometry import parts_of
from voxlint.engine.plan import PlanStep
from voxlint.engine.traits import Ends
from voxlint.model.history import Cast, Computed, Mix, Operation, UserCode
from voxlint.model.size import typical
from voxlint.model.value import UNKNOWN, Value
from voxlint.trace.walk import Trace

VOXELS = 4096  # both a square and a cube
MOST_BRANCHES = 8
_CHANNEL_RANGES = (1.0, 0.55, 0.3, 0.8)  # as shares of the whole, so that channels differ as real ones do

Voxels = np.ndarray  # channels by voxels
Stored = Callable[[Value, int], Voxels]  # for a loaded array, given the number of the channels that precede it


def intensities(ends: Ends, windows: Sequence[Ends], channels: range, whole: bool) -> Voxels:
    """Made-up intensities in rising order.

    They are a background, a body, thin tails, and dense values at every scale and in each window.
    """
    rows = []
    for channel in channels:
        low, high = (end * _CHANNEL_RANGES[channel % len(_CHANNEL_RANGES)] for end in ends)
        scales = np.geomspace(1e-4, 1, VOXELS // 8) * (high - low) / 2
        dense = [np.linspace(a - (b - a) / 4, b + (b - a) / 4, VOXELS // 4 // len(windows)) for a, b in windows]
        chosen = np.concatenate([np.zeros(VOXELS // 5), scales, -scales / 4, *dense])
        body = (low + (high - low) / 16, (low + high) / 2)
        chosen = np.concatenate([chosen[(low <= chosen) & (chosen <= high)], np.linspace(low, high, VOXELS // 32)])
        rows.append(np.sort([*chosen, *np.linspace(*body, VOXELS - len(chosen))]))
    return np.round(rows) if whole else np.array(rows)


def classes_in_bands(classes: Sequence[float]) -> Voxels:
    """A made-up label with a band for each class. Half of it is the first class, the background."""
    return np.asarray(classes, float)[np.maximum(np.arange(-VOXELS, VOXELS, 2) * len(classes) // VOXELS, 0)][None]


def channels_of(value: Value) -> int:
    return 1 if value.channel is None else typical(value.shape[value.channel])


class Phantom(NamedTuple):
    """Runs a pipeline's steps on made-up values. With a ``seed``, the user's own random steps run as well."""

    traced: Trace
    stored: Stored
    seed: int | None = None

    def outcomes(self, value: Value, first_channel: int = 0) -> list[Voxels] | None:
        """The values after the steps, once for each way through ``OneOf`` and its like.

        ``None`` where a step cannot be run.
        """

        def apply(branches: list[Voxels] | None, op: Operation) -> list[Voxels] | None:
            if isinstance(op, Mix):
                return self._joined(op, first_channel)
            after = [self._after(voxels, op) for voxels in branches or ()]
            return [voxels for voxels in after if voxels is not None] or None

        def merge(first: list[Voxels] | None, second: list[Voxels] | None) -> list[Voxels] | None:
            return first and second and list({id(each): each for each in (*first, *second)}.values())[:MOST_BRANCHES]

        return value.history.fold(
            [self.stored(self._as_loaded(value), first_channel)] if value.source else None, apply, merge
        )

    def _as_loaded(self, value: Value) -> Value:
        """The value with the channels that it had before any step worked on its values."""
        first = min((op.step for op in value.history.ops() if isinstance(op, Computed | Mix)), default=None)
        before = None if first is None else self.traced.context.visits[first].previous
        kin = (held for held in before.values.values() if held.source is value.source) if before else ()
        return next(iter(kin), value)

    def _joined(self, op: Mix, first_channel: int) -> list[Voxels] | None:
        rows: list[np.ndarray] = []
        for part in parts_of(self.traced, op):
            if not part.is_image or not (branches := self.outcomes(part, first_channel + len(rows))):
                return None
            rows += list(branches[0])
        return [np.array(rows)]

    def _after(self, voxels: Voxels, op: Operation) -> Voxels | None:
        if isinstance(op, Cast) and ("int" in op.new or op.new == "bool"):
            return (voxels if op.new == "bool" else voxels.astype("int64")).astype(op.new).astype(float)
        if not isinstance(op, Computed) or op.run is None:
            return voxels
        if augments(self.traced, op) and (self.seed is None or not isinstance(op, UserCode)):
            return voxels
        output = op.run.on_voxels(voxels, self.seed or 0)
        if output is not None and len(output) > len(voxels) and _joins(self.traced, op):
            output = np.array([row for row in output if len(np.unique(row)) > 2] or output)  # the others are markers
        return _put_back(voxels, output) if output is not None and _moves(self.traced, op) else output


def augments(traced: Trace, op: Operation) -> bool:
    """Whether the step itself draws, unlike a fixed one that a container draws."""
    step = traced.context.plan.steps[op.step]
    if step.within:
        return isinstance(step.original, RandomizableTrait) or op.step in traced.context.drawing
    return op.random


def _joins(traced: Trace, op: Computed) -> bool:
    """Whether it is the user's code, and reads further keys."""
    return isinstance(op, UserCode) and len(set(traced.context.visits[op.step].reads)) > 1


def _moves(traced: Trace, op: Computed) -> bool:
    state = traced.context.visits[op.step]
    before = state.previous.values.get(op.key) if state.previous else None
    after = state.values.get(op.key, UNKNOWN)
    return op.resized or (isinstance(op, UserCode) and before is not None and before.grid.place != after.grid.place)


def _put_back(voxels: Voxels, output: Voxels) -> Voxels:
    """Match the output's voxels with the input's again.

    Code that moves voxels loses track of which is which. If it leaves the range, it is taken to keep their order.
    """
    within = min(voxels.min(), 0) - 1e-4 <= output.min() and output.max() <= voxels.max() + 1e-4
    if within and np.ptp(output) > 0.2 * np.ptp(voxels):
        return voxels
    ranks = np.argsort(np.argsort(voxels[np.arange(len(output)) % len(voxels)], kind="stable"))
    return np.take_along_axis(np.sort(output), ranks, 1)


def deciding_steps(traced: Trace, value: Value) -> list[PlanStep]:
    """The steps that change an array's values and are not augmentation, oldest first."""
    indices = {
        op.step
        for op in operations(traced, value)
        if (isinstance(op, Computed) and not augments(traced, op)) or (isinstance(op, Cast) and "float" not in op.new)
    }
    return [traced.context.plan.steps[index] for index in sorted(indices)]


def operations(traced: Trace, value: Value) -> Iterator[Operation]:
    """The operations on an array, and on the arrays that were joined into it."""
    for op in value.history.ops():
        yield op
        if isinstance(op, Mix):
            for part in parts_of(traced, op)[1:]:
                yield from operations(traced, part)
