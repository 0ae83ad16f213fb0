"""Gives findings the lines of source that they point to."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from voxlint.model.edits import Change
from voxlint.model.finding import Excerpt, Finding
from voxlint.report import phrases
from voxlint.report.report import Report
from voxlint.source.fixing.document import Call, NoEdit, Span
from voxlint.source.fixing.places import Documents, location_of
from voxlint.source.fixing.python import PythonDocument

_TOKEN = re.compile(r"""(?P<comment>#.*)|(?P<quote>["'])(?P<string>(?:\\.|(?!(?P=quote)).)*)(?P=quote)?|[\w.]+""")


def with_excerpts(report: Report, documents: Documents, has_notes: bool) -> Report:
    findings = list(report.findings)
    for index, finding in enumerate(findings):
        if has_notes or finding.severity != "note":
            with suppress(NoEdit):
                findings[index] = replace(finding, excerpt=_excerpt(report, finding, documents))
    return replace(report, findings=findings)


def _excerpt(report: Report, finding: Finding, documents: Documents) -> Excerpt | None:
    location = location_of(report, finding)
    document = documents.at(location)
    line, call = document.line_of(location), None
    marked = document.line_span(line)
    name = finding.rewrite.name if finding.rewrite and finding.rewrite.home is not None else ""
    if name and (word := re.compile(rf"\b{re.escape(name)}\b").search(document.text, *marked)):
        marked = Span(*word.span())
    with suppress(NoEdit):
        call = documents.subject(report, finding)
        marked = _at_fault(call, finding)
    within_cell = re.search(r"line (\d+)\)$", location)
    shift = int(within_cell[1]) - line if within_cell else 0
    numbers = sorted({document.line_at(call.anchor) if call else line, document.line_at(marked.start)})
    lines, shared = [], []
    for number in numbers:
        start, end = document.line_span(number)
        start -= len(document.before(start))
        lines.append((number + shift, document.source(Span(start, end))))
        if call:
            own = Span(max(start, call.span.start), min(end, call.span.end))
            masked = _masked(document.source(own), _public(report, finding, call), isinstance(document, PythonDocument))
            shared.append((number + shift, " " * (own.start - start) + masked))
    if not lines[-1][1].strip():
        return None
    is_there = location == phrases.location(report, finding) and not within_cell
    return Excerpt(tuple(lines), marked.start - start, min(marked.end, end) - start, tuple(shared), is_there)


def _at_fault(call: Call, finding: Finding) -> Span:
    """The argument that the fix changes, or else the call."""
    names = list(finding.rewrite.removed if finding.rewrite else ())
    for edit in finding.edits:
        if isinstance(edit, Change) and edit.step == finding.step:
            names += ["keys"] if edit.added or edit.dropped else [name for name, _ in edit.arguments[:1]]
    spans = (call.named[name].span for name in names if name in call.named)
    target = next((part for part in call.parts if call.id and part.start <= call.anchor <= part.end), call.span)
    return next(spans, target)


def _public(report: Report, finding: Finding, call: Call) -> set[str]:
    """The literals that a shared report gives anyway. "0" stands for the numbers of one of MONAI's steps."""
    wording = finding.shared or finding.wording
    words = {call.name, *re.findall(r"'([^']*)'", f"{wording.message} {wording.fix}")}
    words |= {str(key) for step in report.steps for key in step.named} | set(call.named) | {"_target_"}
    is_of_monai = finding.step is not None and report.steps[finding.step].basis == "rule"
    return words | {"0"} if is_of_monai else words


def _masked(code: str, public: Collection[str], is_python: bool) -> str:
    """Code without its comments, and with stars for the literals that may identify a patient."""

    def masked(token: re.Match[str]) -> str:
        if token["comment"]:
            return ""
        text = token["string"] if token["quote"] else token[0]
        is_name = is_python and not token["quote"] and not text[0].isdigit()
        is_small = "0" in public and not token["quote"] and re.fullmatch(r"\d{1,4}(\.\d*)?", text)
        if is_name or is_small or text in public or re.fullmatch(r"monai[\w.]+|true|false|null", text):
            return token[0]
        return token[0].replace(text, "*" * len(text))

    return _TOKEN.sub(masked, code).rstrip()
