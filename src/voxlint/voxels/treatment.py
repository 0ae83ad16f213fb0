"""What a step that is no function of values does to them, learnt once from made-up images."""

from __future__ import annotations

from enum import Enum, auto
from math import prod

import numpy as np

from voxlint.voxels.fields import Run
from voxlint.voxels.mapped import MapFailed

_FLAT = (-1000, 3, 3000)  # beyond the usual windows


class Treatment(Enum):
    COPIES = auto()  # it moves values, or pads them with zeros
    AVERAGES = auto()  # it smooths or interpolates
    OTHER = auto()


def treatment(run: Run, shape: tuple[int, ...], dtype: np.dtype) -> Treatment:
    """Tell whether a step copies values or averages them. ``shape`` has channels and three spatial axes."""
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    flat = np.clip(_FLAT, limits.min, limits.max) if limits else np.array(_FLAT)
    values = np.unique([0, *flat, *range(32)]).astype(dtype)
    try:
        made = run([np.random.default_rng(0).choice(values, prod(shape)).reshape(shape)])
        if len(made) != shape[0] or made.min() < values[0] - 1e-2 or made.max() > values[-1] + 1e-2:
            return Treatment.OTHER
        if np.array_equal(np.unique(made), np.unique(values)):
            return Treatment.COPIES
        stays = (np.isclose(run([np.full(shape, value, dtype)]), value, 0.02).mean() > 0.05 for value in flat)
        return Treatment.AVERAGES if all(stays) else Treatment.OTHER
    except MapFailed:
        return Treatment.OTHER
