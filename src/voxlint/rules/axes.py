"""Adding, dropping and reordering axes."""

from __future__ import annotations

from collections.abc import Hashable

from monai.transforms import AsChannelLast, Decollated, EnsureChannelFirst, SplitDim, SqueezeDim, Transpose

from voxlint.engine.context import Context
from voxlint.engine.plan import MONAI_VERSION
from voxlint.engine.registry import rule
from voxlint.engine.traits import Facts, Trait
from voxlint.engine.wrappers import stated_rank
from voxlint.model.affine import from_matrix, to_matrix
from voxlint.model.event import Raises, Unsupported
from voxlint.model.grid import OFFSET
from voxlint.model.observations import ExtraAxis, NotAnalysed, StepRaises, UnstatedChannel, WrongRank
from voxlint.model.size import FILE, UNSURE, Span, highest, lowest, origin_of, show, span, typical
from voxlint.model.value import ANY, MOST_CHANNELS, SHAPE_ONLY, UNKNOWN, UNSTATED, Source, Value


def _axis(value: Value, given: int) -> int:
    count = len(value.shape)
    if not -count <= given < count:
        raise Raises(WrongRank(abs(given), value.shape), "IndexError: Dimension out of range")
    return given % count


def channel_first(
    context: Context, key: Hashable, value: Value, given: int | str | None = None, strict: bool = True
) -> Value:
    """MONAI's ``EnsureChannelFirst``, which acts on its argument or the metadata, and never on the shape."""
    if value.original_channel_dim == ANY:
        return value._replace(original_channel_dim=0)
    channel_dim = _channel_dim_for(value, given)
    if channel_dim == UNSTATED or (given is None and value.kind != "meta"):
        if not strict:
            return value
        text = "Unknown original_channel_dim" if value.kind == "meta" else "Metadata not available and channel_dim=None"
        raise Raises(UnstatedChannel(value.grid.stale), f"ValueError: {text}")
    if value.batched and value.kind == "array":
        raise Raises(StepRaises(), "ValueError: At least one stride in the given numpy array is negative")
    grid, channel = value.grid, value.channel
    if channel_dim is None and channel is None and value.lead is not None:
        return value.as_meta()._replace(
            lead=1, grid=grid._replace(size=value.shape), channel=0, original_channel_dim=None
        )
    axes = range(len(value.shape))
    first = None if channel_dim is None else _axis(value, int(channel_dim))
    moved = value.rearranged([first, *(axis for axis in axes if axis != first)], 0, context.index)
    moved = moved.as_meta()._replace(original_channel_dim=channel_dim)
    if channel is None or first == channel or not value.is_image or value.source is None:
        return moved
    if given is not None and _overrules_guess(value, value.source, channel, first):
        size = tuple(n for axis, n in enumerate(value.usual_shape) if axis != first)
        return moved._replace(
            grid=moved.grid._replace(place=grid.place, stale=grid.stale), source=value.source._replace(size=size)
        )
    if first == 0:
        return value.as_meta()._replace(original_channel_dim=channel_dim)
    context.note(ExtraAxis("doubled" if first is None else "moved", value.shape, moved.shape), "warning", key)
    return moved._replace(grid=moved.grid._replace(place=None))


def _channel_dim_for(value: Value, given: int | str | None) -> int | str | None:
    """The axis that MONAI takes for channels: its argument, or else the metadata's; ``None`` for no channel."""
    if given is None:
        return value.original_channel_dim
    return None if given == "no_channel" or given != given else given


def _overrules_guess(value: Value, source: Source, channel: int, named: int | None) -> bool:
    """Whether the axis that the user has named is more to be trusted than ``channel``, if that was only guessed."""
    if value.shape[channel] == 1:
        return False
    guessed = source.header.format in SHAPE_ONLY or source.header.format == "spec"
    if named is not None:
        return guessed
    # A stack of slices or frames becomes a volume; three or four planes are more likely colours.
    return len(value.shape) == 3 and (guessed or typical(value.shape[channel]) > MOST_CHANNELS)


@rule("EnsureChannelFirst", Trait.PUTS_CHANNEL_FIRST, resizes=True)
def ensure_channel_first(adjuster: EnsureChannelFirst, context: Context) -> None:
    for _, key, value in context.arrays():
        try:
            context.write(key, channel_first(context, key, value, adjuster.input_channel_dim, adjuster.strict_check))
        except Raises as failure:
            context.fail(failure, key)


def _permuted(context: Context, value: Value, order: list[int]) -> Value:
    if sorted(order) != list(range(len(value.shape))):
        text = "RuntimeError: permute: the number of dimensions does not match the ordering"
        raise Raises(WrongRank(len(order) - 1, value.shape), text)
    channel = None if value.channel is None else order.index(value.channel)
    return value.rearranged(order, channel, context.index).as_meta()


@rule("Transpose", resizes=True)
def transpose(transform: Transpose, context: Context) -> None:
    def change(value: Value) -> Value:
        count = len(value.shape)
        order = transform.indices or range(count)[::-1]
        return _permuted(context, value, [axis + count if axis < 0 else axis for axis in order])

    context.update(change)


@rule("AsChannelLast", resizes=True)
def channel_last(transform: AsChannelLast, context: Context) -> None:
    def change(value: Value) -> Value:
        axes = range(len(value.shape))
        last = _axis(value, transform.channel_dim)
        return _permuted(context, value, [*(axis for axis in axes if axis != last), last])

    context.update(change)


def _without(context: Context, value: Value, dropped: list[int]) -> Value:
    order = [axis for axis in range(len(value.shape)) if axis not in dropped]
    return value.rearranged(order, order.index(value.channel) if value.channel in order else None, context.index)


@rule("SqueezeDim", facts=lambda squeezer: Facts(drops_axis=bool(squeezer.dim)), resizes=True)
def squeeze(transform: SqueezeDim, context: Context) -> None:
    def change(value: Value) -> Value:
        shape = value.shape
        if transform.dim is None:
            ones = [axis for axis, n in enumerate(value.usual_shape) if n == 1]
            drawn = [n for n in shape if lowest(n) <= 1 <= highest(n)]
            if any(origin_of((n,)) and not origin_of((n,)) & FILE for n in drawn):
                why = "the number of axes that it removes hangs on a draw or on the voxels"
                context.note(NotAnalysed(why), "note", *context.step.keys)
                return UNKNOWN
            return _without(context, value, ones).as_meta()
        axis = _axis(value, transform.dim)
        failure = Raises(
            StepRaises(), f"ValueError: Can only squeeze singleton dimension, got shape {shape[axis]} of {show(shape)}"
        )
        if lowest(shape[axis]) > 1 or highest(shape[axis]) < 1:
            raise failure
        if isinstance(shape[axis], Span):
            failure.keys = context.step.keys
            context.may_fail(origin_of(shape[axis : axis + 1]), failure)
            if context.scope.no_sample and axis and len(shape) - 2 != _rank_wanted_later(context):
                context.note(
                    NotAnalysed("with no sample, the axes that it is given are not known"), "note", *failure.keys
                )
                return UNKNOWN
        squeezed = _without(context, value, [axis]).as_meta()
        if axis == 0 and len(shape) == 4 and MONAI_VERSION >= (1, 6):
            return squeezed._replace(grid=squeezed.grid._replace(counted_as_3d=None))
        if not (transform.update_meta and 0 < axis <= 3):
            return squeezed
        kept = [index for index in range(4) if index != axis - 1]
        affine = from_matrix(to_matrix(value.grid.affine)[kept][:, kept])
        return squeezed._replace(grid=squeezed.grid._replace(affine=affine))

    context.update(change)


def _rank_wanted_later(context: Context) -> int:
    return next(filter(None, (stated_rank(step.original) for step in context.plan.steps[context.index + 1 :])), 2)


@rule("SplitDim", facts=lambda splitter: Facts(drops_axis=bool(splitter.dim) and not splitter.keepdim), resizes=True)
def split(transform: SplitDim, context: Context) -> None:
    counts, as_list = [], context.step.option("list_output", True)
    for _, key, value in context.arrays():
        axis = _axis(value, transform.dim)
        count = value.shape[axis]
        part = value.shaped((*value.shape[:axis], 1, *value.shape[axis + 1 :]))
        if not transform.keepdim:
            part = _without(context, part, [axis])
        if axis:
            place = None if value.original_channel_dim == ANY else part.grid.place
            part = part._replace(grid=part.grid.uncertain(OFFSET)._replace(place=place))
        counts.append(count)
        if as_list:
            context.write(key, part)
            continue
        postfixes = context.step.option("output_postfixes")
        if postfixes is None:
            if isinstance(count, Span):
                context.give_up("the number of keys that it makes is not known")
                continue
            postfixes = range(count)
        names = [f"{key}_{postfix}" for postfix in postfixes]
        if not lowest(count) <= len(names) <= highest(count) or any(name in context.values for name in names):
            raise Unsupported
        for name in names:
            context.write(name, part._replace(copied=True))
    if as_list:
        context.patches += (min(counts, key=highest, default=span(0, None, UNSURE, context.index, None)),)


@rule("Decollated", resizes=True)
def decollate(transform: Decollated, context: Context) -> None:
    keys = [key for key in transform.keys if key is not None] or list(context.values)
    values = {key: context.read(key) for key in keys if key in context.values or not transform.allow_missing_keys}
    counts = [value.lead for value in values.values() if value.is_array and value.lead is not None]
    if len(set(counts)) != 1 or any(len(value.shape) == 1 or value.kind == "array" for value in values.values()):
        raise Unsupported
    from_nifti = any(v.kind == "meta" and v.source and v.source.header.format == "nifti" for v in values.values())
    if from_nifti and MONAI_VERSION < (1, 6):
        raise Raises(StepRaises(), "TypeError: iteration over a 0-d array, in the metadata of a file")
    context.values = {}
    for key, value in values.items():
        if value.is_array and value.shape:
            value = _without(context, value, [0])
            value = value._replace(channel=0, grid=value.grid._replace(place=None))
        context.write(key, value)
    context.patches += (counts[0],)
