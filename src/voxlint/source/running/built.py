"""Checks what a stopped program has built."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from monai.transforms import Compose
from torch.utils.data import DataLoader, Dataset

from voxlint.api.datasets import check_dataset
from voxlint.api.pipeline import run_check
from voxlint.api.training import check_training
from voxlint.api.training_report import NOT_GIVEN
from voxlint.data.construction import planned_steps
from voxlint.model.layout import Batching
from voxlint.report.report import Report
from voxlint.source.options import CheckOptions
from voxlint.source.running.inventory import Inventory, Training
from voxlint.source.running.origins import Origins
from voxlint.source.running.values import held_by


def reports_on(inventory: Inventory, origins: Origins, options: CheckOptions) -> tuple[list[Report], int]:
    """The first report and all that add something to it, and the number of the others."""
    reports, said, silent = list[Report](), set[tuple[str, str]](), 0
    training = inventory.training()
    for report in _reports(inventory, training, origins, options):
        marks = [
            (each.code, report.steps[each.step].location if each.step is not None else "") for each in report.findings
        ]
        new = [each for each, mark in zip(report.findings, marks) if mark not in said]
        said.update(marks)
        if not reports or any(finding.severity != "note" or finding.is_gap for finding in new):
            reports.append(replace(report, findings=new))
        else:
            silent += 1
    if reports:
        reports[0] = _with_clauses(reports[0], *inventory.missed(training))
    return reports, silent


def _reports(
    inventory: Inventory, training: Training | None, origins: Origins, options: CheckOptions
) -> Iterator[Report]:
    given = {name: getattr(options, name) for name in ("labels", "ignore", "voxels", "timeout")}

    def titled(report: Report, *subjects: object) -> Report:
        return replace(origins.located(report, subjects), title=inventory.name_of(subjects[0]))

    def without_data(held: Iterable[object]) -> Iterator[Report]:
        for pipeline in held:
            if isinstance(pipeline, Compose) and any(step.loads for step in planned_steps(pipeline)):
                yield titled(run_check(pipeline, None, None, Batching(1), **given), pipeline)

    def on_its_own(subject: DataLoader | Dataset, batch_size: int | None = None) -> Iterator[Report]:
        yield titled(report := check_dataset(subject, batch_size=batch_size, **given), subject)
        yield from without_data(held_by(subject) if _lacks_data(report) else ())

    if training:
        loaders = [each for each in (training.loader, training.parts.get("val_loader")) if each is not None]
        report = check_training(training.loader, **training.parts, **given)
        after = [training.parts[name] for name in ("post_pred", "post_label") if name in training.parts]
        report = titled(report, *loaders, *after)
        yield _with_clauses(report, *training.unchecked)
        yield from without_data(held for loader in loaders if _lacks_data(report) for held in held_by(loader))
        for parts in training.further_losses:
            yield _with_clauses(titled(check_training(training.loader, **parts, **given), training.loader))
        for loader in inventory.loaders:
            if not any(loader is each for each in loaders):
                yield from on_its_own(loader)
    for dataset in (datasets := inventory.loose_datasets):
        yield from on_its_own(dataset, 1)
    yield from without_data(() if training or datasets else inventory.pipelines)


def _with_clauses(report: Report, *clauses: str) -> Report:
    """A program gives no parts, so none is "not given"."""
    kept = (clause for clause in report.unchecked if not clause.endswith(NOT_GIVEN))
    return replace(report, unchecked=list(dict.fromkeys((*clauses, *kept))))


def _lacks_data(report: Report) -> bool:
    """Then it says nothing of the steps after the first."""
    return not any(case.outputs for case in report.cases)
