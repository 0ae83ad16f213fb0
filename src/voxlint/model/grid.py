"""Where the voxels of an array lie, and where MONAI believes they do.

Sizes are ranges over all draws. The two maps describe one typical run, in which every random step fires; ``doubt`` and
``stretch`` say how far other runs may differ, and ``draws`` which random moves were made.
"""

from __future__ import annotations

from collections.abc import Hashable
from math import inf
from typing import NamedTuple

from voxlint.model.affine import IDENTITY, Affine, compose, spacing
from voxlint.model.size import DRAW, JOINED, Shape, either, typical

# What may differ between the affines of two runs. Each level includes those before it.
CERTAIN, OFFSET, SIGNS, AXES = range(4)

RIGID = (1.0, 1.0)
WILD = (0.0, inf)


class Grid(NamedTuple):
    size: Shape  # what MONAI takes for the spatial axes: all but the first
    affine: Affine = IDENTITY  # MONAI's
    place: Affine | None = IDENTITY  # from an index to the index in the source; None where unknown
    doubt: int = CERTAIN
    stretch: tuple[float, float] = RIGID  # bounds on another run's voxel size, as multiples of this one's
    draws: tuple[Hashable, ...] = ()  # moves decided at run time, which the affine records
    warps: tuple[Hashable, ...] = ()  # moves that neither map records
    stale: int | None = None  # the step since which the affine may not describe the voxels
    overrated: bool | None = False  # MONAI counts three axes in this 2D image; None where it may

    @property
    def usual(self) -> tuple[int, ...]:
        return tuple(map(typical, self.size))

    @property
    def whereabouts(self) -> tuple[Hashable, ...]:
        """Equal for two grids whose voxels were moved alike."""
        return (self.size, self.place, self.draws, self.warps)

    def moved(
        self,
        size: Shape,
        move: Affine,
        doubt: int = CERTAIN,
        stretch: tuple[float, float] = RIGID,
        draw: Hashable = None,
    ) -> Grid:
        """After a move, from new indices to old, that MONAI records in the affine."""
        _, affine, place, known, bounds, draws, warps, stale, overrated = self
        return Grid(
            size,
            compose(affine, move),
            None if place is None else compose(place, move),
            doubt if doubt > known else known,
            bounds if stretch is RIGID else (bounds[0] * stretch[0], bounds[1] * stretch[1]),
            draws if draw is None else (*draws, draw),
            warps,
            stale,
            overrated,
        )

    def displaced(self, size: Shape, move: Affine | None, step: int, warp: Hashable = None) -> Grid:
        """After a move that leaves the affine as it was."""
        place = None if move is None or self.place is None else compose(self.place, move)
        stale = step if self.stale is None and move not in (IDENTITY, None) else self.stale
        return self._replace(size=size, place=place, stale=stale, warps=(*self.warps, warp) if warp else self.warps)

    def doubted(self, doubt: int) -> Grid:
        return self._replace(doubt=max(self.doubt, doubt))

    def without_affine(self, step: int) -> Grid:
        stale = step if self.stale is None else self.stale
        return self._replace(affine=IDENTITY, doubt=CERTAIN, stretch=RIGID, stale=stale, overrated=False)

    def joined(self, other: Grid, step: int, draw: Hashable, origin: int = DRAW) -> Grid:
        """This grid or ``other``, by a draw. The typical run takes this one."""
        if self == other:
            return self
        size = self.size
        if size != other.size:
            size = tuple(either(mine, theirs, step, origin | JOINED) for mine, theirs in zip(size, other.size))
        doubt, stretch = _difference(self, other)
        parted = self.whereabouts != other.whereabouts and draw not in self.draws
        draws = (*self.draws, draw) if parted else self.draws
        stale = other.stale if self.stale is None else self.stale
        overrated = self.overrated if self.overrated == other.overrated else None
        return Grid(size, self.affine, self.place, doubt, stretch, draws, self.warps, stale, overrated)


def _difference(first: Grid, second: Grid) -> tuple[int, tuple[float, float]]:
    """The doubt and stretch of ``first`` that also cover ``second``."""
    doubt = max(first.doubt, second.doubt, OFFSET if first.affine != second.affine else CERTAIN)
    low, high = min(first.stretch[0], second.stretch[0]), max(first.stretch[1], second.stretch[1])
    pairs = [(a, b) for a, b, entry in zip(first.affine, second.affine, range(12)) if entry % 4 != 3 and a != b]
    if not pairs:
        return doubt, (low, high)
    if all(a == -b for a, b in pairs) and not is_skewed(first.affine):
        return max(doubt, SIGNS), (low, high)
    if is_skewed(first.affine) or is_skewed(second.affine):
        return AXES, WILD
    ratios = [round(b / a, 9) if a else 1.0 for a, b in zip(spacing(first.affine), spacing(second.affine))]
    scaled_only = all(
        abs(first.affine[entry] * ratios[entry % 4] - second.affine[entry]) < 1e-6
        for entry in range(12)
        if entry % 4 < 3
    )
    bounds = (min(low, min(ratios) * second.stretch[0]), max(high, max(ratios) * second.stretch[1]))
    return (doubt if scaled_only else AXES), bounds


def is_skewed(affine: Affine) -> bool:
    a, b, c, _, e, f, g, _, i, j, k, _ = affine
    return abs(a * b + e * f + i * j) + abs(a * c + e * g + i * k) + abs(b * c + f * g + j * k) > 1e-5
