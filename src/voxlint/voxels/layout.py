"""An image's axes, as a step has them and as a field has them."""

from __future__ import annotations

import numpy as np

from voxlint.model.size import typical
from voxlint.model.value import Value


def size_of(value: Value) -> tuple[int, ...]:
    """The typical size on three spatial axes."""
    return (*map(typical, value.spatial), 1, 1)[:3]


def canonical(array: np.ndarray, channel: int | None) -> np.ndarray:
    """A view with channels first and three spatial axes."""
    array = array[None] if channel is None else np.moveaxis(array, channel, 0)
    return array[(..., *[None] * (4 - array.ndim))]


def laid_out(array: np.ndarray, value: Value) -> np.ndarray:
    """A canonical array with the axes of ``value`` again."""
    array = array.reshape(array.shape[: 1 + len(value.spatial)])
    return array[0] if value.channel is None else np.moveaxis(array, 0, value.channel)
