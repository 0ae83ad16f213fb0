"""The last resort: a copy of the pipeline runs as far as a foreground crop, on the arrays that were already read."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
from monai.transforms import CropForeground, LoadImage
from monai.utils import ensure_tuple

from voxlint.engine.context import Context
from voxlint.engine.plan import flatten
from voxlint.engine.real import can_run, run_pipeline
from voxlint.engine.traits import Trait
from voxlint.engine.wrappers import unwrapped
from voxlint.model.affine import to_matrix
from voxlint.model.value import Source
from voxlint.runtime.copies import only_outputs


class _AlreadyRead:
    """A reader that hands a loader the arrays which were read before."""

    def __init__(self, arrays: Sequence[tuple[Source, np.ndarray | None]]) -> None:
        self._arrays = {_name(source.given): (source, array) for source, array in arrays if array is not None}

    def verify_suffix(self, files: object) -> bool:
        return True

    def read(self, files: object) -> tuple[Source, np.ndarray]:
        return self._arrays[_name(files)]

    def get_data(self, read: tuple[Source, np.ndarray]) -> tuple[np.ndarray, dict[str, object]]:
        header, affine = read[0].header, to_matrix(read[0].header.affine)
        channel = float("nan") if header.channel_dim is None else header.channel_dim
        meta = {"original_channel_dim": channel, "spatial_shape": np.array(read[0].size), "space": header.space}
        return np.array(read[1], header.dtype, order="C"), meta | {"affine": affine, "original_affine": affine.copy()}


def _name(files: object) -> tuple[str, ...]:
    return tuple(os.path.abspath(os.path.expanduser(file)) for file in ensure_tuple(files))


def really_given(context: Context) -> object:
    """The image in which the current step looks for the foreground; ``None`` where it cannot be had."""
    if context.voxels is None or not can_run(context):
        return None
    values = (value for state in context.before.trail() for value in state.values.values())
    sources = {id(value.source): value.source for value in values if value.source and value.source.reader}.values()
    read = [(source, context.voxels.array(source)) for source in sources]
    steps = [step for step in context.plan.steps[: context.index + 1] if not only_outputs(step.original)]
    seen = []

    def stop(img: object) -> None:
        seen.append(img)
        raise StopIteration

    def intercept(pipeline: object, sample: object) -> object:
        copies = flatten(pipeline)
        for step, copy in zip(steps, copies):
            if step.has(Trait.LOADS):
                own = [(source, array) for source, array in read if source.step == step.index]
                unwrapped(copy, LoadImage).readers = [_AlreadyRead(own)]
        unwrapped(copies[len(steps) - 1], CropForeground).compute_bounding_box = stop
        return sample

    run_pipeline(context.plan.transform, context.plan.input_from(context.sample), prepare=intercept, part="select_fn")
    return seen[0] if seen else None
