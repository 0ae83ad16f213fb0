"""Adapts reports, which are worded for Python, to the command line."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from voxlint.report.report import Report


def with_flags(report: Report) -> Report:
    """Name options as they are typed."""

    def typed(text: str) -> str:
        return text.replace("voxels=True", "--voxels").replace("pass the whole data list", "give --data")

    findings = [replace(finding, fix=typed(finding.fix)) for finding in report.findings]
    return replace(report, findings=findings, unchecked=[typed(clause) for clause in report.unchecked])


def for_annotations(report: Report) -> Report:
    """An annotation's place is a bare ``file:line``, so a bundle's config ids move into the findings."""
    places = {
        step.index: found for step in report.steps if (found := re.fullmatch(r"(.+:\d+) \((.+)\)", step.location))
    }
    steps = [replace(step, location=places[step.index][1]) if step.index in places else step for step in report.steps]
    findings = [
        replace(finding, details=(*finding.details, f"in {places[finding.step][2]}"))
        if finding.step in places
        else finding
        for finding in report.findings
    ]
    return replace(report, steps=steps, findings=findings)
