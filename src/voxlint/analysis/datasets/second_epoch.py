"""What a case gives once it comes from a cache, or from a data list that its first epoch has changed."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from voxlint.analysis.datasets.cache_entries import CacheEntry, entries_of, is_filled
from voxlint.analysis.datasets.items import digest
from voxlint.analysis.examiner import Examined, Examiner
from voxlint.analysis.run import Analysed, Run
from voxlint.engine.plan import PlanStep
from voxlint.engine.real import can_run
from voxlint.engine.wrappers import ARRAY_KEY
from voxlint.model.finding import Unchecked, Why
from voxlint.model.size import show
from voxlint.model.store import Store
from voxlint.model.wording import counted
from voxlint.runtime import calls
from voxlint.runtime.copies import runnable_copy
from voxlint.runtime.errors import error_text, obstacle, require_theirs
from voxlint.runtime.randomness import Generators
from voxlint.runtime.structure import array_kind, as_numpy
from voxlint.trace.zipped import composed

MOST_REPLAYED = 8


class Stale(NamedTuple):
    """A cache entry that differs from what the steps would give now."""

    case: int
    key: Hashable
    difference: str  # follows the key in a sentence
    file_is_newer: bool


class InPlace(NamedTuple):
    """A step that changes the data list or the cache in place."""

    case: int
    step: PlanStep
    keys: tuple[Hashable, ...]
    in_cache: bool
    raises: str | None


@dataclass(frozen=True)
class Epochs(Analysed):
    """A traced pipeline whose cases are loaded again and again. Judging it may run real cases, in a worker only."""

    run: Run
    store: Store | None = None
    are_kept: bool = True  # changes to the data outlast an epoch, as they do not in workers that end with it

    @cached_property
    def replayed(self) -> dict[int, Examined]:
        """A few cases as they come from a cache that forgets."""
        run = self.run
        if not self.store or not self.store.forgets or not self.store.steps:
            return {}
        examiner = Examiner(run.examiner.plan.transform, run.examiner.options._replace(store=self.store, voxels=False))
        examiner.cache.check = run.examiner.cache.check
        sound = [case for case in run.order if run.cases[case].outputs]
        return {case: examiner.examine(run.samples[case]) for case in sound[:: len(sound) // MOST_REPLAYED + 1]}

    @cached_property
    def entries(self) -> dict[int, CacheEntry]:
        """The entries that a cache on disk holds now, by case."""
        plan = self.run.examiner.plan
        if self.store is None or not calls.in_worker():
            return {}
        return entries_of(self.store, map(plan.input_from, self.run.samples) if plan.arrays else self.run.samples)

    @cached_property
    def compared(self) -> dict[int, Stale | None]:
        """Compare a real run with the cache's oldest and newest entry, and with one whose file has changed since."""
        ages = {case: entry.written for case, entry in self.entries.items() if self.run.cases[case].outputs}
        outdated = [case for case, age in ages.items() if _last_change(self.run, case) > age]
        chosen = [*outdated[:1], *(pick(ages, key=ages.__getitem__) for pick in (min, max) if ages)]
        is_random, found = any(step.random for step in self._cached_steps), dict[int, Stale | None]()
        if not chosen or not self._can_run:
            return found
        for case in dict.fromkeys(chosen):
            try:
                kept, fresh = self.entries[case].load(), self._run(self._given(case), case, self._cached_steps)
            except Exception as error:
                require_theirs(error)
                continue
            difference = next(_differences(_entries(kept), _entries(fresh), is_random), None)
            found[case] = difference and Stale(case, *difference, case in outdated)
            if difference:
                break
        return found

    def unchecked(self) -> Iterator[str]:
        if self.store is None or not is_filled(self.store):
            return
        if self.store.hash_func is None or not self.entries:
            yield Unchecked("what the cache holds", Why.UNSUPPORTED, "none of it could be matched to these cases")
        elif left := len(self.entries) - len(self.compared):
            unread = "" if self.compared else ", which could not be read safely or compared"
            yield f"{counted(left, 'case')} in the cache{unread}"

    @cached_property
    def _can_run(self) -> bool:
        """Whether the steps may be run. One with a registered rule never is, nor is one that has hung or crashed."""
        run = self.run
        has_stalled = any(incident.site.real for incident in calls.known_incidents(run.examiner.cache.check))
        is_registered = any(step.rule and not step.rule.name for step in run.steps)
        return calls.in_worker() and not has_stalled and not is_registered and can_run(run.first.context)

    @property
    def _cached_steps(self) -> Sequence[PlanStep]:
        return self.run.steps[: self.store.steps if self.store else 0]

    def _given(self, case: int) -> Any:
        return deepcopy(dict(self.run.samples[case]))

    def _run(self, data: object, case: int, steps: Sequence[PlanStep], seed: int = 0) -> Any:
        """Run steps on ``data`` itself, with every random step firing."""
        plan = self.run.examiner.plan
        whole = None if plan.arrays or any(step.within for step in self.run.steps) else plan.root.transform
        pipeline = runnable_copy(composed([step.transform for step in steps], whole), seed, always=True)
        Generators(pipeline).seed(seed)
        calls.at_case(case)
        with calls.user_call("pipeline"):
            return pipeline(data)

    def changed_in_place(self) -> InPlace | None:
        run, store, case = self.run, self.store, self.run.first_case
        sample = run.samples[case]
        if not (self.are_kept and run.steps and run.cases[case].outputs and self._can_run):
            return None
        try:
            if store and store.shares and (later := run.steps[store.steps :]):
                cached = self._run(self._given(case), case, self._cached_steps)
                if found := self._compounds(cached, case, later, later, True):
                    return found
            if store and store.whole:
                return None
            in_memory = any(array_kind(held) for held in sample.values())
            exposed = run.steps if in_memory else list(_before_a_copy(run.steps))
            return self._compounds(self._given(case), case, exposed, run.steps, False) if exposed else None
        except Exception as error:  # what raises in a first epoch is another check's matter
            require_theirs(error)
            return None

    def _compounds(
        self, kept: object, case: int, exposed: Sequence[PlanStep], steps: Sequence[PlanStep], in_cache: bool
    ) -> InPlace | None:
        """Whether ``exposed`` steps change ``kept``, and all ``steps`` then make something else of it."""
        before, used = _digests(kept), deepcopy(kept)
        self._run(used, case, exposed)
        if _digests(used) == before:
            return None
        keys = tuple(key for key, now in _digests(used).items() if before.get(key) != now)
        raises, used = None, deepcopy(kept)
        self._run(used, case, steps)
        first = self._run(deepcopy(kept), case, steps, seed=1)
        try:
            second = self._run(used, case, steps, seed=1)
            keys = tuple(key for key, _ in _differences(_entries(second), _entries(first), False))
        except Exception as error:
            require_theirs(error)
            raises = None if obstacle(error) else error_text(error)
            keys = keys if raises else ()
        for end in range(1, len(exposed) + 1 if keys else 0):
            self._run(used := deepcopy(kept), case, exposed[:end])
            if _digests(used) != before:
                return InPlace(case, exposed[end - 1], keys, in_cache, raises)
        return None


def _before_a_copy(steps: Sequence[PlanStep]) -> Iterator[PlanStep]:
    """The steps that are handed the list's own dictionary. MONAI's dictionary transforms work on a copy."""
    for step in steps:
        if step.on_arrays or step.rule or type(step.original).__module__.startswith("monai."):
            return
        yield step


def _last_change(run: Run, case: int) -> float:
    files = (file for given in run.cases[case].inputs.values() for file in given.files)
    return max((os.path.getmtime(file) for file in files if os.path.exists(file)), default=0)


def _entries(item: object) -> Mapping[Hashable, Any]:
    """The entries of an item, or of its first patch."""
    while isinstance(item, list | tuple) and item:
        item = item[0]
    return item if isinstance(item, Mapping) else {ARRAY_KEY: item}


def _digests(item: object) -> dict[Hashable, Hashable]:
    return {key: digest(held) for key, held in _entries(item).items()}


def _differences(
    found: Mapping[Hashable, object], right: Mapping[Hashable, object], is_random: bool
) -> Iterator[tuple[Hashable, str]]:
    for key, wanted in right.items():
        if key not in found:
            yield key, "is missing"
        elif array_kind(wanted) and array_kind(found[key]) and not is_random:
            ours, theirs = as_numpy(found[key]), as_numpy(wanted)
            if ours.shape != theirs.shape:
                yield key, f"is {show(ours.shape)}, where the steps now give {show(theirs.shape)}"
            elif not np.allclose(ours, theirs, rtol=1e-3, atol=1e-4 * _scale(theirs), equal_nan=True):
                yield key, "holds other values than the steps now give"
        elif array_kind(wanted) and isinstance(found[key], str):
            yield key, "is not loaded"


def _scale(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)].astype(np.float32)).max(initial=1e-12))
