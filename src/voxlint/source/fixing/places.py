"""Finds the call that a finding or a step is written as."""

from __future__ import annotations

import re
from pathlib import Path

from voxlint.model.finding import Finding
from voxlint.report import phrases
from voxlint.report.report import Report
from voxlint.runtime.drafts import read_bytes
from voxlint.source.files import SUFFIXES
from voxlint.source.fixing.configs import ConfigDocument
from voxlint.source.fixing.document import Call, Document, NoEdit
from voxlint.source.fixing.python import PythonDocument


def path_of(location: str) -> Path | None:
    place = phrases.source_line(location)
    return place[0].resolve() if place else None


def has_edit(finding: Finding) -> bool:
    """Whether to try an edit for it. A note may be about what its author meant."""
    return finding.severity != "note" and bool(finding.edits or finding.rewrite)


def location_of(report: Report, finding: Finding) -> str:
    """Where a finding is written. One in an argument or a part names its place in a detail."""
    places = (detail.removeprefix("at ") for detail in finding.details if detail.startswith("at "))
    return next(filter(path_of, places), phrases.location(report, finding))


class Documents(dict[Path, Document]):
    """The files that locations point to, each opened once. Its methods raise ``NoEdit``."""

    def at(self, location: str) -> Document:
        if (path := path_of(location)) is None:
            raise NoEdit("its place in the source is not known")
        if path not in self:
            try:
                self[path] = (PythonDocument if path.suffix in SUFFIXES else ConfigDocument)(path, read_bytes(path))
            except (OSError, ValueError, RecursionError):
                raise NoEdit(f"{path.name} cannot be read") from None
        return self[path]

    def call(self, location: str, name: str, rank: int = 0) -> Call:
        """The call of that name at a location. ``rank`` tells several on one line apart."""
        document = self.at(location)
        start, end = document.line_span(document.line_of(location))
        there = [call for call in document.calls if any(start <= at <= end for at in (call.span.start, call.anchor))]
        named = [call for call in there if _stem(call.name) == _stem(name)]
        if exact := [call for call in named if call.id and location.endswith(f"({call.id[1:]})")]:
            return exact[0]
        if named:
            return named[min(rank, len(named) - 1)]
        classes = [call for call in there if call.name[:1].isupper() and call.name != "Compose"]
        if len(classes) == 1 and name:  # it is imported under another name
            return classes[0]
        raise NoEdit(f"{name} is not written out as a call there")

    def step(self, report: Report, index: int) -> Call:
        step = report.steps[index]
        place = phrases.source_line(step.location), step.location.partition(" (cell")[2], step.name
        earlier = (
            (phrases.source_line(s.location), s.location.partition(" (cell")[2], s.name) for s in report.steps[:index]
        )
        return self.call(step.location, step.name, sum(each == place for each in earlier))

    def subject(self, report: Report, finding: Finding) -> Call:
        """The call that a finding is about."""
        location = location_of(report, finding)
        if finding.rewrite:
            calls = (self.call(location, finding.rewrite.name, rank) for rank in range(len(report.steps) + 1))
            having = (
                call for call in calls if not finding.rewrite.removed or call.named.keys() & finding.rewrite.removed
            )
            return next(having, self.call(location, finding.rewrite.name))
        if finding.step is not None and report.steps[finding.step].location == location:
            return self.step(report, finding.step)
        return self.call(location, "Compose" if location == report.location else "")


def _stem(name: str) -> str:
    return re.sub(r"(D|Dict)$", "d", name)
