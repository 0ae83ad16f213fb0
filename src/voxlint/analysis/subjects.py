"""What a check can be given beside a ``Run``."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import is_
from typing import Any

from voxlint.analysis.datasets.items import Reading
from voxlint.analysis.run import Analysed, Run
from voxlint.model.affine import axcodes
from voxlint.model.case import Case
from voxlint.model.finding import Finding
from voxlint.model.layout import Batching, Layout

MOST_COMPARED = 50  # cases, spread over the data


def spread(run: Run) -> Sequence[int]:
    return run.once(_spread)


def _spread(run: Run) -> Sequence[int]:
    """Cases at even steps through the data, and one for each way in which the files are stored, however rare."""
    if len(run.order) <= MOST_COMPARED:
        return run.order
    kinds: dict[Hashable, int] = {}
    for case in run.order:
        headers = (given.header for given in run.cases[case].inputs.values())
        kinds.setdefault(tuple((len(each.shape), each.dtype, axcodes(each.affine)) for each in headers if each), case)
    return list(
        dict.fromkeys([*run.order[:: -(-len(run.order) // MOST_COMPARED)], *islice(kinds.values(), MOST_COMPARED)])
    )


@dataclass(frozen=True)
class GivenDataset:
    """What was handed over as a data set, before any item is read. Judging it calls its ``__len__``."""

    dataset: Any


@dataclass(frozen=True)
class ReadItems(Analysed):
    """A data set that was really read."""

    name: str  # of its class
    reading: Reading
    batching: Batching
    stream: bool = False
    real_item: Callable[[Layout], Any] | None = None  # a fresh item of that layout; LookupError where there is none

    @cached_property
    def cases(self) -> list[Case]:
        return [Case({}, outputs) for outputs in self.reading.outputs]


@dataclass(frozen=True)
class Unbuilt:
    """What went wrong when transforms were built from a config or from source, where alone it can be seen."""

    faults: Sequence[Finding]


@dataclass(frozen=True)
class Comparison:
    """Two pipelines, on the same cases or each on its own."""

    training: Run
    evaluation: Run

    @cached_property
    def on_same_cases(self) -> bool:
        ours, theirs = self.training.samples, self.evaluation.samples
        return len(ours) == len(theirs) and all(map(is_, ours, theirs))

    @property
    def cases(self) -> Sequence[int]:
        """The cases of evaluation that are compared."""
        return spread(self.evaluation)

    @cached_property
    def images(self) -> list[Hashable]:
        """The keys under which both hand the network an image."""
        run = self.evaluation
        trained, context = self.training.first.ends[0].values, run.first.context
        joined = (use for use in context.uses if use.how == "concat")
        used_up = {use.helper for use in joined if use.helper not in context.visits[use.step].writes}
        return [
            key
            for key, value in run.first.ends[0].values.items()
            if value.is_image
            and key in trained
            and key not in used_up
            and (run.keys is None or key in run.keys or (value.source and value.source.key in run.keys))
            and run.roles.guess(key, value).name == "image"
        ]

    @cached_property
    def image_names(self) -> set[Hashable]:
        """The keys in ``images``, and those under which these images were loaded."""
        ends = self.evaluation.first.ends[0].values
        return {*self.images, *(source.key for key in self.images if (source := ends[key].source))}
