"""Flips, quarter turns and reorientation: steps that reorder voxels without resampling."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache, reduce

from monai.transforms import Flip, Orientation, RandAxisFlip, RandFlip, RandRotate90, Rotate90
from nibabel.orientations import axcodes2ornt
from torch import is_tensor

from voxlint.engine.context import Context
from voxlint.engine.registry import rule
from voxlint.engine.traits import Facts, Motion, Trait
from voxlint.model.affine import directions, flattened, reordering
from voxlint.model.event import Raises, Unsupported
from voxlint.model.grid import AXES, CERTAIN, OFFSET, SIGNS, WILD, Grid
from voxlint.model.observations import StepRaises, WrongRank
from voxlint.model.size import DRAW, UNSURE, Span, either, origin_of
from voxlint.model.value import Value
from voxlint.rules.geometry import GridChange, as_tuple, leading_grid, planar_or_solid, regrid, same_rank, wrong_rank
from voxlint.rules.respace import note_lost_geometry

_LPS_LABELS = (("R", "L"), ("A", "P"), ("I", "S"))
_SQUARE_FIRST = "turn only axes of equal length, with spatial_axes, or make the patch square first"


def _reordered(grid: Grid, axes: Sequence[int], flipped: Sequence[bool], draw: int | None = None) -> GridChange:
    move = reordering(axes, flipped, grid.usual)
    uncertainty = OFFSET if origin_of(grid.size) else CERTAIN
    if draw is not None:
        uncertainty = SIGNS
    return GridChange(grid.moved(tuple([grid.size[axis] for axis in axes]), move, uncertainty, draw=draw), move)


def _spatial_axes(given: int | Sequence[int], rank: int) -> list[int]:
    axes = [axis % (rank + 1) - 1 if axis < 0 else axis for axis in as_tuple(given)]
    if axes and max(axes) >= rank:
        raise Raises(WrongRank(max(axes) + 1), "IndexError: the spatial axis is out of range")
    if len(set(axes)) < len(axes) or -1 in axes:
        raise Unsupported
    return axes


def _flipped_axes(transform: Flip | RandFlip) -> int | Sequence[int] | None:
    return getattr(transform, "flipper", transform).spatial_axis


@rule(
    "Flip RandFlip",
    Trait.SPATIAL,
    Trait.FLIPS,
    facts=lambda flip: Facts(Motion(flips_all_axes=_flipped_axes(flip) is None)),
)
def flip(transform: Flip | RandFlip, context: Context) -> None:
    given, chance = _flipped_axes(transform), context.step.chance

    def change(grid: Grid, _: int) -> GridChange:
        axes = range(planar_or_solid(grid))
        flipped = axes if given is None else _spatial_axes(given, len(axes))
        return _reordered(grid, axes, [axis in flipped for axis in axes], context.index if chance < 1 else None)

    regrid(context, change, chance=chance)


@rule("RandAxisFlip", Trait.SPATIAL, Trait.FLIPS)
def flip_any_axis(transform: RandAxisFlip, context: Context) -> None:
    def change(grid: Grid, _: int) -> GridChange:
        planar_or_solid(grid)
        return _reordered(grid, range(same_rank(grid, leading_grid(context))), [True], context.index)

    regrid(context, change, chance=context.step.chance)


def _quarter_turned(grid: Grid, given: Sequence[int], turns: int) -> GridChange:
    rank = planar_or_solid(grid)
    first, second = _spatial_axes(given, rank)
    axes, flipped = list(range(rank)), [False] * rank
    if turns % 2:
        axes[first], axes[second] = second, first
    flipped[first], flipped[second] = turns % 4 in (1, 2), turns % 4 in (2, 3)
    return _reordered(grid, axes, flipped)


@rule("Rotate90", Trait.SPATIAL, Trait.QUARTER_TURNS, resizes=True)
def turn(transform: Rotate90, context: Context) -> None:
    axes, turns = transform.spatial_axes, transform.k
    if any(map(is_tensor, axes)):
        return context.give_up("MONAI records a wrong affine for axes that are tensors", *context.step.keys)
    if context.lazy and turns % 2 == 0 and max(axes) >= len(leading_grid(context).size):
        raise Unsupported  # MONAI may never look at the axes
    regrid(context, lambda grid, _: _quarter_turned(grid, axes, turns))


@rule("RandRotate90", Trait.SPATIAL, Trait.QUARTER_TURNS, facts=Facts(size_advice=_SQUARE_FIRST), resizes=True)
def turn_randomly(transform: RandRotate90, context: Context) -> None:
    def change(grid: Grid, _: int) -> GridChange:
        if transform.max_k < 1:
            raise Unsupported
        once = _quarter_turned(grid, transform.spatial_axes, 1)
        if transform.max_k == 1 and context.step.chance == 1:
            return once
        # Further turns give the size and spacing of one turn or of none.
        joined = once.grid.joined(grid, context.index, context.index)
        return once._replace(grid=joined._replace(uncertainty=AXES))

    regrid(context, change, chance=context.step.chance if context.step.chance == 0 else 1.0)


@lru_cache(maxsize=256)
def _target(axcodes: Sequence[str], labels: Hashable) -> tuple[tuple[int, int], ...]:
    try:
        wanted = tuple((int(world), int(sign)) for world, sign in axcodes2ornt(axcodes, labels))
    except ValueError as error:
        raise Raises(StepRaises(), f"ValueError: {error}") from None
    if sorted(world for world, _ in wanted) != list(range(len(wanted))):
        raise Raises(
            StepRaises(), f"ValueError: Unable to find out axis: {''.join(axcodes)} must name each axis of the image"
        )
    return wanted


@rule("Orientation", Trait.SPATIAL, Trait.REORIENTS, Trait.READS_AFFINE, resizes=True)
def reorient(transform: Orientation, context: Context) -> None:
    codes = tuple(transform.axcodes or ())
    labels = transform.labels and tuple(map(tuple, transform.labels))
    spaces = {}

    def inspect(key: Hashable, value: Value) -> None:
        lps = value.kind == "meta" and value.source is not None and value.source.header.space == "LPS"
        spaces[context.step.keys.index(key)] = _LPS_LABELS if lps and labels is None else labels
        note_lost_geometry(context, key, value, "orientation")

    def change(grid: Grid, position: int) -> GridChange:
        rank = len(grid.size)
        if not transform.as_closest_canonical and len(codes) < rank:
            raise wrong_rank("axcodes must match data_array spatially", len(codes))
        found = directions(flattened(grid.affine, planar_or_solid(grid)), rank)
        if found is None:
            raise Unsupported
        wanted = (
            _target("RAS"[:rank], None) if transform.as_closest_canonical else _target(codes[:rank], spaces[position])
        )
        worlds = [world for world, _ in found]
        axes = [worlds.index(world) for world, _ in wanted]
        made = _reordered(grid, axes, [found[axis][1] != sign for axis, (_, sign) in zip(axes, wanted)])
        if grid.uncertainty < AXES:
            return made
        # Any axis may come first after a random turn.
        ranges = (reduce(lambda a, b: either(a, b, context.index, UNSURE | DRAW), grid.size, n) for n in made.grid.size)
        # Keys end alike only if their affines are alike too.
        likeness = (grid.stretch, *(round(entry, 3) for at, entry in enumerate(grid.affine) if at % 4 < 3))
        size = tuple(n._replace(token=hash((n.token, likeness))) if isinstance(n, Span) else n for n in ranges)
        return made._replace(grid=made.grid._replace(size=size, stretch=WILD))

    sources = [getattr(context.values.get(key), "source", None) for key in context.step.keys]
    variants = [source and source.header.space for source in sources]
    regrid(context, change, rank=len(codes) or None, variants=variants, inspect=inspect)
