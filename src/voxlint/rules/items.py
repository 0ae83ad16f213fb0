"""Copying, joining, dropping and unpacking the entries of the dictionary."""

from __future__ import annotations

from collections.abc import Hashable
from copy import deepcopy
from functools import reduce
from itertools import cycle

import numpy as np
import torch
from monai.transforms import ConcatItemsd, CopyItemsd, DeleteItemsd, FlattenSubKeysd, FromMetaTensord

from voxlint.engine.context import Context
from voxlint.engine.intake import from_object
from voxlint.engine.plan import PlanStep
from voxlint.engine.registry import rule
from voxlint.engine.traits import Facts, Trait
from voxlint.model.affine import from_matrix, to_matrix
from voxlint.model.event import Raises, Unsupported
from voxlint.model.history import (
    Mix,
)
from voxlint.model.layout import Leaf
from voxlint.model.observations import SizeMismatch, StepRaises
from voxlint.model.size import FILE, UNSURE, combined, origin_of, span, surely_differ
from voxlint.model.spec import dtype_name
from voxlint.model.value import UNKNOWN, UNSTATED, Kind, Value, literal
from voxlint.rules.channels import note_missing_channel
from voxlint.runtime.errors import error_text, require_theirs
from voxlint.runtime.structure import leaves


@rule(
    "CopyItemsd", facts=lambda transform: Facts(copies=tuple(zip(cycle(transform.keys), transform.names))), resizes=True
)
def copy(transform: CopyItemsd, context: Context) -> None:
    for position, key in context.present():
        for name in transform.names[position :: len(transform.keys)]:
            value = context.read(key)
            if name in context.values:
                context.fail(Raises(StepRaises(), f"KeyError: Key {name} already exists in data", name))
            context.write(name, value._replace(copied=True, batched=()) if value.is_array else value)


@rule("SelectItemsd", Trait.SELECTS_KEYS, resizes=True)
def select(transform: object, context: Context) -> None:
    context.values = {key: context.read(key) for _, key in context.present()}


class _HeldItem:
    """Hides an array from a transform that only moves entries about."""

    def __init__(self, value: Value) -> None:
        self.value = value


@rule("DeleteItemsd FlattenSubKeysd", resizes=True)
def rearrange(transform: DeleteItemsd | FlattenSubKeysd, context: Context) -> None:
    """Ask the real transform what becomes of the entries, since these look at keys alone."""
    named = {str(key).split(getattr(transform, "sep", "\0"))[0] for key in transform.keys}
    nested = hasattr(transform, "sub_keys") or named != set(transform.keys)
    data: dict[Hashable, object] = {key: _HeldItem(value) for key, value in context.values.items()}
    if nested:
        parents = [key for key in named if key not in transform.keys or hasattr(transform, "sub_keys")]
        values = {key: context.read(key) for key in parents}
        if any(value.kind == "unknown" for value in values.values()):
            context.unseen_keys = context.unseen_keys or hasattr(transform, "sub_keys")
            return
        data.update({key: deepcopy(value.literal) for key, value in values.items()})
    try:
        result = transform(data)
    except Exception as error:
        require_theirs(error)
        context.fail(Raises(StepRaises(), error_text(error), *named))
        return
    context.values = {key: held.value for key, held in result.items() if isinstance(held, _HeldItem)}
    for key, held in result.items():
        if not isinstance(held, _HeldItem):
            context.write(key, from_object(context, key, held, context.index))


@rule("ConcatItemsd", resizes=True)
def concatenate(transform: ConcatItemsd, context: Context) -> None:
    parts = {key: context.read_array(key) for _, key in context.present()}
    if not parts:
        return
    context.write(transform.name, UNKNOWN)
    if not all(value.is_array for value in parts.values()):
        return
    (first_key, first), *others = parts.items()
    for key, value in others:
        if value.kind != first.kind and (first.kind, value.kind) != ("tensor", "meta"):
            text = "TypeError: All items in data must have the same type"
            return context.fail(Raises(StepRaises(), text, first_key, key))
    if not -len(first.shape) <= transform.dim < len(first.shape):
        raise Unsupported
    axis = transform.dim % len(first.shape)
    for key, value in others:
        mine, theirs = ((*shape[:axis], *shape[axis + 1 :]) for shape in (value.shape, first.shape))
        if mine != theirs or len(value.shape) != len(first.shape):
            text = f"RuntimeError: Sizes of tensors must match except in dimension {axis}"
            failure = Raises(SizeMismatch((value.shape, first.shape)), text, key, first_key)
            if surely_differ(mine, theirs) or len(value.shape) != len(first.shape):
                return context.fail(failure)
            origin = origin_of(mine + theirs)
            if origin & (FILE | UNSURE):
                context.may_fail(origin, failure)
            else:  # two sizes that were decided apart
                return context.fail(failure)
        context.use("concat", key, first_key)
    context.use("concat", first_key, others[0][0] if others else None)
    if axis == 0 and first.channel != 0 and others:
        note_missing_channel(context, first_key, first)
    length = combined(tuple(value.shape[axis] for value in parts.values()), lambda *sizes: sum(sizes))
    base = next((value for value in parts.values() if value.kind == "meta"), first)
    joined = base.shaped((*first.shape[:axis], length, *first.shape[axis + 1 :]))
    if axis != first.channel and others:
        joined = joined._replace(grid=joined.grid._replace(place=None))
    mixed = Mix(context.index, transform.name, tuple((key, value.history) for key, value in parts.items()))
    context.values[transform.name] = joined._replace(
        dtype=_promoted(parts), history=first.history.then(mixed), copied=False
    )
    return None


def _promoted(parts: dict[Hashable, Value]) -> str:
    dtypes = {value.dtype for value in parts.values()}
    if len(dtypes) == 1:
        return dtypes.pop()
    if next(iter(parts.values())).kind == "array":
        return np.result_type(*dtypes).name
    return dtype_name(reduce(torch.promote_types, [getattr(torch, dtype) for dtype in dtypes]))


@rule("FromMetaTensord")
def strip_meta(transform: FromMetaTensord, context: Context) -> None:
    unfired: dict[Hashable, Value] = {}
    for position, key, value in context.arrays():
        if value.kind != "meta":
            raise Unsupported
        meta: dict[str, object] = {"affine": to_matrix(value.grid.affine)}
        if value.original_channel_dim is None or isinstance(value.original_channel_dim, int):
            meta["original_channel_dim"] = (
                float("nan") if value.original_channel_dim is None else value.original_channel_dim
            )
        kind: Kind = "tensor" if transform.as_tensor_output[position] else "array"
        context.write(
            key, value._replace(kind=kind, grid=value.grid.without_affine(context.index), original_channel_dim=UNSTATED)
        )
        context.write(f"{key}_meta_dict", literal(meta))
        usual, *others = _records(context, key)
        context.write(f"{key}_transforms", usual)
        unfired.update({f"{key}_transforms": other for other in others})
    if unfired:
        context.forks.append({**context.values, **unfired})


def _records(context: Context, key: Hashable) -> list[Value]:
    """What the list of a key's applied operations can be, as far as a collate cares."""
    steps = [step for step in context.plan.steps[: context.index] if step.lazy_capable and key in step.keys]
    records: list[dict[str, object]] = []
    if any(step.chance and step.facts.motion.flips_all_axes for step in steps):
        records = [{"axes": None}]
    elif any(0 < step.chance < 1 and step.resampler != "grid" for step in steps):  # a skipped step records less
        records = [{"class": ""}, {}]
    elif drawn := [step.index for step in steps if _record_varies(step)]:
        return [literal([])._replace(batched=(Leaf((), "list", "list", (span(0, None, UNSURE, drawn[0], 0, 2),)),))]
    lists = ([{"extra_info": record}] for record in records)
    return [literal(held)._replace(batched=leaves(held)) for held in lists] or [UNKNOWN]


def _record_varies(step: PlanStep) -> bool:
    motion = step.facts.motion
    return bool(step.within or motion.zooms or (step.resampler == "grid" and motion.planar_angle))


@rule("ToMetaTensord")
def attach_meta(transform: object, context: Context) -> None:
    for _, key, value in context.arrays():
        context.values.pop(f"{key}_transforms", None)
        meta = context.values.pop(f"{key}_meta_dict", UNKNOWN).literal
        if isinstance(meta, dict) and "affine" in meta:
            channel_dim = meta.get("original_channel_dim", UNSTATED)
            grid = value.grid._replace(affine=from_matrix(meta["affine"]), stale=context.index)
            value = value._replace(
                grid=grid,
                original_channel_dim=None if channel_dim != channel_dim or channel_dim == "no_channel" else channel_dim,
            )
        context.write(key, value._replace(kind="meta"))
