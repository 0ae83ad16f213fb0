"""Runs a real step on arrays of voxels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from copy import copy

import numpy as np
import torch

from voxlint.engine.context import Context
from voxlint.engine.plan import PlanStep
from voxlint.engine.stage import Callee, Stage, marker
from voxlint.engine.traits import Trait
from voxlint.model.value import Value
from voxlint.probe.apply import identifying_keys
from voxlint.runtime.calls import user_call
from voxlint.runtime.copies import runnable_copy
from voxlint.runtime.errors import theirs_suppressed
from voxlint.runtime.quiet import quiet
from voxlint.runtime.structure import array_kind, as_numpy
from voxlint.voxels.fields import Run
from voxlint.voxels.layout import canonical, laid_out
from voxlint.voxels.mapped import MapFailed


def runner(
    context: Context,
    step: PlanStep,
    given: dict[Hashable, Value],
    names: list[Hashable],
    key: Hashable,
    made: Value,
    alone: bool,
) -> Run:
    """The real step as a function of arrays. They may be thinned, so paths and ids are replaced by aliases."""
    memo = context.cache.steps[step.index]
    if ("on voxels", alone) not in memo:
        transform = copy(step.transform) if alone else step.transform
        if alone:
            transform.allow_missing_keys = True
        memo["on voxels", alone] = Callee(transform, None if step.rule else step.index)
    callee, identifying = memo["on voxels", alone], identifying_keys(context, given)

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

    needs_meta = step.spatial or step.has(Trait.CONVERTS) or tidies(step)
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


def tidies(step: PlanStep) -> bool:
    """Whether it removes objects of a label, or fills their holes."""
    return step.facts.relabelling.result == "same" and step.facts.relabelling.selected is None


def _token(value: Value) -> tuple[int, ...]:
    """The shape of an array that the step is given and does not read."""
    shape = value.usual_shape
    return tuple(n if axis == value.channel else min(n, 4) for axis, n in enumerate(shape)) if value.is_image else shape
