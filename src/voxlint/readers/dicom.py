"""``PydicomReader``: a DICOM file, or a folder that holds a series."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from types import SimpleNamespace
from typing import NamedTuple, cast

import numpy as np
import pydicom
from monai.data import PydicomReader
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag

from voxlint.model.header import Flaw, Unreadable
from voxlint.model.privacy import private
from voxlint.model.wording import listed
from voxlint.readers.dicom_flaws import NO_SPACING, Tags, mixed_planes, numbers, patient_digest, stacking_flaws
from voxlint.readers.dicom_voxels import PIXEL_DATA, Slice, series_voxels, slice_of
from voxlint.readers.errors import NeedsLoading
from voxlint.readers.limits import require_possible, require_room, sizes
from voxlint.readers.parts import Part, altered, cpu_copy, part_of

_RESCALING = ("RescaleSlope", "RescaleIntercept")
_DEFERRED = 1024  # longer values stay on the disk until they are asked for
_FRAME = ("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PhotometricInterpretation")
_ENCODING = tuple(map(Tag, (*_FRAME, "BitsAllocated", "BitsStored", "PixelRepresentation", *_RESCALING)))
_PLACE = ("InstanceNumber", "SeriesInstanceUID", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
_OF_EACH_SLICE = [*_ENCODING, *map(Tag, (*_PLACE, "PixelData", "FloatPixelData", "DoubleFloatPixelData"))]


class _Slices(NamedTuple):
    reader: PydicomReader  # the copy that read it
    data: Dataset | list[Dataset]
    slices: list[Slice]  # filled by ``describe``


def open_file(reader: PydicomReader, path: str) -> _Slices:
    if reader.kwargs or not hasattr(pydicom, "pixels"):  # the module came with pydicom 3
        raise NeedsLoading
    copy = cpu_copy(reader)
    try:
        data = copy.read(path, defer_size=_DEFERRED, specific_tags=_OF_EACH_SLICE if os.path.isdir(path) else None)
        return _Slices(copy, data if isinstance(data, list) or os.path.isfile(path) else _with_all_tags(data), [])
    except IndexError:
        raise Unreadable(path, "is a folder with no DICOM files directly in it") from None
    except IsADirectoryError as error:
        inner = private(f"the folder {os.path.basename(error.filename)}", "a folder")
        raise Unreadable(path, f"holds {inner}, on which MONAI's PydicomReader fails") from None


def _with_all_tags(dataset: Dataset) -> Dataset:
    return pydicom.dcmread(str(dataset.filename), defer_size=_DEFERRED)


def _text(dataset: Dataset, tag: BaseTag) -> str | None:
    """A value as it is stored, which is much sooner compared than parsed."""
    element = dataset.get_item(tag)
    return None if element is None else repr(element.value)


def describe(reader: PydicomReader, path: str, opened: _Slices) -> list[Part]:
    """Have MONAI combine slices that have no rows, which costs no memory, and put the rows back afterwards."""
    copy, data, slices = opened
    if not isinstance(data, list) and "SegmentSequence" in data:
        raise NeedsLoading
    if isinstance(data, list):
        numbered = [at for at, dataset in enumerate(data) if "InstanceNumber" in dataset]
        if not numbered:
            raise Unreadable(path, "has no slice with an InstanceNumber, by which MONAI's PydicomReader sorts them")
        first = min(numbered, key=lambda at: data[at].InstanceNumber)  # it gives the metadata
        data[first] = _with_all_tags(data[first])
    shapes: list[tuple[int, ...]] = []
    alike: dict[Hashable, tuple[Slice, np.ndarray]] = {}

    def without_rows(dataset: Dataset, *filename: str) -> np.ndarray:
        """A slice's pixels without rows. Slices that are stored alike, as nearly all are, share their description."""
        element = cast("RawDataElement | None", dataset.get_item(PIXEL_DATA, keep_deferred=True))
        room = element and min(element.length, os.path.getsize(str(dataset.filename)) - element.value_tell)
        form = (room, dataset.file_meta.get("TransferSyntaxUID"), *(_text(dataset, tag) for tag in _ENCODING))
        if form not in alike:
            alike[form] = described(dataset, *filename)
        model, stand_in = alike[form]
        assert element is not None
        slices.append(model._replace(path=str(dataset.filename), offset=model.offset and element.value_tell))
        del dataset[PIXEL_DATA]  # so that nothing reads the pixels
        return stand_in

    def described(dataset: Dataset, *filename: str) -> tuple[Slice, np.ndarray]:
        shape, dtype = _pixels(dataset)
        shapes.append(shape)
        if shape != shapes[0]:
            odd = f"{os.path.basename(str(dataset.filename))} is {sizes(shape)}, the first is {sizes(shapes[0])}"
            raise Unreadable(path, "holds slices of different sizes" + private(f": {odd}"))
        rescaling = {name: getattr(dataset, name) for name in _RESCALING if name in dataset}
        stand_in = SimpleNamespace(pixel_array=np.empty((0, *shape[1:]), dtype), **rescaling)
        return slice_of(dataset, shape, dtype), type(copy)._get_array_data(copy, stand_in, *filename)

    array, meta = altered(copy, _get_array_data=without_rows).get_data(data)
    shape = tuple(size or shapes[0][0] for size in array.shape)
    meta["spatial_shape"] = tuple(size or shapes[0][0] for size in meta["spatial_shape"])
    part = part_of(path, (array, meta), "dicom")
    located = "00200037" in meta and "00200032" in meta
    return [part._replace(header=part.header._replace(shape=shape, located=located))]


def tags(reader: PydicomReader, path: str, opened: _Slices | None) -> Tags:
    data = opened.data if opened else cpu_copy(reader).read(path, defer_size=_DEFERRED)
    slices = [each for each in data if each.get("InstanceNumber") is not None] if isinstance(data, list) else [data]
    if not slices:
        return Tags()
    if len(slices) > 1:
        slices.sort(key=lambda each: each.InstanceNumber)
    return Tags(tuple(_flaws(reader, slices)), patient_digest(slices[0].get("PatientID")))


def _flaws(reader: PydicomReader, slices: list[Dataset]) -> Iterator[Flaw]:
    first = slices[0]
    if "SegmentSequence" in first:
        yield from stacking_flaws(_segment_positions(first))
        return
    series = Counter(each.get("SeriesInstanceUID") for each in slices)
    if 1 < len(series) < len(slices):  # some anonymisers give each slice an id of its own
        yield Flaw("merged", f"it holds {len(series)} series, of {listed(sorted(series.values()))} slices")
    elif "ImagePositionPatient" in first and "ImageOrientationPatient" in first:
        planes = (_distinct(slices, name) for name in ("ImageOrientationPatient", "PixelSpacing"))
        yield from mixed_planes(*planes) or stacking_flaws([each.get("ImagePositionPatient") for each in slices])
        if len(slices) > 1 and "PixelSpacing" not in first:
            yield NO_SPACING
    elif (pixel := _pixel_spacing(first)) and (pixel != (1, 1) or len(slices) > 1):
        yield Flaw("unplaced", f"it has pixels of {pixel[0]:.3g}x{pixel[1]:.3g} mm and no position tags of its own")
    if first.get("PhotometricInterpretation") == "MONOCHROME1":
        yield Flaw("inverted", "it is MONOCHROME1")
    if rescaling := _ignored_rescaling(first):
        yield Flaw("unscaled", "its functional groups hold a slope of {:g} and an intercept of {:g}".format(*rescaling))
    frames = int(first.get("NumberOfFrames") or 1)
    if frames > 1 and reader.swap_ij:
        yield Flaw("frames", f"its {frames} frames of {first.Rows}x{first.Columns} become the second axis")


def _ignored_rescaling(dataset: Dataset) -> tuple[float, ...] | None:
    """The slope and intercept of an enhanced file, which keeps them where the reader does not look."""
    if any(name in dataset for name in _RESCALING):
        return None
    for group in (_item(dataset, "SharedFunctionalGroupsSequence"), _item(dataset, "PerFrameFunctionalGroupsSequence")):
        stated = _item(group, "PixelValueTransformationSequence")
        if (rescaling := numbers([stated.get(name) for name in _RESCALING], 2)) not in (None, (1, 0)):
            return rescaling
    return None


def _distinct(slices: list[Dataset], name: str) -> list[object]:
    """The values of a tag, of which each is parsed once."""
    tag = Tag(name)
    return [each.get(name) for each in {_text(each, tag): each for each in slices}.values()]


def _pixel_spacing(dataset: Dataset) -> tuple[float, ...] | None:
    """The size of a pixel, from wherever the file's kind keeps it."""
    shared = _item(_item(dataset, "SharedFunctionalGroupsSequence"), "PixelMeasuresSequence")
    return numbers(dataset.get("PixelSpacing") or shared.get("PixelSpacing") or dataset.get("ImagerPixelSpacing"), 2)


def _segment_positions(dataset: Dataset) -> list[object]:
    """The positions of the first segment's frames, by which MONAI places all."""
    frames = dataset.get("PerFrameFunctionalGroupsSequence") or ()
    segments = [_item(frame, "SegmentIdentificationSequence").get("ReferencedSegmentNumber") for frame in frames]
    own = (frame for frame, segment in zip(frames, segments) if segment == segments[0])
    return [_item(frame, "PlanePositionSequence").get("ImagePositionPatient") for frame in own]


def _item(dataset: Dataset, sequence: str) -> Dataset:
    return (dataset.get(sequence) or [Dataset()])[0]


def voxels(reader: PydicomReader, paths: list[str], opened: Sequence[_Slices], narrow: bool) -> np.ndarray | None:
    """The voxels of series that were described, without parsing them again; ``None`` for single files."""
    if reader.channel_dim is not None or any(len(slices) < 2 or len(slices[0].shape) > 2 for *_, slices in opened):
        return None
    wide = "float32" if narrow else "float64"
    series = [series_voxels(slices, wide).swapaxes(0, int(reader.swap_ij)) for *_, slices in opened]
    return series[0] if len(series) == 1 else np.stack(series)


def _pixels(dataset: Dataset) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and dtype of ``pixel_array``."""
    path = str(dataset.filename)
    if PIXEL_DATA not in dataset:
        if "FloatPixelData" in dataset or "DoubleFloatPixelData" in dataset:
            raise NeedsLoading
        raise Unreadable(path, "has no pixel data: it is truncated, or is not an image")
    syntax = dataset.file_meta.TransferSyntaxUID
    decoder = pydicom.pixels.get_decoder(syntax)
    beyond_pillow = syntax == pydicom.uid.JPEGExtended12Bit and dataset.get("BitsStored") != 8
    if not decoder.is_available or (beyond_pillow and decoder.available_plugins == ("pillow",)):
        raise Unreadable(
            path, f"needs the package pylibjpeg[all], to decode {private(syntax.name, 'it')}", "pylibjpeg[all]"
        )
    frames, samples = int(dataset.get("NumberOfFrames") or 1), dataset.SamplesPerPixel
    shape: tuple[int, ...] = (dataset.Rows, dataset.Columns)
    if frames > 1:
        shape = (frames, *shape)
    if samples > 1:
        shape = (*shape, samples)
    require_possible(path, shape)
    dtype = pydicom.pixels.utils.pixel_dtype(dataset)
    if not all(shape) or not all(name in dataset for name in ("BitsStored", "PhotometricInterpretation")):
        raise NeedsLoading
    if syntax.is_compressed:
        if dataset.BitsAllocated > 8 >= dataset.BitsStored:  # the decoder may choose a narrower type
            raise NeedsLoading
    elif dataset.BitsAllocated < 8 or syntax.is_deflated or dataset.PhotometricInterpretation == "YBR_FULL_422":
        raise NeedsLoading
    else:
        element = cast(RawDataElement, dataset.get_item(PIXEL_DATA, keep_deferred=True))
        room = min(element.length, os.path.getsize(path) - element.value_tell)
        require_room(path, shape, dtype.itemsize, room)
        if room >= (frames + 1) * dataset.Rows * dataset.Columns * samples * dtype.itemsize:  # pydicom adds frames
            raise NeedsLoading
    return shape, dtype
