"""Adapts between dictionary transforms and array transforms: rules describe the latter, and traces hold the former."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence, Sized
from copy import copy
from functools import lru_cache
from operator import getitem, is_
from statistics import mode
from typing import Any

import numpy as np
import torch
from monai.transforms import LazyTrait, Rand2DElastic, Transform

from voxlint.runtime.copies import only_outputs
from voxlint.runtime.errors import call_out, theirs_suppressed
from voxlint.runtime.reach import parts

ARRAY_KEY = "image"  # the name of the one value in an array pipeline

_ABSENT = object()
_WHOLE = (str, bytes, np.ndarray, torch.Tensor)
_PER_AXIS = ("spatial_size", "roi_size", "pixdim", "roi_scale", "patch_size", "grid", "k", "slices")


class OverOneKey:
    """A step of an array pipeline, as the dictionary transform that does the same to one key."""

    def __init__(self, original: Any, key: Hashable = ARRAY_KEY) -> None:
        self.original = original
        self.keys: tuple[Hashable, ...] = (key,)
        self.originals: tuple[Any, ...] = (original,)  # one for each key

    @property
    def prob(self) -> float:
        return getattr(self.original, "prob", 1.0)

    @prob.setter
    def prob(self, chance: float) -> None:
        for original in self.originals:
            original.prob = chance

    def __call__(self, data: Mapping[Hashable, object]) -> object:
        if only_outputs(self.original):
            return data
        return _keyed(data, self.keys[0], _applied(self.original, call_out(getitem, data, self.keys[0])))


class InStep(OverOneKey):
    """Random steps of several array pipelines that draw alike, as one dictionary transform."""

    def __init__(self, steps: Sequence[OverOneKey]) -> None:
        self.original = steps[0].original
        self.keys = tuple(key for step in steps for key in step.keys)
        self.originals = tuple(original for step in steps for original in step.originals)

    def __call__(self, data: Mapping[Hashable, object]) -> object:
        seed, made = int(self.original.R.randint(1 << 31)), dict(data)
        for key, original in zip(self.keys, self.originals):
            original.set_random_state(seed)
            made[key] = _applied(original, data[key])
        return made


def _applied(transform: Any, array: object) -> object:
    return transform(array, lazy=False) if isinstance(transform, LazyTrait) else transform(array)


def _keyed(data: Mapping[Hashable, object], key: Hashable, output: object) -> object:
    """The dictionary with ``output`` under ``key``. A list or tuple gives one each, as containers map over those."""
    return [_keyed(data, key, item) for item in output] if isinstance(output, list | tuple) else {**data, key: output}


def keys_of(transform: object) -> tuple[Hashable, ...]:
    keys = getattr(transform, "keys", ())
    if isinstance(keys, tuple | list):
        return tuple(keys)
    return (keys,) if isinstance(keys, str) else ()


def plain(item: Any) -> Any:
    """A transform or an argument with lists and dictionaries for all other sequences and mappings in it.

    MONAI keeps many arguments as they are given, such as OmegaConf's lists. Only what holds one of those is copied.
    """
    kind: type = type(item)
    if not _has_entries(kind):
        return item
    if kind in (list, tuple):
        entries = kind(map(plain, item))
        return item if all(map(is_, entries, item)) else entries
    if kind is dict:
        values = [plain(value) for value in item.values()]
        return item if all(map(is_, values, item.values())) else dict(zip(item, values))
    if Transform in kind.__mro__:
        # A pipeline that a step holds, to invert it, is known by the identity of its steps.
        fields = {name: held for name, held in vars(item).items() if _has_entries(type(held))}  # type: ignore[arg-type]
        changed = {name: plain(held) for name, held in fields.items() if name not in ("transform", "transforms")}
        if any(held is not fields[name] for name, held in changed.items()):
            item = copy(item)
            vars(item).update(changed)
        return item
    with theirs_suppressed():  # an entry may be unset, on which MONAI will fail too
        if isinstance(item, Mapping):
            return {key: plain(value) for key, value in item.items()}
        return (tuple if isinstance(item, tuple) else list)(map(plain, item))
    return item


@lru_cache(maxsize=1024)
def _has_entries(kind: type) -> bool:
    if Transform in kind.__mro__:
        return True
    # The abstract classes come last: asked about a new type, they go through all their subclasses.
    return hasattr(kind, "__iter__") and not issubclass(kind, _WHOLE) and issubclass(kind, Mapping | Sequence)


def unwrapped(transform: object, array_class: type | None) -> Any:
    """The array transform within a dictionary transform. One that holds none has the same attributes itself."""
    if isinstance(transform, OverOneKey):
        return transform.original
    if array_class is not None:
        for part in vars(transform).values():
            if array_class in type(part).__mro__:  # isinstance is slow on abstract classes
                return part
    return transform


def per_key(transform: object, array_transform: object, name: str, keys: Sequence[Hashable]) -> tuple[Any, ...]:
    """An argument for each key. A wrapper keeps those that may differ; the array transform keeps the rest."""
    if type(transform) is InStep:
        held = (_held(original, name) for original in transform.originals)
        return tuple(None if entry is _ABSENT else plain(entry) for entry in held)
    entries = plain(getattr(transform, name, None))
    if isinstance(entries, tuple | list) and len(entries) == len(keys):
        return tuple(entries)
    if isinstance(entries, dict) and all(key in entries for key in keys):
        return tuple(entries[key] for key in keys)
    found = _held(array_transform, name)
    return (None if found is _ABSENT else found,) * len(keys)


def _held(transform: object, name: str) -> object:
    """An attribute of a transform, or of one to which it hands its work."""
    fields = getattr(transform, "__dict__", {})
    if name in fields:
        return fields[name]
    for part in fields.values():
        if callable(part) and Transform in type(part).__mro__:
            found = _held(part, name)
            if found is not _ABSENT:
                return found
    return _ABSENT


def stated_rank(transform: object) -> int | None:
    """The number of spatial axes that a transform's arguments are written for, where they say."""
    held = list(parts(transform))
    given = (vars(part).get(name) for part in held for name in _PER_AXIS)
    ranks = [len(argument) for argument in given if isinstance(argument, Sized) and len(argument) in (2, 3)]
    if ranks:
        return mode(ranks)
    return 2 if any(isinstance(part, Rand2DElastic) for part in held) else None
