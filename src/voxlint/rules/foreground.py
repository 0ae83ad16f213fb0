"""The box of a foreground crop, from voxels that are already read."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from monai.transforms import CropForeground
from monai.transforms.utils import is_positive

from voxlint.engine.context import Context
from voxlint.engine.plan import PlanStep
from voxlint.engine.stage import stand_in
from voxlint.model.harms import IdleCrop
from voxlint.model.size import origin_of
from voxlint.model.value import Value
from voxlint.rules.geometry import per_axis
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import require_theirs
from voxlint.runtime.structure import as_numpy
from voxlint.voxels.box import boxes_of, flat_border
from voxlint.voxels.fields import Doubt, Field, Region, in_any_channel
from voxlint.voxels.flow import Flow
from voxlint.voxels.layout import canonical, laid_out
from voxlint.voxels.mapped import Effort, MapFailed, Mapped, learnt, minds_objects
from voxlint.voxels.rerun import really_given
from voxlint.voxels.whole import MOST_WHOLE, on_whole

MOST_RERUN = 1 << 20  # voxels, up to which MONAI is asked how it rounds


class Box(NamedTuple):
    starts: Sequence[int]
    ends: Sequence[int]


def source_key(step: PlanStep) -> Hashable:
    return step.keys[0] if step.on_arrays else step.option("source_key")


def foreground_boxes(context: Context, value: Value, cropper: CropForeground) -> list[Box]:
    """MONAI's box; two, where its rounding errors decide an edge of a large image; none where it cannot be told."""
    steps = [context.plan.steps[state.step] for state in context.before.trail() if state.step is not None]
    names = {source_key(context.step), value.source and value.source.key}
    drawn = any(context.is_random(step) and (not step.keys or names & set(step.keys)) for step in steps)
    size = value.grid.usual
    if drawn or context.patches or origin_of(value.shape) or prod(size) > 4 * MOST_WHOLE:
        return []
    try:
        found = _found(context, value, cropper) if value.channel == 0 else []
        boxes = [_with_margins(region, size, cropper) for region in found]
        if not boxes or (boxes[0] != boxes[-1] and prod(size) <= MOST_RERUN):
            boxes = _really(context, cropper) or boxes
        if len(set(boxes)) == 1 and not any(boxes[0].starts) and boxes[0].ends == size:
            field = Flow(context).field(context.before, source_key(context.step))
            context.note(IdleCrop(flat_border(field) if field else None), "note", source_key(context.step))
    except MapFailed:  # a bad argument or select_fn: the rule reports those that it knows
        return []
    return list(dict.fromkeys(boxes))


def _found(context: Context, value: Value, cropper: CropForeground) -> list[Region]:
    """The foreground's region: from samples where they settle it, and else from the whole image."""
    efforts = list(Effort) if prod(value.grid.usual) <= MOST_WHOLE else [Effort.SAMPLE]
    for effort in efforts:
        field = Flow(context, effort).field(context.before, source_key(context.step))
        if field is None or field.doubt & (Doubt.ROUGH | Doubt.DRAWN):
            continue
        if selected := _selected(field, value, cropper, effort):
            regions = boxes_of(selected)
            is_tie = not selected.doubt & Doubt.STATISTICS or (effort and selected.doubt & Doubt.ROUNDING)
            if len(regions) == 1 or is_tie:
                return regions
    return []


def _selected(field: Field, value: Value, cropper: CropForeground, effort: Effort) -> Field | None:
    def select(arrays: Sequence[np.ndarray]) -> np.ndarray:
        try:
            image = arrays[0] if cropper.channel_indices is None else arrays[0][list(cropper.channel_indices)]
            if cropper.select_fn is is_positive:
                return in_any_channel(image > 0)[None]
            given = stand_in(value, laid_out(image, value))
            with user_call():
                chosen = as_numpy(cropper.select_fn(given).any(0))
        except Exception as error:
            require_theirs(error)
            raise MapFailed from error
        return canonical(chosen.astype(bool), None)

    if cropper.select_fn is is_positive:
        return Mapped([field], None, select)
    is_plain = not field.is_small and not minds_objects(select, field, len(value.spatial))
    if is_plain and (mapped := learnt([field], None, select, len(value.spatial), effort)):
        return mapped
    return on_whole([field], None, select, "bool") if field.is_small or effort else None


def _with_margins(region: Region, size: Sequence[int], cropper: CropForeground) -> Box:
    starts, ends, rank = [], [], len(size)
    for (first, last), n, margin, k in zip(
        region, size, per_axis(cropper.margin, rank), per_axis(cropper.k_divisible, rank)
    ):
        start, end = (first - margin, last + margin) if first < last else (0, 0)
        if cropper.allow_smaller:
            start, end = max(start, 0), min(end, n)
        extra = -(end - start) % k if k and k > 0 else 0
        starts.append(start - extra // 2)
        ends.append(end + extra - extra // 2)
    return Box(tuple(starts), tuple(ends))


def _really(context: Context, cropper: CropForeground) -> list[Box]:
    image = really_given(context)
    if image is None:
        return []
    try:
        with user_call():
            return [Box(*(tuple(corner.tolist()) for corner in cropper.compute_bounding_box(image)))]
    except Exception as error:
        require_theirs(error)
        raise MapFailed from error
