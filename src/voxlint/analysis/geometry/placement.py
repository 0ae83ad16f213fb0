"""Whether voxel i of one array shows the same place as voxel i of another."""

from __future__ import annotations

from itertools import product
from typing import Literal

from voxlint.model import affine as maps
from voxlint.model.affine import IDENTITY, Affine
from voxlint.model.names import KeyRoles
from voxlint.model.size import UNSURE, origin_of, typical
from voxlint.model.value import Source, Value, axis_move

TOLERANCE = 1.25  # voxels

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
    actual = maps.compose(back, maps.compose(between, theirs.place))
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
    if first.header.located and second.header.located and not header_is_blank(roles, first, second):
        return _by_headers(first, second)
    formats = {first.header.format, second.header.format}
    if "memory" in formats and len(formats) > 1 and sorted(first.size) != sorted(second.size):
        return None  # a table beside a file is not on its grid
    size, axes = second.size, list(range(len(second.size)))
    if first.size != size and sorted(first.size) == sorted(size):
        axes = axes[::-1] if first.size == size[::-1] else [size.index(n) for n in first.size]
    elif first.header.transposed != second.header.transposed and not (first.header.located or second.header.located):
        axes = [1, 0] if len(size) == 2 and (first.size != size or size[0] == size[1]) else axes
    if len(set(axes)) < len(axes):
        return None
    swap = maps.inverse(axis_move(axes)) or IDENTITY
    return maps.compose(maps.stretching(first.size, [size[axis] for axis in axes]), swap)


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
    affine = other.header.affine
    if image.size != other.size or not all(entry in (0, 1, -1) for entry in affine) or any(affine[3::4]):
        return False
    between = _by_headers(image, other)
    if between is None:
        return True
    shift = between[3::4]
    only_shifted = all(abs(a - b) < 1e-4 for i, (a, b) in enumerate(zip(between, IDENTITY)) if i % 4 != 3)
    if only_shifted and not roles.is_label_map(other.key) and all(abs(by) < n / 8 for by, n in zip(shift, image.size)):
        return False  # two scans of one session, of which one happens to start at the origin
    corners = [maps.apply(between, corner) for corner in product(*[(0, n - 1) for n in other.size[:3]])]
    covers = all(
        abs(min(ends)) <= TOLERANCE and abs(max(ends) - n + 1) <= TOLERANCE
        for ends, n in zip(zip(*corners), image.size)
    )
    return not covers
