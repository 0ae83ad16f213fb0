"""Adapts reports, which are worded for Python, to the command line."""

from __future__ import annotations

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
