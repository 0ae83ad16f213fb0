"""The length of one axis: an ``int`` where it is known, else a range that remembers its origin."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from math import gcd
from typing import NamedTuple, TypeAlias

# Why a size is a range. These are bits, since causes add up.
SPEC = 1  # a Spec gave a range, so the data is known to vary
FILE = 2  # it follows a file that was not shown
VOXELS = 4  # it hangs on voxel values
DRAW = 8  # it hangs on a random draw
UNSURE = 16  # the bounds hold, but the size may not vary at all
LIST = 32  # a draw for a whole list of patches bears on it
JOINED = 64  # one draw picks it together with the other axes, so their ends need not occur together


class Span(NamedTuple):
    """A range of sizes. Two equal spans are surely the same size in any one run."""

    min: int
    max: int | None
    typical: int  # the size in the one run that alignment is judged on
    origin: int
    step: int  # the step that made it a range
    token: int  # stands for the unknown size
    capped: bool = False  # a later crop bounds it, so that it varies only for small inputs
    multiple: int = 1  # every size that it can take is a multiple of this

    @property
    def cause(self) -> Hashable:
        """What made the range. It stays the same through steps that only map the size."""
        return (self.step, self.origin & JOINED)

    def __str__(self) -> str:
        return "?" if self.max is None and self.min <= 1 else f"{self.min}..{'' if self.max is None else self.max}"

    def __repr__(self) -> str:
        return str(self)


class Exact(int):
    """A known size, with the ``min`` and ``max`` of a range."""

    @property
    def min(self) -> int:
        return int(self)

    max = min


Size: TypeAlias = int | Span
Shape: TypeAlias = tuple[Size, ...]


def span(low: int, high: float | None, origin: int, step: int, name: Hashable, typical: int | None = None) -> Size:
    """A new unknown size. Those made by one step under one ``name`` are equal."""
    if low == high:
        return low
    bound = None if high is None or high == float("inf") else int(high)
    if typical is None:
        typical = max(low, 128) if bound is None else max((low + 3 * bound) // 4, 1)
    return Span(low, bound, typical, origin, step, hash((step, name)))


def lowest(size: Size) -> int:
    return size.min if isinstance(size, Span) else size


def highest(size: Size) -> float:
    if isinstance(size, Span):
        return float("inf") if size.max is None else size.max
    return size


def typical(size: Size) -> int:
    return size.typical if isinstance(size, Span) else size


def origin_of(sizes: Iterable[Size]) -> int:
    origin = 0
    for size in sizes:
        if isinstance(size, Span):
            origin |= size.origin
            if size.max is None and size.origin & DRAW and not size.origin & FILE:
                origin |= UNSURE  # probed code: it surely varies, but nothing follows from its bounds
    return origin


def origin_together(sizes: Iterable[Size]) -> int:
    """The origin of a size that is worked out from several others."""
    spans = [size for size in sizes if isinstance(size, Span)]
    origin = origin_of(spans)
    return (
        origin | UNSURE
        if sum(bool(n.origin & JOINED) for n in set(spans)) > 1 and not origin & (SPEC | VOXELS)
        else origin
    )


def surely_differ(first: Shape, second: Shape) -> bool:
    return len(first) != len(second) or any(
        lowest(a) > highest(b) or lowest(b) > highest(a) for a, b in zip(first, second)
    )


def is_open(size: Size) -> bool:
    """Whether nothing in the pipeline bounds this size."""
    return isinstance(size, Span) and not size.capped


def _derived(size: Span, low: int, high: int | None, usual: int, capped: bool, multiple: int = 1) -> Size:
    if low == high:
        return low
    if low == size.min and high == size.max and usual == size.typical:
        token = size.token
    else:
        token = hash((size.token, low, high, usual))
    return Span(low, high, usual, size.origin, size.step, token, capped, multiple)


def mapped(size: Size, rising: Callable[[int], int]) -> Size:
    """Apply a function that never falls and grows without bound."""
    if not isinstance(size, Span):
        return rising(size)
    high = None if size.max is None else rising(size.max)
    return _derived(size, rising(size.min), high, rising(size.typical), size.capped)


def rounded_up(multiple: int, size: int) -> int:
    return size + -size % multiple


def divisible(size: Size, multiple: int) -> Size:
    """The size rounded up to a multiple."""
    if _divisor(size) % multiple == 0:
        return size
    rounded = mapped(size, partial(rounded_up, multiple))
    return rounded._replace(multiple=multiple) if isinstance(rounded, Span) else rounded


def _divisor(size: Size) -> int:
    return size.multiple if isinstance(size, Span) else size


def at_least(size: Size, floor: int) -> Size:
    if not isinstance(size, Span):
        return size if size > floor else floor
    high = None if size.max is None else max(size.max, floor)
    multiple = size.multiple if floor <= size.min else gcd(size.multiple, floor)
    return _derived(size, max(size.min, floor), high, max(size.typical, floor), size.capped, multiple)


def at_most(size: Size, cap: Size) -> Size:
    if isinstance(cap, Span):
        if not isinstance(size, Span):
            return at_most(cap, size)
        return size if size == cap else combined((size, cap), min)
    if not isinstance(size, Span):
        return size if size < cap else cap
    if size.max is None:
        size = size._replace(origin=origin_of((size,)))
    high = cap if size.max is None else min(size.max, cap)
    multiple = size.multiple if cap >= highest(size) else gcd(size.multiple, cap)
    return _derived(size, min(size.min, cap), high, min(size.typical, cap), True, multiple)


def combined(sizes: Shape, rising: Callable[..., float]) -> Size:
    """Apply a function of several sizes that falls in none of them. Unbounded sizes are passed as infinity."""
    spans = [size for size in sizes if isinstance(size, Span)]
    if not spans:
        return int(rising(*sizes))
    low, high = int(rising(*map(lowest, sizes))), rising(*map(highest, sizes))
    if low == high:
        return low
    usual = int(rising(*map(typical, sizes)))
    bound = int(high) if high < float("inf") else None
    capped = all(size.capped for size in spans)
    step = max(size.step for size in spans)
    return Span(low, bound, usual, origin_together(spans), step, hash((sizes, low, bound)), capped)


def either(first: Size, second: Size, step: int, origin: int = DRAW) -> Size:
    """The size that a draw at ``step`` picks from two. Its typical value is the first's."""
    if first == second:
        return first
    token, multiple = hash((step, first, second)), gcd(_divisor(first), _divisor(second))
    if isinstance(first, Span) and isinstance(second, Span) and (first.min, first.max) == (second.min, second.max):
        capped = first.capped and second.capped
        return first._replace(
            origin=origin_of((first, second)) | origin & (JOINED | UNSURE),
            token=token,
            capped=capped,
            multiple=multiple,
        )
    high = max(highest(first), highest(second))
    bound = None if high == float("inf") else int(high)
    low = min(lowest(first), lowest(second))
    capped = not is_open(first) and not is_open(second) and highest(first) == highest(second)
    return Span(low, bound, typical(first), origin_of((first, second)) | origin, step, token, capped, multiple)


def between(first: Size, second: Size, step: int) -> Size:
    """A size that a draw at ``step`` picks from these two and all between."""
    size = either(first, second, step)
    return size._replace(multiple=1) if isinstance(size, Span) and first != second else size


def public(shape: Shape) -> tuple[Exact | Span, ...]:
    return tuple([size if isinstance(size, Span) else Exact(size) for size in shape])


def show(shape: Shape | None) -> str:
    """A shape as text, such as ``1x96x96x(71..96)``."""
    if shape is None:
        return "?"
    return "x".join(f"({size})" if ".." in str(size) else str(size) for size in shape) or "scalar"
