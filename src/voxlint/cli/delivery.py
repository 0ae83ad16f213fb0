"""Writes reports where the options say, and judges them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from voxlint.cli.settings import Settings
from voxlint.model.finding import SEVERITIES, Severity
from voxlint.report.content import Overview
from voxlint.report.formats import NO_OVERVIEW, SUFFIXES, render, save, suffix

if TYPE_CHECKING:
    from voxlint.report.report import Report


def require_writable(settings: Settings, targets: Sequence[str]) -> None:
    """Fail before a long check, not after it."""
    if not settings.output:
        return
    output = Path(settings.output)
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"cannot write {output}: " + ("it is a folder" if output.is_dir() else "no such folder"))
    if settings.format is None:
        suffix(output, SUFFIXES)
    for source in (*targets, settings.data or ""):
        path = Path(source.partition("::")[0].partition("#")[0])
        inputs = (path, path / "dataset.json", *path.glob("configs/*"), Path(source.rpartition(":")[0]))
        is_code = output.suffix in (".py", ".ipynb")
        if output.exists() and (is_code or any(file.is_file() and output.samefile(file) for file in inputs)):
            raise ValueError(f"--output would overwrite {output}, which is being checked")


def deliver(reports: Sequence[Report], settings: Settings, explicit: bool, overview: Overview = NO_OVERVIEW) -> bool:
    """Whether the terminal is still to get the text. ``explicit``: the format was given on the command line."""
    chosen = settings.format or "text"
    if settings.output:
        output = Path(settings.output)
        if explicit or output.suffix.lower() not in SUFFIXES:
            output.write_text(render(reports, chosen, redact=settings.redact, overview=overview), encoding="utf-8")
            return True
        save(reports, output, redact=settings.redact, overview=overview)
    if chosen != "text" and (text := render(reports, chosen, redact=settings.redact, overview=overview).rstrip("\n")):
        print(text)
    return chosen == "text"


def failing(settings: Settings) -> Sequence[Severity]:
    return SEVERITIES[: SEVERITIES.index(settings.fail_on) + 1]


def passes(reports: Sequence[Report], settings: Settings) -> bool:
    return not any(finding.severity in failing(settings) for report in reports for finding in report.findings)
