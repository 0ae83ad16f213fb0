"""Copies a pipeline in the caller's process. Unlike ``deepcopy``, this calls none of the user's methods."""

from __future__ import annotations

from copy import deepcopy
from functools import cache
from types import BuiltinFunctionType
from typing import Any

import numpy as np
import torch

_GENERATORS = (np.random.RandomState, np.random.Generator)


def working_copy(item: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy with its own steps and random states. Functions, networks, arrays and other resources are shared."""
    copies = {} if copies is None else copies
    kind: Any = type(item)
    if id(item) in copies:
        return copies[id(item)]
    if kind in _GENERATORS:
        return copies.setdefault(id(item), deepcopy(item))
    if kind is tuple:
        return tuple(working_copy(entry, copies) for entry in item)
    if kind is list:
        copies[id(item)] = entries = []
        entries += [working_copy(entry, copies) for entry in item]
        return entries
    if kind is dict:
        copies[id(item)] = fields = {}
    elif _is_step(kind):
        copies[id(item)] = object.__new__(kind)
        fields = object.__getattribute__(copies[id(item)], "__dict__")
    else:
        return item
    held = item if kind is dict else object.__getattribute__(item, "__dict__")
    fields.update({name: working_copy(entry, copies) for name, entry in held.items()})
    return copies[id(item)]


@cache
def _is_step(kind: type) -> bool:
    """Whether it is callable, and its ``__dict__`` is all that there is to it."""
    classes = kind.__mro__[:-1]
    members = {name: member for cls in classes for name, member in vars(cls).items() if name != "__slots__" or member}
    if "__call__" not in members or "__dict__" not in members or torch.nn.Module in classes:
        return False
    is_native = any(isinstance(vars(cls).get("__new__"), BuiltinFunctionType) for cls in classes)
    return not is_native and members.keys().isdisjoint(("__slots__", "__del__"))
