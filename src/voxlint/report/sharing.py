"""A report as others may see it. It is put together from the wordings made for them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from voxlint.model.case import Case, DataRoot, Input
from voxlint.model.finding import Finding
from voxlint.report.content import ReportContent, Subject
from voxlint.report.hidden_keys import with_keys_hidden


def shareable(report: ReportContent, *, paths: bool = False, roots: Sequence[Path] = ()) -> ReportContent:
    """A copy for rendering, without the samples. Its cases have no files, or with ``paths`` those below the root."""
    shared = report.retold(lambda text: report.shared_texts.get(text, text))
    shared = replace(
        shared,
        findings=[_shared(finding, roots) for finding in report.findings],
        steps=[replace(step, location=in_project(step.location, roots)) for step in shared.steps],
        cases=_cases(report, paths),
        subject=Subject(None, (), report.subject.batching),
        title=in_project(shared.title, roots),
        location=in_project(shared.location, roots),
        shared_texts={},
    )
    return with_keys_hidden(shared)


def _shared(finding: Finding, roots: Sequence[Path]) -> Finding:
    """The finding in its shared wording. Lines that only a path told apart are given once."""
    if finding.location or finding.source or finding.picture:
        finding = replace(finding, location=in_project(finding.location, roots), source="", picture=b"")
    if excerpt := finding.excerpt:
        finding = replace(finding, excerpt=excerpt._replace(lines=excerpt.shared) if excerpt.shared else None)
    if (wording := finding.shared) is None:
        return finding
    _, *details = dict.fromkeys((wording.message, *wording.details))
    return replace(finding, **wording._replace(details=tuple(details))._asdict(), shared=None)


def in_project(place: str, roots: Sequence[Path]) -> str:
    """A title or a location that starts with a source file, without its folders other than those below a root."""
    name = re.split(r"[/\\]", place)[-1]
    if name != place and roots:
        folder = Path(os.path.realpath(place.removesuffix(name)))
        for root in roots:
            if folder.is_relative_to(root):
                return (folder.relative_to(root) / name).as_posix()
    return name


def _cases(report: ReportContent, paths: bool) -> list[Case]:
    root = DataRoot(report.cases if paths else ())

    def kept(files: tuple[str, ...]) -> tuple[str, ...]:
        return tuple([root.below(file) or f".../{os.path.basename(file)}" for file in files])

    def shared(given: Input) -> Input:
        voxels = given.voxels and given.voxels._replace(fingerprint=b"")
        return Input(kept(given.files) if paths else (), given.header, voxels, given.delivered)

    return [
        Case({key: shared(each) for key, each in inputs.items()}, outputs, split)
        for inputs, outputs, split in report.cases
    ]
