"""``ITKReader``: MetaImage, TIFF, DICOM and every other format that ITK opens."""

from __future__ import annotations

import os
import re
from typing import Any

import itk
import numpy as np

from voxlint.model.header import Unreadable
from voxlint.readers.errors import NeedsLoading
from voxlint.readers.limits import require_room
from voxlint.readers.parts import Part, altered, hollow, part_of
from voxlint.readers.pictures import seems_truncated

_FORMATS = {"GDCM": "dicom", "Meta": "metaimage"}
_PICTURES = ("png", "jpeg", "bmp", "tiff")
_META_FIELD = re.compile(rb"^\s*(CompressedData|BinaryData|ElementDataFile)\s*=\s*(.*?)\s*$", re.MULTILINE)


def open_file(reader: Any, path: str) -> tuple[Any, np.ndarray, str]:
    """ITK's own reader, stopped once it knows the geometry."""
    names = _series(reader, path) if os.path.isdir(path) else [path]
    if len(names) > 1:
        source = itk.ImageSeriesReader.New(FileNames=names)
    else:
        source = itk.ImageFileReader.New(FileName=names[0])
    source.UpdateOutputInformation()
    image = source.GetOutput()
    io = source.GetImageIO() if len(names) == 1 else None
    name = io.GetNameOfClass().removesuffix("ImageIO") if io else "GDCM"
    components = image.GetNumberOfComponentsPerPixel()
    shape = (*tuple(itk.size(image))[::-1], *[components] * (components > 1))
    dtype = _dtype(image)
    if io and name == "Meta":
        _require_meta_data(path, shape, io.GetComponentSize())
    array = hollow(path, shape, dtype)
    unusual = reader.kwargs or (reader.series_meta and os.path.isdir(path)) or dtype.kind == "c"
    if unusual or (name.lower() in _PICTURES and seems_truncated(path)):
        raise NeedsLoading
    return source, array, _FORMATS.get(name, name.lower())


def describe(reader: Any, path: str, opened: tuple[Any, np.ndarray, str]) -> list[Part]:
    source, array, format = opened
    image = source.GetOutput()
    if not reader.reverse_indexing:
        array = array.T if image.GetNumberOfComponentsPerPixel() == 1 else np.moveaxis(array.T, 0, -1)
    data = altered(reader, _get_array_data=lambda _: array).get_data([image])
    return [part_of(path, data, format, format in _PICTURES and not reader.reverse_indexing)]


def _series(reader: Any, folder: str) -> list[str]:
    finder = itk.GDCMSeriesFileNames.New()
    finder.SetUseSeriesDetails(True)
    finder.AddSeriesRestriction("0008|0021")  # the series' date
    finder.SetDirectory(folder)
    found = finder.GetSeriesUIDs()
    if not found:
        raise Unreadable(folder, "is a folder with no DICOM files directly in it")
    names = list(finder.GetFileNames(reader.series_name or found[0]))
    if not names:
        raise Unreadable(folder, "holds no series of the given series_name")
    return names


def _dtype(image: Any) -> np.dtype:
    """That of a single voxel of the same type."""
    voxel = type(image).New()
    voxel.SetRegions([1] * image.GetImageDimension())
    voxel.SetNumberOfComponentsPerPixel(image.GetNumberOfComponentsPerPixel())
    voxel.Allocate()
    return itk.array_view_from_image(voxel).dtype


def _require_meta_data(path: str, shape: tuple[int, ...], itemsize: int) -> None:
    """ITK does not tell where a MetaImage keeps its voxels, so the header's text is searched for that."""
    with open(path, "rb") as file:
        text = file.read(1 << 16)
    fields = {}
    for found in _META_FIELD.finditer(text):
        fields[found[1]] = os.fsdecode(found[2])
        if found[1] == b"ElementDataFile":  # always the last field
            break
    stored = fields.get(b"ElementDataFile", "LIST")
    if stored.startswith("LIST") or "%" in stored or fields.get(b"BinaryData", "True").lower() != "true":
        return
    if stored.upper() == "LOCAL":
        room = os.path.getsize(path) - found.end(2) - 1
    else:
        room = os.path.getsize(os.path.join(os.path.dirname(path), stored))
    require_room(path, shape[::-1], itemsize, room, fields.get(b"CompressedData", "").lower() == "true")
