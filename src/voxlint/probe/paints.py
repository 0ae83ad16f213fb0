"""What the stand-ins for user code hold."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from voxlint.engine.stage import Painter, box, marker
from voxlint.model.names import KeyRoles
from voxlint.model.value import Value


def _is_bright(roles: KeyRoles, key: Hashable, value: Value) -> bool:
    return value.is_image and value.dtype != "bool" and roles.stated(key) != "label"


def likeness(roles: KeyRoles, key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    """A label of two classes, or an image that is brighter there; both larger than the marker."""
    inner = as_mask(key, value, shape)
    if _is_bright(roles, key, value):
        return 100 * inner + np.linspace(5, 25, inner.size, dtype=np.float32).reshape(shape)
    return inner + (box(shape, value.channel, (0.5, 0.5, 0.5), 0.1) if value.is_image else 0)


def in_air(roles: KeyRoles, key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    """A likeness in air, as a body lies in a CT scan, for code that cuts at a threshold below 0."""
    painted = likeness(roles, key, value, shape)
    return (
        np.where(as_mask(key, value, shape), painted, np.float32(-1024)) if _is_bright(roles, key, value) else painted
    )


def as_mask(key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    return box(shape, value.channel, (0.52, 0.48, 0.5), 0.3)


def bright_marker(roles: KeyRoles, key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    """The marker, which in an image is bright enough to stand out from the noise that augmentation adds."""
    return marker(key, value, shape) * (100 if _is_bright(roles, key, value) else 1)


def twin_markers(roles: KeyRoles, key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    """The marker's values, in two separate boxes."""
    once = bright_marker(roles, key, value, shape)
    return np.maximum(once, once.max(initial=0) * box(shape, value.channel, (0.8, 0.8, 0.8), 0.1))


def with_classes(classes: Mapping[Hashable, Sequence[float]], otherwise: Painter) -> Painter:
    """A painter of labels in which the lowest class is the background, and the others share the place of the mask."""

    def paint(key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
        if key not in classes:
            return otherwise(key, value, shape)
        background, *others = sorted(classes[key])
        painted, inside = np.full(shape, background, np.float32), as_mask(key, value, shape) > 0
        count = int(inside.sum())
        painted[inside] = np.array(others or [background])[np.arange(count) * max(len(others), 1) // max(count, 1)]
        return painted

    return paint
