"""The short output for source files: each finding under its location, and how much was checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from voxlint.model.finding import Severity
from voxlint.model.privacy import private, revealed
from voxlint.model.wording import counted, inert
from voxlint.report import phrases, text
from voxlint.report.content import Overview
from voxlint.report.rich_text import Console, Text
from voxlint.report.sharing import in_project
from voxlint.source.check import SourceCheck
from voxlint.source.ranking import causes, in_file_order

MOST_LISTED = 20  # of the pipelines that were not built


def show_findings(check: SourceCheck, severities: Sequence[Severity]) -> None:
    console = Console(force_jupyter=False)
    width = console.width if console.is_terminal else text.WIDTH
    for report, finding, copies, is_unused in causes(check, severities):
        location = Text(inert(phrases.location(report, finding)), "underline")
        steps = [replace(step, location="", arguments="") for step in report.steps]  # the heading says where it is
        lines = text.finding_lines(replace(report, steps=steps, location=""), replace(finding, location=""), width)
        more = ["no checked file uses this pipeline"] * is_unused + [f"also at {copy}" for copy in copies]
        console.print(
            Text("\n").join([location, *lines, *(Text(f"  {inert(each)}") for each in more), Text()]), soft_wrap=True
        )


def overview_of(check: SourceCheck, verbose: bool, roots: Sequence[Path]) -> Overview:
    """The totals, and then what could not be checked."""
    total, files = check.checked + len(check.unbuilt), counted(check.files, "file")
    findings = [finding for report in check.reports for finding in report.findings]
    scope = f"{check.checked:,} of {counted(total, 'pipeline')}" if check.unbuilt else counted(total, "pipeline")
    ignored = sum(report.ignored for report in check.reports)
    totals = f"Checked {scope} in {files}: {phrases.tally(findings)}" + (f"; {ignored:,} ignored" if ignored else "")
    lines = [f"{totals}." if total or findings else f"No pipeline in {files}."]
    if check.in_part:
        lines.append(
            f"In {check.in_part:,} of them a step was not analysed{'' if verbose else '; --verbose says why'}."
        )
    lines += (
        private(fault, in_project(fault.partition(" ")[0], roots) + " was not read in full") for fault in check.faults
    )
    lines += _listed("Not built:", check.unbuilt, None if verbose else MOST_LISTED, roots)
    if verbose:
        lines += _listed("Steps not built:", check.partly, None, roots)
    return Overview(lines, check.complete, roots)


def _listed(heading: str, reasons: Mapping[str, str], most: int | None, roots: Sequence[Path]) -> Iterator[str]:
    locations = sorted(reasons, key=in_file_order)[:most]
    if reasons:
        yield heading
    yield from (f"  {private(location, in_project(location, roots))}  {reasons[location]}" for location in locations)
    if len(reasons) > len(locations):
        yield f"  and {len(reasons) - len(locations):,} more"


def last_lines(overview: Overview) -> list[str]:
    """For the terminal, where the totals come last."""
    totals, *others = map(revealed, overview.lines)
    after = [line for line in others[:1] if line.startswith("In ")]
    return [*others[len(after) :], totals if overview.complete else f"PARTIAL  {totals}", *after]
