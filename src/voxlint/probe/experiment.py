"""Runs of user code on stand-ins of one size: the keys that it reads and writes, its draws, and its sizes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, Randomizable

from voxlint.engine.intake import affine_of
from voxlint.engine.stage import Draw, Outcome, Painter, Stage, marker
from voxlint.model.layout import Leaf
from voxlint.model.names import KeyRoles
from voxlint.model.size import DRAW, UNSURE, VOXELS, Shape, typical
from voxlint.model.value import Value
from voxlint.probe.paints import as_mask, bright_marker, in_air, likeness, twin_markers, with_classes
from voxlint.probe.sizes import AXIS_RUNS_IF_SLOW, MAX_AXIS_RUNS, Measured, Place, SizeModel, Variables, Varying
from voxlint.runtime.errors import obstacle, root_cause
from voxlint.runtime.reach import parts
from voxlint.runtime.structure import array_kind, as_numpy, is_reversed, leaves

LARGEST_VOLUME = 80_000_000
MOST_LEFT_OUT = 24  # keys that are taken away in turn, to see which the code reads
SEEDS_FOR_SIZES = 8
SEEDS_FOR_MOVES = 24
FEWEST_SEEDS = 4
SEEDS_IF_SLOW = 6
MOST_HELD = 60_000_000  # voxels in the runs of one study, which limits the seeds for large stand-ins
BY_CLASSES = VOXELS | UNSURE  # the origin of a size that counts a label's classes, which all cases may share


class FailsOnStandIns(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def _plain(held: object) -> Any:
    """A ``MetaTensor`` as a plain tensor, whose attributes are much faster to read."""
    return held.as_subclass(torch.Tensor) if isinstance(held, torch.Tensor) else held


def differs(before: object, after: object) -> bool:
    if array_kind(before) or array_kind(after):
        if type(before) is not type(after) or is_reversed(before) != is_reversed(after):
            return True
        old, new = _plain(before), _plain(after)
        if old.dtype != new.dtype or not np.array_equal(as_numpy(old), as_numpy(new)):
            return True
        return affine_of(before) != affine_of(after)
    return type(before) is not type(after) or (repr(before) != repr(after) and " at 0x" not in repr(before))


def _draws(part: object) -> bool:
    return isinstance(part, Randomizable) and not isinstance(part, Compose)


def gave_item(outcome: Outcome) -> bool:
    return outcome.error is None and isinstance(outcome.item, Mapping)


def is_fault(outcome: Outcome) -> bool:
    """Whether the code raised for a reason of its own, or returned nothing."""
    if outcome.error is None:
        return outcome.output is None
    text = str(root_cause(outcome.error))
    return not (obstacle(outcome.error) or "CUDA" in text or "NVIDIA" in text or isinstance(outcome.error, MemoryError))


def _form(outcome: Outcome) -> Hashable:
    """The keys of a run's output, with their kinds and ranks."""
    return frozenset((key, type(held), getattr(_plain(held), "ndim", 0)) for key, held in outcome.item.items())


def _changed(before: Any, after: Any) -> list[Hashable]:
    if not isinstance(after, Mapping):
        return [None]
    return [key for key in after if key not in before or differs(before[key], after[key])]


def sizes_in(item: Mapping[Hashable, object], keys: Sequence[Hashable]) -> dict[Place, int]:
    """The length of every axis and every list under these keys."""
    found = {}
    for key in keys:
        held: Any = item.get(key)
        inner = [Leaf((key,), "array", shape=_plain(held).shape)] if array_kind(held) else leaves(held, (key,))
        found.update({(leaf.path, axis): typical(n) for leaf in inner for axis, n in enumerate(leaf.shape)})
    return found


class Experiment:
    """The runs of one step on stand-ins of one size. Raises ``FailsOnStandIns`` where the code does not run on them.

    Its ``trials`` give the keys, kinds and ranks of the stage's own draw; ``other_draws`` give others.
    """

    def __init__(
        self,
        stage: Stage,
        variables: Variables,
        base: tuple[int, ...],
        random: bool,
        own_keys_only: bool,
        roles: KeyRoles,
    ) -> None:
        self.stage, self.values, self.variables = stage, stage.values, variables
        self.base, self._is_drawn = base, random
        self._roles = roles
        self.likeness: Painter = partial(likeness, roles)
        self.marker: Painter = partial(bright_marker, roles)
        self.failed_draws: list[Draw] = []  # in which it raised, although it runs in others
        self._run_first()
        item = self.first.item
        self.patches = self.first.patches
        self.removed = [key for key in self.first.inputs if key not in item]
        rewritten = _changed(self.first.inputs, item)
        self.reads = self._keys_read(rewritten, own_keys_only)

        self.random = self._is_drawn or self.first.drew or any(map(_draws, parts(stage.callee.transform)))
        self.trials, self.other_draws = [self.first], list[Draw]()
        reads_arrays = any(self.values[key].is_array for key in self.reads)
        self._loads = not reads_arrays and any(array_kind(item[key]) for key in rewritten)
        if not self._loads:
            self._try_draws()

        self._by_air = self._resized_by_air()
        self.writes = self._keys_written(own_keys_only)
        self.reads += [key for key in self.writes if key in self.values and key not in self.reads]
        self.reads_images = any(self.values[key].is_image for key in self.reads)
        self.parents = {key: parent for key in self.writes if (parent := self._parent(key)) is not None}
        self._model_sizes()

    def _run_first(self) -> None:
        """Run the code on likenesses of images and labels, or on binary masks if it raises on those."""
        self.first = self.stage.run(paint=self.likeness)
        self.needs_binary = is_fault(self.first) and bool(self.first.error and self.variables.sizes)
        if self.needs_binary:  # a label may go by any name
            self.likeness, self.marker = as_mask, marker
            self.first = self.stage.run(paint=as_mask)
        if not gave_item(self.first):
            raise FailsOnStandIns(self.first)

    def _keys_read(self, rewritten: Sequence[Hashable], own_keys_only: bool) -> list[Hashable]:
        if own_keys_only:
            return list(self.values)
        untouched = [key for key in self.values if key not in rewritten][:MOST_LEFT_OUT]
        return [key for key in self.values if key not in untouched or self._needs(key)]

    def _keys_written(self, own_keys_only: bool) -> list[Hashable]:
        changed = {key for trial in self.trials for key in _changed(trial.inputs, trial.item)}
        changed.update(path[0] for path, _ in self._by_air)
        return [key for key in self.first.item if key in changed or (own_keys_only and key in self.values)]

    def _model_sizes(self) -> None:
        """Set up the model that tells the output sizes for any case."""
        item, is_slow = self.first.item, self.stage.callee.is_slow
        images = [key for key, value in self.values.items() if value.is_image]
        self._left_alone = [key for key in images if key in item and key not in self.writes]
        self._measured_keys = self.writes + self._left_alone
        self._places, self._base_ranks = sizes_in(item, self._measured_keys), self._ranks(self.first)
        seeds = 1 if is_slow else SEEDS_FOR_SIZES
        self._size_draws = [trial.draw for trial in self.trials[1 : 1 + seeds]]
        axis_runs = AXIS_RUNS_IF_SLOW if is_slow else MAX_AXIS_RUNS
        self.sizes = SizeModel(self.base, self._measure, self._glance, axis_runs)

    def run_on_classes(self, classes: Mapping[Hashable, Sequence[float]]) -> Outcome:
        return self.stage.run(paint=with_classes(classes, self.likeness))

    def resizes_others(self, values: Mapping[Hashable, Value], sizes: Shape, step: int) -> bool:
        """Whether it cuts or pads, at these sizes, a key that it left alone at those of the study."""
        shapes = self.sizes.predict(sizes, step) if self._left_alone else {}
        return any(tuple(map(typical, shapes[key,])) != values[key].usual_shape for key in self._left_alone)

    def fails_at(self, sizes: tuple[int, ...], draw: Draw) -> bool:
        return not gave_item(self.stage.run(self.variables.shapes(sizes), self.marker, *draw))

    def _try_draws(self) -> None:
        again = self.stage.call(self.first.inputs, (self.stage.draw[0] + 1, True))
        self.random = self.random or again.error is not None or _changed(self.first.item, again.item) != []
        volume = sum(map(prod, self.stage.shapes.values()))
        seeds = min(max(MOST_HELD // max(volume, 1), FEWEST_SEEDS), SEEDS_FOR_MOVES) if self.random else 1
        if self.stage.callee.is_slow:
            seeds = min(seeds, SEEDS_IF_SLOW)
        marked = self.stage.data(paint=self.marker)
        runs = [self.stage.call(marked, (seed, None if seed % 2 else True)) for seed in range(seeds)]
        self.failed_draws += [run.draw for run in runs if self.random and not gave_item(run)]
        # A form that only the marker's values bring about is no draw.
        is_own = {_form(self.first): True}
        for run in filter(gave_item, runs):
            form = _form(run)
            if form not in is_own:
                alike = self.stage.run(None, self.likeness, *run.draw) if self.random else self.first
                is_own[form] = not gave_item(alike) or _form(alike) != form or alike.patches != self.patches
                if not is_own[form]:
                    self.other_draws.append(run.draw)
            if is_own[form]:
                self.trials.append(run)

    def _needs(self, key: Hashable) -> bool:
        """Whether the code fails, or gives something else, without this key."""
        outcome = self.stage.call({other: held for other, held in self.first.inputs.items() if other != key})
        if outcome.error is not None:
            return True
        return not self.first.drew and not self._is_drawn and _changed(self.first.item, outcome.item) != []

    def _parent(self, key: Hashable) -> Hashable:
        held = self.first.item[key]
        images = [other for other in self.reads if self.values[other].is_image]
        if not array_kind(held) or held.ndim < 2 or not images:
            return None
        if key in images:
            return key
        alike = (other for other in images if self.first.inputs[other].shape[-2:] == held.shape[-2:])
        return next(alike, images[0] if held.ndim > 2 else None)

    def _ranks(self, trial: Outcome) -> list[int | None]:
        return [getattr(_plain(trial.item.get(key)), "ndim", None) for key in self.parents]

    def _lengths(self, trial: Outcome) -> dict[Place, int] | None:
        if not gave_item(trial) or self._ranks(trial) != self._base_ranks:
            return None
        return sizes_in(trial.item, self._measured_keys)

    def _resized_by_air(self) -> set[Place]:
        images = [key for key in self.reads if self.values[key].is_image]
        if self.needs_binary or not images:
            return set()
        aired = self.stage.run(paint=partial(in_air, self._roles))
        if not gave_item(aired):
            return set()
        usual, other = (sizes_in(outcome.item, list(self.first.item)) for outcome in (self.first, aired))
        return {place for place, n in usual.items() if other.get(place, n) != n}

    def _glance(self, sizes: tuple[int, ...]) -> list[dict[Place, int] | None]:
        if self._loads:
            return [None]
        data = self.stage.data(self.variables.shapes(sizes), self.likeness)
        draws = (self.stage.draw, *self._size_draws[1:FEWEST_SEEDS])
        return [self._lengths(self.stage.call(data, draw)) for draw in draws]

    def _measure(self, sizes: tuple[int, ...]) -> Measured | None:
        shapes = self.variables.shapes(sizes)
        if sizes == self.base:
            seen = list(map(self._lengths, self.trials))
        elif self._loads:
            return self.sizes.at_base
        else:
            if self.variables.volume(sizes) > LARGEST_VOLUME:
                return None
            first = self._lengths(self.stage.run(shapes, self.likeness))
            if first is None:
                return None
            marked = self.stage.data(shapes, self.marker)
            seen = [first, *(self._lengths(self.stage.call(marked, draw)) for draw in self._size_draws)]

        @cache
        def on_twins() -> dict[Place, int]:
            return self._lengths(self.stage.run(shapes, partial(twin_markers, self._roles), *self._size_draws[0])) or {}

        measured: dict[Place, int | Varying] = {}
        for place, usual in self._places.items():
            ns = [found[place] for found in seen if found and place in found] or [usual]
            if len(set(ns)) == 1:
                measured[place] = Varying(VOXELS, max(ns[0], 1)) if place in self._by_air else ns[0]
            elif len(set(ns[1:])) > 1:
                measured[place] = Varying(DRAW, max(ns[0], 1))
            else:
                measured[place] = Varying(BY_CLASSES if on_twins().get(place) == ns[1] else VOXELS, max(ns[0], 1))
        return measured
