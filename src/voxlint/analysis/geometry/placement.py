"""Whether voxel i of one array shows the same place as voxel i of another."""

from __future__ import annotations

from functools import lru_cache
from itertools import permutations, product
from typing import Literal

import numpy as np

from voxlint.model import affine as maps
from voxlint.model.affine import IDENTITY, Affine
from voxlint.model.names import KeyRoles
from voxlint.model.size import UNSURE, origin_of, typical
from voxlint.model.value import Source, Value, axis_move

TOLERANCE = 1.25  # voxels
LEAST_OVERLAP = 0.1  # of the smaller of two files; slabs that cross each other share more

# "view" is the same field of view at another size; "centre" the same centre and spacing at another size.
Relation = Literal["same", "view", "centre", "apart", "unknown"]


def relation(roles: KeyRoles, first: Value, second: Value) -> Relation:
    mine, theirs = first.grid, second.grid
    if not (first.is_image and second.is_image) or mine.place is None or theirs.place is None:
        return "unknown"
    old, new = tuple(map(typical, first.spatial)), tuple(map(typical, second.spatial))
    between, back = between_sources(roles, first.source, second.source), maps.inverse(mine.place)  # type: ignore[arg-type]
    if len(old) != len(new) or between is None or back is None:
        return "unknown"
    if set(mine.draws) != set(theirs.draws) or mine.warps != theirs.warps:
        return "apart"
    if first.spatial != second.spatial and origin_of(first.spatial + second.spatial) & UNSURE:
        return "unknown"
    assert first.source and second.source
    if between is not IDENTITY and are_twins(roles, first.source, second.source):
        is_mended = maps.maps_agree(mine.affine, theirs.affine, new)  # as by a step that copies the affine
        return _relation(maps.compose(back, theirs.place), old, new) if is_mended else "apart"
    if between is not IDENTITY and lie_elsewhere(roles, first.source, second.source):
        return "apart"
    return _relation(maps.compose(back, maps.compose(between, theirs.place)), old, new)


def _relation(actual: Affine, old: tuple[int, ...], new: tuple[int, ...]) -> Relation:
    if old == new:
        return "same" if _close(actual, IDENTITY, new) else "apart"
    if _close(actual, maps.stretching(old, new), new):
        return "view"
    return "centre" if _close(actual, maps.about_centres(IDENTITY, old, new), new) else "apart"


def _close(actual: Affine, ideal: Affine, size: tuple[int, ...]) -> bool:
    """Whether two maps agree at every corner, to about a voxel of the coarser grid."""
    limits = [TOLERANCE * max(1.0, abs(ideal[5 * axis])) for axis in range(min(len(size), 3))]
    for corner in product(*[(0, n - 1) for n in size[:3]]):
        if any(
            abs(a - b) > limit for a, b, limit in zip(maps.apply(actual, corner), maps.apply(ideal, corner), limits)
        ):
            return False
    return True


def share_a_grid(first: Source, second: Source) -> bool:
    a, b = first.header, second.header
    return first.size == second.size and a.affine == b.affine and a.transposed == b.transposed and a.space == b.space


def between_sources(roles: KeyRoles, first: Source, second: Source) -> Affine | None:
    """The map from an index of the second source to the index of the first that shows the same place."""
    if share_a_grid(first, second):
        return IDENTITY
    if len(first.size) != len(second.size):
        ones = [[n for n in source.size if n > 1] for source in (first, second)]
        return IDENTITY if ones[0] == ones[1] else None
    if _headers_hold(roles, first, second):
        return _by_headers(first, second)
    formats = {first.header.format, second.header.format}
    if "memory" in formats and len(formats) > 1 and sorted(first.size) != sorted(second.size):
        return None  # a table beside a file is not on its grid
    size, axes = second.size, list(range(len(second.size)))
    if order := swapped_axes(first, second):
        axes = list(order)
    elif first.header.transposed != second.header.transposed and not (first.header.located or second.header.located):
        axes = [1, 0] if len(size) == 2 and (first.size != size or size[0] == size[1]) else axes
    swap = maps.inverse(axis_move(axes)) or IDENTITY
    return maps.compose(maps.stretching(first.size, [size[axis] for axis in axes]), swap)


def _headers_hold(roles: KeyRoles, first: Source, second: Source) -> bool:
    """Whether both headers can be believed on where one file lies in the other."""
    if not (first.header.located and second.header.located) or swapped_axes(first, second):
        return False
    is_scan = not roles.is_label_map(second.key)
    return not (header_is_blank(roles, first, second) or (is_scan and header_is_blank(roles, second, first)))


def swapped_axes(first: Source, second: Source) -> tuple[int, ...] | None:
    """The order of the second's axes that gives the first's size, where no header accounts for the difference."""
    if first.size == second.size or sorted(first.size) != sorted(second.size):
        return None
    if first.header.located and second.header.located:
        between = _by_headers(first, second)
        if between is None or _covers(between, first, second):
            return None
        # Slabs in other planes have such sizes too, but then their headers differ.
        if maps.axcodes(first.header.affine) != maps.axcodes(second.header.affine) and not is_blank(
            second.header.affine
        ):
            return None
    orders = reversed(list(permutations(range(len(first.size)))))  # a reversal first, as between ITK and NumPy
    return next(order for order in orders if tuple(second.size[axis] for axis in order) == first.size)


def are_twins(roles: KeyRoles, image: Source, other: Source) -> bool:
    """Whether an image and its label were saved voxel for voxel, although the header of one says otherwise."""
    if image.size != other.size or not _headers_hold(roles, image, other):
        return False
    between = _by_headers(image, other)
    if between is None or not roles.is_label_map(other.key) or _covers(between, image, other):
        return False
    shares_origin = max(map(abs, between[3::4])) < TOLERANCE
    return shares_origin or header_is_blank(roles, other, image) or lie_elsewhere(roles, image, other)


def lie_elsewhere(roles: KeyRoles, first: Source, second: Source) -> bool:
    """Whether the headers of two files leave them next to nothing in common."""
    if len(first.size) != len(second.size) or not _headers_hold(roles, first, second):
        return False
    between = _by_headers(first, second)
    back = between and maps.inverse(between)
    if between is None or back is None:
        return False
    inside = max(_share_inside(between, second.size, first.size), _share_inside(back, first.size, second.size))
    is_its_label = first.size == second.size and roles.is_label_map(second.key)
    return inside < (0.5 if is_its_label else LEAST_OVERLAP)


@lru_cache(maxsize=16)
def _share_inside(move: Affine, size: tuple[int, ...], box: tuple[int, ...]) -> float:
    """The share of a grid of ``size`` that ``move`` takes into a grid of size ``box``."""
    size, box = (*size, 1)[:3], (*box, 1)[:3]
    points = (np.indices((6, 6, 6)).reshape(3, -1).T + 0.5) / 6 * size - 0.5
    matrix = np.reshape(move, (3, 4))
    moved = points @ matrix[:, :3].T + matrix[:, 3]
    return float(((moved > -TOLERANCE) & (moved < np.add(box, TOLERANCE - 1))).all(axis=1).mean())


def _by_headers(first: Source, second: Source) -> Affine | None:
    rank, theirs = len(first.size), second.header.affine
    if (first.header.space == "LPS") != (second.header.space == "LPS"):
        theirs = maps.compose(maps.scaling((-1.0, -1.0, 1.0)), theirs)
    back = maps.inverse(first.header.affine if rank > 2 else _in_plane(first.header.affine))
    return back and maps.compose(back, theirs if rank > 2 else _in_plane(theirs))


def _in_plane(affine: Affine) -> Affine:
    return affine if maps.inverse(affine) else maps.flattened(affine, 2)


def header_is_blank(roles: KeyRoles, image: Source, other: Source) -> bool:
    """Whether ``other`` was saved voxel for voxel with ``image`` but without its geometry, as scripts often do."""
    if image.size != other.size or not is_blank(other.header.affine):
        return False
    between = _by_headers(image, other)
    if between is None:
        return True
    shift = between[3::4]
    only_shifted = all(abs(a - b) < 1e-4 for i, (a, b) in enumerate(zip(between, IDENTITY)) if i % 4 != 3)
    if only_shifted and not roles.is_label_map(other.key) and all(abs(by) < n / 8 for by, n in zip(shift, image.size)):
        return False  # two scans of one session, of which one happens to start at the origin
    return not _covers(between, image, other)


def is_blank(affine: Affine) -> bool:
    return all(entry in (0, 1, -1) for entry in affine) and not any(affine[3::4])


def _covers(between: Affine, image: Source, other: Source) -> bool:
    """Whether both show one field of view."""
    corners = [maps.apply(between, corner) for corner in product(*[(0, n - 1) for n in other.size[:3]])]
    return all(
        abs(min(ends)) <= TOLERANCE and abs(max(ends) - n + 1) <= TOLERANCE
        for ends, n in zip(zip(*corners), image.size)
    )
