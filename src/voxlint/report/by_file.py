"""The findings on a project as a work list: by file, with errors first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from voxlint.model.finding import SEVERITIES, Finding
from voxlint.report import phrases
from voxlint.report.content import ReportContent


class Entry(NamedTuple):
    report: ReportContent
    finding: Finding
    line: int  # 0 where it is not known
    where: str  # as people look for it: the line, or a notebook's cell and line


class FileFindings(NamedTuple):
    name: str
    entries: Sequence[Entry]

    def count_of(self, severity: str) -> int:
        return sum(entry.finding.severity == severity for entry in self.entries)


def by_file(reports: Sequence[ReportContent]) -> list[FileFindings]:
    files: dict[str, list[Entry]] = {}
    for report in reports:
        for finding in report.findings:
            location = phrases.location(report, finding)
            path, line = phrases.source_line(location) or (None, 0)
            cell = location.rpartition(" (")[2].removesuffix(")") if "(cell " in location else ""
            name = path.as_posix() if path else location or report.title
            files.setdefault(name, []).append(Entry(report, finding, line, cell or str(line or "")))
    for entries in files.values():
        entries.sort(key=lambda entry: (SEVERITIES.index(entry.finding.severity), entry.line))
    found = [FileFindings(*each) for each in files.items()]
    return sorted(found, key=lambda file: ([-file.count_of(severity) for severity in SEVERITIES], file.name))
