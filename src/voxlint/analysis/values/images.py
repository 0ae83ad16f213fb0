"""Follows the range of an image's intensities, to see steps that were written for another range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from voxlint.analysis.values.evaluator import after
from voxlint.engine.plan import PlanStep
from voxlint.engine.traits import Ends, Intensity, Trait
from voxlint.model.event import Event
from voxlint.model.finding import Severity
from voxlint.model.harms import DoubleScaling, Harm, IntegerOverflow, Range, TruncatedValues
from voxlint.model.history import (
    Cast,
    Fill,
    History,
    IntensityMap,
    Mix,
    Operation,
    Relabel,
    UserCode,
)

NARROW = 0.05  # of a window's width: less than this leaves the image nearly flat
FEW_LEVELS = 10  # a range this wide holds too few integers for an image
_SMALL_TYPES = ("uint8", "int8", "uint16")


class Stored(NamedTuple):
    """The values in the file."""

    dtype: str
    known: Range | None  # where its voxels were read anyway
    look: Callable[[], Range | None]  # reads them, for a verdict that hangs on it


Extremes = Callable[[bool], Range | None]  # with whether a file may be read for them


def _unknown(read: bool) -> None:
    return None


class ImageState(NamedTuple):
    """What is known of an image's values at one point of its history."""

    range: Range | None  # of the values that matter, as the steps' arguments have it
    extremes: Extremes = _unknown  # of all values, which lie beyond a window that does not clip
    spills: bool = False  # the last window did not clip
    raw: bool = True  # still as stored
    harms: tuple[Event, ...] = ()

    def harmed(self, op: Operation, harm: Harm, severity: Severity = "warning") -> ImageState:
        return self._replace(harms=(*self.harms, Event(harm, severity, op.step, (op.key,))))

    def within(self, known: Range | None) -> ImageState:
        return ImageState(known, lambda _: known, False, False, self.harms)

    def merged(self, other: ImageState) -> ImageState:
        harms = self.harms + tuple(event for event in other.harms if event not in self.harms)
        return (self if self.range else other)._replace(raw=self.raw and other.raw, harms=harms)


def image_harms(
    steps: Sequence[PlanStep], history: History, stored: Stored, with_labels: Callable[[int], bool]
) -> list[Event]:
    """The harm that the steps do to an image's values.

    ``with_labels`` says whether a step also acts on a label, in which case it was likely meant for that alone.
    """

    def is_needed_after(step: int) -> bool:
        later = (op for op in history.ops() if op.step > step)
        return any(steps[op.step].facts.intensity.window or (isinstance(op, Cast) and "int" in op.new) for op in later)

    def apply(state: ImageState, op: Operation) -> ImageState:
        step = steps[op.step]
        if isinstance(op, Cast):
            return _cast(state, op, op.new, stored)
        if isinstance(op, IntensityMap):
            does = step.facts.intensity
            made = _intensity(state, op, does, stored)
            extremes = partial(_extremes_after, state.extremes, op, step, made.range)
            return ImageState(made.range, extremes, does.spills if does.rescales else state.spills, False, made.harms)
        if isinstance(op, Fill):
            return _filled(state, op)
        if isinstance(op, UserCode):
            before = state.range or (stored.look() if state.raw and is_needed_after(op.step) else None)
            return _through_code(state._replace(range=before), op, with_labels)
        if isinstance(op, Relabel) and step.argument("threshold", op.key) is not None and with_labels(op.step):
            state = state.harmed(op, TruncatedValues("thresholded", "0 and 1"))
        return state.within(None) if isinstance(op, Relabel | Mix) else state

    start = ImageState(stored.known, lambda read: stored.known or (stored.look() if read else None))
    return list(history.fold(start, apply, ImageState.merged).harms)


def _extremes_after(
    before: Extremes, op: IntensityMap, step: PlanStep, stated: Range | None, read: bool
) -> Range | None:
    """The least and the greatest value after a step.

    Where a step maps each value alone, or keeps no bounds, the real step is asked.
    """
    does = step.facts.intensity
    if does.rescales and not does.spills and (does.output or not does.window):
        return stated
    given = before(read) or (Range(0, 1) if does.spills and not does.window else None)
    if given and op.random:
        margin = does.noise or 0
        return given._replace(low=given.low - margin, high=given.high + margin)
    if not (given and (does.rescales or step.has(Trait.MAPS_VALUES))):
        may_cut = step.facts.guides or step.argument("upper", op.key) is not None  # by a mask or a percentile
        return None if may_cut else given
    output = after(op, np.linspace(given.low, given.high, 64))
    return None if output is None else Range(float(output.min()), float(output.max()), op.step)


def _intensity(state: ImageState, op: IntensityMap, does: Intensity, stored: Stored) -> ImageState:
    before, dtype, window = state.range, op.dtype_after, does.window and Range(*does.window)
    if before and before.width and (meant := _meant_for_more(does, before, state.spills)):
        state = state.harmed(op, DoubleScaling("narrow", meant, before))
    elif state.raw and stored.dtype == "uint8" and does.standardises and window and 0 < window.high < 2:
        state = state.harmed(op, DoubleScaling("unscaled", str(window), Range(0, 255)))
    if does.wrapping_offsets and dtype in _SMALL_TYPES and _can_wrap(does.wrapping_offsets, dtype, before):
        state = state.harmed(op, IntegerOverflow("arithmetic", dtype))
    if not does.rescales:
        return state._replace(raw=False)
    ends: Sequence[float] | None = does.output
    if does.standardises and window and before:
        ends = [4 * (end - window.low) / (window.width or 1) - 2 for end in (before.low, before.high)]
    return _cast(state.within(Range(min(ends), max(ends), op.step) if ends else None), op, dtype, stored)


def _meant_for_more(does: Intensity, before: Range, spills: bool) -> str | None:
    """The values that a step is written for, where they dwarf the image's."""
    if does.window:
        window = Range(*does.window)
        only_clips = not does.standardises and does.output and Range(*does.output).width > window.width / 2
        return str(window) if before.width < NARROW * window.width and not only_clips else None
    if before.step is None or (spills and not does.noise):
        return None  # a file may well lack the values that a threshold is there for
    if does.keeps_above is not None and does.keeps_above - before.high > before.width / 2:
        return f"{does.keeps_above:.4g}"
    if does.keeps_below is not None and before.low - does.keeps_below > before.width / 2:
        return f"{does.keeps_below:.4g}"
    return f"about {does.noise:.4g}" if does.noise and does.noise >= 5 * before.width else None


def _filled(state: ImageState, op: Fill) -> ImageState:
    fill, known = op.value, state.range
    if not known or known.step is None or not isinstance(fill, int | float):
        return state
    far = fill and max(known.low - fill, fill - known.high) > 10 * known.width
    return state.harmed(op, DoubleScaling("narrow", f"{fill:g}", known)) if far else state


def _can_wrap(offsets: Ends, dtype: str, before: Range | None) -> bool:
    limits = np.iinfo(dtype)
    low, high = before[:2] if before else (limits.min, limits.max if limits.bits == 8 else 0)
    return bool(low + min(offsets) <= limits.min - 1 or high + max(offsets) >= limits.max + 1)


def _cast(state: ImageState, op: Operation, dtype: str, stored: Stored) -> ImageState:
    if "int" not in dtype and dtype != "float16":
        return state
    known = state.range or (stored.look() if state.raw and dtype in _SMALL_TYPES else None)
    if (
        known
        and "int" in dtype
        and 0 < known.width <= FEW_LEVELS
        and (known.step is not None or "float" in stored.dtype)
    ):
        return state.harmed(op, TruncatedValues("image", dtype, known)).within(None)
    limits = np.iinfo(dtype) if "int" in dtype else np.finfo(dtype)
    extremes = state.extremes(dtype in _SMALL_TYPES) or (known if state.spills else None)
    if extremes and (extremes.low <= float(limits.min) - 1 or extremes.high >= float(limits.max) + 1):
        return state.harmed(op, IntegerOverflow("cast", dtype, extremes)).within(None)
    if state.spills and dtype in _SMALL_TYPES and not state.extremes(True):
        return state.harmed(op, IntegerOverflow("unclipped", dtype), "note").within(None)
    return state


def _through_code(state: ImageState, op: UserCode, with_labels: Callable[[int], bool]) -> ImageState:
    before, dtype = state.range, op.dtype_after
    output = after(op, np.linspace(before.low, before.high, 9)) if before and not op.random else None
    if before is None or output is None:
        return state.within(before if op.random else None)
    made = Range(float(output.min()), float(output.max()), op.step)
    if before.step is not None and before.width <= FEW_LEVELS and not op.resized:
        if "int" in dtype and made.width <= FEW_LEVELS and with_labels(op.step):
            return state.harmed(op, TruncatedValues("image", dtype, before)).within(None)
        if 0 < made.width < before.width / 100:
            meant_for = f"0..{before.width / made.width:.4g}"
            return state.harmed(op, DoubleScaling("narrow", meant_for, before)).within(None)
    if len(np.unique(output)) <= 2:
        return state.within(None)  # it made a mask
    return state.within(before if op.resized or np.allclose(made[:2], before[:2]) else made)
