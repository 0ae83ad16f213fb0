"""Holds the training sections of a data list against its other sections."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from voxlint.analysis.overlap import Cohort, Cohorts
from voxlint.checks import find_all
from voxlint.checks.catalog import Ignored
from voxlint.data.datalist import DataList, purpose_of
from voxlint.data.datalist.entries import is_file_entry
from voxlint.model.case import Case, Input, Sample
from voxlint.model.finding import Finding
from voxlint.model.header import Unreadable
from voxlint.model.layout import Batching
from voxlint.model.names import KeyRoles
from voxlint.model.value import Source
from voxlint.readers import FileReader
from voxlint.readers.fingerprint import fingerprint
from voxlint.readers.summary import summarise
from voxlint.report.report import Report, Subject

Known = dict[tuple[str, ...], Input]


def check_splits(
    data: DataList,
    checked: Iterable[Report] = (),
    ignore: Iterable[str] = (),
    voxels: bool = False,
    labels: Sequence[Hashable] | None = None,
) -> list[Report]:
    """A report on the list itself, if there is anything to say. Files that ``checked`` has read are not read again."""
    pairs, ignored = list(_pairs(data)), Ignored(ignore)
    if not pairs:
        return []
    inputs = (given for report in checked for case in report.cases for given in case.inputs.values())
    known = {given.files: given for given in inputs if given.header}
    cohorts = {name: _cohort(data, name, known, voxels, KeyRoles(labels)) for name in dict.fromkeys(sum(pairs, ()))}
    cases: list[Case] = []
    starts = {}
    for name, cohort in cohorts.items():
        starts[name] = len(cases)
        cases += [case._replace(split=cohort.name) for case in cohort.cases]
    findings = [
        _placed(finding, starts[held_out], cohorts[held_out])
        for training, held_out in pairs
        for finding in find_all(Cohorts(cohorts[training], cohorts[held_out]))
    ]
    kept = [finding for finding in findings if not ignored.covers(finding)]
    subject = Subject(None, [sample for cohort in cohorts.values() for sample in cohort.samples], Batching())
    report = Report(kept, [], cases, subject, title="the data list's splits", ignored=len(findings) - len(kept))
    return [report] if kept else []


def _pairs(data: DataList) -> Iterator[tuple[str, str]]:
    """Each training section with each held-out one: within its fold, and with what is held out from all folds."""
    roles = {name: purpose_of(name.rpartition("#")[2]) for name in data.sections}
    folds = {name: (name.rpartition("#")[0], *re.findall(r"\d+", name)) for name in data.sections}
    trained = {folds[name] for name in roles if roles[name] == "training"}
    for training in (name for name in roles if roles[name] == "training"):
        for held_out in (name for name in roles if roles[name] in ("validation", "inference")):
            is_of_all = roles[held_out] == "inference" and folds[held_out] not in trained
            if folds[held_out] == folds[training] or is_of_all:
                yield training, held_out


def _cohort(data: DataList, name: str, known: Known, voxels: bool, roles: KeyRoles) -> Cohort:
    first = data.sections[name][0]
    named = (
        [key for key in first if roles.stated(key) in ("image", "label")] if isinstance(first, Mapping) else ["image"]
    )
    samples = replace(data, sections={"": data.sections[name]}).cases(named)
    keys = [key for key, held in samples[0].items() if is_file_entry(held) or (key in named and _is_folder(held))]
    labels = [key for key in keys if roles.is_label_map(key)]
    cases = [
        Case({key: _input(sample, key, known, voxels, roles) for key in keys if sample.get(key)}, ())
        for sample in samples
    ]
    title = name.replace("#", " ")
    return Cohort(title, cases, samples, [key for key in keys if key not in labels], labels, roles)


def _is_folder(held: object) -> bool:
    return isinstance(held, str) and os.path.isabs(held) and os.path.isdir(held)


def _input(sample: Sample, key: Hashable, known: Known, voxels: bool, roles: KeyRoles) -> Input:
    held = sample[key]
    files = tuple(map(str, held)) if isinstance(held, list) else (str(held),)
    if files not in known:
        known[files], reader = Input(files, None), FileReader()
        with suppress(Unreadable):
            header = reader.header(files)
            known[files] = Input(files, header)
            if voxels:
                array = reader.voxels(files)
                channel = None if header.channel_dim is None else header.channel_dim % array.ndim
                size = tuple(length for axis, length in enumerate(array.shape) if axis != channel)
                print_ = b"" if roles.is_label_map(key) else fingerprint(array, Source(key, header, size, None))
                known[files] = Input(files, header, summarise(array)._replace(fingerprint=print_))
    return known[files]


def _placed(finding: Finding, start: int, cohort: Cohort) -> Finding:
    """The finding with its cases numbered through all sections.

    It is a note for training scans without their labels, which are there to try inference on, and give no score.
    """
    is_trial = len(finding.cases) == len(cohort.cases) and not any(map(cohort.roles.is_target, cohort.samples[0]))
    return replace(
        finding,
        severity="note" if is_trial and purpose_of(cohort.name) == "inference" else finding.severity,
        cases=tuple(case + start for case in finding.cases),
        reasons={case + start: reason for case, reason in finding.reasons.items()},
        split=cohort.name,
    )
