"""An image as a function from indices to values. Whatever its layout, it has channels and three spatial axes here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Flag, auto
from functools import cache, cached_property
from itertools import product
from math import prod

import numpy as np

from voxlint.model.affine import Affine, apply, inverse, to_matrix

SAMPLE = 1 << 14  # voxels that stand for a large image
SMALL = 1 << 16  # voxels up to which an image is its own sample
_SLAB = 1 << 19  # voxels
NUDGE = 1e-9  # of a voxel: more than MONAI's rounding errors

Index = tuple[np.ndarray, ...]  # three lists of coordinates, or an open mesh as from ``np.ix_``
Region = list[tuple[int, int]]  # the start and end on each axis
Run = Callable[[Sequence[np.ndarray]], np.ndarray]  # a real step, on arrays of channels and three spatial axes
Wanted = Callable[[np.ndarray], np.ndarray]  # from columns of channel values to whether each is looked for


@cache
def _fractions(count: int) -> np.ndarray:
    """Roberts' sequence, which fills a cube evenly and resonates with no grid."""
    return (0.5 + np.arange(count) * 1.2207440846057595 ** -np.arange(1.0, 4.0)[:, None]) % 1


def spread_over(region: Region, count: int) -> Index:
    pairs = zip(_fractions(count), region)
    return tuple((fractions * (end - start)).astype(np.intp) + start for fractions, (start, end) in pairs)


class Doubt(Flag):
    """Why values may differ from MONAI's. Those at a ``lean`` of -1 and 1 bracket the first two."""

    NONE = 0
    ROUNDING = auto()  # a coordinate falls on a tie
    STATISTICS = auto()  # a mean or a percentile was taken of the sample
    ROUGH = auto()  # near enough for figures, not for the edge of a box
    DRAWN = auto()  # a random step was left out


class Field:
    """An image after one step. This base class stands for a step that was left out, and has its ``parent``'s values."""

    combined = 1  # the images that the step read

    def __init__(self, parent: Field, step: int | None, doubt: Doubt = Doubt.NONE) -> None:
        self.parent: Field | None = parent
        self.step = step
        self.doubt: Doubt = doubt | parent.doubt
        self.size: tuple[int, ...] = parent.size
        self.blends: bool = parent.blends

    @property
    def given(self) -> Field:
        assert self.parent is not None
        return self.parent

    def at(self, index: Index, lean: int = 0) -> np.ndarray:
        """The values at an index: channels first, then the shape of the index."""
        return self.given.at(index, lean)

    def region(self, wanted: Wanted, lean: int) -> Region:
        """A box outside which no voxel is wanted."""
        return self.given.region(wanted, lean)

    @cached_property
    def sample(self) -> np.ndarray:
        """Evenly spread voxels that stand for the image, as channels by voxels."""
        return self.given.sample

    @cached_property
    def bounds(self) -> np.ndarray:
        """Two values for each channel, which no voxel lies beyond."""
        return self.given.bounds

    def bounds_in(self, region: Region) -> np.ndarray:
        return self.given.bounds_in(region)

    @property
    def is_small(self) -> bool:
        return prod(self.size) <= SMALL

    @property
    def everywhere(self) -> Region:
        return [(0, n) for n in self.size]

    def whole(self, lean: int = 0) -> np.ndarray:
        """All voxels. They are computed in slabs, so that no earlier step holds all of its own at once."""
        *plane, (_, depth) = self.everywhere
        thickness = max(1, _SLAB // (self.size[0] * self.size[1]))
        slabs = [(start, min(start + thickness, depth)) for start in range(0, depth, thickness)]
        return np.concatenate([self.at(mesh([*plane, slab]), lean) for slab in slabs], axis=3)

    def spread(self, count: int = SAMPLE) -> Index:
        """Where the sample of a large image lies."""
        return spread_over(self.everywhere, count)

    def _sampled(self) -> np.ndarray:
        values = self.whole() if self.is_small else self.at(self.spread())
        return values.reshape(len(values), -1)

    def lineage(self) -> list[Field]:
        """The fields from the stored array to this one."""
        return [*self.parent.lineage(), self] if self.parent else [self]


def mesh(region: Region) -> Index:
    return np.ix_(*(np.arange(start, end) for start, end in region))


def slices(region: Region) -> tuple[slice, ...]:
    """The slices that cut a region from all channels."""
    return slice(None), *(slice(*ends) for ends in region)


def in_any_channel(values: np.ndarray) -> np.ndarray:
    return np.asarray(values.any(axis=0))


def _is_mesh(index: Index) -> bool:
    return index[0].ndim == 3


def extremes(values: np.ndarray) -> np.ndarray:
    """The least and the greatest of each channel, where it has any but NaN."""
    axes = tuple(range(1, values.ndim))
    least, greatest = (np.fmin, np.fmax) if values.dtype.kind == "f" else (np.minimum, np.maximum)
    return np.stack([least.reduce(values, axes), greatest.reduce(values, axes)], axis=1)


def _least_wanted(values: np.ndarray, wanted: Wanted) -> float:
    """The least value that is wanted, among one channel's values and those between them."""
    low, high = extremes(values)[0].astype(float)
    ladder = np.concatenate([values[0], np.linspace(low, high, 256).astype(values.dtype)])
    return float(np.fmin.reduce(ladder[wanted(ladder[None])].astype(float), initial=np.inf))


def or_blended(wanted: Wanted) -> Wanted:
    """Values that are wanted, or may be once they are averaged with lower ones."""
    return lambda values: values[0] >= _least_wanted(values, wanted) if len(values) == 1 else wanted(values)


class Held(Field):
    """A field whose voxels are all in memory: those of a file, or what a real step made of a whole image."""

    rearranged = False  # the step also moved them
    tidies = False  # it removes objects of a label or fills holes, and renames no class
    run: Run | None = None  # the step, where it may be asked about single values

    def __init__(
        self,
        array: Callable[[int], np.ndarray],
        dtype: str,
        step: int | None,
        parent: Field | None = None,
        doubt: Doubt = Doubt.NONE,
    ) -> None:
        self.parent, self.step, self.doubt, self.blends = parent, step, doubt, False
        self._make, self._dtype, self._arrays = array, dtype, {0: array(0)}
        self._maxima: dict[int, list[np.ndarray]] = {}
        self.size = self._arrays[0].shape[1:]

    def array(self, lean: int = 0) -> np.ndarray:
        lean = lean if self.doubt else 0
        if lean not in self._arrays:
            self._arrays[lean] = self._make(lean)
        return self._arrays[lean]

    def at(self, index: Index, lean: int = 0) -> np.ndarray:
        array = self.array(lean)
        if not _is_mesh(index):  # indexing interleaves the channels, on which NumPy is slow
            return array[:, index[0], index[1], index[2]].astype(self._dtype, "C", copy=False)
        lists = [each.ravel() for each in index]
        x, y, z = (slice(each.min(), each.max() + 1) for each in lists)
        array = array[:, x, y, z]
        for axis, each in enumerate(lists, 1):
            if (np.diff(each) != 1).any():
                array = _taken(array, axis, each - each.min())
        return array.astype(self._dtype, copy=False)

    @cached_property
    def sample(self) -> np.ndarray:
        return self._sampled()

    @cached_property
    def bounds(self) -> np.ndarray:
        return self.bounds_in(self.everywhere)

    def bounds_in(self, region: Region) -> np.ndarray:
        return extremes(self.array()[slices(region)]).astype(self._dtype)

    def region(self, wanted: Wanted, lean: int) -> Region:
        """A box outside which no voxel is wanted, told from the greatest value of each plane."""
        maxima = self._plane_maxima(lean if self.doubt else 0)
        if len(maxima[0]) == 1:
            least = _least_wanted(np.concatenate([self.sample[:, ::8], self.bounds, *maxima], axis=1), wanted)
            planes = [~(each[0] < least) for each in maxima]
        elif (np.diff(wanted(np.sort(np.concatenate([self.sample, self.bounds], axis=1))).astype(int)) < 0).any():
            return self.everywhere
        else:
            planes = [wanted(each) for each in maxima]
        return [(int(np.argmax(each)), len(each) - int(np.argmax(each[::-1])) if each.any() else 0) for each in planes]

    def _plane_maxima(self, lean: int) -> list[np.ndarray]:
        if lean not in self._maxima:
            array = self.array(lean)
            slow, middle, fast = sorted((1, 2, 3), key=lambda axis: -abs(array.strides[axis]))
            greatest = np.fmax if array.dtype.kind == "f" else np.maximum
            face = greatest.reduce(array, slow, keepdims=True)
            found = {
                slow: greatest.reduce(array, (middle, fast)),
                middle: greatest.reduce(face, (slow, fast)),
                fast: greatest.reduce(face, (slow, middle)),
            }
            self._maxima[lean] = [found[axis].astype(self._dtype) for axis in (1, 2, 3)]
        return self._maxima[lean]


class Moved(Field):
    """A field that is cropped, padded, turned or resampled.

    ``move`` maps its indices to the parent's, whose border is repeated.
    """

    def __init__(
        self,
        parent: Field,
        step: int | None,
        size: Sequence[int],
        move: Affine,
        linear: bool = False,
        fill: float | None = None,
    ) -> None:
        super().__init__(parent, step)
        self.size, self.move, self.fill, self._matrix = tuple(size), move, fill, to_matrix(move)[:3]
        self.resamples = any(abs(entry - round(entry)) > 1e-6 for entry in move) or (
            np.abs(self._matrix[:, :3]).sum() > 3.5
        )
        self.linear, self.blends = linear and not parent.blends, linear or parent.blends
        if linear and parent.blends:  # each interpolation asks for eight times the voxels
            self.doubt |= Doubt.ROUGH
        along = [np.flatnonzero(np.abs(column) > 1e-12) for column in self._matrix[:, :3].T]
        self._sources = [int(each[0]) for each in along] if all(len(each) == 1 for each in along) else None
        if self._has_ties():
            self.doubt |= Doubt.ROUNDING

    def _along(self, axis: int, index: np.ndarray) -> np.ndarray:
        assert self._sources is not None
        row = self._matrix[self._sources[axis]]
        return row[axis] * index + row[3]

    def _has_ties(self) -> bool:
        if self._sources is None or not (self.resamples or self.linear):
            return self.resamples
        at = np.concatenate([self._along(axis, np.arange(min(n, 4096))) for axis, n in enumerate(self.size)])
        return bool((np.abs((at + 0.5 * self.linear) % 1 - 0.5) < NUDGE).any())

    def at(self, index: Index, lean: int = 0) -> np.ndarray:
        nudge = lean * NUDGE if self.doubt & Doubt.ROUNDING else 0
        if _is_mesh(index) and self._sources is not None:
            by_source = {old: self._along(axis, index[axis].ravel()) + nudge for axis, old in enumerate(self._sources)}
            coordinates = np.ix_(*(by_source[old] for old in range(3)))
            values = self._filled(self._on_mesh(coordinates, lean), coordinates)
            return values.transpose(0, *(old + 1 for old in self._sources))
        shape = np.broadcast_shapes(*(each.shape for each in index))
        coordinates = tuple(
            np.broadcast_to(sum(k * each for k, each in zip(row, index) if k) + (row[3] + nudge), shape).ravel()
            for row in self._matrix
        )
        return self._filled(self._at_points(coordinates, lean), coordinates).reshape(-1, *shape)

    def _neighbours(self, coordinates: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The index of the nearest voxel; to interpolate, also that of the next nearest, and its weight."""
        within = np.clip(coordinates, 0, self.given.size[axis] - 1)
        nearest = np.rint(within)
        if self.linear:
            offset = within - nearest
            if offset.any():
                return np.array([nearest, nearest + np.sign(offset)], np.intp), np.abs(offset).astype(np.float32)
        return nearest.astype(np.intp)[None], None

    def _on_mesh(self, coordinates: Index, lean: int) -> np.ndarray:
        found = [self._neighbours(each.ravel(), axis) for axis, each in enumerate(coordinates)]
        firsts = [int(near.min()) for near, _ in found]
        values = self.given.at(mesh([(first, int(near.max()) + 1) for first, (near, _) in zip(firsts, found)]), lean)
        for axis in sorted(range(3), key=lambda axis: found[axis][0].shape[1] / values.shape[axis + 1]):
            near, weight = found[axis]
            ends = [_taken(values, axis + 1, each - firsts[axis]) for each in near]
            values = ends[0] if weight is None else _between(ends[0], ends[1], weight.reshape(coordinates[axis].shape))
        return values

    def _at_points(self, coordinates: Index, lean: int) -> np.ndarray:
        (x, _), (y, _), (z, _) = found = [self._neighbours(each, axis) for axis, each in enumerate(coordinates)]
        corners = np.broadcast_arrays(x[:, None, None], y[:, None], z)
        values = self.given.at(tuple(each.ravel() for each in corners), lean).reshape(-1, *corners[0].shape)
        for _, weight in found:
            values = values[:, 0] if weight is None else _between(values[:, 0], values[:, 1], weight)
        return values

    def _filled(self, values: np.ndarray, coordinates: Index) -> np.ndarray:
        if self.fill is None:
            return values
        x, y, z = ((each > -0.5) & (each < n - 0.5) for each, n in zip(coordinates, self.given.size))
        return np.where(x & y & z, values, np.array(self.fill).astype(values.dtype))

    def forward(self, points: np.ndarray) -> np.ndarray:
        """Where indices of the parent, as columns, lie here."""
        matrix = to_matrix(inverse(self.move) or self.move)
        return matrix[:3, :3] @ points + matrix[:3, 3:]

    def backward(self, points: Index) -> Index:
        """The nearest voxels of the parent, for those points that lie on it."""
        found = np.rint(self._matrix[:, :3] @ points + self._matrix[:, 3:]).astype(np.intp)
        within = np.clip(found, 0, np.array(self.given.size)[:, None] - 1)
        return tuple(within if self.fill is None else within[:, (within == found).all(axis=0)])

    def _reach(self, region: Region | None = None) -> np.ndarray:
        """The least and the greatest coordinate in the parent, for each axis."""
        corners = product(*((start, end - 1) for start, end in region or self.everywhere))
        return extremes(np.array([apply(self.move, corner) for corner in corners]).T)

    @cached_property
    def pads(self) -> bool:
        return any(low < -0.5 or high > n - 0.5 for (low, high), n in zip(self._reach(), self.given.size))

    @cached_property
    def crops(self) -> bool:
        slack = np.abs(self._matrix[:, :3]).sum(axis=1) - 0.25
        return any(low > s or high < n - 1 - s for (low, high), n, s in zip(self._reach(), self.given.size, slack))

    def region(self, wanted: Wanted, lean: int) -> Region:
        border = self.fill is not None and self.pads
        if border and wanted(np.full_like(self.bounds[:, :1], self.fill)).any():
            return self.everywhere
        inner = self.given.region(or_blended(wanted) if self.linear else wanted, lean)
        if any(start >= end for start, end in inner):
            return [(0, 0)] * 3
        slack = (1 if self.linear else 0.5) + 1e-6
        repeated = 0 if border else 1 << 20  # how far a voxel at the edge is repeated
        ends = []
        for (start, end), n in zip(inner, self.given.size):
            before, after = repeated if start == 0 else 0, repeated if end == n else 0
            ends.append((start - slack - before, end - 1 + slack + after))
        reach = extremes(self.forward(np.array(list(product(*ends))).T))
        return [(max(int(np.ceil(low)), 0), min(int(high // 1) + 1, n)) for (low, high), n in zip(reach, self.size)]

    @cached_property
    def sample(self) -> np.ndarray:
        return self._sampled() if self.is_small or self.resamples or self.crops or self.pads else self.given.sample

    @cached_property
    def bounds(self) -> np.ndarray:
        uncut = self._with_fill(self.given.bounds, self.pads)
        is_reached = not self.crops or np.array_equal(extremes(self.sample), uncut)
        return uncut if is_reached else self.bounds_in(self.everywhere)

    def bounds_in(self, region: Region) -> np.ndarray:
        reach = np.rint(self._reach(region)).astype(int)
        within = np.clip(reach, 0, np.array(self.given.size)[:, None] - 1)
        bounds = self.given.bounds_in([(first, last + 1) for first, last in within.tolist()])
        return self._with_fill(bounds, bool((reach != within).any()))

    def _with_fill(self, bounds: np.ndarray, pads: bool) -> np.ndarray:
        if self.fill is None or not pads:
            return bounds
        return extremes(np.concatenate([bounds, np.full_like(bounds, self.fill)], axis=1))


def _taken(values: np.ndarray, axis: int, index: np.ndarray) -> np.ndarray:
    """``np.take``, without the copy that it makes of an array that is not in C order."""
    order = sorted(range(values.ndim), key=lambda each: -abs(values.strides[each]))
    return values.transpose(order).take(index, order.index(axis)).transpose(np.argsort(order))


def _between(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    blend = np.subtract(second, first, dtype=np.float32)
    blend *= weight
    blend += first
    return blend
