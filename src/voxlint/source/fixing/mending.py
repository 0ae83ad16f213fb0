"""Keeps the edits that a new check bears out: the finding ends, and none begins in any pipeline."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from voxlint.model.edits import Change
from voxlint.model.finding import Finding
from voxlint.report import phrases
from voxlint.report.report import Report
from voxlint.runtime.drafts import drafted
from voxlint.source.files import replace_file
from voxlint.source.fixing.document import NoEdit
from voxlint.source.fixing.drafting import Drafter
from voxlint.source.fixing.places import Documents, has_edit, location_of, path_of

MOST_IN_A_ROW = 6  # one edit can bring the next fault to light
_OF_ALL_KEYS = ("batch-size", "unfixed-size")  # a label that joins its image shares these with it

Check = Callable[[], Sequence[Report]]
Line = tuple[Path, int] | str


class _Mark(NamedTuple):
    """What tells a finding from others, however the steps are numbered."""

    pipeline: Line
    place: Line
    code: str  # with its severity; or what else was seen there
    about: Hashable = None


@dataclass
class _State:
    """The reports on the files, as they are with some edits."""

    contents: dict[Path, bytes]
    reports: Sequence[Report]
    documents: Documents = field(default_factory=Documents)

    def findings(self) -> Iterator[tuple[Report, Finding]]:
        return ((report, f) for report in self.reports for f in report.findings if f.severity != "note")

    def line(self, location: str) -> Line:
        if (path := path_of(location)) is None:
            return location
        if "(cell " not in location:
            return path, (phrases.source_line(location) or (path, 0))[1]
        with drafted(self.contents):
            return path, self.documents.at(location).line_of(location)

    def marks(self, report: Report, finding: Finding) -> list[_Mark]:
        pipeline, place = self.line(report.location or report.title), self.line(location_of(report, finding))
        keys = () if finding.code in _OF_ALL_KEYS else finding.keys
        removed = finding.rewrite and (finding.rewrite.name, finding.rewrite.removed)
        abouts = [(key, case, removed) for key in keys or (None,) for case in finding.cases or (None,)]
        return [_Mark(pipeline, place, phrases.label(finding), about) for about in abouts]

    def all_marks(self) -> Counter[_Mark]:
        """Those of the findings, and one for each step that was not analysed."""
        marks = Counter(mark for each in self.findings() for mark in self.marks(*each))
        for report in self.reports:
            unknown = (self.line(step.location) for step in report.steps if step.basis == "unknown")
            marks.update(_Mark(self.line(report.location or report.title), place, "") for place in unknown)
        return marks

    def pipelines(self) -> set[_Mark]:
        return {_Mark(self.line(report.location or report.title), "", "") for report in self.reports if report.steps}


class _Goal(NamedTuple):
    """What the edits for one finding are held against."""

    ending: set[_Mark]
    known: Counter[_Mark]
    pipelines: set[_Mark]

    def moved(self, before: _State, edited: Documents) -> _Goal:
        """The same, at the lines that the edits have moved it to."""
        lines: dict[Line, Line] = {}

        def moved_line(line: Line) -> Line:
            if line not in lines and not isinstance(line, str) and line[0] in edited:
                with drafted(before.contents):
                    start = before.documents.at(f"{line[0]}:1").line_span(line[1]).start
                lines[line] = line[0], edited[line[0]].line_at(edited[line[0]].moved(start))
            return lines.get(line, line)

        def moved(mark: _Mark) -> _Mark:
            return mark._replace(pipeline=moved_line(mark.pipeline), place=moved_line(mark.place))

        return _Goal(
            set(map(moved, self.ending)), Counter(map(moved, self.known.elements())), set(map(moved, self.pipelines))
        )


class Mender:
    """Gathers edits in memory. Paths are resolved ones."""

    def __init__(self) -> None:
        self.editable: set[Path] = set()
        self.originals: dict[Path, bytes] = {}  # as each file was when it was first edited
        self.contents: dict[Path, bytes] = {}
        self._refusals: dict[Hashable, str] = {}

    def mend(self, check: Check, is_wanted: Callable[[Report, Finding], bool]) -> None:
        """Make the edits of those findings of ``check`` that are wanted."""
        state, tried = self._checked(check, self.contents), set[Hashable]()
        while True:
            untried = (each for each in state.findings() if has_edit(each[1]) and _identity(*each) not in tried)
            if (found := next((each for each in untried if is_wanted(*each)), None)) is None:
                return
            tried.add(_identity(*found))
            goal = _Goal(set(state.marks(*found)), state.all_marks(), state.pipelines())
            try:
                state = self._mended(check, state, found, goal, MOST_IN_A_ROW)
                self.contents = state.contents
            except NoEdit as why:
                self._refusals[_identity(*found)] = self._refusals[_identity(*found)[1:]] = str(why)

    def has_refused(self, report: Report, finding: Finding) -> bool:
        return _identity(report, finding)[1:] in self._refusals

    def refusal(self, report: Report, finding: Finding) -> str:
        """Why a finding is left."""
        if not has_edit(finding):
            return "no edit is sure to do what was meant"
        identity = _identity(report, finding)
        return self._refusals.get(identity) or self._refusals.get(identity[1:]) or "no edit of it could be checked"

    def _checked(self, check: Check, contents: dict[Path, bytes]) -> _State:
        with drafted(contents):
            return _State(contents, check())

    def _mended(self, check: Check, before: _State, found: tuple[Report, Finding], goal: _Goal, left: int) -> _State:
        """The state with a finding's edits, and with those of what they bring to light."""
        documents = Documents()
        with drafted(before.contents):
            Drafter(documents, *found).draft()
        edited = Documents((path, each) for path, each in documents.items() if each.version)
        _require_seen_in_full(before, *found)
        for path in edited:
            if path not in self.editable:
                raise NoEdit(f"it is in {path.name}, which is not among the targets")
            if not os.access(path, os.W_OK):
                raise NoEdit(f"{path.name} is read-only")
            self.originals.setdefault(path, edited[path].original)
        goal = goal.moved(before, edited)
        try:
            state = self._checked(check, before.contents | {path: each.content for path, each in edited.items()})
        except ValueError:
            raise NoEdit("the edited file could not be checked") from None
        marks = state.all_marks()
        begun = marks - goal.known
        unmended = [
            each for each in state.findings() if any(m in begun or m in goal.ending for m in state.marks(*each))
        ]
        if not unmended:
            if begun or goal.pipelines - state.pipelines():
                raise NoEdit("less could be checked after the edit")
            return state
        report, finding = unmended[0]
        if set(state.marks(report, finding)) & goal.ending:
            refusal = NoEdit("the finding is still there after the edit")
        else:
            refusal = NoEdit(
                f"the edit would bring {phrases.label(finding)} in the pipeline at {report.location or report.title}"
            )
        following = next((each for each in unmended if has_edit(each[1])), None)
        if following is None or left == 1 or not edited or state.contents == before.contents:
            raise refusal
        try:
            return self._mended(check, state, following, goal, left - 1)
        except NoEdit:
            raise refusal from None

    def write(self) -> int:
        """Replace the edited files, and count them. Edits may need each other, so none is written if one is stale."""
        for path in self.contents:
            if path.read_bytes() != self.originals[path]:
                raise ValueError(f"{path} has changed meanwhile, so no file was edited; run it again")
        for path, content in self.contents.items():
            replace_file(path, content)
        return len(self.contents)


def _require_seen_in_full(state: _State, report: Report, finding: Finding) -> None:
    """Refuse to set an argument for each key where another pipeline has that step with keys that are not known."""
    changes = (edit for edit in finding.edits if isinstance(edit, Change) and edit.arguments)
    places = {(report.steps[edit.step].location, report.steps[edit.step].name) for edit in changes}
    for other in state.reports:
        if any(not step.keys and (step.location, step.name) in places for step in other.steps):
            raise NoEdit("another pipeline gives this step keys that only a run would give")


def _identity(report: Report, finding: Finding) -> tuple[Hashable, ...]:
    """Without its first part, this outlasts edits that move the finding."""
    location = location_of(report, finding)
    return (report.location, location), path_of(location), finding.code, finding.message, finding.edits, finding.rewrite
