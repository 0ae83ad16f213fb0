"""The field of an image as it is loaded from its file."""

from __future__ import annotations

from math import inf

import numpy as np

from voxlint.model import affine as maps
from voxlint.model.size import origin_of
from voxlint.model.value import Value
from voxlint.readers.case_voxels import CaseVoxels
from voxlint.voxels.fields import Field, Held, Moved
from voxlint.voxels.layout import canonical, size_of


def stored_field(voxels: CaseVoxels, value: Value) -> Field | None:
    """The voxels of the value's file, on the value's grid; ``None`` where they cannot be read or do not fit it."""
    source = value.source
    assert source is not None
    array, summary = voxels.array(source), voxels.summary(source)
    if array is None or summary is None or origin_of(value.shape) or value.grid.place is None:
        return None
    if array.dtype.kind not in "biuf" or value.dtype == "bfloat16":
        return None
    stated = source.header.channel_dim
    axes = [None] if array.ndim == len(source.size) else [(stated or 0) % array.ndim, array.ndim - 1, 0]
    fits = [a for a in axes if a is None or array.shape[:a] + array.shape[a + 1 :] == source.size]
    if not fits or len(source.size) > 3:
        return None
    stored = canonical(array, fits[0])
    if len(stored) != value.usual_channels:
        return None
    stored = _in_planes(stored)
    field = Held(lambda _: stored, value.dtype, source.step)
    if len(stored) == 1:
        field.bounds = np.array([summary[:2]]).astype(value.dtype)
    if value.grid.place == maps.IDENTITY:
        return field
    return Moved(field, source.step, size_of(value), value.grid.place)


def _in_planes(array: np.ndarray) -> np.ndarray:
    """The array with each channel in one piece. NumPy is slow on interleaved ones, as those of a colour picture."""
    order = sorted(range(4), key=lambda axis: -abs(array.strides[axis]) if array.shape[axis] > 1 else -inf)
    if order[-1] != 0:
        return array
    order = [0, *order[:-1]]
    return np.stack(list(array.transpose(order))).transpose(np.argsort(order))
