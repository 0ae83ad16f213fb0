"""The arguments that a transform was built with, as short texts.

Only stored attributes are read, so no property or method of a transform runs.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import lru_cache, partial
from inspect import unwrap
from types import BuiltinFunctionType, FunctionType, MethodType

import numpy as np
import torch

from voxlint.engine.wrappers import plain
from voxlint.model.privacy import private

_MOST_ENTRIES = 6
_LONGEST_TEXT = 40
_DEPTH = 4  # of the transforms inside a dictionary transform, which hold its arguments
_CHOICES = ("mode", "key", "keys", "axcodes", "method", "name")  # endings of MONAI's arguments that name no patient


def wrapped_function(transform: object) -> object:
    """The function of a ``Lambda``, or the first of a ``Lambdad``, which holds one for each key."""
    function = _stored(transform).get("func") if is_monai(transform) else None
    return function[0] if isinstance(function, tuple) and function else function


def _stored(thing: object) -> Mapping[str, object]:
    try:
        return object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return {}


def is_monai(thing: object) -> bool:
    return type(thing).__module__.startswith("monai.")


@lru_cache(maxsize=256)
def _parameters(kind: type) -> tuple[str, ...]:
    names: list[str] = []
    for base in kind.__mro__:
        function = vars(base).get("__init__")
        if isinstance(function, FunctionType):
            code = unwrap(function).__code__
            names += code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    return tuple(dict.fromkeys(names))


def arguments_of(transform: object) -> dict[str, str]:
    """The constructor's arguments, as far as the transform or those inside it keep them under their names."""
    if isinstance(transform, partial):
        given = {**{f"args[{n}]": value for n, value in enumerate(transform.args)}, **transform.keywords}
        return {name: private(short_form(value, True), "...") for name, value in given.items()}
    held: dict[str, object] = {}
    level = [plain(transform) if is_monai(transform) else transform]
    for _ in range(_DEPTH):
        for part in level:
            held = {**_stored(part), **held}
        level = [inner for part in level for inner in _stored(part).values() if is_monai(inner)]
    kind: type = type(transform)
    names = _parameters(kind)
    if isinstance(held.get("slices"), tuple | list):  # a crop keeps its region in this form alone
        held["roi"], names = held["slices"], (*names, "roi")
    values = {name: held.get(name, held.get(f"_{name}")) for name in names if name in held or f"_{name}" in held}
    texts = {name: short_form(value, name.endswith(_CHOICES)) for name, value in values.items()}
    return texts if is_monai(transform) else {name: private(text, "...") for name, text in texts.items()}


def short_form(value: object, public: bool) -> str:
    """A short form of ``value``. Its strings and paths are private unless ``public``."""
    if isinstance(value, Enum):
        return short_form(value.value, is_monai(value))
    if isinstance(value, str | os.PathLike):
        text = str(value)
        text = repr(text if len(text) <= _LONGEST_TEXT else "..." + text[-_LONGEST_TEXT:])
        return text if public else private(text, "...")
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        small = value.ndim <= 1 and sum(value.shape) <= _MOST_ENTRIES
        return short_form(value.tolist(), public) if small else f"<{'x'.join(map(str, value.shape))} array>"
    if isinstance(value, tuple | list):
        return _short_sequence(value, public)
    if isinstance(value, slice):
        return f"{short_form(value.start, public)}:{short_form(value.stop, public)}"
    if isinstance(value, partial):
        return short_form(value.func, public)
    if isinstance(value, FunctionType | BuiltinFunctionType | MethodType | np.ufunc | type):
        return value.__name__
    if isinstance(value, float):
        return f"{value + 0.0:.6g}"
    return str(value) if value is None or isinstance(value, int | np.dtype | torch.dtype) else type(value).__name__


def _short_sequence(values: Sequence[object], public: bool) -> str:
    entries = [short_form(entry, public) for entry in values[:_MOST_ENTRIES]]
    if len(values) > _MOST_ENTRIES:
        entries.append("...")
    if len(set(entries)) == 1 and not isinstance(values[0], int | float):  # MONAI's copy for each key
        return entries[0]
    return f"({entries[0]},)" if len(values) == 1 else f"({', '.join(entries)})"
