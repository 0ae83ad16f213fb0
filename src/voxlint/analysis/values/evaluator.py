"""The evaluator of values: it runs the real steps of an array's history on a table of values.

Checks choose the table, such as a label's classes or a ramp of intensities, and compare it with what comes out.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from monai.transforms import RandomizableTrait
from numpy.typing import ArrayLike

from voxlint.engine.stage import stretched
from voxlint.model.history import Cast, Computed, Mix, Operation, Table, UserCode
from voxlint.model.value import UNKNOWN, Value
from voxlint.trace.walk import Trace

MOST_BRANCHES = 8

StoredTable = Callable[[Value, int], Table]  # for a loaded array, given the number of the channels that precede it


def converted(values: ArrayLike, dtype: str) -> np.ndarray:
    """The values after a cast. Those that an integer type cannot hold wrap around."""
    numbers = np.asarray(values, float)
    return (numbers.astype("int64") if "int" in dtype else numbers).astype(dtype).astype(float)


def after(op: Operation, table: ArrayLike, seed: int = 0, fire: bool = True) -> Table | None:
    """All that one operation makes of a table, or of one row of values; ``None`` where it cannot be run.

    The output's columns are voxels, so a filter or an interpolation shows the values that it puts between two.
    """
    given = np.atleast_2d(np.asarray(table, float))
    if isinstance(op, Computed):
        return op.run(given, seed, fire) if op.run else None
    if isinstance(op, Cast) and ("int" in op.new or op.new == "bool"):
        return converted(given, op.new)
    return given


def each_after(op: Operation, values: ArrayLike, seed: int = 0) -> np.ndarray:
    """What one operation makes of each of these values in its first channel, or NaN where it cannot be run."""
    output = after(op, values, seed)
    return np.full(np.size(values), np.nan) if output is None else stretched(output, np.size(values))[0].astype(float)


class Evaluator:
    """Runs a whole history on the tables that ``stored`` gives for the files.

    Augmentation is left out. With a ``seed`` the user's own random steps run, since they may do more than augment.
    Those of them that have a ``prob`` then fire or not, as ``fire`` says.
    """

    def __init__(self, traced: Trace, stored: StoredTable, seed: int | None = None, fire: bool = True) -> None:
        self._traced, self._stored, self._seed, self._fire = traced, stored, seed, fire

    def tables(self, value: Value, first_channel: int = 0) -> list[Table]:
        """The table after the steps, for each way through ``OneOf`` and its like. Empty where a step cannot be run."""

        def apply(branches: list[Table], op: Operation) -> list[Table]:
            if isinstance(op, Mix):
                return self._joined(op, first_channel)
            if self._is_left_out(op):
                return branches
            made = (self._after(op, table) for table in branches)
            return [table for table in made if table is not None]

        def merge(first: list[Table], second: list[Table]) -> list[Table]:
            if not first or not second:
                return []
            return list({id(table): table for table in (*first, *second)}.values())[:MOST_BRANCHES]

        start = [self._stored(self._as_loaded(value), first_channel)] if value.source else []
        return value.history.fold(start, apply, merge)

    def _is_left_out(self, op: Operation) -> bool:
        if not isinstance(op, Computed) or not augments(self._traced, op):
            return False
        return self._seed is None or not isinstance(op, UserCode)

    def _after(self, op: Operation, table: Table) -> Table | None:
        has_prob = self._traced.context.plan.steps[op.step].random
        return after(op, table, self._seed or 0, fire=self._fire or not has_prob)

    def _as_loaded(self, value: Value) -> Value:
        """The value with the channels that it had before any step worked on its values."""
        first = min((op.step for op in value.history.ops() if isinstance(op, Computed | Mix)), default=None)
        before = None if first is None else self._traced.context.visits[first].previous
        if before is None:
            return value
        return next((held for held in before.values.values() if held.source is value.source), value)

    def _joined(self, op: Mix, first_channel: int) -> list[Table]:
        rows: list[np.ndarray] = []
        for part in parts_of(self._traced, op):
            if not part.is_image or not (branches := self.tables(part, first_channel + len(rows))):
                return []
            rows += list(branches[0])
        count = max(map(len, rows), default=0)
        return [np.array([stretched(row[None], count)[0] for row in rows])]


def augments(traced: Trace, op: Operation) -> bool:
    """Whether the step itself draws, unlike a fixed one that a container draws."""
    step = traced.context.plan.steps[op.step]
    if step.within:
        return isinstance(step.original, RandomizableTrait) or op.step in traced.context.drawing
    return op.random


def parts_of(traced: Trace, op: Mix) -> list[Value]:
    """The arrays that a concatenation joins."""
    before = traced.context.visits[op.step].previous
    return [before.values.get(key, UNKNOWN) for key, _ in op.parts] if before else []
