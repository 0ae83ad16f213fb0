"""Finds the order in which a data set of the user's own stacks DICOM slices. For workers only.

The order in which it takes their pixels is only a suspicion, since it may sort them later. So the item is read again
with one slice altered, which shows where in the item that slice lands.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from voxlint.analysis.datasets.items import disarm, items_at
from voxlint.analysis.datasets.own_dataset.items import arrays_in
from voxlint.analysis.geometry.placement import is_blank
from voxlint.model.affine import from_matrix
from voxlint.readers.dicom_flaws import numbers
from voxlint.runtime.errors import call_out
from voxlint.runtime.patches import Patches
from voxlint.runtime.randomness import Generators

MOST_ITEMS = 12  # spread over the data
FEWEST_SLICES = 4  # fewer may be a slice with its neighbours, in any order
_ITK_TAGS = {
    "SOPInstanceUID": "0008|0018",
    "SeriesInstanceUID": "0020|000e",
    "ImagePositionPatient": "0020|0032",
    "ImageOrientationPatient": "0020|0037",
}

Disorder = Literal["shuffled", "reversed", "against its label"]


class _Read(NamedTuple):
    """One reading of an item."""

    case: int
    arrays: list[np.ndarray]
    heights: dict[str, float]  # of the longest series along its normal, by slice, in the order in which they were taken
    normal: np.ndarray  # in DICOM's LPS
    volumes: list[Any]  # the NIfTI images that were opened


class _Run(NamedTuple):
    """The axis of an item's array along which its slices lie."""

    array: int
    axis: int
    sign: int  # 1 where the slices rise along it


class SliceOrder:
    """Holds the order of the slices in a data set's items against their positions."""

    def __init__(self, dataset: object) -> None:
        disarm(dataset)
        self._dataset, self._generators = dataset, Generators(dataset)

    def faults(self, indices: Sequence[int]) -> dict[Disorder, list[int]]:
        found: dict[Disorder, list[int]] = {}
        planes: dict[int, dict[int, list[int]]] = {}  # the items that run each way, for each of the patient's axes
        confirmed: dict[tuple[int, int], _Run | None] = {}
        for index in indices[:: -(-len(indices) // MOST_ITEMS)]:
            read = self._read(index)
            if not read.heights:
                break
            slices, steps = list(read.heights), np.sign(np.diff(list(read.heights.values())))
            if len(slices) < FEWEST_SLICES or not steps.all():
                continue  # a scout, or a series in time
            if turns := np.flatnonzero(steps[1:] != steps[:-1]).tolist():
                if "shuffled" in found or self._is_shuffled(read, slices[turns[len(turns) // 2] :][:3]):
                    found.setdefault("shuffled", []).append(index)
                continue
            way = (int(np.abs(read.normal).argmax()), int(steps[0]))
            if way not in confirmed:
                confirmed[way] = self._run(read)
            if run := confirmed[way]:
                planes.setdefault(way[0], {}).setdefault(run.sign, []).append(index)
                if _opposes_its_label(read, run):
                    found.setdefault("against its label", []).append(index)
        for ways in planes.values():
            if len(ways) > 1 and "against its label" not in found:
                fewer = -1 if len(ways[-1]) <= len(ways[1]) else 1
                found.setdefault("reversed", []).extend(ways[fewer])
        return found

    def _read(self, index: int, altered: str | None = None) -> _Read:
        """Read an item with the same draws as ever, and with other pixels for the slice ``altered``."""
        series, volumes = dict[Any, dict[str, Any]](), list[Any]()

        def is_altered(tag: Callable[[str], object]) -> bool:
            """Note that a slice is taken."""
            place = numbers(tag("ImagePositionPatient"), 3), numbers(tag("ImageOrientationPatient"), 6)
            name = f"{tag('SOPInstanceUID')} {place}"
            if None not in place:
                series.setdefault(tag("SeriesInstanceUID"), {})[name] = place
            return name == altered

        def watch(pydicom: Any) -> None:
            def pixels(tags: Any) -> np.ndarray:
                array = call_out(decode, tags)
                return _other(array) if is_altered(tags.get) else array

            decode = pydicom.Dataset.pixel_array.fget
            patches.set(pydicom.Dataset, "pixel_array", property(pixels))

        def executed(execute: Any, reader: Any) -> object:
            image = execute(reader)
            files = reader.GetFileNames() if hasattr(reader, "GetFileNames") else [reader.GetFileName()]
            for number, file in enumerate(files):
                if is_altered(_itk_tags(file).get):
                    image = _with_other_slice(image, number)
            return image

        def opened(load: Any, *given: object, **options: object) -> object:
            volumes.append(load(*given, **options))
            return volumes[-1]

        with Patches() as patches:
            patches.on_import("pydicom", watch)
            patches.around_import("SimpleITK:ImageFileReader.Execute", executed)
            patches.around_import("SimpleITK:ImageSeriesReader.Execute", executed)
            patches.around_import("nibabel.analyze:AnalyzeImage.from_file_map", opened)
            self._generators.seed(0)
            item, _ = next(items_at(self._dataset, [index]))
        places = max(series.values(), key=len, default={})
        normal = next((np.cross(cosines[:3], cosines[3:]) for _, cosines in places.values()), np.ones(3))
        normal = normal * np.sign(normal[np.abs(normal).argmax()])
        heights = {name: round(float(normal @ position), 2) for name, (position, _) in places.items()}
        return _Read(index, [array.copy() for array in arrays_in(item)], heights, normal, volumes)

    def _landings(self, read: _Read, slices: Sequence[str]) -> tuple[int, int, list[float]] | None:
        """The array and the axis in which these slices lie, and the place of each."""
        changes = []
        for name in slices:
            again = self._read(read.case, name).arrays
            if [array.shape for array in again] != [array.shape for array in read.arrays]:
                return None
            changes.append(list(_changes(read.arrays, again)))
        for each in zip(*changes):
            places = [change.place for change in each]
            if all(change.is_thin for change in each) and len(set(places)) == len(places):
                return each[0].array, each[0].axis, places
        return None

    def _is_shuffled(self, read: _Read, slices: list[str]) -> bool:
        """Whether the middle one by position, of three slices, lands outside the other two."""
        landings = self._landings(read, sorted(slices, key=read.heights.__getitem__))
        return landings is not None and sorted(landings[2])[1] != landings[2][1]

    def _run(self, read: _Read) -> _Run | None:
        ordered = sorted(read.heights, key=read.heights.__getitem__)
        landings = self._landings(read, [ordered[len(ordered) * share // 8] for share in (3, 5)])
        return landings and _Run(*landings[:2], 1 if landings[2][0] < landings[2][1] else -1)


def _other(pixels: np.ndarray) -> np.ndarray:
    return (pixels.max() // 2 + 60 - pixels // 2).astype(pixels.dtype)


def _itk_tags(file: str) -> dict[str, str]:
    header = sys.modules["SimpleITK"].ImageFileReader()
    header.SetFileName(file)
    call_out(header.ReadImageInformation)
    return {name: header.GetMetaData(tag) for name, tag in _ITK_TAGS.items() if header.HasMetaDataKey(tag)}


def _with_other_slice(image: Any, number: int) -> Any:
    """A copy of a SimpleITK image, with the tags by which it may be sorted."""
    sitk = sys.modules["SimpleITK"]
    array = sitk.GetArrayFromImage(image)
    array[number] = _other(array[number])
    other = sitk.GetImageFromArray(array, isVector=image.GetNumberOfComponentsPerPixel() > 1)
    other.CopyInformation(image)
    for tag in image.GetMetaDataKeys():
        if (text := image.GetMetaData(tag)).isascii():
            other.SetMetaData(tag, text)
    return other


class _Change(NamedTuple):
    """Where, along one axis of one array, two readings differ."""

    array: int
    axis: int
    place: float
    is_thin: bool  # it stands out from the rest of the axis, as a slice does along its own


def _changes(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> Iterator[_Change]:
    for number, (old, new) in enumerate(zip(before, after)):
        if old.ndim < 3 or not old.size or old.dtype.kind not in "iuf":
            continue
        change = np.nan_to_num(np.abs(new.astype(np.float32) - old))
        for axis in range(old.ndim):
            profile = _profile(change, axis)
            peak = np.flatnonzero(profile >= 0.9 * profile.max())
            stands_out = len(profile) >= FEWEST_SLICES and profile.max() > 3 * np.median(profile)
            yield _Change(number, axis, float(peak.mean()), bool(stands_out and np.ptp(peak) < len(profile) / 4))


def _profile(array: np.ndarray, axis: int) -> np.ndarray:
    return array.sum(axis=tuple(other for other in range(array.ndim) if other != axis), dtype=float)


def _opposes_its_label(read: _Read, run: _Run) -> bool:
    """Whether a mask in the item runs against the slices, by the affine of the NIfTI file that it came from."""
    if run.array >= len(read.arrays) or len(read.volumes) != 1 or len(read.volumes[0].shape) != 3:
        return False
    image, volume = read.arrays[run.array], read.volumes[0]
    rises = (read.normal * (-1, -1, 1)) @ volume.affine[:3, :3]  # NIfTI's world is RAS
    along = int(np.abs(rises).argmax())
    if volume.shape[along] != len(read.heights) or is_blank(from_matrix(volume.affine)):
        return False
    stored = _profile(np.asarray(volume.dataobj) != 0, along)[:: int(np.sign(rises[along])) * run.sign]
    for mask in read.arrays:
        if mask is not image and mask.shape[-3:] == image.shape[-3:] and run.axis >= image.ndim - 3:
            seen = _profile(mask != 0, run.axis + mask.ndim - image.ndim)
            expected = np.interp(np.linspace(0, 1, len(seen)), np.linspace(0, 1, len(stored)), stored)
            if np.ptp(seen) and np.ptp(expected):
                agrees, opposes = (np.corrcoef(seen, each)[0, 1] for each in (expected, expected[::-1]))
                return bool(opposes > 0.9 and opposes > agrees + 0.1)
    return False
