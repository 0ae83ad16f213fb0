"""Where the voxels of an array lie, and where MONAI believes they do.

Sizes are ranges over all draws. The two maps describe one typical run, in which every random step fires.
``uncertainty`` and ``stretch`` say how far other runs may differ, and ``draws`` which random moves were made.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import inf
from typing import NamedTuple

from voxlint.model.affine import IDENTITY, Affine, compose, spacing
from voxlint.model.size import DRAW, JOINED, Shape, Span, either

# What may differ between the affines of two runs. Each level includes those before it.
CERTAIN, OFFSET, SIGNS, AXES = range(4)

RIGID = (1.0, 1.0)
WILD = (0.0, inf)


class StatedStretch(tuple[float, float]):
    """A ``stretch`` that a ``Spec`` states, so that it is sure to occur and is known for each axis of the source."""

    by_axis: Sequence[tuple[float, float]]

    @classmethod
    def of(cls, by_axis: Sequence[tuple[float, float]]) -> StatedStretch:
        stretch = cls((min(low for low, _ in by_axis), max(high for _, high in by_axis)))
        stretch.by_axis = by_axis
        return stretch


class Grid(NamedTuple):
    """An array's spatial sizes, the affine that MONAI believes, and where its voxels really lie."""

    size: Shape  # what MONAI takes for the spatial axes: all but the first
    affine: Affine = IDENTITY  # MONAI's
    place: Affine | None = IDENTITY  # from an index to the index in the source; None where unknown
    uncertainty: int = CERTAIN
    stretch: tuple[float, float] = RIGID  # bounds on another run's voxel size, as multiples of this one's
    draws: tuple[Hashable, ...] = ()  # moves decided at run time, which the affine records
    warps: tuple[Hashable, ...] = ()  # moves that neither map records
    stale: int | None = None  # the step since which the affine may not describe the voxels
    counted_as_3d: bool | None = False  # MONAI counts three axes in this 2D image; None where it may

    @property
    def usual(self) -> tuple[int, ...]:
        return tuple([n.typical if isinstance(n, Span) else n for n in self.size])

    @property
    def placement(self) -> tuple[Hashable, ...]:
        """A value that is equal for two grids whose voxels were moved alike."""
        return (self.size, self.place, self.draws, self.warps)

    def stated_stretch(self, axis: int) -> tuple[float, float] | None:
        if not isinstance(self.stretch, StatedStretch) or self.place is None or axis > 2:
            return None
        along = [source for source in range(3) if abs(self.place[4 * source + axis]) > 1e-9]
        return self.stretch.by_axis[along[0]] if len(along) == 1 else None

    def moved(
        self,
        size: Shape,
        move: Affine,
        uncertainty: int = CERTAIN,
        stretch: tuple[float, float] = RIGID,
        draw: Hashable = None,
    ) -> Grid:
        """The grid after a move, from new indices to old, that MONAI records in the affine."""
        _, affine, place, known, bounds, draws, warps, stale, counted_as_3d = self
        return Grid(
            size,
            compose(affine, move),
            None if place is None else compose(place, move),
            uncertainty if uncertainty > known else known,
            bounds if stretch is RIGID else (bounds[0] * stretch[0], bounds[1] * stretch[1]),
            draws if draw is None else (*draws, draw),
            warps,
            stale,
            counted_as_3d,
        )

    def displaced(self, size: Shape, move: Affine | None, step: int, warp: Hashable = None) -> Grid:
        """The grid after a move that leaves the affine as it was."""
        place = None if move is None or self.place is None else compose(self.place, move)
        stale = step if self.stale is None and move not in (IDENTITY, None) else self.stale
        return self._replace(size=size, place=place, stale=stale, warps=(*self.warps, warp) if warp else self.warps)

    def uncertain(self, uncertainty: int) -> Grid:
        return self._replace(uncertainty=max(self.uncertainty, uncertainty))

    def without_affine(self, step: int) -> Grid:
        stale = step if self.stale is None else self.stale
        return self._replace(affine=IDENTITY, uncertainty=CERTAIN, stretch=RIGID, stale=stale, counted_as_3d=False)

    def joined(self, other: Grid, step: int, draw: Hashable, origin: int = DRAW) -> Grid:
        """The grid that covers this one and ``other``, between which a draw picks. The typical run takes this one."""
        if self == other:
            return self
        size = self.size
        if size != other.size:
            size = tuple(either(mine, theirs, step, origin | JOINED) for mine, theirs in zip(size, other.size))
        uncertainty, stretch = _difference(self, other)
        parted = self.placement != other.placement and draw not in self.draws
        draws = (*self.draws, draw) if parted else self.draws
        stale = other.stale if self.stale is None else self.stale
        counted_as_3d = self.counted_as_3d if self.counted_as_3d == other.counted_as_3d else None
        return Grid(size, self.affine, self.place, uncertainty, stretch, draws, self.warps, stale, counted_as_3d)


def _difference(first: Grid, second: Grid) -> tuple[int, tuple[float, float]]:
    """The uncertainty and stretch of ``first`` that also cover ``second``."""
    uncertainty = max(first.uncertainty, second.uncertainty, OFFSET if first.affine != second.affine else CERTAIN)
    low, high = min(first.stretch[0], second.stretch[0]), max(first.stretch[1], second.stretch[1])
    pairs = [(a, b) for a, b, entry in zip(first.affine, second.affine, range(12)) if entry % 4 != 3 and a != b]
    if not pairs:
        return uncertainty, (low, high)
    if all(a == -b for a, b in pairs) and not is_skewed(first.affine):
        return max(uncertainty, SIGNS), (low, high)
    if is_skewed(first.affine) or is_skewed(second.affine):
        return AXES, WILD
    ratios = [round(b / a, 9) if a else 1.0 for a, b in zip(spacing(first.affine), spacing(second.affine))]
    scaled_only = all(
        abs(first.affine[entry] * ratios[entry % 4] - second.affine[entry]) < 1e-6
        for entry in range(12)
        if entry % 4 < 3
    )
    bounds = (min(low, min(ratios) * second.stretch[0]), max(high, max(ratios) * second.stretch[1]))
    return (uncertainty if scaled_only else AXES), bounds


def is_skewed(affine: Affine) -> bool:
    a, b, c, _, e, f, g, _, i, j, k, _ = affine
    return abs(a * b + e * f + i * j) + abs(a * c + e * g + i * k) + abs(b * c + f * g + j * k) > 1e-5
