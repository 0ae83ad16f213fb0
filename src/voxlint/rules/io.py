"""Loading files, and steps that leave the data as it is."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import takewhile
from math import isfinite
from os import fspath
from typing import Any

from monai.data import get_track_meta
from monai.transforms import LoadImage

from voxlint.engine.context import Context
from voxlint.engine.intake import from_header
from voxlint.engine.plan import MONAI_VERSION, PlanStep
from voxlint.engine.registry import rule
from voxlint.engine.traits import Trait
from voxlint.engine.wrappers import ARRAY_KEY
from voxlint.model.affine import determinant, to_matrix
from voxlint.model.case import Input
from voxlint.model.event import Raises, Unsupported
from voxlint.model.header import Header, Unreadable
from voxlint.model.history import (
    Cast,
)
from voxlint.model.observations import BadFile, StepRaises, WrongObject, file_fault
from voxlint.model.size import mapped
from voxlint.model.spec import Spec, dtype_name
from voxlint.model.value import UNKNOWN, UNSTATED, WIDENED, Value, literal
from voxlint.readers import FileReader, NotChecked
from voxlint.rules.axes import channel_first
from voxlint.runtime.reach import parts


@rule("LoadImage", Trait.LOADS, resizes=True)
def load(loader: LoadImage, context: Context) -> None:
    if context.step.on_arrays and not loader.image_only and _is_header_transformed(context):
        raise Raises(WrongObject("header"), "an error about a 'dict', in a later step")
    is_mapped = context.plan.arrays and isinstance(context.values[ARRAY_KEY].literal, list | tuple)
    if is_mapped or (context.step.on_arrays and not loader.image_only):
        raise Unsupported  # it gives a pair, or a container maps it over the files
    for _, key in context.present():
        held, meta = context.read(key), UNKNOWN
        context.write(key, UNKNOWN)
        try:
            if held.is_file:
                context.values[key], meta = _loaded(context, loader, key, held.literal)
            elif held.kind != "unknown":
                what = f"a value of type {type(held.literal).__name__}"
                if held.is_array:
                    what = "an array that is already loaded"
                elif isinstance(held.literal, float) and held.literal != held.literal:
                    what = "NaN, as pandas gives for an empty cell,"
                raise Raises(StepRaises(holds=what), "TypeError: expected str, bytes or os.PathLike object")
        except Raises as failure:
            context.fail(failure, key)
        except NotChecked as skipped:
            context.give_up(file_fault(skipped, skipped=True), key)
        except Unreadable as error:
            context.note(file_fault(error), "error", key)
        if not loader.image_only:
            name = _meta_key(context.step, key)
            if name in context.values and not context.step.option("overwriting"):
                context.fail(Raises(StepRaises(), f"KeyError: Metadata with key {name} already exists", name))
            context.write(name, meta)


def _is_header_transformed(context: Context) -> bool:
    """Whether a later step would be applied to the header too. Containers map over pairs, and few steps take one."""
    later = [step for step in context.plan.steps[context.index + 1 :] if step.keys == context.step.keys]
    maps = all(getattr(part, "map_items", True) for part in parts(context.plan.transform))
    working = (step for step in takewhile(lambda step: step.rule, later) if not step.has(Trait.CONVERTS))
    return maps and any(step.chance and step.rule and step.rule.apply not in (observe, annotate) for step in working)


def _meta_key(step: PlanStep, key: Hashable) -> Hashable:
    return step.argument("meta_keys", key) or f"{key}_{step.argument('meta_key_postfix', key)}"


def _loaded(context: Context, loader: LoadImage, key: Hashable, given: Any) -> tuple[Value, Value]:
    reader: FileReader | None
    reader, dtype = context.remembered(
        "reader", lambda: (FileReader(loader), loader.dtype and dtype_name(loader.dtype))
    )
    files: tuple[str, ...]
    several = isinstance(given, list | tuple)
    if isinstance(given[0] if several else given, Spec):
        header, reader = _spec_header(given if several else [given]), None
        files = ()
    else:
        files = tuple(map(fspath, given)) if several else (fspath(given),)
        context.inputs[key] = Input(files, None)
        header = reader.header(given, context.voxels is not None)
        if 0 in header.shape:
            raise Unreadable(files[0], "holds no voxels, since one of its axes has length 0")
        if not abs(determinant(header.affine)) > 1e-30 or not isfinite(sum(header.affine)):
            cause = "has a singular or NaN affine"
            context.note(BadFile(files[0], cause, cause), "warning", key)
    read_as = dtype or header.dtype
    value = from_header(context, key, header, context.index, given, reader, WIDENED.get(read_as, read_as))
    context.inputs[key] = Input(files, header, context.voxels.summary(value.source) if context.voxels else None)
    if dtype and dtype != header.dtype and dtype[0] != "f":
        value = value.after(Cast(context.index, key, header.dtype, dtype))
    if loader.ensure_channel_first:
        forgotten = MONAI_VERSION < (1, 6) and not get_track_meta()
        value = channel_first(context, key, value._replace(kind="tensor") if forgotten else value)
    if not get_track_meta():
        value = value._replace(
            kind="tensor", grid=value.grid.without_affine(context.index), original_channel_dim=UNSTATED
        )
    if loader.image_only:
        return value, UNKNOWN
    return value, literal(reader.meta(given) if reader else {"affine": to_matrix(header.affine), "filename_or_obj": ""})


def _spec_header(specs: Sequence[Spec]) -> Header:
    header = specs[0].header()
    if any((other.shape, other.affine) != (header.shape, header.affine) for other in map(Spec.header, specs[1:])):
        raise Raises(StepRaises(), "RuntimeError: affine and spatial_shape of all images should be the same")
    if len(specs) == 1:
        return header
    if header.channel_dim is None:
        return header._replace(shape=(len(specs), *header.shape), channel_dim=0)
    shape = list(header.shape)
    shape[header.channel_dim] = mapped(shape[header.channel_dim], len(specs).__mul__)
    return header._replace(shape=tuple(shape))


@rule("SaveImage WriteFileMappingd")
def save(transform: object, context: Context) -> None:
    """Read the keys of a step that writes files, which is never run."""
    for _, key in context.present():
        if context.read(key).is_file:
            context.read_array(key)


@rule("SaveClassificationd")
def save_class(transform: object, context: Context) -> None:
    save(transform, context)
    for _, key in context.present():
        if context.step.argument("meta_keys", key) or context.step.argument("meta_key_postfix", key):
            context.read(_meta_key(context.step, key), "meta_keys")


@rule("Identity DataStats SimulateDelay ToCupy")
def observe(transform: object, context: Context) -> None:
    for _, key in context.present():
        context.read(key)


@rule("ApplyPending", Trait.APPLIES_PENDING)
@rule("Mark RandMark RangePush RandRangePush RangePop RandRangePop")
def annotate(transform: object, context: Context) -> None:
    """Do nothing: these steps are markers, for a lazy container or for the NVTX profiler."""
