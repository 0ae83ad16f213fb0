"""The one walker of objects: it finds what an object holds or refers to, without calling any of it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from itertools import islice
from math import inf
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from voxlint.runtime.errors import is_installed, is_library

MOST_LOOKED_AT = 256  # entries of one container; longer ones hold data, not transforms
MAX_DEPTH = 12
_SCALARS = (str, int, float, bool, type(None), bytes, slice)
_PLAIN = frozenset((*_SCALARS, np.ndarray, torch.Tensor, np.random.RandomState, torch.dtype, threading.local))
_HOLDERS = frozenset((dict, list, tuple, partial, MethodType))
_NO_PARTS = (type, list, tuple)
_NO_INSTANCES = (*_HOLDERS, FunctionType, str, type, ModuleType, np.ndarray, torch.Tensor)


def walk(
    roots: Iterable[object],
    inside: Callable[[Any], Iterable[object]],
    skipped: Collection[object] = (),
    max_depth: float = inf,
) -> Iterator[Any]:
    """The roots and all that ``inside`` leads to from them, depth first and each once, but for ``skipped`` types.

    An object is looked into after it has been yielded, so the caller may change what it holds.
    """
    seen, pending = set(), [(root, 0) for root in roots if type(root) not in skipped]
    while pending:
        item, depth = pending.pop()
        if id(item) not in seen and depth <= max_depth:
            seen.add(id(item))
            yield item
            for held in inside(item):
                if type(held) not in skipped:
                    pending.append((held, depth + 1))


def attributes(item: object) -> dict[str, Any]:
    """An object's attributes; none if it has no plain dictionary of them, as some of numba's."""
    fields = getattr(item, "__dict__", None)
    return fields if isinstance(fields, dict) else {}


def parts(root: object) -> Iterator[Any]:
    """``root`` and the callable objects that it holds, at any depth."""
    return filter(_is_part, walk([root], _inside_part, _PLAIN))


def _is_part(item: object) -> bool:
    return callable(item) and not isinstance(item, _NO_PARTS) and isinstance(getattr(item, "__dict__", None), dict)


def _inside_part(item: object) -> Iterable[object]:
    if isinstance(item, (list, tuple)):
        return item
    return vars(item).values() if _is_part(item) else ()


def holds_user_code(roots: Iterable[object]) -> bool:
    """Whether using any of these objects can run code other than that of MONAI and its own libraries."""
    return any(map(_is_user_code, walk(roots, _inside_library_object, _PLAIN)))


def _is_user_code(item: Any) -> bool:
    kind: type = type(item)
    if kind in _HOLDERS:
        return False
    if kind is FunctionType or isinstance(item, type):
        return not is_library(item.__module__)
    return not is_library(kind.__module__) and kind.__module__ != "logging"


def _inside_library_object(item: Any) -> Iterable[object]:
    kind: type = type(item)
    if kind is dict:
        return item.values()
    if kind is tuple or kind is list:
        return item
    if kind is partial:
        return item.func, item.args, item.keywords
    if kind is MethodType:
        return item.__self__, item.__func__
    return attributes(item).values() if _may_hold_code(kind) else ()


@cache
def _may_hold_code(kind: type) -> bool:
    return kind.__module__.startswith("monai.") and not issubclass(kind, type | Enum | torch.Tensor)


def reached(root: object, texts: bool = False) -> Iterator[Any]:
    """``root`` and the objects that it holds or that its code names, but for functions, arrays, classes and modules.

    Strings come only with ``texts``.
    """
    for item in walk([root], _named_or_held, max_depth=MAX_DEPTH):
        if _is_instance(item) or (texts and isinstance(item, str)):
            yield item


def code_names(root: object, *names: str) -> bool:
    """Whether the user's code that ``root`` reaches, through any of its methods, uses one of these names."""

    def inside(item: Any) -> Iterable[object]:
        if isinstance(item, CodeType):
            return item.co_consts
        if isinstance(item, staticmethod | classmethod):
            return [item.__func__]
        if isinstance(item, FunctionType):
            return () if is_library(item.__module__) else [item.__code__, *_named_by(item), item.__dict__]
        if isinstance(item, type):
            return () if is_library(item.__module__) else [*vars(item).values(), *item.__bases__]
        if isinstance(item, ModuleType):
            file = vars(item).get("__file__")
            return list(vars(item).values()) if file and not is_installed(file) else ()
        return [type(item), *_named_or_held(item)]

    codes = (item for item in walk([root], inside, _PLAIN, MAX_DEPTH) if isinstance(item, CodeType))
    return any(name in code.co_names for code in codes for name in names)


def _is_instance(item: object) -> bool:
    if isinstance(item, _NO_INSTANCES):
        return False
    return type(item).__module__.partition(".")[0] not in ("logging", "threading")


def _named_or_held(item: object) -> Iterable[object]:
    if _is_instance(item):
        methods = (vars(type(item)).get(name) for name in ("__call__", "__getitem__", "__iter__"))
        return [*attributes(item).values(), *methods]
    if isinstance(item, list | tuple | dict):
        return list(islice(item.values() if isinstance(item, dict) else item, MOST_LOOKED_AT))
    if isinstance(item, MethodType):
        return [item.__self__]
    if isinstance(item, FunctionType):
        return [held for held in _named_by(item) if not isinstance(held, list | tuple | dict)]
    if isinstance(item, partial):
        return [item.func, item.args, item.keywords]
    return ()


def _named_by(function: FunctionType) -> list[object]:
    """What a user's function reaches through its closure and its globals."""
    if is_library(function.__module__):
        return []
    held = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            held.append(cell.cell_contents)
    return held + [function.__globals__.get(name) for name in function.__code__.co_names]
