"""Makes what a network is to return: the label at the voxels that it was given, or else noise of the right form."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil, log, prod
from typing import NamedTuple

import torch
from torch.nn.functional import interpolate
from torch.utils._pytree import tree_flatten

from voxlint.model.names import KeyRoles
from voxlint.source.rehearsal.batches import Batch, Script
from voxlint.source.rehearsal.forms import Head
from voxlint.source.rehearsal.provenance import FILLED, Source
from voxlint.training.feed import Sizes

# Logits. Beyond these a sigmoid rounds to 1, and a cross entropy that is written by hand is not a number.
IN_TRAINING, IN_EVALUATION, HESITANT = 7.0, 15.0, 0.45
NOISE, SAMPLED_VOXELS = 0.1, 100_000


@dataclass(eq=False)
class Target:
    """An entry of a batch, read as what an output of so many channels should be."""

    key: Hashable
    voxels: torch.Tensor  # its axes are the items, its own channels, and the voxels of ``space``
    space: Sizes
    channels: int  # of the output
    is_named_label: bool

    @property
    def is_index(self) -> bool:
        """Whether its one number picks a channel."""
        return self.voxels.shape[1] == 1 < self.channels

    @cached_property
    def _is_whole(self) -> bool:
        return not self.voxels.is_floating_point() or torch.equal(self.voxels, self.voxels.round())

    @cached_property
    def is_plain(self) -> bool:
        """Whether it holds classes, each of which has its channel."""
        highest = self.channels - 1 if self.is_index else 1
        return self._is_whole and bool(self.voxels.min() >= 0) and bool(self.voxels.max() <= highest)

    @cached_property
    def holds_classes(self) -> bool:
        """Or else values that the network is to give as they are."""
        if self.is_index or self.is_plain:
            return True
        if not self.space:
            return False
        return self.is_named_label and (self._is_whole or bool(0 <= self.voxels.min() <= self.voxels.max() <= 1))

    @cached_property
    def _table(self) -> torch.Tensor:
        """A column for each voxel of the batch, and a last one for padding."""
        voxels = self.voxels
        if self.is_index:
            voxels = voxels.to(torch.int16)
        elif self.holds_classes:
            voxels = voxels > 0.5
        columns = voxels.movedim(1, 0).flatten(1)
        return torch.cat([columns, columns.new_zeros(len(columns), 1)], 1)

    @cached_property
    def classes(self) -> list[frozenset[int]]:
        """For each item, the channels that it sets somewhere."""
        items = self._table[:, :-1].unflatten(1, (len(self.voxels), -1)).movedim(1, 0)
        if self.is_index:
            found = (torch.bincount(item[0].clamp(0, self.channels))[: self.channels] for item in items)
        else:
            found = (item.any(1) for item in items)
        return [frozenset(each.nonzero().flatten().tolist()) for each in found]

    def at(self, numbers: torch.Tensor, is_wrong: bool = False) -> torch.Tensor:
        """What the channels should be at these voxels: true or false where it holds classes."""
        picked = self._table[:, numbers].movedim(0, 1)
        if self.is_index:
            channels = torch.arange(self.channels, dtype=picked.dtype).view(1, -1, *(1,) * (numbers.ndim - 1))
            return picked == (channels.roll(1, 1) if is_wrong else channels)
        if not is_wrong:
            return picked
        if self.holds_classes:
            return ~picked
        return picked.float() + float(self.voxels.max()) - float(self.voxels.min()) + 1


class Aim(NamedTuple):
    """The target of one call of a network, and the voxels of it that the call is about."""

    target: Target
    numbers: torch.Tensor  # its axes are the items, and the output's spatial ones
    head: Head  # the first output that stands for the target
    is_only: bool  # no other entry or output could be meant
    image_key: Hashable  # of an entry that the network was given

    @property
    def is_label(self) -> bool:
        """Or else the target is the bright parts of the image, which stand for a label that the batch lacks."""
        return self.target.key != self.image_key

    @property
    def is_in_place(self) -> bool:
        """Whether the output lies on the whole label, voxel for voxel."""
        items, _, voxels = self.target.voxels.shape
        return torch.equal(self.numbers.flatten(), torch.arange(items * voxels, dtype=self.numbers.dtype))


class Mixed(Exception):
    """The batch has a target, but the network's input mixes the voxels that it is about."""


class Targets:
    """Finds in a batch what a network's output stands for."""

    def __init__(self, roles: KeyRoles) -> None:
        self._roles = roles
        self._batch: Batch | None = None
        self._found: dict[Hashable, list[Target]] = {}

    def aim(self, form: object, image: torch.Tensor, source: Source, predicts: bool) -> Aim | None:
        """``predicts``: the network may be taken to segment, so that a mask is made up where the batch has none."""
        heads = [leaf for leaf in tree_flatten(form)[0] if isinstance(leaf, Head)]
        scored = [head for head in heads if _is_dense(head, image) or _is_per_item(head, image)]
        for head in sorted(scored, key=lambda head: not _is_dense(head, image)):
            rank = image.ndim - 2 if _is_dense(head, image) else 0
            targets = self._targets(source, _channels(head, rank), bool(rank))
            if not targets and predicts and rank and len(source.keys) == 1:
                targets = self._made_up(source, _channels(head, rank))
            if targets:
                if (numbers := _numbers(source, targets[0].space, rank)) is None:
                    raise Mixed
                is_only = all(other.shape == head.shape for other in scored)
                is_only = is_only and all(torch.equal(other.voxels, targets[0].voxels) for other in targets[1:])
                return Aim(targets[0], numbers, head, is_only, next(iter(source.keys)))
        return None

    def _made_up(self, source: Source, channels: int) -> list[Target]:
        (key,) = source.keys
        if (key, channels) not in self._found:
            entry = source.batch.entries[key].detach().as_subclass(torch.Tensor)
            whole = source.batch.whole
            level = bright_level(entry if whole is None else whole.detach().as_subclass(torch.Tensor)[:1])
            bright = (entry[:, :1] > level).flatten(2)
            target = Target(key, bright.to(torch.uint8), tuple(entry.shape[2:]), channels, is_named_label=True)
            self._found[key, channels] = [target] if entry.ndim > 3 else []
        return self._found[key, channels]

    def _targets(self, source: Source, channels: int, is_dense: bool) -> list[Target]:
        if source.batch is not self._batch:
            self._batch, self._found = source.batch, {}
        if (key := (source.keys, channels, is_dense)) not in self._found:
            fitting = list(_fitting(source, channels, is_dense, self._roles))
            named = [each for each in fitting if self._roles.is_listed(each.key)]
            named = named or [each for each in fitting if self._roles.is_target(each.key)]
            named = named or [each for each in fitting if each.is_named_label]
            self._found[key] = named or [each for each in fitting if each.is_plain or not each.is_index]
        return self._found[key]


def bright_level(batch: torch.Tensor) -> torch.Tensor:
    """For each item, the value above which its first channel stands for a mask."""
    rank = batch.ndim - 2
    stride = ceil((prod(batch.shape[2:]) / SAMPLED_VOXELS) ** (1 / rank))
    sample = batch[:, 0][(slice(None), *[slice(None, None, stride)] * rank)].flatten(1).float()
    mean, highest = sample.mean(1), sample.amax(1)
    return torch.minimum(mean + sample.std(1), (mean + highest) / 2).view(-1, 1, *[1] * rank)


def _is_dense(head: Head, image: torch.Tensor) -> bool:
    """Whether it has scores for each voxel of the image. Heads may be stacked on an axis of their own."""
    rank = image.ndim - 2
    return (
        rank > 0 and len(head.shape) > rank and (head.shape[0], *head.shape[-rank:]) == (len(image), *image.shape[2:])
    )


def _is_per_item(head: Head, image: torch.Tensor) -> bool:
    return head.shape[:1] == (len(image),) and prod(head.shape[2:]) == 1


def _channels(head: Head, rank: int) -> int:
    if not rank:
        return prod(head.shape[1:])
    return head.shape[-rank - 1] if len(head.shape) > rank + 1 else 1


def _fitting(source: Source, channels: int, is_dense: bool, roles: KeyRoles) -> Iterator[Target]:
    """The entries that the network was not given, and that have a value or ``channels`` values for each score."""
    entries = source.batch.entries
    image = entries[next(iter(source.keys))]
    for key, entry in entries.items():
        if key in source.keys or entry.shape[:1] != image.shape[:1] or not entry.numel():
            continue
        spaces: list[Sizes] = [()] if entry.ndim <= 2 and not is_dense else []
        if is_dense:
            spaces = [space for space in (tuple(entry.shape[2:]), tuple(entry.shape[1:])) if _has_space(image, space)]
        for space in spaces:
            voxels = entry.detach().as_subclass(torch.Tensor).reshape(len(entry), -1, prod(space))
            if voxels.shape[1] in (1, channels):
                yield Target(key, voxels, space, channels, roles.stated(key) == "label")
                break


def _has_space(image: torch.Tensor, space: Sizes) -> bool:
    return len(space) > 1 and space in (tuple(image.shape[-len(space) :]), tuple(image.shape[1:-1]))


def _numbers(source: Source, space: Sizes, rank: int) -> torch.Tensor | None:
    """The voxel that each place of the output is about; ``None`` where the input mixes several there."""
    try:
        given = source.numbers(space)
    except (RuntimeError, IndexError, ValueError):  # a call that does not work on the numbers as it did on the voxels
        return None
    given = given if rank else given.flatten(1)
    if given.stride(1) == 0 or given.shape[1] == 1:
        numbers = given[:, 0]
    else:
        numbers = given.amax(1)
        if not ((given == numbers[:, None]) | (given == FILLED)).all():
            return None
    return numbers if numbers.min() >= FILLED else None


def scores(head: Head, aim: Aim | None, script: Script, is_wrong: bool, trains: bool) -> torch.Tensor:
    """What the network gives in the place of one output. Heads of deep supervision get the same, made smaller."""
    rank = aim.numbers.ndim - 1 if aim else 0
    if aim is None or len(head.shape) != len(aim.head.shape) or _lead(head, rank) != _lead(aim.head, rank):
        noise = NOISE * torch.randn(head.shape, generator=torch.Generator().manual_seed(0))
        return (head.activation(noise) if noise.ndim > 1 else noise.abs()).to(head.dtype)
    numbers = aim.numbers
    if rank and head.shape[-rank:] != numbers.shape[1:]:
        numbers = interpolate(numbers[:, None].double(), head.shape[-rank:], mode="nearest-exact")[:, 0].int()
    made = aim.target.at(numbers, is_wrong)
    if aim.target.holds_classes:
        margin = HESITANT if script is Script.HESITANT else IN_TRAINING if trains or not aim.is_label else IN_EVALUATION
        lead = log(aim.target.channels - 1) if aim.target.is_index else 0.0  # over all other classes together
        made = made.to(torch.float32, memory_format=torch.contiguous_format).mul_(2 * margin + lead).sub_(margin)
        if script is Script.SHIFTED:
            made += margin + 1
        made = head.activation._replace(axis=1)(made) if head.activation.name else made
    if len(head.shape) > made.ndim and rank:
        made = made[:, None].expand(head.shape)
    made = made.reshape(head.shape).to(head.dtype)
    return made.clone(memory_format=torch.contiguous_format) if made._is_view() else made


def _lead(head: Head, rank: int) -> Sizes:
    return head.shape[: len(head.shape) - rank]
