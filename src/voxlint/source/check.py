"""Checks the pipelines in files and folders without running them. Where there are none, torch is not imported."""

from __future__ import annotations

import gc
import sys
from collections.abc import Collection, Hashable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

from voxlint.checks.catalog import Ignored
from voxlint.report.report import Report
from voxlint.source.cache import VerdictCache
from voxlint.source.files import SourceFile, source_paths
from voxlint.source.options import CheckOptions
from voxlint.source.reading.pipelines import SourcePipeline
from voxlint.source.reading.search import SourceReading, read_sources
from voxlint.source.verdicts import Verdict

MANY_FILES = 20  # with pipelines


@dataclass
class SourceCheck:
    """The result of checking source files.

    A pipeline is a call of ``Compose``. It has a report for each way of building it that shows something new.
    """

    files: int
    faults: Sequence[str]  # of files and cells that cannot be read, where that is no finding
    reports: list[Report] = field(default_factory=list)
    checked: int = 0
    in_part: int = 0  # of those checked, the number with a step that was not analysed
    partly: dict[str, str] = field(default_factory=dict)  # why a step of a checked pipeline was not built, by location
    unbuilt: dict[str, str] = field(default_factory=dict)  # why a pipeline was not checked at all, by location
    complete: bool = True  # every pipeline was checked in full, and no file that may hold one was left unread
    unused: Collection[str] = ()  # the locations of the pipelines that no checked file uses
    verdicts: Sequence[Verdict] = ()  # on every way of building a pipeline, with findings that others repeat


def check_sources(targets: Sequence[Path], options: CheckOptions, cache: VerdictCache | None = None) -> SourceCheck:
    gc.disable()  # syntax trees are many small objects, and none is garbage yet
    try:
        reading = read_sources(targets) if cache and cache.is_warm else _read(targets)
        known = [cache.get(pipeline) if cache else None for pipeline in reading.pipelines]
        if None in known:
            import_module("voxlint.source.checking.pipelines")
    finally:
        gc.enable()
    result = SourceCheck(reading.files, reading.faults, verdicts=_verdicts(reading.pipelines, known, options, cache))
    result.unused, ignored = reading.unused, Ignored(options.ignore)
    for finding in (finding for finding in (*reading.unparsed, *reading.missing) if not ignored.covers(finding)):
        result.reports.append(Report.of([finding], finding.location, finding.location))
    checked, in_part, reasons, said = set[str](), set[str](), dict[str, str](), set[Hashable]()
    if reading.pipelines:
        for pipeline, (report, obstacles, traced, _) in zip(reading.pipelines, result.verdicts):
            if traced:
                result.partly.update(obstacles)
            else:
                why = obstacles[0][1] if obstacles else "none of its steps can be analysed without data"
                reasons.update(dict.fromkeys(pipeline.sites, why))
            if report is not None:
                new = _new(report, pipeline.place.location, said)
                if new.findings or not pipeline.sites <= checked:
                    result.reports.append(new)
                if not report.complete:
                    in_part |= pipeline.sites
            if traced:
                checked |= pipeline.sites
    checked &= reading.sites.keys()
    result.checked, result.in_part = len(checked), len(checked & in_part)
    for site, location in reading.sites.items():
        if site not in checked:
            result.unbuilt[location] = reasons.get(site, "no way through the code was found that makes it")
    result.complete = not (result.unbuilt or result.in_part or reading.unparsed or reading.has_unread_files)
    return result


def _verdicts(
    pipelines: Sequence[SourcePipeline],
    known: Sequence[Verdict | None],
    options: CheckOptions,
    cache: VerdictCache | None,
) -> list[Verdict]:
    """The verdict on each pipeline. Those that are not ``known`` are checked now."""
    fresh: dict[SourcePipeline, Verdict] = {}
    if others := [pipeline for pipeline, verdict in zip(pipelines, known) if verdict is None]:
        from voxlint.source.checking.pipelines import verdicts_on

        fresh.update(zip(others, list(verdicts_on(others, options))))
        if cache:
            cache.put(list(fresh.items()))
    return [verdict or fresh[pipeline] for pipeline, verdict in zip(pipelines, known)]


def _read(targets: Sequence[Path]) -> SourceReading:
    """Read the files. A large project is read in another process while this one imports MONAI, which takes as long."""
    if sys.platform == "linux" and "torch" not in sys.modules and _is_large(targets):
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            reading = pool.submit(read_sources, targets)
            import_module("voxlint.source.checking.pipelines")
            if reading.exception() is None:  # a deep syntax tree cannot be sent
                return reading.result()
    return read_sources(targets)


def _is_large(targets: Sequence[Path]) -> bool:
    texts = (SourceFile(path).text for path in source_paths(targets))
    with_pipelines = (text for text in texts if "Compose(" in text and "monai.transforms" in text)
    return len(list(islice(with_pipelines, MANY_FILES))) == MANY_FILES


def _new(report: Report, location: str, said: set[Hashable]) -> Report:
    """The report without what has been said of the same lines, which several pipelines may share."""
    marks = [
        (
            finding.code,
            finding.severity,
            finding.location or (location if finding.step is None else report.steps[finding.step].location),
        )
        for finding in report.findings
    ]
    findings = [finding for finding, mark in zip(report.findings, marks) if mark not in said]
    said.update(marks)
    return replace(report, findings=findings)
