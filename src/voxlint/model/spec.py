"""A described image, for checks without files."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np

from voxlint.model.affine import IDENTITY, Affine
from voxlint.model.grid import RIGID, StatedStretch
from voxlint.model.header import Header
from voxlint.model.size import FILE, SPEC, Size, span

_DIRECTIONS = {"R": (0, 1), "L": (0, -1), "A": (1, 1), "P": (1, -1), "S": (2, 1), "I": (2, -1)}


def dtype_name(dtype: Any) -> str:
    """NumPy's name for a NumPy, torch or Python type."""
    text = str(dtype)
    return text[6:] if text.startswith("torch.") else np.dtype(dtype).name


@dataclass(frozen=True)
class Spec:
    """Stands for a file where the pipeline loads its key, and for a loaded image where it does not.

    Args:
        shape: the size of each axis, a ``(min, max)`` pair where it varies, or ``None`` where it is unknown.
            An axis beyond the spatial ones holds channels: the first or the last, whichever is shorter.
        spacing: the voxel size, one number per spatial axis, or a ``(min, max)`` pair where it varies.
        axcodes: the orientation, such as ``"LPS"``.
        dtype: the type of the stored values.
        classes: the values in a label map.
    """

    shape: Sequence[int | tuple[int, int] | None]
    spacing: Sequence[float | tuple[float, float]] | float | None = None
    axcodes: str | None = None
    dtype: Any = None
    classes: Sequence[float] | None = None

    def __post_init__(self) -> None:
        for name in ("shape", "spacing", "classes"):
            if isinstance(given := getattr(self, name), np.ndarray):
                object.__setattr__(self, name, given.tolist())
        if self.axcodes is not None:
            object.__setattr__(self, "axcodes", "".join(self.axcodes))
        if not isinstance(self.shape, Sequence) or not self.shape or not all(map(_is_size, self.shape)):
            raise ValueError(f"a Spec's shape holds positive integers, (min, max) pairs or None; got {self.shape!r}")
        if not all(map(_is_spacing, self._spacings)) or not 0 < len(self._spacings) <= min(len(self.shape), 3):
            form = "one positive number or (min, max) pair per spatial axis"
            raise ValueError(f"a Spec's spacing is {form}; got {self.spacing!r}")
        codes = (self.axcodes or "").upper()
        if len({_DIRECTIONS[code][0] for code in codes if code in _DIRECTIONS}) != len(codes):
            raise ValueError(f"a Spec's axcodes name each axis once, as 'RAS' or 'LPS' do; got {self.axcodes!r}")
        if self.classes is not None and not (
            isinstance(self.classes, Collection) and all(isinstance(c, Real) for c in self.classes)
        ):
            raise ValueError(f"a Spec's classes are the values in the label, such as (0, 1, 2); got {self.classes!r}")
        try:
            dtype_name(self.dtype)
        except TypeError:
            raise ValueError(f"a Spec's dtype is a NumPy or torch type, such as 'int16'; got {self.dtype!r}") from None

    @property
    def _spacings(self) -> Sequence[Any]:
        given = getattr(self.spacing, "tolist", lambda: self.spacing)()
        return given if isinstance(given, Sequence) else [1.0 if given is None else given]

    @cached_property
    def _spacing_ends(self) -> list[Sequence[float]]:
        """The least and the greatest spacing on each of three axes."""
        ends = [each if isinstance(each, Sequence) else (float(each),) * 2 for each in self._spacings]
        return ends * 3 if len(ends) == 1 else [*ends, (1.0, 1.0)][:3]

    @cached_property
    def stretch(self) -> tuple[float, float]:
        """Bounds on its voxel size, as multiples of the one in its header, which lies midway."""
        by_axis = [(2 * low / (low + high), 2 * high / (low + high)) for low, high in self._spacing_ends]
        return RIGID if all(each == RIGID for each in by_axis) else StatedStretch.of(by_axis)

    def with_spacing_at(self, coarsest: bool) -> Spec:
        """A copy whose spacing is at one end of its ranges."""
        ends = [each[coarsest] if isinstance(each, Sequence) else each for each in self._spacings]
        return self if self.stretch is RIGID else replace(self, spacing=ends)

    def header(self) -> Header:
        shape = tuple(_size(size, axis) for axis, size in enumerate(self.shape))
        rank = len(self.spacing) if isinstance(self.spacing, Sequence) else min(len(shape), 3)
        dtype = dtype_name(self.dtype or ("float32" if self.classes is None else "int16"))
        channel = None
        if len(shape) > rank:
            first, last = (size if isinstance(size, int) else float("inf") for size in (shape[0], shape[-1]))
            channel = 0 if first < last else -1
        return Header(shape, dtype, self._affine(), channel, "spec")

    def _affine(self) -> Affine:
        spacing = [(low + high) / 2 for low, high in self._spacing_ends]
        directions = [_DIRECTIONS[code] for code in (self.axcodes or "").upper()]
        directions += [(world, 1) for world in range(3) if all(world != taken for taken, _ in directions)]
        entries = [0.0] * len(IDENTITY)
        for axis, (world, sign) in enumerate(directions):
            entries[4 * world + axis] = float(sign * spacing[axis])
        return tuple(entries)


def spec_of(given: object) -> Spec | None:
    """The ``Spec`` of a sample's entry, which may list one for each channel."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    return first if isinstance(first, Spec) else None


def _is_spacing(length: object) -> bool:
    ends = length if isinstance(length, tuple | list) else (length, length)
    return len(ends) == 2 and all(hasattr(end, "__float__") for end in ends) and 0 < ends[0] <= ends[1] < inf


def _is_size(size: object) -> bool:
    if isinstance(size, tuple | list):
        return len(size) == 2 and all(isinstance(end, Integral) for end in size) and 0 < size[0] <= size[1]
    return size is None or (isinstance(size, Integral) and int(size) > 0)


def _size(size: int | tuple[int, int] | None, axis: int) -> Size:
    if size is None:
        return span(1, None, FILE, 0, axis)
    return span(int(size[0]), int(size[1]), SPEC, 0, axis) if isinstance(size, tuple | list) else int(size)
