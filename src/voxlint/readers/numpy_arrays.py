"""``NumpyReader``: .npy and .npz. Nothing here unpickles."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator, Sequence
from io import BytesIO
from struct import unpack
from typing import IO

import monai
import numpy as np
from isal import isal_zlib
from monai.data import NumpyReader
from numpy.lib import format as npy

from voxlint.model.header import Unreadable
from voxlint.model.privacy import private
from voxlint.readers.errors import NeedsLoading, Pickled
from voxlint.readers.limits import require_room
from voxlint.readers.parts import Part, hollow, part_of
from voxlint.runtime.errors import require_theirs, throw

_NAME_LENGTHS = 26  # where a member's own header gives the lengths of its name and its extra field
_BY_NUMBER = monai.__version__.startswith("1.3.0")  # it looks for arrays only under the names that NumPy makes up


def open_file(reader: NumpyReader, path: str) -> list[np.ndarray]:
    try:
        arrays = _stand_ins(path, reader.npz_keys)
    except Pickled:
        if getattr(reader, "allow_pickle", True):  # older releases always allow it
            raise
        raise Unreadable(path, "holds pickled Python objects, which MONAI does not load by default") from None
    if reader.kwargs:
        raise NeedsLoading
    return arrays


def describe(reader: NumpyReader, path: str, arrays: list[np.ndarray]) -> list[Part]:
    return [part_of(path, reader.get_data(array), "npz" if path.endswith(".npz") else "npy") for array in arrays]


def voxels(
    reader: NumpyReader, paths: list[str], opened: Sequence[list[np.ndarray]], narrow: bool
) -> np.ndarray | None:
    """The one array of an archive, without the copies and the slow inflation of ``zipfile``."""
    if not paths[0].endswith(".npz") or sum(map(len, opened)) != 1:
        return None
    with open(paths[0], "rb") as file, zipfile.ZipFile(file) as archive:
        (member,) = _members(paths[0], archive, reader.npz_keys)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return None
        file.seek(member.header_offset + _NAME_LENGTHS)
        file.seek(sum(unpack("<2H", file.read(4))), os.SEEK_CUR)
        content = file.read(member.compress_size)
    if member.compress_type == zipfile.ZIP_DEFLATED:
        content = isal_zlib.decompress(content, -15, member.file_size)
    if isal_zlib.crc32(content) != member.CRC:
        raise zipfile.BadZipFile("Bad CRC-32")
    stream = BytesIO(content)
    shape, is_fortran, dtype = _header(stream)
    return np.ndarray(shape, dtype, content, stream.tell(), order="F" if is_fortran else "C")


def refuse_pickles(path: str, keys: tuple[str, ...] | None = None) -> None:
    """Raise if NumPy would unpickle the file. Its other faults are for its reader to find."""
    if os.path.isfile(path):
        try:
            _stand_ins(path, keys)
        except Pickled:
            raise
        except Exception as error:
            require_theirs(error)
            return


def _stand_ins(path: str, keys: tuple[str, ...] | None) -> list[np.ndarray]:
    with open(path, "rb") as file:
        start = file.read(4)
        file.seek(0)
        if start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05") and ".np" in os.path.basename(path):
            raise Pickled(path)
        if start.startswith(b"PK") != path.endswith(".npz"):
            throw(ValueError("only a zip archive may be named .npz, and it must be"))
        if not path.endswith(".npz"):
            return [_stand_in(path, file, os.path.getsize(path))]
        with zipfile.ZipFile(file) as archive:
            arrays = []
            for member in _members(path, archive, keys):
                with archive.open(member) as stream:
                    arrays.append(_stand_in(path, stream, member.file_size))
            return arrays


def _members(path: str, archive: zipfile.ZipFile, keys: tuple[str, ...] | None) -> Iterator[zipfile.ZipInfo]:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    if not members:
        raise Unreadable(path, "holds no arrays")
    if keys is None:
        keys = tuple(f"arr_{number}" for number in range(len(members))) if _BY_NUMBER else tuple(members)
    for key in keys:
        member = members.get(str(key).removesuffix(".npy"))
        if member is None:
            raise Unreadable(path, f"has no array {key!r}" + private(f", only {', '.join(map(repr, members))}"))
        yield member


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    # Version 3 differs from 2 only in the encoding of field names.
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return read_header(file)


def _stand_in(path: str, file: IO[bytes], size: int) -> np.ndarray:
    shape, _, dtype = _header(file)
    if dtype.hasobject:
        raise Pickled(path)
    require_room(path, shape, dtype.itemsize, size - file.tell())
    return hollow(path, shape, dtype)
