"""What a loader hands the rest of training: the form of each batch, and the values of its labels."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from voxlint.model.size import Shape

Row = tuple[float, ...]  # what a label holds at one voxel, or for one scan: a number for each of its channels
Sizes = tuple[int, ...]


class BatchForm(NamedTuple):
    """The shapes and dtypes of a batch's image and label. Shapes start with the batch axis."""

    image: Shape
    image_dtype: str
    label: Shape | None = None
    label_dtype: str = "float32"


@dataclass(frozen=True)
class LabelRows:
    """The distinct values that the labels hold."""

    rows: Mapping[Row, Sequence[int]] = field(
        default_factory=dict
    )  # with the cases seen to hold each; empty if unknown
    complete: bool = False  # every case was looked at


@dataclass(frozen=True)
class Feed:
    """What one loader hands the network and the loss."""

    image: Hashable
    label: Hashable | None
    forms: Mapping[BatchForm, Sequence[int]]  # with the cases that can give each; full batches come first
    labels: LabelRows = LabelRows()
    may_be_empty: bool = False  # a batch may hold nothing but background
    source_axes: tuple[int | None, ...] = ()  # the file's axis that each spatial axis runs along, where known
    real_labels: Callable[[], Iterator[tuple[int, torch.Tensor]]] | None = None  # of a few cases, as they are fed
    is_guessed: bool = False  # no file was shown, so channels and axes are a guess
    others: tuple[Hashable, ...] = ()  # the further entries of an item
    text: tuple[Hashable, str] | None = None  # a label that is text and so no tensor: its key, and one of its values

    @property
    def cases(self) -> tuple[int, ...]:
        return tuple(sorted({case for cases in self.forms.values() for case in cases}))

    def holding(self, classes: Sequence[float]) -> tuple[int, ...]:
        """The cases that were seen to hold any of these classes."""
        return tuple(sorted({case for value in classes for case in self.labels.rows.get((value,), ())}))
