"""Findings as SARIF 2.1.0, which code scanning services and editors read."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from voxlint.checks import codes as known_codes
from voxlint.checks.catalog import explain
from voxlint.model.finding import Excerpt
from voxlint.report import phrases
from voxlint.report.content import Overview, ReportContent
from voxlint.report.github import place_in_repository
from voxlint.report.sharing import shareable
from voxlint.version import __version__

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def log(reports: Sequence[ReportContent], redact: bool, overview: Overview) -> str:
    codes = sorted({finding.code for report in reports for finding in report.findings})
    results, gaps = [], [] if overview.complete else ["\n".join(["PARTIAL", *overview.lines])]
    for whole in reports:
        report = shareable(whole, roots=overview.roots) if redact else whole
        for finding, full in zip(report.findings, whole.findings):
            remarks = (f"{name}: {remark}" for name, remark in phrases.remarks(report, finding) if name != "at")
            results.append(
                {
                    "ruleId": finding.code,
                    "ruleIndex": codes.index(finding.code),
                    "level": finding.severity,
                    "message": _message(finding.message, *phrases.details(finding), *remarks),
                    "locations": _locations(phrases.location(whole, full), full.excerpt, redact, overview),
                }
            )
        if not overview.lines:
            gaps += (f"PARTIAL: could not check {gap}" for gap in report.gaps)
    notifications = [{"level": "note", "message": _message(*gap.split("\n"))} for gap in gaps]
    run = {
        "tool": {"driver": {"name": "voxlint", "version": __version__, "rules": list(map(_rule, codes))}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _message(*lines: str) -> dict[str, str]:
    """In SARIF, braces mark placeholders and ``[text](target)`` is a link."""
    text = re.sub(r"[{}]", r"\g<0>\g<0>", "\n".join(map(phrases.inert, lines)))
    return {"text": text.replace("](", "] (")}


def _rule(code: str) -> dict[str, object]:
    if code not in known_codes():  # a finding that its caller has made
        return {"id": code}
    explanation = explain(code)
    text = explanation.text or explanation.summary
    return {
        "id": code,
        "shortDescription": {"text": explanation.summary},
        "fullDescription": {"text": " ".join(text.partition("\n\n")[0].split())},
        "help": {"text": f"{text}\n\nvoxlint explain {code} gives examples."},
    }


def _locations(location: str, excerpt: Excerpt | None, redact: bool, overview: Overview) -> list[object]:
    if (place := place_in_repository(location, redact, overview.roots)) is None:
        return []
    file, region = Path(place[0]), {"startLine": max(place[1], 1)}
    if excerpt and excerpt.is_in_file:
        region = {"startLine": excerpt.lines[-1][0], "startColumn": excerpt.start + 1, "endColumn": excerpt.end + 1}
    uri = file.as_uri() if file.is_absolute() else quote(place[0], errors="surrogateescape")
    return [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}]
