"""One quantity of all cases as bars, in a form that the page only has to draw."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from math import ceil, inf, log
from typing import NamedTuple

import numpy as np

_MOST_BARS = 6  # more distinct numbers make a histogram
_BINS = 30
_RARE = 0.05
_FAR = 1.5  # an unusual number is at least this factor from the median

Measured = float | str
Marks = Mapping[int, Measured]  # cases with their values
Ticks = tuple[tuple[int, str], ...]  # on a histogram's axis: the number of bars to the left, and the text
_NO_MARKS: Marks = {}


class Bar(NamedTuple):
    """One bar of a chart."""

    label: str
    height: float  # from 0 to 1
    amount: str
    bad: Marks = _NO_MARKS  # cases in it whose finding this quantity explains
    unusual: Marks = _NO_MARKS


class Chart(NamedTuple):
    """A bar chart of one quantity over the cases."""

    title: str
    bars: list[Bar]
    ticks: Ticks = ()  # none for labelled bars
    bad: Marks = _NO_MARKS
    unusual: Marks = _NO_MARKS


def outliers(values: Marks) -> set[int]:
    """The cases with a rare text, or a rare number far from the rest. Small and large count alike, by their ratio."""
    counts = Counter(values.values())
    strange: set[Measured] = {v for v, count in counts.items() if isinstance(v, str) and count <= _RARE * len(values)}
    sizes: dict[Measured, float] = {
        value: log(value) if value > 0 else -inf for value in counts if not isinstance(value, str)
    }
    if len(logs := [sizes[value] for value in values.values() if sizes.get(value, -inf) > -inf]) >= 5:
        first, median, third = np.percentile(logs, (25, 50, 75))
        low = min(first - 2 * (third - first), median - log(_FAR))
        high = max(third + 2 * (third - first), median + log(_FAR))
        rare = max(1, _RARE * len(values))
        strange |= {value for value, size in sizes.items() if not low <= size <= high and counts[value] <= rare}
    return {case for case, value in values.items() if value in strange}


def chart_of(title: str, values: Marks, bad: Collection[int], unusual: Collection[int]) -> Chart:
    counts = Counter(values.values())
    numbers = {value for value in counts if not isinstance(value, str)}
    ticks: Ticks = ()
    places: dict[Measured, Hashable]
    if len(numbers) > _MOST_BARS and sum(counts[value] for value in numbers) > len(values) / 2:
        places, labels, ticks = _bins(numbers)
    else:
        kept = [value for value, _ in counts.most_common(2 * _MOST_BARS)]
        kept.sort(key=lambda value: inf if isinstance(value, str) else value)
        places = {value: value if value in kept else "other" for value in counts}
        labels = {place: str(place) for place in (*kept, *places.values())}
    totals = Counter(map(places.get, values.values()))
    tallest = max(totals.values())
    marks = [{case: values[case] for case in sorted(cases)} for cases in (bad, unusual)]

    def bar(place: Hashable) -> Bar:
        here = ({case: value for case, value in each.items() if places.get(value) == place} for each in marks)
        return Bar(labels[place], totals[place] / tallest, f"{totals[place]:,}", *here)

    return Chart(title, list(map(bar, labels)), ticks, *marks)


def _bins(values: set[float]) -> tuple[dict[Measured, Hashable], dict[Hashable, str], Ticks]:
    """Each value's bin, each bin's label, and the axis's ticks. A wide range gets a logarithmic axis."""
    distinct = np.array(sorted(values))
    low, high = distinct[0], distinct[-1]
    wide = low > 0 and high > 8 * low
    whole = distinct.dtype.kind == "i"
    edges = (np.geomspace if wide else np.linspace)(low, high, _BINS + 1)
    if whole and not wide:  # bins of unequal numbers of integers would show gaps and peaks that are not there
        step = ceil((high - low + 1) / _BINS)
        edges = np.arange(low, high + step + 1, step)
    count = len(edges) - 1
    bins = np.clip(np.searchsorted(edges, distinct, side="right") - 1, 0, count - 1)
    marks = [f"{edge:.0f}" if whole else f"{edge:.3g}" for edge in edges]
    labels: dict[Hashable, str] = {n: f"from {marks[n]}" for n in range(count)}
    middle = f"{marks[count // 2]} (log scale)" if wide else marks[count // 2]
    ticks = {0: marks[0], count // 2: middle, count: marks[-1]}
    return dict(zip(distinct.tolist(), bins.tolist())), labels, tuple(ticks.items())
