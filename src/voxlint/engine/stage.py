"""Runs one real step on stand-ins for the traced values."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from copy import copy
from functools import cache
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import LazyTrait

from voxlint.engine.aliases import FIRST_NUMBER, Alias, prepare_folder, was_written
from voxlint.model.affine import spacing, to_matrix
from voxlint.model.history import VOXELS, Cast, Table
from voxlint.model.value import ANY, UNSTATED, Value
from voxlint.runtime.calls import in_worker, user_call
from voxlint.runtime.clock import IdleClock
from voxlint.runtime.copies import copied, runnable_copy
from voxlint.runtime.errors import SideEffect, require_theirs
from voxlint.runtime.incidents import Part
from voxlint.runtime.quiet import quiet
from voxlint.runtime.randomness import Generators
from voxlint.runtime.structure import array_kind, as_numpy, is_reversed

SLOW_CALL = 0.5  # seconds
MARK = "voxlint_stand_in"  # in a stand-in's metadata, to show whether the metadata survives

Shapes = Mapping[Hashable, tuple[int, ...]]
Painter = Callable[[Hashable, Value, tuple[int, ...]], np.ndarray]
Draw = tuple[int, bool | None]  # a seed, and whether random steps are made to fire or not to

FIRST_DRAW: Draw = (0, True)


class Outcome(NamedTuple):
    """One call of a step: what it was given, and what it returned or raised."""

    inputs: dict[Hashable, Any]  # as they were before the step
    output: Any
    error: BaseException | None
    drew: bool  # it drew from a random generator
    draw: Draw = FIRST_DRAW

    @property
    def item(self) -> Any:
        """The output, or its first patch."""
        item = self.output
        while isinstance(item, list | tuple) and item:
            item = item[0]
        return item

    @property
    def patches(self) -> tuple[int, ...]:
        lengths, item = [], self.output
        while isinstance(item, list | tuple) and item:
            lengths.append(len(item))
            item = item[0]
        return tuple(lengths)


def box(shape: tuple[int, ...], channel: int | None, centres: Sequence[float], half: float) -> np.ndarray:
    """Ones in a box whose centre and half width are fractions of each spatial axis."""
    painted = np.zeros(shape, np.float32)
    fractions = iter([*centres, *[0.5] * len(shape)])
    slices = []
    for axis, size in enumerate(shape):
        centre = 0.0 if axis == channel else next(fractions)
        start = max(0, min(round(size * (centre - half)), size - 1))
        slices.append(slice(None) if axis == channel else slice(start, max(round(size * (centre + half)), start + 1)))
    painted[tuple(slices)] = 1
    return painted


def marker(key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    """A box of ones, off centre by a different amount on each axis: valid as an image and as a label."""
    return box(shape, value.channel, (0.26, 0.34, 0.42), 0.14)


def known_numbers(value: Value) -> np.ndarray | None:
    """The real content of a small array, such as boxes or a class, that no step has changed."""
    if (
        value.is_image
        or value.source is None
        or value.source.reader
        or any(not isinstance(op, Cast) for op in value.history.ops())
    ):
        return None
    try:
        numbers = as_numpy(value.source.given)
    except ValueError:  # a ragged list
        return None
    return numbers if numbers.dtype.kind in "biuf" and numbers.size <= 4096 else None


def needs_stand_in(value: Value) -> bool:
    return value.is_array and known_numbers(value) is None


def stretched(table: Table, count: int) -> Table:
    """The table with ``count`` columns, each from the middle of an equal share of its own."""
    return table[:, (2 * np.arange(count) + 1) * table.shape[1] // (2 * count)]


def bands(table: Table, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    """An array in which each column of the table fills a band. Its rows are repeated for further channels."""
    space = [size for axis, size in enumerate(shape) if axis != value.channel]
    rows = np.arange(1 if value.channel is None else shape[value.channel]) % len(table)
    columns = np.arange(prod(space)) * table.shape[1] // prod(space)
    painted = table[np.ix_(rows, columns)].reshape(len(rows), *space)
    return painted[0] if value.channel is None else np.moveaxis(painted, 0, value.channel)


def _reversed_view(array: np.ndarray) -> np.ndarray:
    """The same values, with negative strides."""
    return np.flip(np.flip(array).copy())


def stand_in(value: Value, painted: np.ndarray, exact_dtype: bool = True, alias: Alias | None = None) -> Any:
    dtype = value.dtype if exact_dtype else "float32"
    if value.kind == "array":
        return _reversed_view(painted.astype(dtype)) if value.batched else painted.astype(dtype)
    tensor = torch.from_numpy(np.array(painted)).to(getattr(torch, dtype))
    if value.kind == "tensor":
        return tensor
    affine = to_matrix(value.grid.affine)
    meta: dict[str, Any] = {MARK: True, "affine": torch.from_numpy(affine), "original_affine": affine}
    if value.source is not None:
        meta["space"] = value.source.header.space
        meta["spatial_shape"] = np.array(value.source.size)
        if value.source.reader is not None:
            given = value.source.given
            meta["filename_or_obj"] = (alias or Alias()).path(given[0] if isinstance(given, list | tuple) else given)
            meta["pixdim"] = np.array([1, *spacing(value.grid.affine), 1, 1, 1, 1], np.float32)
    if value.original_channel_dim not in (UNSTATED, ANY):
        meta["original_channel_dim"] = (
            float("nan") if value.original_channel_dim is None else value.original_channel_dim
        )
    return _with_fields(tensor, _blank(max(1, min(3, len(value.spatial)))), meta)


@cache
def _blank(rank: int) -> dict[str, Any]:
    held = MetaTensor(torch.zeros([1] * (rank + 1)))
    if hasattr(held, "spatial_ndim"):
        held.spatial_ndim = rank
    return vars(held)


def _with_fields(tensor: torch.Tensor, fields: Mapping[str, Any], meta: Mapping[str, Any]) -> MetaTensor:
    """A ``MetaTensor`` without its constructor, which takes longer than most steps do on a stand-in."""
    held = tensor.as_subclass(MetaTensor)
    entries = {**fields["_meta"], **meta}.items()
    vars(held).update({name: _own(field) for name, field in fields.items() if name != "_meta"})
    held._meta = {name: _own(entry) for name, entry in entries}
    return held


def _own(held: object) -> object:
    if isinstance(held, str | int | float):
        return held
    return held.clone() if isinstance(held, torch.Tensor) else copy(held)


class Callee:
    """Calls copies of one step. ``part`` names it where it is the user's code, which only a worker may call."""

    def __init__(self, transform: object, part: Part | None = None) -> None:
        self.transform, self._part = transform, part if in_worker() else None
        # A copy shares its functions, and what they have captured, with the original.
        self._generators = None if self._part is None else Generators(transform)
        self._quickest = inf if isinstance(self._part, int) else 0.0  # of its calls, in seconds
        self._calls = 0

    @property
    def is_slow(self) -> bool:
        """Whether it is to be called as seldom as possible. A first call may be slow only for its imports."""
        return self._calls > 1 and self._quickest > SLOW_CALL

    def call(self, data: dict[Hashable, Any], draw: Draw = FIRST_DRAW, real: bool = False) -> Outcome:
        """Run a copy of the step on a copy of ``data``, which is ``real`` if it holds no stand-in."""
        seed, fire = draw
        given = {key: _reversed_view(held) if is_reversed(held) else _copy_of(held) for key, held in data.items()}
        clock = IdleClock(os.getpid()) if self._quickest > SLOW_CALL else None
        try:
            if self._generators:
                self._generators.seed(seed)
                prepare_folder()
            with quiet(), user_call("monai" if self._part is None else self._part, real or self._part is None):
                step = runnable_copy(self.transform, seed, always=bool(fire))
                if fire is False:
                    step.prob = 0.0
                output = step(given, lazy=False) if isinstance(step, LazyTrait) else step(given)
            if clock:
                self._calls, self._quickest = self._calls + 1, min(self._quickest, clock.seconds())
            outcome = Outcome(data, output, None, bool(self._generators and self._generators.have_drawn()), draw)
        except (Exception, SystemExit) as error:
            require_theirs(error)
            outcome = Outcome(data, None, error, False, draw)
        return Outcome(data, None, SideEffect(), False, draw) if self._generators and was_written() else outcome


def _copy_of(held: Any) -> Any:
    if type(held) is np.ndarray and not held.dtype.hasobject:
        return held.copy(order="K")
    if type(held) is not MetaTensor or MARK not in held.meta or held.applied_operations:
        return copied(held)
    return _with_fields(held.as_tensor().clone(), vars(held), {})


class Stage:
    """A step, and the values whose stand-ins it is run on. ``identifying`` are the keys that then get an alias."""

    def __init__(
        self,
        step: object,
        values: Mapping[Hashable, Value],
        shapes: Shapes,
        draw: Draw = FIRST_DRAW,
        identifying: Collection[Hashable] = (),
    ) -> None:
        self.callee = step if isinstance(step, Callee) else Callee(step)
        self.values, self.shapes, self.draw = values, shapes, draw
        self.is_real = not any(map(needs_stand_in, values.values()))
        self.identifying = () if self.is_real else identifying

    def data(
        self, shapes: Shapes | None = None, paint: Painter = marker, exact_dtype: bool = True
    ) -> dict[Hashable, Any]:
        shapes, alias = shapes or self.shapes, Alias()

        def held(key: Hashable, value: Value) -> Any:
            if not value.is_array:
                return alias.of(key, value.literal) if key in self.identifying else value.literal
            known = known_numbers(value)
            if known is not None and known.shape == shapes[key]:
                return stand_in(value, known + FIRST_NUMBER if key in self.identifying else known)
            return stand_in(value, paint(key, value, shapes[key]), exact_dtype, alias)

        return {key: held(key, value) for key, value in self.values.items() if value.kind != "unknown"}

    def call(self, data: dict[Hashable, object], draw: Draw | None = None) -> Outcome:
        return self.callee.call(data, draw or self.draw, self.is_real)

    def run(
        self, shapes: Shapes | None = None, paint: Painter = marker, seed: int | None = None, fire: bool | None = True
    ) -> Outcome:
        """Run the step on new stand-ins. Without a seed, it runs in the stage's own draw."""
        return self.call(self.data(shapes, paint), None if seed is None else (seed, fire))


class StagedMap:
    """The ``ValueMap`` of a stage: what its step makes of ``taken`` when ``given`` holds chosen values.

    ``channel`` is the output's channel axis.
    """

    def __init__(self, stage: Stage, given: Hashable, taken: Hashable, channel: int | None) -> None:
        self._stage, self._given, self._taken, self._channel = stage, given, taken, channel
        self._known: dict[Hashable, Table | None] = {}

    def __call__(self, table: Table, seed: int = 0, fire: bool = True) -> Table | None:
        draw = (seed, fire)
        if table.shape[1] == VOXELS:  # a voxel for each column, unless the step refuses that size
            output = self._run(table, self._cubes(), draw)
            return self._run(table, self._stage.shapes, draw) if output is None else output
        name = (table.shape, table.tobytes(), draw)
        if name not in self._known:
            self._known[name] = self._run(table, self._stage.shapes, draw)
        return self._known[name]

    def _cubes(self) -> Shapes:
        """The stage's shapes, with each image a square or a cube of ``VOXELS``."""
        values, shapes = self._stage.values, dict(self._stage.shapes)
        side = round(VOXELS ** (1 / max(len(values[self._given].spatial), 1)))
        for key, value in values.items():
            if value.is_image and key in shapes:
                shapes[key] = tuple(n if axis == value.channel else side for axis, n in enumerate(shapes[key]))
        return shapes

    def _run(self, table: Table, shapes: Shapes, draw: Draw) -> Table | None:
        def paint(key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
            return bands(table, value, shape) if key == self._given else marker(key, value, shape)

        item = self._stage.run(shapes, paint, *draw).item
        if not isinstance(item, Mapping) or not array_kind(item.get(self._taken)):
            return None
        output = as_numpy(item[self._taken])
        if not output.size:
            return None
        if self._channel is None or self._channel >= output.ndim:
            return output.reshape(1, -1)
        return np.moveaxis(output, self._channel, 0).reshape(output.shape[self._channel], -1)
