"""Resizing and zooming."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import floor

from monai.transforms import RandZoom, Resize, Zoom

from voxlint.engine.context import Context
from voxlint.engine.plan import MONAI_VERSION
from voxlint.engine.registry import rule
from voxlint.engine.traits import Facts, Motion, Trait
from voxlint.model.affine import compose, stretching
from voxlint.model.event import Unsupported
from voxlint.model.grid import CERTAIN, OFFSET, RIGID, WILD, Grid
from voxlint.model.observations import ExtraAxis
from voxlint.model.size import (
    Shape,
    Size,
    Span,
    at_least,
    between,
    highest,
    lowest,
    mapped,
    origin_of,
    origin_together,
    typical,
)
from voxlint.model.value import Value
from voxlint.rules.borders import Border, Padder, padding_facts
from voxlint.rules.geometry import (
    KEEP_SIZE,
    GridChange,
    PerAxis,
    as_tuple,
    is_whole_size,
    leading_grid,
    per_axis,
    planar_or_solid,
    regrid,
    same_rank,
    sizes_or,
    wrong_rank,
)
from voxlint.rules.pad import fitted


def _variants(context: Context) -> list[tuple[bool, bool]]:
    """A pair for each key: whether its mode is "area", and whether the affine records aligned corners."""

    def read() -> list[tuple[bool, bool]]:
        given = zip(context.step.per_key("mode"), context.step.per_key("align_corners"))
        return [(mode == "area", bool(corners) and MONAI_VERSION >= (1, 6)) for mode, corners in given]

    return context.remembered("variants", read)


def _resized(
    context: Context, grid: Grid, size: Shape, position: int, draw: int | None = None, zooms: bool = False
) -> GridChange:
    by_area, corners = _variants(context)[position]
    # Unlike a resize, a zoom records a move even where it keeps the size.
    if size == grid.size and not (corners and 1 in size and zooms):
        return GridChange(grid)
    through = () if by_area and 0 in size else size  # only this mode can give an empty image
    if not by_area:
        size = tuple([at_least(n, 1) if isinstance(n, Span) else n for n in size])
    old, new = grid.usual, tuple(map(typical, size))
    move = stretching(old, new, corners)
    varies = origin_of(grid.size + size)
    repeats = by_area and not varies and all(o and n % o == 0 for o, n in zip(old, new))
    stretch = _stretch(grid.size, size, corners) if varies else RIGID
    moved = grid.moved(size, move, OFFSET if varies else CERTAIN, stretch, draw)
    return GridChange(moved, move, True, not repeats, resized_to=through)


def _stretch(old: Shape, new: Shape, trim: int) -> tuple[float, float]:
    """Bounds on how far the voxel size strays from the typical run's.

    ``trim`` is 1 where the corners are aligned, so that the gaps between voxels count.
    """
    pairs = [(o, n, (typical(o) - trim) / max(typical(n) - trim, 1)) for o, n in zip(old, new) if o != n]
    if not pairs:
        return RIGID
    if not all(usual > 0 for _, _, usual in pairs):
        return WILD
    low = min(max(lowest(o) - trim, 1) / max(highest(n) - trim, 1) / usual for o, n, usual in pairs)
    high = max((highest(o) - trim) / max(lowest(n) - trim, 1) / usual for o, n, usual in pairs)
    return (min(low, 1.0), max(high, 1.0))


def _resize_facts(transform: Resize) -> Facts:
    return Facts(fixes_size=transform.size_mode == "all" and is_whole_size(transform.spatial_size))


@rule("Resize", Trait.SPATIAL, resampler="interpolate", facts=_resize_facts, resizes=True)
def resize(transform: Resize, context: Context) -> None:
    wanted, longest = transform.spatial_size, transform.size_mode == "longest"
    rank = None if longest else len(as_tuple(wanted))

    def change(grid: Grid, position: int) -> GridChange:
        if rank is not None and rank < len(grid.size):
            raise wrong_rank(f"len(spatial_size) must be greater or equal to img spatial dimensions, got {rank}", rank)
        if rank is not None and rank > len(grid.size):
            grid = grid._replace(size=grid.size + (1,) * (rank - len(grid.size)))
        planar_or_solid(grid)
        size = _longest(context, grid.size, wanted) if longest else sizes_or(wanted, grid.size)
        return _resized(context, grid, size, position)

    def inspect(key: Hashable, value: Value) -> None:
        if rank is None or rank <= len(value.grid.size):
            return
        if value.pending:  # the pending shape does not get the new axis
            raise wrong_rank(f"Sequence must have length {len(value.grid.size)}, got {rank}.", rank)
        if value.channel == 0:
            stretches = any(n and n > 1 for n in as_tuple(wanted)[len(value.grid.size) :])
            context.note(ExtraAxis("resized", value.shape), "warning" if stretches else "note", key)

    regrid(context, change, rank=rank, variants=_variants(context), inspect=inspect)


def _longest(context: Context, size: Shape, wanted: PerAxis) -> Shape:
    if not isinstance(wanted, int) or not any(map(typical, size)):
        raise Unsupported
    usual = [round(typical(n) * (wanted / max(map(typical, size)))) for n in size]
    if not origin_of(size):
        return tuple(usual)
    result: list[Size] = []
    for axis, n in enumerate(size):
        others = [other for index, other in enumerate(size) if index != axis and other != n]
        least, most = max(lowest(n), 1), highest(n)
        low = round(wanted * least / max([least, *map(highest, others)]) - 1e-9)
        high = round(wanted * min(1.0, most / max([1, *map(lowest, others)])) + 1e-9)
        step = next(other.step for other in size if isinstance(other, Span))
        result.append(
            low if low >= high else Span(low, high, usual[axis], origin_together(size), step, hash((size, axis)))
        )
    return tuple(result)


def _zoomed_size(size: Shape, factors: Sequence[float]) -> Shape:
    if min(factors) <= 0:
        raise Unsupported
    return tuple(mapped(n, partial(_times, factor)) for n, factor in zip(size, factors))


def _times(factor: float, size: int) -> int:
    return floor(float(size) * factor)


def _zoomed(
    context: Context, grid: Grid, size: Shape, keep_size: bool, position: int, draw: int | None = None
) -> GridChange:
    made = _resized(context, grid, size, position, draw, zooms=True)._replace(resamples=True)
    if not keep_size or size == grid.size:
        return made
    # Padding and cropping back to the old size are judged on the typical run.
    back = fitted(made.grid._replace(size=made.grid.usual), grid.usual)
    border = Border(False) if 0 in made.grid.usual and origin_of(grid.size) else back.border
    return made._replace(grid=back.grid._replace(size=grid.size), move=compose(made.move, back.move), border=border)


def _zoom_keys(transform: Zoom | RandZoom, context: Context, change: Callable[[Grid, int], GridChange]) -> None:
    padder = Padder(context.step.per_key("padding_mode"), transform.kwargs if MONAI_VERSION >= (1, 6) else {})
    regrid(context, change, padder=padder, variants=_variants(context), chance=context.step.chance)


@rule(
    "Zoom",
    Trait.SPATIAL,
    resampler="interpolate",
    facts=padding_facts,
    resizes=lambda transform: not transform.keep_size,
)
def zoom(transform: Zoom, context: Context) -> None:
    def change(grid: Grid, position: int) -> GridChange:
        size = _zoomed_size(grid.size, per_axis(transform.zoom, planar_or_solid(grid)))
        return _zoomed(context, grid, size, transform.keep_size, position)

    _zoom_keys(transform, context, change)


def _random_zoom_facts(zoomer: RandZoom) -> Facts:
    motion = Motion(zooms=(min(zoomer.min_zoom), max(zoomer.max_zoom)))
    return padding_facts(zoomer)._replace(motion=motion, size_advice=KEEP_SIZE)


@rule(
    "RandZoom",
    Trait.SPATIAL,
    resampler="interpolate",
    facts=_random_zoom_facts,
    resizes=lambda transform: not transform.keep_size,
)
def zoom_randomly(transform: RandZoom, context: Context) -> None:
    def factors(given: tuple[float, ...], rank: int) -> tuple[float, ...]:
        if len(given) == 1 or (len(given) == 2 and rank > 2):
            return (given[0],) * (rank - 1) + (given[-1],)
        return per_axis(given, rank)

    def change(grid: Grid, position: int) -> GridChange:
        planar_or_solid(grid)
        rank = same_rank(grid, leading_grid(context))
        ends = [sorted(pair) for pair in zip(factors(transform.min_zoom, rank), factors(transform.max_zoom, rank))]
        smallest = _zoomed_size(grid.size, [low for low, _ in ends])
        largest = _zoomed_size(grid.size, [high if high == low else high - 1e-12 for low, high in ends])
        size = tuple(between(low, high, context.index) for low, high in zip(smallest, largest))
        draw = None if smallest == largest and context.step.chance == 1 else context.index
        made = _zoomed(context, grid, size, transform.keep_size, position, draw)
        if context.step.chance < 1 and made.grid is not grid:
            made = made._replace(grid=made.grid.uncertain(OFFSET)._replace(stretch=WILD))
        return made

    _zoom_keys(transform, context, change)
