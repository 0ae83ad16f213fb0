"""Crops that draw nothing: fixed, central, and around the foreground."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import ceil, prod

import numpy as np
from monai.transforms import CenterScaleCrop, CenterSpatialCrop, Crop, CropForeground, SpatialCrop

from voxlint.engine.context import Context
from voxlint.engine.registry import rule
from voxlint.engine.stage import stand_in
from voxlint.engine.traits import Facts, Trait
from voxlint.model.affine import translation
from voxlint.model.event import Raises, Unsupported
from voxlint.model.grid import CERTAIN, OFFSET, Grid
from voxlint.model.observations import StepRaises
from voxlint.model.size import (
    FILE,
    UNSURE,
    VOXELS,
    Shape,
    Size,
    Span,
    at_least,
    at_most,
    highest,
    lowest,
    mapped,
    origin_of,
    rounded_up,
    span,
    typical,
)
from voxlint.model.value import UNKNOWN, Value
from voxlint.rules.borders import Border, Padder, padding_facts
from voxlint.rules.foreground import Box, foreground_boxes, source_key
from voxlint.rules.geometry import GridChange, PerAxis, as_tuple, per_axis, rank_of, regrid, same_rank, sizes_or
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import is_library, require_theirs


def cut(grid: Grid, size: Shape, start: Sequence[float], draw: Hashable = None) -> GridChange:
    if size == grid.size and draw is None and not any(start):
        return GridChange(grid)
    move = translation(start)
    uncertainty = OFFSET if draw is not None or origin_of(grid.size + size) else CERTAIN
    return GridChange(grid.moved(size, move, uncertainty, draw=draw), move)


def centre_cropped(grid: Grid, roi_size: PerAxis) -> GridChange:
    return centred(grid, sizes_or(roi_size, grid.size))


def centred(grid: Grid, roi: Shape) -> GridChange:
    start = [max(n // 2 - typical(size) // 2, 0) for n, size in zip(grid.usual, roi)]
    return cut(grid, tuple([at_most(n, size) for n, size in zip(grid.size, roi)]), start)


def scaled(size: Shape, scales: PerAxis) -> Shape:
    """The crop size that ``roi_scale`` gives, before it is limited to the image."""
    pairs = zip(size, per_axis(scales, len(size)))
    return tuple(mapped(n, partial(_share, scale)) if scale > 0 else n for n, scale in pairs)


def _share(scale: float, size: int) -> int:
    return ceil(scale * size)


@rule("Crop SpatialCrop CenterScaleCrop", Trait.SPATIAL, Trait.CROPS, resizes=True)
@rule(
    "CenterSpatialCrop",
    Trait.SPATIAL,
    Trait.CROPS,
    facts=lambda crop: Facts(patch=as_tuple(crop.roi_size)),
    resizes=True,
)
def crop(cropper: Crop, context: Context) -> None:
    if type(cropper) is CenterSpatialCrop:
        regrid(context, lambda grid, _: centre_cropped(grid, cropper.roi_size), rank=rank_of(cropper.roi_size))
    elif type(cropper) is CenterScaleCrop:
        scale = cropper.roi_scale
        regrid(context, lambda grid, _: centred(grid, scaled(grid.size, scale)), rank=rank_of(scale))
    elif type(cropper) is SpatialCrop and not context.step.option("_has_str_roi"):
        regrid(context, lambda grid, _: _sliced(grid, cropper.slices), rank=len(cropper.slices))
    else:
        raise Unsupported


def _sliced(grid: Grid, slices: Sequence[slice]) -> GridChange:
    parts = [*slices, *[slice(None)] * len(grid.size)]
    start = [part.indices(n)[0] for n, part in zip(grid.usual, parts)]
    size = tuple(_slice_length(n, part) for n, part in zip(grid.size, parts))
    made = cut(grid, size, start)
    if any(not -n <= (part.start or 0) <= n for n, part in zip(grid.usual, parts)):  # MONAI records it unclamped
        made = made._replace(grid=made.grid.uncertain(OFFSET))
    if any(_slice_length(max(lowest(n), 1), part) == 0 for n, part in zip(grid.size, parts)):
        made = made._replace(far_corner=tuple(max(first + typical(n), 1) for first, n in zip(start, size)))
    return made


def _slice_length(size: Size, part: slice) -> Size:
    start, stop = int(part.start or 0), None if part.stop is None else int(part.stop)
    if not isinstance(size, Span):
        return len(range(*part.indices(size)))
    if start < 0 and stop is not None and stop >= 0:
        raise Unsupported  # shrinks as the image grows
    if start < 0:
        kept = at_most(size, -start)
    elif stop is None or stop < 0:
        kept = size
    else:
        kept = at_most(size, stop)
    dropped = max(start, 0) - min(stop or 0, 0)
    return at_least(mapped(kept, (-dropped).__add__), 0)


@rule("CropForeground", Trait.SPATIAL, facts=lambda cropper: padding_facts(cropper.padder), resizes=True)
def crop_foreground(cropper: CropForeground, context: Context) -> None:
    step = context.step
    source = context.read_array(source_key(step), "source_key")
    if step.on_arrays and (cropper.return_coords or source.pending):
        raise Unsupported  # it gives a triple, or looks at voxels that are out of date
    coordinates = UNKNOWN
    if source.is_array:
        is_own = not is_library(getattr(cropper.select_fn, "__module__", None))
        if is_own and _fails_to_select(context, cropper.select_fn, source):
            raise Unsupported  # real voxels may do better
        change = _foreground(cropper, source, context)
        for key in step.keys:
            context.use("guide", source_key(step), key)
        padder = Padder(step.per_key("mode"), cropper.padder.kwargs)
        regrid(context, change, padder=padder, rank=rank_of(cropper.k_divisible) or rank_of(cropper.margin))
        coordinates = Value("array", len(source.grid.size), dtype="int64", history=context.cache.history)
    else:
        context.update(lambda _: UNKNOWN)
    for key in (step.option("start_coord_key"), step.option("end_coord_key")):
        if key is not None:
            context.write(key, coordinates)


def _fails_to_select(context: Context, select: Callable[[object], object], source: Value) -> bool:
    def fails() -> bool:
        shape = (typical(source.lead or 1), *[4] * len(source.grid.size))
        image = stand_in(source, np.arange(prod(shape)).reshape(shape))
        try:
            with user_call():
                select(image)
        except Exception as error:
            require_theirs(error)
            return True
        return False

    return bool(context.remembered((source.kind, source.dtype, len(source.shape)), fails))


def _foreground(cropper: CropForeground, source: Value, context: Context) -> Callable[[Grid, int], GridChange]:
    is_read = context.voxels is not None and context.voxels.array(source.source) is not None
    boxes = foreground_boxes(context, source, cropper) if is_read else []

    def change(grid: Grid, _: int) -> GridChange:
        rank = len(source.grid.size)
        margins = per_axis(cropper.margin, rank)
        multiples = [k if k and k > 0 else 1 for k in per_axis(cropper.k_divisible, rank)]
        same_rank(grid, source.grid)
        if min(margins) < 0:
            raise Raises(StepRaises(), "ValueError: margin value should not be negative number")
        if cropper.channel_indices and max(cropper.channel_indices) >= highest(source.lead or 0):
            raise Raises(StepRaises(), "IndexError: channel_indices is out of bounds", source_key(context.step))
        if boxes:
            return _one_of(grid, boxes, context.index)
        # Separate calls that look at the same voxels find the same box.
        name = hash(
            (source.source and source.source.key, source.history, source.grid, cropper.select_fn, margins, *multiples)
        )
        size = []
        for axis, (n, own, margin, k) in enumerate(zip(source.grid.size, grid.size, margins, multiples)):
            extra = 0 if cropper.allow_smaller else 2 * margin
            widest = None if highest(n) == float("inf") else rounded_up(k, int(highest(n)) + extra)
            usual = rounded_up(k, max(1, 3 * typical(n) // 4))
            token = hash((name, axis, own == n or lowest(own) >= highest(n) or own))
            origin = VOXELS | (origin_of((n,)) & FILE)
            size.append(Span(0, widest, usual, origin, context.index, token, multiple=k) if widest != 0 else 0)
        pads = max(multiples) > 1 or (max(margins) > 0 and not cropper.allow_smaller) or grid.size != source.grid.size
        cropped = cut(grid, tuple(size), [n // 6 for n in source.grid.usual], name)
        return cropped._replace(border=Border(False)) if pads else cropped

    return change


def _one_of(grid: Grid, boxes: Sequence[Box], step: int) -> GridChange:
    """A crop to one known box, or to any box that takes each edge from either of two."""
    starts, ends = list(zip(*(box.starts for box in boxes))), list(zip(*(box.ends for box in boxes)))
    widest = _known_box(grid, list(map(min, starts)), list(map(max, ends)))
    if len(boxes) == 1:
        return widest
    narrowest = _known_box(grid, list(map(max, starts)), list(map(min, ends)))
    ranges = enumerate(zip(narrowest.grid.usual, widest.grid.usual))
    size = tuple(span(max(low, 0), high, UNSURE, step, (axis, low, high), high) for axis, (low, high) in ranges)
    return widest._replace(grid=widest.grid._replace(size=size).uncertain(OFFSET))


def _known_box(grid: Grid, start: Sequence[int], end: Sequence[int]) -> GridChange:
    size = tuple(high - min(low, n) for low, high, n in zip(start, end, grid.usual))
    pads = [max(-low, high - n, 0) for low, high, n in zip(start, end, grid.usual)]
    kept = [max(min(high, n) - max(low, 0), 0) for low, high, n in zip(start, end, grid.usual)]
    room = tuple((n, lambda _, pad=pad: pad) for n, pad in zip(kept, pads))
    return cut(grid, size, start)._replace(border=Border(True, room) if any(pads) else None)
