"""The batches that a rehearsed program is given, and the passes over its loaders."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import Compose
from torch.utils.data import DataLoader

from voxlint.training.feed import Sizes

MINIATURE_SIDES = {2: 32, 3: 16}  # by the number of spatial axes


class Script(Enum):
    """What the network answers in one pass."""

    RIGHT = "right"
    WRONG = "wrong"
    SHIFTED = "right, with all logits above 0 where a softmax has been trained, which leaves their level free"
    HESITANT = "right, but barely"
    FIRST_WRONG = "wrong for the first batch"
    LAST_WRONG = "the same, with the batches in reverse order"


@dataclass(eq=False)
class Pass:
    """One iteration over a loader."""

    loader: DataLoader
    location: str  # of the program's line that started it
    script: Script = Script.RIGHT
    is_first: bool = True  # of its loop
    is_miniature: bool = False
    is_open: bool = True  # the program still holds its iterator
    is_finished: bool = False  # it has asked for a batch after the last; an exception or a break leaves this false
    is_cut: bool = False  # it ends before its loader does
    served: int = 0  # batches
    trains: bool = False  # a gradient has gone back through one of its answers
    inverts: bool = False  # the program undoes the pipeline, for which it needs the true sizes
    shows_loss: bool = False
    saves: bool = False  # the program writes an image after an answer
    answers: int = 0
    steps_before: int = 0  # of training
    has_doubt: bool = False  # some answer may not have been the right one for its input
    targets: set[tuple[torch.nn.Module, Hashable]] = field(default_factory=set)  # each network, and what it answered
    spaces: set[Sizes] = field(default_factory=set)  # spatial sizes of the entries that the network was given
    classes: dict[tuple[int, int], frozenset[int]] = field(default_factory=dict)  # by batch and item: those it holds
    class_count: int = 0
    is_shifted: bool = False
    is_dense: bool = False  # each voxel has a class, and not each item
    scores: dict[tuple[str, str], Any] = field(default_factory=dict)  # shown since its last answer, by line and name
    running_scores: set[tuple[str, str]] = field(default_factory=set)  # those also shown between its batches

    @property
    def is_sure(self) -> bool:
        return bool(self.targets) and not self.has_doubt


@dataclass(eq=False)
class Reading:
    """How a batch was made."""

    files: list[str] = field(default_factory=list)  # the images that were opened
    pipeline: Compose | None = None  # the first that was called
    sample: object = None  # what that was given


@dataclass(eq=False)
class Batch:
    """What a loader has handed out, or what the program has made of a scan by a pipeline or by hand."""

    content: object
    of: Pass | None = None
    position: int = 0
    is_wrong: bool = False  # the network is to answer wrongly
    is_miniature: bool = False
    reading: Reading = field(default_factory=Reading)
    whole: torch.Tensor | None = None  # of one that was made by hand: the image, of which it may be a window

    @cached_property
    def entries(self) -> dict[Hashable, torch.Tensor]:
        return dict(_entries(self.content))

    @cached_property
    def size(self) -> int:
        return sum(entry.numel() for entry in self.entries.values())


def _entries(held: object, path: tuple[Hashable, ...] = ()) -> Iterator[tuple[Hashable, torch.Tensor]]:
    """The tensors in a batch, each with its key or position. One that lies deeper has a tuple of them."""
    if isinstance(held, torch.Tensor):
        yield (path[0] if len(path) == 1 else path or "image"), held
    elif isinstance(held, Mapping | list | tuple):
        for key, entry in held.items() if isinstance(held, Mapping) else enumerate(held):
            if not str(key).endswith(("meta_dict", "_transforms", "_coord")):
                yield from _entries(entry, (*path, key))


def copied(content: Any, change: Callable[[torch.Tensor], torch.Tensor] = torch.clone) -> Any:
    """A copy of a batch, with ``change`` applied to each tensor."""
    if isinstance(content, torch.Tensor):
        return change(content)
    if isinstance(content, dict):
        made = copy(content)
        made.update({key: copied(entry, change) for key, entry in content.items()})
        return made
    if type(content) in (list, tuple):
        return type(content)(copied(entry, change) for entry in content)
    return content


def miniature(content: object, space: Sizes) -> object:
    """A batch of the same form, in which each image of the size ``space`` keeps a few evenly spread voxels."""

    def small(entry: torch.Tensor) -> torch.Tensor:
        if tuple(entry.shape[-len(space) :]) != space or entry.ndim <= len(space):
            return entry
        voxels = entry.as_subclass(torch.Tensor)
        for axis, size in enumerate(space, -len(space)):
            side = min(size, MINIATURE_SIDES[len(space)])
            voxels = voxels.index_select(axis, (2 * torch.arange(side) + 1) * size // (2 * side))
        return like(voxels, entry, with_history=False)

    return copied(content, small)


def like(voxels: torch.Tensor, model: torch.Tensor, with_history: bool = True) -> torch.Tensor:
    """``voxels`` with the metadata of ``model``, if that has any, as one of torch's functions would return them."""
    if not isinstance(model, MetaTensor):
        return voxels
    made = voxels.as_subclass(MetaTensor)
    made.copy_meta_from(model)
    if not with_history:
        made.applied_operations = [[] for _ in made.applied_operations] if made.is_batch else []
    return made
