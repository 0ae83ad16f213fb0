"""Follows the range of an image's intensities, to see steps that were written for another range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from voxlint.model.event import Event
from voxlint.model.history import History, Op
from voxlint.trace.plan import PlanStep

NARROW = 0.05  # of a window's width: less than this leaves the image nearly flat
_WRAPPING = ("uint8", "int8", "uint16")
_ARITHMETIC = (
    "ShiftIntensityd", "RandShiftIntensityd", "StdShiftIntensityd", "RandStdShiftIntensityd", "RandScaleIntensityd",
    "RandGaussianNoised", "RandRicianNoised", "RandBiasFieldd", "RandScaleIntensityFixedMeand",
)  # fmt: skip


class Range(NamedTuple):
    low: float
    high: float
    step: int | None  # that set it; None for a file's own

    def __str__(self) -> str:
        return f"{self.low:.4g}..{self.high:.4g}"


class State(NamedTuple):
    range: Range | None = None
    raw: bool = True  # still as stored
    harms: tuple[Event, ...] = ()


def image_harms(
    steps: Sequence[PlanStep], history: History, stored_as: str, stored: Callable[[], tuple[float, float] | None]
) -> list[Event]:
    """``stored`` looks at the range of a file's values."""
    windows = [op.step for op in history.ops() if op.kind == "intensity" and _window(steps[op.step]) is not None]

    def apply(state: State, op: Op) -> State:
        if op.kind == "cast":
            return _cast(state, op, op.detail[1], stored)
        if op.kind == "intensity":
            return _intensity(state, op, steps[op.step])
        if op.kind == "code" and any(window > op.step for window in windows):
            return _through_code(state, op, stored_as)
        return State(None, False, state.harms) if op.kind in ("relabel", "code", "mix") else state

    def merge(first: State, second: State) -> State:
        harms = first.harms + tuple(event for event in second.harms if event not in first.harms)
        return State(first.range or second.range, first.raw and second.raw, harms)

    return list(history.fold(State(), apply, merge).harms)


def _harmed(state: State, code: str, op: Op, **facts: Any) -> State:
    return state._replace(harms=(*state.harms, Event(code, "warning", op.step, (op.key,), facts)))


def _window(step: PlanStep) -> tuple[float, float] | None:
    """The range of values that the step's arguments are written for."""
    if step.known_as == "ScaleIntensityRanged":
        return (step.transform.scaler.a_min, step.transform.scaler.a_max)
    if step.known_as == "NormalizeIntensityd":
        mean, spread = step.transform.normalizer.subtrahend, step.transform.normalizer.divisor
        if mean is not None and spread is not None:
            mean, spread = float(np.mean(np.asarray(mean))), float(np.mean(np.asarray(spread)))
            return (mean - 2 * spread, mean + 2 * spread)
    return None


def _result(step: PlanStep) -> tuple[Any, Any] | None:
    """The range that a rescaling step leaves."""
    transform = step.transform
    if step.known_as in ("ScaleIntensityRanged", "ScaleIntensityRangePercentilesd"):
        return (0, 1) if transform.scaler.b_min is None else (transform.scaler.b_min, transform.scaler.b_max)
    if step.known_as == "ScaleIntensityd":
        return (transform.scaler.minv, transform.scaler.maxv)
    if step.known_as == "HistogramNormalized":
        return (transform.transform.min, transform.transform.max)
    if step.known_as == "NormalizeIntensityd":
        return (
            (-3, 3)
            if transform.normalizer.divisor is None or transform.normalizer.subtrahend is not None
            else (None, None)
        )
    return None if step.random or step.known_as != "ShiftIntensityd" else (None, None)


def _intensity(state: State, op: Op, step: PlanStep) -> State:
    window, result, before, dtype = _window(step), _result(step), state.range, op.detail.dtype_after
    if before and (meant := _meant_for_more(step, window, result, before)):
        state = _harmed(state, "double-scaling", op, window=meant, range=before)
    if step.known_as in _ARITHMETIC and dtype in _WRAPPING and _can_wrap(step, dtype, before):
        state = _harmed(state, "integer-overflow", op, why="arithmetic", dtype=dtype)
    if result is None:
        return state._replace(raw=False)
    after = None if None in result else Range(min(result), max(result), op.step)
    return _cast(State(after, False, state.harms), op, dtype, lambda: None)


def _meant_for_more(step: PlanStep, window: Any, result: Any, before: Range) -> str | None:
    """The values that a step is written for, where they dwarf the image's."""
    width, transform = before.high - before.low, step.transform
    if window:
        wide = abs(window[1] - window[0])
        only_clips = None not in result and abs(result[1] - result[0]) > wide / 2
        return str(Range(window[0], window[1], None)) if width < NARROW * wide and not only_clips else None
    if step.known_as == "ThresholdIntensityd":
        limit = transform.filter.threshold
        beyond = limit - before.high if transform.filter.above else before.low - limit
        return f"{limit:.4g}" if beyond > width / 2 else None
    if step.known_as in ("RandGaussianNoised", "RandShiftIntensityd"):
        size = (
            transform.rand_gaussian_noise.std if "Noise" in step.known_as else max(map(abs, transform.shifter.offsets))
        )
        return f"about {size:.4g}" if size >= 5 * width else None
    return None


def _can_wrap(step: PlanStep, dtype: str, before: Range | None) -> bool:
    shifter = getattr(step.transform, "shifter", None)
    if getattr(shifter, "safe", False) or getattr(getattr(shifter, "_shifter", None), "safe", False):
        return False
    offsets = np.ravel(getattr(shifter, "offsets", getattr(shifter, "offset", (-np.inf, np.inf))))
    limits = np.iinfo(dtype)
    low, high = before[:2] if before else (limits.min, limits.max if limits.bits == 8 else 0)
    return bool(low + offsets.min() <= limits.min - 1 or high + offsets.max() >= limits.max + 1)


def _cast(state: State, op: Op, dtype: str, stored: Callable[[], tuple[float, float] | None]) -> State:
    if "int" not in dtype:
        return state
    known, limits = state.range, np.iinfo(dtype)
    if known and known.high - known.low <= 10:
        return _harmed(state, "truncated-values", op, why="image", dtype=dtype, range=known)
    if known is None and state.raw and dtype in _WRAPPING and (ends := stored()):
        known = Range(*ends, None)
    if known and (known.low <= limits.min - 1 or known.high >= limits.max + 1):
        return _harmed(state, "integer-overflow", op, why="cast", dtype=dtype, range=known)
    return state


def _through_code(state: State, op: Op, stored_as: str) -> State:
    low, high = state.range[:2] if state.range else (0, 255) if stored_as == "uint8" else (-1000, 1000)
    output = op.run(np.linspace(low, high, 9).tolist()) if op.run else None
    if output is None or not output.size or not np.ptp(output.astype(float)):
        return State(None, False, state.harms)
    after = Range(float(output.min()), float(output.max()), op.step)
    unchanged = state.range is not None and after[:2] == state.range[:2]
    return State(
        state.range if unchanged else after if state.range or after.high - after.low < 10 else None, False, state.harms
    )
