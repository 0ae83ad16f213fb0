"""A report as others may see it. It is put together from the wordings made for them."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from voxlint.model.case import Case, DataRoot, Input
from voxlint.model.finding import Finding
from voxlint.report.content import ReportContent, Subject
from voxlint.report.hidden_keys import with_keys_hidden


def shareable(report: ReportContent, *, paths: bool = False) -> ReportContent:
    """A copy for rendering, without the samples. Its cases have no files, or with ``paths`` those below the root."""
    shared = report.retold(lambda text: report.shared_texts.get(text, text))
    shared = replace(
        shared,
        findings=[_shared(finding) for finding in report.findings],
        steps=[replace(step, location=without_folders(step.location)) for step in shared.steps],
        cases=_cases(report, paths),
        subject=Subject(None, (), report.subject.batching),
        title=without_folders(shared.title),
        location=without_folders(shared.location),
        shared_texts={},
    )
    return with_keys_hidden(shared)


def _shared(finding: Finding) -> Finding:
    """The finding in its shared wording. Lines that only a path told apart are given once."""
    if finding.location or finding.source or finding.picture:
        finding = replace(finding, location=without_folders(finding.location), source="", picture=b"")
    if (wording := finding.shared) is None:
        return finding
    _, *details = dict.fromkeys((wording.message, *wording.details))
    return replace(finding, **wording._replace(details=tuple(details))._asdict(), shared=None)


def without_folders(place: str) -> str:
    """A title or a location without the folders of the source file that it starts with."""
    return re.split(r"[/\\]", place)[-1]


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
