"""Resampling to a voxel size."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import product
from math import isnan, prod, sqrt
from typing import Literal

import numpy as np
from monai.data.utils import compute_shape_offset, to_affine_nd, zoom_affine
from monai.transforms import Spacing

from voxlint.engine.context import Context
from voxlint.engine.plan import MONAI_VERSION
from voxlint.engine.registry import rule
from voxlint.engine.traits import Trait
from voxlint.model import affine as maps
from voxlint.model.affine import IDENTITY, Affine
from voxlint.model.event import Raises, Unsupported
from voxlint.model.grid import AXES, CERTAIN, OFFSET, RIGID, SIGNS, WILD, Grid
from voxlint.model.observations import InconsistentSpacing, LostGeometry, StepRaises
from voxlint.model.size import (
    DRAW,
    FILE,
    SPEC,
    UNSURE,
    Shape,
    Size,
    Span,
    highest,
    lowest,
    origin_of,
    origin_together,
    span,
    surely_differ,
)
from voxlint.model.value import Value
from voxlint.rules.geometry import GridChange, planar_or_solid, regrid
from voxlint.rules.lazy import stored_grid
from voxlint.rules.planar import require_equal_counts
from voxlint.rules.sampling import lands_on_voxels
from voxlint.rules.ties import is_exact, is_monais_own

TOLERANCE = 1e-3  # MONAI's AFFINE_TOL

Rows = Sequence[Sequence[float]]


def note_lost_geometry(context: Context, key: Hashable, value: Value, needs: str) -> None:
    """Record that the step reads its ``needs``, "spacing" or "orientation", from an affine that is not the voxels'."""
    grid, source = value.grid, value.source
    if source is None or (grid.stale is None and source.header.located) or value.channel != 0:
        return
    if not source.header.located:
        if source.header.affine == IDENTITY and grid.place == grid.affine:
            context.note(LostGeometry(needs=needs, why="none"), "warning" if needs == "spacing" else "note", key)
        return
    if grid.place is None:
        return
    rank, actual = min(len(grid.size), 3), maps.compose(source.header.affine, grid.place)
    lost = grid.affine == IDENTITY and source.header.format != "memory"
    if needs == "spacing":
        true, believed = maps.spacing(actual)[:rank], maps.spacing(grid.affine)[:rank]
        wrong = any(abs(a - b) > 0.01 * a for a, b in zip(true, believed))
        shown = ["x".join(f"{size:.3g}" for size in sizes) + " mm" for sizes in (true, believed)]
    else:
        shown = [maps.axcodes(actual, rank), maps.axcodes(grid.affine, rank)]
        wrong = shown[0] != shown[1] and rank == len(source.size)
    if wrong or (lost and context.scope.example and value.original_channel_dim == "unstated"):
        why: Literal["stated", "lost", "stale"]
        if source.header.format == "memory" and grid.affine == grid.place:
            why = "stated"
        else:
            why = "lost" if lost else "stale"
        at = context.index if why == "stated" else grid.stale
        context.note(LostGeometry(needs=needs, why=why, actual=shown[0], believed=shown[1]), "warning", key, at=at)


@rule("Spacing", Trait.SPATIAL, Trait.RESPACES, Trait.READS_AFFINE, resampler="affine", resizes=True)
def respace(transform: Spacing, context: Context) -> None:
    step, same_shape = context.step, context.step.option("ensure_same_shape")
    extents = step.per_key("scale_extent")
    pixdim, lows, highs = context.remembered(
        "arguments",
        lambda: [values.tolist() for values in (transform.pixdim, transform.min_pixdim, transform.max_pixdim)],
    )
    limited = not all(map(isnan, lows + highs))
    seen: list[tuple[Value, Grid]] = []  # each key, with the grid whose voxel size MONAI compares
    first_size: list[Shape] = []

    def inspect(key: Hashable, value: Value) -> bool:
        note_lost_geometry(context, key, value, "spacing")
        seen.append((value, stored_grid(context.before, key) if value.pending else value.grid))
        if same_shape and len(seen) > 1:
            require_equal_counts(context, key, seen[0][0], value)
        return seen[0][0].kind != "meta"  # then even equal keys can end unequal

    def takes_first_size() -> bool:
        """Whether the key gets the size of the first one.

        MONAI compares each ``MetaTensor`` with the first, and lets its last answer stand for other arrays.
        """
        compared = [pair for pair in seen if pair[0].kind == "meta"]
        if not same_shape or len(compared) < 2:
            return False
        (first, first_stored), (value, stored) = compared[0], compared[-1]
        alike = (value.grid.size, value.grid.stretch) == (first.grid.size, first.grid.stretch)
        return alike and _near(stored, first_stored, len(value.grid.size))

    def change(grid: Grid, position: int) -> GridChange:
        rank = planar_or_solid(grid)
        affine = maps.flattened(grid.affine, rank)
        target = _target_spacing(maps.spacing(affine)[:rank], pixdim, lows, highs)
        if transform.recompute_affine and context.lazy:
            raise Raises(StepRaises(), "NotImplementedError: recompute_affine is not supported with lazy evaluation")
        # In another run, another voxel size may fall inside or outside the limits.
        given = grid._replace(stretch=WILD) if limited and grid.stretch is not RIGID else grid
        key, whole_voxels = step.keys[position], extents[position]
        if first_size and origin_of(seen[0][0].grid.size) and not surely_differ(grid.size, seen[0][0].grid.size):
            given = given.uncertain(OFFSET)  # a tie may fall as the first key's does
        size, move = _respaced(context, given, target, transform.diagonal, whole_voxels)
        if not first_size:
            first_size.append(size)
            if len(set(target)) > 1 and _reoriented_only_later(context):
                found = maps.directions(affine, rank) or ()
                by_world = tuple(size for _, size in sorted(zip(found, target)))
                context.note(InconsistentSpacing(by_world), "warning", *context.step.keys)
        elif takes_first_size():
            size = first_size[0]
        made = onto(grid, size, move)
        if whole_voxels:  # only then can an axis shrink to nothing
            made = made._replace(resized_to=size)
        result = made.grid
        if grid.stretch is not RIGID and min(pixdim) > 0 and not limited:
            result = result._replace(stretch=RIGID)
        if transform.recompute_affine:
            corners = step.argument("align_corners", key) and MONAI_VERSION >= (1, 6)
            affine = maps.stretching(grid.usual, result.usual, corners)
            stretch = WILD if origin_of(grid.size + size) else RIGID
            result = result._replace(affine=affine, stretch=stretch, stale=context.index, counted_as_3d=False)
        return made if result is made.grid else made._replace(grid=result)

    rank = len(pixdim) if len(pixdim) > 1 else None
    variants = range(len(step.keys)) if transform.recompute_affine else extents
    regrid(context, change, rank=rank, variants=variants, inspect=inspect)


def _reoriented_only_later(context: Context) -> bool:
    def find() -> bool:
        keys = set(context.step.keys)
        found = [step.index for step in context.plan.steps if step.has(Trait.REORIENTS) and keys & set(step.keys)]
        return bool(found) and found[0] > context.index

    return bool(context.remembered("reoriented", find))


def _near(grid: Grid, other: Grid, rank: int) -> bool:
    pairs = zip(maps.spacing(grid.affine)[:rank], maps.spacing(other.affine))
    return all(abs(a - b) <= TOLERANCE + 1e-5 * a for a, b in pairs)


def onto(grid: Grid, size: Shape, move: Affine) -> GridChange:
    """The change onto a new grid. MONAI does not resample where that is nearly the old one."""
    if size == grid.size and grid.stretch is RIGID and all(abs(a - b) <= TOLERANCE for a, b in zip(move, IDENTITY)):
        return GridChange(grid)
    mixes = grid.stretch is not RIGID or not lands_on_voxels(move)
    return GridChange(grid.moved(size, move, OFFSET if origin_of(grid.size) else CERTAIN), move, True, mixes)


def _target_spacing(
    current: Sequence[float], pixdim: list[float], lows: list[float], highs: list[float]
) -> list[float]:
    target = []
    for axis, now in enumerate(current):
        wanted = low = high = pixdim[axis] if axis < len(pixdim) else pixdim[-1]
        if axis < len(lows) and lows[axis] < wanted:
            low = lows[axis]
        if axis < len(highs) and highs[axis] > wanted:
            high = highs[axis]
        target.append(wanted if wanted > 0 and not low - TOLERANCE <= now <= high + TOLERANCE else now)
    return target


def _index_map(affine: Affine, target: Sequence[float], diagonal: bool) -> Rows:
    """The map from old indices to new. MONAI keeps the rotation and drops the shear, leaving the Cholesky factor."""
    a, b, c, _, e, f, g, _, i, j, k, _ = affine
    x, y, z = (*target, 1.0)[:3]
    if not abs(maps.determinant(affine)) > 1e-7 * prod(maps.spacing(affine)):
        raise Unsupported
    if diagonal:
        return ((a / x, b / x, c / x), (e / y, f / y, g / y), (i / z, j / z, k / z))
    p = sqrt(a * a + e * e + i * i)
    q, r = (a * b + e * f + i * j) / p, (a * c + e * g + i * k) / p
    s = sqrt(b * b + f * f + j * j - q * q)
    t = (b * c + f * g + j * k - q * r) / s
    u = sqrt(c * c + g * g + k * k - r * r - t * t)
    return ((p / x, q / x, r / x), (0.0, s / y, t / y), (0.0, 0.0, u / z))


def _respaced(
    context: Context, grid: Grid, target: Sequence[float], diagonal: bool, whole_voxels: bool
) -> tuple[Shape, Affine]:
    """The new size and the move: MONAI's ``zoom_affine`` and ``compute_shape_offset`` in closed form."""
    rank, usual = len(grid.size), grid.usual
    affine = maps.flattened(grid.affine, rank)
    rows = _index_map(affine, target, diagonal)
    trim = 0 if whole_voxels else 1
    extents, move, upright = _extents(rows, usual, trim)
    size = [round(extent) for extent in extents]
    near = 1e-4 if grid.uncertainty == AXES else 1e-9  # random turns are drawn in float32
    tied = [axis for axis, extent in enumerate(extents) if abs(extent % 1 - 0.5) < near]
    unsettled = [axis for axis in tied if not is_exact(grid, axis, target[axis])]
    by_monai = whole_voxels or unsettled or (tied and not upright)
    if unsettled and not grid.uncertainty and not origin_of(grid.size) and is_monais_own(context, grid):
        unsettled = []
    if move is None or not all(usual):
        raise Unsupported
    if by_monai:
        size, move = _as_monai_rounds(affine, usual, target, diagonal, whole_voxels)
    elif not upright:
        move = maps.compose(maps.translation(_first_voxel(rows, move, usual, size)), move)
    sizes: list[Size] = list(size)
    stretch = WILD if diagonal and grid.uncertainty == AXES else grid.stretch
    if stretch is not RIGID or origin_of(grid.size):
        if stretch is RIGID and _never_moves(grid, move, diagonal):
            return grid.size, move
        sizes = [_bounds(context, grid, stretch, rows[axis], axis, trim, size[axis]) for axis in range(rank)]
    for axis in unsettled:  # such a tie falls as rounding errors have it
        if not isinstance(sizes[axis], Span):
            below = int(extents[axis])
            sizes[axis] = span(below, below + 1, UNSURE | DRAW, context.index, extents[axis], size[axis])
    return tuple(sizes), move


def _extents(rows: Rows, size: Sequence[int], trim: int) -> tuple[list[float], Affine | None, bool]:
    """The new sizes before rounding, the move without its offset, and whether each axis is only scaled."""
    (p, q, r), (s, t, u), (v, w, x) = rows
    if not (q or r or s or u or v or w) and p > 0 and t > 0 and x > 0:
        extents = [scale * (n - trim) + trim for scale, n in zip((p, t, x), size)]
        return extents, (1 / p, 0.0, 0.0, 0.0, 0.0, 1 / t, 0.0, 0.0, 0.0, 0.0, 1 / x, 0.0), True
    extents = [sum(abs(scale) * (n - trim) for scale, n in zip(row, size)) + trim for row in rows[: len(size)]]
    return extents, maps.inverse((p, q, r, 0.0, s, t, u, 0.0, v, w, x, 0.0)), False


def _never_moves(grid: Grid, move: Affine, diagonal: bool) -> bool:
    """Whether a grid of fixed voxel size stays as it is in every run, and not only in the typical one."""
    if origin_of(grid.size) & FILE or (diagonal and grid.uncertainty >= SIGNS):
        return False
    return all(abs(a - b) < 1e-9 for a, b in zip(move, IDENTITY))


def _as_monai_rounds(
    affine: Affine, size: Sequence[int], target: Sequence[float], diagonal: bool, whole_voxels: bool
) -> tuple[list[int], Affine]:
    old = to_affine_nd(len(size), maps.to_matrix(affine))
    new = zoom_affine(old, target, diagonal=diagonal)
    with np.errstate(all="ignore"):
        shape, new[:-1, -1] = compute_shape_offset(size, old, new, whole_voxels)
    if min(shape) < 1:
        raise Unsupported
    return shape.tolist(), maps.from_matrix(np.linalg.solve(old, new))


def _first_voxel(rows: Rows, back: Affine, old: Sequence[int], new: Sequence[int]) -> Sequence[float]:
    """The old index of the new grid's origin: the corner that comes first on every axis, or else by the centres."""
    least = [sum(min(scale, 0.0) * (n - 1) for scale, n in zip(row, old)) for row in rows]
    for corner in product(*[(0, n - 1) for n in old]):
        if all(sum(scale * at for scale, at in zip(row, corner)) - low <= 1e-8 for row, low in zip(rows, least)):
            return corner
    return [n / 2 - back_again for n, back_again in zip(old, maps.apply(back, [n / 2 for n in new]))]


def _bounds(
    context: Context, grid: Grid, stretch: tuple[float, float], row: Sequence[float], axis: int, trim: int, usual: int
) -> Size:
    """The range of one new axis, where the old sizes or the voxel size vary. ``row`` maps the old indices to it."""
    used = [(abs(scale), n) for scale, n in zip(row, grid.size) if abs(scale) > 1e-12]
    along = [old for old, scale in enumerate(row[: len(grid.size)]) if abs(scale) > 1e-12]
    stated = grid.stated_stretch(along[0]) if len(along) == 1 and stretch is grid.stretch else None
    stretch = RIGID if stated == RIGID else stated or stretch
    low, high = _extent_range(used, stretch, trim)
    spans = [n for scale, n in used if isinstance(n, Span) and scale > 1e-4]
    if not spans and stretch is RIGID and round(low) == round(high):
        return usual
    origin = origin_together(spans)
    only_ties = high < WILD[1] and round(high * (1 - 1e-7)) <= round(low * (1 + 1e-7))
    if stated and stretch is not RIGID:
        origin |= SPEC
    elif (stretch is not RIGID or not spans or only_ties) and not origin & FILE:
        origin |= UNSURE | DRAW
    bound = None if not high < WILD[1] else max(round(high * (1 + 1e-7)), usual)
    smallest = min(max(round(low * (1 - 1e-7)), trim), usual) if all(lowest(n) for n in grid.size) else 0
    if smallest == bound:
        return smallest
    step = spans[0].step if spans else context.index
    capped = bool(spans) and all(n.capped for n in spans)
    return Span(smallest, bound, usual, origin, step, hash((axis, *spans, usual)), capped)


def _extent_range(used: Sequence[tuple[float, Size]], stretch: tuple[float, float], trim: int) -> tuple[float, float]:
    """The least and the greatest size, before rounding, of an axis that sums these old sizes with these factors."""
    low = stretch[0] * sum(scale * (max(lowest(n), 1) - trim) for scale, n in used) + trim
    if stretch == WILD:
        return low, WILD[1]
    return low, stretch[1] * sum(scale * max(highest(n) - trim, trim - lowest(n)) for scale, n in used) + trim
