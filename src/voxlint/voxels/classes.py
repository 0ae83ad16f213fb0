"""Follows some voxels of each class of a label through the steps, so that no class is too small to be seen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np

from voxlint.model.affine import determinant
from voxlint.voxels.fields import Field, Held, Moved, in_any_channel, mesh, slices
from voxlint.voxels.mapped import MapFailed, Mapped, on_columns

FOLLOWED = 512  # voxels of a class
MOST_FOLLOWED = 1 << 19  # of one that seems to be lost
_GOLDEN = 0.6180339887498949


class Fate(NamedTuple):
    """What the steps leave of one class."""

    before: float  # its share of the voxels
    after: float
    kept: float = 1.0  # of it, by the step that took the most
    at: Field | None = None  # what that step made
    is_cut: bool = False  # rather than resampled or relabelled
    values: tuple[float, ...] = ()  # that it ends with


def fates(field: Field, classes: Sequence[float]) -> dict[float, Fate]:
    """The fate of each class in the file but the background, 0. The classes of a one-hot file are its channels."""
    stored, *later = field.lineage()
    assert isinstance(stored, Held)
    extents = dict(_extents(stored, classes))
    found = _followed(stored, later, extents, FOLLOWED)
    doubted = {name: extents[name] for name, fate in found.items() if not fate.kept and extents[name].voxels > FOLLOWED}
    return found | _followed(stored, later, doubted, max(MOST_FOLLOWED // (len(doubted) or 1), FOLLOWED))


class _Extent(NamedTuple):
    """The voxels of a class, as runs in a block of the array."""

    starts: np.ndarray
    ends: np.ndarray  # how many voxels the runs up to each one hold
    shape: tuple[int, ...]  # of the block, in the order of memory
    axes: np.ndarray  # the place of each spatial axis in that order
    corner: np.ndarray

    @property
    def voxels(self) -> int:
        return int(self.ends[-1])

    def points(self, most: int) -> np.ndarray:
        ranks = np.arange(min(most, self.voxels))
        ranks = ranks if self.voxels <= most else (ranks * _GOLDEN % 1 * self.voxels).astype(np.intp)
        run = np.searchsorted(self.ends, ranks, "right")
        flat = self.starts[run] + ranks - np.concatenate([[0], self.ends])[run]
        return np.array(np.unravel_index(flat, self.shape))[self.axes] + self.corner[:, None]


def _extents(stored: Held, classes: Sequence[float]) -> Iterator[tuple[float, _Extent]]:
    array = stored.array()
    box = stored.everywhere if stored.is_small or min(classes) < 0 else stored.region(in_any_channel, 0)
    if any(start >= end for start, end in box):
        return
    order = sorted(range(3), key=lambda axis: -abs(array.strides[axis + 1]))
    for channel, whole in enumerate(array):
        block = whole[slices(box)[1:]].transpose(order)
        flat = block.ravel()
        bounds = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
        values, lengths = flat[bounds[:-1]], np.diff(bounds)
        names = [each for each in classes if each] if len(array) == 1 else [channel]
        for name in names:
            runs = np.flatnonzero(values == name if len(array) == 1 else values)
            is_background = len(array) > 1 and 2 * lengths[runs].sum() > whole.size
            if len(runs) and not is_background:
                corner = np.array([start for start, _ in box])
                yield name, _Extent(bounds[runs], np.cumsum(lengths[runs]), block.shape, np.argsort(order), corner)


def _followed(stored: Field, later: Sequence[Field], extents: dict[float, _Extent], most: int) -> dict[float, Fate]:
    if not extents:
        return {}
    followed = _FollowedVoxels(stored, later, list(extents.values()), most)
    for field in later:
        if type(field) is Field or not len(followed.owners):
            continue
        if isinstance(field, Held) and field.rearranged:
            return dict(zip(extents, followed.fates())) if followed.seek_in(field) else {}
        followed.pass_through(field)
    followed.finish(later)
    return dict(zip(extents, followed.fates()))


class _FollowedVoxels:
    """Up to ``most`` voxels of each class on their way through the steps. Classes are numbered as in ``extents``."""

    def __init__(self, stored: Field, later: Sequence[Field], extents: Sequence[_Extent], most: int) -> None:
        each = [extent.points(most) for extent in extents]
        self._classes = range(len(each))
        self._points = np.concatenate(each, axis=1)
        self.owners = np.repeat(np.arange(len(each)), [own.shape[1] for own in each])  # the class of each point
        self._values, self._size = stored.at(tuple(self._points)), stored.size
        self._counts = np.array([extent.voxels for extent in extents], float)  # of all the voxels of each class
        self._fates = [Fate(float(count / prod(stored.size)), 0) for count in self._counts]
        self._background = _commonest(stored.sample) if len(stored.sample) > 1 else np.zeros_like(stored.sample[:, :1])
        firsts = self._values[:, np.searchsorted(self.owners, self._classes)]
        self._is_wanted = _wanted(np.hstack([self._background, firsts]), later)

    def pass_through(self, field: Field) -> None:
        """Take the points through one step, and drop those that no longer show their class."""
        self._size = field.size
        made, stays, shows = self._made_by(field)
        kept, showing = self._share_of(stays), self._share_of(shows)
        is_move = isinstance(field, Moved)
        for number, fate in enumerate(self._fates):
            left = float(kept[number]) if showing[number] else 0.0
            if left < fate.kept and (self._is_wanted[number] or not is_move):
                self._fates[number] = fate._replace(kept=left, at=field, is_cut=is_move and left == kept[number])
        self._counts *= np.where(showing > 0, kept, 0)
        self._points, self.owners, self._values = self._points[:, shows], self.owners[shows], made[:, shows]

    def _made_by(self, field: Field) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each point: its new value, whether it stays in the image, and whether it still shows its class."""
        if isinstance(field, Moved):
            points, ends = np.rint(field.forward(self._points)).astype(np.intp), np.array(field.size)[:, None]
            stays = ((points >= 0) & (points < ends)).all(axis=0) | (not field.crops)
            self._points = np.clip(points, 0, ends - 1)
            self._counts /= abs(determinant(field.move))
            made = field.at(tuple(self._points))
            return made, stays, stays & ((made == self._values).all(axis=0) | field.linear)
        made = field.at(tuple(self._points))
        if isinstance(field, Held) and field.tidies:
            shows = (made == self._values).all(axis=0) if len(made) == 1 else (made * self._values).any(axis=0)
        else:
            self._background = _what_becomes(self._background, field)
            shows = (made != self._background).any(axis=0)
        return made, shows, shows

    def _share_of(self, chosen: np.ndarray) -> np.ndarray:
        """For each class, the share of its points that are chosen; 1 where it has none left."""
        followed = np.bincount(self.owners, minlength=len(self._classes))
        return np.where(followed, np.bincount(self.owners, chosen, len(self._classes)) / np.maximum(followed, 1), 1)

    def seek_in(self, field: Field) -> bool:
        """Count the classes by their values, after a step that lost the points. False where values do not tell."""
        values, self._size = self._values, field.size
        if len(values) > 1 or len(field.sample) > 1 or not np.isin(field.sample, [*values[0], 0]).all():
            return False
        self._counts = np.array([np.isin(field.sample, values[0, self.owners == n]).sum() for n in self._classes])
        for number, fate in enumerate(self._fates):
            if fate.kept and not self._counts[number]:
                self._fates[number] = fate._replace(kept=0.0, at=field, is_cut=True)
        return True

    def finish(self, later: Sequence[Field]) -> None:
        """Record the values that each class ends with. In a small output they are counted, unless two became one."""
        for number, fate in enumerate(self._fates):
            ends_with = np.unique(self._values[:, self.owners == number])
            self._fates[number] = fate._replace(values=tuple(ends_with.tolist()))
        if later and later[-1].is_small and len(self._values) == 1:
            counts = dict(zip(*np.unique(later[-1].sample, return_counts=True)))
            pairs = np.unique(np.array([self.owners, self._values[0]]), axis=1)
            if len(set(pairs[0])) == len(set(pairs[1])) == pairs.shape[1]:
                self._counts[pairs[0].astype(int)] = [counts.get(value, 0) for value in pairs[1]]

    def fates(self) -> list[Fate]:
        return [fate._replace(after=float(n / prod(self._size))) for fate, n in zip(self._fates, self._counts)]


def _wanted(columns: np.ndarray, later: Sequence[Field]) -> np.ndarray:
    """For each column but the first, which is the background, whether the steps still tell it from that."""
    for field in later:
        with suppress(MapFailed):
            if isinstance(field, Mapped) and field.combined == 1:
                columns = field.of([columns])
            elif isinstance(field, Held) and field.run and field.combined == 1 and not field.rearranged:
                columns = on_columns(field.run, [columns])
    return np.asarray((columns[:, 1:] != columns[:, :1]).any(axis=0))


def _what_becomes(background: np.ndarray, field: Field) -> np.ndarray:
    """What a step makes of the background; NaN, which equals nothing, where the image holds none of it."""
    index = mesh(field.everywhere) if field.is_small else field.spread(1024)
    given, made = (values.reshape(len(values), -1) for values in (field.given.at(index), field.at(index)))
    held = made[:, (given == background).all(axis=0)]
    return _commonest(held) if held.size else np.full((len(made), 1), np.nan)


def _commonest(columns: np.ndarray) -> np.ndarray:
    kinds, counts = np.unique(columns[:, :: columns.shape[1] // 64 + 1], axis=1, return_counts=True)
    return kinds[:, [np.argmax(counts)]]
