"""Mends source files and bundles. It picks the files that each edit has to be checked in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from voxlint.data.bundle.files import split_target
from voxlint.model.finding import Finding
from voxlint.report.report import Report
from voxlint.runtime.drafts import drafted
from voxlint.source.check import SourceCheck
from voxlint.source.files import SUFFIXES, SourceFile, repository_root, source_paths
from voxlint.source.fixing.mending import Mender
from voxlint.source.fixing.places import has_edit, location_of, path_of
from voxlint.source.reading.project import imported_words


def mend_sources(mender: Mender, targets: Sequence[Path], check: Callable[[Sequence[Path]], SourceCheck]) -> None:
    """Each edit is checked in the files that can share its line, whether or not they are among the targets."""

    def reports(paths: Sequence[Path]) -> list[Report]:
        result = check(paths)
        unparsed = [report for report in result.reports if not report.steps]
        return [*unparsed, *(each.report for each in result.verdicts if each.report is not None and each.report.steps)]

    def tally(found: Sequence[Report]) -> Counter[tuple[Path | None, str]]:
        return Counter(_kind(report, f) for report in found for f in report.findings if f.severity != "note")

    mender.editable |= {path.resolve() for path in source_paths(targets)}
    first = reports(targets)
    before, earlier = tally(first), dict(mender.contents)
    faulty = [report for report in first if any(map(has_edit, report.findings))]
    if not faulty:
        return
    here = Path.cwd().resolve()
    folders = [target.resolve() if target.is_dir() else target.resolve().parent for target in targets]
    roots = {repository_root(folder) or (here if folder.is_relative_to(here) else folder) for folder in folders}
    project = source_paths([*targets, *sorted(roots)])

    def is_wanted(files: frozenset[Path] | None, report: Report, finding: Finding) -> bool:
        is_next = not mender.has_refused(report, finding) if files is None else _files(report) <= files
        return is_next and _kind(report, finding) in before

    words = cache(lambda path: imported_words(SourceFile(path)))
    for files in dict.fromkeys(map(_files, faulty)):
        sharing = {path for report in first if _files(report) & files for path in _files(report)}
        scope = _with_users(files | sharing, project, words)
        mender.mend(partial(reports, scope), partial(is_wanted, files))
    with drafted(mender.contents):
        now = reports(targets)
    if tally(now) - before:  # read on their own, some files were taken for other pipelines
        mender.contents, now = earlier, first
    if any(has_edit(f) and is_wanted(None, report, f) for report in now for f in report.findings):
        everything = _with_users({path for report in faulty for path in _files(report)}, project, words)
        mender.mend(partial(reports, [*targets, *everything]), partial(is_wanted, None))


def _kind(report: Report, finding: Finding) -> tuple[Path | None, str]:
    return path_of(location_of(report, finding)), finding.code


def _files(report: Report) -> frozenset[Path]:
    return frozenset(filter(None, map(path_of, (report.location, *(step.location for step in report.steps)))))


def _with_users(files: Iterable[Path], project: Sequence[Path], words: Callable[[Path], set[str]]) -> list[Path]:
    """The files and those that may import them. Any file may use a config."""
    found = sorted(files)
    if any(path.suffix not in SUFFIXES for path in found):
        return [*found, *project]
    for used in found:
        if used.suffix == ".py":
            name = used.parent.name if used.stem == "__init__" else used.stem
            found += [path.resolve() for path in project if name in words(path) and path.resolve() not in found]
    return found


def mend_bundle(mender: Mender, target: str, check: Callable[[str], Sequence[Report]]) -> None:
    """An edit of one config is checked in the others of its folder too, which may go on top of it."""
    name = split_target(target)[0]
    paths = [Path(each).expanduser() for each in ([name] if Path(name).exists() else name.split(","))]
    named = check(target)
    wanted = {_kind(report, finding) for report in named for finding in report.findings if has_edit(finding)}
    files = {path for report in named for path in _files(report)} | {path for path, _ in wanted if path}
    mender.editable |= {file for file in files if any(file.is_relative_to(path.resolve()) for path in paths)}

    def reports() -> list[Report]:
        found = list(check(target))
        if paths[0].is_file() or name != target:
            with suppress(ValueError):  # the folder may hold anything
                found += check(str(paths[0].parent if paths[0].is_file() else paths[0]))
        return found

    if wanted:
        mender.mend(reports, lambda report, finding: _kind(report, finding) in wanted)
