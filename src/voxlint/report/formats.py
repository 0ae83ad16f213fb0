"""Renders, shows and saves one report or several."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO, Literal

from voxlint.model.privacy import concealed, revealed
from voxlint.model.wording import inert
from voxlint.report import export, github, markup, phrases, sarif, text
from voxlint.report.content import Overview, ReportContent
from voxlint.report.rich_text import Console, Text
from voxlint.report.sharing import shareable

FORMATS = ("text", "json", "github", "sarif", "html", "md", "csv")
SUFFIXES = {
    ".html": "html",
    ".htm": "html",
    ".json": "json",
    ".md": "md",
    ".csv": "csv",
    ".txt": "text",
    ".sarif": "sarif",
}
NO_OVERVIEW = Overview()


def render(
    reports: Sequence[ReportContent],
    format: str = "text",
    *,
    redact: bool | None = None,
    overview: Overview = NO_OVERVIEW,
) -> str:
    """The reports in one format.

    ``redact`` leaves out what may identify a patient. It is on for every format but text.
    """
    if format not in FORMATS:
        raise ValueError(f"{format!r} is not a report format; the formats are {', '.join(FORMATS)}")
    redact = format != "text" if redact is None else redact
    overview = overview._replace(lines=list(map(concealed if redact else revealed, overview.lines)))
    if format == "github":
        return github.commands(reports, redact, overview)
    if format == "sarif":
        return sarif.log(reports, redact, overview)
    if redact:
        reports = [shareable(report, paths=format in ("json", "csv"), roots=overview.roots) for report in reports]
    if format == "text":
        notice = f"\n{textwrap.fill(phrases.privacy(redact, reports), text.WIDTH)}\n" if redact else ""
        totals = "".join(f"{inert(line)}\n" for line in overview.lines)
        if totals:
            totals = f"{phrases.status(*reports, complete=overview.complete)}  {totals}\n"
        return f"{totals}{_styled(reports, text.WIDTH).plain}\n{notice}"
    if format in ("html", "md"):
        return (markup.page if format == "html" else markup.markdown)(reports, redact, overview)
    return export.report_json(reports, overview) if format == "json" else export.report_csv(reports)


def show(reports: Sequence[ReportContent], file: IO[str] | None = None) -> None:
    """Print the text report: in colour and as wide as the window on a terminal, else plain at 80 columns."""
    console = Console(file=file, force_jupyter=False)
    console.print(_styled(reports, console.width if console.is_terminal else text.WIDTH), soft_wrap=True)


def save(
    reports: Sequence[ReportContent],
    path: str | os.PathLike[str],
    *,
    redact: bool = True,
    overview: Overview = NO_OVERVIEW,
) -> Path:
    """Write the format that the suffix names."""
    return _write(path, render(reports, SUFFIXES[suffix(path, SUFFIXES)], redact=redact, overview=overview))


def save_cases(report: ReportContent, path: str | os.PathLike[str], which: Literal["bad", "clean"]) -> Path:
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


def _styled(reports: Sequence[ReportContent], width: int) -> Text:
    return Text(f"\n\n{'=' * min(width, text.WIDTH)}\n").join(text.styled(report, width) for report in reports)
