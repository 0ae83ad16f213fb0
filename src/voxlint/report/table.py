"""The table of steps by keys, in a form that each rendering only has to draw."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

from voxlint.model.finding import Finding
from voxlint.model.size import show
from voxlint.model.step import Step
from voxlint.model.wording import inert, listed
from voxlint.report.content import ReportContent
from voxlint.report.phrases import MOST_FINDINGS, source_line, worst

UNTOUCHED = "."
_MOST_IN_VIEW = 3


class Cell(NamedTuple):
    """What one step does to one key."""

    kind: Literal["written", "read", "removed", "untouched", "absent"]
    text: str
    faults: tuple[int, ...] = ()  # indices of ``Report.findings``


class Row(NamedTuple):
    """One step in the table of shapes."""

    number: str  # empty for the row of final shapes
    name: str
    tags: tuple[str, ...]
    cells: tuple[Cell, ...]
    faults: tuple[int, ...]  # every finding at this step, whether or not a cell has it
    heading: str = ""  # of the split that starts here


class Table(NamedTuple):
    """The table of shapes, with a row for each step and a column for each key."""

    columns: list[tuple[str, ...]]  # the keys that share each column
    rows: list[Row]
    legend: list[str]


def table_of(report: ReportContent) -> Table:
    """The report's table of shapes. Keys that every step treats alike share a column. All text is inert."""
    if not report.steps:
        return Table([], [], [])
    findings = report.findings[:MOST_FINDINGS]
    marked = [(n, finding) for n, finding in enumerate(findings) if _shows(report, finding)]
    faults = [[n for n, finding in marked if finding.step == step.index] for step in report.steps]
    # An error that no step causes shows in the output.
    faults.append([n for n, f in marked if f.step is None and f.severity == "error" and f.keys])
    keys, minor = _keys(report, findings)
    columns: dict[tuple[Cell, ...], list[str]] = {}
    for key in keys:
        column = tuple(
            _marked(report, cell, tuple(n for n in here if _concerns(findings[n], key, cell)))
            for cell, here in zip(_cells(report, key), faults)
        )
        columns.setdefault(column, []).append(inert(key))
    if len(columns) > _MOST_IN_VIEW:  # the columns at fault go first, so that they are seen without scrolling
        columns = dict(sorted(columns.items(), key=lambda entry: not any(cell.faults for cell in entry[0])))

    readings = Counter((step.split, step.name, step.arguments) for step in report.steps)
    heads = [
        (
            str(report.step_number(step.index)),
            inert(step.name),
            _tags(report.steps, step, readings[step.split, step.name, step.arguments] > 1),
        )
        for step in report.steps
    ]
    if not report.steps[-1].part and any(column[-1].kind == "written" for column in columns):
        heads.append(("", "output", ()))
    headings = [inert(step.split) * _starts_split(report.steps, step) for step in report.steps] + [""]
    rows = [
        Row(*head, tuple(column[n] for column in columns), tuple(faults[n]), headings[n])
        for n, head in enumerate(heads)
    ]
    return Table([tuple(names) for names in columns.values()], rows, list(_legend(report, rows, minor)))


def severity(report: ReportContent, faults: Sequence[int]) -> str:
    return worst([report.findings[number] for number in faults])


def loose_faults(row: Row) -> list[int]:
    """The findings at a step that belong to none of its cells."""
    return [number for number in row.faults if not any(number in cell.faults for cell in row.cells)]


def _shows(report: ReportContent, finding: Finding) -> bool:
    """Whether the table marks this finding.

    The shapes are those of one case, so the faults of other cases of its split would contradict them.
    """
    if not finding.cases:
        return True
    split = report.cases[finding.cases[0]].split
    return all(case in finding.cases for case in report.shown_cases if report.cases[case].split == split)


def _concerns(finding: Finding, key: Hashable, cell: Cell) -> bool:
    """Whether a finding marks this cell.

    That a key is not there yet, such as the image that a later step joins, can be the cause of an error alone.
    """
    return key in finding.keys and (cell.kind != "absent" or finding.severity == "error" or len(finding.keys) == 1)


def _starts_split(steps: Sequence[Step], step: Step) -> bool:
    return step.split != (steps[step.index - 1].split if step.index else "")


def _keys(report: ReportContent, findings: Sequence[Finding]) -> tuple[list[Hashable], list[Hashable]]:
    """The keys that get a column, and the bookkeeping entries that do not."""
    seen = dict.fromkeys(key for step in report.steps for key in (*step.writes, *step.reads, *step.shapes))
    major = {key for finding in findings for key in finding.keys}
    for step in report.steps:
        major.update(key for key, shape in step.shapes.items() if shape is not None and len(shape) > 1)
        major.update(key for key in step.writes if key not in step.creates or step.shapes.get(key, ()) is None)
    written = {key for step in report.steps for key in step.writes}
    return [key for key in seen if key in major], [key for key in seen if key not in major and key in written]


def _cells(report: ReportContent, key: Hashable) -> Iterator[Cell]:
    """One cell per step, and one for the output."""
    present = given = not any(key in step.creates for step in report.steps) and _is_given(report, key)
    for step in report.steps:
        present = given if _starts_split(report.steps, step) else present
        present = key not in step.removes and (present or key in step.shapes or key in step.writes)
        if key in step.removes:
            yield Cell("removed", "removed")
        elif key in step.writes:
            yield Cell("written", show(step.shapes[key]) if key in step.shapes else "written")
        elif key in step.reads:
            yield Cell("read", "read")
        else:
            yield Cell("untouched", UNTOUCHED) if present else Cell("absent", "")
    final = report.steps[-1].shapes
    yield Cell("written", show(final[key])) if _finishes(report) and key in final else Cell("absent", "")


def _is_given(report: ReportContent, key: Hashable) -> bool:
    return bool(report.cases) and key in report.cases[report.shown_case].inputs


def _finishes(report: ReportContent) -> bool:
    return not report.cases or bool(report.cases[report.shown_case].outputs)


def _marked(report: ReportContent, cell: Cell, faults: tuple[int, ...]) -> Cell:
    """The cell as one at fault, which spells out what a dot, a blank or a missing shape would only hint at."""
    if not faults:
        return cell
    if cell.text in ("?", "read") and not _finishes(report) and severity(report, faults) == "error":
        return Cell(cell.kind, "fails", faults)
    return Cell(cell.kind, cell.kind if cell.kind in ("untouched", "absent") else cell.text, faults)


def _tags(steps: Sequence[Step], step: Step, reads_alike: bool) -> tuple[str, ...]:
    before = steps[step.index - 1].patches if step.index else ()
    place = source_line(step.location) if reads_alike else None
    tags = (
        inert(step.arguments),
        inert(f"{place[0].name}:{place[1]}") if place else "",
        f"in {inert(step.within)}" if step.within else "",
        f"{show(step.patches)} patches" if step.patches and step.patches != before and step.patches != (1,) else "",
        {"probe": "" if step.part else "probed", "unknown": "not analysed"}.get(step.basis, ""),
    )
    return tuple(filter(None, tags))


def _legend(report: ReportContent, rows: Sequence[Row], minor: Sequence[Hashable]) -> Iterator[str]:
    texts = {cell.text for row in rows for cell in row.cells}
    if len(report.cases) > 1:
        yield f"shapes of {listed(inert(report.case_title(case)) for case in report.shown_cases)}"
    if UNTOUCHED in texts:
        yield f"'{UNTOUCHED}' is untouched"
    if any(".." in text for text in texts):
        yield "(a..b) is a range"
    if any("?" in text for text in texts):
        yield "'?' is unknown"
    if minor:
        names = [inert(key) for key in minor[:4]]
        if len(minor) > 4:
            names.append(f"{len(minor) - 4} more")
        yield f"not shown: {listed(names)}"
