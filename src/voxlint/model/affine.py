"""3D affine maps as tuples of twelve floats, row by row: for one small matrix, Python is faster than NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from math import cos, hypot, sin
from operator import sub
from typing import TypeAlias

import numpy as np

Affine: TypeAlias = tuple[float, ...]

IDENTITY: Affine = (1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0)


def from_matrix(matrix: object) -> Affine:
    """The map from a homogeneous matrix of any rank, cut or filled to three axes as MONAI's ``to_affine_nd`` does."""
    given = np.asarray(matrix, dtype=float)
    rank = min(len(given) - 1, 3)
    full = np.eye(3, 4)
    full[:rank, :rank] = given[:rank, :rank]
    full[:rank, 3] = given[:rank, -1]
    return tuple(full.ravel().tolist())


def to_matrix(affine: Affine) -> np.ndarray:
    return np.array([*affine, 0.0, 0.0, 0.0, 1.0]).reshape(4, 4)


def flattened(affine: Affine, rank: int) -> Affine:
    """The part of the map that MONAI uses on data with ``rank`` spatial axes."""
    if rank >= 3:
        return affine
    if rank == 2:
        return (affine[0], affine[1], 0.0, affine[3], affine[4], affine[5], 0.0, affine[7], *IDENTITY[8:])
    return (affine[0], *IDENTITY[1:])


def compose(outer: Affine, inner: Affine) -> Affine:
    """The product ``outer @ inner``."""
    if outer is IDENTITY:
        return inner
    if inner is IDENTITY:
        return outer
    a, b, c, d, e, f, g, h, i, j, k, m = outer
    n, o, p, q, r, s, t, u, v, w, x, y = inner
    return (
        a * n + b * r + c * v, a * o + b * s + c * w, a * p + b * t + c * x, a * q + b * u + c * y + d,
        e * n + f * r + g * v, e * o + f * s + g * w, e * p + f * t + g * x, e * q + f * u + g * y + h,
        i * n + j * r + k * v, i * o + j * s + k * w, i * p + j * t + k * x, i * q + j * u + k * y + m,
    )  # fmt: skip


def determinant(affine: Affine) -> float:
    a, b, c, _, e, f, g, _, i, j, k, _ = affine
    return a * (f * k - g * j) - b * (e * k - g * i) + c * (e * j - f * i)


def inverse(affine: Affine) -> Affine | None:
    """The inverse, or ``None`` where the map is singular or not finite."""
    det = determinant(affine)
    if not 1e-30 < abs(det) < float("inf"):
        return None
    a, b, c, d, e, f, g, h, i, j, k, m = affine
    rows = (
        ((f * k - g * j) / det, (c * j - b * k) / det, (b * g - c * f) / det),
        ((g * i - e * k) / det, (a * k - c * i) / det, (c * e - a * g) / det),
        ((e * j - f * i) / det, (b * i - a * j) / det, (a * f - b * e) / det),
    )
    return tuple(entry for x, y, z in rows for entry in (x, y, z, -(x * d + y * h + z * m)))


def apply(affine: Affine, point: Sequence[float]) -> tuple[float, float, float]:
    x, y, z = (*point, 0.0, 0.0, 0.0)[:3]
    a, b, c, d, e, f, g, h, i, j, k, m = affine
    return (a * x + b * y + c * z + d, e * x + f * y + g * z + h, i * x + j * y + k * z + m)


def spacing(affine: Affine) -> tuple[float, float, float]:
    a, b, c, _, e, f, g, _, i, j, k, _ = affine
    return (hypot(a, e, i), hypot(b, f, j), hypot(c, g, k))


def maps_agree(first: Affine, second: Affine, size: Sequence[int]) -> bool:
    """Whether two affines put every voxel of a grid in the same place, to about a voxel."""
    x, y, z = (*size, 1, 1)[:3]
    a, b, c, d, e, f, g, h, i, j, k, m = map(abs, map(sub, first, second))
    return hypot(a * x + b * y + c * z + d, e * x + f * y + g * z + h, i * x + j * y + k * z + m) <= max(spacing(first))


def scaling(scales: Sequence[float], offsets: Sequence[float] = ()) -> Affine:
    a, b, c = (*scales, 1.0, 1.0, 1.0)[:3]
    x, y, z = (*offsets, 0.0, 0.0, 0.0)[:3]
    return (a, 0.0, 0.0, x, 0.0, b, 0.0, y, 0.0, 0.0, c, z)


def translation(offsets: Sequence[float]) -> Affine:
    return scaling((), offsets) if any(offsets) else IDENTITY


def stretching(old: Sequence[int], new: Sequence[int], align_corners: bool = False) -> Affine:
    """The map from a grid of size ``new`` to one of size ``old`` with the same field of view."""
    if align_corners:
        return scaling([(o - 1) / (n - 1) if n > 1 else 0.0 for o, n in zip(old, new)])
    scales = [o / max(n, 1) for o, n in zip(old, new)]
    return scaling(scales, [(scale - 1) / 2 for scale in scales])


def reordering(axes: Sequence[int], flipped: Sequence[bool], size: Sequence[int]) -> Affine:
    """The map in which new axis ``i`` runs along old axis ``axes[i]``, backwards where ``flipped[i]``.

    ``size`` is the old size.
    """
    entries = [0.0] * 12
    for new in range(3):
        old = axes[new] if new < len(axes) else new
        if old >= 3:
            continue
        if new < len(flipped) and flipped[new]:
            entries[4 * old + new], entries[4 * old + 3] = -1.0, size[old] - 1.0
        else:
            entries[4 * old + new] = 1.0
    return tuple(entries)


def rotation(angles: Sequence[float], rank: int) -> Affine:
    """The map that turns about x, y and z in that order. In 2D only the first angle counts."""
    turned = IDENTITY
    for (first, second), angle in zip(((0, 1),) if rank == 2 else ((1, 2), (2, 0), (0, 1)), angles):
        entries = list(IDENTITY)
        entries[5 * first] = entries[5 * second] = cos(angle)
        entries[4 * first + second], entries[4 * second + first] = -sin(angle), sin(angle)
        turned = compose(turned, tuple(entries))
    return turned


def about_centres(affine: Affine, old: Sequence[int], new: Sequence[int]) -> Affine:
    """``affine``, acting about the centres of the old and the new grid."""
    to_centre = translation([(1 - n) / 2 for n in new])
    return compose(translation([(n - 1) / 2 for n in old]), compose(affine, to_centre))


def directions(affine: Affine, rank: int = 3) -> tuple[tuple[int, int], ...] | None:
    """For each voxel axis, the nearest world axis and the sign along it; ``None`` where the map is singular."""
    found = []
    for axis in range(rank):
        x, y, z = affine[axis], affine[axis + 4], affine[axis + 8]
        near = 0.95 * hypot(x, y, z)
        if abs(x) > near:
            found.append((0, 1 if x > 0 else -1))
        elif abs(y) > near:
            found.append((1, 1 if y > 0 else -1))
        elif abs(z) > near:
            found.append((2, 1 if z > 0 else -1))
    if len({world for world, _ in found}) == rank:
        return tuple(found)
    if inverse(affine) is None:
        return None
    from nibabel.orientations import io_orientation  # for strongly oblique grids, whose ties it settles

    kept = [*range(rank), 3]
    nearest = io_orientation(to_matrix(affine)[np.ix_(kept, kept)])
    return None if np.isnan(nearest).any() else tuple((int(world), int(sign)) for world, sign in nearest)


def axcodes(affine: Affine, rank: int = 3) -> str:
    found = directions(flattened(affine, rank), min(rank, 3))
    return "".join(("LR", "PA", "IS")[world][sign > 0] for world, sign in found) if found else "?"
