"""Tells from its pixels that a colour image had its channel axis moved by ``reshape``."""

from __future__ import annotations

import numpy as np

CHANNELS = (3, 4)
MIN_SIDE = 8
MAX_ELEMENTS = 2**25
MIN_VALUES = 17  # masks and regular patterns have fewer, and can look smooth in any shape


def could_be_colour(shape: tuple[int, ...]) -> bool:
    if len(shape) not in (3, 4) or np.prod(shape) > MAX_ELEMENTS:
        return False
    return any(ends[0] in CHANNELS and min(ends[1:]) >= MIN_SIDE for ends in (shape, shape[::-1]))


def unscrambled_shape(image: np.ndarray) -> tuple[int, ...] | None:
    """The shape, with channels at the other end, in which the same memory is far smoother; else ``None``.

    Noise is as rough in one shape as in another, and an ordinary image is smoothest in its own.
    """
    if not could_be_colour(image.shape):
        return None
    pixels = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    if len(np.unique(pixels.ravel()[:: pixels.size // 2**16 | 1])) < MIN_VALUES:
        return None
    return _was_channel_last(pixels) if len(pixels) in CHANNELS else _was_channel_first(pixels)


def _step(pixels: np.ndarray, axis: int, lag: int = 1) -> float:
    """The mean change between pixels ``lag`` apart."""
    along = np.moveaxis(pixels, axis, 0)
    return float(np.abs(along[lag:] - along[:-lag]).mean())


def _was_channel_last(pixels: np.ndarray) -> tuple[int, ...] | None:
    """The true shape of a picture whose channels were last before it was reshaped.

    Each row then holds a third of a true row, so a row is unlike the next two.
    """
    channels, *size = pixels.shape
    between_rows = min(_step(pixels, -2), _step(pixels, -2, 2))
    roughness = between_rows + _step(pixels, -1)
    for shape in dict.fromkeys([(*size, channels), (*size[::-1], channels), (*size[1:], size[0], channels)]):
        other = pixels.reshape(shape)
        down = _step(other, -3)
        if down < 0.8 * between_rows and down + _step(other, -2) < 0.7 * roughness:
            return shape
    return None


def _was_channel_first(pixels: np.ndarray) -> tuple[int, ...] | None:
    """The channels of a pixel are then neighbours in a row, no more alike than its last and the next pixel's first."""
    *size, channels = pixels.shape
    changes = np.abs(np.diff(pixels.ravel()))
    phases = [changes[phase::channels].mean() for phase in range(channels)]
    other = pixels.reshape(channels, *size)
    smoother = all(_step(other, axis) < 0.8 * _step(pixels, axis - 1) for axis in (-1, -2))
    return other.shape if smoother and max(phases) < 1.2 * min(phases) else None
