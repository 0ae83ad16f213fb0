"""``NibabelReader``: NIfTI-1 and -2, Analyze, MGH and whatever else nibabel opens."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import cast

import numpy as np
from isal import igzip
from monai.data import NibabelReader
from nibabel.arrayproxy import ArrayProxy
from nibabel.spatialimages import SpatialImage
from nibabel.volumeutils import apply_read_scaling

from voxlint.model.header import Unreadable
from voxlint.readers.errors import NeedsLoading
from voxlint.readers.inflate import inflate_into
from voxlint.readers.limits import require_gzip_room, require_room
from voxlint.readers.parts import Meta, Part, altered, cpu_copy, hollow, part_of

_FORMATS = (("Nifti", "nifti"), ("MGH", "mgh"), ("Analyze", "analyze"))


def open_file(reader: NibabelReader, path: str) -> SpatialImage:
    return cpu_copy(reader).read(path)


def describe(reader: NibabelReader, path: str, image: SpatialImage) -> list[Part]:
    proxy = image.dataobj
    if type(proxy) is not ArrayProxy or not proxy.shape or 0 in proxy.shape:  # nibabel may flatten an empty array
        raise NeedsLoading
    stored = os.fspath(proxy.file_like)
    if _is_gzip(stored):
        require_gzip_room(stored, proxy.shape, proxy.dtype.itemsize, proxy.offset)
    elif not stored.lower().endswith((".bz2", ".zst")):
        require_room(stored, proxy.shape, proxy.dtype.itemsize, os.path.getsize(stored) - proxy.offset)
    stand_in = hollow(path, proxy.shape, _scaled(np.zeros(1, proxy.dtype), proxy).dtype)
    format = next((name for sign, name in _FORMATS if sign in type(image).__name__), "nibabel")
    return [part_of(path, _as_read(reader, [path], [image], [stand_in]), format)]


def voxels(reader: NibabelReader, paths: list[str], opened: Sequence[SpatialImage], narrow: bool) -> np.ndarray:
    """The voxels of the images, which are opened anew, since ``describe`` has replaced their data."""
    images = [open_file(reader, path) for path in paths]
    return _as_read(reader, paths, images, [_stored_voxels(cast(ArrayProxy, image.dataobj)) for image in images])[0]


def _as_read(
    reader: NibabelReader, paths: list[str], images: list[SpatialImage], arrays: list[np.ndarray]
) -> tuple[np.ndarray, Meta]:
    """MONAI's reorienting, squeezing and stacking, on the given arrays and without its copy into C order."""
    for image, array in zip(images, arrays):
        image._dataobj = array
    viewing = altered(reader, filenames=paths, to_gpu=False, _get_array_data=lambda image, *_: image.dataobj)
    return viewing.get_data(images)


def _is_gzip(path: str) -> bool:
    return path.lower().endswith((".gz", ".mgz"))


def _scaled(array: np.ndarray, proxy: ArrayProxy) -> np.ndarray:
    return apply_read_scaling(array, np.asanyarray(proxy.slope), np.asanyarray(proxy.inter))


def _stored_voxels(proxy: ArrayProxy) -> np.ndarray:
    path = os.fspath(proxy.file_like)
    if not _is_gzip(path):
        return np.asarray(proxy)
    array = np.empty(proxy.shape, proxy.dtype, order=proxy.order)
    try:
        held = inflate_into(array, path, offset=proxy.offset)
    except (EOFError, igzip.BadGzipFile) as error:
        if "CRC" in str(error):  # nibabel stops short of the checksum
            raise Unreadable(path, "is damaged: its voxels do not match its gzip checksum") from None
        del array
        return np.asarray(proxy)  # nibabel forgives a fault that lies after the last voxel
    require_room(path, proxy.shape, proxy.dtype.itemsize, held)
    return _scaled(array, proxy)
