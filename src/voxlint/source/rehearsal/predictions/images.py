"""Scans and saved predictions, as they are read back from their files."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from monai.transforms import LoadImage

from voxlint.runtime.errors import call_out, require_theirs
from voxlint.source.rehearsal.answers import bright_level

VOLUMES = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd")
PICTURES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
ARRAYS = (".npy", ".npz")
MOST_SAMPLED = 200_000  # voxels
TWO_LEVELS = 0.9  # the least share of a made-up answer's voxels that lie at its lowest or its highest value


class Image(NamedTuple):
    voxels: np.ndarray  # with one axis of channels after the spatial ones
    affine: np.ndarray | None  # pictures and arrays have none
    is_array: bool = False  # of NumPy's, whose axes may run either way

    @property
    def space(self) -> tuple[int, ...]:
        return self.voxels.shape[:-1]

    @property
    def sample(self) -> np.ndarray:
        return self.voxels.flat[:: max(self.voxels.size // MOST_SAMPLED, 1) | 1]  # odd, so that it misses no column

    @property
    def is_whole(self) -> bool:
        return bool(np.all(self.sample.astype(float) % 1 == 0))

    def holds_classes(self, most: int) -> bool:
        """Whether it holds few values or two levels, as a mask or a made-up answer does, unlike a scan."""
        sample = self.sample.astype(float)
        if len(np.unique(sample)) <= max(most, 2):
            return True
        near = 0.01 * np.ptp(sample)
        return bool(np.mean((sample < sample.min() + near) | (sample > sample.max() - near)) > TWO_LEVELS)

    def mask(self) -> np.ndarray:
        """Where its first channel is set, be that classes, probabilities or logits.

        A class that surrounds the others up to every corner is the background, which the program has given a number.
        """
        values = self.voxels[..., 0]
        low, high = float(values.min()), float(values.max())
        mask = values > ((low + high) / 2 if low < 0 else 0.5 * min(high, 1))
        if not (mask.any() and self.is_whole):
            return mask
        corners = values[np.ix_(*([side.start, side.stop - 1] for side in box_around(mask)))]
        others = mask & (values != corners.flat[0])
        return others if corners.min() == corners.max() and others.any() else mask

    def bright_parts(self) -> np.ndarray:
        """What a network answers for this scan where there is no label."""
        values = self.voxels[..., 0]
        return values > float(bright_level(torch.from_numpy(values.astype(np.float32))[None, None]))

    def transposed(self) -> Image:
        return self._replace(voxels=self.voxels[..., 0].T[..., None])


def box_around(mask: np.ndarray, margin: int = 0) -> tuple[slice, ...]:
    axes = range(mask.ndim)
    spans = (np.flatnonzero(mask.any(tuple(other for other in axes if other != axis))) for axis in axes)
    return tuple(slice(max(span[0] - margin, 0), span[-1] + 1 + margin) for span in spans)


@cache
def read(path: str) -> Image | None:
    """``None`` for a file that cannot be read as one image."""
    try:
        return _array(path) if path.lower().endswith(ARRAYS) else _image(path)
    except Exception as error:
        require_theirs(error)
        return None


def _image(path: str) -> Image:
    loaded = call_out(LoadImage(image_only=True), path)
    voxels, is_picture = loaded.numpy(), path.lower().endswith(PICTURES)
    rank = 2 if is_picture or voxels.ndim < 3 else 3
    voxels = voxels.reshape(*voxels.shape[:rank], -1)
    if rank == 3 and voxels.shape[2] == 1:  # a slice, which MONAI's writer gives a third axis
        voxels = voxels[:, :, 0]
    return Image(voxels, None if is_picture else loaded.affine.numpy())


def _array(path: str) -> Image | None:
    loaded = call_out(np.load, path)
    arrays = [loaded] if isinstance(loaded, np.ndarray) else call_out(list, loaded.values())
    if len(arrays) != 1 or arrays[0].dtype.kind not in "biuf" or not arrays[0].size:
        return None
    return Image(arrays[0].squeeze()[..., None], None, is_array=True)
