"""A few kilobytes of a scan, by which it is known again at another type, scale, orientation or resolution."""

from __future__ import annotations

from functools import cache
from math import prod

import numpy as np

from voxlint.model.affine import directions
from voxlint.model.value import Source

BLOCKS = {2: 32, 3: 12}  # along each axis of the thumbnail, by rank
GRAIN = 512  # pairs of neighbouring voxels
_SAMPLED = 4  # voxels along each axis of a block


def fingerprint(array: np.ndarray, source: Source) -> bytes:
    """Standardised block means as float16, then the grain. Empty for what is flat, or is no picture or volume."""
    volume = _upright(array, source)
    if volume.ndim not in BLOCKS or volume.dtype.kind not in "biuf":
        return b""
    blocks = BLOCKS[volume.ndim]
    ticks = (np.arange(blocks * _SAMPLED) + 0.5) / (blocks * _SAMPLED)
    sampled = volume[np.ix_(*[(ticks * size).astype(np.intp) for size in volume.shape])].astype(np.float64)
    sampled[~np.isfinite(sampled)] = 0
    means = sampled.reshape([blocks, _SAMPLED] * volume.ndim).mean(axis=tuple(range(1, 2 * volume.ndim, 2)))
    spread = means.std()
    if not spread > 0:
        return b""
    here = (_spots(volume.ndim) * (np.array(volume.shape)[:, None] - 1)).astype(np.intp)
    first, second = volume[tuple(here)], volume[(here[0] + 1, *here[1:])]
    grain = (second > first).astype(np.int8) - (second < first)
    return ((means - means.mean()) / spread).astype(np.float16).tobytes() + grain.tobytes()


def thumbnail_of(print_: bytes) -> np.ndarray:
    """A fingerprint's block means, as a vector of length 1, so that the product of two is their correlation."""
    means = np.frombuffer(print_[:-GRAIN], np.float16).astype(np.float32)
    return means / np.linalg.norm(means)


def slopes_of(print_: bytes) -> np.ndarray:
    """Whether the block means rise or fall, away from the outline that all patients share."""
    means = thumbnail_of(print_)
    blocks = means.reshape(next([size] * rank for rank, size in BLOCKS.items() if size**rank == means.size))
    return np.sign(np.diff(blocks[(slice(2, -2),) * blocks.ndim])).ravel()


def grain_of(print_: bytes) -> np.ndarray:
    """Whether the values rise or fall at fixed places: the scan's noise, which no change of contrast reverses."""
    return np.frombuffer(print_[-GRAIN:], np.int8)


def _upright(array: np.ndarray, source: Source) -> np.ndarray:
    """A view of the first channel, along the patient's axes where the file tells them."""
    if array.ndim == len(source.size) + 1:
        channel = next((a for a in range(array.ndim) if array.shape[:a] + array.shape[a + 1 :] == source.size), 0)
        array = np.moveaxis(array, channel, 0)[0]
    if array.ndim == 3 and source.header.located and (found := directions(source.header.affine)):
        array = np.flip(array, tuple(axis for axis, (_, sign) in enumerate(found) if sign < 0))
        array = array.transpose(np.argsort([world for world, _ in found]))
    return array.squeeze() if prod(array.shape) else np.empty(0)


@cache
def _spots(rank: int) -> np.ndarray:
    """Fixed points, spread over the middle of the field, where the patient is."""
    return np.random.RandomState(0).uniform(0.15, 0.85, (rank, GRAIN))
