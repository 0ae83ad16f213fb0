"""The structure of one item of a data set, which is all that a collate function cares about."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from voxlint.model.size import Shape

Kind = Literal["meta", "tensor", "array", "number", "text", "dict", "list", "other", "unknown"]


class Leaf(NamedTuple):
    """One place in an item. Containers have a leaf too, before those of their contents."""

    path: tuple[Hashable, ...]  # ("boxes", 0) is item["boxes"][0]
    kind: Kind  # "meta" is a MetaTensor, "array" NumPy's; "unknown" could not be traced
    dtype: str = ""  # NumPy's name for arrays and tensors, else the name of the type
    shape: Shape = ()  # for a list or tuple, its length


class Layout(NamedTuple):
    leaves: tuple[Leaf, ...]
    patches: Shape = ()  # the lengths of the lists around the dictionary, outermost first
    shared: frozenset[Hashable] = frozenset()  # the causes of ranges that were settled for all patches at once


@dataclass(frozen=True)
class Batching:
    """How items are put together."""

    batch_size: int = 2
    collate_fn: Callable[..., Any] | None = None  # None is MONAI's list_data_collate
    workers: int | None = None  # None where no loader says
