"""Learns dtypes, channels and errors from MONAI itself, by running a step once on tiny stand-ins."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from copy import copy
from itertools import product
from math import prod
from os import PathLike
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from monai.data import get_track_meta
from monai.transforms import MapTransform

from voxlint.engine.context import Context
from voxlint.engine.intake import from_object
from voxlint.engine.stage import MARK, Outcome, Shapes, Stage, StagedMap, bands, marker
from voxlint.engine.wrappers import OverOneKey
from voxlint.model.event import Raises, Unsupported
from voxlint.model.history import (
    Cast,
    IntensityMap,
    Operation,
    Relabel,
)
from voxlint.model.layout import Leaf
from voxlint.model.observations import NotLoaded, SizeMismatch, StepRaises
from voxlint.model.size import JOINED, UNSURE, VOXELS, Span, highest, origin_of, span, typical
from voxlint.model.spec import Spec, dtype_name
from voxlint.model.value import ANY, UNKNOWN, UNSTATED, Kind, Value, literal
from voxlint.runtime import answers
from voxlint.runtime.errors import error_text
from voxlint.runtime.structure import array_kind, leaves

SMALL = 10  # longer axes shrink to about this
MAX_FULL_SIZE = 40_000_000

Values = Mapping[Hashable, Value]


class Behaviour(NamedTuple):
    """What the dry run must know of a class of transforms beforehand."""

    kind: Literal["intensity", "relabel", "convert"]
    creates: bool = False  # it may add keys
    counts: bool = False  # the length of its outputs hangs on voxel values
    full_size: bool = False  # its arguments fit one size only
    per_channel: bool = False  # the number of channels that it gives follows the number that it is given
    needs_channel: bool = False  # it takes the first axis for channels
    combines: bool = False  # its keys must have one size


class _DryResult(NamedTuple):
    key: Hashable
    parent: Hashable  # the input that it was made from
    held: Any = None  # where it is not an array on its parent's grid
    kind: Kind | None = None
    dtype: str = ""
    keeps_meta: bool = False
    channels: int | None = None  # its first axis, where that is new or changed
    added_axes: int = 0

    @property
    def types(self) -> Hashable:
        return self.kind, self.dtype, self.keeps_meta, self.channels, self.added_axes


class _DryRun(NamedTuple):
    outputs: tuple[_DryResult, ...] = ()
    unfired: tuple[_DryResult, ...] | None = None  # where not firing gives other types
    error: str | None = None
    culprits: tuple[Hashable, ...] = ()
    shapes: Mapping[Hashable, tuple[int, ...]] = {}


def dry_run(context: Context, behaviour: Behaviour, values: Values, sides: Values) -> None:
    """Trace a step as its dry run shows. ``values`` are those of its keys, and ``sides`` others that it reads."""
    given = {**sides, **values}
    known = {key: value for key, value in given.items() if value.kind != "unknown"}
    if len(known) < len(given):
        context.unseen_keys = context.unseen_keys or behaviour.creates
        if behaviour.creates or any(key not in known for key in sides):
            if behaviour.kind == "relabel":
                for key in values:
                    context.write(key, UNKNOWN)
            return
    if known.keys().isdisjoint(values):
        context.writes += values
        return
    shapes = _stand_in_shapes(known, behaviour)
    signature = tuple([_signature(key, value, shapes[key], behaviour) for key, value in known.items()])
    found = context.memo.get(signature)
    if found is None:
        found = context.memo[signature] = _prepare(context, behaviour, known, shapes, signature)
    result, ops = found
    if result.error:
        _report(context, result, known)
        context.unseen_keys = context.unseen_keys or behaviour.creates
        rest = {key: UNKNOWN if key in result.culprits else value for key, value in values.items()}
        if not behaviour.creates and any(key in result.culprits for key in values):
            dry_run(context, behaviour, rest, sides)
        return
    for output in result.outputs:
        context.write(output.key, _value(context, behaviour, output, known[output.parent], ops.get(output.key)))
    if result.unfired is not None:
        unfired = {out.key: _value(context, behaviour, out, known[out.parent], None) for out in result.unfired}
        context.forks.append({**context.values, **unfired})


def _stand_in_shapes(values: Values, behaviour: Behaviour) -> dict[Hashable, tuple[int, ...]]:
    """Small shapes that agree and differ as the real ones do."""
    shapes: dict[Hashable, tuple[int, ...]] = {}
    small: dict[int, int] = {}
    for key, value in values.items():
        shape = _full_shape(value, values)
        if not behaviour.full_size and value.is_image:
            kept = 1 if value.channel == 0 or behaviour.per_channel else 0
            shape = (
                *shape[:kept],
                *[n if n < SMALL else small.setdefault(n, SMALL + len(small)) for n in shape[kept:]],
            )
        shapes[key] = shape
    return shapes


def _full_shape(value: Value, values: Values) -> tuple[int, ...]:
    return tuple([_picked(n, axis, values) if isinstance(n, Span) else n for axis, n in enumerate(value.shape)])


def _picked(size: Span, axis: int, values: Values) -> int:
    """One size from a range: never an empty one, and one that fits the other images unless it is known to differ."""
    sizes = {value.shape[axis] for value in values.values() if value.is_image and axis < len(value.shape)}
    if size.origin & UNSURE and len(sizes) > 1:
        sure = [typical(n) for n in sizes if not origin_of((n,)) & UNSURE]
        wanted = max(sure) if sure else min(max(map(typical, sizes)), *map(highest, sizes))
        if max(size.min, 1) <= wanted <= highest(size):
            return int(wanted)
    # One voxel would broadcast. A joined range keeps it, since only its typical size goes with those of the other axes.
    return int(max(size.typical, min(highest(size), 1 if size.origin & JOINED or not axis else 2)))


def _signature(key: Hashable, value: Value, shape: tuple[int, ...], behaviour: Behaviour) -> Hashable:
    if value.kind == "object":
        is_class = behaviour.kind == "relabel" and isinstance(value.literal, int | np.integer)
        return (key, value.literal if is_class else leaves(value.literal))
    return (key, value.kind, value.dtype, shape, value.channel, isinstance(value.lead, Span))


def _prepare(
    context: Context, behaviour: Behaviour, values: Values, shapes: Shapes, signature: Hashable
) -> tuple[_DryRun, dict[Hashable, Operation]]:
    transform = context.step.transform
    lenient = copy(transform)
    lenient.allow_missing_keys = True
    values = {key: literal("image.nii") if isinstance(value.literal, Spec) else value for key, value in values.items()}
    try:
        shared: Hashable = (_fingerprint(transform), signature, get_track_meta())
    except Unsupported:
        shared = None
    result = answers.TABLES["dry runs"].get(shared) or _learn(lenient, values, shapes)
    if shared is not None and not result.error and result.shapes == shapes:
        answers.remember("dry runs", shared, result)  # for equal transforms in all pipelines
    stage = Stage(lenient, values, result.shapes)
    ops: dict[Hashable, Operation] = {}
    for output in result.outputs:
        parent = values[output.parent]
        if not output.kind or (behaviour.kind == "convert" and parent.dtype == output.dtype):
            continue
        if behaviour.kind == "convert":
            ops[output.key] = Cast(context.index, output.key, parent.dtype, output.dtype)
        elif context.step.chance:
            made = Relabel if behaviour.kind == "relabel" else IntensityMap
            channel = {1: 0, 0: parent.channel, -1: None}[output.added_axes]
            run = StagedMap(stage, output.parent, output.key, channel)
            ops[output.key] = made(
                context.index,
                output.key,
                output.dtype,
                typical(parent.lead or 1),
                run,
                random=context.step.random,
            )
    return result, ops


def _fingerprint(item: object) -> Hashable:
    """A key that transforms share if configured alike. Raises ``Unsupported`` where they hold arrays or user code."""
    if item is None or isinstance(item, str | int | float | torch.dtype | np.dtype | type | torch.device):
        return (type(item), item)
    if isinstance(item, list | tuple):
        return tuple(map(_fingerprint, item))
    if isinstance(item, dict):
        return tuple([(name, _fingerprint(part)) for name, part in item.items() if name not in ("R", "_do_transform")])
    if not (getattr(item, "__module__", "").startswith("monai.") or isinstance(item, OverOneKey)):
        raise Unsupported
    return item if hasattr(item, "__code__") else (type(item), _fingerprint(vars(item)))


def _learn(transform: MapTransform, values: Values, shapes: Shapes) -> _DryRun:
    attempts = [shapes]
    if unknown := [key for key, value in values.items() if isinstance(value.lead, Span) and value.channel == 0]:
        attempts += [{**shapes, **{key: (count, *shapes[key][1:]) for key in unknown}} for count in (3, 4, 2)]
    full = {key: _full_shape(value, values) for key, value in values.items()}
    if full != shapes and all(prod(shape) <= MAX_FULL_SIZE for shape in full.values()):
        attempts.append(full)

    def varied_sides(key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
        return marker(key, value, shape) if key in transform.keys else _varied(key, value, shape)

    # An error is certain only if it does not hang on what the stand-ins hold.
    failures = []
    for paint, tried in product((marker, varied_sides, _varied), attempts):
        stage = Stage(transform, values, tried)
        outcome = stage.run(paint=paint)
        if outcome.error is None:
            break
        failures.append(outcome)
    else:
        return _blame(transform, values, tried, failures[len(attempts) - 1])
    outputs, unfired = _outputs(transform, values, outcome), None
    if 0 < getattr(transform, "prob", 1) < 1:
        unfired = _outputs(transform, values, stage.run(paint=paint, seed=0, fire=False))
        unfired = None if [out.types for out in unfired] == [out.types for out in outputs] else unfired
    return _DryRun(outputs, unfired, shapes=tried)


def _varied(key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    return bands(np.array([[0, 1, 2, 3, 4, 127, 255 if "int8" in value.dtype else 30_000]], np.float32), value, shape)


def _blame(transform: MapTransform, values: Values, shapes: Shapes, outcome: Outcome) -> _DryRun:
    """The keys on which the step fails even alone; all of them where it fails only on their combination."""
    assert outcome.error is not None
    own = [key for key in values if key in transform.keys]

    def fails_alone(key: Hashable) -> bool:
        alone = {name: value for name, value in values.items() if name == key or name not in own}
        return Stage(transform, alone, shapes).run().error is not None

    culprits = [key for key in own if fails_alone(key)] if len(own) > 1 else own
    return _DryRun(error=error_text(outcome.error), culprits=tuple(culprits or own))


def _outputs(transform: MapTransform, values: Values, outcome: Outcome) -> tuple[_DryResult, ...]:
    if not isinstance(outcome.output, Mapping):
        raise Unsupported
    outputs = []
    own = [key for key in transform.keys if key in values]
    for key, held in outcome.output.items():
        if key in values and key not in own:
            continue
        kind, candidates = array_kind(held), [key] if key in own else [*own, *values]
        for parent in candidates:
            before = outcome.inputs[parent].shape if values[parent].is_array else None
            if kind and before is not None and (layout := _on_grid(tuple(before), tuple(held.shape), values[parent])):
                keeps_meta = MARK in getattr(held, "meta", ())
                outputs.append(_DryResult(key, parent, None, kind, dtype_name(held.dtype), keeps_meta, *layout))
                break
        else:
            outputs.append(_DryResult(key, candidates[0], held))
    return tuple(outputs)


def _on_grid(before: tuple[int, ...], after: tuple[int, ...], parent: Value) -> tuple[int | None, int] | None:
    if after == before:
        return None, 0
    if after[1:] == before[1:] and before and (parent.is_image or len(before) == 1):
        return after[0], 0
    if parent.is_image and after[1:] == before:
        return after[0], 1
    return (None, -1) if parent.is_image and after == before[1:] else None


def _value(context: Context, behaviour: Behaviour, output: _DryResult, parent: Value, op: Operation | None) -> Value:
    if not output.kind:
        return _off_grid_value(context, behaviour, output, parent)
    if behaviour.kind == "intensity" and output.channels is not None and output.channels >= SMALL:
        raise Unsupported  # it was broadcast along another key's axis, which the stand-in has shrunk
    value = parent.transformed(
        parent.grid, output.dtype, parent.history.then(op) if op else parent.history, output.kind
    )
    if parent.kind == "meta" and not output.keeps_meta:
        value = value._replace(
            grid=value.grid.without_affine(context.index),
            original_channel_dim=ANY if parent.original_channel_dim == ANY else UNSTATED,
        )
    axes = list(range(len(parent.shape))) if output.added_axes else []
    if output.added_axes > 0:
        value = value.rearranged([None, *axes], 0, context.index)
    elif output.added_axes < 0:
        value = value.rearranged(axes[1:], None, context.index)
    if behaviour.per_channel and isinstance(parent.lead, Span):
        usual = output.channels or parent.lead.typical
        value = value._replace(lead=span(0, None, parent.lead.origin | UNSURE, context.index, parent.lead, usual))
    elif output.channels is not None:
        value = value._replace(lead=output.channels)
    return value


def _off_grid_value(context: Context, behaviour: Behaviour, output: _DryResult, parent: Value) -> Value:
    """The value of an output that is no array on its input's grid, such as a number, a list or a table."""
    if parent.kind == "object" and type(output.held) is type(parent.literal) and output.key == output.parent:
        return parent if isinstance(parent.literal, str | PathLike | int | float | Spec) else literal(output.held)
    if isinstance(parent.literal, Spec):
        return parent
    made = from_object(context, output.key, output.held, context.index)
    if behaviour.counts:
        return _counted(context, output, made)
    if made.is_image and parent.is_image:
        raise Unsupported  # on another grid than its input, as after broadcasting
    if made.source is not None:
        return made._replace(source=made.source._replace(given=parent.literal))
    return made._replace(dtype="stand-in") if parent.is_image and not isinstance(output.held, dict) else made


def _counted(context: Context, output: _DryResult, made: Value) -> Value:
    if isinstance(made.literal, list):
        length = span(0, None, VOXELS, context.index, output.key, len(made.literal) or 1)
        return made._replace(batched=(Leaf((), "list", "list", (length,)),))
    if not made.is_array or made.lead is None:
        return UNKNOWN
    return made._replace(lead=span(0, None, VOXELS, context.index, output.key, typical(made.lead)), source=None)


def _report(context: Context, result: _DryRun, values: Values) -> None:
    assert result.error is not None
    paths = [key for key in result.culprits if values[key].is_file]
    sizes = {key: value for key, value in values.items() if value.is_image}
    if paths:
        context.fail(Raises(NotLoaded(), result.error), *paths)
    elif context.scope.no_sample and any(origin_of(values[key].shape) for key in result.culprits):
        context.give_up(f"on a guess at its input it raised {result.error}", *result.culprits)
    elif len({value.grid.size for value in sizes.values()}) > 1 and ("size" in result.error or "shape" in result.error):
        shapes = tuple(value.shape for value in sizes.values())
        context.fail(Raises(SizeMismatch(shapes), result.error, *sizes), *result.culprits)
    else:
        context.fail(Raises(StepRaises(), result.error), *result.culprits)
