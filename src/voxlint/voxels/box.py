"""The box around the voxels that a function selects, found from the outside inwards."""

from __future__ import annotations

from math import prod

import numpy as np

from voxlint.voxels.fields import Doubt, Field, Index, Region, in_any_channel, mesh, spread_over

MOST_AT_ONCE = 1 << 21  # voxels
FLAT = 0.05  # of the range of an image


def boxes_of(selected: Field) -> list[Region]:
    """The box of what is true; or two that differ, where the field's doubt reaches an edge."""
    leans = (-1, 1) if selected.doubt & (Doubt.ROUNDING | Doubt.STATISTICS) else (0,)
    first, *others = [_box(selected, lean) for lean in leans]
    return [first, *(other for other in others if other != first)]


def _box(selected: Field, lean: int) -> Region:
    box = selected.region(in_any_channel, lean)
    if all(start < end for start, end in box) and prod(end - start for start, end in box) <= MOST_AT_ONCE >> 4:
        return _shrunk(box, in_any_channel(selected.at(mesh(box), lean)))
    for rank, axis in enumerate(sorted(range(3), key=lambda axis: box[axis][0] - box[axis][1])):
        if rank and box[axis][1] - box[axis][0] <= 1:
            continue
        for side in (0, 1):
            if not _close_in(selected, box, axis, side, lean):
                return [(0, 0)] * 3
    return box


def _shrunk(box: Region, held: np.ndarray) -> Region:
    found = [np.flatnonzero(held.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3)]
    if not len(found[0]):
        return [(0, 0)] * 3
    return [(start + int(planes[0]), start + int(planes[-1]) + 1) for (start, _), planes in zip(box, found)]


def _close_in(selected: Field, box: Region, axis: int, side: int, lean: int) -> bool:
    """Move one face of the box up to the first voxel that is selected. False where there is none."""
    thickness, outermost = 2, (box[axis][1] - 1, box[axis][1]) if side else (box[axis][0], box[axis][0] + 1)
    is_at_edge = box[axis][side] == side * selected.size[axis] and all(start < end for start, end in box)
    if is_at_edge and selected.at(spread_over([*box[:axis], outermost, *box[axis + 1 :]], 64), lean).any():
        return True
    while all(start < end for start, end in box):
        start, end = box[axis]
        first, last = (max(end - thickness, start), end) if side else (start, min(start + thickness, end))
        slab: Index = mesh([*box[:axis], (first, last), *box[axis + 1 :]])
        held = selected.at(slab, lean).any(axis=tuple({0, 1, 2, 3} - {axis + 1}))
        planes = np.flatnonzero(held)
        if len(planes):
            box[axis] = (start, first + int(planes[-1]) + 1) if side else (first + int(planes[0]), end)
            return True
        box[axis] = (start, first) if side else (last, end)
        if 2 * prod(each.size for each in slab) <= MOST_AT_ONCE:
            thickness *= 2
    return False


def flat_border(field: Field) -> float | None:
    """The value of two opposite faces of the image, where they show only a background."""
    width = float(np.ptp(field.sample.astype(np.float32)))
    for axis, n in enumerate(field.size):
        lists = [np.arange(0, size, size // 64 + 1) for size in field.size]
        lists[axis] = np.array([0, n - 1])
        low, usual, high = np.quantile(field.at(np.ix_(*lists)).astype(np.float32), (0.02, 0.5, 0.98))
        if n > 2 and high - low < FLAT * width:
            return float(usual)
    return None
