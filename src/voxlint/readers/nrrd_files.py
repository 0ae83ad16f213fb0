"""``NrrdReader``: NRRD, with its data attached or beside it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import nrrd
import numpy as np
from monai.data import NrrdReader
from nrrd.reader import _determine_datatype

from voxlint.model.header import Unreadable
from voxlint.readers.errors import NeedsLoading
from voxlint.readers.inflate import inflate_into
from voxlint.readers.limits import claimed_bytes, require_gzip_room, require_room
from voxlint.readers.parts import Meta, Part, hollow, part_of

_SKIPS = ("line skip", "lineskip", "byte skip", "byteskip")


class _NrrdHeader(NamedTuple):
    fields: Meta
    stored: str  # the file that holds the voxels
    start: int


def open_file(reader: NrrdReader, path: str) -> _NrrdHeader:
    with open(path, "rb") as file:
        fields = nrrd.read_header(file)
        start = file.tell()
    for name in ("dimension", "type", "encoding", "sizes"):
        if name not in fields:
            raise Unreadable(path, f"has a wrong header: it lacks the field '{name}'")
    if fields["dimension"] != len(fields["sizes"]):
        raise Unreadable(path, "has a wrong header: its 'sizes' do not match its 'dimension'")
    stored = path
    if detached := fields.get("datafile", fields.get("data file")):
        stored, start = os.path.join(os.path.dirname(path), detached), 0
    unusual = reader.kwargs or reader.index_order not in ("F", "C") or any(map(fields.get, _SKIPS))
    if unusual or not _looks_whole(fields, stored, start):
        raise NeedsLoading
    return _NrrdHeader(fields, stored, start)


def describe(reader: NrrdReader, path: str, opened: _NrrdHeader) -> list[Part]:
    fields = opened.fields
    for name in ("space directions", "space origin"):
        if name not in fields:
            raise Unreadable(path, f"lacks the field '{name}', on which MONAI's NrrdReader fails: try ITKReader")
    shape = fields["sizes"][:: 1 if reader.index_order == "F" else -1]
    array = SimpleNamespace(astype=lambda dtype: hollow(path, shape, np.dtype(dtype)))
    try:
        return [part_of(path, reader.get_data(SimpleNamespace(array=array, header=fields)), "nrrd")]
    except ValueError:
        directions = np.shape(fields["space directions"])
        if directions[0] == directions[-1]:
            raise
        axes = f"{directions[0]} axes in a space of {directions[-1]}"
        raise Unreadable(path, f"has {axes}, on which MONAI's NrrdReader fails: try ITKReader") from None


def voxels(reader: NrrdReader, paths: list[str], opened: Sequence[_NrrdHeader], narrow: bool) -> np.ndarray | None:
    if len(opened) != 1:
        return None
    fields, stored, start = opened[0]
    shape, dtype = fields["sizes"][::-1], _determine_datatype(fields)
    if fields["encoding"] == "raw":
        array = np.fromfile(stored, dtype, offset=start).reshape(shape)
    else:
        array = np.empty(shape, dtype)
        require_room(stored, shape[::-1], dtype.itemsize, inflate_into(array, stored, start))
    array = array.T if reader.index_order == "F" else array
    return array if narrow and np.can_cast(dtype, reader.dtype) else array.astype(reader.dtype, copy=False)


def _looks_whole(fields: Meta, stored: str, start: int) -> bool:
    """Whether there are exactly as many voxels as the header says, as pynrrd wants. Raises if surely too few."""
    shape, itemsize = fields["sizes"], _determine_datatype(fields).itemsize
    if fields["encoding"] == "raw":
        room = os.path.getsize(stored) - start
        require_room(stored, shape, itemsize, room)
        return room == claimed_bytes(shape, itemsize)
    return fields["encoding"] in ("gzip", "gz") and require_gzip_room(stored, shape, itemsize, 0, start)
