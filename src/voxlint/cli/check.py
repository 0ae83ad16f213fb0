"""``voxlint check``."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from voxlint.cli import tell
from voxlint.cli.delivery import deliver, failing, passes, require_writable
from voxlint.cli.listing import last_lines, overview_of, show_findings
from voxlint.cli.settings import Settings, settings_for
from voxlint.cli.targets import Targets, project_roots, sorted_targets
from voxlint.cli.wording import with_flags
from voxlint.model.wording import counted, inert, quoted
from voxlint.report.content import Overview
from voxlint.report.formats import show
from voxlint.report.phrases import label
from voxlint.runtime.drafts import drafted
from voxlint.source.check import SourceCheck, check_sources
from voxlint.source.files import bundles_below
from voxlint.source.fixing.excerpts import with_excerpts
from voxlint.source.fixing.places import Documents, has_edit, location_of, path_of
from voxlint.source.options import CheckOptions
from voxlint.source.running.launch import check_named

if TYPE_CHECKING:
    from voxlint.model.finding import Finding
    from voxlint.report.report import Report


class _Results(NamedTuple):
    """The reports on named objects, bundles and the data list, and the check of source files."""

    reports: list[Report]
    sources: SourceCheck | None

    @property
    def everything(self) -> list[Report]:
        return [*self.reports, *(self.sources.reports if self.sources else ())]

    @property
    def faults(self) -> list[tuple[Report, Finding]]:
        return [(report, f) for report in self.everything for f in report.findings if f.severity != "note"]

    def mapped(self, change: Callable[[Report], Report]) -> _Results:
        sources = self.sources and replace(self.sources, reports=list(map(change, self.sources.reports)))
        return _Results(list(map(change, self.reports)), sources)


class _Checker:
    def __init__(self, settings: Settings) -> None:
        self.targets, self._options = sorted_targets(settings.targets), settings.options()
        self._cache = settings.verdict_cache(self._options) if self.targets.sources else None
        self._named: list[Report] | None = None

    def sources(self, paths: Sequence[Path]) -> SourceCheck:
        return check_sources(paths, self._options, self._cache)

    def bundle(self, target: str) -> list[Report]:
        from voxlint.data.bundle import check_bundle

        given = {name: value for name, value in vars(self._options).items() if name != "data"}
        return check_bundle(target, self._options.data, **given)

    def results(self) -> _Results:
        if self._named is None:
            self._named = _named(self.targets.named, self._options)
        reports = [*self._named, *(report for target in self.targets.bundles for report in self.bundle(target))]
        results = _Results(reports, self.sources(self.targets.sources) if self.targets.sources else None)
        return results._replace(reports=[*reports, *_splits(self._options, results.everything)])


def run(arguments: Namespace) -> bool:
    settings = settings_for(arguments)
    require_writable(settings, settings.targets)
    checker = _Checker(settings)
    with redirect_stdout(sys.stderr):  # what a target prints must not end up in the report
        results = checker.results()
    if arguments.diff:
        return _diff(checker, results) and passes(results.everything, settings)
    if arguments.fix:
        results, outcome = _fix(checker, results)
    else:
        count = sum(has_edit(f) and bool(path_of(location_of(report, f))) for report, f in results.faults)
        outcome = f"Up to {count:,} can be fixed with --fix; --diff shows how." if count else ""
    has_notes = settings.verbose or "note" in failing(settings)
    results = results.mapped(with_flags).mapped(partial(with_excerpts, documents=Documents(), has_notes=has_notes))
    return _deliver(results, checker.targets, settings, arguments.format is not None, outcome)


def _deliver(results: _Results, targets: Targets, settings: Settings, explicit: bool, outcome: str) -> bool:
    (reports, sources), roots = results, project_roots(settings.targets)
    listed = _worth_showing(sources, settings) if sources else []
    overview = overview_of(sources, settings.verbose, roots) if sources else Overview(roots=roots)
    as_text = deliver([*reports, *listed], settings, explicit, overview)
    if as_text and (shown := [*reports, *(listed if settings.verbose else ())]):
        show(shown)
        print(end="\n" * bool(sources or outcome))
    if sources and as_text and not settings.verbose:
        show_findings(sources, sorted({"error", "warning", *failing(settings)}))
    for line in filter(None, [*(last_lines(overview) if sources else ()), outcome]):
        print(inert(line), file=sys.stdout if as_text else sys.stderr)
    if sources:
        _require_read(sources, targets.sources)
    return passes([*reports, *listed], settings)


def _fix(checker: _Checker, before: _Results) -> tuple[_Results, str]:
    """The results after the edits, and a line that counts them."""
    if not before.faults:
        return before, ""
    from voxlint.cli import fixing

    with redirect_stdout(sys.stderr):
        mender = fixing.mended(checker.targets, checker.sources, checker.bundle)
        written = mender.write()
        after = checker.results() if written else before
    outcome = f"Fixed {counted(len(before.faults) - len(after.faults), 'finding')} in {counted(written, 'file')}."
    return after.mapped(partial(fixing.with_refusals, mender=mender)), outcome


def _diff(checker: _Checker, before: _Results) -> bool:
    """Print the patch, and on stderr what it leaves. True if it is empty."""
    from voxlint.cli import fixing

    with redirect_stdout(sys.stderr):
        mender = fixing.mended(checker.targets, checker.sources, checker.bundle)
        with drafted(mender.contents):
            after = checker.results() if mender.contents else before
    fixing.show_diff(mender)
    for report, finding in after.faults:
        tell(f"{location_of(report, finding)} {label(finding)} not fixed: {mender.refusal(report, finding)}")
    fixed = counted(len(before.faults) - len(after.faults), "finding")
    tell(f"--fix would mend {fixed} in {counted(len(mender.contents), 'file')}")
    return not mender.contents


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
