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
        report = shareable(whole) if redact else whole
        for finding in report.findings:
            title = f"{report.title}: {finding.code}" if report.title else finding.code
            properties = {**_place(phrases.location(whole, finding), redact), "title": title}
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


def _place(location: str, redact: bool) -> dict[str, str]:
    """The file and line of an annotation.

    GitHub knows files by their path in the repository, wherever a job's step is run.
    """
    if (place := phrases.source_line(location)) is None:
        return {}
    path, line = place
    whole, root = path.resolve(), Path(os.environ.get("GITHUB_WORKSPACE") or ".").resolve()
    for folder in (root, Path.cwd().resolve()):
        if whole.is_relative_to(folder):
            return {"file": whole.relative_to(folder).as_posix(), "line": str(line)}
    return {"file": path.name if redact else path.as_posix(), "line": str(line)}


def _escaped(text: str, special: str = "%") -> str:
    return re.sub(f"[{special}]", lambda match: f"%{ord(match[0]):02X}", phrases.inert(text))
