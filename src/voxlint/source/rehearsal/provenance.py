"""Follows each voxel of a batch through torch's functions, to tell which voxels a network is given.

What is known belongs to a tensor's storage, so every view shares it. It is computed only when a network asks.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_map_only

from voxlint.source.rehearsal.batches import Batch
from voxlint.training.feed import Sizes

FILLED, MIXED = -1, -2  # in the place of a voxel's number: it is padding; it is made of several voxels
Numbers = Callable[[Sizes], torch.Tensor]  # given the batch's spatial size, the number of each element's voxel

# These copy elements to other places, and do the same to their numbers.
_MOVES = frozenset(
    (
        *("flip", "fliplr", "flipud", "rot90", "roll", "cat", "concat", "concatenate", "stack", "__getitem__"),
        *("reshape", "flatten", "repeat", "repeat_interleave", "tile", "index_select", "pad", "interpolate"),
    )
)
# These compute each element from those in its place.
_ELEMENTWISE = frozenset(
    (
        *("to", "type", "type_as", "as_tensor", "tensor", "float", "half", "double", "bfloat16", "clone"),
        *("contiguous", "deepcopy", "add", "radd", "iadd", "sub", "rsub", "isub", "mul", "rmul", "imul", "div"),
        *("truediv", "itruediv", "neg", "pow", "sqrt", "abs", "log", "log1p", "clamp", "clip", "nan_to_num"),
        *("requires_grad", "detach"),
    )
)


class Layout(NamedTuple):
    """Where a tensor's elements lie in its storage."""

    shape: Sizes
    strides: Sizes
    offset: int

    @staticmethod
    def of(tensor: torch.Tensor) -> Layout:
        return Layout(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


@dataclass(frozen=True)
class Source:
    """The voxels that a tensor is made of. They are numbered through the batch, whatever the channel."""

    batch: Batch
    keys: frozenset[Hashable]  # the entries that they come from
    numbers: Numbers

    @staticmethod
    def of_entry(batch: Batch, key: Hashable) -> Source:
        return Source(batch, frozenset([key]), _numbering(tuple(batch.entries[key].shape)))


class _Stored(NamedTuple):
    source: Source
    layout: Layout  # of the tensor that the source describes
    flat: Numbers  # the numbers in the order of the storage
    reference: StorageWeakRef  # keeps the storage's address from being used again


class Provenance:
    def __init__(self) -> None:
        self._stored: dict[int, _Stored] = {}
        self._purge_at = 64

    def start(self, batch: Batch) -> None:
        for key, entry in batch.entries.items():
            if entry.ndim > 2:
                self._store(entry, Source.of_entry(batch, key))

    def source_of(self, tensor: torch.Tensor) -> Source | None:
        if (stored := self._stored.get(storage_id(tensor))) is None:
            return None
        if (layout := Layout.of(tensor)) == stored.layout:
            return stored.source
        return Source(stored.source.batch, stored.source.keys, lambda space: stored.flat(space).as_strided(*layout))

    def follow(
        self,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        tensors: Sequence[torch.Tensor],
        result: object,
    ) -> None:
        """Take note of a call that was given ``tensors``."""
        known = [tensor for tensor in tensors if storage_id(tensor) in self._stored]
        if not known:
            return
        full_name = getattr(function, "__name__", "")
        name = full_name.strip("_")
        writes = full_name == "__setitem__" or (full_name.endswith("_") and not full_name.endswith("__"))
        if writes and name not in _ELEMENTWISE and (len(tensors) > 1 or full_name != "__setitem__"):
            self._stored.pop(storage_id(tensors[0]), None)
        if not isinstance(result, torch.Tensor) or storage_id(result) in self._stored:
            return
        sources = {id(tensor): source for tensor in known if (source := self.source_of(tensor))}
        if len({id(source.batch) for source in sources.values()}) != 1:
            return
        if full_name in _MOVES:
            numbers = _moved(function, args, kwargs, sources)
        elif name in _ELEMENTWISE:
            numbers = _combined([sources[id(each)] for each in known if each.shape == result.shape])
        else:
            return
        if numbers:
            keys = frozenset().union(*(source.keys for source in sources.values()))
            self._store(result, Source(next(iter(sources.values())).batch, keys, numbers))

    def _store(self, tensor: torch.Tensor, source: Source) -> None:
        if not storage_id(tensor):
            return
        storage, layout = tensor.untyped_storage(), Layout.of(tensor)
        count, is_whole = storage.nbytes() // tensor.element_size(), tensor.is_contiguous()

        @cache
        def flat(space: Sizes) -> torch.Tensor:
            if is_whole and count == prod(layout.shape):
                return source.numbers(space).contiguous().view(-1)
            numbers = torch.full((count,), MIXED, dtype=torch.int32)
            numbers.as_strided(*layout).copy_(source.numbers(space))
            return numbers

        if len(self._stored) > self._purge_at:
            self._stored = {key: each for key, each in list(self._stored.items()) if not each.reference.expired()}
            self._purge_at = 2 * len(self._stored) + 16
        self._stored[storage_id(tensor)] = _Stored(source, layout, flat, StorageWeakRef(storage))


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for all views of one storage; 0 for a tensor that has none, as a sparse one."""
    try:
        return int(tensor.untyped_storage()._cdata)
    except (RuntimeError, ValueError):
        return 0


def _numbering(shape: Sizes) -> Numbers:
    def numbers(space: Sizes) -> torch.Tensor:
        """With no ``space``, a voxel has the number of its item."""
        rank, count = len(space), torch.arange(shape[0] * prod(space), dtype=torch.int32)
        ones = (1,) * (len(shape) - 1 - rank)
        if shape[len(shape) - rank :] == space and len(shape) > rank:
            return count.view(shape[0], *ones, *space).expand(shape)
        if shape[1 : 1 + rank] == space:  # channels come last
            return count.view(shape[0], *space, *ones).expand(shape)
        return torch.tensor(MIXED, dtype=torch.int32).expand(shape)

    return numbers


def _moved(
    function: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object], sources: Mapping[int, Source]
) -> Numbers | None:
    """The same call on the numbers. It keeps none of the tensors that are moved."""
    name = function.__name__
    if not args or (isinstance(args[0], torch.Tensor) and id(args[0]) not in sources):
        return None

    def source(tensor: torch.Tensor) -> Source | torch.Tensor:
        return sources.get(id(tensor)) or torch.tensor(FILLED, dtype=torch.int32).expand(tensor.shape)

    moved, rest = tree_map_only(torch.Tensor, source, args[0]), args[1:]

    def numbers(space: Sizes) -> torch.Tensor:
        given = tree_map_only(Source, lambda each: each.numbers(space), moved)
        if name == "pad":
            return function(given, rest[0] if rest else kwargs["pad"], value=FILLED)
        if name == "interpolate":
            sizes = dict(zip(("size", "scale_factor"), rest))
            sizes |= {key: kwargs[key] for key in ("size", "scale_factor") if key in kwargs}
            return function(given.double(), **sizes, mode="nearest-exact").int()
        return function(given, *rest, **kwargs)

    return numbers


def _combined(sources: Sequence[Source]) -> Numbers | None:
    if len(sources) < 2:
        return sources[0].numbers if sources else None

    def numbers(space: Sizes) -> torch.Tensor:
        first, *others = (source.numbers(space) for source in sources)
        for other in others:
            first = torch.where(first == other, first, MIXED)
        return first

    return numbers
