"""One entry of a dictionary, described in place of being computed."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from os import PathLike
from typing import Any, Literal, NamedTuple

from voxlint.model.affine import IDENTITY, Affine, reordering
from voxlint.model.grid import Grid
from voxlint.model.header import Header
from voxlint.model.history import (
    History,
    Operation,
)
from voxlint.model.layout import Leaf
from voxlint.model.size import Shape, Size, typical
from voxlint.model.spec import Spec

Kind = Literal["meta", "tensor", "array", "object", "unknown"]

ARRAY_KINDS = frozenset(("meta", "tensor", "array"))
SHAPE_ONLY = frozenset(("memory", "npy", "npz"))  # formats that do not say what their axes are
WIDENED = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}  # as MONAI makes a tensor of an array
MOST_CHANNELS = 4  # where only its length can tell, a longer axis is taken to be spatial

# Values of ``Value.original_channel_dim`` beside an axis and None ("no_channel").
UNSTATED = "unstated"  # the metadata does not say
ANY = "any"  # a file that was not shown, taken to be channel first already


class Source(NamedTuple):
    """Where an array came from."""

    key: Hashable
    header: Header
    size: tuple[int, ...]  # of its spatial axes, in the typical run
    step: int | None  # that loaded or made it; None where the sample held it
    given: Any = None  # what the sample held: paths, an array or a Spec
    reader: Any = None


class Pending(NamedTuple):
    """Lazy moves that await one resampling."""

    move: Affine = IDENTITY
    blamed: int | None = None  # the first step among them that interpolates


class Value(NamedTuple):
    """What is known of one entry: its kind, shape, dtype, channel axis, grid and history."""

    kind: Kind
    lead: Size | None = None  # the first axis, which MONAI takes for channels; None without axes
    grid: Grid = Grid(())
    dtype: str = ""
    history: History = History()
    channel: int | None = None  # the axis that really holds channels; ``grid.place`` is over the others
    original_channel_dim: int | str | None = UNSTATED  # as the metadata states it
    source: Source | None = None
    literal: Any = None  # an "object" itself
    pending: Pending | None = None
    copied: bool = False
    batched: tuple[Leaf, ...] = ()  # what the collate sees, where the kind and shape, or the literal, do not tell

    @property
    def is_array(self) -> bool:
        return self.kind in ARRAY_KINDS

    @property
    def shape(self) -> Shape:
        return () if self.lead is None else (self.lead, *self.grid.size)

    @property
    def usual_shape(self) -> tuple[int, ...]:
        return tuple(map(typical, self.shape))

    @property
    def spatial(self) -> Shape:
        """The axes that really are spatial."""
        if self.channel == 0:
            return self.grid.size
        return tuple(size for axis, size in enumerate(self.shape) if axis != self.channel)

    @property
    def usual_channels(self) -> int:
        return 1 if self.channel is None else typical(self.shape[self.channel])

    @property
    def is_image(self) -> bool:
        """Whether it is a picture or a volume, unlike a class vector or a table of points or boxes."""
        if self.source is None or self.kind not in ARRAY_KINDS or len(self.spatial) < 2:
            return False
        header = self.source.header
        if len(header.shape) > 2:
            return True
        return len(header.shape) == 2 and not (header.format in SHAPE_ONLY and self.source.size[-1] <= 6)

    @property
    def is_file(self) -> bool:
        """Whether it stands for a file that has not been loaded."""
        held = self.literal[0] if isinstance(self.literal, list | tuple) and self.literal else self.literal
        return self.kind == "object" and isinstance(held, str | PathLike | Spec)

    def transformed(self, grid: Grid, dtype: str, history: History, kind: Kind = "meta") -> Value:
        """The same array after a step. Faster than ``_replace``."""
        return Value(
            kind, self.lead, grid, dtype, history,
            self.channel, self.original_channel_dim, self.source, self.literal, self.pending, self.copied,
        )  # fmt: skip

    @property
    def tensor_dtype(self) -> str:
        return WIDENED.get(self.dtype, self.dtype) if self.kind == "array" else self.dtype

    def as_meta(self) -> Value:
        return self if self.kind == "meta" else self._replace(kind="meta", dtype=self.tensor_dtype)

    def after(self, op: Operation) -> Value:
        return self.transformed(self.grid, self.dtype, self.history.then(op), self.kind)

    def shaped(self, shape: Shape) -> Value:
        return self._replace(lead=shape[0] if shape else None, grid=self.grid._replace(size=shape[1:]), batched=())

    def rearranged(self, order: Sequence[int | None], channel: int | None, step: int) -> Value:
        """The array in which axis ``i`` becomes old axis ``order[i]``, or a new one of length 1.

        MONAI's affine is left as it was.
        """
        old = self.shape
        shape = tuple(1 if axis is None else old[axis] for axis in order)
        was_spatial = [axis for axis in range(len(old)) if axis != self.channel]
        ranks = [was_spatial.index(a) if a in was_spatial else None for i, a in enumerate(order) if i != channel]
        grid = self.grid.displaced(shape[1:], None if self.original_channel_dim == ANY else axis_move(ranks), step)
        return self._replace(lead=shape[0] if shape else None, grid=grid, channel=channel, batched=())


UNKNOWN = Value("unknown")


def literal(held: object) -> Value:
    return Value("object", literal=held)


def axis_move(sources: Sequence[int | None]) -> Affine:
    """The move in which spatial axis ``i`` runs along old spatial axis ``sources[i]``, or along none."""
    unused = iter([axis for axis in range(len(sources) + 3) if axis not in sources])
    axes = [next(unused) if axis is None else axis for axis in (*sources, None, None, None)[:3]]
    return IDENTITY if axes == [0, 1, 2] else reordering(axes, (), ())


def guess_channel(shape: Sequence[int]) -> int | None:
    """The channel axis of an array that has only its shape to go by."""
    if len(shape) < 3:
        return 0 if len(shape) == 2 and shape[0] == 1 else None
    if shape[0] <= MOST_CHANNELS:
        return 0
    if shape[-1] <= MOST_CHANNELS:
        return len(shape) - 1
    return 0 if len(shape) > 3 else None
