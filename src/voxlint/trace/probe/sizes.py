"""How the shapes that come out of user code follow from those that go in."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from voxlint.model.size import FILE, UNSURE, Shape, Size, Span, at_least, mapped, origin_of, span, typical
from voxlint.model.value import Value

MAX_AXIS_RUNS = 48  # that vary one axis
MAX_EXACT_RUNS = 12  # at a case's own size


class Varying(NamedTuple):
    """An axis whose size differed between runs at one input size."""

    origin: int
    usual: int


Measured = Mapping[Hashable, tuple[int | Varying, ...]]


class Failed(Exception):
    """The code raised on stand-ins of this size."""


class Variables:
    """The sizes that may differ between cases. Keys that agree on an axis share its variable."""

    def __init__(self, values: Mapping[Hashable, Value]) -> None:
        numbers: dict[tuple[int, Size], int] = {}
        self.pattern: dict[
            Hashable, tuple[int | tuple[int], ...]
        ] = {}  # a variable's number, or a fixed size in a tuple
        for key, value in values.items():
            if value.is_array:
                spatial = [axis for axis in range(len(value.shape)) if axis != value.channel and value.is_image]
                self.pattern[key] = tuple(
                    numbers.setdefault((spatial.index(axis), n), len(numbers))
                    if axis in spatial and n != 1
                    else (typical(n),)
                    for axis, n in enumerate(value.shape)
                )
        self.sizes: Shape = tuple(n for _, n in numbers)

    def shapes(self, sizes: Sequence[int]) -> dict[Hashable, tuple[int, ...]]:
        return {
            key: tuple(a[0] if isinstance(a, tuple) else sizes[a] for a in axes) for key, axes in self.pattern.items()
        }


class _Formula(NamedTuple):
    """``offset`` plus the size of ``variable``, if any. Without ``linear``, only the dependence is known."""

    variable: int | None
    offset: int | Varying
    linear: bool = True


class SizeModel:
    """Fits formulas near ``base``, and trusts them as far along each axis as a run has confirmed them."""

    def __init__(self, base: tuple[int, ...], measure: Callable[[tuple[int, ...]], Measured | None]) -> None:
        self._base, self._measure = base, measure
        self._measured: dict[tuple[int, ...], Measured | None] = {}
        self._confirmed = [[n, n] for n in base]
        self._refuted = [[0.0, float("inf")] for _ in base]
        self._axis_runs = self._exact_runs = 0

    def at(self, sizes: tuple[int, ...]) -> Measured | None:
        if sizes not in self._measured:
            self._measured[sizes] = self._measure(sizes)
        return self._measured[sizes]

    def predict(self, sizes: Shape, step: int) -> dict[Hashable, Shape]:
        measured = self._measured.get(sizes)  # type: ignore[arg-type]
        if measured is None and not origin_of(sizes) and not self.follows_formulas(sizes):
            usual = tuple(map(typical, sizes))
            if usual in self._measured or self._exact_runs < MAX_EXACT_RUNS:
                self._exact_runs += usual not in self._measured
                measured = self.at(usual)
                if measured is None:
                    raise Failed
            else:
                return self._by_formulas(sizes, step, trusted=False)
        if measured is None:
            return self._by_formulas(sizes, step, trusted=True)
        return {
            key: tuple(_size(n, step, axis, sizes) for axis, n in enumerate(shape)) for key, shape in measured.items()
        }

    def follows_formulas(self, sizes: Shape) -> bool:
        if sizes == self._base:
            return True
        linear = all(formula.linear for shape in self._formulas.values() for formula in shape)
        return linear and all(self._holds(variable, typical(n)) for variable, n in enumerate(sizes))

    def _varied(self, variable: int, n: int) -> tuple[int, ...]:
        return (*self._base[:variable], n, *self._base[variable + 1 :])

    @cached_property
    def _formulas(self) -> dict[Hashable, tuple[_Formula, ...]]:
        base = self.at(self._base) or {}
        others = [self.at(self._varied(variable, n + 8)) for variable, n in enumerate(self._base)]

        def fit(key: Hashable, axis: int, n: int | Varying) -> _Formula:
            if any(other is None or len(other.get(key, ())) != len(base[key]) for other in others):
                return _Formula(None, n, False)
            if isinstance(n, Varying):
                return _Formula(None, n)
            moved = [
                (variable, other[key][axis]) for variable, other in enumerate(others) if other and other[key][axis] != n
            ]
            if not moved:
                return _Formula(None, n)
            variable, result = moved[0]
            linear = len(moved) == 1 and result == n + 8
            return _Formula(variable, n - self._base[variable] if linear else n, linear)

        return {key: tuple(fit(key, axis, n) for axis, n in enumerate(shape)) for key, shape in base.items()}

    def _holds(self, variable: int, n: int) -> bool:
        confirmed, refuted = self._confirmed[variable], self._refuted[variable]
        if confirmed[0] <= n <= confirmed[1]:
            return True
        if not refuted[0] < n < refuted[1] or self._axis_runs >= MAX_AXIS_RUNS:
            return False
        self._axis_runs += 1
        sizes = self._varied(variable, n)
        measured, predicted = self.at(sizes), self._by_formulas(sizes, 0, trusted=True)
        holds = measured is not None and all(
            len(measured.get(key, ())) == len(shape)
            and all(isinstance(a, Span) or a == b for a, b in zip(shape, measured[key]))
            for key, shape in predicted.items()
        )
        (confirmed if holds else refuted)[n > self._base[variable]] = n
        return holds

    def _by_formulas(self, sizes: Shape, step: int, trusted: bool) -> dict[Hashable, Shape]:
        def size(axis: int, formula: _Formula, few: bool) -> Size:
            variable, offset, linear = formula
            if isinstance(offset, Varying) or (variable is None and ((linear and trusted) or few)):
                return _size(offset, step, axis, sizes)
            if linear and trusted and variable is not None:
                return sizes[variable] if offset == 0 else at_least(mapped(sizes[variable], offset.__add__), 0)
            follows = variable is not None and origin_of(sizes[variable : variable + 1]) & FILE
            usual = offset + (typical(sizes[variable]) if linear and variable is not None else 0)
            return span(0, None, FILE if follows else UNSURE, step, (axis, sizes, usual), max(usual, 1))

        return {
            key: tuple(size(axis, formula, axis == 0 and len(shape) > 2) for axis, formula in enumerate(shape))
            for key, shape in self._formulas.items()
        }


def _size(n: int | Varying, step: int, axis: int, sizes: Shape) -> Size:
    return span(0, None, n.origin, step, (axis, n.usual, sizes), n.usual) if isinstance(n, Varying) else n
