"""One array of a load, described by MONAI's own ``get_data`` from a stand-in; and how a list of them is stacked."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, TypeVar

import numpy as np
from monai.data import ImageReader
from numpy.typing import DTypeLike

from voxlint.model.affine import IDENTITY, from_matrix
from voxlint.model.header import Header, Unreadable
from voxlint.model.privacy import private
from voxlint.readers.limits import require_possible, sizes

Meta = dict[str, Any]  # the metadata of a reader or of a library
Original = TypeVar("Original")

_APART = "load each file under a key of its own, bring them onto one grid with ResampleToMatchd, and then join them"
_SLICES = "if they are the slices of one series, give its folder in place of the list"


class Part(NamedTuple):
    """One array of a load, without its voxels."""

    path: str
    header: Header
    meta: Meta  # as the reader gives it; empty where only the header was parsed
    stored: np.dtype | None = None  # keeps the byte order and fields that the header's dtype leaves out


def hollow(path: str, shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """An array of any size that takes no memory."""
    require_possible(path, shape)
    return np.broadcast_to(np.zeros((), dtype), tuple(shape))


def altered(original: Original, **fields: object) -> Original:
    """A shallow copy with some attributes replaced. Readers remember their last files, so none is used directly."""
    changed = copy(original)
    vars(changed).update(fields)
    return changed


def cpu_copy(reader: ImageReader) -> ImageReader:
    """A copy that neither uses a GPU nor registers a GPU decoder with pydicom."""
    return altered(reader, to_gpu=False, _setup_done=True)


def part_of(path: str, data: tuple[np.ndarray, Meta], format: str, transposed: bool = False) -> Part:
    """Describe what a reader's ``get_data`` returned."""
    array, meta = data
    channel = meta.get("original_channel_dim")
    header = Header(
        shape=tuple(map(int, array.shape)),
        dtype=array.dtype.name,
        affine=from_matrix(meta["affine"]) if "affine" in meta else IDENTITY,
        channel_dim=None if channel is None or channel == "no_channel" or channel != channel else int(channel),
        format=format,
        located="affine" in meta and not transposed and format not in ("png", "jpeg", "bmp", "tiff"),
        transposed=transposed,
        space=str(meta.get("space", "RAS")),
    )
    return Part(path, header, meta, array.dtype)


def stacked(parts: Sequence[Part]) -> Part:
    """The parts joined as MONAI does: along their channel axis or a new first one, with the first one's metadata."""
    first = parts[0]
    if len(parts) == 1:
        return first
    shape, axis = first.header.shape, first.header.channel_dim
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise Unreadable(first.path, f"has {len(shape)} axes, so there is no channel_dim={axis} to join its list along")
    for part in parts[1:]:
        _require_stackable(first, part)
    dtype = first.header.dtype
    if any(part.header.dtype != dtype for part in parts):
        dtype = np.result_type(*(part.header.dtype for part in parts)).name
    if axis is None:
        header = first.header._replace(shape=(len(parts), *shape), dtype=dtype, channel_dim=0)
        return Part(first.path, header, first.meta and {**first.meta, "original_channel_dim": 0})
    joined = list(shape)
    joined[axis] = sum(part.header.shape[axis] for part in parts)  # type: ignore[misc]
    return Part(first.path, first.header._replace(shape=tuple(joined), dtype=dtype), first.meta)


def _require_stackable(first: Part, other: Part) -> None:
    ours, theirs, axis = list(first.header.shape), list(other.header.shape), first.header.channel_dim
    if axis is not None and len(ours) == len(theirs):
        del ours[axis], theirs[axis]
    partner = "its first array" if other.path == first.path else private(first.path, "the first of its list")
    if ours != theirs or not np.array_equal(first.meta.get("spatial_shape", 0), other.meta.get("spatial_shape", 0)):
        shapes = private(f", {sizes(other.header.shape)} against {sizes(first.header.shape)}")
        raise Unreadable(
            other.path, f"cannot be stacked as a channel with {partner}: the sizes differ{shapes}", fix=_APART
        )
    if not all(a == b or abs(a - b) <= 1e-8 + 1e-5 * abs(a) for a, b in zip(first.header.affine, other.header.affine)):
        are_slices = first.header.format == "dicom" and sum(length != 1 for length in ours) < 3
        fix = f"{_SLICES}; if not, {_APART}" if are_slices else _APART
        raise Unreadable(other.path, f"cannot be stacked as a channel with {partner}: their affines differ", fix=fix)
