"""What one step does to an image's intensities, from its sample before and after."""

from __future__ import annotations

from math import nan
from typing import NamedTuple

import numpy as np

from voxlint.engine.traits import Intensity

FEW_LEVELS = 10
_FLAT = 0.1  # the share from which one value is a background
_OUTLIERS = 0.002


class IntensityChange(NamedTuple):
    """What a step does to one channel, in shares of its voxels. They leave out a flat background."""

    limits: tuple[float, float] = (nan, nan)  # the lowest and the highest value, where the step clips to it
    merged: float = 0.0  # into either of those, or into a commoner value
    at_top: float = 0.0
    bulk: float = 1.0  # the part of the output's range that all but outliers take up
    wraps: bool = False


def intensity_change(given: np.ndarray, made: np.ndarray, does: Intensity) -> IntensityChange:
    """Compare a channel before and after a step. ``given`` and ``made`` are finite, and hold the same voxels."""
    ordered = np.sort(given)
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    commonest = int(np.argmax(np.diff(starts)))
    is_flat = starts[commonest + 1] - starts[commonest] >= _FLAT * len(given)
    tissue = given != ordered[starts[commonest]] if is_flat else np.ones(len(given), bool)
    bottom, top = (_plateau(given, made, end, does) for end in (made.min(), made.max()))
    limits = (float(made.min()) if bottom.any() else nan, float(made.max()) if (top & ~bottom).any() else nan)
    if len(starts) <= FEW_LEVELS or not tissue.any():
        return IntensityChange(limits)
    outputs = np.sort(made[tissue])
    merged = bottom | top | _plateau(given, made, outputs[len(outputs) // 2], does)
    margin = int(_OUTLIERS / 2 * len(outputs))
    width = abs(does.output[1] - does.output[0]) if does.output else 0
    bulk = (float(outputs[-1 - margin]) - float(outputs[margin])) / width if width else 1.0
    return IntensityChange(limits, float(merged[tissue].mean()), float(top[tissue].mean()), bulk, _wraps(given, made))


def _plateau(given: np.ndarray, made: np.ndarray, value: float, does: Intensity) -> np.ndarray:
    """The voxels that end on ``value``, if the step sends a stretch of values there."""
    there = made == value
    held = given[there]
    stretch = 0.01 * (float(given.max()) - float(given.min())) if made.dtype.kind in "iu" else 0  # beyond rounding
    beyond = does.window and does.output and value in does.output and not does.window[0] <= held[0] <= does.window[1]
    return there & bool(beyond or float(held.max()) - float(held.min()) > stretch)


def _wraps(given: np.ndarray, made: np.ndarray) -> bool:
    """Whether an output that rises with its input falls from the top of its integer type to the bottom."""
    if made.dtype.kind not in "iu" or made.itemsize > 2:
        return False
    changes = np.diff(made[np.argsort(given)].astype(np.int32))
    falls = changes < -(1 << 8 * made.itemsize) // 2
    return bool(falls.any() and np.count_nonzero(changes > 0) > 2 * np.count_nonzero(changes < 0))
