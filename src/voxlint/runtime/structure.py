"""The structure of a real value, without its data."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch.utils.data._utils.collate import default_collate_fn_map

from voxlint.model.layout import Kind, Leaf
from voxlint.model.spec import dtype_name

SHORT_LIST = 8  # a longer list keeps its first element, and those unlike it
MOST_UNLIKE = 32
MAX_DEPTH = 32

# Arrays that torch refuses. Their kind is "other", and these stand in place of a dtype.
REVERSED = "NumPy array with negative strides"
SWAPPED = "NumPy array in a foreign byte order"
WORDS = "NumPy array of strings or objects"
SPARSE = "sparse or nested tensor"
AS_REVERSED = (Leaf((), "other", REVERSED),)

_SCALARS: dict[type, Kind] = {str: "text", bytes: "text", int: "number", float: "number", bool: "number"}
_dtype_name = cache(dtype_name)


def leaves(value: object, path: tuple[Hashable, ...] = ()) -> tuple[Leaf, ...]:
    """Every place in ``value``, containers before their contents."""
    kind = _SCALARS.get(type(value))
    if kind:
        return (Leaf(path, kind, type(value).__name__),)
    return tuple(_walk(value, path, ()))


def _walk(value: Any, path: tuple[Hashable, ...], around: tuple[int, ...]) -> list[Leaf]:
    leaf = _leaf(value, path)
    found = [leaf]
    if leaf.kind not in ("dict", "list", "meta"):
        return found
    if id(value) in around or len(around) >= MAX_DEPTH:
        return [Leaf(path, "unknown")]
    around = (*around, id(value))
    if leaf.kind == "list" and len(value) > SHORT_LIST:
        return found + _long_list(value, path, around)
    if leaf.kind == "meta":  # MONAI collates the metadata too; its scalars always stack
        entries: Any = ((key, entry) for key, entry in value.meta.items() if not _is_scalar(entry))
    else:
        entries = value.items() if leaf.kind == "dict" else enumerate(value)
    for key, entry in entries:
        found += _walk(entry, (*path, key), around)
    return found


def _is_scalar(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.ndim and value.dtype.kind in "biuf" and value.dtype.isnative
    return isinstance(value, str | int | float | np.number)


def _long_list(value: Sequence[object], path: tuple[Hashable, ...], around: tuple[int, ...]) -> list[Leaf]:
    first = _walk(value[0], (), around)
    kept = {0: first}
    if not isinstance(value, range) and {_SCALARS.get(kind) for kind in set(map(type, value))} != {first[0].kind}:
        for index, element in enumerate(value):
            if index and (other := _walk(element, (), around)) != first:
                kept[index] = other
                if len(kept) > MOST_UNLIKE:
                    break
    return [leaf._replace(path=(*path, index, *leaf.path)) for index, inner in kept.items() for leaf in inner]


def _leaf(value: object, path: tuple[Hashable, ...]) -> Leaf:
    name = type(value).__name__
    if kind := _SCALARS.get(type(value)):
        return Leaf(path, kind, name)
    if isinstance(value, torch.Tensor):
        if type(value) is not torch.Tensor:  # a subclass makes every attribute slow
            kind, value = "meta" if isinstance(value, MetaTensor) else None, value.as_subclass(torch.Tensor)
        if value.is_nested or value.layout != torch.strided:
            return Leaf(path, "other", SPARSE)
        return Leaf(path, kind or "tensor", _dtype_name(value.dtype), tuple(value.shape))
    if isinstance(value, np.ndarray):
        flaw = _flaw(value)
        return Leaf(path, "other" if flaw else "array", flaw or _dtype_name(value.dtype), value.shape)
    if isinstance(value, str | bytes):
        return Leaf(path, "text", "str")
    if isinstance(value, np.number | np.bool_):
        return Leaf(path, "number", _dtype_name(value.dtype))
    if isinstance(value, int | float):
        return Leaf(path, "number", "int" if isinstance(value, int) else "float")
    if isinstance(value, tuple(default_collate_fn_map)):  # the user has taught torch to collate it
        return Leaf(path, "unknown", name)
    if isinstance(value, Mapping):
        return Leaf(path, "dict", name)
    if isinstance(value, Sequence):
        return Leaf(path, "list", name, (len(value),))
    if isinstance(value, type):
        return Leaf(path, "other", f"class {value.__name__}")
    return Leaf(path, "other", f"data set {name}" if isinstance(value, torch.utils.data.Dataset) else name)


def _flaw(array: np.ndarray) -> str:
    if array.dtype.kind not in "biufc":
        return WORDS
    if not array.dtype.isnative:
        return SWAPPED
    return REVERSED if is_reversed(array) else ""


def is_reversed(held: object) -> bool:
    return isinstance(held, np.ndarray) and min(held.strides, default=0) < 0


def array_kind(held: object) -> Any:
    """The kind of an array: "meta", "tensor" or "array"; ``None`` for anything but an array of numbers."""
    if isinstance(held, torch.Tensor):
        return "meta" if isinstance(held, MetaTensor) else "tensor"
    return "array" if isinstance(held, np.ndarray) and held.dtype.kind in "biufc" else None


def as_numpy(held: object) -> np.ndarray:
    if isinstance(held, torch.Tensor):
        plain = held if type(held) is torch.Tensor else held.as_subclass(torch.Tensor)
        return (plain.float() if plain.dtype == torch.bfloat16 else plain).numpy(force=True)
    return np.asarray(held)
