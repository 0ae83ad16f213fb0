"""Rotations by any angle."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import hypot

import numpy as np
from monai.transforms import RandRotate, Rotate, create_rotate

from voxlint.engine.context import Context
from voxlint.engine.registry import rule
from voxlint.engine.traits import Facts, Motion, Trait
from voxlint.model import affine as maps
from voxlint.model.affine import IDENTITY, Affine
from voxlint.model.event import Raises, Unsupported
from voxlint.model.grid import AXES, CERTAIN, OFFSET, RIGID, SIGNS, WILD, Grid, is_skewed
from voxlint.model.observations import WrongRank
from voxlint.model.size import (
    DRAW,
    FILE,
    UNSURE,
    VOXELS,
    Shape,
    Size,
    combined,
    highest,
    lowest,
    origin_of,
    span,
    typical,
)
from voxlint.rules.geometry import KEEP_SIZE, GridChange, numbers, per_axis, regrid
from voxlint.rules.sampling import lands_on_voxels


def turned(grid: Grid, size: Shape, linear: Affine, draw: int | None = None, rigid: bool = True) -> GridChange:
    """The change that resamples about the centre by ``linear``. ``rigid`` says that no draw scales or shears."""
    move = maps.about_centres(linear, grid.usual, tuple(map(typical, size)))
    if size == grid.size and linear == IDENTITY:
        return GridChange(grid, resamples=True)
    varies = origin_of(grid.size)
    uncertainty = OFFSET if varies else CERTAIN
    if draw is not None:
        uncertainty = AXES
    moved = grid.moved(size, move, uncertainty, draw=draw)
    mixes_axes = sum(abs(entry) > 1e-9 for entry in linear[:3] + linear[4:7] + linear[8:11]) > 3
    if mixes_axes and (grid.stretch is not RIGID or grid.uncertainty >= SIGNS):  # their lengths or their signs vary
        moved = moved.uncertain(AXES)
    if is_skewed(grid.affine) and (draw is not None or (mixes_axes and grid.uncertainty >= SIGNS)):
        moved = moved._replace(stretch=WILD)
    elif draw is not None or grid.stretch is not RIGID:
        spacing = maps.spacing(grid.affine)[: len(size)]
        if not (rigid and grid.stretch is RIGID and max(spacing) - min(spacing) < 1e-9):
            moved = moved._replace(stretch=WILD)
    return GridChange(moved, move, True, draw is not None or bool(varies) or not lands_on_voxels(move))


def _rank(grid: Grid) -> int:
    if len(grid.size) not in (2, 3):
        raise Raises(
            WrongRank(3 if len(grid.size) > 3 else 2), f"ValueError: Unsupported image dimension: {len(grid.size)}"
        )
    return len(grid.size)


def _enclosing(size: Shape, linear: Affine) -> Shape:
    def extent(row: Sequence[float]) -> Size:
        used = [(abs(scale), n) for scale, n in zip(row, size) if abs(scale) > 1e-12]
        if len(used) == 1:
            return used[0][1]
        return combined(tuple(n for _, n in used), lambda *ns: sum(pair[0] * n for pair, n in zip(used, ns)) + 0.5)

    return tuple(extent(linear[4 * axis : 4 * axis + 3]) for axis in range(len(size)))


def fixed_angles(angles: object) -> Facts:
    return Facts(Motion(tuple((angle,) for angle in numbers(angles))))


def _random_facts(rotator: RandRotate) -> Facts:
    angles = tuple(map(numbers, (rotator.range_x, rotator.range_y, rotator.range_z)))
    return Facts(Motion(angles, "range_x", idle=not any(numbers(angles))), size_advice=KEEP_SIZE)


@rule(
    "Rotate",
    Trait.SPATIAL,
    resampler="rotate",
    facts=lambda rotator: fixed_angles(rotator.angle),
    resizes=lambda transform: not transform.keep_size,
)
def rotate(transform: Rotate, context: Context) -> None:
    def change(grid: Grid, _: int) -> GridChange:
        rank = _rank(grid)
        try:
            angles = per_axis(transform.angle, 1 if rank == 2 else 3)
        except Raises as failure:
            failure.what = WrongRank(2 if rank == 3 else 3)
            raise
        order = getattr(transform, "rotate_order", "XYZ")
        if order == "XYZ":
            linear = maps.rotation(angles, rank)
        else:
            linear = maps.from_matrix(create_rotate(rank, angles, rotate_order=order))
        return turned(grid, grid.size if transform.keep_size else _enclosing(grid.size, linear), linear)

    regrid(context, change)


@rule(
    "RandRotate",
    Trait.SPATIAL,
    resampler="rotate",
    facts=_random_facts,
    resizes=lambda transform: not transform.keep_size,
)
def rotate_randomly(transform: RandRotate, context: Context) -> None:
    def change(grid: Grid, _: int) -> GridChange:
        rank = _rank(grid)
        ranges = tuple(
            (float(ends[0]), float(ends[1])) for ends in (transform.range_x, transform.range_y, transform.range_z)
        )
        ranges = ranges[: 1 if rank == 2 else 3]
        linear = maps.rotation([farthest(ends) for ends in ranges], rank)
        size = grid.size if transform.keep_size else _enclosing(grid.size, linear)
        if not transform.keep_size and any(low != high for low, high in ranges):
            size = _any_enclosing(context, grid.size, size, ranges)
        return turned(grid, size, linear, context.index)

    regrid(context, change, chance=context.step.chance)


def farthest(ends: Sequence[float]) -> float:
    """A draw near the larger end of a range, and unlike any round number."""
    near, far = sorted(ends, key=abs)
    return float(near + 0.93 * (far - near))


@lru_cache(maxsize=64)
def _sampled_turns(ranges: tuple[tuple[float, float], ...], rank: int) -> tuple[np.ndarray, float]:
    """The sizes of the entries of rotations across the ranges, and the most by which any other turns from them."""
    if any(abs(high - low) > 100 for low, high in ranges):
        raise Unsupported
    count = {1: 1025, 2: 65, 3: 17}[sum(low != high for low, high in ranges)]
    angles = [np.linspace(low, high, count) if low != high else [low] for low, high in ranges]
    turns = np.array([maps.rotation(drawn, rank) for drawn in product(*angles)]).reshape(-1, 3, 4)
    return np.abs(turns[:, :rank, :rank]), sum(abs(high - low) for low, high in ranges) / (count - 1) / 2


def _any_enclosing(context: Context, size: Shape, usual: Shape, ranges: tuple[tuple[float, float], ...]) -> Shape:
    turns, gap = _sampled_turns(ranges, len(size))
    least, most = [lowest(n) for n in size], [min(highest(n), 1e9) for n in size]
    lows, highs = (turns @ least).min(axis=0), (turns @ most).max(axis=0)
    result = []
    for axis, n in enumerate(usual):
        if (turns[:, axis, axis] > 1 - 1e-12).all():
            result.append(size[axis])
            continue
        low = max(int(lows[axis] - gap * hypot(*least) + 0.5), min(least))
        high = int(min(highs[axis] + gap * hypot(*most), hypot(*most)) + 0.5)
        origin = DRAW | origin_of(size) & (FILE | VOXELS | UNSURE)
        result.append(span(low, high if high < 1e8 else None, origin, context.index, (axis, size), typical(n)))
    return tuple(result)
