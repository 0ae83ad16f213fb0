"""A loader as a subject of checks."""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.utils.data import DataLoader

from voxlint.analysis.datasets.sampling import Sampling
from voxlint.analysis.run import Analysed
from voxlint.engine.plan import PlanStep
from voxlint.model.case import Case
from voxlint.model.layout import Batching
from voxlint.model.size import Size
from voxlint.trace.dataset_pipeline import DatasetPipeline

THREADS = "processthread"  # MONAI's name for the context of use_thread_workers


class Workers(NamedTuple):
    """The options of a loader that concern its workers."""

    number: int = 0
    init: Callable[[int], object] | None = None
    persistent: bool = False
    start: str = "fork"  # a start method, or THREADS
    in_notebook: bool = False  # or anywhere else that __main__ has no file
    pin: bool = False

    @property
    def are_processes(self) -> bool:
        return self.number > 0 and self.start != THREADS

    @property
    def keep_changes(self) -> bool:
        """Whether what one epoch changes in the data set is there in the next."""
        return self.persistent or not self.are_processes

    @property
    def start_afresh(self) -> bool:
        """Whether they are sent a pickle, and inherit nothing."""
        return self.are_processes and self.start != "fork"


def workers_of(loader: DataLoader) -> Workers:
    default = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    start = getattr(loader.multiprocessing_context, "_name", default)
    in_notebook = not hasattr(sys.modules["__main__"], "__file__")
    return Workers(
        loader.num_workers, loader.worker_init_fn, loader.persistent_workers, start, in_notebook, loader.pin_memory
    )


@dataclass(frozen=True)
class Loader(Analysed):
    """A data set with the way in which it is loaded, after its cases were examined."""

    dataset: Any  # None where no check needs to call or copy it
    batching: Batching
    workers: Workers
    sampling: Sampling
    length: int | None  # of the whole data set; None for a stream
    cases: Sequence[Case]
    pipeline: DatasetPipeline | None = None  # where its steps were found
    steps: Sequence[PlanStep] = ()
    splitting: int | None = None  # the first step that gives a list of patches
    patch_counts: Mapping[int, Size] = field(default_factory=dict)  # by case, where each patch is an item
    is_read: bool = False  # code that is not MONAI's makes its items
    given: bool = True  # else there was only a data set, and its batching is assumed
    collates_items: bool = False  # MONAI's collate is given each item in place of a batch

    @property
    def drawn_from(self) -> int | None:
        """How many cases the sampler chooses among; ``None`` for a stream that was not traced."""
        if self.pipeline is not None and self.pipeline.streams:
            return len(self.pipeline.samples)
        return self.length if self.sampling.chosen is None else len(self.sampling.chosen)
