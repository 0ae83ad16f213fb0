"""Splits a data set by the pipeline that makes each item."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from torch.utils.data import ConcatDataset, Subset

from voxlint.analysis.datasets.constructor_options import layers_of
from voxlint.analysis.datasets.own_dataset import OwnPipeline, own_pipeline
from voxlint.analysis.datasets.own_dataset.spy import composes_in
from voxlint.trace.dataset_pipeline import pipeline_of

MOST_PARTS, MOST_BRANCHES = 32, 4


class PartOfDataset(NamedTuple):
    """One part of a concatenated data set."""

    dataset: ConcatDataset
    cases: list[int]  # the number of each of its items in the whole


def sections_of(dataset: Any, max_items: int | None) -> list[PartOfDataset]:
    """The parts of a concatenation. Empty unless there are several."""
    whole = dataset
    while type(whole) is Subset:
        whole = whole.dataset
    if type(whole) is not ConcatDataset:
        return []
    parts: dict[int, tuple[Any, list[int], list[int]]] = {}
    for case in range(len(dataset))[:max_items]:
        try:
            part, index = _source(dataset, case)
        except IndexError:  # which reading the item shows
            continue
        _, indices, cases = parts.setdefault(id(part), (part, [], []))
        indices.append(index)
        cases.append(case)
    alike: dict[Hashable, list[tuple[Subset, list[int]]]] = {}
    for part, indices, cases in parts.values():
        steps = (*map(type, layers_of(part)), *map(id, composes_in(part)))
        alike.setdefault(steps, []).append((Subset(part, indices), cases))
    sections = [
        PartOfDataset(ConcatDataset([part for part, _ in group]), [case for _, cases in group for case in cases])
        for group in alike.values()
    ]
    return sections if len(sections) > 1 else []


def _source(dataset: Any, index: int) -> tuple[Any, int]:
    while type(dataset) in (Subset, ConcatDataset):
        if type(dataset) is Subset:
            dataset, index = dataset.dataset, int(dataset.indices[index])
        else:
            ends = dataset.cumulative_sizes
            index += ends[-1] if index < 0 else 0
            place = bisect_right(ends, index)
            dataset, index = dataset.datasets[place], index - (ends[place - 1] if place else 0)
    return dataset, index


class TracedPart(NamedTuple):
    """The items of a data set that one pipeline makes."""

    own: OwnPipeline | None  # None where its steps cannot be seen
    cases: Sequence[int]


def traced_parts(sections: Sequence[PartOfDataset], reseeded: bool, timeout: float) -> list[TracedPart]:
    parts: list[TracedPart] = []
    for dataset, cases in sections[:MOST_PARTS]:
        if (found := pipeline_of(dataset, reseeded)) is not None:
            parts.append(TracedPart(None if found.transform is None else OwnPipeline(found, is_whole=True), cases))
        elif own := own_pipeline(dataset, None, timeout):
            parts += (TracedPart(each, [cases[n] for n in among]) for each, among in branches_of(dataset, own, timeout))
        else:
            parts.append(TracedPart(None, cases))
    return parts


def branches_of(dataset: Any, own: OwnPipeline, timeout: float) -> list[TracedPart]:
    """The parts of a data set that chooses among its pipelines, as by a case's modality.

    ``own`` is that of its first item.
    """
    parts: list[TracedPart] = []
    found: OwnPipeline | None = own
    cases: Sequence[int] = range(len(own.pipeline.samples) + len(own.others))
    while found and len(parts) < MOST_BRANCHES:
        others = [cases[number] for number in found.others]
        parts.append(TracedPart(found._replace(is_whole=False), sorted(set(cases).difference(others))))
        cases, found = others, own_pipeline(Subset(dataset, others), None, timeout) if others else None
    return parts
