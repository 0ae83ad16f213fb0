"""Tells whether a saved prediction lies on a scan, and if not, why."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations, product
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from voxlint.model.size import show
from voxlint.source.rehearsal.predictions.images import MOST_SAMPLED, Image, box_around
from voxlint.source.rehearsal.predictions.writes import Prediction

MOST_MISSED = 0.3  # the share of a mask that may lie outside its target, where it is placed rightly
MOST_OUTSIDE = 0.15  # the share of it that may lie outside the box around its target


class Misplacement(NamedTuple):
    why: str  # a variant of ``misplaced-prediction``
    shown: tuple[str, ...] = ()  # what its message quotes

    @property
    def is_of_grid(self) -> bool:
        return self.why in ("not undone", "other shape", "swapped", "no affine", "other affine")

    @property
    def is_of_geometry(self) -> bool:
        return self.is_of_grid or self.why in ("mirrored", "elsewhere")


def misplacement(saved: Image, scan: Image, label: Image | None, prediction: Prediction) -> Misplacement | None:
    """An array may have its axes in either order, since readers differ in that."""
    faults = [_misplacement(saved, scan, label, prediction)]
    if saved.is_array and faults[0]:
        faults.append(_misplacement(saved.transposed(), scan, label, prediction))
    return min(faults, key=lambda fault: (fault is not None, bool(fault and fault.is_of_grid)))


def _misplacement(saved: Image, scan: Image, label: Image | None, prediction: Prediction) -> Misplacement | None:
    if saved.space != scan.space:
        why = "not undone" if saved.space == prediction.space else "other shape"
        if sorted(saved.space) == sorted(scan.space):
            why = "swapped"
        return Misplacement(why, (show(saved.space), show(scan.space)))
    if saved.affine is not None and not on_one_grid(saved, scan):
        if np.allclose(np.abs(saved.affine), np.eye(4)):
            return Misplacement("no affine")
        return Misplacement("other affine", (_first_difference(saved.affine, scan.affine),))
    if _is_one_hot(saved):
        return Misplacement("one-hot", (str(saved.voxels.shape[-1]),))
    if not saved.voxels.any():
        return None if prediction.is_empty else Misplacement("empty")
    if saved.voxels.shape[-1] > 1 and saved.affine is not None:
        return None
    move = _better_placement(saved.mask(), scan, label)
    return Misplacement("mirrored", (move,)) if move else None


def lies_outside(saved: Image, wanted: np.ndarray, prediction: Prediction) -> bool:
    """Whether much of a mask lies outside the box around the right one. Filling holes or dropping islands does not.

    The box is widened by a voxel of the network's grid. A mask of the background is not judged.
    """
    if saved.space != wanted.shape or (saved.voxels.shape[-1] > 1 and saved.affine is not None) or not wanted.any():
        return False
    mask = saved.mask()
    if not mask.any() or _is_background(mask, wanted):
        return False
    margin = ceil(max(max(wanted.shape) / max(prediction.space), min(wanted.shape) / min(prediction.space)))
    return bool(mask[box_around(wanted, margin)].sum() < (1 - MOST_OUTSIDE) * mask.sum())


def _is_background(mask: np.ndarray, wanted: np.ndarray) -> bool:
    """Whether the right mask is the hole in it. It may fill only the box that was cropped."""
    box, size = box_around(mask), wanted.sum()
    is_around = wanted[box].sum() > 0.95 * size and (mask | wanted)[box].mean() > 0.95
    return bool(is_around and (mask & wanted).sum() < 0.5 * size)


def is_stretched(saved: Image, scan: Image, label: Image | None, space: tuple[int, ...], affine: np.ndarray) -> bool:
    """Whether a mask fits clearly better once it is put back into the box that the network's grid takes in the scan."""
    if scan.affine is None or saved.space != scan.space or len(space) != len(scan.space):
        return False
    corners = (np.linalg.pinv(scan.affine) @ affine @ _corners(space, 0.5).T)[: len(space)] + 0.5
    is_whole = np.allclose(corners.min(1), 0, atol=1) and np.allclose(corners.max(1), scan.space, atol=1)
    if is_whole or np.ptp(corners, axis=1).min() == 0:
        return False
    mask = returned = saved.mask()
    for axis, (size, sides) in enumerate(zip(scan.space, corners)):
        source = np.floor((np.arange(size) + 0.5 - sides.min()) * size / np.ptp(sides)).astype(int)
        returned = returned.take(source, axis, mode="clip")
        np.moveaxis(returned, axis, 0)[(source < 0) | (source >= size)] = False

    def missed(tried: np.ndarray) -> float:
        wanted = _wanted(tried, scan, label)
        return float(1 - 2 * (tried & wanted).sum() / max(tried.sum() + wanted.sum(), 1))

    as_saved, as_returned = missed(mask), missed(returned)
    return as_returned < MOST_MISSED < as_saved and as_saved > 2 * as_returned


def on_one_grid(first: Image, second: Image) -> bool:
    """Whether they have one size, and corners within half a voxel of each other where both have an affine."""
    if first.space != second.space or first.affine is None or second.affine is None:
        return first.space == second.space
    rank = len(first.space)
    apart = np.linalg.norm((first.affine - second.affine)[:rank] @ _corners(first.space).T, axis=0).max()
    return bool(apart < 0.5 * np.linalg.norm(second.affine[:3, :rank], axis=0).min())


def _first_difference(first: Any, second: Any) -> str:
    """What two affines differ in."""
    spacings = [np.linalg.norm(affine[:3, :3], axis=0) for affine in (first, second)]
    if not np.allclose(spacings[0], spacings[1], rtol=1e-3):
        return "spacing"
    return "origin" if np.allclose(first[:3, :3], second[:3, :3], atol=1e-3) else "direction"


def _corners(space: tuple[int, ...], beyond: float = 0) -> np.ndarray:
    """The places of a grid's outermost voxels, as rows that an affine takes."""
    corners = product(*((-beyond, size - 1 + beyond) for size in space))
    return np.array([(*corner, *(0,) * (3 - len(space)), 1) for corner in corners])


def _is_one_hot(saved: Image) -> bool:
    voxels = saved.voxels
    if saved.affine is None or voxels.shape[-1] == 1:
        return False
    return bool(((voxels == 0) | (voxels == 1)).all() and (voxels.sum(-1) == 1).all())


def _better_placement(mask: np.ndarray, scan: Image, label: Image | None) -> str | None:
    """The mirroring or swap of axes that lays the mask clearly better on its label, or on the scan's bright parts."""
    places = np.argwhere(mask)
    places = places[:: max(len(places) // (MOST_SAMPLED // 10), 1)]
    if not len(places):
        return None
    wanted = _wanted(mask, scan, label)
    misses = {move: 1 - wanted[tuple(moved.T)].mean() for move, moved in _placements(places, scan.space)}
    best = min(misses, key=lambda move: round(misses[move], 2))
    return best if misses[best] < MOST_MISSED and misses[""] > 2 * misses[best] + 0.05 else None


def _wanted(mask: np.ndarray, scan: Image, label: Image | None) -> np.ndarray:
    """Where a mask should lie: on the label, or else on as many of the scan's brightest voxels."""
    if label is not None and label.space == scan.space:
        return np.asarray(label.voxels.any(-1))
    first = scan._replace(voxels=scan.voxels[..., :1])
    return first.voxels[..., 0] >= np.quantile(first.sample, 1 - mask.mean())


def _placements(places: np.ndarray, space: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray]]:
    """Each way to mirror and swap axes that keeps the shape, in words and applied to the places of voxels."""
    axes = tuple(range(len(space)))
    for order in (order for order in permutations(axes) if tuple(space[axis] for axis in order) == space):
        for flips in sorted(product((False, True), repeat=len(space)), key=sum):
            moved = np.where(flips, np.array(space) - 1 - places[:, order], places[:, order])
            words = [f"its axes are put in the order {order}"] if order != axes else []
            if mirrored := [str(axis) for axis in axes if flips[axis]]:
                words.append(f"it is mirrored along {'axis' if len(mirrored) == 1 else 'axes'} {', '.join(mirrored)}")
            yield " and ".join(words), moved
