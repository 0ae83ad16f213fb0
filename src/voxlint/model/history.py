"""What was done to an array's values. Cases that were treated alike share one history, which is judged once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar

import numpy as np

Folded = TypeVar("Folded")
Table = np.ndarray  # values, with a row for each channel and a column for each voxel or kind of voxel
VOXELS = 4096  # the columns of a table that stands for a whole image. They fill both a square and a cube


@dataclass(frozen=True)
class Operation:
    """One operation on values."""

    step: int
    key: Hashable
    random: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Blend(Operation):
    """Interpolation that mixes neighbours."""

    mode: str
    why: Literal["step", "lazy", "inverse", "smoothing", "padding"]  # what set the mode


@dataclass(frozen=True)
class Fill(Operation):
    """New voxels of one value."""

    value: object
    sure: bool  # that they appear


@dataclass(frozen=True)
class Smear(Operation):
    """New voxels beyond the array's own grid, which repeat those at its edge."""

    far: bool


@dataclass(frozen=True)
class Cast(Operation):
    """A change of dtype."""

    old: str
    new: str


@dataclass(frozen=True)
class Expect(Operation):
    """A step that knows only some classes."""

    classes: tuple[float, ...]


@dataclass(frozen=True)
class Choice(Operation):
    """A draw picks between this history and another."""

    other: History


@dataclass(frozen=True)
class Mix(Operation):
    """A concatenation with other arrays."""

    parts: tuple[tuple[Hashable, History], ...]


class ValueMap(Protocol):
    """A real step as a function of tables."""

    def __call__(self, table: Table, seed: int = 0, fire: bool = True) -> Table | None:
        """All voxels of its output for an array in which each column fills a band; ``None`` where it raises."""


@dataclass(frozen=True)
class Computed(Operation):
    """A real transform, which can be run on chosen values."""

    dtype_after: str
    channels_before: int
    run: ValueMap | None = None
    resized: bool = False


class IntensityMap(Computed):
    """One of MONAI's transforms of intensities."""


class Relabel(Computed):
    """One of MONAI's transforms of labels and predictions."""


@dataclass(frozen=True)
class UserCode(Computed):
    """A step of the user's own."""

    channels_after: int = 0


class History:
    """The operations on an array's values, as a chain whose links are shared among cases."""

    __slots__ = ("_successors", "op", "parent")

    def __init__(self, parent: History | None = None, op: Operation | None = None) -> None:
        self.parent = parent
        self.op = op
        self._successors: dict[Operation, History] = {}

    def then(self, op: Operation) -> History:
        found = self._successors.get(op)
        if found is None:
            found = self._successors.setdefault(op, History(self, op))
        return found

    def ops(self) -> Iterator[Operation]:
        """Every operation that some draw applies, newest first."""
        seen, pending = set(), [self]
        while pending:
            node = pending.pop()
            if node.op is None or node.parent is None or node in seen:
                continue
            seen.add(node)
            pending.append(node.parent)
            if isinstance(node.op, Choice):
                pending.append(node.op.other)
            else:
                yield node.op

    def fold(
        self, start: Folded, apply: Callable[[Folded, Operation], Folded], merge: Callable[[Folded, Folded], Folded]
    ) -> Folded:
        """Replay from ``start``, oldest first, visiting each operation once however the branches nest."""
        known: dict[History, Folded] = {}
        pending = [self]
        while pending:
            node = pending[-1]
            op, parent = node.op, node.parent
            if op is None or parent is None:
                known[pending.pop()] = start
                continue
            needed = [parent, op.other] if isinstance(op, Choice) else [parent]
            missing = [earlier for earlier in needed if earlier not in known]
            if missing:
                pending += missing
            elif pending.pop() not in known:
                known[node] = (
                    merge(known[parent], known[op.other]) if isinstance(op, Choice) else apply(known[parent], op)
                )
        return known[self]
