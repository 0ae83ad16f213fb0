"""What the network sees, over all cases whose voxels were read."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from voxlint.model.delivered import Delivered
from voxlint.model.wording import listed
from voxlint.report.content import ReportContent
from voxlint.report.survey import MOST_KEYS, percent

MOST_CLASSES = 16  # in a line of text; JSON holds them all


class OutputValues(NamedTuple):
    """The values that one key ends with, over the cases of a split."""

    split: str
    cases: int
    figures: Delivered  # the range of all cases, and the mean of their shares


def outputs(report: ReportContent) -> list[OutputValues]:
    found: dict[tuple[str, Hashable], list[Delivered]] = {}
    for case in report.cases:
        for given in case.inputs.values():
            for each in given.delivered:
                found.setdefault((case.split, each.key), []).append(each)
    return [OutputValues(split, len(cases), _together(cases)) for (split, _), cases in found.items()]


def _together(cases: Sequence[Delivered]) -> Delivered:
    shares: dict[float, tuple[float, float]] = {}
    for case in cases:
        for name, (before, after) in case.shares.items():
            sums = shares.get(name, (0.0, 0.0))
            shares[name] = (sums[0] + before / len(cases), sums[1] + after / len(cases))
    ends = [end for case in cases for end in (case.low, case.high) if end == end] or [float("nan")]
    clipped = sum(case.clipped for case in cases) / len(cases)
    return Delivered(cases[0].key, min(ends), max(ends), clipped, dict(sorted(shares.items())))


def lines(report: ReportContent) -> list[tuple[str, str]]:
    """Each key with its figures."""
    found = outputs(report)[: 2 * MOST_KEYS]
    return [(f"{each.key} ({split})" if split else str(each.key), _worded(each)) for split, _, each in found]


def _worded(figures: Delivered) -> str:
    text = f"{figures.low:.4g}..{figures.high:.4g}"
    if figures.clipped:
        text += f", {percent(figures.clipped)} clipped"
    classes = [f"class {name:g} {percent(old)} -> {percent(new)}" for name, (old, new) in figures.shares.items()]
    rest = [f"{len(classes) - MOST_CLASSES} more"] if len(classes) > MOST_CLASSES else []
    return f"{text}; {listed(classes[:MOST_CLASSES] + rest)}" if classes else text
