"""Turns what a sample holds, and what a reader finds, into abstract values."""

from __future__ import annotations

from collections.abc import Hashable
from math import isnan
from typing import Any

import numpy as np
from monai.data import MetaTensor

from voxlint.engine.context import Context
from voxlint.engine.state import State
from voxlint.model.affine import IDENTITY, Affine, compose, from_matrix, scaling, spacing
from voxlint.model.case import Input
from voxlint.model.grid import OFFSET, RIGID, Grid
from voxlint.model.header import Header
from voxlint.model.size import FILE, Shape, Span, span, typical
from voxlint.model.spec import Spec, dtype_name, spec_of
from voxlint.model.value import ANY, MOST_CHANNELS, SHAPE_ONLY, UNSTATED, Source, Value, guess_channel, literal
from voxlint.runtime.structure import AS_REVERSED, array_kind, is_reversed


def take_in(context: Context) -> State:
    values = {}
    for key, held in context.sample.items():
        if isinstance(held, str):
            values[key] = literal(held)
        elif isinstance(held, Spec) and not _is_loaded(context, key):
            header = held.header()
            if held.spacing is None and header.channel_dim is None and guess_channel(_usual(header.shape)) == 0:
                header = header._replace(channel_dim=0)
            values[key] = from_header(context, key, header, None, held)
            context.inputs[key] = Input((), header)
        else:
            value = values[key] = from_object(context, key, held, None)
            if value.is_image and value.source:
                context.inputs[key] = Input((), value.source.header)
    return State(values)


def _is_loaded(context: Context, key: Hashable) -> bool:
    """Whether a loader reads this key, or a copy of it."""
    names = {key}
    for step in context.plan.steps:
        if names.intersection(step.keys):
            if step.loads:
                return True
            names.update(name for copied, name in step.facts.copies if copied in names)
    return False


def _usual(shape: Shape) -> tuple[int, ...]:
    return tuple(map(typical, shape))


def from_header(
    context: Context,
    key: Hashable,
    header: Header,
    step: int | None,
    given: object,
    reader: object = None,
    dtype: str | None = None,
) -> Value:
    """The ``MetaTensor`` that a reader would give."""
    shape, channel_dim = header.shape, header.channel_dim
    usual = _usual(shape) if header.format == "spec" else shape
    channel = 0 if context.scope.no_sample and header.format == "spec" else _true_channel(header, usual)  # type: ignore[arg-type]
    size = usual if channel is None else usual[:channel] + usual[channel + 1 :]
    if context.scope.any_size and len(size) > 1:
        shape = _generalised(shape, channel)
    source = Source(key, header, size, step, given, reader)  # type: ignore[arg-type]
    grid = Grid(shape[1:], header.affine)
    if header.format == "spec" and (spec := spec_of(given)) and spec.stretch is not RIGID:
        grid = grid._replace(stretch=spec.stretch, uncertainty=OFFSET)
    lead = shape[0] if shape else None
    if context.scope.no_sample and isinstance(lead, Span):
        return Value(
            "meta",
            lead._replace(typical=1, token=hash(key)),
            grid,
            dtype or header.dtype,
            context.cache.history,
            0,
            ANY,
            source,
        )
    return Value("meta", lead, grid, dtype or header.dtype, context.cache.history, channel, channel_dim, source)


def _true_channel(header: Header, shape: tuple[int, ...]) -> int | None:
    """The axis that really holds channels. Readers only guess: a NIfTI's last axis, and none in an array file."""
    channel_dim = header.channel_dim
    if channel_dim is None:
        return guess_channel(shape) if header.format in SHAPE_ONLY else None
    if channel_dim == -1 and len(shape) == 4 and shape[0] <= MOST_CHANNELS and shape[-1] > 2 * MOST_CHANNELS:
        return 0
    return channel_dim % len(shape) if -len(shape) <= channel_dim < len(shape) else None


def _generalised(shape: Shape, channel: int | None) -> Shape:
    """Sizes that follow a file not shown. Keys of one size keep one size."""
    spatial = [axis for axis in range(len(shape)) if axis != channel]
    return tuple(
        size
        if axis == channel or size == 1
        else span(1, None, FILE, 0, (spatial.index(axis), typical(size)), typical(size))
        for axis, size in enumerate(shape)
    )


def affine_of(held: object) -> Affine:
    matrix = held.meta.get("affine") if isinstance(held, MetaTensor) else None  # the property builds a default first
    return from_matrix(matrix) if matrix is not None and np.ndim(matrix) == 2 else IDENTITY


def channel_dim_of(held: object) -> int | str | None:
    channel_dim = held.meta.get("original_channel_dim") if isinstance(held, MetaTensor) else None
    if channel_dim is None:
        return UNSTATED
    return None if channel_dim == "no_channel" or isnan(channel_dim) else int(channel_dim)


def from_object(context: Context, key: Hashable, held: Any, step: int | None) -> Value:
    """Describe a real object: one that the sample holds, or that ``step`` made from nothing that was traced."""
    kind = array_kind(held)
    if kind is None:
        return literal(held)
    believed, channel_dim, shape = affine_of(held), channel_dim_of(held), tuple(held.shape)
    actual = _with_stated_spacing(believed, held)
    channel = None
    if channel_dim != UNSTATED and len(held.meta.get("spatial_shape", shape)) < len(shape):
        channel = guess_channel(shape) or 0
    space = str(held.meta.get("space", "RAS")) if kind == "meta" else "RAS"
    header = Header(shape, dtype_name(held.dtype), actual, channel, "memory", kind == "meta", False, space)
    value = from_header(context, key, header, step, held)
    grid = value.grid if actual is believed else value.grid._replace(affine=believed, stale=step or 0)
    return value._replace(
        kind=kind, grid=grid, original_channel_dim=channel_dim, batched=AS_REVERSED if is_reversed(held) else ()
    )


def _with_stated_spacing(affine: Affine, held: Any) -> Affine:
    """The true affine of a ``MetaTensor`` whose voxel size stands only in its metadata, where MONAI never looks."""
    if affine != IDENTITY or not isinstance(held, MetaTensor) or held.applied_operations:
        return affine
    stated = np.ravel(held.meta.get("spacing", held.meta.get("pixdim", ())))
    stated = stated[1:4] if len(stated) == 8 else stated
    if (
        stated.dtype.kind not in "iuf"
        or not 2 <= len(stated) <= 3
        or np.allclose(stated, spacing(affine)[: len(stated)])
    ):
        return affine
    return compose(affine, scaling(stated.tolist()))
