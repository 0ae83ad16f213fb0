"""How the shapes that come out of user code follow from those that go in."""

from __future__ import annotations

from bisect import bisect, insort
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from math import gcd, prod
from operator import ne
from typing import NamedTuple, cast

from voxlint.model.size import FILE, UNSURE, Shape, Size, at_least, mapped, origin_of, span, typical
from voxlint.model.value import Value

MAX_AXIS_RUNS, AXIS_RUNS_IF_SLOW = 64, 6  # that vary one axis
MAX_EXACT_RUNS = 12  # at a case's own size
MAX_PERIOD = 64
THIN, FIRST_LENGTH = 3, 1031  # the axes of a thin stand-in
MEDIUM = 65  # a length that few trims leave empty, and that is no multiple of a power of two


class Varying(NamedTuple):
    """An axis whose size differed between runs at one input size."""

    origin: int
    usual: int


Path = tuple[Hashable, ...]  # a key, and the way into the lists or dictionaries that it holds
Place = tuple[Path, int]  # with one of its axes
Measured = Mapping[Place, int | Varying]
Glance = Callable[[tuple[int, ...]], Sequence[Mapping[Place, int] | None]]  # the sizes in a few draws; None if it fails


class Failed(Exception):
    """The code raised on stand-ins of this size."""


class Variables:
    """The sizes that may differ between cases. Keys that agree on an axis share its variable."""

    def __init__(self, values: Mapping[Hashable, Value]) -> None:
        numbers: dict[tuple[int, Size], int] = {}
        # For each axis, a variable's number, or a fixed size in a tuple.
        self.pattern: dict[Hashable, tuple[int | tuple[int], ...]] = {}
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

    def volume(self, sizes: Sequence[int]) -> int:
        return max(map(prod, self.shapes(sizes).values()), default=0)


class _PlainSizes:
    """The commonest case, told from one thin stand-in for each axis: each output size is an input's, or fixed."""

    def __init__(self, base: tuple[int, ...], at_base: Measured, glance: Glance) -> None:
        self._base, self._at_base, self._glance = base, at_base, glance
        self._longest = [0] * len(base)
        # For each place, the variables that it has equalled in every run; None stands for its size at the base.
        self._sources: dict[Place, set[int | None]] = {
            place: {None, *(variable for variable, size in enumerate(base) if size == n)}
            if isinstance(n, int)
            else set()
            for place, n in at_base.items()
        }
        self._holds = all(self._sources.values())

    def holds_for(self, variable: int, n: int) -> bool:
        for untried in (other for other, longest in enumerate(self._longest) if not longest and other != variable):
            self._try(untried, FIRST_LENGTH)
        if n > self._longest[variable]:
            self._try(variable, max(2 * n + 1, FIRST_LENGTH))
        return self._holds and n >= THIN

    def _try(self, variable: int, length: int) -> None:
        self._longest[variable] = length
        sizes = tuple(length if other == variable else THIN + other for other in range(len(self._base)))
        if not self._holds:
            return
        for found in self._glance(sizes):
            for place, sources in self._sources.items():
                n = found.get(place) if found else None
                sources -= {v for v in sources if n != (self._at_base[place] if v is None else sizes[v])}
            self._holds = self._holds and all(self._sources.values())

    def predict(self, sizes: Shape) -> dict[Path, Shape]:
        shapes: dict[Path, Shape] = {}
        for place, sources in self._sources.items():
            variable = min(sources, key=lambda source: -1 if source is None else source)
            size = cast(int, self._at_base[place]) if variable is None else sizes[variable]
            shapes[place[0]] = (*shapes.get(place[0], ()), size)
        return shapes


class SizeModel:
    """Predicts output sizes. It runs the code with one axis at a time away from ``base``, and interpolates.

    An output size that stays between two runs, or moves in step with its input voxel by voxel, is taken to do so
    throughout. Where axes act together, as in a crop to the shorter side, it is run at each case's own size.
    """

    def __init__(
        self,
        base: tuple[int, ...],
        measure: Callable[[tuple[int, ...]], Measured | None],
        glance: Glance,
        axis_runs: int,
    ) -> None:
        self._base, self._measure, self._most_axis_runs = base, measure, axis_runs
        self._measured = {base: measure(base)}
        self.at_base: Measured = self._measured[base] or {}
        self._plain = _PlainSizes(base, self.at_base, glance)
        self._tried = [[n] for n in base]
        self._steps: dict[tuple[int, Place], bool] = {}
        self._axis_runs = self._exact_runs = 0

    def predict(self, sizes: Shape, step: int) -> dict[Path, Shape]:
        """The output shapes for these input sizes. Raises ``Failed`` where the code raises at them."""
        usual = tuple(map(typical, sizes))
        if usual != self._base and all(map(self._plain.holds_for, range(len(usual)), usual)):
            return self._plain.predict(sizes)
        measured = self._measured.get(usual)
        if measured is None and (sum(map(ne, usual, self._base)) < 2 or self._separable):
            measured = self._by_axes(usual)
        elif measured is None and not origin_of(sizes):
            measured = self._by_coupled_axes(usual)
        if measured is None and not origin_of(sizes) and self._affords(usual):
            measured = self._at(usual)
            if measured is None:
                raise Failed
        shapes: dict[Path, Shape] = {}
        for place in self.at_base:
            shapes[place[0]] = (*shapes.get(place[0], ()), self._size(place, measured, sizes, step))
        return shapes

    def enough(self, variable: int, n: int) -> int:
        """A short length at which the code treats an axis as it treats one of length ``n``."""
        if self._plain.holds_for(variable, n):
            return self._base[variable]
        found, start = self._along(variable, n), self._base[variable]
        if found is None:
            return n
        changed = {place: found[place] for place in self._unlike(found, self.at_base)}
        resized = {
            place: size
            for place, size in changed.items()
            if isinstance(size, int) and (size, self.at_base[place]) != (n, start)
        }
        if not resized:  # it keeps the axis whole, or ignores it
            return start
        beyond_cap, medium = max(resized.values()) * 4 // 3 + 1 + variable, MEDIUM + 4 * variable
        if beyond_cap < n and self._varied(variable, beyond_cap) == found:
            return beyond_cap
        shorter = self._varied(variable, medium) if medium < n else None
        return medium if shorter and all(shorter[place] not in (0, medium) for place in resized) else n

    def _affords(self, sizes: tuple[int, ...]) -> bool:
        self._exact_runs += sizes not in self._measured
        return sizes in self._measured or self._exact_runs <= MAX_EXACT_RUNS

    def _at(self, sizes: tuple[int, ...]) -> Measured | None:
        if sizes not in self._measured:
            self._measured[sizes] = self._measure(sizes)
        return self._measured[sizes]

    @cached_property
    def _levelled(self) -> tuple[int, ...]:
        """Sizes longer than the base's and, where that is cheap, all equal: this upsets any order among the axes."""
        return tuple(min(max(self._base) + 8, max(n + 8, 128)) for n in self._base)

    @cached_property
    def _separable(self) -> bool:
        together, apart = self._at(self._levelled), self._by_axes(self._levelled)
        return together is not None and apart is not None and not any(self._unlike(together, apart))

    @cached_property
    def _free(self) -> list[bool]:
        """The variables that act alone although others act together, and so need not be run at their full length."""
        together, found = self._at(self._levelled), []
        for variable, n in enumerate(self._levelled):
            without = self._at((*self._levelled[:variable], self._base[variable], *self._levelled[variable + 1 :]))
            alone = self._varied(variable, n)
            if together is None or without is None or alone is None:
                found.append(False)
                continue
            own = self._unlike(alone, self.at_base)
            found.append(
                own == self._unlike(together, without)
                and all(alone[place] == together[place] and without[place] == self.at_base[place] for place in own)
            )
        return found

    @staticmethod
    def _unlike(first: Measured, second: Measured) -> list[Place]:
        return [
            place
            for place, n in first.items()
            if n != second[place] and not (isinstance(n, Varying) and isinstance(second[place], Varying))
        ]

    def _in_step(self, variable: int, place: Place, n: int) -> bool:
        """Whether one voxel more gives one more, unlike rounding to a multiple. Asked once for each place."""
        if (variable, place) not in self._steps:
            short, long = (self._varied(variable, size) for size in (n, n + 1))
            sizes = (short[place], long[place]) if short and long else (None, None)
            self._steps[variable, place] = isinstance(sizes[0], int) and sizes[1] == sizes[0] + 1
        return self._steps[variable, place]

    def _by_axes(self, sizes: tuple[int, ...], start: Measured | None = None) -> Measured | None:
        """The output sizes, put together axis by axis; ``None`` where one hangs on several axes, or a run failed."""
        result = dict(start or self.at_base)
        for variable, n in enumerate(sizes):
            found = self._along(variable, n)
            if found is None:
                return None
            if start:
                changed = self._unlike(found, self.at_base)
            else:
                changed = [place for place in found if found[place] != self.at_base[place]]
            for place in changed:
                if result[place] != self.at_base[place] and not isinstance(found[place], Varying):
                    return None
                result[place] = found[place]
        return result

    def _by_coupled_axes(self, sizes: tuple[int, ...]) -> Measured | None:
        """The output sizes from one run with the coupled axes at their full length, and the others one by one."""
        axes = list(zip(sizes, self._base, self._free))
        coupled = tuple(base if free else n for n, base, free in axes)
        start = self._at(coupled) if coupled != sizes and self._affords(coupled) else None
        return start and self._by_axes(tuple(n if free else base for n, base, free in axes), start)

    def _along(self, variable: int, n: int) -> Measured | None:
        tried = self._tried[variable]
        above = bisect(tried, n)
        # Far beyond the sizes tried, or halfway between two of them, so that few runs cover many cases.
        if above == len(tried):
            wide = 2 * n
        elif above == 0:
            wide = max(n // 2, 2)
        else:
            wide = (tried[above - 1] + tried[above]) // 2
        for attempt in (None, wide, n):
            if attempt is not None and attempt not in tried and self._axis_runs < self._most_axis_runs:
                self._axis_runs += 1
                insort(tried, attempt)
            if n in tried:
                return self._varied(variable, n)
            above = bisect(tried, n)
            if 0 < above < len(tried):
                found = self._between(variable, tried[above - 1], tried[above], n)
                if found is not None:
                    return found
        return None

    def _varied(self, variable: int, n: int) -> Measured | None:
        return self._at((*self._base[:variable], n, *self._base[variable + 1 :]))

    def _between(self, variable: int, low: int, high: int, n: int) -> Measured | None:
        first, second = self._varied(variable, low), self._varied(variable, high)
        if first is None or second is None:
            return None
        result: dict[Place, int | Varying] = {}
        for place, size in first.items():
            other = second[place]
            if isinstance(size, Varying) and isinstance(other, Varying):
                result[place] = self.at_base[place] if isinstance(self.at_base[place], Varying) else size
            elif size == other:
                result[place] = size
            elif isinstance(size, int) and other == size + high - low and self._in_step(variable, place, low):
                result[place] = size + n - low
            elif rounded := self._rounded(variable, place, (low, high), n):
                result[place] = rounded
            else:
                return None
        return result

    def _rounded(self, variable: int, place: Place, ends: tuple[int, int], n: int) -> int | None:
        """An output size that is rounded to a multiple. Its steps repeat, so runs near the base tell it for any n."""

        def at(length: int) -> int:
            size = (self._varied(variable, length) or {}).get(place)
            return size if isinstance(size, int) else -1

        start = self._base[variable]
        period = gcd(*(at(length) - at(start) for length in self._tried[variable]))

        def repeated(length: int) -> int:
            steps, rest = divmod(length - start, period)
            return at(start + rest) + steps * period

        repeats = 1 < period <= MAX_PERIOD and all(at(length) == repeated(length) for length in (start + period, *ends))
        return repeated(n) if repeats and at(start + (n - start) % period) > 0 else None

    @cached_property
    def _follows(self) -> dict[Place, tuple[int, bool]]:
        """The output sizes that move with an input, each with its variable and whether it moves in step with it."""
        found: dict[Place, tuple[int, bool]] = {}
        for variable, n in enumerate(self._base):
            longer = self._varied(variable, n + 8)
            for place, size in self.at_base.items():
                if longer is None or longer[place] != size:
                    in_step = longer is not None and isinstance(size, int) and longer[place] == size + 8
                    found[place] = (variable, in_step and place not in found and self._in_step(variable, place, n))
        for variable, n in enumerate(self._base):  # sizes that are rounded to a multiple, or follow several axes
            for farther in (self._varied(variable, n + min(n, 64) + 1), self._at(self._levelled)):
                if farther:
                    for place in self._unlike(farther, self.at_base):
                        found.setdefault(place, (variable, False))
        return found

    def _size(self, place: Place, measured: Measured | None, sizes: Shape, step: int) -> Size:
        n, axis = (measured or self.at_base)[place], place[1]
        if isinstance(n, Varying):
            return span(0, None, n.origin, step, (axis, n.usual, sizes), n.usual)
        if (measured is not None and not origin_of(sizes)) or (place not in self._follows and (measured or axis == 0)):
            return n
        variable, in_step = self._follows.get(place, (0, False))
        given = sizes[variable]
        if measured is not None and not origin_of((given,)) and in_step and self._separable:
            return n
        if measured is not None and in_step and self._separable:
            offset = n - typical(given)
            return at_least(mapped(given, offset.__add__), 0) if offset else given
        usual = n + typical(given) - self._base[variable] if in_step else n
        follows_file = place in self._follows and origin_of((given,)) & FILE
        return span(0, None, FILE if follows_file else UNSURE, step, (axis, sizes, usual), max(usual, 1))
