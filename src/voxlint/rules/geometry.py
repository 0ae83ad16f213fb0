"""What all spatial rules share: applying one change of grid to each key, with its mode, dtype and laziness."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import ne
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.data import get_track_meta

from voxlint.engine.context import Context
from voxlint.engine.plan import PlanStep
from voxlint.engine.traits import Resampler, Trait
from voxlint.model.affine import IDENTITY, Affine, compose
from voxlint.model.event import Raises, Unsupported
from voxlint.model.grid import Grid
from voxlint.model.history import (
    Blend,
    History,
)
from voxlint.model.observations import CropTooLarge, StepRaises, WrongRank
from voxlint.model.size import DRAW, UNSURE, VOXELS, Shape, lowest, origin_of, typical
from voxlint.model.value import UNKNOWN, Pending, Value
from voxlint.rules.borders import Border, Padder, filled, padded
from voxlint.rules.channels import fail_on, note_missing_channel
from voxlint.rules.extreme_sizes import note_collapse, note_huge
from voxlint.rules.sampling import is_nearest, sampling_error

PerAxis = float | Sequence[float | None] | np.ndarray | torch.Tensor | None  # an argument for one axis or for each

KEEP_SIZE = "set keep_size=True, or fix the size of <> afterwards"


class GridChange(NamedTuple):
    """What a spatial step does to one grid."""

    grid: Grid
    move: Affine = IDENTITY
    resamples: bool = False  # MONAI looks at the mode
    mixes: bool = False  # a mode other than nearest would mix values
    border: Border | None = None
    resized_to: Shape = ()  # the size that an interpolation must reach, which raises if it is empty
    far_corner: Shape = ()  # of a crop that may miss the image altogether


class _SamplingOptions(NamedTuple):
    """How one key is resampled."""

    mode: str | int
    padding: str | None
    corners: bool | None
    dtype: Hashable
    smoothing: bool | None


def _samplings(step: PlanStep) -> list[_SamplingOptions]:
    modes = step.per_key("grid_mode" if step.resampler == "field" else "mode")
    paddings = [None] * len(modes) if step.resampler == "interpolate" else step.per_key("padding_mode")
    return list(map(_SamplingOptions, modes, paddings, *map(step.per_key, ("align_corners", "dtype", "anti_aliasing"))))


def as_tuple(argument: object) -> tuple[Any, ...]:
    if isinstance(argument, tuple):
        return argument
    if isinstance(argument, np.ndarray | torch.Tensor):
        argument = argument.tolist()
    return tuple(argument) if isinstance(argument, list | range) else (argument,)


def is_whole_size(argument: object) -> bool:
    """Whether a size argument leaves no axis to the image."""
    return all(isinstance(n, int) and n > 0 for n in as_tuple(argument))


def numbers(argument: object) -> tuple[float, ...]:
    """All the numbers in an argument, however nested."""
    if isinstance(argument, np.ndarray | np.generic | torch.Tensor):
        argument = argument.tolist()
    if isinstance(argument, list | tuple):
        return tuple(number for entry in argument for number in numbers(entry))
    return (argument,) if isinstance(argument, int | float) else ()


def rank_of(argument: PerAxis) -> int | None:
    """The number of spatial axes that an argument is written for, if it says."""
    return len(argument) if isinstance(argument, tuple | list) else None


def per_axis(argument: PerAxis, rank: int) -> tuple[Any, ...]:
    """MONAI's ``ensure_tuple_rep``."""
    if isinstance(argument, np.ndarray | torch.Tensor):
        argument = argument.tolist()
    if not isinstance(argument, tuple | list | range):
        return (argument,) * rank
    if len(argument) != rank:
        raise wrong_rank(f"Sequence must have length {rank}, got {len(argument)}.", len(argument))
    return tuple(argument)


def wrong_rank(text: str, wanted: int) -> Raises:
    return Raises(WrongRank(wanted), f"ValueError: {text}")


def sizes_or(argument: PerAxis, default: Shape) -> Shape:
    """MONAI's ``fall_back_tuple``: a size that is not positive stands for the default."""
    given = per_axis(argument, len(default))
    if any(isinstance(size, float) and size > 0 for size in given):
        raise Unsupported
    return tuple([int(size) if size and size > 0 else other for size, other in zip(given, default)])


def planar_or_solid(grid: Grid) -> int:
    if len(grid.size) not in (2, 3):
        raise Unsupported
    return len(grid.size)


def leading_grid(context: Context) -> Grid:
    """The grid of the first key, by which random steps draw."""
    values = context.before.values
    return next((values[key].grid for key in context.step.keys if key in values and values[key].is_array), Grid(()))


def same_rank(grid: Grid, other: Grid) -> int:
    if len(grid.size) != len(other.size):
        raise Unsupported
    return len(grid.size)


def regrid(
    context: Context,
    change: Callable[[Grid, int], GridChange],
    *,
    padder: Padder | None = None,
    rank: int | None = None,
    variants: Sequence[object] | None = None,
    chance: float = 1.0,
    skipped: Callable[[Grid], GridChange] | None = None,
    skipping_casts: bool = True,
    inspect: Callable[[Hashable, Value], bool | None] | None = None,
) -> None:
    """Give each key of the step its new grid.

    Args:
        change: from a key's grid and position to its change. Keys with equal grids and ``variants`` share one call.
        rank: the number of spatial axes that the arguments are written for.
        chance: that the step fires. Otherwise the grid stays, or takes the change that ``skipped`` gives.
        skipping_casts: a resampler that does not fire still gives float32.
        inspect: sees each key first. It returns true for a key that must not share a call.
    """
    last: tuple[Grid, object] | None = None
    unfired: dict[Hashable, Value] = {}
    for position, key, value in context.arrays():
        variant = variants and variants[position]
        try:
            if not value.grid.size:
                raise Unsupported
            if (inspect and inspect(key, value)) or last != (value.grid, variant):
                made = _drawn(context, value.grid, position, change, chance, skipped)
                if not all(map(typical, made.grid.size)):  # an empty image lies nowhere
                    made = made._replace(grid=made.grid._replace(place=None))
                last = (value.grid, variant)
            result = _applied(context, position, key, value, made, padder)
        except Raises as failure:
            fail_on(context, failure, key, value)
            continue
        if made.far_corner:
            _note_near_miss(context, key, value, made.far_corner)
        if value.channel != 0:
            note_missing_channel(context, key, value, rank, gentle=not (context.step.resampler or padder or rank))
            result = result._replace(grid=result.grid._replace(place=None))
        if chance < 1 and result.dtype != value.dtype and not skipping_casts:
            unfired[key] = value.transformed(value.grid, value.tensor_dtype, value.history)
        context.write(key, unfired[key] if chance == 0 and key in unfired else result)
    if unfired and chance > 0:
        context.forks.append({**context.values, **unfired})


def _note_near_miss(context: Context, key: Hashable, value: Value, corner: Shape) -> None:
    text = "an error in a later step, if the crop leaves nothing"
    failure = Raises(CropTooLarge(corner, value.grid.size), text, key)
    context.may_fail(origin_of(value.grid.size) | UNSURE, failure)


def _drawn(
    context: Context,
    grid: Grid,
    position: int,
    change: Callable[[Grid, int], GridChange],
    chance: float,
    skipped: Callable[[Grid], GridChange] | None,
) -> GridChange:
    if chance >= 1:
        return change(grid, position)
    other = skipped(grid) if skipped else GridChange(grid)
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
    made: GridChange,
    padder: Padder | None,
) -> Value:
    resampler = context.step.resampler
    if context.lazy:
        _require_voxels(context, key, value.grid.size, made.resized_to)
        move, blamed = value.pending or Pending()
        if blamed is None and (made.mixes or (resampler and context.scope.example)):
            blamed = context.index
        history = filled(context, key, value.history, 0, made.border) if made.border and padder else value.history
        moved = value.transformed(made.grid, value.tensor_dtype, history)
        return moved._replace(pending=Pending(compose(move, made.move), blamed))
    history, dtype = value.history, value.tensor_dtype
    if resampler:
        history = _resampled(context, position, key, value, made, resampler)
        dtype = dtype if resampler == "field" else "float32"
    if padder and made.border:
        given = value.transformed(value.grid, dtype, history, value.kind)
        history = padded(context, key, given, padder.modes[position], padder, made.border)
    if get_track_meta():
        return value.transformed(made.grid, dtype, history)
    return value.transformed(made.grid.without_affine(context.index), dtype, history, "tensor")


def _resampled(
    context: Context, position: int, key: Hashable, value: Value, made: GridChange, family: Resampler
) -> History:
    # Other files than the example will need resampling.
    unseen = context.scope.example and (made.resamples or family != "interpolate" or not _was_sized(context, key))
    if not made.resamples and not unseen:
        return value.history
    samplings = context.remembered("sampling", lambda: _samplings(context.step))
    mode, padding, corners, dtype, smoothing = samplings[position]
    if made.resamples:
        if isinstance(mode, int) and 0 in value.grid.size:
            raise Unsupported  # SciPy's splines accept an empty image, by order and padding
        _require_voxels(context, key, value.grid.size, made.resized_to)
        note_huge(context, key, value, made.grid)
        note_collapse(context, key, value, made.grid)
    if error := sampling_error(family, len(made.grid.size), mode, padding, corners, dtype, value.tensor_dtype):
        if made.resamples:
            raise Raises(StepRaises(), error)
        context.note(StepRaises(latent=True), "warning", key, raises=error)
    history = value.history
    if made.mixes or (unseen and family in ("affine", "interpolate") and not context.step.random):
        if not is_nearest(mode):
            history = history.then(Blend(context.index, key, str(mode), "step", random=context.step.random))
        elif smoothing:
            history = history.then(Blend(context.index, key, str(mode), "smoothing"))
    if made.mixes and padding in ("zeros", "constant") and family != "affine":
        history = filled(context, key, history, 0, Border(family == "rotate" or context.step.random))
    return history


def _was_sized(context: Context, key: Hashable) -> bool:
    """Whether the last step that changed the key's size was a crop or a resize that set every axis."""
    for state in context.before.trail():
        old, new = (held.values.get(key, UNKNOWN).grid.size for held in (state.previous or state, state))
        if old != new and state.step is not None:
            step = context.plan.steps[state.step]
            return (step.has(Trait.CROPS) or step.resampler == "interpolate") and all(map(ne, old, new))
    return False


def _require_voxels(context: Context, key: Hashable, old: Shape, new: Shape) -> None:
    if 0 not in old and all(map(lowest, new)):
        return
    failure = Raises(StepRaises(), "RuntimeError: Input and output sizes should be greater than 0", key)
    if (0 in old or 0 in new) and not context.lazy:  # pending moves may pass through an empty size
        raise failure
    if 0 in new and context.step.random:
        context.may_fail(DRAW | UNSURE, failure)
    thin_foreground = origin_of(old) & VOXELS and not all(map(lowest, old)) and all(map(typical, new))
    if origin_of(new) and not thin_foreground:  # those are told apart, with voxels=True
        context.may_fail(origin_of(new) | UNSURE, failure)
