"""Tries the network on every input that it can be given, in few passes, and finds the nearest that works."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from itertools import chain, product
from math import gcd, prod

from voxlint.model.finding import Severity
from voxlint.model.size import DRAW, FILE, JOINED, SPEC, UNSURE, VOXELS, Shape, Span, typical
from voxlint.training.faults import Remedy
from voxlint.training.feed import Sizes
from voxlint.training.network import Network, Pass

MOST_EXACT = 16  # distinct shapes that are each run; of more, one is run for each kind of size
MOST_SEARCHED = 100  # of those, for one that fits, where none is found nearby
MULTIPLES = (2, 4, 8, 16, 32, 64, 128)
COMMON_SIZES = (32, 64, 96, 128, 224, 256, 48, 28, 16, 160, 192, 384, 512)
CHANNELS = (1, 2, 3, 4)


def usual(shape: Shape) -> Sizes:
    return tuple(map(typical, shape))


def instances(shape: Shape) -> Iterator[tuple[Sizes, Severity]]:
    """The usual shape, then the ends and awkward middles of each range, with what a failure there would mean."""
    spans = [size for size in shape if isinstance(size, Span)]
    if not spans:
        yield shape, "error"  # type: ignore[misc]
        return
    base = tuple(size.max if isinstance(size, Span) and size.capped and size.max else typical(size) for size in shape)
    severity = max(map(_severity, spans), key=("error", "warning", "note").index)
    yield base, "error" if all(span.capped for span in spans) else severity
    if all(span.origin & JOINED for span in spans):  # one draw picks among a few shapes, whose axes do not mix
        return
    for span in dict.fromkeys(spans):
        for value in _awkward(span):
            yield tuple(value if size == span else own for size, own in zip(shape, base)), _severity(span)
    if all(_is_certain(span) for span in spans):
        yield tuple(size.min if isinstance(size, Span) else size for size in shape), severity


def _is_certain(span: Span) -> bool:
    return bool(span.origin & (SPEC | DRAW)) and not span.origin & (UNSURE | FILE | VOXELS)


def _severity(span: Span) -> Severity:
    if _is_certain(span):
        return "error"
    return "note" if span.capped or span.origin & UNSURE or not span.origin & (VOXELS | DRAW) else "warning"


def _awkward(span: Span) -> list[int]:
    step = gcd(span.min, span.typical, span.max or 0) if span.origin & UNSURE else span.multiple
    middles = [span.typical + step, span.typical - step]
    if span.capped and not _is_certain(span):
        return []  # only small scans miss the cap, and the pipeline's own checks speak of those
    ends = [span.min, span.min + step, span.max or span.typical] if _is_certain(span) else []
    return [size for size in dict.fromkeys(middles + ends) if span.min <= size <= (span.max or size)]


class Fitting:
    """The network in one mode, on inputs of one type. An input fits if it runs and keeps the size that others keep."""

    def __init__(self, network: Network, dtype: str, training: bool) -> None:
        self.network, self.dtype, self.training = network, dtype, training

    def run(self, shape: Sizes) -> Pass:
        return self.network.run(shape, self.dtype, self.training)

    def runs(self, shape: Sizes) -> bool:
        return self.run(shape).error is None

    def fits(self, shape: Sizes) -> bool:
        return self.runs(shape) and not self.is_resized(shape)

    def is_resized(self, shape: Sizes) -> bool:
        """Whether the output misses the input's size by a rounding, unlike that of a network that scales or pools."""
        if not (outputs := self.run(shape).outputs) or len(outputs[0].shape) < len(shape) or len(shape) < 3:
            return False
        given, made = shape[2:], outputs[0].shape[2 - len(shape) :]
        if given == made or any(not size / 2 < other < 2 * size for size, other in zip(given, made)):
            return False
        wholes = ((whole, self.run(whole).outputs) for whole in (_up(shape, 32), _up(shape, 96)))
        return any(own and own[0].shape[2 - len(shape) :] == whole[2:] for whole, own in wholes)

    def misfits(self, shapes: Iterable[Sizes]) -> dict[Sizes, Sizes]:
        """Each shape that does not fit, with one that was seen to fail for the same reason."""
        families: dict[Hashable, list[Sizes]] = {}
        for shape in dict.fromkeys(shapes):
            families.setdefault((len(shape), shape[:2]), []).append(shape)
        found: dict[Sizes, Sizes] = {}
        for family in map(sorted, families.values()):
            if len(family) > MOST_EXACT and (base := self.nearest(max(family, key=prod))):
                found.update(_Axes(self, base).misfits(family))
                continue
            tried = family[:: -(-len(family) // MOST_SEARCHED)]
            if len(tried) == len(family):
                found.update({shape: shape for shape in family if not self.fits(shape)})
            elif base := next(filter(self.fits, tried), None):
                found.update(_Axes(self, base).misfits(family))
            else:
                found.update(dict.fromkeys(family, family[0]))
        return found

    def nearest(self, shape: Sizes) -> Sizes | None:
        """The nearest spatial size that fits, which is ``shape`` if that does."""
        rank = len(shape) - 2
        larger = (_up(shape, multiple) for multiple in MULTIPLES)
        common = ((*shape[:2], *[size] * rank) for size in sorted(COMMON_SIZES, key=lambda n: abs(n - shape[-1])))
        known = [(*shape[:2], *other[2:]) for other in self.network.working if len(other) == len(shape)]
        thirds = (_up(shape, 3 * multiple) for multiple in (1, 4, 16))
        found = next(
            filter(self.fits, chain([shape], larger, thirds, known, () if self.network.is_real else common)), None
        )
        for axis in range(2, len(shape)):
            if found and self.fits(closer := _with(found, axis, shape[axis])):
                found = closer
        return found

    def multiples(self, works: Sizes) -> Sizes:
        """The step on each axis from a size that fits to the next, where that size is a multiple of it."""
        steps = []
        for axis in range(2, len(works)):
            dividing = [step for step in (1, 3, *MULTIPLES) if works[axis] % step == 0]
            steps.append(next((n for n in sorted(dividing) if self.fits(_with(works, axis, works[axis] + n))), 0))
        return tuple(steps) if all(steps) else ()

    def nearer_below(self, shape: Sizes, works: Sizes, steps: Sizes) -> Sizes | None:
        below = (*shape[:2], *(size - size % step for size, step in zip(shape[2:], steps)))
        is_nearer = steps and all(below) and 0 < sum(shape) - sum(below) < sum(works) - sum(shape)
        return below if is_nearer and self.fits(below) else None

    def remedy(self, shape: Sizes) -> tuple[Remedy | None, Sizes | None]:
        """What to change so that the network runs, and the shape that it then takes."""
        if self.dtype != self.network.dtype:
            own = Fitting(self.network, self.network.dtype, self.training)
            if own.run(shape).error != self.run(shape).error:
                return "dtype", shape
        if shape[:1] == (1,) and self.runs(_with(shape, 0, 2)):
            return "batch", _with(shape, 0, 2)
        if len(shape) < 2:
            return None, None
        error, whole = self.run(shape).error or "", _up(shape, 32)
        if not self.runs(whole):
            for channels in dict.fromkeys((*self.network.first_kernel[1:2], *CHANNELS)):
                if channels != shape[1] and any(self.runs(_with(sizes, 1, channels)) for sizes in (shape, whole)):
                    return "channels", _with(shape, 1, channels)
        if works := self.nearest(shape):
            return "size", works
        others = ((shape[0], 1, *shape[1:]), shape[:-1], (*shape, shape[-1]))
        ranked = (other for other in others if len(other) > 2 and self.runs(_up(other, 32)))
        return ("rank", works) if error and (works := next(ranked, None)) else (None, None)


class _Axes:
    """Judges each axis on its own. Beyond the network's stride, sizes with one remainder behave alike."""

    def __init__(self, fitting: Fitting, base: Sizes) -> None:
        self._fitting, self._base = fitting, base
        self._verdicts: dict[Hashable, Sizes | None] = {}  # a shape that fails for this kind of size, if any does

    @cached_property
    def _strides(self) -> dict[int, int | None]:
        """The stride of each axis, or ``None`` for one that takes one size only."""
        smallest = self._fitting.run(self._base).smallest or (0,) * len(self._base)
        strides: dict[int, int | None] = {}
        for axis, least in zip(range(2, len(self._base)), smallest):
            ratio = self._base[axis] / least if least else 32
            near = sorted((a * b for a, b in product((1, *MULTIPLES), (1, 3))), key=lambda n: abs(n - ratio))
            grown = (n for n in (near[0], 32, 96) if self._fitting.fits(_with(self._base, axis, self._base[axis] + n)))
            strides[axis] = next(grown, None)
        return strides

    def _kind(self, axis: int, size: int) -> Hashable:
        stride, gap = self._strides[axis], size - self._base[axis]
        if stride is None:
            return axis, max(-33, min(gap, 33))
        return axis, size % stride, size // stride if size < 2 * stride else None

    def misfits(self, shapes: list[Sizes]) -> dict[Sizes, Sizes]:
        found: dict[Sizes, Sizes] = {}
        axes = range(2, len(self._base))
        for shape in sorted(shapes, key=prod):
            kinds = [self._kind(axis, shape[axis]) for axis in axes]
            is_tiny = all(shape[axis] < 2 * (self._strides[axis] or 0) for axis in axes)  # then the axes act together
            if is_tiny and not self._fitting.fits(shape):
                found[shape] = shape
                continue
            if not any(map(self._verdicts.get, kinds)) and any(kind not in self._verdicts for kind in kinds):
                if self._fitting.fits(shape):
                    self._verdicts.update(dict.fromkeys(kinds))
                else:
                    found[shape] = shape
                    self._blame(shape, kinds)
            if failing := next(filter(None, map(self._verdicts.get, kinds)), None):
                found.setdefault(shape, failing)
        return found

    def _blame(self, shape: Sizes, kinds: list[Hashable]) -> None:
        for axis, kind in enumerate(kinds, 2):
            if kind not in self._verdicts:
                self._verdicts[kind] = None if self._fitting.fits(_with(self._base, axis, shape[axis])) else shape


def _with(shape: Sizes, axis: int, size: int) -> Sizes:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _up(shape: Sizes, multiple: int) -> Sizes:
    return (*shape[:2], *(size + -size % multiple for size in shape[2:]))
