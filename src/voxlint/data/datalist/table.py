"""Reads a table with one row a case and one column a key."""

from __future__ import annotations

import ast
import csv
import io
import math
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from voxlint.data.datalist.entries import Sections, is_file_entry

_SEPARATORS = ",;\t|"
_MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none"))
_NUMBER = re.compile(r"[+-]?((0|(?!0)\d+)([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")  # "007" is a name
_SPLIT_COLUMNS = ("split", "section", "subset")
_SAMPLED_ROWS = 50


class TableRow(NamedTuple):
    line: int
    cells: list[str]


def read_table(path: Path) -> Sections:
    text = path.read_text(encoding="utf-8-sig")
    head = "".join(text.splitlines(keepends=True)[:_SAMPLED_ROWS])
    separator = max(_SEPARATORS, key=lambda candidate: _fit(head, candidate))
    rows = _rows(text, separator)
    if not rows:
        return {}
    start = _header_position(rows)
    if start is None:
        return {"": [row.cells[0] for row in rows]}
    header, rows = rows[start], rows[start + 1 :]
    rows = [row for row in rows if row.cells != header.cells]
    _require_rectangle(header, rows, separator)
    cases: list[dict[str, Any]] = [{} for _ in rows]
    for position, name in enumerate(header.cells):
        if name:  # pandas writes its index under no name
            cells = [row.cells[position] if position < len(row.cells) else "" for row in rows]
            for case, value in zip(cases, _column(name, cells, rows)):
                if value is not None:
                    case[name] = value
    split = next((name for name in header.cells if name.lower() in _SPLIT_COLUMNS), None)
    sections: Sections = {}
    spellings: dict[str, str] = {}
    for case in cases:
        title = str(case.get(split, "")) if split else ""
        plain = unicodedata.normalize("NFKC", title).casefold().rstrip(".")
        sections.setdefault(spellings.setdefault(plain, title), []).append(case)
    return sections


def _header_position(rows: list[TableRow]) -> int | None:
    """The last full row of names before the first path; titles may stand above it. A bare list of files has none."""
    with_paths = (n for is_path in (_is_file, _is_path) for n, row in enumerate(rows) if any(map(is_path, row.cells)))
    first = next(with_paths, None)
    if first is None:
        raise ValueError("no cell is the path of an image file or folder")
    names = [number for number in range(first) if not any(map(_NUMBER.fullmatch, rows[number].cells[:2]))]
    if not names and any(len(row.cells) > 1 for row in rows):
        raise ValueError(f"line {rows[first].line} holds files; add a header row of keys above it, such as image,label")
    words = {number: sum(cell[:1].isalpha() for cell in rows[number].cells) for number in names}
    return max(names, key=lambda number: (words[number], number), default=None)


def _rows(text: str, separator: str) -> list[TableRow]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith(("# ", "sep=")):
                rows.append(TableRow(reader.line_num, cells))
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}; is a quote left open?") from None
    return rows


def _fit(text: str, separator: str) -> tuple[int, int]:
    """How well a separator splits: the rows that it cuts, then the cells that come out as files."""
    rows = _rows(text, separator)
    return sum(len(row.cells) > 1 for row in rows), sum(is_file_entry(cell) for row in rows for cell in row.cells)


def _is_file(cell: str) -> bool:
    return is_file_entry(_listed(cell))


def _is_path(cell: str) -> bool:
    """Whether a cell names a file, or what may be the folder of a DICOM series. Dates and "n/a" are neither."""
    looks_nested = ("/" in cell or "\\" in cell) and cell.lower() not in _MISSING and any(map(str.isalpha, cell))
    return looks_nested or _is_file(cell)


def _require_rectangle(header: TableRow, rows: list[TableRow], separator: str) -> None:
    names = [name.casefold() for name in header.cells if name]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"line {header.line} names the column '{twice}' twice")
    for row in rows:
        if len(row.cells) > len(header.cells):
            raise ValueError(
                f"line {row.line} has {len(row.cells)} cells and the header on line {header.line} has "
                f"{len(header.cells)}; name every column, and quote cells that hold {separator!r}"
            )
        if not any(map(_is_path, row.cells)):
            raise ValueError(f"line {row.line} ({separator.join(row.cells):.60}) names no file; remove or complete it")


def _column(name: str, cells: list[str], rows: list[TableRow]) -> list[Any]:
    """A column's values, of one type. ``None`` stands for a file or a class that is missing."""
    given = [cell for cell in cells if cell.lower() not in _MISSING]
    if not given:
        return [None] * len(cells)
    is_class = re.search(r"label|class|target", name, re.IGNORECASE)
    values: dict[str, Any]
    blank: Any = None
    words = [cell for cell in given if not _NUMBER.fullmatch(cell)]
    if not words:
        blank = None if is_class else math.nan
        values = {cell: float(cell.replace(",", ".")) for cell in given}
        if (is_class or len(given) == len(cells)) and all(number.is_integer() for number in values.values()):
            values = {cell: int(number) for cell, number in values.items()}
    elif is_class and 2 * len(words) < len(given):
        line = rows[cells.index(words[0])].line
        raise ValueError(f"line {line} has {words[0]!r:.40} in the column '{name}', which otherwise holds numbers")
    elif all(cell.lower() in ("true", "false") for cell in given):
        values = {cell: cell.lower() == "true" for cell in given}
    elif is_class or any(cell.startswith("[") or _is_path(cell) for cell in given):
        values = {cell: _listed(cell) for cell in given}
    else:
        return list(cells)
    return [values.get(cell, blank) for cell in cells]


def _listed(cell: str) -> Any:
    """The list in a cell such as ``['t1.nii', 't2.nii']``; else the cell."""
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError):
            return ast.literal_eval(cell)
    return cell
