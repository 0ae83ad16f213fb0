"""Padding."""

from __future__ import annotations

from collections.abc import Callable
from operator import lt

from monai.transforms import BorderPad, DivisiblePad, Pad, ResizeWithPadOrCrop, SpatialPad
from monai.utils import ensure_tuple

from voxlint.engine.context import Context
from voxlint.engine.registry import rule
from voxlint.engine.traits import Trait
from voxlint.model.affine import compose, translation
from voxlint.model.event import Unsupported
from voxlint.model.grid import CERTAIN, OFFSET, Grid
from voxlint.model.size import Shape, Span, at_least, divisible, highest, lowest, mapped, typical
from voxlint.rules.borders import Border, Padder, padding_facts
from voxlint.rules.crop import centre_cropped
from voxlint.rules.geometry import (
    GridChange,
    PerAxis,
    is_whole_size,
    per_axis,
    rank_of,
    regrid,
    sizes_or,
    wrong_rank,
)


@rule("Pad SpatialPad DivisiblePad", Trait.SPATIAL, Trait.PADS, facts=padding_facts, resizes=True)
@rule("BorderPad", Trait.SPATIAL, Trait.ADDS_BORDER, Trait.PADS, facts=padding_facts, resizes=True)
@rule(
    "ResizeWithPadOrCrop",
    Trait.SPATIAL,
    Trait.CROPS,
    Trait.PADS,
    facts=lambda both: padding_facts(both.padder)._replace(fixes_size=is_whole_size(both.padder.spatial_size)),
    resizes=True,
)
def pad(padder: Pad | ResizeWithPadOrCrop, context: Context) -> None:
    kind = type(padder)
    change: Callable[[Grid, int], GridChange]
    if kind is SpatialPad:
        rank, change = rank_of(padder.spatial_size), lambda grid, _: padded_to(grid, padder.spatial_size, padder.method)
    elif kind is ResizeWithPadOrCrop:
        inner = padder.padder
        rank, change = rank_of(inner.spatial_size), lambda grid, _: fitted(grid, inner.spatial_size, inner.method)
    elif kind is DivisiblePad:
        rank, change = rank_of(padder.k), lambda grid, _: _divisible(grid, padder.k, padder.method)
    elif kind is BorderPad:
        rank, change = None, lambda grid, _: _bordered(grid, ensure_tuple(padder.spatial_border))
    else:
        raise Unsupported
    regrid(context, change, padder=Padder(context.step.per_key("mode"), context.step.per_key("kwargs")[0]), rank=rank)


def _grown(grid: Grid, size: Shape, method: str, total: Callable[[int, int], int], sure: bool) -> GridChange:
    """The change to a padded size. ``total`` gives the padding of an axis of some size, both sides together."""
    if size == grid.size:
        return GridChange(grid)
    symmetric = method == "symmetric"

    def wider(axis: int) -> Callable[[int], int]:
        return lambda n: (total(axis, n) + 1) // 2 if symmetric else total(axis, n)

    move = translation([-(total(axis, n) // 2) for axis, n in enumerate(grid.usual)] if symmetric else ())
    uncertainty = OFFSET if any(isinstance(n, Span) for n in grid.size) else CERTAIN
    border = Border(sure, tuple((n, wider(axis)) for axis, n in enumerate(grid.size)))
    return GridChange(grid.moved(size, move, uncertainty), move, border=border)


def padded_to(grid: Grid, spatial_size: PerAxis, method: str = "symmetric") -> GridChange:
    floors = tuple(map(typical, sizes_or(spatial_size, (0,) * len(grid.size))))
    size = tuple(map(at_least, grid.size, floors))
    sure = any(map(lt, map(highest, grid.size), floors))
    return _grown(grid, size, method, lambda axis, n: max(floors[axis] - n, 0), sure)


def fitted(grid: Grid, spatial_size: PerAxis, method: str = "symmetric") -> GridChange:
    cropped = centre_cropped(grid, spatial_size)
    padded = padded_to(cropped.grid, spatial_size, method)
    return padded._replace(move=compose(cropped.move, padded.move))


def _divisible(grid: Grid, k: PerAxis, method: str) -> GridChange:
    steps = [int(step) if step and step > 0 else 1 for step in per_axis(k, len(grid.size))]
    size = tuple(divisible(n, step) for n, step in zip(grid.size, steps))
    sure = any(lowest(n) == highest(n) and lowest(n) % step for n, step in zip(grid.size, steps))
    return _grown(grid, size, method, lambda axis, n: -n % steps[axis], sure)


def _bordered(grid: Grid, given: tuple[int, ...]) -> GridChange:
    rank = len(grid.size)
    if not all(isinstance(width, int) for width in given):
        raise Unsupported
    widths = [max(width, 0) for width in given]
    if len(widths) not in (1, rank, 2 * rank):
        raise wrong_rank(f"Unsupported spatial_border length: {len(widths)}", len(widths))
    if not any(widths):
        return GridChange(grid)
    if len(widths) == 2 * rank:
        sides = list(zip(widths[::2], widths[1::2]))
    else:
        sides = [(width, width) for width in (widths * rank)[:rank]]
    size = tuple(mapped(n, sum(pair).__add__) for n, pair in zip(grid.size, sides))
    move = translation([-before for before, _ in sides])
    room = tuple((n, lambda _, pair=pair: max(pair)) for n, pair in zip(grid.size, sides))
    return GridChange(grid.moved(size, move), move, border=Border(True, room))
