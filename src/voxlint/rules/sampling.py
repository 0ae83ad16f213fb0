"""Interpolation and padding modes. MONAI itself says which it accepts, once each, on a tiny array."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import torch
from monai.data import MetaTensor
from monai.transforms import Resample, Resize, Rotate, SpatialResample, create_grid, pad_nd
from torch.nn.functional import grid_sample

from voxlint.engine.traits import Resampler
from voxlint.model.affine import Affine
from voxlint.runtime.answers import remembered
from voxlint.runtime.errors import public_error_text, require_theirs
from voxlint.runtime.quiet import quiet


def is_nearest(mode: object) -> bool:
    return mode in ("nearest", "nearest-exact", 0, "0")


def lands_on_voxels(move: Affine) -> bool:
    """Whether every new voxel sits on an old one, so that no mode mixes values."""
    return all(abs(entry - round(entry)) < 1e-6 for entry in move)


def _error(run: Callable[[], object]) -> str | None:
    try:
        with quiet():
            run()
    except Exception as error:
        require_theirs(error)
        return public_error_text(error)
    return None


@remembered
def sampling_error(
    family: Resampler,
    rank: int,
    mode: str | int,
    padding: str | None,
    corners: bool | None,
    working_dtype: Hashable,
    dtype: str,
) -> str | None:
    """What MONAI raises when it resamples in this way, if anything."""
    image, size = MetaTensor(torch.ones((1, *[3] * rank), dtype=getattr(torch, dtype))), [2] * rank
    options = {"mode": mode, "padding_mode": padding, "align_corners": corners, "dtype": working_dtype}
    return _error(
        {
            "interpolate": lambda: Resize(size)(image, mode=mode, align_corners=corners, dtype=working_dtype),
            "affine": lambda: SpatialResample()(image, spatial_size=size, **options),
            "rotate": lambda: Rotate(0.1)(image, **options),
            "field": lambda: grid_sample(image[None].float(), torch.zeros(1, *size, rank), mode=str(mode)),
            "grid": lambda: Resample()(image, create_grid(size, backend="torch"), **options),
        }[family]
    )


@remembered
def padding_error(
    mode: str, options: tuple[tuple[str, object], ...], dtype: str, axes: tuple[tuple[int, int], ...]
) -> str | None:
    """What MONAI raises when it pads axes of these lengths by these widths, if anything."""
    image = torch.ones((1, *(length for length, _ in axes)), dtype=getattr(torch, dtype))
    widths = [(width, width) for _, width in axes]
    return _error(lambda: pad_nd(image, [(0, 0), *widths], mode, **dict(options))) if any(map(any, widths)) else None
