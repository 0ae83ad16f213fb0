"""``PILReader``: PNG, JPEG, BMP, and TIFF where that reader is asked for."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache

import numpy as np
from monai.data import PILReader
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from voxlint.readers.errors import NeedsLoading
from voxlint.readers.parts import Part, altered, hollow, part_of

_ENDINGS = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9"}
_KNOWN = ("PNG", "JPEG", "BMP", "TIFF")  # other decoders may settle the size or mode only as they load


class _BlankPicture:
    """What ``get_data`` asks of a picture."""

    def __init__(self, path: str, picture: Image.Image) -> None:
        self.format, self.mode, self.width, self.height = picture.format, picture.mode, picture.width, picture.height
        pixel = _pixel(picture.mode)
        self.array = hollow(path, (self.height, self.width, *pixel.shape[2:]), pixel.dtype)

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        return self.array


def open_file(reader: PILReader, path: str) -> tuple[_BlankPicture, bool]:
    picture = altered(reader, converter=None).read(path)
    with picture:
        if callable(reader.converter) or picture.format not in _KNOWN:
            raise NeedsLoading
        return _BlankPicture(path, picture), _looks_whole(path, picture)


def describe(reader: PILReader, path: str, opened: tuple[_BlankPicture, bool]) -> list[Part]:
    stand_in, whole = opened
    if not whole and not ImageFile.LOAD_TRUNCATED_IMAGES:
        with Image.open(path) as picture:
            picture.load()  # raises if pixels are missing, and not for bytes that trail them
    return [part_of(path, reader.get_data(stand_in), str(stand_in.format).lower(), reader.reverse_indexing)]


def seems_truncated(path: str) -> bool:
    """Whether the file of another reader is a truncated picture. Pillow may not know its format."""
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as picture:
        return picture.format in _KNOWN and not _looks_whole(path, picture)
    return False


@cache
def _pixel(mode: str) -> np.ndarray:
    return np.asarray(Image.new(mode, (1, 1)))


def _looks_whole(path: str, picture: Image.Image) -> bool:
    with open(path, "rb") as file:
        if picture.format == "BMP":
            return int.from_bytes(file.read(6)[2:], "little") == os.path.getsize(path)
        if isinstance(picture, TiffImageFile):
            tags = picture.tag_v2  # the offsets and lengths of strips, or else of tiles
            pieces = zip(tags.get(273) or tags.get(324, ()), tags.get(279) or tags.get(325, ()))
            return max(map(sum, pieces), default=0) <= os.path.getsize(path)
        ending = _ENDINGS[str(picture.format)]
        file.seek(-len(ending), os.SEEK_END)
        return file.read() == ending
