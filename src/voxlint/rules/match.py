"""Resampling onto another grid."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import product

import numpy as np
from monai.data.utils import compute_shape_offset

from voxlint.engine.context import Context
from voxlint.engine.registry import rule
from voxlint.engine.traits import Trait
from voxlint.model import affine as maps
from voxlint.model.affine import Affine
from voxlint.model.event import Unsupported
from voxlint.model.grid import OFFSET, RIGID, Grid
from voxlint.model.history import Smear
from voxlint.model.size import FILE, UNSURE, Shape, origin_of, span, typical
from voxlint.model.value import UNKNOWN, UNSTATED, Value
from voxlint.rules.geometry import GridChange, planar_or_solid, regrid, same_rank
from voxlint.rules.planar import is_miscounted
from voxlint.rules.respace import note_lost_geometry, onto

FAR = 0.1  # of an array's length. One that falls so far short was cropped, and is likely to be marked at its edge


@rule("ResampleToMatchd", Trait.SPATIAL, Trait.READS_AFFINE, resampler="affine", resizes=True)
def match(transform: object, context: Context) -> None:
    if not context.present():
        return
    goal_key = context.step.option("key_dst")
    other = context.read_array(goal_key, "key_dst")
    if not other.is_array:
        context.update(lambda _: UNKNOWN)
        return
    note_lost_geometry(context, goal_key, other, "spacing")
    goal = other.grid

    def change(grid: Grid, position: int) -> GridChange:
        planar_or_solid(grid)
        move = _between(grid.affine, goal.affine, same_rank(grid, goal))  # MONAI inverts even an equal affine
        if grid == goal:
            return GridChange(grid)
        made = onto(grid, goal.size, move)._replace(resized_to=goal.size)
        taken = made.grid._replace(
            affine=goal.affine, uncertainty=goal.uncertainty, stretch=goal.stretch, draws=goal.draws
        )
        return made._replace(grid=taken, mixes=made.mixes or goal.stretch is not RIGID)

    def inspect(key: Hashable, value: Value) -> None:
        note_lost_geometry(context, key, value, "spacing")

    regrid(context, change, inspect=inspect)
    for key in context.writes:
        value = context.values[key]
        if not value.is_array:
            continue
        # It takes the other's metadata, after its affine.
        counted_as_3d = value.grid.counted_as_3d if context.lazy else is_miscounted(value)
        keeps_own = other.kind != "meta" or (context.lazy and other.original_channel_dim == UNSTATED)
        context.values[key] = _with_smear(context, key, value)._replace(
            grid=value.grid._replace(counted_as_3d=counted_as_3d),
            original_channel_dim=value.original_channel_dim if keeps_own else other.original_channel_dim,
        )


def _with_smear(context: Context, key: Hashable, value: Value) -> Value:
    """The value with a ``Smear`` if its new grid reaches beyond the old, where all paddings but zeros repeat voxels."""
    before, padding = context.before.values[key], context.step.argument("padding_mode", key)
    if context.lazy:
        overrides = context.plan.holders(context.step)[-1].transform.overrides or {}
        padding = (overrides.get(key) or {}).get("padding_mode")
    if before.grid == value.grid or not before.is_array or padding in ("zeros", "constant", "grid-constant"):
        return value
    size = before.grid.usual
    move = _between(before.grid.affine, value.grid.affine, len(size))
    corners = [maps.apply(move, corner) for corner in product(*[(0, n - 1) for n in value.grid.usual])]
    beyond = {
        (axis, end): reach
        for axis, (n, at) in enumerate(zip(size, zip(*corners)))
        for end, reach in ((0, -min(at)), (-1, max(at) - n + 1))
        if reach > 1
    }
    is_stored = before.source is not None and before.grid.place == maps.IDENTITY and before.source.size == size
    voxels = context.voxels.array(before.source) if context.voxels and is_stored and beyond else None
    if voxels is not None and voxels.shape == size:
        far = any(voxels.take(end, axis).any() for axis, end in beyond)
        return value.after(Smear(context.index, key, far)) if far else value
    far = any(reach > FAR * size[axis] for (axis, _), reach in beyond.items())
    return value.after(Smear(context.index, key, far)) if beyond else value


def _between(old: Affine, new: Affine, rank: int) -> Affine:
    back = maps.inverse(maps.flattened(old, rank))
    if back is None:
        raise Unsupported
    return maps.compose(back, maps.flattened(new, rank))


@rule("SpatialResampled", Trait.SPATIAL, Trait.READS_AFFINE, resampler="affine", resizes=True)
def resample(transform: object, context: Context) -> None:
    def change(grid: Grid, position: int) -> GridChange:
        rank, key = planar_or_solid(grid), context.step.per_key("dst_keys")[position]
        held = context.read(key, "dst_keys")
        if held.is_array and (held.source is None or list(held.history.ops())):
            raise Unsupported
        matrix = held.source.given if held.is_array and held.source else held.literal
        if matrix is None:
            raise Unsupported
        move = _between(grid.affine, maps.from_matrix(matrix), rank)
        size: Shape = tuple(
            compute_shape_offset(grid.usual, maps.to_matrix(grid.affine), np.asarray(matrix))[0].tolist()
        )
        if grid.uncertainty > OFFSET or grid.stretch is not RIGID or origin_of(grid.size):
            origin = origin_of(grid.size) & FILE or UNSURE
            size = tuple(
                span(1, None, origin, context.index, (axis, grid.size), typical(n)) for axis, n in enumerate(size)
            )
        return onto(grid, size, move)

    regrid(context, change, variants=context.step.per_key("dst_keys"))
