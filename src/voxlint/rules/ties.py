"""Tells how ``Spacing`` rounds exactly half a voxel, where the last bits of MONAI's affine decide the size."""

from __future__ import annotations

from math import frexp

from voxlint.engine.context import Context
from voxlint.engine.traits import Trait
from voxlint.model import affine as maps
from voxlint.model.grid import Grid

_LINEAR = (0, 1, 2, 4, 5, 6, 8, 9, 10)


def is_exact(grid: Grid, axis: int, target: float) -> bool:
    """Whether MONAI's arithmetic on this axis is free of rounding errors, so that a tie goes to the even size."""
    affine = maps.flattened(grid.affine, len(grid.size))
    column = [(abs(affine[4 * row + axis]), affine[4 * row + 3]) for row in range(3) if affine[4 * row + axis]]
    if len(column) != 1 or grid.place is None:
        return False
    ((scale, offset),) = column
    halvings = all(frexp(abs(factor))[0] in (0, 0.5) for factor in (target, *grid.place[axis::4]))
    return halvings and _is_short(scale) and scale * (1 / scale) == 1 and (offset + 2.0**13) - 2.0**13 == offset


def _is_short(number: float) -> bool:
    """Whether it has no more digits than a float32, so that its products with sizes are exact."""
    return frexp(number)[0] * 2**24 % 1 == 0


def is_monais_own(context: Context, grid: Grid) -> bool:
    """Whether the traced affine is MONAI's to the last bit. Elsewhere a tie gives a range of two sizes."""
    moving = [step for step in context.plan.steps if step.spatial and (step.index < context.index or step.within)]
    if any(step.resampler or step.has(Trait.QUARTER_TURNS) for step in moving) or grid.place is None:
        return False
    reordered = all(abs(grid.place[at]) in (0, 1) for at in _LINEAR)
    return reordered and (not moving or all(_is_short(grid.affine[at]) for at in _LINEAR))
