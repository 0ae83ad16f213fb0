"""One study of a piece of user code: its keys, types, sizes and moves, for one kind of input."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from math import prod
from os import PathLike
from os.path import isfile
from typing import Any, NamedTuple

import numpy as np
from monai.transforms import Compose, Randomizable

from voxlint.data.structure import is_reversed, leaves
from voxlint.model.affine import Affine
from voxlint.model.history import Effect, Op
from voxlint.model.layout import Leaf
from voxlint.model.size import DRAW, UNSURE, VOXELS, Shape, typical
from voxlint.model.spec import dtype_name
from voxlint.model.value import Value
from voxlint.trace.intake import affine_of, array_kind, told_channel
from voxlint.trace.plan import PlanStep
from voxlint.trace.probe.moves import Move
from voxlint.trace.probe.paints import as_mask, bright_marker, likeness, twin_markers, with_classes
from voxlint.trace.probe.sizes import Measured, Path, Place, SizeModel, Variables, Varying
from voxlint.trace.probe.tracker import Tracker
from voxlint.trace.sandbox import parts
from voxlint.trace.stage import FIRST_DRAW, MARK, Draw, Outcome, Stage, as_numpy, marker

SMALL_VOLUME = 150_000
LARGEST_VOLUME = 80_000_000
MOST_LEFT_OUT = 24  # keys that are taken away in turn, to see which the code reads
MOST_FORMS = 4
SEEDS_FOR_SIZES = 8
SEEDS_FOR_MOVES = 24
FEWEST_SEEDS = 4
MOST_HELD = 60_000_000  # voxels in the runs of one study, which limits the seeds for large stand-ins
BY_CLASSES = VOXELS | UNSURE  # the origin of a size that counts a label's classes, which all cases may share


class Raised(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Written(NamedTuple):
    """An array that the code makes from a traced one."""

    parent: Hashable
    kind: Any
    dtype: str
    keeps_meta: bool
    sets_affine: bool
    affine: Affine  # of the stand-in's output
    affine_from: Hashable  # the key whose affine it is given, if any
    told: int | str | None
    move: Move
    op: Op
    reversed: bool  # a NumPy view with negative strides, in some draw


def differs(before: Any, after: Any) -> bool:
    if array_kind(before) or array_kind(after):
        if type(before) is not type(after) or before.dtype != after.dtype or affine_of(before) != affine_of(after):
            return True
        return is_reversed(before) != is_reversed(after) or not np.array_equal(as_numpy(before), as_numpy(after))
    return type(before) is not type(after) or (repr(before) != repr(after) and " at 0x" not in repr(before))


def _draws(part: Any) -> bool:
    return isinstance(part, Randomizable) and not isinstance(part, Compose)


def gave_item(outcome: Outcome) -> bool:
    return outcome.error is None and isinstance(outcome.item, Mapping)


def _form(outcome: Outcome) -> Hashable:
    """The keys of a run's output, with their kinds and ranks."""
    return frozenset((key, type(held), getattr(held, "ndim", 0)) for key, held in outcome.item.items())


def _changed(before: Any, after: Any) -> list[Hashable]:
    if not isinstance(after, Mapping):
        return [None]
    return [key for key in after if key not in before or differs(before[key], after[key])]


def sizes_in(item: Mapping[Hashable, Any], keys: Sequence[Hashable]) -> dict[Place, int]:
    """The length of every axis and every list under these keys."""
    found = {}
    for key in keys:
        held: Any = item.get(key)
        inner = [Leaf((key,), "array", shape=held.shape)] if array_kind(held) else leaves(held, (key,))
        found.update({(leaf.path, axis): typical(n) for leaf in inner for axis, n in enumerate(leaf.shape)})
    return found


class Study:
    """Raises ``Raised`` where the code does not run on stand-ins.

    It describes the runs whose output has the keys, kinds and ranks of ``draw``; ``other_forms`` describe the rest.
    """

    sizes: SizeModel
    failed_draws: list[Draw]  # in which it raised, although it runs in others
    _other_draws: list[Draw]

    def __init__(
        self,
        step: PlanStep,
        transform: Any,
        values: Mapping[Hashable, Value],
        own_keys_only: bool,
        draw: Draw = FIRST_DRAW,
    ) -> None:
        self.step, self.values, self._draw = step, values, draw
        self.variables = Variables(values)
        actual = tuple(map(typical, self.variables.sizes))
        volume = max(map(prod, self.variables.shapes(actual).values()), default=0)
        small = tuple(min(n, 20 + 4 * number) for number, n in enumerate(actual))
        base = actual
        if volume > SMALL_VOLUME:
            with suppress(Raised):
                self._observe(transform, small, own_keys_only)
                base = tuple(self.sizes.enough(variable, n) for variable, n in enumerate(actual))
        if volume <= SMALL_VOLUME or base != small:
            if max(map(prod, self.variables.shapes(base).values()), default=0) > LARGEST_VOLUME:
                raise Raised(Outcome({}, None, MemoryError("the volume is too large to probe"), False))
            self._observe(transform, base, own_keys_only)
        if base != actual:  # a hole or a patch may only be too large for the small stand-ins
            self.failed_draws = [d for d in self.failed_draws[:2] if volume > LARGEST_VOLUME or self._fails(actual, d)]
        self._explain()
        self.other_forms: list[Study] = []
        for other in self._other_draws[: MOST_FORMS - 1] if draw == FIRST_DRAW else ():
            with suppress(Raised):
                self.other_forms.append(Study(step, transform, values, own_keys_only, other))
        self.complete = len(self.other_forms) == len(self._other_draws)

    def run_on_classes(self, classes: Mapping[Hashable, Sequence[float]]) -> Outcome:
        return self.stage.run(paint=with_classes(classes, self._likeness))

    def resizes_others(self, shapes: Mapping[Path, Shape], values: Mapping[Hashable, Value]) -> bool:
        """Whether it cuts or pads, at these sizes, a key that it left alone at those of the study."""
        return any(tuple(map(typical, shapes[key,])) != values[key].usual_shape for key in self._left_alone)

    def _fails(self, sizes: tuple[int, ...], draw: Draw) -> bool:
        return not gave_item(self.stage.run(self.variables.shapes(sizes), self._marker, *draw))

    def _observe(self, transform: Any, base: tuple[int, ...], own_keys_only: bool) -> None:
        self.base, self.stage = base, Stage(transform, self.values, self.variables.shapes(base), self._draw)
        self._likeness, self._marker = likeness, bright_marker
        self._first = self.stage.run(paint=likeness)
        self.failed_draws = []
        self.needs_binary = self._first.error is not None and bool(self.variables.sizes)
        if self.needs_binary:  # a label may go by any name
            self._likeness, self._marker = as_mask, marker
            self._first = self.stage.run(paint=as_mask)
        if not gave_item(self._first):
            raise Raised(self._first)
        item = self._first.item
        self.patches = self._first.patches
        self.removed = [key for key in self._first.inputs if key not in item]
        rewritten = _changed(self._first.inputs, item)
        untouched = [] if own_keys_only else [key for key in self.values if key not in rewritten][:MOST_LEFT_OUT]
        self.reads = [key for key in self.values if key not in untouched or self._needs(key)]
        self.random = self.step.random or self._first.drew or any(map(_draws, parts(transform)))
        self._trials, self._other_draws = [self._first], []
        self._loads = any(array_kind(item[key]) for key in rewritten) and not any(
            self.values[k].is_array for k in self.reads
        )
        if not self._loads:
            self._try_draws()
        changed = {key for trial in self._trials for key in _changed(trial.inputs, trial.item)}
        self.writes = [key for key in item if key in changed or (own_keys_only and key in self.values)]
        self.reads += [key for key in self.writes if key in self.values and key not in self.reads]
        self.reads_images = any(self.values[key].is_image for key in self.reads)
        self.parents = {key: parent for key in self.writes if (parent := self._parent(key)) is not None}
        self._left_alone = [
            k for k, value in self.values.items() if value.is_image and k in item and k not in self.writes
        ]
        self._measured_keys = self.writes + self._left_alone
        self._places, self._base_ranks = sizes_in(item, self._measured_keys), self._ranks(self._first)
        self._size_draws = [trial.draw for trial in self._trials[1 : 1 + SEEDS_FOR_SIZES]]
        self.sizes = SizeModel(base, self._measure)

    def _try_draws(self) -> None:
        again = self.stage.run(paint=self._likeness, seed=self._draw[0] + 1, fire=True)
        self.random = self.random or again.error is not None or _changed(self._first.item, again.item) != []
        volume = sum(map(prod, self.stage.shapes.values()))
        seeds = min(max(MOST_HELD // max(volume, 1), FEWEST_SEEDS), SEEDS_FOR_MOVES) if self.random else 1
        marked = self.stage.data(paint=self._marker)
        runs = [self.stage.call(marked, (seed, None if seed % 2 else True)) for seed in range(seeds)]
        self.failed_draws += [run.draw for run in runs if self.random and not gave_item(run)]
        # A form that only the marker's values bring about is no draw.
        is_own = {_form(self._first): True}
        for run in filter(gave_item, runs):
            if (form := _form(run)) not in is_own:
                alike = self.stage.run(None, self._likeness, *run.draw) if self.random else self._first
                is_own[form] = not gave_item(alike) or _form(alike) != form or alike.patches != self.patches
                self._other_draws += [] if is_own[form] else [run.draw]
            self._trials += [run] if is_own[form] else []

    def _needs(self, key: Hashable) -> bool:
        """Whether the code fails, or gives something else, without this key."""
        outcome = self.stage.call({other: held for other, held in self._first.inputs.items() if other != key})
        if outcome.error is not None:
            return True
        return not self._first.drew and not self.step.random and _changed(self._first.item, outcome.item) != []

    def _parent(self, key: Hashable) -> Hashable:
        held = self._first.item[key]
        images = [other for other in self.reads if self.values[other].is_image]
        if not array_kind(held) or held.ndim < 2 or not images:
            return None
        if key in images:
            return key
        alike = (other for other in images if self._first.inputs[other].shape[-2:] == held.shape[-2:])
        return next(alike, images[0] if held.ndim > 2 else None)

    def _ranks(self, trial: Outcome) -> list[int | None]:
        return [getattr(trial.item.get(key), "ndim", None) for key in self.parents]

    def _lengths(self, trial: Outcome) -> dict[Place, int] | None:
        return (
            sizes_in(trial.item, self._measured_keys)
            if gave_item(trial) and self._ranks(trial) == self._base_ranks
            else None
        )

    def _measure(self, sizes: tuple[int, ...]) -> Measured | None:
        shapes = self.variables.shapes(sizes)
        if sizes == self.base:
            seen = list(map(self._lengths, self._trials))
        elif self._loads:
            return self.sizes.at_base
        elif (
            max(map(prod, shapes.values())) > LARGEST_VOLUME
            or (first := self._lengths(self.stage.run(shapes, self._likeness))) is None
        ):
            return None
        else:
            marked = self.stage.data(shapes, self._marker)
            seen = [first, *(self._lengths(self.stage.call(marked, draw)) for draw in self._size_draws)]

        @cache
        def on_twins() -> dict[Place, int]:
            return self._lengths(self.stage.run(shapes, twin_markers, *self._size_draws[0])) or {}

        measured: dict[Place, int | Varying] = {}
        for place, usual in self._places.items():
            ns = [found[place] for found in seen if found and place in found] or [usual]
            if len(set(ns)) == 1:
                measured[place] = ns[0]
            elif len(set(ns[1:])) > 1:
                measured[place] = Varying(DRAW, max(ns[0], 1))
            else:
                measured[place] = Varying(BY_CLASSES if on_twins().get(place) == ns[1] else VOXELS, max(ns[0], 1))
        return measured

    def _explain(self) -> None:
        item = self._first.item
        tracker = Tracker(self.stage, self._trials, self._marker, self.step.index, self.random)
        self.written = {key: self._written(key, parent, tracker) for key, parent in self.parents.items()}
        self.other_dtypes = self._other_dtypes() if self.random else []
        self.plain = {key: item[key] for key in self.writes if key not in self.parents}
        self.counted_places = [
            place for place, n in self.sizes.at_base.items() if isinstance(n, Varying) and n.origin == BY_CLASSES
        ]
        self.draws_files = any(
            isinstance(held, str | PathLike) and isfile(held) and trial.item.get(key, held) != held
            for key, held in self.plain.items()
            for trial in self._trials
        )
        self.needs_affine = bool(self.parents) and self._heeds_affine()
        self.needs_name = self._heeds_name()
        self.makes_images = any(
            array_kind(held) and held.ndim > 1 and min(held.shape[-2:]) > 6 for held in self.plain.values()
        )
        del self._trials, self._first

    def _other_dtypes(self) -> list[dict[Hashable, str]]:
        """What other draws give in place of the first run's dtypes."""
        found = (
            tuple((key, dtype_name(trial.item[key].dtype)) for key in self.written if array_kind(trial.item.get(key)))
            for trial in self._trials
        )
        return [dict(dtypes) for dtypes in dict.fromkeys(found)][1:]

    def _written(self, key: Hashable, parent: Hashable, tracker: Tracker) -> Written:
        held, inputs, value = self._first.item[key], self._first.inputs, self.values[parent]
        before, dtype = inputs[parent], dtype_name(held.dtype)
        sizes = [self.sizes.at_base[(key,), axis] for axis in range(1, held.ndim)]
        move = tracker.move(key, parent, any(isinstance(n, Varying) and n.origin != BY_CLASSES for n in sizes))
        counts = [
            1 if axis is None else array.shape[axis] for array, axis in ((before, value.channel), (held, move.channel))
        ]
        resized = prod(before.shape) * counts[1] != prod(held.shape) * counts[0]
        moved = resized or move.warp is not None or bool(move.shift)
        effect = Effect(value.dtype, dtype, counts[0], moved, counts[1])
        op = Op(self.step.index, "code", key, effect, self.stage.value_map(parent, key), self.random)
        keeps_meta = MARK in getattr(held, "meta", ())
        outputs = [trial.item.get(key) for trial in self._trials]
        sets_affine = any(affine_of(out) != affine_of(before) for out in outputs if array_kind(out) == "meta")
        sets_affine = sets_affine and (keeps_meta or affine_of(held) != affine_of(None))
        donors = (other for other in self.reads if other != parent and array_kind(inputs[other]) == "meta")
        donor = next((other for other in donors if affine_of(inputs[other]) == affine_of(held)), None)
        kind, told = array_kind(held), told_channel(held)
        return Written(
            parent,
            kind,
            dtype,
            keeps_meta,
            sets_affine,
            affine_of(held),
            donor,
            told,
            move,
            op,
            any(map(is_reversed, outputs)),
        )

    def _rerun(self, values: Mapping[Hashable, Value]) -> Outcome:
        return Stage(self.stage.transform, values, self.stage.shapes, self._draw).run(paint=self._likeness)

    def _heeds_affine(self) -> bool:
        if not any(self.values[parent].kind == "meta" for parent in self.parents.values()):
            return False
        other = (0.0, -1.7, 0.0, 0.0, 0.6, 0.0, 0.0, 0.0, 0.0, 0.0, -1.3, 0.0)
        turned = {key: value._replace(grid=value.grid._replace(affine=other)) for key, value in self.values.items()}
        item, first = self._rerun(turned).item, self._first.item
        return not isinstance(item, Mapping) or any(
            getattr(item.get(key), "shape", None) != first[key].shape for key in self.parents
        )

    def _heeds_name(self) -> bool:
        """Whether it fails on a file of another name, as a lookup in a table does."""
        renamed = {
            key: value._replace(source=value.source._replace(given=re.sub(r"\d", "7", str(value.source.given))))
            for key in self.reads
            if (value := self.values[key]).kind == "meta" and value.source and value.source.reader
        }
        return bool(renamed) and not gave_item(self._rerun({**self.values, **renamed}))
