"""Joins the reports on one program's data sets into one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from voxlint.model.finding import Finding, Gap, gravest_first
from voxlint.report import phrases
from voxlint.report.report import Report


def merged(reports: Sequence[Report]) -> Report:
    """The first report, with the findings and gaps of the others. Those name no case or step by its index."""
    first, *others = reports
    findings = [_moved(finding, report) for report in others for finding in report.findings]
    gaps = [Gap(f"in {report.title}, {gap}") for report in others for gap in report.gaps]
    return replace(
        first,
        findings=gravest_first([*first.findings, *findings]),
        unchecked=[*first.unchecked, *gaps],
        ignored=sum(report.ignored for report in reports),
        shared_texts={full: text for report in reports for full, text in report.shared_texts.items()},
    )


def _moved(finding: Finding, report: Report) -> Finding:
    location = phrases.location(report, finding)
    return replace(finding, step=None, raises_at=None, cases=(), edits=(), reasons={}, location=location, is_gap=False)
