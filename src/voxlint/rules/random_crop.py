"""Crops at a random place, and those that give a list of patches."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from itertools import takewhile
from math import inf, prod
from numbers import Integral

from monai.transforms import (
    RandCropByLabelClasses,
    RandCropByPosNegLabel,
    RandScaleCrop,
    RandSpatialCrop,
    RandSpatialCropSamples,
    RandWeightedCrop,
    Transform,
)

from voxlint.engine.context import Context
from voxlint.engine.plan import PlanStep
from voxlint.engine.registry import rule
from voxlint.engine.traits import Facts, Trait
from voxlint.model.event import Raises, Unsupported
from voxlint.model.grid import Grid
from voxlint.model.history import (
    Expect,
)
from voxlint.model.observations import CropTooLarge, SizeMismatch, StaleIndices, StepRaises
from voxlint.model.size import (
    DRAW,
    FILE,
    UNSURE,
    Shape,
    Size,
    Span,
    at_most,
    highest,
    lowest,
    origin_of,
    span,
    typical,
)
from voxlint.model.value import UNKNOWN, Value
from voxlint.rules.channels import fail_on
from voxlint.rules.crop import centred, cut, scaled
from voxlint.rules.geometry import (
    GridChange,
    as_tuple,
    is_whole_size,
    leading_grid,
    rank_of,
    regrid,
    same_rank,
    sizes_or,
)
from voxlint.rules.lazy import stored_grid
from voxlint.voxels.fields import Doubt
from voxlint.voxels.flow import Flow
from voxlint.voxels.mapped import MapFailed


def _window(
    context: Context, grid: Grid, guide: Grid, patch: Shape, own: Shape | None = None, origin: int = DRAW
) -> GridChange:
    """A ``patch`` placed anywhere in ``guide``, and cut from ``grid`` with the size ``own`` about the same centre."""
    same_rank(grid, guide)
    size, start = [], []
    for axis, (n, whole, part, wanted) in enumerate(zip(grid.size, guide.size, patch, own or patch)):
        shift = typical(part) // 2 - typical(wanted) // 2
        start.append(max(2 * max(typical(whole) - typical(part), 0) // 3 + shift, 0))
        if n == whole and part in (wanted, whole):
            size.append(part)
            continue
        low, high = _overlap(n, whole, part, wanted)
        if (low, high) == (lowest(wanted), highest(wanted)):
            size.append(wanted)
        else:
            varies = origin_of((n, whole, part))
            size.append(span(low, high, varies | UNSURE | DRAW if varies else origin, context.index, (axis, n)))
    made = cut(grid, tuple(size), start, None if patch == guide.size else context.index)
    misses = any(
        isinstance(kept, Span) and not kept.min and n != whole for kept, n, whole in zip(size, grid.size, guide.size)
    )
    return made._replace(far_corner=guide.size) if misses else made


def _overlap(n: Size, whole: Size, part: Size, wanted: Size) -> tuple[int, float]:
    """Bounds on what is left of ``wanted`` on an axis of length ``n``, about the centre of a ``part`` of ``whole``."""
    earliest = latest = 0.0
    if part != wanted:
        earliest, latest = lowest(part) // 2 - _half(highest(wanted)), _half(highest(part)) - lowest(wanted) // 2
    latest += 0 if part == whole else highest(whole) - lowest(part)
    low = min(lowest(wanted), lowest(n) - max(latest, 0))
    return int(max(low, 0)), max(min(highest(wanted), highest(n) - max(earliest, 0)), 0)


def _half(size: float) -> float:
    return size if size == inf else size // 2


def _drawn_patch(context: Context, cropper: RandSpatialCrop, guide: Grid) -> Shape:
    size = guide.size
    if type(cropper) is RandScaleCrop:
        most = 1 if cropper.max_roi_scale is None or not cropper.random_size else cropper.max_roi_scale
        smallest, largest = scaled(size, cropper.roi_scale), scaled(size, most)
    elif type(cropper) is RandSpatialCrop:
        smallest = sizes_or(cropper.roi_size, size)
        largest = sizes_or(cropper.max_roi_size, size) if cropper.random_size else smallest
    else:
        raise Unsupported
    if not cropper.random_size:
        return smallest
    # Two scales of one size keep their order, however that size varies.
    inverted = any(at(a) > at(b) for a, b in zip(smallest, largest) for at in (typical, highest))
    if type(cropper) is RandSpatialCrop or inverted:
        text = "ValueError: min ROI size is larger than max ROI size"
        require_fit(context, smallest, largest, Raises(CropTooLarge(smallest, largest), text))
    patch = []
    for axis, (low, high) in enumerate(zip(smallest, largest)):
        if low == high:
            patch.append(low)
            continue
        origin = DRAW | (origin_of((low, high)) & FILE)
        identity = (axis, smallest, largest)  # one seed draws alike only if all axes are alike
        usual = max(typical(low), (typical(low) + typical(high)) // 2)
        patch.append(span(lowest(low), highest(high), origin, context.index, identity, usual))
    return tuple(patch)


def require_fit(context: Context, patch: Shape, size: Shape, failure: Raises) -> None:
    pairs = [(part, whole) for part, whole in zip(patch, size) if part != whole]
    if any(lowest(part) > highest(whole) for part, whole in pairs):
        raise failure
    if short := [whole for part, whole in pairs if highest(part) > lowest(whole)]:
        failure.keys = failure.keys or context.step.keys
        # A note about one axis must not hide an error about another.
        context.may_fail(min((origin_of((whole,)) for whole in short), key=lambda origin: origin & ~DRAW), failure)


def _anywhere(context: Context, cropper: RandSpatialCrop, grid: Grid, guide: Grid) -> GridChange:
    patch = _drawn_patch(context, cropper, guide)
    if cropper.random_center:
        return _window(context, grid, guide, tuple([at_most(n, part) for n, part in zip(guide.size, patch)]))
    same_rank(grid, guide)
    change = centred(grid, patch)
    return cut(grid, change.grid.size, change.move[3::4], context.index) if cropper.random_size else change


def _patch_facts(transform: Transform) -> Facts:
    cropper = getattr(transform, "cropper", transform)
    if getattr(cropper, "random_size", False) or isinstance(cropper, RandScaleCrop):
        return Facts()
    patch = as_tuple(getattr(cropper, "spatial_size", getattr(cropper, "roi_size", ())))
    return Facts(patch=patch, fixes_size=not getattr(cropper, "allow_smaller", True) and is_whole_size(patch))


def _rank(cropper: RandSpatialCrop) -> int | None:
    return rank_of(getattr(cropper, "roi_scale", getattr(cropper, "roi_size", None)))


@rule("RandCropd RandSpatialCrop RandScaleCrop", Trait.SPATIAL, Trait.CROPS, facts=_patch_facts, resizes=True)
def random_crop(cropper: RandSpatialCrop, context: Context) -> None:
    guide = leading_grid(context)
    if (
        not guide.size
        and all(key not in context.values for key in context.step.keys)
        and context.step.option("allow_missing_keys")
    ):
        raise Raises(StepRaises(), "KeyError: ()", *context.step.keys)
    regrid(context, lambda grid, _: _anywhere(context, cropper, grid, guide), rank=_rank(cropper))


@rule("RandSpatialCropSamples", Trait.SPATIAL, Trait.CROPS, facts=_patch_facts, resizes=True)
def random_crops(transform: RandSpatialCropSamples, context: Context) -> None:
    """Cut a list of random patches. Each key draws for itself, from one seed."""
    cropper = transform.cropper
    regrid(context, lambda grid, _: _anywhere(context, cropper, grid, grid), rank=_rank(cropper))
    context.patches += (_count(transform),)


@rule("RandWeightedCropd", Trait.SPATIAL, Trait.CROPS, facts=_patch_facts, resizes=True)
def weighted_crops(cropper: RandWeightedCrop, context: Context) -> None:
    key = context.step.option("w_key")
    weights = context.read_array(key, "w_key")
    if weights.pending:  # it is the one guide that MONAI does not bring up to date
        weights = weights._replace(grid=stored_grid(context.before, key))
    _guided(context, cropper, "weight", key, weights, allow_smaller=True)


@rule("RandCropByPosNegLabeld RandCropByLabelClassesd", Trait.SPATIAL, Trait.CROPS, facts=_patch_facts, resizes=True)
def label_crops(cropper: RandCropByPosNegLabel | RandCropByLabelClasses, context: Context) -> None:
    option, values, by_class = context.step.option, context.values, hasattr(cropper, "num_classes")
    image_key, label_key = option("image_key"), option("label_key")
    wanted = index_keys(context.step)
    found = [values.pop(key) for key in wanted if key in values]
    indexed = len(found) == len(wanted)
    context.reads += [key for key in wanted if key in context.before.values]
    has_image = image_key in values
    key = image_key if indexed and has_image and label_key not in values else label_key
    label = context.read_array(key, "label_key")
    if label.is_array and indexed:
        _note_stale_indices(context, key, wanted[0])
    try:
        if label.is_array and not indexed:
            if has_image:
                _require_same_voxels(context, key, label, image_key)
            if by_class:
                _check_classes(context, cropper, key, label)
            elif has_image and context.voxels:
                _require_location(context, key, image_key, cropper.image_threshold)
    except Raises as failure:
        context.fail(failure)
        label = UNKNOWN
    _guided(context, cropper, "guide", key, label, cropper.allow_smaller)


def index_keys(crop: PlanStep) -> list[Hashable]:
    """The keys from which a crop takes its centres, if the dictionary holds them all."""
    if hasattr(crop.transform, "indices_key"):
        return [crop.option("indices_key")]
    return [crop.option("fg_indices_key"), crop.option("bg_indices_key")]


def _note_stale_indices(context: Context, key: Hashable, indices: Hashable) -> None:
    since = list(takewhile(lambda state: indices in state.values, context.before.trail()))[::-1]
    taken_at, grids = since[0].step, [state.values.get(key, UNKNOWN) for state in since]
    if taken_at is None or key not in context.plan.steps[taken_at].keys or not all(value.is_array for value in grids):
        return
    places = [value.grid.placement for value in grids]
    if places[0] != places[-1] and None not in (grids[0].grid.place, grids[-1].grid.place):
        mover = next(state.step for state, place in zip(since, places) if place != places[0])
        context.note(StaleIndices(taken_at), "warning", key, at=mover)


def _require_same_voxels(context: Context, key: Hashable, label: Value, image_key: Hashable) -> None:
    image = context.read_array(image_key, "image_key")
    if image.is_array and image.grid.size != label.grid.size and prod(image.grid.usual) != prod(label.grid.usual):
        text = "RuntimeError: The size of tensor a must match the size of tensor b"
        raise Raises(SizeMismatch((image.shape, label.shape)), text, image_key, key)


def _require_location(context: Context, key: Hashable, image_key: Hashable, threshold: float) -> None:
    """Raise if a patch can be centred neither on the label, nor on a voxel of the image above the threshold."""

    def exceeds(name: Hashable, limit: float) -> bool:
        field = Flow(context).field(context.before, name)
        if field is None or field.doubt & (Doubt.DRAWN | Doubt.ROUGH):
            return True
        return not (abs(field.bounds) if name == key else field.bounds).max() <= limit

    with suppress(MapFailed):
        if not exceeds(key, 0) and not exceeds(image_key, threshold):
            raise Raises(StepRaises(), "ValueError: No sampling location available", key)


def _check_classes(context: Context, cropper: RandCropByLabelClasses, key: Hashable, label: Value) -> None:
    if isinstance(label.lead, Span) and cropper.num_classes is None:
        return
    classes = cropper.num_classes if label.lead == 1 or isinstance(label.lead, Span) else label.lead
    if classes is None:
        raise Raises(
            StepRaises(),
            "ValueError: channels==1 indicates not using One-Hot format label, must provide num_classes",
            key,
        )
    if cropper.ratios is not None and (len(cropper.ratios) != classes or min(cropper.ratios) < 0):
        raise Raises(StepRaises(), f"ValueError: random crop ratios must be {classes} numbers, none negative", key)
    if label.lead == 1:
        context.values[key] = label.after(Expect(context.index, key, tuple(range(classes))))


def _draws_background(cropper: RandCropByPosNegLabel | RandCropByLabelClasses, label: Value) -> bool:
    """Whether patches are centred on the background too. Only then do they surely reach the edge."""
    if hasattr(cropper, "ratios"):
        return label.lead == 1 and (cropper.ratios is None or cropper.ratios[0] > 0)
    return bool(cropper.pos_ratio < 1)


def _count(cropper: Transform) -> int:
    if not isinstance(cropper.num_samples, Integral):
        raise Unsupported
    return int(cropper.num_samples)


def _guided(context: Context, cropper: Transform, how: str, key: Hashable, guide: Value, allow_smaller: bool) -> None:
    context.patches += (_count(cropper),)
    if not guide.is_array:
        context.update(lambda _: UNKNOWN)
        return
    whole, patch = guide.grid, None
    try:
        roi: tuple[Size, ...] = sizes_or(cropper.spatial_size, whole.size)
        if not allow_smaller or 0 in whole.size:
            text = "ValueError: The size of the proposed random crop ROI is larger than the image size"
            require_fit(context, roi, whole.size, Raises(CropTooLarge(roi, whole.size), text, key))
        patch = tuple([at_most(n, part) for n, part in zip(whole.size, roi)]) if allow_smaller else roi
    except Raises as failure:
        fail_on(context, failure, key, guide)
    if patch is None:
        context.update(lambda _: UNKNOWN)
        return

    def change(grid: Grid, _: int) -> GridChange:
        origin = DRAW if how == "guide" and _draws_background(cropper, guide) else DRAW | UNSURE
        return _window(context, grid, whole, patch, sizes_or(cropper.spatial_size, grid.size), origin)

    for target in context.step.keys:
        context.use(how, key, target)
    regrid(context, change, rank=rank_of(cropper.spatial_size))
