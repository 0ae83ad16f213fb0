"""``check_training``: from the files to the first validation score."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from multiprocessing import get_all_start_methods, get_start_method
from typing import Any

from monai.data import PersistentDataset

from voxlint.analysis.subjects import Comparison
from voxlint.api import training_arguments
from voxlint.api.dataset_check import DatasetCheck
from voxlint.api.inspection import inspect
from voxlint.api.pipeline import Keys, announce
from voxlint.api.training_report import CheckedLoader, Entries, Follower, TrainingReport, joined, left_out
from voxlint.checks import find_all, load_checks
from voxlint.checks.catalog import Ignored
from voxlint.engine.plan import StepIds, StepTracing
from voxlint.model.finding import Unchecked, Why
from voxlint.report.report import Report, Subject
from voxlint.runtime.incidents import DEFAULT_TIMEOUT
from voxlint.training.loading import Loading
from voxlint.training.parts import Followed, Parts
from voxlint.training.splits import Splits


def check_training(
    loader: Any,
    model: Any = None,
    loss: Any = None,
    *,
    val_loader: Any = None,
    inferer: Any = None,
    post_pred: Any = None,
    post_label: Any = None,
    metric: Any = None,
    image: Hashable = None,
    label: Hashable = None,
    labels: Keys = None,
    ignore: str | Iterable[str] = (),
    voxels: bool = False,
    executor: Executor | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    """Follow every case from its files through the loader, the network and the loss, and on to the validation score.

    Each loader is checked as by ``check_dataset``. The network is run as a copy without weights, and the other parts on
    small made-up tensors. Nothing that is given is changed. A part that is left out is listed as not checked.

    Args:
        loader: the ``DataLoader`` for training.
        model: the network, on any device. It is called as ``model(image)``.
        loss: called as ``loss(output, label)``.
        val_loader: the loader for validation. Its pipeline and its cases are also compared with those of training.
        inferer: called as ``inferer(image, model)``. Without one, validation feeds whole items.
        post_pred, post_label: called on each case's output and label. Dictionary transforms find the output as "pred".
        metric: one of MONAI's, or a function of the predictions and the labels.
        image, label: the batch's entries for the network and the loss, where voxlint infers them wrongly.
        labels, ignore, voxels, executor, timeout: as for ``check_pipeline``.
    """
    others = {"loss": loss, "inferer": inferer, "post_pred": post_pred, "post_label": post_label, "metric": metric}
    for name, given in {"loader": loader, "model": model, "val_loader": val_loader, **others}.items():
        if given is not None:
            training_arguments.require_in_place(name, given)
    training_arguments.require_key("image", image)
    training_arguments.require_key("label", label)
    loaders = [loader] if val_loader is None else [loader, val_loader]
    parts, entries = training_arguments.parts_off_gpu(model, **others), Entries(image, label)
    return announce(follow_loaders(loaders, parts, entries, labels, ignore, voxels, timeout, executor))


def follow_loaders(
    loaders: Sequence[object],
    parts: Parts,
    entries: Entries,
    labels: Keys,
    ignore: str | Iterable[str],
    voxels: bool,
    timeout: float,
    executor: Executor | None = None,
    trains: bool = True,
) -> Report:
    """The report on a training loader and that of validation, if any. Unless it ``trains``, the first is evaluated."""
    ignored, has_network = Ignored(ignore), parts.network is not None
    checks = [DatasetCheck(given, timeout=timeout, labels=labels, voxels=voxels) for given in loaders]
    conclusion = _Conclusion(checks, [*map(_step_ids, checks)], parts, entries, ignored, voxels, trains)
    if has_network:
        load_checks(Followed, Splits, Comparison)
    subjects = [check.subject(ignored, timeout)._replace(timeout=timeout) for check in checks]
    report = inspect(
        [check.inspection for check in checks],
        conclusion,
        _joint(subjects),
        executor=executor,
        timeout=timeout,
        isolate=has_network or any(check.isolate for check in checks),
    )
    assert isinstance(report, TrainingReport)
    splits = {name: replace(own, subject=subject) for (name, own), subject in zip(report.splits.items(), subjects)}
    return replace(report, splits=splits)


def _joint(subjects: Sequence[Subject]) -> Subject:
    if any(subject.transform is None for subject in subjects):
        return subjects[0] if len(subjects) == 1 else subjects[0]._replace(transform=None)
    return subjects[0]._replace(samples=[sample for subject in subjects for sample in subject.samples])


def _step_ids(check: DatasetCheck) -> StepIds:
    """How ``Invertd`` will recognise this loader's steps.

    MONAI goes by the steps' classes where the process spawns, and for what a cache on disk holds.
    """
    if (get_start_method(allow_none=True) or get_all_start_methods()[0]) == "spawn":
        return "by class"
    if check.workers.start_afresh:
        return "of copies"
    return "by class" if isinstance(check.dataset, PersistentDataset) else "kept"


@dataclass(frozen=True)
class _Conclusion:
    """Makes the report once the loaders' cases are examined. It runs where the user's code may."""

    checks: Sequence[DatasetCheck]
    step_ids: Sequence[StepIds]
    parts: Parts
    entries: Entries
    ignored: Ignored
    voxels: bool
    trains: bool

    def __call__(self) -> TrainingReport:
        training, validation = [*map(self._checked, self.checks, self.step_ids), None][:2]
        assert training is not None
        own = {
            name: checked.report for name, checked in (("training", training), ("validation", validation)) if checked
        }
        follower, second = Follower(self.entries.resolved(training.loading)), None
        first = follower.follow(training, "training" if self.trains else "validation", self.parts)
        if validation is None and self.trains:  # evaluation is tried on the training batches
            first = follower.follow(training._replace(report=first), "validation", replace(self.parts, inferer=None))
        elif validation is not None:
            compared = validation._replace(report=_compared(training, validation))
            second = follower.follow(compared, "validation", self.parts)
        report = joined(first, second, own)
        kept, hidden = self.ignored.sift(lambda: list(report.findings), report.cases)
        return replace(
            report,
            findings=kept,
            ignored=report.ignored + hidden,
            unchecked=[*report.unchecked, *left_out(self.parts, validation is not None or not self.trains)],
        )

    def _checked(self, check: DatasetCheck, step_ids: StepIds) -> CheckedLoader:
        report, inspection = check.report(self.ignored), check.inspection
        report = replace(report, subject=Subject(None, (), replace(check.batching, collate_fn=None)))
        run, dataset = getattr(inspection, "run", None), getattr(inspection, "dataset", None)
        takes_arrays = check.pipeline is not None and (check.pipeline.arrays or check.pipeline.is_zipped)
        store = check.pipeline.store if check.pipeline else None
        tracing = StepTracing(step_ids, store.steps if store and store.whole else 0)
        loading = Loading(report.cases, check.batching, run, dataset, tracing, self.voxels, takes_arrays, check.labels)
        return CheckedLoader(report, loading)


def _compared(training: CheckedLoader, validation: CheckedLoader) -> Report:
    """The validation loader's report, with what is found on the pair."""
    report, ours, theirs = validation.report, training.loading, validation.loading
    subjects: list[object] = [Splits(ours, theirs)]
    unchecked = []
    if ours.run and theirs.run:
        subjects.append(Comparison(ours.run, theirs.run))
    else:
        unchecked.append(Unchecked("whether the two pipelines agree or share a scan", Why.STEPS_UNSEEN, "their"))
    on_both = [replace(finding, split="validation") for finding in find_all(*subjects)]
    return replace(report, findings=[*report.findings, *on_both], unchecked=[*report.unchecked, *unchecked])
