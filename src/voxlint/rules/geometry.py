"""What all spatial rules share: applying one change of grid to each key, with its mode, dtype and laziness."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.data import get_track_meta

from voxlint.model.affine import IDENTITY, Affine, compose
from voxlint.model.event import Raises, Unusual
from voxlint.model.grid import Grid
from voxlint.model.history import History, Op
from voxlint.model.size import Shape, Size, highest, lowest, origin_of, show
from voxlint.model.value import SHAPE_ONLY, Pending, Value
from voxlint.rules.sampling import is_nearest, padding_error, sampling_error
from voxlint.trace.context import Context


class Border(NamedTuple):
    """Voxels that padding adds."""

    sure: bool
    room: tuple[tuple[Size, Callable[[int], int]], ...] = ()  # for each axis, its size and the wider pad for a size


class Change(NamedTuple):
    grid: Grid
    move: Affine = IDENTITY
    resamples: bool = False  # MONAI looks at the mode
    mixes: bool = False  # a mode other than nearest would mix values
    border: Border | None = None


class Sampler(NamedTuple):
    """How a step resamples. Each sequence has one entry per key."""

    family: str
    modes: Sequence[Any]
    paddings: Sequence[Any] | None = None
    corners: Sequence[Any] | None = None
    dtypes: Sequence[Any] | None = None
    smoothing: Sequence[Any] | None = None


class Padder(NamedTuple):
    modes: Sequence[Any]
    options: Mapping[str, Any]


def sampler_of(transform: Any, family: str) -> Sampler:
    fields = vars(transform)
    paddings = None if family == "interpolate" else fields.get("padding_mode")
    extras = (fields.get(name) for name in ("align_corners", "dtype", "anti_aliasing"))
    return Sampler(family, transform.mode, paddings, *extras)


def as_tuple(argument: Any) -> tuple[Any, ...]:
    if isinstance(argument, tuple):
        return argument
    if isinstance(argument, np.ndarray | torch.Tensor):
        argument = argument.tolist()
    return tuple(argument) if isinstance(argument, list | range) else (argument,)


def rank_of(argument: Any) -> int | None:
    """The number of spatial axes that an argument is written for, if it says."""
    return len(argument) if isinstance(argument, tuple | list) else None


def per_axis(argument: Any, rank: int) -> tuple[Any, ...]:
    """MONAI's ``ensure_tuple_rep``."""
    if isinstance(argument, np.ndarray | torch.Tensor):
        argument = argument.tolist()
    if not isinstance(argument, tuple | list):
        return (argument,) * rank
    if len(argument) != rank:
        raise wrong_rank(f"Sequence must have length {rank}, got {len(argument)}.", len(argument))
    return tuple(argument)


def wrong_rank(text: str, wanted: int) -> Raises:
    return Raises("wrong-rank", f"ValueError: {text}", wanted=wanted)


def sizes_or(argument: Any, default: Shape) -> Shape:
    """MONAI's ``fall_back_tuple``: a size that is not positive stands for the default."""
    given = per_axis(argument, len(default))
    if any(isinstance(size, float) and size > 0 for size in given):
        raise Unusual
    return tuple([int(size) if size and size > 0 else other for size, other in zip(given, default)])


def planar_or_solid(grid: Grid) -> int:
    if len(grid.size) not in (2, 3):
        raise Unusual
    return len(grid.size)


def leading_grid(context: Context) -> Grid:
    """The grid of the first key, by which random steps draw."""
    values = context.before.values
    return next((values[key].grid for key in context.step.keys if key in values and values[key].is_array), Grid(()))


def same_rank(grid: Grid, other: Grid) -> int:
    if len(grid.size) != len(other.size):
        raise Unusual
    return len(grid.size)


def regrid(
    context: Context,
    change: Callable[[Grid, int], Change],
    *,
    sampler: Sampler | None = None,
    padder: Padder | None = None,
    rank: int | None = None,
    variants: Sequence[Any] | None = None,
    chance: float = 1.0,
    skipped: Callable[[Grid], Change] | None = None,
    skipping_casts: bool = True,
    inspect: Callable[[Hashable, Value], None] | None = None,
) -> None:
    """Give each key of the step its new grid.

    Args:
        change: from a key's grid and position to its change. Keys with equal grids and ``variants`` share one call.
        rank: the number of spatial axes that the arguments are written for.
        chance: that the step fires. Otherwise the grid stays, or takes the change that ``skipped`` gives.
        skipping_casts: a resampler that does not fire still gives float32.
    """
    context.step.spatial = True
    last: tuple[Grid, Any] | None = None
    unfired: dict[Hashable, Value] = {}
    for position, key, value in context.arrays():
        variant = variants and variants[position]
        try:
            if not value.grid.size:
                raise Unusual
            if inspect:
                inspect(key, value)
            if last != (value.grid, variant):
                made = _drawn(context, value.grid, position, change, chance, skipped)
                last = (value.grid, variant)
            result = _applied(context, position, key, value, made, sampler, padder)
        except Raises as failure:
            failure.facts.update(shape=show(value.shape), channel=value.channel)
            if failure.code == "wrong-rank" and value.channel != 0 and value.is_image:
                failure.code = "no-channel"
            context.fail(failure, key)
            continue
        if value.channel != 0:
            note_missing_channel(context, key, value, rank, gentle=not (sampler or padder or rank))
            result = result._replace(grid=result.grid._replace(place=None))
        if chance < 1 and result.dtype != value.dtype and not skipping_casts:
            unfired[key] = value.on(value.grid, value.dtype, value.history)
        elif chance < 1 and context.lazy and sampler and value.dtype != "float32":
            result = result._replace(dtype="float32")
        context.write(key, unfired[key] if chance == 0 and key in unfired else result)
    if unfired and chance > 0:
        context.forks.append({**context.values, **unfired})


def _drawn(
    context: Context,
    grid: Grid,
    position: int,
    change: Callable[[Grid, int], Change],
    chance: float,
    skipped: Callable[[Grid], Change] | None,
) -> Change:
    if chance >= 1:
        return change(grid, position)
    other = skipped(grid) if skipped else Change(grid)
    if chance <= 0:
        return other
    fired = change(grid, position)
    if fired.grid.size != other.grid.size:
        fired = fired._replace(grid=fired.grid.joined(other.grid, context.index, context.index))
    return fired._replace(mixes=True) if other.mixes else fired


def _applied(
    context: Context,
    position: int,
    key: Hashable,
    value: Value,
    made: Change,
    sampler: Sampler | None,
    padder: Padder | None,
) -> Value:
    if context.lazy:
        move, blamed = value.pending or Pending()
        blamed = context.index if blamed is None and (made.mixes or (sampler and context.outlook.example)) else blamed
        history = _filled(context, key, value.history, 0, made.border) if made.border and padder else value.history
        moved = value.on(made.grid, value.dtype, history)
        return moved._replace(pending=Pending(compose(move, made.move), blamed))
    history, dtype = value.history, value.dtype
    if sampler:
        history, dtype = _resampled(context, position, key, value, made, sampler), "float32"
    if padder and made.border:
        history = _padded(
            context, key, value._replace(history=history, dtype=dtype), padder.modes[position], padder, made.border
        )
    if get_track_meta():
        return value.on(made.grid, dtype, history)
    return value.on(made.grid.without_affine(context.index), dtype, history, "tensor")


def _resampled(context: Context, position: int, key: Hashable, value: Value, made: Change, sampler: Sampler) -> History:
    unseen = context.outlook.example  # other files than the example will need resampling
    if not made.resamples and not unseen:
        return value.history
    family, mode, padding, corners, dtype, smoothing = (
        field if field is None or isinstance(field, str) else field[position] for field in sampler
    )
    if made.resamples and 0 in value.grid.size:
        raise Raises("step-raises", "RuntimeError: the input is empty")
    if error := sampling_error(family, len(made.grid.size), mode, padding, corners, dtype, value.dtype):
        if made.resamples:
            raise Raises("step-raises", error)
        context.note("step-raises", "warning", key, raises=error, latent=True)
    history = value.history
    if made.mixes or (unseen and family in ("affine", "interpolate") and not context.step.random):
        if not is_nearest(mode):
            history = history.then(Op(context.index, "blend", key, (str(mode), "step"), random=context.step.random))
        elif smoothing:
            history = history.then(Op(context.index, "blend", key, (str(mode), "smoothing")))
    if made.mixes and padding in ("zeros", "constant") and family != "affine":
        history = _filled(context, key, history, 0, Border(family == "rotate" or context.step.random))
    return history


def _filled(context: Context, key: Hashable, history: History, fill: Any, border: Border) -> History:
    return history.then(Op(context.index, "fill", key, (fill, border.sure), random=context.step.random))


def _padded(context: Context, key: Hashable, value: Value, mode: Any, padder: Padder, border: Border) -> History:
    options, rank = padder.options, len(value.grid.size)
    if mode == "constant" and not options:
        return _filled(context, key, value.history, 0, border)
    frozen = tuple((name, tuple(item) if isinstance(item, list) else item) for name, item in options.items())

    def error_at(pick: Callable[[Size], float]) -> str | None:
        sizes = [(max(int(min(pick(size), 1 << 20)), 1), pad) for size, pad in border.room]
        excess = max((pad(size) - size for size, pad in sizes if pad(size)), default=-1)
        return padding_error(mode, frozen, rank, value.dtype, 2 + max(-1, min(excess, 1)))

    def failure(error: str) -> Raises:
        too_wide = padding_error(mode, frozen, rank, value.dtype, 1) is None
        text = "ValueError: Padding size should be less than the corresponding input dimension" if too_wide else error
        return Raises("step-raises", text, key, too_wide=too_wide and str(mode))

    if border.sure and (error := error_at(highest)):
        raise failure(error)
    if error := error_at(lowest):
        context.may_fail(origin_of(size for size, _ in border.room), failure(error))
    if mode == "constant":
        return _filled(
            context, key, value.history, dict(frozen).get("value", dict(frozen).get("constant_values", 0)), border
        )
    if mode in ("mean", "linear_ramp", "median", "empty"):
        return value.history.then(Op(context.index, "blend", key, (str(mode), "padding")))
    return value.history


def note_missing_channel(
    context: Context, key: Hashable, value: Value, rank: int | None = None, gentle: bool = False
) -> None:
    """The step takes the first axis for channels, and it is not."""
    if not value.is_image or value.source is None:
        return
    others = (context.before.values[other] for other in context.step.keys if other in context.before.values)
    alone = any(other.channel == 0 and other.is_image and len(other.shape) != len(value.shape) for other in others)
    first, *rest = value.usual_shape
    signals = len(rest) == 1 and 4 * first <= rest[0]
    by_shape = value.source.header.format in SHAPE_ONLY and (len(rest) > 1 or signals)
    guessed = by_shape or any(op.kind == "code" and op.detail.resized for op in value.history.ops())
    # Arguments for one axis fewer may mean that slices serve as channels.
    fits = rank == len(rest) and (len(rest) > 1 or value.source.header.format in SHAPE_ONLY)
    meant = value.channel is None and (fits or (rank is None and (gentle or guessed)))
    context.note(
        "no-channel", "note" if meant and not alone else "warning", key, shape=show(value.shape), channel=value.channel
    )
