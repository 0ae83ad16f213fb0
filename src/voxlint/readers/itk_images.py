"""``ITKReader``: MetaImage, TIFF, DICOM and every other format that ITK opens."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import itk
import numpy as np
from monai.data import ITKReader

from voxlint.model.header import Flaw, Unreadable
from voxlint.model.privacy import private
from voxlint.model.wording import listed
from voxlint.readers.dicom_flaws import (
    NO_SPACING,
    Tags,
    dropped_tilt,
    lies_evenly,
    mixed_planes,
    patient_digest,
    stacking_flaws,
)
from voxlint.readers.errors import NeedsLoading
from voxlint.readers.limits import require_room
from voxlint.readers.parts import Part, altered, hollow, part_of
from voxlint.readers.pictures import seems_truncated

_FORMATS = {"GDCM": "dicom", "Meta": "metaimage"}
_PICTURES = ("png", "jpeg", "bmp", "tiff")
_META_FIELD = re.compile(rb"^\s*(CompressedData|BinaryData|ElementDataFile)\s*=\s*(.*?)\s*$", re.MULTILINE)
_SLICE_TAGS = ("0020|0032", "0020|0037", "0028|0030", "0010|0020")
_SPOT_CHECKS = 9  # slices whose positions show a gap anywhere in their series


class _SliceTags(NamedTuple):
    position: str | None
    orientation: str | None
    spacing: str | None
    patient: str | None


class _Series(NamedTuple):
    names: list[str]  # of the files that the reader takes
    others: list[int]  # the lengths of the folder's other series


class _Opened(NamedTuple):
    source: itk.ImageSource
    array: np.ndarray
    format: str
    series: _Series


def open_file(reader: ITKReader, path: str) -> _Opened:
    """ITK's own reader, stopped once it knows the geometry."""
    series = _series(reader, path)
    names = series.names
    if len(names) > 1:
        source = itk.ImageSeriesReader.New(FileNames=names)
    else:
        source = itk.ImageFileReader.New(FileName=names[0])
    source.UpdateOutputInformation()
    image = source.GetOutput()
    io = source.GetImageIO() if len(names) == 1 else None
    name = io.GetNameOfClass().removesuffix("ImageIO") if io else "GDCM"
    components = image.GetNumberOfComponentsPerPixel()
    shape = tuple(itk.size(image))[::-1]
    if components > 1:
        shape = (*shape, components)
    dtype = _dtype(image)
    if io and name == "Meta":
        _require_meta_data(path, shape, io.GetComponentSize())
    array = hollow(path, shape, dtype)
    unusual = reader.kwargs or (reader.series_meta and os.path.isdir(path)) or dtype.kind == "c"
    if unusual or (name.lower() in _PICTURES and seems_truncated(path)):
        raise NeedsLoading
    return _Opened(source, array, _FORMATS.get(name, name.lower()), series)


def describe(reader: ITKReader, path: str, opened: _Opened) -> list[Part]:
    source, array, format, _ = opened
    image = source.GetOutput()
    if not reader.reverse_indexing:
        array = array.T if image.GetNumberOfComponentsPerPixel() == 1 else np.moveaxis(array.T, 0, -1)
    data = altered(reader, _get_array_data=lambda _: array).get_data([image])
    return [part_of(path, data, format, format in _PICTURES and not reader.reverse_indexing)]


def tags(reader: ITKReader, path: str, opened: _Opened | None) -> Tags:
    names, others = opened.series if opened else _series(reader, path)
    if not (opened.format == "dicom" if opened else itk.GDCMImageIO.New().CanReadFile(names[0])):
        return Tags()
    flaws: tuple[Flaw, ...] = ()
    if others and not reader.series_name:
        evidence = f"it holds {len(others) + 1} series, of {listed(sorted([len(names), *others]))} slices"
        evidence += f", and the reader takes that of {len(names)}"
        flaws = (Flaw("largest" if len(names) > 2 * max(others) else "chosen", evidence),)
    spots = sorted({round(n * (len(names) - 1) / (_SPOT_CHECKS - 1)) for n in range(_SPOT_CHECKS)})
    seen = [_slice_tags(names[spot]) for spot in spots]
    if len(names) > 1:
        if not lies_evenly(spots, [each.position for each in seen]):
            seen = [_slice_tags(name) for name in names]
        mixed = mixed_planes((each.orientation for each in seen), (each.spacing for each in seen))
        flaws += mixed or (stacking_flaws([each.position for each in seen]) if len(seen) == len(names) else ())
        if not mixed and not reader.kwargs:
            flaws += dropped_tilt([each.position for each in seen], seen[0].orientation, seen[0].spacing)
        if seen[0].position and not seen[0].spacing:
            flaws += (NO_SPACING,)
    return Tags(flaws, patient_digest(seen[0].patient))


def _slice_tags(path: str) -> _SliceTags:
    io = itk.GDCMImageIO.New()
    io.SetFileName(path)
    io.ReadImageInformation()
    found = io.GetMetaDataDictionary()
    return _SliceTags(*(found[name] if found.HasKey(name) else None for name in _SLICE_TAGS))


def voxels(reader: ITKReader, paths: list[str], opened: Sequence[_Opened], narrow: bool) -> np.ndarray | None:
    """The voxels of one image. ITK's reader goes on from where it was stopped, and so scans no folder again."""
    if len(opened) != 1:
        return None
    opened[0].source.Update()
    return reader._get_array_data(opened[0].source.GetOutput())


def _series(reader: ITKReader, folder: str) -> _Series:
    if not os.path.isdir(folder):
        return _Series([folder], [])
    finder = itk.GDCMSeriesFileNames.New()
    finder.SetUseSeriesDetails(True)
    finder.AddSeriesRestriction("0008|0021")  # the series' date
    finder.SetDirectory(folder)
    found = finder.GetSeriesUIDs()
    if not found:
        raise Unreadable(folder, "is a folder with no DICOM files directly in it")
    taken = reader.series_name or found[0]
    if taken not in found:
        known = private(f", which are {listed(map(repr, found[:4]))}")
        fix = f"give as series_name one of ITK's own names for the series{known}; or keep each series in its own folder"
        raise Unreadable(folder, "holds no series of the given series_name", fix=fix)
    return _Series(list(finder.GetFileNames(taken)), [len(finder.GetFileNames(uid)) for uid in found if uid != taken])


def _dtype(image: itk.Image) -> np.dtype:
    """The dtype of an image, told from a single voxel of the same type."""
    voxel = type(image).New()
    voxel.SetRegions([1] * image.GetImageDimension())
    voxel.SetNumberOfComponentsPerPixel(image.GetNumberOfComponentsPerPixel())
    voxel.Allocate()
    return itk.array_view_from_image(voxel).dtype


def _require_meta_data(path: str, shape: tuple[int, ...], itemsize: int) -> None:
    """Raise unless a MetaImage's data holds its voxels. ITK does not tell where that is, so the header is searched."""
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
