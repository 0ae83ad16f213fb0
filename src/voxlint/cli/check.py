"""``voxlint check``."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from voxlint.cli import tell
from voxlint.cli.delivery import deliver, failing, passes, require_writable
from voxlint.cli.listing import last_lines, overview_of, show_findings
from voxlint.cli.settings import Settings, settings_for
from voxlint.cli.targets import sorted_targets
from voxlint.cli.wording import with_flags
from voxlint.model.wording import counted, inert, quoted
from voxlint.report.formats import NO_OVERVIEW, show
from voxlint.source.check import SourceCheck, check_sources
from voxlint.source.files import bundles_below
from voxlint.source.options import CheckOptions
from voxlint.source.running.launch import check_named

if TYPE_CHECKING:
    from voxlint.report.report import Report


def run(arguments: Namespace) -> bool:
    settings = settings_for(arguments)
    require_writable(settings, settings.targets)
    targets, options = sorted_targets(settings.targets), settings.options()
    with redirect_stdout(sys.stderr):  # what a target prints must not end up in the report
        reports = [*_named(targets.named, options), *_bundles(targets.bundles, options)]
        sources = check_sources(targets.sources, options, settings.verdict_cache(options)) if targets.sources else None
        reports += _splits(options, [*reports, *(sources.reports if sources else ())])
    reports = list(map(with_flags, reports))
    if sources:
        sources.reports = list(map(with_flags, sources.reports))
    listed = _worth_showing(sources, settings) if sources else []
    overview = overview_of(sources, settings.verbose) if sources else NO_OVERVIEW
    as_text = deliver([*reports, *listed], settings, arguments.format is not None, overview)
    if as_text and (shown := [*reports, *(listed if settings.verbose else ())]):
        show(shown)
        print(end="\n" * bool(sources))
    if sources:
        if as_text and not settings.verbose:
            show_findings(sources, sorted({"error", "warning", *failing(settings)}))
        for line in last_lines(overview):
            print(inert(line), file=sys.stdout if as_text else sys.stderr)
        _require_read(sources, targets.sources)
    return passes([*reports, *listed], settings)


def _named(targets: Sequence[str], options: CheckOptions) -> list[Report]:
    data = options.data
    if targets and data and (others := [name for name in data.sections if name not in data.names()]):
        tell(f"left out {quoted(others)} of the data list, whose cases have other keys; DATA::{others[0]} checks it")
    reports: list[Report] = []
    for outcome in check_named(targets, options):
        reports += outcome.reports
        if outcome.ending:
            tell(outcome.ending)
    return reports


def _bundles(targets: Sequence[str], options: CheckOptions) -> list[Report]:
    if not targets:
        return []
    from voxlint.data.bundle import check_bundle

    given = {name: value for name, value in vars(options).items() if name != "data"}
    return [report for target in targets for report in check_bundle(target, options.data, **given)]


def _splits(options: CheckOptions, checked: Sequence[Report]) -> list[Report]:
    if options.data is None or len(options.data.sections) < 2:
        return []
    from voxlint.data.splits import check_splits

    return check_splits(options.data, checked, options.ignore, options.voxels, options.labels)


def _worth_showing(sources: SourceCheck, settings: Settings) -> list[Report]:
    """A work list has every pipeline. What people read has those with something to mend, and none of the notes."""
    kind = settings.format or Path(settings.output or "").suffix.lower().lstrip(".")
    if settings.verbose or kind in ("json", "csv"):
        return sources.reports
    shown = {"error", "warning", *failing(settings)}
    kept = (replace(each, findings=[f for f in each.findings if f.severity in shown]) for each in sources.reports)
    return [report for report in kept if report.findings]


def _require_read(sources: SourceCheck, targets: Sequence[Path]) -> None:
    if bundles := [bundle for target in targets if target.is_dir() for bundle in bundles_below(target)]:
        tell(f"left out {counted(len(bundles), 'bundle')}, such as {bundles[0].name}; name its folder to check one")
    if sources.faults and not sources.reports and not sources.checked and len(sources.faults) >= sources.files:
        raise ValueError("nothing could be read")
