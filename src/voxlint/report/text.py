"""The report for a terminal or a log. Colour only repeats what the words say."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from voxlint.model.finding import Excerpt, Finding
from voxlint.model.wording import counted, inert
from voxlint.report import output_values, phrases
from voxlint.report.content import ReportContent
from voxlint.report.rich_text import Text, cell_len
from voxlint.report.table import Row, Table, loose_faults, severity, table_of

WIDTH = 80
_GAP = 2
_NAME_WIDTHS = (24, 44)  # where the columns need the room, and where they do not
_WIDEST_KEY = 24
_STYLES = {
    "error": "bold red",
    "warning": "bold yellow",
    "note": "bold cyan",
    "partial": "bold cyan",
    "ok": "bold green",
}


def styled(report: ReportContent, width: int = WIDTH) -> Text:
    blocks = _of_program(report, width) if report.parts else _of_pipeline(report, width)
    for block in blocks:
        for line in block:
            line.rstrip()
    return Text("\n\n").join(Text("\n").join(block) for block in blocks if block)


def _of_pipeline(report: ReportContent, width: int) -> list[list[Text]]:
    return [
        [*_verdict(report, width, phrases.scope(report)), *_coverage(report, width)],
        *_tables(report, width),
        *(list(finding_lines(report, finding, width)) for finding in report.findings[: phrases.MOST_FINDINGS]),
        _wrapped("", phrases.overflow(report), width),
        list(_footer(report, width)),
    ]


def _of_program(report: ReportContent, width: int) -> list[list[Text]]:
    """The findings come first, numbered. The table of steps is shown only where it marks an error or a warning."""
    findings = report.findings[: phrases.MOST_FINDINGS]
    is_in_table = any(finding.step is not None and finding.severity != "note" for finding in findings)
    ignored = f"{counted(report.ignored, 'finding')} ignored" if report.ignored else ""
    return [
        _verdict(report, width, ignored),
        *(list(finding_lines(report, finding, width, f"{number}. ")) for number, finding in enumerate(findings, 1)),
        _wrapped("", phrases.overflow(report), width),
        *(_tables(report, width) if is_in_table else ()),
        _coverage(report, width),
    ]


def _wrapped(lead: str | Text, body: str, width: int, hang: int = 4, style: str = "") -> list[Text]:
    """Break at spaces only, so that a path stays whole."""
    lines, fresh = [Text.assemble(lead)], True
    for space, word in re.findall(r"( *)([^ ]+)", inert(body)):
        if not fresh and lines[-1].cell_len + len(space) + cell_len(word) > width:
            lines.append(Text(" " * hang))
            space = ""
        lines[-1].append(space + word, style)
        fresh = False
    return lines if body else []


def _verdict(report: ReportContent, width: int, scope: str) -> list[Text]:
    style = _STYLES[phrases.tone(report)]
    lead = Text.assemble((phrases.status(report), f"{style} reverse"), "  ")
    title = f"{report.title}: " if report.title else ""
    body = "; ".join(filter(None, (f"{title}{phrases.tally(report.findings)}", scope)))
    return _wrapped(lead, body, width, len(lead), "bold")


def _coverage(report: ReportContent, width: int) -> list[Text]:
    return [line for name, clause in phrases.coverage(report) for line in _wrapped(f"  {name}: ", clause, width)]


def finding_lines(report: ReportContent, finding: Finding, width: int, number: str = "") -> Iterator[Text]:
    lead = Text.assemble(number, (phrases.label(finding), _STYLES[finding.severity]), "  ")
    yield from _wrapped(lead, finding.message, width, style="bold")
    if finding.excerpt:
        yield from _marked_source(finding.excerpt, _STYLES[finding.severity], width)
    for detail in phrases.details(finding):
        if detail.startswith("  "):  # a line of code, which must be pasted whole
            yield Text(f"  {inert(detail)}")
        else:
            yield from _wrapped("  ", detail, width)
    for name, remark in phrases.remarks(report, finding):
        yield from _wrapped(Text.assemble("  ", (f"{name}: ", "bold green" if name == "fix" else "")), remark, width)
        if name == "at" and finding.source and not finding.excerpt:
            yield Text.assemble("    | ", _fitted(inert(finding.source), width - 6))


def _marked_source(excerpt: Excerpt, style: str, width: int) -> Iterator[Text]:
    margin = len(str(excerpt.lines[-1][0])) + 2
    for number, before, marked, after in phrases.source_lines(excerpt, max(width - margin - 3, 20)):
        yield Text.assemble((f"{number:>{margin}} | ", "dim"), before, marked, after)
        if marked:
            yield Text.assemble((f"{' ' * margin} | ", "dim"), " " * cell_len(before), ("^" * cell_len(marked), style))


def _footer(report: ReportContent, width: int) -> Iterator[Text]:
    sections = {
        "roles:": [
            f"{keys}: {role} ({why})" if why else f"{keys}: {role}" for keys, role, why in phrases.roles(report)
        ],
        "output values:": [f"{key}: {figures}" for key, figures in output_values.lines(report)],
        "not checked:": phrases.left_out(report),
    }
    for heading, entries in sections.items():
        if entries:
            yield Text(heading, "bold")
        for entry in entries:
            yield from _wrapped("  ", entry, width)


def _tables(report: ReportContent, width: int) -> Iterator[list[Text]]:
    """One table, or several where the columns do not fit side by side."""
    table = table_of(report)
    if not table.rows:
        return
    digits = len(str(len(report.steps) - 1))
    widths = [_column_width(table, column) for column in range(len(table.columns))]
    room = width - digits - _GAP - sum(widths) - _GAP * len(widths)
    names = [_name_lines(row, digits, min(max(room, _NAME_WIDTHS[0]), _NAME_WIDTHS[1])) for row in table.rows]
    margin = max(cell_len(line) for lines in names for line in lines) + _GAP
    joined = [max(least, cell_len(", ".join(keys))) for least, keys in zip(widths, table.columns)]
    if margin + sum(joined) + _GAP * (len(joined) - 1) <= width:
        widths = joined
    widths = [min(each, max(width - margin, 10)) for each in widths]

    parts: list[dict[int, int]] = [{}]  # the columns of each table, with their widths
    for column, each in enumerate(widths):
        if parts[-1] and margin + sum(parts[-1].values()) + _GAP * len(parts[-1]) + each > width:
            parts.append({})
        parts[-1][column] = each
    for part in parts:
        lines = list(_header(table, part, margin, digits))
        for row, name in zip(table.rows, names):
            cells = [row.cells[column] for column in part]
            lines += _wrapped("", row.heading and f"{row.heading}:", width, style="bold")
            if part is parts[0] or any(cell.faults or cell.kind not in ("untouched", "absent") for cell in cells):
                lines += _row(report, row, name, part, margin)
                lines += _carets(report, row, part, margin, width, digits if part is parts[0] else None)
        if part is parts[-1]:
            lines += _wrapped("", "; ".join(table.legend), width, 2, "dim")
        yield lines


def _fitted(text: str, width: int, style: str = "") -> Text:
    """The text padded or cut to exactly ``width`` cells. What is cut ends in a tilde."""
    fitted = Text(text, style)
    if fitted.cell_len > width:
        fitted.truncate(width - 1)
        fitted.append("~")
    return Text.assemble(fitted, " " * (width - fitted.cell_len))


def _name_lines(row: Row, digits: int, width: int) -> list[str]:
    """The step's number and name, with its tags beside them or below."""
    lines = [row.name]
    for tag in row.tags:
        if cell_len(f"{lines[-1]} ({tag})") <= width:
            lines[-1] += f" ({tag})"
        else:
            lines.append(f"  ({tag})")
    numbered = zip_longest([row.number], lines, fillvalue="")
    return [f"{number:>{digits}}  {_fitted(line, width).plain.rstrip()}" for number, line in numbered]


def _column_width(table: Table, column: int) -> int:
    keys = table.columns[column]
    widest_key = max(map(cell_len, keys)) + (len(keys) > 1)
    return max(1, min(widest_key, _WIDEST_KEY), *(len(row.cells[column].text) for row in table.rows))


def _line(name: Text, cells: Sequence[Text]) -> Text:
    return Text.assemble(name, Text(" " * _GAP).join(cells))


def _header(table: Table, part: dict[int, int], margin: int, digits: int) -> Iterator[Text]:
    stacks = [[line.plain for line in _wrapped("", ", ".join(table.columns[c]), part[c], 0)] for c in part]
    for name, *keys in zip_longest([" " * digits + "  step"], *stacks, fillvalue=""):
        yield _line(_fitted(name, margin, "bold"), [_fitted(k, each, "bold") for k, each in zip(keys, part.values())])
    yield Text("  ".join("-" * each for each in (margin - _GAP, *part.values())), "dim")


def _row(report: ReportContent, row: Row, name: Sequence[str], part: dict[int, int], margin: int) -> list[Text]:
    plain = "" if row.number else "bold"
    cells = []
    for column, each in part.items():
        cell = row.cells[column]
        style = _STYLES.get(severity(report, cell.faults), plain if cell.kind == "written" else "dim")
        cells.append(_fitted(cell.text, each, style))
    lines = [_fitted(line, margin, plain) for line in name]
    beside = -1 if row.faults else 0  # carets must lie right under their cells
    lines[beside] = _line(lines[beside], cells)
    return lines


def _carets(
    report: ReportContent, row: Row, part: dict[int, int], margin: int, width: int, digits: int | None
) -> Iterator[Text]:
    """Underline the cells of each finding, or the step's name where it has none and ``digits`` is given."""
    for number in row.faults:
        finding = report.findings[number]
        marks = []
        for column, room in part.items():
            cell = row.cells[column]
            length = min(len(cell.text), room) if number in cell.faults else 0
            marks.append(_fitted("^" * length, room))
        carets = _line(Text(" " * margin), marks).plain.rstrip()
        if digits is not None and number in loose_faults(row):
            carets = " " * (digits + 2) + "^" * min(cell_len(row.name), margin - digits - 2 * _GAP)
        if not carets:
            continue
        label, indent = phrases.label(finding), carets.index("^")
        if len(carets) + len(label) < width:
            lines = [f"{carets} {label}"]
        elif len(label) < indent:
            lines = [f"{label:>{indent - 1}} {carets[indent:]}"]
        else:
            lines = [carets, label.rjust(len(carets))]
        yield from (Text(line, _STYLES[finding.severity]) for line in lines)
