"""Reads off a trace what each step did to an image, and builds the field of its values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from math import inf, prod
from typing import cast

import numpy as np
import torch

from voxlint.engine.context import Context
from voxlint.engine.plan import PlanStep
from voxlint.engine.stage import Callee, Stage, marker
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model import affine as maps
from voxlint.model.history import Blend, Fill, Mix, Operation, Relabel
from voxlint.model.size import origin_of, typical
from voxlint.model.value import UNKNOWN, Value
from voxlint.probe.apply import acts_on_own_keys, identifying_keys
from voxlint.runtime.calls import user_call
from voxlint.runtime.copies import runnable_copy
from voxlint.runtime.errors import theirs_suppressed
from voxlint.runtime.quiet import quiet
from voxlint.runtime.structure import array_kind, as_numpy
from voxlint.voxels.fields import SAMPLE, SMALL, Doubt, Field, Held, Moved, Run, in_any_channel, mesh, slices
from voxlint.voxels.mapped import BLOCKS, Effort, MapFailed, Mapped, learnt, minds_objects
from voxlint.voxels.smoothed import Smoothed, kernels_of
from voxlint.voxels.treatment import Treatment, treatment

MOST_WHOLE = 1 << 28  # voxels that a real step is ever given
MOST_CHANGES = 100  # of one image
_LINEAR = ("linear", "bilinear", "trilinear")


def size_of(value: Value) -> tuple[int, ...]:
    return (*map(typical, value.spatial), 1, 1)[:3]


def canonical(array: np.ndarray, channel: int | None) -> np.ndarray:
    """A view with channels first and three spatial axes."""
    array = array[None] if channel is None else np.moveaxis(array, channel, 0)
    return array[(..., *[None] * (4 - array.ndim))]


def laid_out(array: np.ndarray, value: Value) -> np.ndarray:
    """A canonical array with the axes of ``value`` again."""
    array = array.reshape(array.shape[: 1 + len(value.spatial)])
    return array[0] if value.channel is None else np.moveaxis(array, 0, value.channel)


class Flow:
    """The fields of one case."""

    def __init__(self, context: Context, effort: Effort = Effort.SAMPLE) -> None:
        assert context.voxels is not None
        self._context, self._voxels, self._effort = context, context.voxels, effort
        self._known = cast("dict[Hashable, tuple[Value, Field | None]]", {} if effort else context.voxels.fields)
        self._depth = 0

    def field(self, state: State, key: Hashable) -> Field | None:
        """The field of a key in one state; ``None`` where its values cannot be told."""
        value = state.values.get(key, UNKNOWN)
        if not value.is_image or len(value.spatial) > 3 or 0 in size_of(value) or self._depth > MOST_CHANGES:
            return None
        while state.previous and state.previous.values.get(key) is value and not self._may_have_changed(state, key):
            state = state.previous
        name = (id(value), state.step)
        if name not in self._known:
            self._depth += 1
            try:
                self._known[name] = value, self._made(state, key, value)
            except MapFailed:
                self._known[name] = value, None
            finally:
                self._depth -= 1
        return self._known[name][1]

    def _may_have_changed(self, state: State, key: Hashable) -> bool:
        """Whether user code read the key. It may leave a stand-in alone, and act on values of the real image."""
        if state.step is None or key not in state.reads:
            return False
        step = self._context.plan.steps[state.step]
        return step.rule is None and not self._context.is_random(step)

    def _changes(self, state: State, key: Hashable) -> bool:
        """Whether the step changes the image's sorted sample, to which all classes of the file are added.

        Raises ``MapFailed`` where the size of its output hangs on the values.
        """
        value = state.values[key]
        found = self._step_on(state, key, key)
        if found is None:
            return False
        inputs, run = found
        summary = self._voxels.summary(value.source)
        columns = [np.sort(each.sample)[:, np.arange(SAMPLE) * each.sample.shape[1] // SAMPLE] for each in inputs]
        low, high = inputs[0].bounds[0]
        classes = [each for each in (summary and summary.counts) or () if low <= each <= high]
        columns[0][0, SAMPLE - len(classes) :] = classes
        given = [each.reshape(-1, *BLOCKS[len(value.spatial)]) for each in columns]
        try:
            made = run(given)
        except MapFailed:
            return False
        if made.shape != given[0].shape:
            raise MapFailed
        return not np.array_equal(made, given[0], equal_nan=True)

    def _made(self, state: State, key: Hashable, value: Value) -> Field | None:
        """The field of a value that this state's step has loaded, made or may have changed."""
        before = state.previous
        if before is None or state.step is None:
            return self._stored(value)
        kin = [name for name in (key, *state.reads) if before.values.get(name, UNKNOWN).source is value.source]
        if not kin:
            return self._stored(value)
        parent = self.field(before, kin[0])
        if parent is None:
            return None
        if before.values[kin[0]] is value and kin[0] == key:
            return self._computed(state, key, key, False) if self._changes(state, key) else parent
        return self._derived(state, key, kin[0], parent)

    def _derived(self, state: State, key: Hashable, parent_key: Hashable, parent: Field) -> Field | None:
        """The field that a step makes of ``parent``. It leaves a draw out, moves the voxels or computes them."""
        assert state.previous is not None and state.step is not None
        step, old, value = self._context.plan.steps[state.step], state.previous.values[parent_key], state.values[key]
        ops = _added(old, value)
        by_rule = self._context.basis(step) == "rule" or key not in state.writes
        if key in state.writes and self._context.is_random(step):
            if not by_rule:
                return None
            if (step.spatial or not step.within or step.chance < 1) and value.lead == old.lead:
                return Field(parent, step.index, Doubt.DRAWN)
        moves = (size_of(old), old.grid.place, old.grid.warps) != (size_of(value), value.grid.place, value.grid.warps)
        if by_rule and (step.spatial or moves or old.pending):
            moved = self._moved(state, key, parent, old, ops)
            rough = moved and (moved.doubt & ~parent.doubt & Doubt.ROUGH) and not self._is_lazy(step, key, old)
            return self._computed(state, key, parent_key, True) if rough and self._effort else moved
        same = (old.dtype, old.usual_channels) == (value.dtype, value.usual_channels)
        if by_rule and same and (not ops or step.has(Trait.CONVERTS)):
            return parent
        field = self._computed(state, key, parent_key, moves)
        if field is not None and step.within:
            field.doubt |= Doubt.DRAWN
        return field

    def _is_lazy(self, step: PlanStep, key: Hashable, old: Value) -> bool:
        """Whether the step's move waits. The trail holds the last lazy step's values applied, and its visit pending."""
        return bool(old.pending or self._context.visits[step.index].values.get(key, UNKNOWN).pending)

    def _stored(self, value: Value) -> Field | None:
        source = value.source
        assert source is not None
        array, summary = self._voxels.array(source), self._voxels.summary(source)
        if array is None or summary is None or origin_of(value.shape) or value.grid.place is None:
            return None
        if array.dtype.kind not in "biuf" or value.dtype == "bfloat16":
            return None
        stated = source.header.channel_dim
        axes = [None] if array.ndim == len(source.size) else [(stated or 0) % array.ndim, array.ndim - 1, 0]
        fits = [a for a in axes if a is None or array.shape[:a] + array.shape[a + 1 :] == source.size]
        if not fits or len(source.size) > 3:
            return None
        stored = canonical(array, fits[0])
        if len(stored) != value.usual_channels:
            return None
        stored = _in_planes(stored)
        field = Held(lambda _: stored, value.dtype, source.step)
        if len(stored) == 1:
            field.bounds = np.array([summary[:2]]).astype(value.dtype)
        if value.grid.place == maps.IDENTITY:
            return field
        return Moved(field, source.step, size_of(value), value.grid.place)

    def _moved(self, state: State, key: Hashable, parent: Field, old: Value, ops: Sequence[Operation]) -> Field | None:
        assert state.step is not None
        step, value = self._context.plan.steps[state.step], state.values[key]
        if parent.size != size_of(old):  # a random crop was left out
            return parent
        move, index = _move(old, value), step.index
        if move is None or old.usual_channels != value.usual_channels:
            return None
        blend, fill = _blend_among(ops), _fill_among(ops)
        lazy, acts = self._is_lazy(step, key, old), key in state.writes and step.spatial
        exact = old.grid.warps == value.grid.warps and (not acts or _is_plain(step, key, lazy))
        if acts and not lazy and step.resampler == "interpolate" and step.argument("mode", key) == "nearest":
            move = maps.compose(move, maps.translation([-0.4999] * 3))  # torch rounds down from each voxel's corner
        if old.pending and isinstance(parent, Moved):  # all lazy moves are made at once
            move, fill = maps.compose(parent.move, move), parent.fill if fill is None else fill
            exact = exact and not parent.doubt & Doubt.ROUGH
            parent, index = parent.given, index if acts or parent.step is None else parent.step
        moved = Moved(parent, index, size_of(value), move, blend is not None, fill)
        repeats_border = fill is None and (step.resampler or lazy or not moved.pads)
        plain_border = repeats_border or (fill == 0 and not lazy)
        is_linear = blend is None or blend.mode in _LINEAR
        if not (exact and plain_border and is_linear) or (lazy and self._overrides_more_than_mode(state, key)):
            moved.doubt |= Doubt.ROUGH
        return moved

    def _overrides_more_than_mode(self, state: State, key: Hashable) -> bool:
        overrides = getattr(self._context.plan.transform, "overrides", None) or {}
        return bool(set(overrides.get(key) or overrides) - {"mode", *state.values})

    def _step_on(self, state: State, key: Hashable, parent_key: Hashable) -> tuple[list[Field], Run] | None:
        """The images that the step reads to make the key, and the real step."""
        assert state.previous is not None and state.step is not None
        step, given, value = self._context.plan.steps[state.step], state.previous.values, state.values[key]
        if (step.rule and not step.rule.name) or state.patches != state.previous.patches or value.dtype == "bfloat16":
            return None
        alone = key in step.keys and (step.rule is not None or acts_on_own_keys(step))
        alone = alone and not any(isinstance(op, Mix) for op in _added(given[parent_key], value))
        others = [name for name in state.reads if not (alone and name in step.keys)]
        names = [name for name in dict.fromkeys([parent_key, *others]) if given.get(name, UNKNOWN).is_image]
        inputs = [field for name in names if (field := self.field(state.previous, name))]
        if len(inputs) < len(names):
            return None
        values = {name: given[name] for name in (parent_key, *others) if name in given} if alone else given
        return inputs, self._runner(step, values, names, key, value, alone)

    def _computed(self, state: State, key: Hashable, parent_key: Hashable, moves: bool) -> Field | None:
        """The field of a key, found by running the real step."""
        assert state.previous is not None and state.step is not None
        step, old, value = self._context.plan.steps[state.step], state.previous.values[parent_key], state.values[key]
        found = self._step_on(state, key, parent_key)
        if found is None:
            return None
        inputs, run = found
        if moves and inputs[0].size != size_of(old):
            return None
        largest = max(prod(size) for size in (size_of(value), *(field.size for field in inputs)))
        if largest > SMALL and not moves and all(field.size == inputs[0].size for field in inputs):
            if step.has(Trait.MAPS_VALUES) or step.has(Trait.CONVERTS):
                return Mapped(inputs, step.index, run)
            if _tidies(step):
                return _around_objects(inputs[0], step.index, run, value.dtype)
            may_mind = len(inputs) == 1 and (step.rule is None or _outlines(step, _added(old, value)))
            is_plain = not may_mind or not minds_objects(run, inputs[0], len(old.spatial))
            if is_plain and (mapped := learnt(inputs, step.index, run, len(value.spatial), self._effort)):
                return mapped
            if self._effort is Effort.STATISTICS and (kernels := self._kernels(step, key, run, old)):
                return Smoothed(inputs[0], step.index, kernels)
        if largest <= (MOST_WHOLE if self._effort else SMALL):
            held = on_whole(inputs, step.index, run, value.dtype, moves)
            held.tidies, held.run = _tidies(step), None if _tidies(step) else run
            return held
        return self._nearly(step, key, inputs, run, old, value)

    def _kernels(self, step: PlanStep, key: Hashable, run: Run, old: Value) -> list[np.ndarray] | None:
        memo, form = self._context.cache.steps[step.index], (old.usual_channels, len(old.spatial))
        if step.facts.intensity.on_labels == "smooths" and ("kernels", key, form) not in memo:
            memo["kernels", key, form] = kernels_of(run, *form)
        return memo.get(("kernels", key, form))

    def _nearly(
        self, step: PlanStep, key: Hashable, inputs: Sequence[Field], run: Run, old: Value, value: Value
    ) -> Field | None:
        """A rough field for a step that only moves or averages values, and so leaves the figures as they are."""
        parent, memo, block = inputs[0], self._context.cache.steps[step.index], BLOCKS[len(old.spatial)]
        name = ("treatment", key, old.dtype, old.usual_channels, block)
        if name not in memo:

            def beside_blanks(arrays: Sequence[np.ndarray]) -> np.ndarray:
                return run([*arrays, *(np.zeros((len(each.sample), *block), each.sample.dtype) for each in inputs[1:])])

            memo[name] = treatment(beside_blanks, (old.usual_channels, *block), parent.sample.dtype)
        if memo[name] is Treatment.OTHER or old.grid.warps != value.grid.warps or old.grid.draws != value.grid.draws:
            return None
        if old.grid.placement == value.grid.placement:
            return Field(parent, step.index, Doubt.ROUGH)
        move = _move(old, value)
        if move is None or parent.size != size_of(old):
            return None
        copies = memo[name] is Treatment.COPIES
        moved = Moved(parent, step.index, size_of(value), move, not copies, 0 if copies else None)
        if not copies or moved.resamples or moved.crops or moved.pads:  # more than a change of axes
            moved.doubt |= Doubt.ROUGH
        return moved

    def _runner(
        self,
        step: PlanStep,
        given: dict[Hashable, Value],
        names: list[Hashable],
        key: Hashable,
        made: Value,
        alone: bool,
    ) -> Run:
        """The real step as a function of arrays. They may be thinned, so paths and ids are replaced by aliases."""
        memo = self._context.cache.steps[step.index]
        if ("on voxels", alone) not in memo:
            transform = copy(step.transform) if alone else step.transform
            if alone:
                transform.allow_missing_keys = True
            memo["on voxels", alone] = Callee(transform, None if step.rule else step.index)
        callee, identifying = memo["on voxels", alone], identifying_keys(self._context, given)

        def directly(painted: dict[Hashable, np.ndarray]) -> object:
            """Call one of MONAI's steps on values. It has no state, and needs none of the metadata that slows it."""
            if "copy" not in memo:
                memo["copy"] = runnable_copy(callee.transform)
            with theirs_suppressed(), quiet(), user_call("monai"), torch._C.DisableTorchFunctionSubclass():
                return memo["copy"]({name: torch.from_numpy(np.array(each)) for name, each in painted.items()})
            return None

        def staged(painted: dict[Hashable, np.ndarray]) -> object:
            shapes = {name: painted[name].shape if name in painted else _token(v) for name, v in given.items()}
            stage = Stage(callee, given, shapes, (0, None), identifying)
            return stage.run(paint=lambda name, *rest: painted[name] if name in painted else marker(name, *rest)).item

        needs_meta = step.spatial or step.has(Trait.CONVERTS) or _tidies(step)
        is_plain = step.rule and alone and not (step.random or needs_meta)
        call = directly if is_plain and len(given) == len(names) else staged

        def run(arrays: Sequence[np.ndarray]) -> np.ndarray:
            item = call({name: laid_out(array, given[name]) for name, array in zip(names, arrays)})
            if not isinstance(item, Mapping) or not array_kind(item.get(key)) or item[key].ndim != len(made.shape):
                raise MapFailed
            output = as_numpy(item[key])
            if output.dtype.kind not in "biuf" or not output.size:
                raise MapFailed
            return canonical(output, made.channel)

        return run


def on_whole(inputs: Sequence[Field], step: int | None, run: Run, dtype: str, moves: bool = False) -> Held:
    doubt = Doubt.NONE
    for field in inputs:
        doubt |= field.doubt
    made: list[tuple[list[np.ndarray], np.ndarray]] = []

    def output(lean: int) -> np.ndarray:
        given = [field.whole(lean) for field in inputs]
        if made and all(map(_alike, given, made[0][0])):
            return made[0][1]
        made.append((given, run(given)))
        return made[-1][1]

    held = Held(output, dtype, step, inputs[0], doubt)
    held.combined, held.rearranged = len(inputs), moves or held.size != inputs[0].size
    return held


def _in_planes(array: np.ndarray) -> np.ndarray:
    """The array with each channel in one piece. NumPy is slow on interleaved ones, as those of a colour picture."""
    order = sorted(range(4), key=lambda axis: -abs(array.strides[axis]) if array.shape[axis] > 1 else -inf)
    if order[-1] != 0:
        return array
    order = [0, *order[:-1]]
    return np.stack(list(array.transpose(order))).transpose(np.argsort(order))


def _tidies(step: PlanStep) -> bool:
    """Whether it removes objects of a label, or fills their holes."""
    return step.facts.relabelling.result == "same" and step.facts.relabelling.selected is None


def _outlines(step: PlanStep, ops: Sequence[Operation]) -> bool:
    """Whether it is a step on labels that may go by their shapes, as one that draws contours does."""
    effect = step.facts.relabelling
    return any(isinstance(op, Relabel) for op in ops) and effect.result in ("unknown", "binary") and not effect.selected


def _around_objects(label: Field, step: int, run: Run, dtype: str) -> Field | None:
    """The field of a step that tidies a label, which is run only on the box that holds all but the background."""
    if prod(label.size) > MOST_WHOLE:
        return None

    def output(lean: int) -> np.ndarray:
        found = label.everywhere if label.bounds.min() < 0 else label.region(in_any_channel, lean)
        box = [(max(start - 1, 0), min(max(start, end) + 1, n)) for (start, end), n in zip(found, label.size)]
        made = run([label.at(mesh(box), lean)])
        array = np.zeros((len(made), *label.size), made.dtype)
        array[slices(box)] = made
        return array

    held = Held(output, dtype, step, label, label.doubt)
    held.tidies = True
    return held


def _move(old: Value, new: Value) -> maps.Affine | None:
    """The map from the new indices to the old."""
    back = old.grid.place and maps.inverse(old.grid.place)
    move = back and new.grid.place and maps.compose(back, new.grid.place)
    return move if move and maps.inverse(move) else None


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether they differ by rounding errors only, of which none lies on a plane of zeros."""
    if first.dtype.kind != "f" or first.size <= SMALL:
        return np.array_equal(first, second)
    is_near = np.abs(first - second).max() <= 1e-6 * np.abs(first).max()
    planes = ((0, 1, 2), (0, 1, 3), (0, 2, 3))
    return is_near and all((first.any(p) == second.any(p)).all() for p in planes)


def _token(value: Value) -> tuple[int, ...]:
    """The shape of an array that the step is given and does not read."""
    shape = value.usual_shape
    return tuple(n if axis == value.channel else min(n, 4) for axis, n in enumerate(shape)) if value.is_image else shape


def _added(old: Value, new: Value) -> list[Operation]:
    ops, history = [], new.history
    while history is not old.history and history.op is not None and history.parent is not None:
        ops.append(history.op)
        history = history.parent
    return ops


def _blend_among(ops: Sequence[Operation]) -> Blend | None:
    """The interpolation of a move, if it has one."""
    return next((op for op in ops if isinstance(op, Blend) and op.why != "padding"), None)


def _fill_among(ops: Sequence[Operation]) -> float | None:
    """The value of the voxels that a move adds, if it adds any."""
    for op in ops:
        if isinstance(op, Fill):
            return op.value if isinstance(op.value, int | float) else 0
    return None


def _is_plain(step: PlanStep, key: Hashable, lazy: bool) -> bool:
    """Whether MONAI samples where the trace says, and repeats the border."""
    if step.resampler is None:
        return True
    repeats = lazy or step.argument("padding_mode", key) == "border"
    return step.has(Trait.RESPACES) and repeats and not step.argument("align_corners", key)
