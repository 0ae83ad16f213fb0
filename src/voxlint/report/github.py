"""Findings as GitHub Actions annotations."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from voxlint.report import phrases
from voxlint.report.content import Overview, ReportContent
from voxlint.report.sharing import shareable

_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}


def commands(reports: Sequence[ReportContent], redact: bool, overview: Overview) -> str:
    """One workflow command for each finding and for each partial check, then the tally."""
    output = []
    for whole in reports:
        report = shareable(whole, roots=overview.roots) if redact else whole
        for finding in report.findings:
            title = f"{report.title}: {finding.code}" if report.title else finding.code
            place = place_in_repository(phrases.location(whole, finding), redact, overview.roots) or ()
            properties = {**dict(zip(("file", "line"), map(str, place))), "title": title}
            remarks = (f"{name}: {remark}" for name, remark in phrases.remarks(report, finding))
            lines = [_escaped(line) for line in (finding.message, *phrases.details(finding), *remarks)]
            joined = ",".join(f"{name}={_escaped(value, '%:,')}" for name, value in properties.items())
            output.append(f"::{_COMMANDS[finding.severity]} {joined}::{'%0A'.join(lines)}\n")
        if not overview.lines and not report.complete:
            output.append(_partial([f"{name}: {clause}" for name, clause in phrases.coverage(report)]))
    if not overview.complete:
        output.append(_partial(overview.lines))
    tally = phrases.tally([finding for report in reports for finding in report.findings])
    is_complete = overview.complete and all(report.complete for report in reports)
    return "".join(output) + f"voxlint: {'' if is_complete else 'PARTIAL, '}{tally}\n"


def _partial(lines: Sequence[str]) -> str:
    return f"::notice title=PARTIAL::{'%0A'.join(map(_escaped, lines))}\n"


def place_in_repository(location: str, redact: bool, roots: Sequence[Path]) -> tuple[str, int] | None:
    """A location's file and line. GitHub knows files by their path in the repository, wherever a job's step is run."""
    if (place := phrases.source_line(location)) is None:
        return None
    path, line = place
    whole, workspace = path.resolve(), Path(os.environ.get("GITHUB_WORKSPACE") or ".").resolve()
    for folder in (workspace, Path.cwd().resolve(), *roots):
        if whole.is_relative_to(folder):
            return whole.relative_to(folder).as_posix(), line
    return path.name if redact else path.as_posix(), line


def _escaped(text: str, special: str = "%") -> str:
    return re.sub(f"[{special}]", lambda match: f"%{ord(match[0]):02X}", phrases.inert(text))
