"""The check of one data set or loader: it is traced where its steps can be found, and read where they cannot."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from monai.data import Dataset, ZipDataset
from monai.data.utils import worker_init_fn
from monai.transforms import Randomizable
from torch.utils.data import BatchSampler, ConcatDataset, DataLoader, Subset, default_collate, default_convert

from voxlint.analysis.batches.blame import blame
from voxlint.analysis.datasets.constructor_options import layers_of, unchecked_options
from voxlint.analysis.datasets.items import is_stream
from voxlint.analysis.datasets.loader import Loader, Workers, workers_of
from voxlint.analysis.datasets.own_dataset import OwnPipeline, own_pipeline
from voxlint.analysis.datasets.sampling import Sampling, sampling_of
from voxlint.analysis.datasets.second_epoch import Epochs
from voxlint.analysis.datasets.sections import TracedPart, branches_of, sections_of, traced_parts
from voxlint.analysis.incidents import Incidents
from voxlint.analysis.subjects import GivenDataset
from voxlint.api import arguments
from voxlint.api.item_inspection import ItemInspection
from voxlint.api.own_steps import with_own_steps
from voxlint.api.pipeline import repairable
from voxlint.api.pipeline_inspection import PipelineInspection
from voxlint.checks import find_all, load_checks
from voxlint.checks.catalog import Ignored
from voxlint.model.finding import Unchecked, Why, gravest_first
from voxlint.model.layout import Batching
from voxlint.report.assemble import assemble
from voxlint.report.content import Subject
from voxlint.report.report import Report
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import is_library, require_theirs
from voxlint.runtime.incidents import DEFAULT_TIMEOUT
from voxlint.trace.collate import style_of
from voxlint.trace.dataset_pipeline import DatasetPipeline, pipeline_of


class DatasetCheck:
    """The check of one data set or loader. Its ``inspection`` is run, and then its ``report`` can be had."""

    inspection: PipelineInspection | ItemInspection

    def __init__(
        self,
        given: Any,
        batch_size: int | None = None,
        collate_fn: Callable[..., Any] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        keys: Sequence[Hashable] | None = None,
        max_items: int | None = None,
        **options: Any,
    ) -> None:
        """``options`` are the ``labels``, ``expect`` and ``voxels`` of ``check_pipeline``."""
        arguments.require_dataset(given, collate_fn, batch_size=batch_size, max_items=max_items)
        arguments.require_timeout(timeout)
        loader = given if isinstance(given, DataLoader) else None
        whole: Any = given if loader is None else loader.dataset
        self._has_loader, self._options = loader is not None, {"keys": keys, **options}
        self.labels = arguments.key_list(options.get("labels"), "labels")
        self.workers = Workers() if loader is None else workers_of(loader)
        self._sampling = Sampling() if loader is None else sampling_of(loader, timeout)
        self._unchecked = [*unchecked_options(given), *self._sampling.unchecked]
        self._collates_items = loader is not None and batch_size is None and _collates_items(loader)
        size = 1 if self._collates_items else batch_size  # to which a list of patches then comes
        self.batching = _batching(whole, loader, self._sampling, size, collate_fn)
        self.dataset = whole if self._sampling.chosen is None else Subset(whole, self._sampling.chosen)
        self._is_own = any(not is_library(type(part).__module__) for part in layers_of(whole))
        self._traced: list[TracedPart] = []
        self.pipeline, self._own = self._found_pipeline(max_items, timeout)
        if (found := self.pipeline) is None:
            self.inspection = ItemInspection(self.dataset, self.batching, max_items)
        else:
            if found.streams:
                each = found.patches_each or (self.batching.batch_size if "GridPatchDataset" in found.streams else 1)
                self.batching = replace(
                    self.batching, epoch=replace(self.batching.epoch, draws=each * len(found.samples))
                )
            samples = found.samples[:max_items]
            self.inspection = PipelineInspection(found.transform, keys, samples, self.batching, source=found, **options)
        self._length = None if self._is_own or is_stream(whole) or self.pipeline is None else len(whole)
        self._whole = whole if self._needs_dataset(whole) else None
        self.isolate = self._whole is not None and (self._is_own or self.workers.are_processes)
        self.isolate |= isinstance(self.inspection, PipelineInspection) and self.inspection.reruns_cases
        if self.isolate or self.inspection.runs_user_code:
            load_checks(GivenDataset, Epochs, Loader)

    def _found_pipeline(
        self, max_items: int | None, timeout: float
    ) -> tuple[DatasetPipeline | None, OwnPipeline | None]:
        """The steps whose outputs are the items, and those that the user's own data set was seen to call."""
        reseeded = self.workers.are_processes and self.workers.init is worker_init_fn
        found = None if type(self.dataset) in (list, tuple) else pipeline_of(self.dataset, reseeded)
        if found is not None and found.transform is not None and len(found.samples):
            has_coordinates = "GridPatchDataset" in found.streams and style_of(self.batching.collate_fn) == "custom"
            return None if has_coordinates else found, None
        if found is None and (sections := sections_of(self.dataset, max_items)):
            self._traced = traced_parts(sections, reseeded, timeout)
            return None, None
        own = own_pipeline(self.dataset, max_items, timeout) if found is None else None
        self._traced = branches_of(self.dataset, own, timeout) if own and own.others else []
        return own.pipeline if own and own.is_whole else None, own

    def _needs_dataset(self, whole: Any) -> bool:
        """Whether a check has to call or to copy it. MONAI's own workers reseed MONAI's plain data sets."""
        if self._is_own or self.pipeline is None:
            return True
        is_seeded = self.workers.init is worker_init_fn and all(
            isinstance(part, Dataset | Subset) and not isinstance(part, Randomizable | ZipDataset)
            for part in layers_of(whole)
        )
        return self.workers.are_processes and (self.inspection.runs_user_code or not is_seeded)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the data set where no check needs it, since a cache need not travel to a worker."""
        return vars(self) if self._whole is not None else {**vars(self), "dataset": None}

    def subject(self, ignored: Ignored, timeout: float) -> Subject:
        if isinstance(self.inspection, PipelineInspection):
            return repairable(self.inspection, ignored, timeout)
        return Subject(None, self.inspection.dataset, self.batching)

    def report(self, ignored: Ignored) -> Report:
        inspection = self.inspection
        if isinstance(inspection, PipelineInspection):
            are_kept = self._own is None and self.workers.keep_changes
            kept, hidden = ignored.sift(lambda: inspection.findings(are_kept), inspection.run.cases, inspection.run)
            findings = find_all(GivenDataset(self.dataset)) if self._is_own else []
            report = assemble(inspection.run, kept)
            report = replace(report, unchecked=[*report.unchecked, *inspection.epochs.unchecked()])
        else:
            report = with_own_steps(inspection, self._own, self._options, self._traced)
            findings, kept, hidden = list(report.findings), [], 0
        loader = self._loader(report)
        findings += find_all(loader, Incidents(self._sampling.incidents))
        others, also_hidden = ignored.sift(lambda: findings, report.cases)
        kept = gravest_first([*kept, *others])
        unchecked = [*report.unchecked, *self._unchecked, *self._left_out(loader)]
        return replace(report, findings=kept, unchecked=unchecked, ignored=hidden + also_hidden)

    def _loader(self, report: Report) -> Loader:
        inspection, length = self.inspection, self._length
        if length is None and self._whole is not None and not is_stream(self._whole):
            length = _length(self._whole)
        run = inspection.run if isinstance(inspection, PipelineInspection) else None
        return Loader(
            self._whole,
            self.batching,
            self.workers,
            self._sampling,
            length,
            report.cases,
            self.pipeline,
            run.steps if run else (),
            blame(run, None) if run else None,
            getattr(inspection, "patch_counts", {}),
            is_read=self.pipeline is None or self._own is not None,
            given=self._has_loader,
            collates_items=self._collates_items,
        )

    def _left_out(self, loader: Loader) -> Iterator[str]:
        checked, total = (
            len(loader.cases),
            len(self.pipeline.samples) if self.pipeline and not self._own else loader.drawn_from,
        )
        if total and 0 < checked < total:
            yield Unchecked(f"the items after the first {checked:,}, of {total:,}", Why.NEEDS_OPTION, "max_items")
        if (
            self._sampling.chosen is not None
            and loader.length
            and (undrawn := loader.length - len(set(self._sampling.chosen))) > 0
        ):
            yield f"the items that the sampler never draws ({undrawn:,}); cases are numbered among the rest"
        if (
            self.batching.epoch.in_order
            and self.batching.batch_size > 1
            and len({case.outputs for case in loader.cases}) > 1
        ):
            yield "the batches that shuffling would give"
        if self.pipeline is None and self.workers.number > 1 and not self.workers.are_processes:
            yield "what the loader's threads share"


def _length(dataset: Any) -> int | None:
    try:
        with user_call("length"):
            return len(dataset)
    except Exception as error:  # which wrong-dataset reports
        require_theirs(error)
        return None


def _collates_items(loader: DataLoader) -> bool:
    """Whether the loader makes no batches, and yet hands each item to one of MONAI's collates."""
    draws_items = is_stream(loader.dataset) or is_library(type(loader.sampler).__module__)
    is_monai = style_of(loader.collate_fn) in ("monai", "pad")
    return (
        loader.batch_sampler is None
        and is_monai
        and draws_items
        and not isinstance(loader.sampler, BatchSampler | list)
    )


def _batching(
    dataset: Any, loader: DataLoader | None, sampling: Sampling, batch_size: int | None, collate_fn: Any
) -> Batching:
    if loader is None:
        while isinstance(dataset, Subset | ConcatDataset):
            dataset = dataset.dataset if isinstance(dataset, Subset) else dataset.datasets[0]
        is_monai = any(cls.__module__.startswith("monai.") for cls in type(dataset).__mro__)
        return Batching(batch_size or 2, collate_fn or (None if is_monai else default_collate))
    epoch = sampling.epoch if batch_size is None else replace(sampling.epoch, batches=None, batched=True)
    if not epoch.batched:
        return Batching(1, default_convert, loader.num_workers, epoch)
    seen = max(map(len, epoch.batches or ()), default=0)
    size = batch_size or loader.batch_size or seen or getattr(loader.batch_sampler, "batch_size", None) or 2
    return Batching(size, collate_fn or loader.collate_fn, loader.num_workers, epoch)
