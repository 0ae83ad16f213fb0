"""The data set in figures: sizes, spacings, orientations and classes, with the cases that stand out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from math import inf
from typing import Literal, NamedTuple

from voxlint.model import affine
from voxlint.model.finding import Finding
from voxlint.model.header import Header
from voxlint.model.size import Shape
from voxlint.model.wording import counted, listed
from voxlint.report.charts import Bar, Chart, Measured, chart_of, outliers
from voxlint.report.content import ReportContent
from voxlint.report.work_list import singles_out

MOST_KEYS = 12
_MOST_CLASSES = 120
_FEW_CASES = 3  # a class that no more hold is shown with them

Quantity = Literal["Size", "Spacing", "Orientation"]
Geometry = dict[tuple[Quantity, str], Measured]  # by quantity and axis

# The findings whose cause a plot of each quantity can show.
_OF_SIZES = ("batch-size", "crop-too-large", "size-mismatch", "skipped-resize", "unexpected-shape", "wrong-rank")
_EXPLAINS: dict[Quantity, tuple[str, ...]] = {
    "Size": _OF_SIZES,
    "Spacing": (*_OF_SIZES, "inconsistent-spacing", "misaligned"),
    "Orientation": ("misaligned",),
}


class Section(NamedTuple):
    """The charts of one key, or of several whose figures agree."""

    keys: list[Hashable]
    charts: list[Chart]
    alike: list[str]  # what has one value in all cases, and so no plot
    unusual: dict[int, list[str]]  # what is unusual about each such case


def sections(report: ReportContent) -> list[Section]:
    """One section per key, shared by keys whose figures agree in every case that has both."""
    geometries: dict[Hashable, dict[int, Geometry]] = {}
    measured = cache(_geometry)
    for index, case in enumerate(report.cases):
        for key, given in case.inputs.items():
            if given.header:
                geometries.setdefault(key, {})[index] = measured(given.header._replace(dtype=""))
    groups: list[tuple[list[Hashable], dict[int, Geometry]]] = []
    for key, found in geometries.items():
        for keys, other in groups:
            if (both := found.keys() & other.keys()) and all(found[case] == other[case] for case in both):
                keys.append(key)
                other.update(found)
                break
        else:
            groups.append(([key], found))
    return [_section(report, keys, found) for keys, found in groups[:MOST_KEYS]]


def spatial_size(header: Header) -> Shape:
    if header.channel_dim is None or not header.shape:
        return header.shape
    channel = header.channel_dim % len(header.shape)
    return header.shape[:channel] + header.shape[channel + 1 :]


def _geometry(header: Header) -> Geometry:
    shape = spatial_size(header)
    found: Geometry = {}
    for axis, size in enumerate(shape[:3]):
        found["Size", f" on axis {axis}"] = size if isinstance(size, int) else str(size)
    if header.located and shape:
        for axis, length in enumerate(affine.spacing(header.affine)[: len(shape)]):
            found["Spacing", f" on axis {axis}"] = float(f"{length:.3g}") if 0 < length < inf else "invalid"
        found["Orientation", ""] = affine.axcodes(header.affine, len(shape))
    return found


def _section(report: ReportContent, keys: list[Hashable], found: Mapping[int, Geometry]) -> Section:
    columns: dict[tuple[Quantity, str], dict[int, Measured]] = {}
    for case in sorted(found):
        for column, value in found[case].items():
            columns.setdefault(column, {})[case] = value
    faults = [f for f in report.findings if f.marks_bad and singles_out(report, f)]
    section = Section(keys, [], [], {})
    for (quantity, axis), values in columns.items():
        name = quantity.lower() + axis
        if len(distinct := set(values.values())) == 1:
            section.alike.append(f"{name} is {distinct.pop()}")
            continue
        explained = [f for f in faults if f.code in _EXPLAINS[quantity]]
        unusual = outliers(values)
        bad = _set_apart(values, explained, unusual)
        section.charts.append(chart_of(quantity + axis, values, bad, unusual - bad))
        for case in unusual - bad:
            section.unusual.setdefault(case, []).append(f"{name} is {values[case]}")
    return section._replace(unusual=dict(sorted(section.unusual.items())))


def _set_apart(values: Mapping[int, Measured], findings: Sequence[Finding], far: set[int]) -> set[int]:
    """The findings' cases whose values lie clear of all that the cases they spare have."""
    named = {case for finding in findings for case in finding.cases if case in values}
    spared = {value for case, value in values.items() if case not in named} if named else set()
    numbers = [value for value in spared if not isinstance(value, str)]
    low, high = min(numbers, default=inf), max(numbers, default=-inf)

    def is_apart(value: Measured) -> bool:
        return value not in spared if isinstance(value, str) else not low <= value <= high

    apart: set[int] = set()
    if not spared:
        return apart
    for finding in findings:
        own = [case for case in finding.cases if case in values]
        outside = [case for case in own if is_apart(values[case])]
        # Among many cases, a few are the largest by chance.
        apart.update(outside if 2 * len(outside) >= len(own) else far.intersection(outside))
    return apart


def classes(report: ReportContent) -> Iterator[Chart]:
    """For each label whose voxels were read, every class's share of them and the cases that hold it."""
    for key in [key for key, role in report.roles.items() if role.name == "label"][:MOST_KEYS]:
        inputs = enumerate(case.inputs.get(key) for case in report.cases)
        read = {case: given.voxels.counts for case, given in inputs if given and given.voxels and given.voxels.counts}
        if len(bars := _class_bars(report, read)) > 1:
            yield Chart(f"{key}, from {counted(len(read), 'case')}", bars)


def _class_bars(report: ReportContent, read: Mapping[int, Mapping[float, int]]) -> list[Bar]:
    voxels: Counter[float] = Counter()
    holders: dict[float, list[int]] = {}
    for case, counts in read.items():
        voxels.update(counts)
        for value in counts:
            holders.setdefault(value, []).append(case)

    def where(cases: Sequence[int]) -> str:
        few = len(cases) <= _FEW_CASES and 2 * len(cases) < len(read)
        return listed(map(report.case_title, cases)) if few else counted(len(cases), "case")

    total = sum(voxels.values()) or 1
    parts = {value: count / total for value, count in sorted(voxels.most_common(_MOST_CLASSES))}
    bars = [Bar(f"{value:g}", part, f"{percent(part)} in {where(holders[value])}") for value, part in parts.items()]
    if rest := len(voxels) - len(parts):
        part = 1 - sum(parts.values())
        bars.append(Bar("other", part, f"{percent(part)}, {counted(rest, 'value')}"))
    return bars


def percent(part: float) -> str:
    return f"{100 * part:.3g}%" if part >= 1e-5 or not part else "<0.001%"
