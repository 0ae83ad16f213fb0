"""The words that every rendering shares."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from voxlint.model.finding import SEVERITIES, Excerpt, Finding, Gap
from voxlint.model.step import Step
from voxlint.model.wording import counted, inert, listed
from voxlint.report.content import ReportContent
from voxlint.report.work_list import singles_out

MOST_FINDINGS = 100  # in the renderings that people read; JSON holds them all
MOST_DETAILS = 30


def worst(findings: Sequence[Finding]) -> str:
    """The highest severity, or an empty string."""
    return min((finding.severity for finding in findings), key=SEVERITIES.index, default="")


def status(*reports: ReportContent, complete: bool = True) -> str:
    """FAIL, WARN or OK. Where something could not be checked, PARTIAL takes the place of OK and follows the others."""
    alarm = {"error": "FAIL", "warning": "WARN"}.get(worst([f for report in reports for f in report.findings]))
    if complete and all(report.complete for report in reports):
        return alarm or "OK"
    return f"{alarm}, PARTIAL" if alarm else "PARTIAL"


def tone(report: ReportContent) -> str:
    """What colours the headline: the worst severity, "partial" or "ok"."""
    if not report.ok:
        return worst(report.findings)
    return "ok" if report.complete else "partial"


def coverage(report: ReportContent) -> list[tuple[str, str]]:
    """The named lines under the headline of a partial report, or of one on a program."""
    if report.parts:
        return [*report.parts, *(("could not check", gap) for gap in report.gaps)]
    if report.complete:
        return []
    steps = [step for step in report.steps if not step.part]
    covered = [f"{sum(step.basis != 'unknown' for step in steps)} of {counted(len(steps), 'step')}"] if steps else []
    if report.cases and not report.example:
        covered.append(f"the batches of {counted(len(report.cases), 'case')}" if not steps else "the data list")
    covered += dict.fromkeys(step.name for step in report.steps if step.part and step.basis != "unknown")
    return [("checked", listed(covered) or "nothing"), *(("could not check", gap) for gap in report.gaps)]


def left_out(report: ReportContent) -> list[str]:
    """What was not checked, less the gaps, which stand under the headline."""
    return [clause for clause in report.unchecked if not isinstance(clause, Gap)]


def tally(findings: Sequence[Finding]) -> str:
    """The count of findings, as in ``1 error and 2 notes``."""
    counts = Counter(finding.severity for finding in findings)
    parts = [counted(counts[severity], severity) for severity in SEVERITIES if counts[severity]]
    if counts["error"] or counts["warning"]:
        return listed(parts)
    return ", ".join(["no errors or warnings", *parts])


def scope(report: ReportContent) -> str:
    """What was checked, as in ``8 steps, 200 cases, 3 of them bad``, and any steps that the verdict does not cover."""
    parts = [counted(len(report.steps), "step")] if report.steps else []
    if unknown := sum(step.basis == "unknown" for step in report.steps):
        parts[0] += f" ({unknown} not analysed)"
    if report.cases or report.steps:
        parts.append("one example" if report.example else counted(len(report.cases), "case"))
    odd = {case for f in report.findings if f.marks_bad and singles_out(report, f) for case in f.cases}
    if odd:
        parts.append(f"{len(odd):,} {'of them bad' if len(odd) == len(report.bad_cases) else 'singled out'}")
    if report.ignored:
        parts.append(f"{counted(report.ignored, 'finding')} ignored")
    return ", ".join(parts) or "no pipeline"


def one_line(report: ReportContent) -> str:
    """The tally and the first finding, for places that show a single line."""
    title = ("" if report.complete else "PARTIAL, ") + (f"{report.title}: " if report.title else "")
    if report.ok:
        return inert(f"{title}{tally(report.findings)} ({scope(report)})")
    first = report.findings[0]
    return inert(f"{title}{tally(report.findings)}. {label(first)} {first.message}")


def label(finding: Finding) -> str:
    return f"{finding.severity}[{finding.code}]"


def details(finding: Finding) -> list[str]:
    hidden = len(finding.details) - MOST_DETAILS
    return [*finding.details[:MOST_DETAILS], *([f"and {hidden:,} more"] if hidden > 0 else [])]


def _step_of(report: ReportContent, finding: Finding) -> Step | None:
    return None if finding.step is None or finding.step >= len(report.steps) else report.steps[finding.step]


def location(report: ReportContent, finding: Finding) -> str:
    """Where the fault or its step is written, or else the pipeline, if that is known."""
    step = _step_of(report, finding)
    return finding.location or (step and step.location) or report.location


def source_line(location: str) -> tuple[Path, int] | None:
    match = re.fullmatch(r"(.+?):(\d+)(?: \(.*\))?", location)
    if match is None or "::" in match[1] + ":":  # "train::transforms::3" is a config id
        return None
    return Path(match[1]), int(match[2])


def _step_at_fault(report: ReportContent, finding: Finding) -> str:
    """What the message's number and name of a step leave open."""
    step = _step_of(report, finding)
    call = f"{step.name}({step.arguments})" if step and step.arguments else ""
    return ", ".join(filter(None, (call, location(report, finding))))


def remarks(report: ReportContent, finding: Finding) -> list[tuple[str, str]]:
    """The named lines that follow a finding's details."""
    lines = (
        ("will raise" if finding.severity == "error" else "may raise", finding.raises),
        ("at", _step_at_fault(report, finding)),
        ("fix", finding.fix),
    )
    return [(name, text) for name, text in lines if text]


def source_lines(excerpt: Excerpt, width: int) -> list[tuple[int, str, str, str]]:
    """Each line's number and its text before, in and after the mark, without the indentation that all have."""
    indent = min(len(text) - len(text.lstrip()) for _, text in excerpt.lines)
    lines = [(number, text[indent:], "", "") for number, text in excerpt.lines[:-1]]
    number, text = excerpt.lines[-1]
    lines.append((number, text[indent : excerpt.start], text[excerpt.start : excerpt.end], text[excerpt.end :]))
    shown = []
    for number, *parts in lines:
        before, marked, after = (inert(part.replace("\t", "    ")) for part in parts)
        if marked and len(before + marked) > width and len(before) > width // 4:
            before = "..." + before[-max(width // 4, width - len(marked) - 6) :]
        if len(before + marked + after) > width:
            before, marked = before[: width - 3], marked[: max(width - 3 - len(before), 0)]
            after = after[: width - 3 - len(before + marked)] + "..."
        shown.append((number, before, marked, after))
    return shown


def overflow(report: ReportContent) -> str:
    hidden = len(report.findings) - MOST_FINDINGS
    return f"and {counted(hidden, 'more finding')}, which the JSON report lists" if hidden > 0 else ""


def roles(report: ReportContent) -> list[tuple[str, str, str]]:
    """Keys, their role and the reason, with keys that share both on one row."""
    groups: dict[tuple[str, str], list[str]] = {}
    for key, role in report.roles.items():
        groups.setdefault(role, []).append(str(key))
    return [(", ".join(keys), name, why) for (name, why), keys in groups.items()]


def memory(report: ReportContent) -> list[tuple[str, str]]:
    """What takes memory and how much. Empty where nothing is known."""
    held = report.memory
    index = held.largest_step_index
    which = "" if index is None else f" ({report.step_number(index)}, {report.steps[index].name})"
    cached = sum(case.split == report.cases[0].split for case in report.cases)
    upper = {
        f"One batch of {report.subject.batching.batch_size}": held.batch,
        f"The largest step{which}": held.largest_step,
        f"A CacheDataset of {counted(cached, 'case')}": held.cache,
    }
    lower = {"One training step": held.training_step, "One validation case": held.validation_case}
    bounds = (("at most", upper), ("at least", lower))
    return [
        (name, f"{bound} {_bytes(size)}") for bound, sizes in bounds for name, size in sizes.items() if size is not None
    ]


def privacy(redacted: bool, reports: Sequence[ReportContent]) -> str:
    if all(report.location and (report.example or not report.cases) for report in reports):  # source alone
        if redacted:
            return "Made for sharing: literals that may identify a patient are starred; --no-redact keeps them."
        return "Not redacted: this holds folder names, lines of source and the text of exceptions."
    if redacted:
        return (
            "Made for sharing: a case is named by its place in the data list, counted from 0. The names of its files, "
            "its values and the text of its exceptions are left out; redact=False or --no-redact keeps them."
        )
    return "Not redacted: this holds file and folder names, values from samples and the text of exceptions."


def _bytes(number: int) -> str:
    from rich.filesize import decimal

    return decimal(number)
