"""Checks every case and draw of a rehearsed program's loaders, and tries each on the network."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple, cast

import torch
from monai.transforms import Compose
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from voxlint.api.comparison import compare_pipelines
from voxlint.api.datasets import check_dataset
from voxlint.api.pipeline import run_check
from voxlint.api.training import follow_loaders
from voxlint.api.training_arguments import parts_off_gpu
from voxlint.api.training_report import Entries
from voxlint.data.construction import named_keys, planned_steps
from voxlint.model.finding import Finding, Why, reason_of
from voxlint.model.layout import Batching
from voxlint.report.report import Report
from voxlint.source.options import CheckOptions
from voxlint.source.rehearsal.batches import Pass
from voxlint.source.rehearsal.networks import Feeding, Network
from voxlint.source.rehearsal.rehearsal import Rehearsal
from voxlint.source.running.holdings import Holdings
from voxlint.source.running.origins import Origins, held_by
from voxlint.training.parts import Parts

MOST_PAIRS = 4  # of a training and a validation loader


class Fed(NamedTuple):
    """A loader whose batches a network was given."""

    network: Network
    asked: Pass
    feeding: Feeding

    @property
    def loader(self) -> DataLoader:
        return self.asked.loader

    @property
    def is_repeatable(self) -> bool:
        """Whether the network gets one entry, whole or in an inferer's windows, and no other image."""
        feeding, entry, image = self.feeding, self.feeding.entry, self.feeding.image
        sizes = [[size for size in tensor.shape[1:] if size > 1] for tensor in (entry, image)]
        is_whole = len(entry) == len(image) and sizes[0] == sizes[1] and abs(entry.ndim - image.ndim) <= 1
        is_whole = is_whole and entry.shape[-2:] == image.shape[-2:]
        in_windows = feeding.inferer is not None and entry.shape[1] == image.shape[1]
        others = [each for each in feeding.tensors if each is not image]
        return len(feeding.keys) == 1 and (is_whole or in_windows) and all(each.ndim <= 2 for each in others)


class _AsFed(NamedTuple):
    """A hook that gives a network an entry of the batch as the program does, with its other arguments."""

    feeding: Feeding

    def __call__(self, _: object, args: tuple[torch.Tensor], __: object) -> Any:
        (given,), image = args, self.feeding.image
        if self.feeding.inferer is None and image.ndim != self.feeding.entry.ndim:
            given = given.unsqueeze(1) if image.ndim > self.feeding.entry.ndim else given.squeeze(1)

        def argument(held: torch.Tensor) -> torch.Tensor:
            if held is image:
                return given.to(image.dtype) if image.dtype != self.feeding.entry.dtype or self.feeding.casts else given
            if held.shape[:1] == image.shape[:1]:
                held = held[:1].expand(len(given), *held.shape[1:])
            return held.to(given.device)

        return tree_map_only(torch.Tensor, argument, self.feeding.arguments)


class AllCases:
    def __init__(self, rehearsal: Rehearsal, holdings: Holdings, origins: Origins, options: CheckOptions) -> None:
        self._rehearsal, self._holdings, self._origins = rehearsal, holdings, origins
        self._options = {name: getattr(options, name) for name in ("labels", "ignore", "voxels", "timeout")}
        self._checked: set[int] = set()  # the data sets
        self.untried: list[str] = []  # the loaders of which the network has seen only the batches that were run
        self.count = 0  # of the cases

    def reports(self) -> list[Report]:
        """The first, and each further one that adds something to those before it."""
        reports, said = list[Report](), set[tuple[str, str]]()
        for report in self._all():
            marks = [(f.code, "" if f.step is None else report.steps[f.step].location) for f in report.findings]
            new = [finding for finding, mark in zip(report.findings, marks) if mark not in said]
            said.update(marks)
            if not reports or any(finding.severity != "note" or finding.is_gap for finding in new):
                reports.append(replace(report, findings=new))
        return reports

    def _all(self) -> Iterator[Report]:
        training, evaluation = self._fed()
        pairs: list[tuple[Fed, Fed | None]] = (
            [(_latest_before(each, training), each) for each in evaluation] if training else []
        )
        pairs += [(each, None) for each in training if not any(each is first for first, _ in pairs)]
        for trained, evaluated in pairs[:MOST_PAIRS]:
            yield from self._together(trained, evaluated)
        if training:
            for pipeline in self._rehearsal.writes.pipelines[:MOST_PAIRS]:
                yield from self._compared(training[-1], pipeline)
        else:
            yield from self._evaluations([each for each in evaluation if each.asked.is_cut])
        for loader in self._holdings.loaders[::-1]:  # a library may have wrapped an earlier one
            if id(loader.dataset) not in self._checked:
                yield from self._on_its_own(loader, loader.dataset)
        for dataset in (datasets := self._holdings.loose_datasets):
            yield from self._on_its_own(dataset, dataset, 1)
        if not (self._holdings.loaders or datasets):
            yield from self._without_data(self._holdings.pipelines)

    def _evaluations(self, feds: Sequence[Fed]) -> Iterator[Report]:
        """In a program that does not train."""
        for fed in feds:
            if fed.is_repeatable:
                yield from self._training([fed], with_network=True, trains=False)
            else:
                self.untried.append(self._name(fed))

    def _fed(self) -> tuple[list[Fed], list[Fed]]:
        """The loaders of training and of evaluation, each data set once, with the network that is trained if any is."""
        steps, found = self._rehearsal.steps, dict[int, Fed]()
        networks = sorted(self._rehearsal.networks.all, key=lambda each: not steps.is_optimised(each.module))
        feds = [Fed(network, *each) for network in networks for each in network.feedings.items()]

        def trains(fed: Fed) -> bool:
            was_stopped = fed.asked.served <= 1 and not fed.asked.is_cut and fed.feeding.has_gradient
            return fed.asked.trains or (was_stopped and fed.feeding.in_training_mode and bool(steps.optimisers))

        for fed in sorted(feds, key=lambda fed: not trains(fed)):
            found.setdefault(id(fed.loader.dataset), fed)
        ordered = sorted(found.values(), key=lambda fed: fed.asked.steps_before)
        return [fed for fed in ordered if trains(fed)], [fed for fed in ordered if not trains(fed)]

    def _together(self, trained: Fed, evaluated: Fed | None) -> Iterator[Report]:
        both = [each for each in (trained, evaluated) if each]
        is_alike = evaluated is None or (evaluated.is_repeatable and _is_alike(trained, evaluated))
        tried = (both if is_alike else [trained]) if trained.is_repeatable else []
        self.untried += [self._name(each) for each in both if each.asked.is_cut and not any(each is t for t in tried)]
        if tried:
            yield from self._training(tried, with_network=True)
        if len(tried) < len(both):
            yield from self._training(both, with_network=False)

    def _training(self, feds: Sequence[Fed], with_network: bool, trains: bool = True) -> Iterator[Report]:
        first, loaders = feds[0], [each.loader for each in feds]
        parts, entries = Parts(), Entries(None, None)
        with ExitStack() as exits:
            if with_network:
                model, hook = first.network.module, cast(Any, _AsFed(first.feeding))
                exits.enter_context(model.register_forward_pre_hook(hook, with_kwargs=True))
                inferer = feds[-1].feeding.inferer if len(feds) > 1 or not trains else None
                parts = parts_off_gpu(model, inferer=inferer, loss=self._failed_loss(first) if trains else None)
                entries = Entries(next(iter(first.feeding.keys)), first.feeding.label)
            try:
                report = follow_loaders(loaders, parts, entries, **self._options, trains=trains)
            except ValueError:  # the batch's entries were traced under other names
                report = follow_loaders(loaders, parts, Entries(None, None), **self._options, trains=trains)
        findings = [each for each in report.findings if not self._is_refuted(each, report, feds)]
        unchecked = [clause for clause in report.unchecked if reason_of(clause) is not Why.NOT_GIVEN]
        yield self._titled(replace(report, findings=findings, unchecked=unchecked), loaders)
        if _lacks_data(report):
            yield from self._without_data(held for loader in loaders for held in held_by(loader))

    def _compared(self, trained: Fed, inference: Compose) -> Iterator[Report]:
        """Training, against a pipeline that the program calls itself in order to predict."""
        supplies = (loop.supply for loop in self._rehearsal.loaders.loops if trained.asked in loop.passes)
        reading = next((batch.reading for supply in supplies for batch in supply.batches), None)
        if not (reading and isinstance(reading.sample, dict) and named_keys(inference)):
            return
        if set(named_keys(inference)) <= {*reading.sample, *named_keys(reading.pipeline)}:
            options = {name: self._options[name] for name in ("labels", "ignore", "timeout")}
            report = compare_pipelines(reading.pipeline, inference, None, reading.sample, **options)
            found = [finding for finding in report.findings if finding.code == "preprocessing-mismatch"]
            yield self._titled(replace(report, findings=found, unchecked=[]), [inference])

    def _failed_loss(self, fed: Fed) -> torch.nn.Module | None:
        """A loss that has raised for the network's output and the label as they are, so that its cause is named."""
        failed, call = self._rehearsal.failed_loss, self._rehearsal.latest_call
        if not (failed and call and call.batch and call.network is fed.network and len(failed[1]) == 2):
            return None
        loss, (output, label) = failed
        return loss if output is call.returned and any(label is each for each in call.batch.entries.values()) else None

    def _is_refuted(self, finding: Finding, report: Report, feds: Sequence[Fed]) -> bool:
        """Whether the run itself has shown otherwise, as where the program picks one of several outputs."""
        if finding.step is None or not report.steps[finding.step].part or self._rehearsal.failed_loss:
            return False
        if finding.code == "class-without-output":  # the loop may map the classes, and its loss is judged on those
            objectives = self._rehearsal.losses.objectives.values()
            return not any(each.recording and each.recording.aim.target.is_plain for each in objectives)
        in_validation = (
            report.steps[finding.step].split == "validation" or "evaluation" in report.steps[finding.step].arguments
        )
        fed = feds[-1] if in_validation else feds[0]
        return bool(finding.raises and finding.of_pipeline and fed.asked.answers and fed.asked.is_finished)

    def _on_its_own(self, subject: DataLoader | Dataset, dataset: object, size: int | None = None) -> Iterator[Report]:
        report = check_dataset(subject, batch_size=size, **self._options)
        self._checked.add(id(dataset))
        yield self._titled(report, [subject])
        if _lacks_data(report):
            yield from self._without_data(held_by(subject))

    def _without_data(self, held: Iterable[object]) -> Iterator[Report]:
        for pipeline in held:
            if isinstance(pipeline, Compose) and any(step.loads for step in planned_steps(pipeline)):
                yield self._titled(run_check(pipeline, None, None, Batching(1), **self._options), [pipeline])

    def _titled(self, report: Report, subjects: Sequence[object]) -> Report:
        self._checked.update(id(each.dataset) for each in subjects if isinstance(each, DataLoader))
        return replace(self._origins.located(report, subjects), title=self._holdings.name_of(subjects[0]))

    def _name(self, fed: Fed) -> str:
        return self._holdings.name_of(fed.loader)

    @property
    def dataset_count(self) -> int:
        return len(self._checked)


def _latest_before(evaluated: Fed, training: Sequence[Fed]) -> Fed:
    earlier = [each for each in training if each.asked.steps_before < evaluated.asked.steps_before]
    return earlier[-1] if earlier else training[0]


def _is_alike(trained: Fed, evaluated: Fed) -> bool:
    """Whether both call the same kind of network in the same way."""
    calls = [(type(fed.network.module), fed.feeding.keys, len(fed.feeding.tensors)) for fed in (trained, evaluated)]
    return calls[0] == calls[1] and trained.feeding.entry.ndim == evaluated.feeding.entry.ndim


def _lacks_data(report: Report) -> bool:
    """Whether no case got through, so that it says nothing of the steps after the first."""
    return not any(case.outputs for case in report.cases)
