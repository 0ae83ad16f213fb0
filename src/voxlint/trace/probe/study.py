"""One study of a piece of user code: its keys, types, sizes and moves, for one kind of input."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
from monai.transforms import Compose, Randomizable

from voxlint.analysis.names import named_role
from voxlint.data.structure import leaves
from voxlint.model.affine import Affine
from voxlint.model.history import Effect, Op
from voxlint.model.size import DRAW, VOXELS, typical
from voxlint.model.spec import dtype_name
from voxlint.model.value import Value, guess_channel
from voxlint.trace.intake import affine_of, array_kind, told_channel
from voxlint.trace.plan import PlanStep
from voxlint.trace.probe import moves
from voxlint.trace.probe.moves import Move, Run, Spot
from voxlint.trace.probe.sizes import Measured, Place, SizeModel, Variables, Varying
from voxlint.trace.sandbox import parts
from voxlint.trace.stage import MARK, Outcome, Stage, as_numpy, box, call, marker

SMALL_VOLUME = 150_000
LARGEST_VOLUME = 80_000_000
MOST_LEFT_OUT = 24  # keys that are taken away in turn, to see which the code reads
SEEDS_FOR_SIZES = 8
SEEDS_FOR_MOVES = 24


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


def _is_bright(key: Hashable, value: Value) -> bool:
    return value.is_image and value.dtype != "bool" and named_role(key) != "label"


def likeness(key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    """A label of two classes, or an image that is brighter there; both larger than the marker."""
    inner = as_mask(key, value, shape)
    if _is_bright(key, value):
        return 100 * inner + np.linspace(5, 25, inner.size, dtype=np.float32).reshape(shape)
    return inner + (box(shape, value.channel, (0.5, 0.5, 0.5), 0.1) if value.is_image else 0)


def as_mask(key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    return box(shape, value.channel, (0.52, 0.48, 0.5), 0.3)


def bright_marker(key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    """In an image, it stands out from the noise that augmentation adds."""
    return marker(key, value, shape) * (100 if _is_bright(key, value) else 1)


def differs(before: Any, after: Any) -> bool:
    if array_kind(before) or array_kind(after):
        if type(before) is not type(after) or before.dtype != after.dtype or affine_of(before) != affine_of(after):
            return True
        return not np.array_equal(as_numpy(before), as_numpy(after))
    return type(before) is not type(after) or (repr(before) != repr(after) and " at 0x" not in repr(before))


def _draws(part: Any) -> bool:
    return isinstance(part, Randomizable) and not isinstance(part, Compose)


def succeeded(outcome: Outcome) -> Outcome:
    if outcome.error is not None or not isinstance(outcome.item, Mapping):
        raise Raised(outcome)
    return outcome


class Study:
    """Raises ``Raised`` where the code does not run on stand-ins."""

    def __init__(self, step: PlanStep, transform: Any, values: Mapping[Hashable, Value], own_keys_only: bool) -> None:
        self.step, self.values = step, values
        self.variables = Variables(values)
        actual = tuple(map(typical, self.variables.sizes))
        volume = max(map(prod, self.variables.shapes(actual).values()), default=0)
        small = tuple(min(n, 20 + 4 * number) for number, n in enumerate(actual))
        base = actual
        if volume > SMALL_VOLUME:
            with suppress(Raised):
                self._observe(transform, small, own_keys_only)
                # Only the axes that the code cuts or scales need their full length.
                base = tuple(small[i] if self.sizes.passes_through(i, n) else n for i, n in enumerate(actual))
        if volume <= SMALL_VOLUME or base != small:
            if max(map(prod, self.variables.shapes(base).values()), default=0) > LARGEST_VOLUME:
                raise Raised(Outcome({}, None, MemoryError("the volume is too large to probe"), False))
            self._observe(transform, base, own_keys_only)
        self._explain()

    def _observe(self, transform: Any, base: tuple[int, ...], own_keys_only: bool) -> None:
        self.base, self.stage = base, Stage(transform, self.values, self.variables.shapes(base))
        self._likeness, self._marker = likeness, bright_marker
        first = self.stage.run(paint=likeness)
        if first.error is not None and self.variables.sizes:  # a label may go by any name
            self._likeness, self._marker = as_mask, marker
            first = self.stage.run(paint=as_mask)
        self.first = succeeded(first)
        item = self.first.item
        self.patches = self.first.patches
        self.removed = [key for key in self.first.inputs if key not in item]
        rewritten = self._changed(self.first.inputs, item)
        untouched = [] if own_keys_only else [key for key in self.values if key not in rewritten][:MOST_LEFT_OUT]
        self.reads = [key for key in self.values if key not in untouched or self._needs(key)]
        self.random = self.step.random or self.first.drew or any(map(_draws, parts(transform)))
        self._trials = [self.first]
        if any(self.values[key].is_array for key in self.reads) or not self._made_arrays():
            again = self.stage.run(paint=self._likeness, seed=1)
            self.random = self.random or again.error is not None or self._changed(item, again.item) != []
            seeds = range(SEEDS_FOR_MOVES if self.random else 1)
            runs = [self.stage.run(paint=self._marker, seed=seed, fire=None if seed % 2 else True) for seed in seeds]
            self._trials += [run for run in runs if run.error is None and isinstance(run.item, Mapping)]
        changed = {key for trial in self._trials for key in self._changed(trial.inputs, trial.item)}
        self.writes = [key for key in item if key in changed or (own_keys_only and key in self.values)]
        self.reads += [key for key in self.writes if key in self.values and key not in self.reads]
        self.reads_images = any(self.values[key].is_image for key in self.reads)
        self.parents = {key: parent for key in self.writes if (parent := self._parent(key)) is not None}
        self.sizes = SizeModel(base, self._measure)

    def _made_arrays(self) -> bool:
        return any(array_kind(self.first.item[key]) for key in self._changed(self.first.inputs, self.first.item))

    @staticmethod
    def _changed(before: Any, after: Any) -> list[Hashable]:
        if not isinstance(after, Mapping):
            return [None]
        return [key for key in after if key not in before or differs(before[key], after[key])]

    def _needs(self, key: Hashable) -> bool:
        """Whether the code fails, or gives something else, without this key."""
        data = {other: held for other, held in self.first.inputs.items() if other != key}
        outcome = call(self.stage.transform, data)
        if outcome.error is not None:
            return True
        return not self.first.drew and not self.step.random and self._changed(self.first.item, outcome.item) != []

    def _parent(self, key: Hashable) -> Hashable:
        held = self.first.item[key]
        images = [other for other in self.reads if self.values[other].is_image]
        if not array_kind(held) or held.ndim < 2 or not images:
            return None
        if key in images:
            return key
        alike = (other for other in images if self.first.inputs[other].shape[-2:] == held.shape[-2:])
        return next(alike, images[0] if held.ndim > 2 else None)

    def _measure(self, sizes: tuple[int, ...]) -> Measured | None:
        if not self.reads_images:
            return {}
        shapes = self.variables.shapes(sizes)
        if sizes == self.base:
            trials = self._trials
        elif max(map(prod, shapes.values())) > LARGEST_VOLUME:
            return None
        else:
            seeds = range(SEEDS_FOR_SIZES if self.random else 1)
            trials = [
                self.stage.run(shapes, self._likeness),
                *(self.stage.run(shapes, self._marker, seed) for seed in seeds),
            ]
        if trials[0].error is not None:
            return None
        measured: dict[Place, int | Varying] = {}
        for key in self.parents:
            seen = [t.item[key].shape for t in trials if isinstance(t.item, Mapping) and array_kind(t.item.get(key))]
            for axis, ns in enumerate(zip(*(shape for shape in seen if len(shape) == len(seen[0])))):
                origin = DRAW if len(set(ns[1:])) > 1 else VOXELS
                measured[key, axis] = int(ns[0]) if len(set(ns)) == 1 else Varying(origin, max(ns[0], 1))
        return measured

    def _explain(self) -> None:
        self.written: dict[Hashable, Written] = {}
        self._tracks: dict[Hashable, list[Spot | None]] = {}
        for key, parent in self.parents.items():
            held, before, value = self.first.item[key], self.first.inputs[parent], self.values[parent]
            move, dtype = self._move(key, parent), dtype_name(held.dtype)
            counts = [
                1 if axis is None else array.shape[axis]
                for array, axis in ((before, value.channel), (held, move.channel))
            ]
            resized = prod(before.shape) * counts[1] != prod(held.shape) * counts[0]
            moved = resized or move.warp is not None or bool(move.shift)
            effect = Effect(value.dtype, dtype, counts[0], moved, counts[1])
            op = Op(self.step.index, "code", key, effect, self.stage.value_map(parent, key), self.random)
            keeps_meta = MARK in getattr(held, "meta", ())
            outputs = [trial.item.get(key) for trial in self._trials]
            sets_affine = any(affine_of(out) != affine_of(before) for out in outputs if array_kind(out) == "meta")
            sets_affine = sets_affine and (keeps_meta or affine_of(held) != affine_of(None))
            donors = (
                other for other in self.reads if other != parent and array_kind(self.first.inputs[other]) == "meta"
            )
            donor = next((other for other in donors if affine_of(self.first.inputs[other]) == affine_of(held)), None)
            kind, told = array_kind(held), told_channel(held)
            self.written[key] = Written(
                parent, kind, dtype, keeps_meta, sets_affine, affine_of(held), donor, told, move, op
            )
        self.plain = {key: self.first.item[key] for key in self.writes if key not in self.parents}
        self.ragged = {key for key in self.plain if len({leaves(trial.item.get(key)) for trial in self._trials}) > 1}
        self.needs_affine = bool(self.parents) and self._heeds_affine()
        self.makes_images = any(
            array_kind(held) and held.ndim > 1 and min(held.shape[-2:]) > 6 for held in self.plain.values()
        )
        del self._trials, self._tracks, self.first
        self.__dict__.pop("_coded", None)

    def _heeds_affine(self) -> bool:
        if not any(self.values[parent].kind == "meta" for parent in self.parents.values()):
            return False
        other = (0.0, -1.7, 0.0, 0.0, 0.6, 0.0, 0.0, 0.0, 0.0, 0.0, -1.3, 0.0)
        turned = {key: value._replace(grid=value.grid._replace(affine=other)) for key, value in self.values.items()}
        item = Stage(self.stage.transform, turned, self.stage.shapes).run(paint=self._likeness).item
        first = self.first.item
        return not isinstance(item, Mapping) or any(
            getattr(item.get(key), "shape", None) != first[key].shape for key in self.parents
        )

    def _move(self, key: Hashable, parent: Hashable) -> Move:
        value, shape, held = self.values[parent], self.stage.shapes[parent], self.first.item[key]
        if held.ndim == len(shape):
            last = value.channel == held.ndim - 1
            channel = 0 if last and held.shape[0] == shape[-1] != held.shape[-1] else value.channel
        else:
            channel = None if held.ndim < len(shape) and tuple(held.shape) == shape[1:] else guess_channel(held.shape)
        size = [n for axis, n in enumerate(held.shape) if axis != channel]
        start = moves.spot(marker(parent, value, shape), value.channel)
        outputs = [trial.item.get(key) for trial in self._trials[1:]]
        track = [
            moves.spot(as_numpy(out), channel) if array_kind(out) and out.ndim == held.ndim else None for out in outputs
        ]
        if start is None or not track:
            return Move(channel, tuple(map(Run, range(len(size)))) if tuple(held.shape) == shape else None)
        known = [found for found in track if found is not None]
        wanders = any(moves.has_moved(known[0], found) for found in known[1:])
        wanders = wanders and any(moves.has_moved(start, found) for found in known)
        wanders = wanders or (self.random and 0 < len(known) < len(track) and tuple(size) != start.mask.shape)
        if wanders or any(isinstance(self.sizes.at_base[key, axis], Varying) for axis in range(1, held.ndim)):
            runs = tuple(Run(axis if axis < start.mask.ndim else None) for axis in range(len(size)))
            return Move(channel, runs, stretched=True, warp=("code", self.step.index, self._company(key, track)))
        astray = track[0] is None or moves.has_moved(start, track[0])
        if astray and array_kind(outputs[0]) and moves.is_scrambled(start, as_numpy(outputs[0])):
            return Move(0, None, scrambled=True)
        still = tuple(size) == start.mask.shape and not moves.has_moved(start, track[0])
        if not still or (held.ndim != len(shape) and prod(held.shape) <= prod(shape)):
            output = self._coded.get(key) if isinstance(self._coded, Mapping) else None
            if getattr(output, "ndim", None) == held.ndim and (exact := moves.decode(value, shape, as_numpy(output))):
                return exact
        drawn_anew = key != parent and tuple(size) == start.mask.shape  # such as a mask or a heat map on its grid
        return moves.estimate(start, start if drawn_anew else track[0], channel, size)

    @cached_property
    def _coded(self) -> Any:
        return call(self.stage.transform, self.stage.data(paint=moves.codes, exact_dtype=False)).item

    def _company(self, key: Hashable, track: list[Spot | None]) -> Hashable:
        """The first key whose marker went to the same places in every run."""
        self._tracks[key] = track

        def cut_alike(other: Hashable) -> bool:
            given = {self.values[self.parents[name]].spatial for name in (key, other)}
            made = {tuple(self.first.item[name].shape[-2:]) for name in (key, other)}
            return len(given) > 1 or len(made) == 1 or self.values[self.parents[key]].channel != 0

        return next(
            other
            for other, theirs in self._tracks.items()
            if cut_alike(other)
            and all(
                a is None or b is None or a.near(b.centre, 1.5) or b.near(a.centre, 1.5) for a, b in zip(track, theirs)
            )
        )
