"""The voxels of a DICOM series, from where the pass over its headers found them, in one array of a narrow type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pydicom

PIXEL_DATA = 0x7FE00010
_NARROW = np.iinfo(np.int16)


class Slice(NamedTuple):
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int | None  # of its pixels, unless pydicom must decode them
    unused_bits: int
    slope: float
    intercept: float


def slice_of(dataset: pydicom.Dataset, shape: tuple[int, ...], dtype: np.dtype) -> Slice:
    syntax = dataset.file_meta.TransferSyntaxUID
    is_plain = not syntax.is_compressed and syntax.is_little_endian and len(shape) == 2
    element = dataset.get_item(PIXEL_DATA, keep_deferred=True)
    offset = getattr(element, "value_tell", None) if is_plain else None
    slope, intercept = float(dataset.get("RescaleSlope", 1)), float(dataset.get("RescaleIntercept", 0))
    return Slice(str(dataset.filename), shape, dtype, offset, 8 * dtype.itemsize - dataset.BitsStored, slope, intercept)


def series_voxels(slices: Sequence[Slice], wide: str) -> np.ndarray:
    """The slices stacked on the last axis, as by MONAI. The array is int16 for as long as that holds every value."""
    stack = np.empty((len(slices), *slices[0].shape), np.int16)
    for number, each in enumerate(slices):
        pixels = _pixels(each)
        if stack.dtype == np.int16 and _stays_narrow(pixels, each):
            np.add(pixels.astype(np.int16, copy=False), np.int16(each.intercept), out=stack[number])
            continue
        rescaled = pixels if (each.slope, each.intercept) == (1, 0) else pixels * each.slope + each.intercept
        if stack.dtype == np.int16:
            wider = np.empty(stack.shape, wide if each.dtype.itemsize <= 2 else np.float64)
            wider[:number], stack = stack[:number], wider
        stack[number] = rescaled
    return np.moveaxis(stack, 0, -1)


def _stays_narrow(pixels: np.ndarray, each: Slice) -> bool:
    if each.slope != 1 or not each.intercept.is_integer() or abs(each.intercept) > _NARROW.max:
        return False
    return _NARROW.min <= int(pixels.min()) + each.intercept and int(pixels.max()) + each.intercept <= _NARROW.max


def _pixels(each: Slice) -> np.ndarray:
    if each.offset is None:
        return pydicom.dcmread(each.path).pixel_array
    pixels = np.fromfile(each.path, each.dtype, int(np.prod(each.shape)), offset=each.offset).reshape(each.shape)
    if each.unused_bits > 0:  # they may hold anything
        pixels <<= each.unused_bits
        pixels >>= each.unused_bits
    return pixels
