"""Renders, shows and saves one report or several."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

from voxlint.report import export, github, markup, text
from voxlint.report.privacy import shareable
from voxlint.report.rich_text import Console, Text

if TYPE_CHECKING:
    from voxlint.report.report import Report

FORMATS = ("text", "json", "github", "html", "md", "csv")
SUFFIXES = {".html": "html", ".htm": "html", ".json": "json", ".md": "md", ".csv": "csv", ".txt": "text"}


def render(reports: Sequence[Report], format: str = "text", *, redact: bool | None = None) -> str:
    """``redact`` takes out folders above the data, DICOM tags and voxels. It is on for every format but text."""
    if format not in FORMATS:
        raise ValueError(f"{format!r} is not a report format; the formats are {', '.join(FORMATS)}")
    redact = format != "text" if redact is None else redact
    if format == "github":
        return github.commands(reports, redact)
    if redact:
        reports = [shareable(report) for report in reports]
    if format == "text":
        return _styled(reports, text.WIDTH).plain + "\n"
    renderers = {"json": export.report_json, "csv": export.report_csv, "html": markup.page, "md": markup.markdown}
    return renderers[format](reports)


def show(reports: Sequence[Report], file: IO[str] | None = None) -> None:
    """Print the text report: in colour and as wide as the window on a terminal, else plain at 80 columns."""
    console = Console(file=file, force_jupyter=False)
    console.print(_styled(reports, console.width if console.is_terminal else text.WIDTH), soft_wrap=True)


def save(reports: Sequence[Report], path: str | os.PathLike[str], *, redact: bool = True) -> Path:
    """Write the format that the suffix names."""
    return _write(path, render(reports, SUFFIXES[suffix(path, SUFFIXES)], redact=redact))


def save_cases(report: Report, path: str | os.PathLike[str], which: Literal["bad", "clean"]) -> Path:
    if which not in ("bad", "clean"):
        raise ValueError(f"which is 'bad' or 'clean'; got {which!r}")
    cases = report.bad_cases if which == "bad" else report.clean_cases
    return _write(path, export.data_list(report, cases, suffix(path, (".json", ".csv"))))


def suffix(path: str | os.PathLike[str], allowed: Collection[str]) -> str:
    found = Path(path).suffix.lower()
    if found not in allowed:
        raise ValueError(f"cannot tell what to write to {os.fspath(path)!r}; end its name with {', '.join(allowed)}")
    return found


def _write(path: str | os.PathLike[str], content: str) -> Path:
    Path(path).write_text(content, encoding="utf-8")
    return Path(path)


def _styled(reports: Sequence[Report], width: int) -> Text:
    return Text(f"\n\n{'=' * min(width, text.WIDTH)}\n").join(text.styled(report, width) for report in reports)
