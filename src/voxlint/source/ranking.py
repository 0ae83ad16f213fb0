"""The order in which a project's findings are read, with the copies of one cause together."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from voxlint.model.finding import Finding, Severity
from voxlint.report import phrases
from voxlint.report.report import Report
from voxlint.source.check import SourceCheck


class Cause(NamedTuple):
    """A finding, and the other places where the same is found."""

    report: Report
    finding: Finding
    copies: list[str]
    is_unused: bool  # no checked file uses any of its pipelines


def causes(check: SourceCheck, severities: Sequence[Severity]) -> list[Cause]:
    """By file and line, but with the pipelines that nothing uses last."""
    found = [(report, each) for report in check.reports for each in report.findings if each.severity in severities]
    found.sort(key=lambda pair: (pair[0].location in check.unused, in_file_order(phrases.location(*pair))))
    by_gist: dict[Hashable, Cause] = {}
    for report, finding in found:
        if (gist := _gist(finding)) in by_gist:
            by_gist[gist].copies.append(phrases.location(report, finding))
        else:
            by_gist[gist] = Cause(report, finding, [], report.location in check.unused)
    # A file that is checked without its callers has nothing but unused pipelines, which is not worth saying.
    stands_out = not all(cause.is_unused for cause in by_gist.values())
    return [cause._replace(is_unused=cause.is_unused and stands_out) for cause in by_gist.values()]


def in_file_order(location: str) -> tuple[Path, int]:
    return phrases.source_line(location) or (Path(), 0)


def _gist(finding: Finding) -> Hashable:
    if finding.code == "syntax-error":  # each needs a look at its own line
        return finding.location
    texts = (finding.message, finding.fix, *(each for each in finding.details if not each.startswith("compared with")))
    return finding.code, finding.severity, re.sub(r"\bstep \d+", "step", "\n".join(texts))
