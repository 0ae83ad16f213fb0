"""Tells from the voxels of an array whether they are classes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from voxlint.model.header import VoxelSummary
from voxlint.model.spec import spec_of
from voxlint.model.value import Source
from voxlint.readers.summary import summarise
from voxlint.runtime.structure import as_numpy

FEW_CLASSES = 20
MOST_SAMPLED = 250_000


class Profile(NamedTuple):
    """A summary of an array's values, and whether they are classes."""

    summary: VoxelSummary
    is_label: bool
    is_blurred: bool = False  # a label that was interpolated before it was saved
    is_probability: bool = False  # between 0 and 1, and laid out as a mask or a heat map is, not as a scan

    @property
    def is_blank(self) -> bool:
        return self.summary.low == self.summary.high

    @property
    def classes(self) -> tuple[float, ...] | None:
        return None if self.summary.counts is None else tuple(self.summary.counts)


def profile_of(array: np.ndarray) -> Profile:
    profile = _classified(array, summarise(array))
    if profile.is_label or not 0 <= profile.summary.low < profile.summary.high <= 1 + 1e-4:
        return profile
    return profile._replace(is_probability=_is_probability(array, profile.summary))


def _is_probability(array: np.ndarray, summary: VoxelSummary) -> bool:
    """Whether it holds a few votes, or is mostly background around a plateau or a small peak."""
    if summary.counts is not None and len(summary.counts) <= FEW_CLASSES:
        return True
    values = array.ravel(order="K")[:: max(1, array.size // MOST_SAMPLED) | 1] / summary.high
    marked = values[values > 0.1]
    if marked.size < 0.05 * values.size:
        return True
    return bool(marked.size < 0.7 * values.size and np.mean(marked > 0.8) > 0.25)


def _classified(array: np.ndarray, summary: VoxelSummary) -> Profile:
    if summary[:2] == (0, 255) and _is_compressed_mask(array):
        return Profile(summary, False, True)
    if summary.counts is not None and len(summary.counts) <= FEW_CLASSES:
        nearly_whole = all(abs(value - round(value)) < 0.06 for value in summary.counts)  # a scale factor leaves errors
        return Profile(summary, nearly_whole)
    if array.ndim < 2:
        return Profile(summary, False)
    along = int(np.argmax(array.shape))
    thinning = max(1, round((array.size / MOST_SAMPLED) ** (1 / max(array.ndim - 1, 1))))
    lines = np.moveaxis(array, along, 0)[(slice(None), *[slice(None, None, thinning)] * (array.ndim - 1))]
    lines = np.ascontiguousarray(lines)  # the passes below are slow on a thinned view
    marked = lines[:-1] != 0
    here, beside = lines[:-1][marked], lines[1:][marked]
    if not here.size:
        return Profile(summary, False)
    flat, whole = (np.count_nonzero(here == other) / here.size for other in (beside, np.round(here)))
    if whole < 1:
        return Profile(summary, False, whole > 0.3 and flat > 0.3)
    if flat < 0.6:
        return Profile(summary, False)
    # Where an image changes, it mostly goes to the next value; a label jumps between classes.
    levels, edges = np.unique(lines), here != beside
    jumps = np.abs(np.searchsorted(levels, here[edges]) - np.searchsorted(levels, beside[edges]))
    return Profile(summary, bool(np.mean(jumps == 1) < 0.6) if edges.any() else True)


def _is_compressed_mask(array: np.ndarray) -> bool:
    """Whether it is a mask saved as JPEG, which leaves values close to black and white, and next to none between."""
    values = array.ravel(order="K")[:: max(1, array.size // MOST_SAMPLED) | 1]
    is_ringed = ((values > 0) & (values < 32)).any() and ((values > 223) & (values < 255)).any()
    return bool(
        is_ringed and np.mean((values > 64) & (values < 192)) < 0.002 and np.mean((values < 13) | (values > 242)) > 0.9
    )


def voxels_of(source: Source) -> np.ndarray | None:
    """The voxels of a source, where it has any. Raises ``Unreadable`` for a damaged file."""
    if source.reader is not None:
        return np.asarray(source.reader.voxels(source.given, narrow=True))
    if source.given is None or source.header.format == "spec":
        return None
    array = as_numpy(source.given)
    return array if array.dtype.kind in "biuf" else None


def stated_classes(source: Source) -> tuple[float, ...] | None:
    spec = spec_of(source.given)
    return tuple(sorted(map(float, spec.classes))) if spec and spec.classes is not None else None
