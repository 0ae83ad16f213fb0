"""A made-up label of the true form and classes, and the answers that a network could give to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

import torch
from monai.data import MetaTensor
from torch.nn.functional import interpolate
from torch.utils._pytree import tree_flatten, tree_map_only

from voxlint.training.feed import Row, Sizes
from voxlint.training.network import Output

SIDES = {
    1: (256, 1024),
    2: (24, 128),
    3: (8, 32),
}  # of the made-up label, by its rank; the second is for a second opinion
MOST_ELEMENTS = 2**22
CONFIDENT = 20.0  # a logit
# What a loss takes the output for. "values" are the label's own; "mixed" is logits in one term and not in another.
Reading = Literal["logits", "probabilities", "log-probabilities", "values", "mixed"]


class BatchSignature(NamedTuple):
    """What the network returns for one batch, and that batch's label."""

    returned: object
    label: Sizes
    label_dtype: str
    rank: int  # the image's spatial axes

    @property
    def outputs(self) -> list[Output]:
        return [leaf for leaf in tree_flatten(self.returned)[0] if isinstance(leaf, Output)]

    @property
    def heads(self) -> list[Output]:
        """The first output, and those that differ from it only in size, as under deep supervision."""
        first = self.outputs[0]
        lead = len(first.shape) - len(self.space(first.shape))
        return [o for o in self.outputs if len(o.shape) == len(first.shape) and o.shape[:lead] == first.shape[:lead]]

    @property
    def main(self) -> Output:
        return max(self.heads, key=lambda head: prod(head.shape))

    def space(self, shape: Sizes) -> Sizes:
        """The spatial axes of a shape."""
        return shape[-self.rank :] if self.rank and len(shape) > max(self.rank, 2) else ()

    def _channels(self, shape: Sizes) -> int:
        if space := self.space(shape):
            return shape[-len(space) - 1] if len(shape) > len(space) + 1 else 1
        return prod(shape) // self.label[0]

    @property
    def channels(self) -> int:
        return self._channels(self.main.shape)

    @property
    def label_channels(self) -> int:
        return self._channels(self.label)

    @property
    def label_lacks_channel(self) -> bool:
        return bool(self.space(self.label)) and len(self.label) == self.rank + 1

    @property
    def is_matched(self) -> bool:
        """Whether each voxel or scan of the label has its own scores in the output."""
        space, own = self.space(self.label), self.space(self.main.shape)
        batched = self.main.shape[:1] == self.label[:1] or self.label[0] == 1
        return (
            batched and (own == space or (not space and prod(own) == 1)) and self.label_channels in (1, self.channels)
        )

    @property
    def kind(self) -> tuple[object, ...]:
        """A value that is equal for signatures that differ only in spatial size."""
        space = self.space(self.label)
        shapes = (self.label, *(output.shape for output in self.outputs))
        forms = ((shape[: len(shape) - len(self.space(shape))], self.space(shape) == space) for shape in shapes)
        return (self.label_dtype, *forms)

    def resized(self, side: int | None = None, batch: int | None = None, level: bool = False) -> BatchSignature:
        """A copy with about ``side`` voxels on each axis.

        Axes that differ stay apart. ``level`` gives all heads one size.
        """
        space = self.space(self.label) or self.space(self.main.shape)
        heads, main = self.heads, self.main
        unit = max((a // max(b, 1) for head in heads for a, b in zip(space, self.space(head.shape))), default=1) or 1
        start = -(-(side or 0) // unit)
        sides = [min(size, unit * (start + sorted(set(space)).index(size))) if side else size for size in space]

        def scaled(size: int, old: int, new: int) -> int:
            guess = max(round(size * new / old), 1)
            return guess + (guess == new and size != old)

        def small(shape: Sizes) -> Sizes:
            own = self.space(shape)
            lead = shape[: len(shape) - len(own)]
            lead = (batch, *lead[1:]) if batch and lead[:1] == self.label[:1] else lead
            return (*lead, *(map(scaled, own, space, sides) if len(own) == len(space) else own))

        def output(old: Output) -> Output:
            return Output(small(main.shape if level and old in heads else old.shape), old.dtype, old.activation)

        return self._replace(returned=tree_map_only(Output, output, self.returned), label=small(self.label))

    def with_channels(self, count: int) -> BatchSignature:
        heads = self.heads

        def output(old: Output) -> Output:
            axis = len(old.shape) - len(self.space(old.shape)) - 1
            shape = (*old.shape[:axis], count, *old.shape[axis + 1 :]) if old in heads and axis > 0 else old.shape
            return Output(shape, old.dtype, old.activation)

        return self._replace(returned=tree_map_only(Output, output, self.returned))

    def with_label_on_output(self) -> BatchSignature:
        """A copy whose label has the output's spatial size, where both have one."""
        space = self.space(self.main.shape)
        if not space or not self.space(self.label):
            return self
        return self._replace(label=(*self.label[: -len(space)], *space))

    def over(self, image: Sizes) -> BatchSignature:
        """The outputs for another image, where ``label`` has the shape of the image that gave these."""

        def output(old: Output) -> Output:
            own = self.space(old.shape)
            lead = old.shape[: len(old.shape) - len(own)]
            lead = (image[0], *lead[1:]) if lead[:1] == self.label[:1] else lead
            scaled = [size * new // was for size, new, was in zip(own, image[2:], self.label[2:])]
            space = image[2:] if own and own == self.label[2:] else scaled
            return Output((*lead, *space), old.dtype, old.activation)

        return BatchSignature(tree_map_only(Output, output, self.returned), image, self.label_dtype, len(image) - 2)

    def ladder(self) -> Iterator[BatchSignature]:
        """Copies from small to the true size, as far as memory allows."""
        rungs = [self.resized(side) for side in (*SIDES.get(self.rank, (4,)), None)]
        for position, rung in enumerate(rungs):
            if not position or (rung != rungs[position - 1] and prod(rung.main.shape) <= MOST_ELEMENTS):
                yield rung

    def likely_rows(self) -> list[Row]:
        """What a label holds that suits the output."""
        width = self.label_channels
        if width > 1:
            return [tuple(row) for row in torch.eye(width).tolist()]
        return [(float(value),) for value in range(max(self.channels, 2))]


class Goal(NamedTuple):
    """What training drives the network's output to."""

    reading: Reading | None = None
    is_exclusive: bool = False  # the loss leaves the logits' common offset free
    wanted: Mapping[Row, Row] | None = None  # the channels for each class, where the loss picks them itself

    def trained_rows(self, rows: Sequence[Row], signature: BatchSignature) -> list[Row]:
        """The rows without the classes that no channel stands for, and with one for every channel."""
        if self.wanted:
            return list(self.wanted)
        beyond = strays(rows, signature.channels)
        return with_all_classes([row for row in rows if row not in beyond], signature)


class SyntheticBatch:
    """A made-up label, and the scores of right and wrong answers to it.

    Scores have the axes batch, channel and space, whatever those of the network's output.
    """

    def __init__(self, signature: BatchSignature, rows: Sequence[Row], wanted: Mapping[Row, Row] | None = None) -> None:
        self._wanted = [wanted.get(row, (0.0,) * signature.channels) for row in rows] if wanted else None
        self.signature, self.rows = signature, torch.tensor(list(rows), dtype=torch.float32, device="cpu")
        self.activation = signature.main.activation
        batch, space = signature.label[0], signature.space(signature.label)
        if space:  # solid bands, which lie elsewhere in each item
            bands = torch.arange(prod(space)) * (len(rows) + 1) // prod(space)
            shifted = [((bands + item) % (len(rows) + 1) - 1).clamp(min=0) for item in range(batch)]
            self.index = torch.stack(shifted).reshape(batch, *space)
        else:
            self.index = (-1 - torch.arange(batch)) % len(rows)

    def spread(self, table: torch.Tensor) -> torch.Tensor:
        """Gives each voxel the entry of ``table`` for its row."""
        return table[self.index].movedim(-1, 1).contiguous()

    @cached_property
    def label(self) -> torch.Tensor:
        return self.label_of(self.index)

    def label_of(self, index: torch.Tensor) -> torch.Tensor:
        rows = self.rows[index].movedim(-1, 1).contiguous()
        return rows.reshape(self.signature.label).to(getattr(torch, self.signature.label_dtype))

    @cached_property
    def is_index(self) -> bool:
        """Whether the label's one number picks a channel."""
        return self.rows.shape[1] == 1 < self.signature.channels

    @cached_property
    def table(self) -> torch.Tensor:
        """For each row, 1 in the channels that it sets and 0 elsewhere."""
        if self._wanted:
            return torch.tensor(self._wanted)
        if self.is_index:
            return (self.rows == torch.arange(self.signature.channels)).float()
        return (self.rows >= 0.5).float()

    @cached_property
    def hot(self) -> torch.Tensor:
        return self.spread(self.table)

    def logits(self, high: float = CONFIDENT, low: float | None = None) -> torch.Tensor:
        """The logits of the right answer."""
        return torch.where(self.hot > 0, float(high), float(-high if low is None else low))

    def noise(self) -> torch.Tensor:
        space = self.signature.space(self.signature.main.shape) if self.index.ndim > 1 else ()
        shape = (len(self.index), max(self.signature.channels, 1), *space)
        return torch.randn(shape, generator=torch.Generator().manual_seed(0))

    def returned(self, scores: torch.Tensor, wrap: bool = False) -> object:
        """What the network would return, with ``scores`` in every head."""
        heads = self.signature.heads

        def tensor(output: Output) -> torch.Tensor:
            space = self.signature.space(output.shape)
            if output not in heads:
                made = torch.zeros((), dtype=output.dtype).expand(output.shape) + 0.5
            elif prod(output.shape) == scores.numel():
                made = scores.reshape(output.shape).clone()
            elif space and len(space) == scores.ndim - 2 and output.shape[0] == len(scores):
                made = interpolate(scores, space, mode="nearest-exact")
                made = made[:, None].expand(output.shape).clone() if len(output.shape) > made.ndim else made
                made = made.reshape(output.shape)
            else:
                made = scores.flatten()[torch.arange(prod(output.shape)) % scores.numel()].reshape(output.shape)
            made = made.to(output.dtype)
            return MetaTensor(made) if wrap else made

        return tree_map_only(Output, tensor, self.signature.returned)


def are_classes(rows: Sequence[Row]) -> bool:
    return all(float(value).is_integer() for row in rows for value in row)


def strays(rows: Sequence[Row], channels: int) -> list[Row]:
    """The class indices that no channel stands for."""
    indices = rows if are_classes(rows) else ()
    return [row for row in indices if len(row) == 1 and not 0 <= row[0] < max(channels, 2)]


def with_all_classes(rows: Sequence[Row], signature: BatchSignature) -> list[Row]:
    """The rows, and one for every channel that has none, so that no class scores badly for being absent."""
    missing = [row for row in signature.likely_rows() if not any(_shares(row, own) for own in rows)]
    return sorted({*rows, *missing})


def _shares(likely: Row, own: Row) -> bool:
    return likely == own if len(own) == 1 else own[likely.index(1)] >= 0.5
