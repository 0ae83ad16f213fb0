"""Made-up tables that exercise a pipeline's steps, and the evaluator that keeps two pipelines' voxels in step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from voxlint.analysis.values.evaluator import Evaluator, augments, parts_of
from voxlint.engine.plan import PlanStep
from voxlint.engine.stage import stretched
from voxlint.engine.traits import Ends
from voxlint.model.history import VOXELS, Cast, Computed, Mix, Operation, Table, UserCode
from voxlint.model.value import UNKNOWN, Value
from voxlint.trace.walk import Trace

_CHANNEL_RANGES = (1.0, 0.55, 0.3, 0.8)  # as shares of the whole, so that channels differ as real ones do


def intensities(ends: Ends, windows: Sequence[Ends], channels: range, whole: bool) -> Table:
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


def classes_in_bands(classes: Sequence[float]) -> Table:
    """A made-up label with a band for each class. Half of it is the first class, the background."""
    return np.asarray(classes, float)[np.maximum(np.arange(-VOXELS, VOXELS, 2) * len(classes) // VOXELS, 0)][None]


class InStep(Evaluator):
    """An evaluator in whose output each column is what became of the same column of the input."""

    def _after(self, op: Operation, table: Table) -> Table | None:
        if not isinstance(op, Computed):
            return super()._after(op, table)
        if op.run is None:  # it has a registered rule
            return table
        if (output := super()._after(op, table)) is None:
            return None
        output = stretched(output, VOXELS).astype(float)
        if len(output) > len(table) and _joins(self._traced, op):
            output = np.array([row for row in output if len(np.unique(row)) > 2] or output)  # the others are markers
        return _put_back(table, output) if _moves(self._traced, op) else output


def _joins(traced: Trace, op: Computed) -> bool:
    """Whether it is the user's code, and reads further keys."""
    return isinstance(op, UserCode) and len(set(traced.context.visits[op.step].reads)) > 1


def _moves(traced: Trace, op: Computed) -> bool:
    state = traced.context.visits[op.step]
    before = state.previous.values.get(op.key) if state.previous else None
    after = state.values.get(op.key, UNKNOWN)
    return op.resized or (isinstance(op, UserCode) and before is not None and before.grid.place != after.grid.place)


def _put_back(voxels: Table, output: Table) -> Table:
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
