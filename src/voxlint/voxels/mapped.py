"""What a real step does to values, learnt by running it on a sample of them.

A step that treats each voxel alone is then run on whichever voxels are asked for. One that also uses statistics of the
image, such as a z-score, becomes a table. Any other, such as a filter, must be given the whole image.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import cache, cached_property

import numpy as np

from voxlint.voxels.fields import (
    SAMPLE,
    Doubt,
    Field,
    Index,
    Region,
    Run,
    Wanted,
    extremes,
    in_any_channel,
    spread_over,
)

# The shape of a sample, by rank. In it a filter finds neighbours, and code that works slice by slice finds slices.
BLOCKS = {1: (SAMPLE, 1, 1), 2: (128, 128, 1), 3: (32, 32, 16)}
_SPOTS = (4360, 8456, 12552)  # voxels that lie apart, and inside each of them
_SOLID = 4  # samples that make an object which no step takes for small
_FEW_VALUES = 64
DENSE_SAMPLE = 1 << 18
_PART = 256  # voxels
_MOST_TURNS = 8  # of a function of one value, between rising and falling
_ERRORS = 3  # standard errors of a rank, by which a leaning sample is darker or brighter


class Effort(IntEnum):
    """How much of a large image a step is given, unless it treats each voxel alone."""

    SAMPLE = 0
    STATISTICS = 1  # all of it, once, for a table; and all of it where no table will do
    WHOLE = 2


class MapFailed(Exception):
    """The step raised on these values, or gave no image."""


def on_columns(run: Run, columns: Sequence[np.ndarray], shape: Sequence[int] = (-1, 1, 1)) -> np.ndarray:
    output = run([each.reshape(len(each), *shape) for each in columns])
    if output[0].size != columns[0][0].size:
        raise MapFailed
    return output.reshape(len(output), -1)


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = first.astype(np.float32, copy=False), second.astype(np.float32, copy=False)
    return first.shape == second.shape and np.allclose(first, second, 1e-4, 1e-5, equal_nan=True)


class Mapped(Field):
    """The output of a step that treats each voxel alone. The first of its ``inputs`` is the one that it changes."""

    def __init__(self, inputs: Sequence[Field], step: int | None, run: Run) -> None:
        super().__init__(inputs[0], step)
        self.inputs, self.combined, self._run = inputs, len(inputs), run
        for other in inputs:
            self.doubt |= other.doubt
            self.blends |= other.blends

    def of(self, columns: Sequence[np.ndarray], lean: int = 0) -> np.ndarray:
        return on_columns(self._run, columns)

    def at(self, index: Index, lean: int = 0) -> np.ndarray:
        given = [field.at(index, lean) for field in self.inputs]
        order = [0, *sorted(range(1, given[0].ndim), key=lambda axis: -abs(given[0].strides[axis]))]  # spares a copy
        given = [each.transpose(order) for each in given]
        output = self.of([each.reshape(len(each), -1) for each in given], lean)
        return output.reshape(-1, *given[0].shape[1:]).transpose(np.argsort(order))

    def region(self, wanted: Wanted, lean: int) -> Region:
        if len(self.inputs) > 1:
            return self.everywhere
        return self.given.region(lambda values: wanted(self.of([values], lean)), lean)

    @cached_property
    def sample(self) -> np.ndarray:
        return self.of(_samples(self.inputs))

    @cached_property
    def bounds(self) -> np.ndarray:
        if len(self.inputs) == 1:
            return extremes(np.hstack([self.sample, self.of([self.given.bounds])]))
        guided = self.inputs[-1].region(in_any_channel, 0)  # a mask may be too small for the sample
        is_empty = any(start >= end for start, end in guided)
        return extremes(self.sample if is_empty else np.hstack([self.sample, self.bounds_in(guided)]))

    def bounds_in(self, region: Region) -> np.ndarray:
        points = spread_over(region, SAMPLE // 16 if len(self.inputs) == 1 else SAMPLE)
        given = [field.at(points) for field in self.inputs]
        if len(given) == 1:
            given = [np.concatenate([given[0], self.given.bounds_in(region)], axis=1)]
        return extremes(self.of(given))


class _Curve:
    """The distinct values of one channel in order, and what becomes of them."""

    def __init__(self, values: np.ndarray, results: np.ndarray) -> None:
        order = np.argsort(values)  # several times as fast as the stable sort in np.unique
        self._known, starts = np.unique(values[order], return_index=True)
        self._results = results[np.minimum.reduceat(order, starts)]
        slopes = np.diff(self._results.astype(float)) / np.diff(self._known.astype(float))
        usual = np.median(slopes[np.abs(slopes) > 0]) if results.dtype.kind == "f" and (np.abs(slopes) > 0).any() else 0
        is_line = np.isclose(slopes, usual, 0.01, 0)
        slopes = np.where(is_line & (np.count_nonzero(is_line) > 2), slopes, 0)
        self._slopes = np.append(slopes, slopes[-1:] if len(slopes) else 0)
        self._keep_corners()

    def _keep_corners(self) -> None:
        """Drop all values but the corners. Most curves are a few straight pieces, which are far faster to search."""
        known, results = self._known.astype(float), self._results.astype(float)
        rises = np.diff(results) != 0
        pieces = np.where(self._slopes[:-1], -1, 2 * np.cumsum(rises) - rises)  # a line, a flat, or each jump
        corners = np.flatnonzero(np.concatenate([[True], np.diff(pieces) != 0, [True]]))
        if len(corners) > len(known) // 4:
            return
        if np.abs(np.interp(known, known[corners], results[corners]) - results).max() <= 1e-6 * np.abs(results).max():
            slopes = np.where(self._slopes[corners[:-1]], np.diff(results[corners]) / np.diff(known[corners]), 0)
            self._known, self._results = self._known[corners], self._results[corners]
            self._slopes = np.append(slopes, slopes[-1])

    def of(self, values: np.ndarray, lean: int) -> np.ndarray:
        """What becomes of any values.

        Between two known values the curve is a line if it is one elsewhere. Else it has the upper one's result, or at
        a ``lean`` of -1 the lower one's.
        """
        if len(self._known) == 2 and self._slopes[0]:
            line = np.subtract(values, self._known[0], dtype=float)
            line *= self._slopes[0]
            line += self._results[0]
            return line.astype(self._results.dtype)
        below = np.maximum(np.searchsorted(self._known, values, "right") - 1, 0)
        beyond = values.astype(float) - self._known[below]
        slopes = self._slopes[below]
        near = below if lean < 0 else below + ((beyond > 0) & (slopes == 0))
        return (self._results.take(near, mode="clip") + slopes * beyond).astype(self._results.dtype)


class _LookupTable:
    def __init__(self, given: np.ndarray, made: np.ndarray) -> None:
        self._given, self._made, self.bounds = given, made, extremes(made)

    @cached_property
    def _curves(self) -> list[_Curve]:
        return [_Curve(*pair) for pair in zip(np.broadcast_to(self._given, self._made.shape), self._made)]

    def of(self, columns: np.ndarray, lean: int) -> np.ndarray:
        return np.array([curve.of(columns[n % len(columns)], lean) for n, curve in enumerate(self._curves)])


class Tabled(Mapped):
    """The output of a step that maps each channel's values by statistics of the image."""

    def __init__(self, parent: Field, step: int | None, run: Run, block: Sequence[int]) -> None:
        super().__init__([parent], step, run)
        self.doubt |= Doubt.STATISTICS
        self._ordered, self._block = np.sort(parent.sample), block
        self._tables: dict[int, _LookupTable] = {}

    def start_from(self, sample: np.ndarray) -> None:
        """Build the first table from the step's output on the sample, and from the extremes, which the sample lacks.

        The extremes count for all values if the step goes by them, whatever their number.
        """
        self.sample, self._tables[0] = sample, _LookupTable(self.given.sample, sample)
        ends, once, twice = self.given.bounds, self._ordered.copy(), self._ordered.copy()
        once[:, [0, -1]] = twice[:, [0, -1]] = twice[:, [1, -2]] = ends
        if _agree(ends, self._ordered[:, [0, -1]]):
            return
        made, again = (on_columns(self._run, [each], self._block) for each in (once, twice))
        if _agree(made[:, 2:-2], again[:, 2:-2]):
            self._tables[0] = _LookupTable(once, made)
            self.sample = self.of([self.given.sample])
        else:  # the table's line goes on to them, unless the step clips them
            on_line = np.isclose(_LookupTable(once[:, 1:-1], made[:, 1:-1]).of(ends, 0), made[:, [0, -1]], 0.02)
            results = np.where(on_line, self.of([ends]), made[:, [0, -1]])
            self._tables[0] = _LookupTable(np.hstack([self.given.sample, ends]), np.hstack([sample, results]))

    def settle(self) -> None:
        """Take the statistics of the whole image."""
        given = self.given.whole()
        made = self._run([given])
        if made.shape[1:] != given.shape[1:]:
            raise MapFailed
        x, y, z = self.spread(DENSE_SAMPLE)
        table = _LookupTable(given[:, x, y, z], made[:, x, y, z])
        self._tables = dict.fromkeys((-1, 0, 1), table)
        self.sample = self.of([self.given.sample])

    def _table(self, lean: int) -> _LookupTable:
        """The table for an image that is a little darker than the sample, at a ``lean`` of 1, or brighter."""
        if lean not in self._tables:
            given = self._ordered.take(_leaning_ranks(lean), axis=1)
            end = 0 if lean > 0 else -1
            given[:, end] = self.given.bounds[:, end]
            self._tables[lean] = _LookupTable(given, on_columns(self._run, [given], self._block))
        return self._tables[lean]

    def of(self, columns: Sequence[np.ndarray], lean: int = 0) -> np.ndarray:
        return self._table(lean).of(columns[0], lean)

    @cached_property
    def bounds(self) -> np.ndarray:
        return self._table(0).bounds


@cache
def _leaning_ranks(lean: int) -> np.ndarray:
    ranks = np.arange(SAMPLE)
    shift = _ERRORS * np.sqrt(ranks * (SAMPLE - 1 - ranks) / SAMPLE)
    return np.clip(np.rint(ranks - lean * shift), 0, SAMPLE - 1).astype(np.intp)


def _samples(inputs: Sequence[Field]) -> list[np.ndarray]:
    return [inputs[0].sample] if len(inputs) == 1 else [field.at(inputs[0].spread()) for field in inputs]


def learnt(inputs: Sequence[Field], step: int | None, run: Run, rank: int, effort: Effort) -> Mapped | None:
    """The field of a step on large images with ``rank`` axes; ``None`` where a voxel's place or neighbours count."""
    block, given = BLOCKS[rank], _samples(inputs)
    order = np.argsort(given[0][0])
    try:
        output = on_columns(run, given, block)
        in_order = [each.take(order, axis=1) for each in given]
        if not _agree(output.take(order, axis=1), on_columns(run, in_order, block)):
            return None
    except MapFailed:
        return None
    if _is_local(run, given, output, order):
        field = Mapped(inputs, step, run)
        field.sample = output
        return field
    if effort is Effort.WHOLE or len(inputs) > 1 or len(given[0]) not in (1, len(output)):
        return None
    for values, results in zip(np.broadcast_to(given[0], output.shape), output):
        slopes = np.sign(np.diff(results[np.argsort(values) if len(given[0]) > 1 else order].astype(np.float32)))
        if np.count_nonzero(np.diff(slopes[np.abs(slopes) > 0])) > _MOST_TURNS:
            return None  # the other channels count
    tabled = Tabled(inputs[0], step, run, block)
    tabled.start_from(output)
    if effort is Effort.STATISTICS:
        tabled.settle()
    return tabled


def minds_objects(run: Run, field: Field, rank: int) -> bool:
    """Whether a label's classes fare otherwise as specks than as large objects, of which a sample holds none."""
    values = np.unique(field.sample[:, ::16])
    if len(values) > _FEW_VALUES:
        return False
    classes = np.unique([*values[:2], field.bounds.max()]).astype(values.dtype)
    specks, solids = np.zeros(SAMPLE, np.intp), np.arange(len(classes)).repeat(_SOLID * SAMPLE)
    spots = list(_SPOTS[: len(classes)])
    specks[spots] = range(len(classes))
    given = (np.tile(classes[each], (len(field.sample), 1)) for each in (specks, solids))
    try:
        small, large = (on_columns(run, [each], (-1, *BLOCKS[rank][1:])) for each in given)
    except MapFailed:
        return True
    return not (_agree(small[:, spots][:, specks], small) and _agree(small[:, spots][:, solids], large))


def _is_local(run: Run, given: Sequence[np.ndarray], output: np.ndarray, order: np.ndarray) -> bool:
    """Whether some voxels give what they gave among all: the darkest with one bright, and the brightest."""
    parts = (np.append(order[:_PART], order[-_PART]), order[-_PART:])
    try:
        return all(_agree(output[:, part], on_columns(run, [each[:, part] for each in given])) for part in parts)
    except MapFailed:
        return False
