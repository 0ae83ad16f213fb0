"""Synthetic images for Specs, which the real loader reads from memory."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from math import prod
from typing import Any

import numpy as np
from monai.data import ImageReader, MetaTensor
from monai.transforms import LoadImage

from voxlint.engine.plan import Plan
from voxlint.engine.wrappers import ARRAY_KEY
from voxlint.model.affine import to_matrix
from voxlint.model.size import Span
from voxlint.model.spec import Spec
from voxlint.rules import find_rule
from voxlint.runtime.reach import parts

MOST_VOXELS = 2**27


class SpecTooLarge(Exception):
    """A Spec that is not worth making."""


class _SpecReader(ImageReader):
    def __init__(self, images: Mapping[str, tuple[np.ndarray, dict[str, object]]]) -> None:
        self._images = images

    def verify_suffix(self, filename: Any) -> bool:
        return filename[0] in self._images

    def read(self, data: Any, **kwargs: Any) -> Any:
        return self._images[data[0]]

    def get_data(self, img: Any) -> tuple[np.ndarray, dict[str, Any]]:
        return img[0], dict(img[1])


def has_spec(sample: object) -> bool:
    return bool(specs_in(sample))


def specs_in(sample: object) -> list[Spec]:
    entries = sample.values() if isinstance(sample, Mapping) else [sample]
    return [held for held in entries if isinstance(held, Spec)]


def made_real(sample: Any, transform: Any, largest: bool) -> Any:
    """The sample with an image for each Spec, at one end of its range. The pipeline's loaders learn to read them."""
    if isinstance(sample, Spec):
        return _made_real({ARRAY_KEY: sample}, Plan(transform, find_rule, arrays=True), largest)[ARRAY_KEY]
    return _made_real(sample, Plan(transform, find_rule), largest)


def _made_real(sample: Mapping[Hashable, Any], plan: Plan, largest: bool) -> dict[Hashable, Any]:
    real = dict(sample)
    loaded = {key for step in plan.steps if step.loads for key in step.keys}
    loaded |= {key for part in parts(plan.transform) if hasattr(part, "_loader") for key in part.keys}
    images = {}
    for number, (key, held) in enumerate(sample.items()):
        if isinstance(held, Spec):
            array, meta = _image(held, largest)
            if key in loaded:
                real[key] = f"spec{number}"
                images[real[key]] = (array, meta)
            else:
                real[key] = MetaTensor(array, meta=meta)
    if images:
        for part in list(parts(plan.transform)):
            if isinstance(part, LoadImage):
                part.register(_SpecReader(images))
    return real


def _image(spec: Spec, largest: bool) -> tuple[np.ndarray, dict[str, Any]]:
    """A box in an empty field, in bands of each class."""
    header = spec.with_spacing_at(coarsest=largest).header()
    shape = [_end(size, largest) if isinstance(size, Span) else size for size in header.shape]
    if prod(shape) > MOST_VOXELS:
        raise SpecTooLarge(f"a Spec of over {MOST_VOXELS:,} voxels is too large to make")
    values = np.array([1, 2, 3] if spec.classes is None else sorted(spec.classes))
    array = np.full(shape, 0 if spec.classes is None else values[0], header.dtype)
    box = array[tuple(slice(size // 8, size - size // 8) for size in shape)]
    box[...] = values[np.arange(box.shape[-1]) * len(values) // box.shape[-1]]
    channel = header.channel_dim
    spatial = shape if channel is None else np.delete(shape, channel)
    affine = to_matrix(header.affine)
    meta = {"affine": affine, "original_affine": affine.copy(), "spatial_shape": np.array(spatial), "space": "RAS"}
    return array, {**meta, "original_channel_dim": float("nan") if channel is None else channel}


def _end(size: Span, largest: bool) -> int:
    if size.max is None:
        return size.typical if largest else max(size.min, size.typical * 3 // 4)
    return size.max if largest else size.min
