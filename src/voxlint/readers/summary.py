"""Summarises a volume's values in one pass over cache-sized chunks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from math import inf, isfinite, nan

import numpy as np
from PIL import Image

from voxlint.model.header import MAX_CLASSES, VoxelSummary

_CHUNK = 1 << 18  # voxels
_GLANCE = 1 << 12  # voxels that are enough to tell most images from label maps
_LARGE = 1 << 20  # voxels from which the intensities of a noisy image are not worth counting
_NOISY_CLASSES = 32


def summarise(array: np.ndarray) -> VoxelSummary:
    """The range and counts of the finite values. With none of them, the range is NaN and the counts are empty."""
    array = np.asarray(array)
    if array.dtype.kind not in "biufc":
        return VoxelSummary(nan, nan, None)
    low, high, non_finite, has_infinity = inf, -inf, 0, False
    counts: Counter[float] | None = Counter()
    for chunk in _chunks(array):
        least, most = float(chunk.min()), float(chunk.max())
        if not (isfinite(least) and isfinite(most)):
            finite = chunk[np.isfinite(chunk)]
            non_finite += chunk.size - finite.size
            has_infinity = has_infinity or bool(np.isinf(chunk).any())
            if not finite.size:
                continue
            chunk, least, most = finite, float(finite.min()), float(finite.max())
        low, high = min(low, least), max(high, most)
        if counts is None:
            continue
        found = {least: chunk.size} if least == most else _count(chunk, array.size >= _LARGE)
        counts.update(found)
        if found is None or len(counts) > MAX_CLASSES:
            counts = None
    if low > high:
        low = high = nan
    return VoxelSummary(
        low, high, None if counts is None else dict(sorted(counts.items())), non_finite, has_infinity=has_infinity
    )


def _chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Flat pieces in memory order. Complex values give their real part, as MONAI's cast does."""
    pieces = np.nditer(array.real, ["external_loop", "buffered", "zerosize_ok"], order="K", buffersize=_CHUNK)
    return iter(pieces)


def _count(chunk: np.ndarray, is_large: bool) -> dict[float, int] | None:
    """The count of each value, or ``None`` if there are too many. It counts runs, of which a label map has few."""
    changes = chunk[1:] != chunk[:-1]
    changing = np.count_nonzero(changes) / chunk.size
    if is_large and changing > 1 / 4 and _glance(chunk) > _NOISY_CLASSES:
        return None
    if changing < 1 / 8:
        bounds = np.concatenate(([0], np.flatnonzero(changes) + 1, [chunk.size]))
        values, runs = np.unique(chunk[bounds[:-1]], return_inverse=True)
        totals = np.bincount(runs, weights=np.diff(bounds))
    elif chunk.dtype == np.uint8:
        totals = np.array(Image.fromarray(chunk[None]).histogram())  # np.bincount first widens each byte to eight
        values = np.flatnonzero(totals)
        totals = totals[values]
    elif _glance(chunk) > MAX_CLASSES:
        return None
    else:
        values, totals = np.unique(chunk, return_counts=True)
    if values.size > MAX_CLASSES:
        return None
    return {float(value): int(total) for value, total in zip(values.tolist(), totals.tolist())}


def _glance(chunk: np.ndarray) -> int:
    return np.unique(chunk[:: chunk.size // _GLANCE + 1]).size
