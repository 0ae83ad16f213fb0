"""Affine and elastic warps, which resample through a grid of coordinates."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import monai.transforms
from monai.data import MetaTensor
from monai.transforms import (
    GridDistortion,
    Rand2DElastic,
    Rand3DElastic,
    RandAffine,
    RandAffineGrid,
    RandGridDistortion,
    RandSmoothDeform,
)
from monai.utils import issequenceiterable

from voxlint.engine.context import Context
from voxlint.engine.intake import from_object
from voxlint.engine.plan import MONAI_VERSION
from voxlint.engine.registry import rule
from voxlint.engine.traits import Ends, Facts, Motion, Trait
from voxlint.model import affine as maps
from voxlint.model.affine import IDENTITY, Affine
from voxlint.model.event import Unsupported
from voxlint.model.grid import AXES, OFFSET, WILD, Grid
from voxlint.model.size import DRAW, UNSURE, Shape, surely_differ, typical
from voxlint.model.value import Value
from voxlint.rules.geometry import (
    GridChange,
    PerAxis,
    as_tuple,
    leading_grid,
    numbers,
    per_axis,
    planar_or_solid,
    rank_of,
    regrid,
    same_rank,
    sizes_or,
    wrong_rank,
)
from voxlint.rules.rotate import farthest, fixed_angles, turned
from voxlint.runtime.copies import runnable_copy


@rule(
    "Affine",
    Trait.SPATIAL,
    resampler="grid",
    facts=lambda affine: fixed_angles(affine.affine_grid.rotate_params),
    resizes=True,
)
def affine(transform: monai.transforms.Affine, context: Context) -> None:
    if context.step.on_arrays and not transform.image_only:
        raise Unsupported  # it gives the matrix too

    def change(grid: Grid, _: int) -> GridChange:
        rank = planar_or_solid(grid)
        size = sizes_or(transform.spatial_size, grid.size)
        matrix = context.remembered(rank, lambda: runnable_copy(transform.affine_grid)((2,) * rank, lazy=True)[1])
        return turned(grid, size, maps.from_matrix(matrix))

    regrid(context, change, rank=rank_of(transform.spatial_size))


def _ranges(given: Sequence[Any]) -> tuple[float | Ends | None, ...]:
    """The ranges with a tuple for each pair of ends, which may be given as an array."""
    return tuple(as_tuple(ends) if issequenceiterable(ends) else ends for ends in given)


def _drawn(ranges: Sequence[float | Ends | None]) -> list[float]:
    """A typical draw from each range. MONAI leaves out entries that are ``None``, so that later ones move forward."""
    pairs = [ends if isinstance(ends, tuple) else (-ends, ends) for ends in _ranges(ranges) if ends is not None]
    if any(len(ends) != 2 for ends in pairs):
        raise Unsupported
    return [farthest(ends) for ends in pairs]


def _typical_affine(ranges: RandAffineGrid, rank: int) -> tuple[Affine, bool]:
    """One draw of a ``RandAffineGrid``, and whether all its draws are rigid."""
    angles, scales, shears = _drawn(ranges.rotate_range), _drawn(ranges.scale_range)[:rank], _drawn(ranges.shear_range)
    if rank == 3 and len(angles) > 3:
        raise Unsupported
    sheared = list(IDENTITY)
    for entry, shear in zip((1, 4) if rank == 2 else (1, 2, 4, 6, 8, 9), shears):
        sheared[entry] = shear
    linear = maps.compose(maps.rotation(angles, rank), tuple(sheared))
    scaled = maps.scaling([1 + scale for scale in scales], _drawn(ranges.translate_range)[:rank])
    return maps.compose(linear, scaled), not any(scales) and tuple(sheared) == IDENTITY


def _motion(ranges: RandAffineGrid) -> Motion:
    angles = tuple(numbers(entry) for entry in ranges.rotate_range if entry is not None)
    return Motion(angles, "the first entry of rotate_range", _ranges(ranges.scale_range))


def _random_affine_facts(affine: RandAffine) -> Facts:
    ranges = affine.rand_affine_grid
    given = numbers((ranges.rotate_range, ranges.shear_range, ranges.translate_range, ranges.scale_range))
    return Facts(_motion(ranges)._replace(idle=not any(given) and affine.spatial_size is None))


def _shared_size(context: Context, grid: Grid, spatial_size: PerAxis) -> Shape:
    """The size that a key gets. All keys are sampled through the first key's grid."""
    first = leading_grid(context)
    same_rank(grid, first)
    own = sizes_or(spatial_size, grid.size)
    planar_or_solid(grid)
    return own if context.lazy else sizes_or(spatial_size, first.size)


@rule("RandAffine", Trait.SPATIAL, resampler="grid", facts=_random_affine_facts, resizes=True)
def affine_randomly(transform: RandAffine, context: Context) -> None:
    def change(grid: Grid, _: int) -> GridChange:
        size = _shared_size(context, grid, transform.spatial_size)
        linear, rigid = context.remembered(len(size), lambda: _typical_affine(transform.rand_affine_grid, len(size)))
        return as_recorded(turned(grid, size, linear, None if linear == IDENTITY else context.index, rigid), grid)

    def as_recorded(made: GridChange, grid: Grid) -> GridChange:
        """The change as MONAI records it, whose affine is written for the size that the key would get alone."""
        alike = made.grid.size == sizes_or(transform.spatial_size, grid.size)
        return made if alike else made._replace(grid=made.grid.uncertain(OFFSET))

    def skipped(grid: Grid) -> GridChange:
        first = leading_grid(context).size
        if sizes_or(transform.spatial_size, first) == first:
            return GridChange(grid)
        made = turned(grid, _shared_size(context, grid, transform.spatial_size), IDENTITY)
        if grid.size != first and not surely_differ(sizes_or(transform.spatial_size, first), first):
            made = made._replace(grid=made.grid.joined(grid, context.index, context.index, DRAW | UNSURE))
        if context.step.chance == 0:
            return as_recorded(made, grid)
        return made._replace(grid=made.grid._replace(uncertainty=AXES, stretch=WILD))  # MONAI records an earlier draw

    rank = rank_of(transform.spatial_size)
    regrid(context, change, rank=rank, chance=context.step.chance, skipped=skipped)


def _warped(context: Context, grid: Grid, size: Shape, warp: Hashable) -> GridChange:
    """The change of an elastic step, which leaves the affine as it was."""
    move = IDENTITY if size == grid.size else maps.about_centres(IDENTITY, grid.usual, tuple(map(typical, size)))
    halfway = any(entry % 1 for entry in move)
    return GridChange(grid.displaced(size, move, context.index, warp), move, True, warp is not None or halfway)


@rule(
    "Rand2DElastic Rand3DElastic",
    Trait.SPATIAL,
    resampler="grid",
    facts=lambda warp: Facts(_motion(warp.rand_affine_grid)),
    resizes=True,
)
def elastic(transform: Rand2DElastic | Rand3DElastic, context: Context) -> None:
    rank = 2 if hasattr(transform, "deform_grid") else 3

    def change(grid: Grid, _: int) -> GridChange:
        if not 2 <= len(grid.size) <= rank:  # the 3D one happens to run in 2D
            raise wrong_rank(f"this transform works on {rank} spatial axes", rank)
        _typical_affine(transform.rand_affine_grid, len(grid.size))
        if rank == 2:
            per_axis(transform.deform_grid.spacing, 2)
        return _warped(context, grid, _shared_size(context, grid, transform.spatial_size), ("elastic", context.index))

    def skipped(grid: Grid) -> GridChange:
        return _warped(context, grid, _shared_size(context, grid, transform.spatial_size), None)

    regrid(context, change, rank=rank, chance=context.step.chance, skipped=skipped)


@rule("GridDistortion", Trait.SPATIAL, resampler="grid")
def distort(transform: GridDistortion, context: Context) -> None:
    steps = tuple(map(tuple, transform.distort_steps))

    def change(grid: Grid, _: int) -> GridChange:
        if planar_or_solid(grid) != len(steps):
            raise wrong_rank("the spatial size of `img` does not match with the length of `distort_steps`", len(steps))
        cells = per_axis(transform.num_cells, len(steps))
        if any(len(given) <= count for given, count in zip(steps, cells)):
            raise Unsupported
        return _warped(context, grid, grid.size, (cells, steps))

    regrid(context, change, rank=len(steps))


@rule("RandGridDistortion", Trait.SPATIAL, resampler="grid")
def distort_randomly(transform: RandGridDistortion, context: Context) -> None:
    cells = transform.num_cells

    def change(grid: Grid, _: int) -> GridChange:
        planar_or_solid(grid)
        per_axis(cells, same_rank(grid, leading_grid(context)))
        return _warped(context, grid, grid.size, ("distortion", context.index))

    converts_all = MONAI_VERSION < (1, 6) and context.step.chance < 1  # when it does not fire, whatever its keys
    if context.step.chance or not converts_all:
        regrid(context, change, rank=rank_of(cells), chance=context.step.chance, skipping_casts=False)
    if converts_all:
        unfired = {key: _as_meta(context, key, value) for key, value in context.before.values.items()}
        if context.step.chance:
            context.forks = [unfired]
        else:
            context.values = unfired


def _as_meta(context: Context, key: Hashable, value: Value) -> Value:
    if isinstance(value.literal, int | float):
        return from_object(context, key, MetaTensor(value.literal), context.index)
    return value._replace(kind="meta") if value.is_array else value


@rule("RandSmoothDeform", Trait.SPATIAL, resampler="field", resizes=True)
def deform_smoothly(transform: RandSmoothDeform, context: Context) -> None:
    if transform.sfield.spatial_size is None:
        raise Unsupported
    size = tuple(transform.sfield.spatial_size)

    def change(grid: Grid, _: int) -> GridChange:
        if len(grid.size) != len(size):
            raise wrong_rank("the field and the image differ in their number of axes", len(size))
        move = maps.stretching(grid.usual, size)
        return GridChange(grid.displaced(size, move, context.index, ("field", context.index)), move, True, True)

    regrid(context, change, rank=len(size), chance=context.step.chance)
