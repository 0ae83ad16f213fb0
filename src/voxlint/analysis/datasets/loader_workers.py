"""Plays a loader's worker processes, one after another, to see what each draws and gives. For workers only."""

from __future__ import annotations

import pickle
import random
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.transforms import Randomizable
from torch.utils.data._utils import worker as loader_worker

from voxlint.analysis.datasets.items import digest, disarm, holds_iterator, items_at
from voxlint.analysis.datasets.loader import Loader
from voxlint.runtime.calls import user_call
from voxlint.runtime.randomness import Generators
from voxlint.runtime.reach import reached

MOST_STREAMED = 64  # items of each worker
_GENERATORS = (np.random.RandomState, np.random.Generator, torch.Generator, random.Random)


class _Turn(NamedTuple):
    worker: int
    seed: int  # torch gives each worker of each epoch another
    shifted: bool = False  # every generator is further on, which only code that sets a seed itself does not notice


_FIRST, _BESIDE, _NEXT_EPOCH, _SHIFTED = _Turn(0, 1001), _Turn(1, 1002), _Turn(0, 7001), _Turn(0, 1001, True)


class Repeats(NamedTuple):
    """Random sources that give the same draws in several workers or epochs."""

    sources: Sequence[Any]  # the random objects or generators that repeat
    in_workers: bool
    in_epochs: bool


class _PlayedWorkers:
    """Starts each worker from the data set as it stands now."""

    def __init__(self, loader: Loader) -> None:
        self._dataset, self._workers = loader.dataset, loader.workers
        self._generators = Generators(loader.dataset)
        self._fields = [(part, dict(vars(part))) for part in reached(loader.dataset) if isinstance(part, Randomizable)]

    def _rewind(self) -> None:
        self._generators.seed(0)
        for part, fields in self._fields:
            vars(part).pop("R", None)
            vars(part).update(fields)

    @contextmanager
    def worker(self, turn: _Turn, count: int | None = None) -> Iterator[None]:
        self._rewind()
        random.seed(turn.seed)
        np.random.seed(turn.seed)
        torch.default_generator.manual_seed(turn.seed)
        count = count or max(self._workers.number, turn.worker + 1)
        loader_worker._worker_info = loader_worker.WorkerInfo(
            id=turn.worker, num_workers=count, seed=turn.seed, dataset=self._dataset
        )
        try:
            if self._workers.init is not None:
                with user_call("worker_init_fn"):
                    self._workers.init(turn.worker)
            yield
        finally:
            loader_worker._worker_info = None
            self._rewind()


def _generator(source: Any) -> Any:
    return source.R if isinstance(source, Randomizable) else source


def _state(source: Any) -> Hashable:
    held = _generator(source)
    if isinstance(held, torch.Generator):
        return held.get_state().numpy().tobytes()
    if isinstance(held, np.random.Generator):
        return pickle.dumps(held.bit_generator.state)
    return held.getstate() if hasattr(held, "getstate") else pickle.dumps(held.get_state(legacy=False))


def sources_in(holder: object) -> list[Any]:
    """MONAI's random objects, and the generators that no such object owns."""
    found = [part for part in reached(holder) if isinstance(part, (Randomizable, *_GENERATORS))]
    owned = {id(part.R) for part in found if isinstance(part, Randomizable)}
    return [part for part in found if id(part) not in owned and type(part) is not random.SystemRandom]


def _repeats(loader: Loader, first: dict[Hashable, Any], beside: Any, later: Any) -> Repeats | None:
    across = [state for state in first if state in beside and loader.workers.number > 1]
    again = [state for state in first if state in later and not loader.workers.persistent]
    sources = [source for state, source in first.items() if state in across or state in again]
    return Repeats(sources, bool(across), bool(again)) if sources else None


def repeats_among(loader: Loader, sources: Sequence[object]) -> Repeats | None:
    """The sources among these that two workers start alike."""
    played, states = _PlayedWorkers(loader), list[dict[Hashable, Any]]()
    for turn in (_FIRST, _BESIDE, _NEXT_EPOCH):
        with played.worker(turn):
            states.append({(id(source), _state(source)): source for source in sources})
    return _repeats(loader, *states)


def repeats_in_items(loader: Loader) -> Repeats | None:
    """What making an item draws from, and draws alike in two workers."""
    if not repeats_among(loader, _all_sources(loader.dataset)):
        return None
    disarm(loader.dataset)
    played, index = _PlayedWorkers(loader), next((at for at, case in enumerate(loader.cases) if case.outputs), 0)

    def drawn(turn: _Turn) -> dict[Hashable, Any]:
        with played.worker(turn):
            if turn.shifted:
                for source in _all_sources(loader.dataset):
                    _advance(_generator(source))
            before = set(map(_state, _all_sources(loader.dataset)))
            next(items_at(loader.dataset, [index]), None)
            after = {_state(source): source for source in _all_sources(loader.dataset)}
        return {state: source for state, source in after.items() if state not in before}

    first = drawn(_FIRST)
    beside, later = (drawn(turn) if first else {} for turn in (_BESIDE, _NEXT_EPOCH))
    meant = drawn(_SHIFTED) if first.keys() & (beside.keys() | later.keys()) else {}
    return _repeats(loader, {state: source for state, source in first.items() if state not in meant}, beside, later)


def _all_sources(dataset: object) -> list[Any]:
    return [*sources_in(dataset), random, np.random, torch.default_generator]


def _advance(generator: Any) -> None:
    """Advance a generator so far that draws which reject some numbers, as of integers, cannot make up for it."""
    for _ in range(100):
        torch.rand(1, generator=generator) if isinstance(generator, torch.Generator) else generator.random()


class Shares(NamedTuple):
    """The digests of a stream's first items."""

    alone: Sequence[Hashable]
    of_workers: Sequence[Sequence[Hashable]]  # of all workers where the stream is short, else of two


def shares_of(loader: Loader) -> Shares | None:
    """The items of a stream that each worker reads. ``None`` where the stream cannot be read again here."""
    if holds_iterator(loader.dataset):
        return None
    played = _PlayedWorkers(loader)

    def given(worker: int, count: int | None = None) -> list[Hashable]:
        with played.worker(_Turn(worker, _FIRST.seed + worker), count):
            results = list(items_at(loader.dataset, range(MOST_STREAMED)))
        if any(error for _, error in results):
            raise LookupError
        return [digest(item) for item, _ in results]

    try:
        alone = given(0, 1)
        count = loader.workers.number if len(alone) < MOST_STREAMED else 2
        return Shares(alone, [given(worker) for worker in range(count)])
    except LookupError:
        return None
