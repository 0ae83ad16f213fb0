"""One study of a piece of user code: its keys, types, sizes and moves, for one kind of input."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from math import prod
from os import PathLike
from os.path import isfile
from typing import Any, NamedTuple

from voxlint.engine.intake import affine_of, channel_dim_of
from voxlint.engine.plan import PlanStep
from voxlint.engine.stage import FIRST_DRAW, MARK, Callee, Draw, Outcome, Stage, StagedMap
from voxlint.model.affine import Affine
from voxlint.model.history import UserCode
from voxlint.model.names import KeyRoles
from voxlint.model.size import typical
from voxlint.model.spec import dtype_name
from voxlint.model.value import Value
from voxlint.probe.experiment import BY_CLASSES, LARGEST_VOLUME, Experiment, FailsOnStandIns, differs, gave_item
from voxlint.probe.moves import Move
from voxlint.probe.sizes import Variables, Varying
from voxlint.probe.tracker import Tracker
from voxlint.runtime.structure import array_kind, is_reversed

SMALL_VOLUME = 150_000
MOST_FORMS = 4


class Written(NamedTuple):
    """An array that the code makes from a traced one."""

    parent: Hashable
    kind: Any
    dtype: str
    keeps_meta: bool
    sets_affine: bool
    affine: Affine  # of the stand-in's output
    affine_from: Hashable  # the key whose affine it is given, if any
    original_channel_dim: int | str | None
    move: Move
    op: UserCode
    reversed: bool  # a NumPy view with negative strides, in some draw


def _at_least_cost(observe: Callable[[tuple[int, ...]], Experiment], variables: Variables) -> Experiment:
    """Run the experiment on stand-ins that are no larger than it takes."""
    actual = base = tuple(map(typical, variables.sizes))
    if variables.volume(actual) <= SMALL_VOLUME:
        return observe(actual)
    seen = None
    with suppress(FailsOnStandIns):
        seen = observe(tuple(min(n, 20 + 4 * number) for number, n in enumerate(actual)))
        base = tuple(seen.sizes.enough(variable, n) for variable, n in enumerate(actual))
    if seen is None or base != seen.base:
        if variables.volume(base) > LARGEST_VOLUME:
            raise FailsOnStandIns(Outcome({}, None, MemoryError("the volume is too large to probe"), False))
        seen = observe(base)
    if base != actual and variables.volume(actual) <= LARGEST_VOLUME:  # a hole may be too large for small stand-ins
        seen.failed_draws = [draw for draw in seen.failed_draws[:2] if seen.fails_at(actual, draw)]
    return seen


class Study:
    """What one step does to one kind of input. Raises ``FailsOnStandIns`` where the code does not run on stand-ins.

    It describes the runs whose output has the keys, kinds and ranks of ``draw``; ``other_forms`` describe the rest.
    """

    def __init__(
        self,
        step: PlanStep,
        callee: Callee,
        values: Mapping[Hashable, Value],
        identifying: Collection[Hashable],
        own_keys_only: bool,
        roles: KeyRoles,
        draw: Draw = FIRST_DRAW,
    ) -> None:
        self.step, self.values = step, values
        self.on_classes: dict[Hashable, Any] = {}
        variables = Variables(values)

        def observe(sizes: tuple[int, ...]) -> Experiment:
            stage = Stage(callee, values, variables.shapes(sizes), draw, identifying)
            return Experiment(stage, variables, sizes, step.random, own_keys_only, roles)

        self.seen = seen = _at_least_cost(observe, variables)
        self._explain()
        self.other_forms: list[Study] = []
        if draw == FIRST_DRAW:
            for other in seen.other_draws[: MOST_FORMS - 1]:
                with suppress(FailsOnStandIns):
                    self.other_forms.append(Study(step, callee, values, identifying, own_keys_only, roles, other))
        self.complete = len(self.other_forms) == len(seen.other_draws)

    def _explain(self) -> None:
        item = self.seen.first.item
        tracker = Tracker(self.seen.stage, self.seen.trials, self.seen.marker, self.step.index, self.seen.random)
        self.written = {key: self._written(key, parent, tracker) for key, parent in self.seen.parents.items()}
        self.other_dtypes = self._other_dtypes() if self.seen.random else []
        self.plain = {key: item[key] for key in self.seen.writes if key not in self.seen.parents}
        self.counted_places = [
            place for place, n in self.seen.sizes.at_base.items() if isinstance(n, Varying) and n.origin == BY_CLASSES
        ]
        self.draws_files = any(
            isinstance(held, str | PathLike) and isfile(held) and trial.item.get(key, held) != held
            for key, held in self.plain.items()
            for trial in self.seen.trials
        )
        self.needs_affine = bool(self.seen.parents) and self._heeds_affine()
        self.named = self._named()
        self.reads_name = bool(self.named) or self._heeds_name()
        self.makes_images = any(
            array_kind(held) and held.ndim > 1 and min(held.shape[-2:]) > 6 for held in self.plain.values()
        )
        del self.seen.trials, self.seen.first

    def _other_dtypes(self) -> list[dict[Hashable, str]]:
        """What other draws give in place of the first run's dtypes."""
        found = (
            tuple((key, dtype_name(trial.item[key].dtype)) for key in self.written if array_kind(trial.item.get(key)))
            for trial in self.seen.trials
        )
        return [dict(dtypes) for dtypes in dict.fromkeys(found)][1:]

    def _written(self, key: Hashable, parent: Hashable, tracker: Tracker) -> Written:
        held, inputs, value = self.seen.first.item[key], self.seen.first.inputs, self.values[parent]
        before, dtype = inputs[parent], dtype_name(held.dtype)
        sizes = [self.seen.sizes.at_base[(key,), axis] for axis in range(1, held.ndim)]
        move = tracker.move(key, parent, any(isinstance(n, Varying) and n.origin != BY_CLASSES for n in sizes))
        counts = [
            1 if axis is None else array.shape[axis] for array, axis in ((before, value.channel), (held, move.channel))
        ]
        resized = prod(before.shape) * counts[1] != prod(held.shape) * counts[0]
        moved = resized or move.warp is not None or bool(move.shift)
        run = StagedMap(self.seen.stage, parent, key, move.channel)
        op = UserCode(self.step.index, key, dtype, counts[0], run, moved, counts[1], random=self.seen.random)
        keeps_meta = MARK in getattr(held, "meta", ())
        outputs = [trial.item.get(key) for trial in self.seen.trials]
        sets_affine = any(affine_of(out) != affine_of(before) for out in outputs if array_kind(out) == "meta")
        sets_affine = sets_affine and (keeps_meta or affine_of(held) != affine_of(None))
        donors = (other for other in self.seen.reads if other != parent and array_kind(inputs[other]) == "meta")
        donor = next((other for other in donors if affine_of(inputs[other]) == affine_of(held)), None)
        kind, channel_dim = array_kind(held), channel_dim_of(held)
        return Written(
            parent,
            kind,
            dtype,
            keeps_meta,
            sets_affine,
            affine_of(held),
            donor,
            channel_dim,
            move,
            op,
            any(map(is_reversed, outputs)),
        )

    def _heeds_affine(self) -> bool:
        if not any(self.values[parent].kind == "meta" for parent in self.seen.parents.values()):
            return False
        other = (0.0, -1.7, 0.0, 0.0, 0.6, 0.0, 0.0, 0.0, 0.0, 0.0, -1.3, 0.0)
        turned = {key: value._replace(grid=value.grid._replace(affine=other)) for key, value in self.values.items()}
        stage, first = self.seen.stage, self.seen.first.item
        item = (
            Stage(stage.callee, turned, stage.shapes, stage.draw, stage.identifying).run(paint=self.seen.likeness).item
        )
        return not isinstance(item, Mapping) or any(
            getattr(item.get(key), "shape", None) != first[key].shape for key in self.seen.parents
        )

    def _named(self) -> list[Hashable]:
        """The entries that it makes from a case's name."""
        if self.seen.stage.is_real or not self.plain:
            return []
        item = self.seen.stage.run(paint=self.seen.likeness).item
        return [
            key for key, held in self.plain.items() if not isinstance(item, Mapping) or differs(held, item.get(key))
        ]

    def _heeds_name(self) -> bool:
        """Whether it reads an id or a file's name beside the stand-ins, and so may treat a real case otherwise."""
        stage, first = self.seen.stage, self.seen.first
        if any(key in stage.identifying for key in self.seen.reads):
            return True
        names = [held.meta for held in first.inputs.values() if "filename_or_obj" in getattr(held, "meta", ())]
        for meta in names:
            del meta["filename_or_obj"]
        return bool(names) and not gave_item(stage.call(first.inputs))
