"""The cases that a finding singles out, each with the file to look at and its own reason."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from voxlint.model.case import Case, DataRoot
from voxlint.model.finding import Finding
from voxlint.report.content import ReportContent


class WorkItem(NamedTuple):
    """One case that a finding singles out, with its file and the reason."""

    case: str
    key: Hashable  # the entry at fault; None where that is not known
    file: str  # below the data's root; empty in a shared report
    reason: str


def singles_out(report: ReportContent, finding: Finding) -> bool:
    """Whether the fault lies with its cases. One of the pipeline makes every case bad, and none of them odd."""
    if finding.of_pipeline or len(report.cases) < 2:
        return False
    return bool(finding.reasons) or 0 < len(finding.cases) < len(report.cases)


def work_items(report: ReportContent, finding: Finding, root: DataRoot) -> Iterator[WorkItem]:
    if not singles_out(report, finding):
        return
    for index in finding.cases:
        case = report.cases[index]
        key, reason = finding.reasons.get(index, (None, ""))
        file = root.shortened(case.file(_suspect(case, finding) if key is None else key))
        yield WorkItem(report.case_title(index), key, file, reason)


def _suspect(case: Case, finding: Finding) -> Hashable:
    """The finding's first key, or rather one whose file cannot be read."""
    keys = [key for key in finding.keys if key in case.inputs]
    return min(keys, key=lambda key: case.inputs[key].header is not None, default=None)
