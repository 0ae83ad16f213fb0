"""The structure of one item of a data set, which is all that a collate function cares about."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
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
    """The structure of one item as a collate function sees it."""

    leaves: tuple[Leaf, ...]
    patches: Shape = ()  # the lengths of the lists around the dictionary, outermost first
    shared: frozenset[Hashable] = frozenset()  # the causes of ranges that were settled for all patches at once
    untraced: tuple[int, ...] | None = None  # the steps that were not analysed, if any may have added or removed keys


@dataclass(frozen=True)
class Epoch:
    """How a loader goes through its data. By default it shuffles, so that any cases can meet."""

    in_order: bool = False
    batches: Sequence[Sequence[int]] | None = None  # as a sampler was seen to give them
    draws: int | None = None  # items in an epoch, where that is not one for each case
    drop_last: bool = False
    batched: bool = True  # else each item is a batch already


@dataclass(frozen=True)
class Batching:
    """How items are put together."""

    batch_size: int = 2
    collate_fn: Callable[..., Any] | None = None  # None is MONAI's list_data_collate
    workers: int | None = None  # None where no loader says
    epoch: Epoch = Epoch()

    def batches(self, cases: int) -> Sequence[Sequence[int]] | None:
        """The cases that meet; ``None`` where any can."""
        if not self.epoch.in_order:
            return self.epoch.batches
        size = self.batch_size
        end = cases - cases % size if self.epoch.drop_last else cases
        return [range(start, min(start + size, end)) for start in range(0, end, size)]

    def sizes(self, cases: int) -> dict[int, Sequence[int]]:
        """The numbers of items that a batch can hold, largest first, each with the cases that can be in it."""
        if (batches := self.batches(cases)) is None:
            full, left = divmod(cases if self.epoch.draws is None else self.epoch.draws, self.batch_size)
            counts = [self.batch_size] if full else []
            if left and not self.epoch.drop_last:
                counts.append(left)
            return dict.fromkeys(counts, range(cases))
        members: dict[int, set[int]] = {}
        for batch in batches:
            members.setdefault(len(batch), set()).update(case for case in batch if case < cases)
        return {size: sorted(members[size]) for size in sorted(members, reverse=True)}
