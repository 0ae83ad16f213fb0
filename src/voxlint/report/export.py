"""Reports and case lists for programs and spreadsheets."""

from __future__ import annotations

import csv
import io
import json
import os
from collections.abc import Hashable, Mapping, Sequence
from math import isfinite

import numpy as np

from voxlint.model import affine
from voxlint.model.case import Case, Sample
from voxlint.model.delivered import Delivered
from voxlint.model.finding import Finding
from voxlint.model.size import Shape, Span, show
from voxlint.model.step import Step
from voxlint.model.wording import inert
from voxlint.report.content import Overview, ReportContent
from voxlint.report.output_values import outputs
from voxlint.report.phrases import location, status, worst
from voxlint.report.survey import spatial_size
from voxlint.version import __version__

SCHEMA_VERSION = 1
_STEP_FIELDS = ("index", "name", "arguments", "basis", "random", "within", "location", "split")


def report_json(reports: Sequence[ReportContent], overview: Overview) -> str:
    document = {
        "schema_version": SCHEMA_VERSION,
        "voxlint": __version__,
        "status": status(*reports, complete=overview.complete),
        "ok": all(report.ok for report in reports),
        "complete": overview.complete and all(report.complete for report in reports),
        "summary": list(overview.lines),
        "findings": [_finding(n, report, finding) for n, report in enumerate(reports) for finding in report.findings],
        "pipelines": [_pipeline(report) for report in reports],
    }
    return json.dumps(document, indent=2, default=_plain) + "\n"


def _names(keys: Sequence[Hashable]) -> list[str]:
    return [str(key) for key in keys]


def _sizes(shape: Shape | None) -> list[object] | None:
    if shape is None:
        return None
    return [{"min": size.min, "max": size.max} if isinstance(size, Span) else size for size in shape]


def _finding(pipeline: int, report: ReportContent, finding: Finding) -> dict[str, object]:
    return {
        "pipeline": pipeline,
        **{
            name: getattr(finding, name) for name in ("code", "severity", "message", "details", "raises", "fix", "step")
        },
        "location": location(report, finding),
        "keys": _names(finding.keys),
        "cases": list(finding.cases),
        "of_pipeline": finding.of_pipeline,
        "reasons": [
            {"case": case, "key": None if key is None else str(key), "reason": text}
            for case, (key, text) in sorted(finding.reasons.items())
        ],
    }


def _step(step: Step) -> dict[str, object]:
    return {
        **{name: getattr(step, name) for name in _STEP_FIELDS},
        **{name: _names(getattr(step, name)) for name in ("reads", "writes", "creates", "removes")},
        "shapes": {str(key): _sizes(shape) for key, shape in step.shapes.items()},
        "patches": _sizes(step.patches),
    }


def _case(report: ReportContent, index: int) -> dict[str, object]:
    return {"case": index, "split": split} if (split := report.cases[index].split) else {"case": index}


def _output(split: str, cases: int, figures: Delivered) -> dict[str, object]:
    return {
        "key": str(figures.key),
        "split": split,
        "cases": cases,
        "range": [end if isfinite(end) else None for end in (figures.low, figures.high)],
        "clipped": figures.clipped,
        "classes": [{"class": name, "before": old, "after": new} for name, (old, new) in figures.shares.items()],
    }


def _pipeline(report: ReportContent) -> dict[str, object]:
    def files(case: Case) -> dict[str, Sequence[str]]:
        return {str(key): given.files for key, given in case.inputs.items() if given.files}

    return {
        "title": report.title,
        "ok": report.ok,
        "complete": report.complete,
        "gaps": report.gaps,
        **({"parts": dict(report.parts)} if report.parts else {}),
        "example": report.example,
        "batch_size": report.subject.batching.batch_size,
        "case_count": len(report.cases),
        "shown_case": report.shown_case,
        "steps": [_step(step) for step in report.steps],
        "roles": {str(key): {"role": role.name, "why": role.why} for key, role in report.roles.items()},
        "ignored": report.ignored,
        "unchecked": list(report.unchecked),
        "memory": report.memory._asdict(),
        "output_values": [_output(*each) for each in outputs(report)],
        "bad_cases": [{**_case(report, index), "files": files(report.cases[index])} for index in report.bad_cases],
    }


def report_csv(reports: Sequence[ReportContent]) -> str:
    """One row per case: its verdict, and each input's file and geometry. What names no case has a row of its own."""
    rows = []
    for report in reports:
        found: dict[int, list[Finding]] = {}
        for finding in report.findings:
            if finding.marks_bad:
                for index in finding.cases:
                    found.setdefault(index, []).append(finding)
        pipeline = {"pipeline": report.title} if len(reports) > 1 else {}
        otherwise = "clean" if report.complete else "partial"
        if of_no_case := [finding for finding in report.findings if finding.marks_bad and not finding.cases]:
            rows.append({**pipeline, "case": None, **_verdict(of_no_case, otherwise)})
        for index, case in enumerate(report.cases):
            rows.append(
                {**pipeline, **_case(report, index), **_verdict(found.get(index, ()), otherwise), **_inputs(case)}
            )
    return _csv(rows, ["case", "status", "codes"])


def _verdict(findings: Sequence[Finding], otherwise: str) -> dict[str, object]:
    return {"status": worst(findings) or otherwise, "codes": " ".join(dict.fromkeys(each.code for each in findings))}


def _inputs(case: Case) -> dict[str, str]:
    cells = {}
    for key, (files, header, *_) in case.inputs.items():
        cells[f"{key} file"] = ";".join(files)
        if header is not None:
            cells[f"{key} shape"] = show(header.shape)
            cells[f"{key} dtype"] = header.dtype
            if header.located and (rank := len(spatial_size(header))):
                cells[f"{key} spacing"] = "x".join(f"{each:.4g}" for each in affine.spacing(header.affine)[:rank])
                cells[f"{key} orientation"] = affine.axcodes(header.affine, rank)
    return cells


def data_list(report: ReportContent, cases: Sequence[int], suffix: str) -> str:
    """The samples of these cases as they were given. A plain data set has no list, so its indices stand in."""
    plain = report.subject.transform is None
    samples = [{"case": index} if plain else report.subject.samples[index] for index in cases]
    if suffix == ".json":
        return (
            json.dumps(
                [{str(key): held for key, held in _entries(s).items()} for s in samples], indent=2, default=_plain
            )
            + "\n"
        )
    rows = [{str(key): _entry(value) for key, value in _entries(sample).items()} for sample in samples]
    first = {"case": 0} if plain or not report.cases else report.subject.samples[0]
    return _csv(rows, _names(list(_entries(first))))


def _entries(sample: object) -> Sample:
    return sample if isinstance(sample, Mapping) else {"sample": sample}


def _entry(value: object) -> object:
    if isinstance(value, list | tuple | Mapping):
        return json.dumps(value, default=_plain)
    return value if value is None or isinstance(value, str | int | float) else _plain(value)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    raise ValueError(
        f"a data list holds paths and plain values, but a sample holds a value of type {type(value).__name__}; "
        "use clean_samples() in Python, or save('cases.csv') for the verdict of each case"
    )


def _csv(rows: Sequence[Mapping[str, object]], columns_if_empty: Sequence[str]) -> str:
    columns = list(dict.fromkeys(name for row in rows for name in row) or columns_if_empty)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """A CSV cell, with a leading apostrophe where a spreadsheet would run its text as a formula."""
    if not isinstance(value, str):
        return value
    text = inert(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
