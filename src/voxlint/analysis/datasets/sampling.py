"""Which items a loader's sampler draws, and which it puts together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from operator import index as as_index
from typing import Any, NamedTuple

from monai import data
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from voxlint.model.finding import Gap, Why
from voxlint.model.layout import Epoch
from voxlint.runtime.calls import known_incidents, user_call
from voxlint.runtime.errors import error_text, obstacle, require_theirs, theirs_suppressed
from voxlint.runtime.incidents import Incident
from voxlint.runtime.pool import isolated
from voxlint.runtime.randomness import Generators

MOST_DRAWN = 200_000  # of a sampler that may never end
EPOCHS_DRAWN = 3


class Sampling(NamedTuple):
    """What is known of the items that a loader's sampler draws."""

    epoch: Epoch = Epoch()
    chosen: Sequence[int] | None = None  # the only items that are drawn
    reach: int | None = None  # one more than the highest index
    is_for_all: bool = False  # it was made for a data set of that length
    once: bool = False  # it is used up by one epoch
    raises: str | None = None
    unchecked: tuple[str, ...] = ()
    incidents: Sequence[Incident] = ()


def sampling_of(loader: DataLoader, timeout: float) -> Sampling:
    dataset, batches = loader.dataset, loader.batch_sampler
    is_usual = batches is None or type(batches) is BatchSampler
    sampler = loader.sampler if batches is None else batches.sampler if is_usual else batches  # type: ignore[attr-defined]
    epoch = Epoch(drop_last=is_usual and getattr(batches, "drop_last", False), batched=batches is not None)
    if isinstance(dataset, IterableDataset):
        return Sampling(epoch)
    if isinstance(sampler, Iterator):
        return Sampling(epoch, once=True)
    if is_usual and (known := _of_library(sampler, dataset, epoch, timeout)):
        return known
    size = getattr(batches, "batch_size", 1) if is_usual else None
    return isolated(partial(_drawn, sampler, size, epoch), timeout)


def _of_library(sampler: Any, dataset: Any, epoch: Epoch, timeout: float) -> Sampling | None:
    kind, fields = type(sampler), getattr(sampler, "__dict__", {})
    if kind is SubsetRandomSampler:
        return Sampling(epoch, chosen=[int(index) for index in sampler.indices])
    draws, unchecked = fields.get("_num_samples") or fields.get("num_samples"), []
    if kind in (WeightedRandomSampler, data.DistributedWeightedRandomSampler):
        weights = sampler.weights.tolist() if hasattr(sampler.weights, "tolist") else sampler.weights
        drawn = [index for index, weight in enumerate(weights) if weight > 0]
        epoch = Epoch(draws=fields.get("num_samples_per_rank", draws), drop_last=epoch.drop_last, batched=epoch.batched)
        return Sampling(epoch, drawn if len(drawn) < len(weights) else None, len(weights), True)
    if kind not in (SequentialSampler, RandomSampler, DistributedSampler, data.DistributedSampler):
        return None
    if isinstance(sampler, DistributedSampler) and sampler.shuffle:
        unchecked.append("that the sampler's set_epoch is called, without which every epoch has one order")
    rotates = isinstance(dataset, data.SmartCacheDataset)
    draws = draws or (dataset.cache_num if rotates else None)
    epoch = Epoch(kind is SequentialSampler and not rotates, None, draws, epoch.drop_last, epoch.batched)
    source = fields.get("data_source", fields.get("dataset"))
    reach = None if source is dataset else isolated(partial(_length, source), timeout)
    return Sampling(epoch, None, reach, True, unchecked=tuple(unchecked))


def _length(source: Any) -> int | None:
    with theirs_suppressed(), user_call("sampler"):
        return len(source)
    return None


def _drawn(sampler: Any, size: int | None, epoch: Epoch) -> Sampling:
    """Draw a few epochs from a sampler of the user's own. ``size`` is ``None`` where it gives whole batches."""
    generators, epochs = Generators(sampler), list[list[Any]]()
    try:
        for seed in range(EPOCHS_DRAWN):
            generators.seed(seed)
            with user_call("sampler"):
                getattr(sampler, "set_epoch", int)(seed)
                epochs.append([given if size else list(given) for given in islice(sampler, MOST_DRAWN)])
    except Exception as error:
        require_theirs(error)
        if why := obstacle(error):
            gap = Gap("the sampler", Why.UNSUPPORTED, why)
            return Sampling(epoch, unchecked=(gap,), incidents=known_incidents())
        return Sampling(epoch, raises=error_text(error))
    try:
        batches = [[_indices(given, is_batch=not size) for given in own] for own in epochs]
    except TypeError:
        return Sampling(epoch, unchecked=(Gap("the sampler, which gives other things than indices"),))
    return _sampling_from(batches, size, epoch)


def _indices(given: Any, is_batch: bool) -> list[int]:
    return list(map(as_index, given)) if is_batch else [as_index(given)]


def _sampling_from(batches: list[list[list[int]]], size: int | None, epoch: Epoch) -> Sampling:
    """What the indices of some epochs show. With a ``size`` each of their batches is one index."""
    first, *later = ([index for batch in own for index in batch] for own in batches)
    reach = 1 + max((index for own in (first, *later) for index in own), default=-1)
    once = bool(first) and not later[0]
    is_fixed = all(own == first for own in later) and len(batches[0]) < MOST_DRAWN and min(first, default=0) >= 0
    if size is None:
        met = [batch for own in batches[: 1 if is_fixed else None] for batch in own]
    elif is_fixed:
        met = [first[start : start + size] for start in range(0, len(first), size)]
        met = [batch for batch in met if len(batch) == size or not epoch.drop_last]
    else:
        return Sampling(Epoch(False, None, len(first), epoch.drop_last, epoch.batched), None, reach, once=once)
    chosen = sorted(set(first)) if is_fixed and first else None
    if chosen:
        number = {index: place for place, index in enumerate(chosen)}
        met = [[number[index] for index in batch] for batch in met]
    unchecked = () if is_fixed else (f"batches other than those of {EPOCHS_DRAWN} epochs of the batch sampler",)
    return Sampling(
        Epoch(False, met, len(first), epoch.drop_last, epoch.batched), chosen, reach, False, once, None, unchecked
    )
