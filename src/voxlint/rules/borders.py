"""What padding puts into new voxels, and when its mode raises."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from monai.transforms import Pad, RandZoom, Zoom

from voxlint.engine.context import Context
from voxlint.engine.traits import Facts
from voxlint.model.event import Raises
from voxlint.model.history import (
    Blend,
    Fill,
    History,
)
from voxlint.model.observations import StepRaises
from voxlint.model.size import Size, highest, lowest, origin_of
from voxlint.model.value import Value
from voxlint.rules.sampling import padding_error


class Border(NamedTuple):
    """Voxels that padding adds."""

    sure: bool
    room: tuple[tuple[Size, Callable[[int], int]], ...] = ()  # for each axis, its size and the wider pad for a size


class Padder(NamedTuple):
    """A step's arguments for padding: a mode for each key, and the keyword arguments that all share."""

    modes: Sequence[str]
    options: Mapping[str, object]


def padding_facts(padder: Pad | Zoom | RandZoom) -> Facts:
    known = ("value", "constant_values", "stat_length", "end_values", "reflect_type")
    return Facts(swallowed=tuple(name for name in getattr(padder, "kwargs", ()) if name not in known))


def filled(context: Context, key: Hashable, history: History, fill: object, border: Border) -> History:
    return history.then(Fill(context.index, key, fill, border.sure, random=context.step.random))


def _miniature(size: int, width: int) -> tuple[int, int]:
    """A tiny axis with a pad that is, like this one, absent, narrower, as wide or wider."""
    small = min(size, 2)
    return small, width and small + max(-1, min(width - size, 1))


def padded(context: Context, key: Hashable, value: Value, mode: str, padder: Padder, border: Border) -> History:
    options = padder.options
    if mode == "constant" and not options:
        return filled(context, key, value.history, 0, border)
    frozen = tuple((name, tuple(item) if isinstance(item, list) else item) for name, item in options.items())
    slight = ((2, 1),) * len(value.grid.size)

    def error_at(pick: Callable[[Size], float]) -> str | None:
        sizes = [0 if size == 0 else max(int(min(pick(size), 1 << 20)), 1) for size, _ in border.room]
        axes = tuple(_miniature(size, pad(size)) for size, (_, pad) in zip(sizes, border.room))
        return padding_error(mode, frozen, value.dtype, axes or slight)

    def failure(error: str) -> Raises:
        too_wide = padding_error(mode, frozen, value.dtype, slight) is None
        text = "ValueError: Padding size should be less than the corresponding input dimension" if too_wide else error
        return Raises(StepRaises(too_wide=str(mode) if too_wide else ""), text, key)

    if border.sure and (error := error_at(highest)):
        raise failure(error)
    if error := error_at(lowest):
        context.may_fail(origin_of(size for size, _ in border.room), failure(error))
    if mode == "constant":
        given = dict(frozen)
        return filled(context, key, value.history, given.get("value", given.get("constant_values", 0)), border)
    if mode in ("mean", "linear_ramp", "median", "empty"):
        return value.history.then(Blend(context.index, key, str(mode), "padding"))
    return value.history
