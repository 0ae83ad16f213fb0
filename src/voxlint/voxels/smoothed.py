"""A separable smoothing, such as a Gaussian, learnt from the real step's response to one voxel."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from voxlint.voxels.fields import Field, Index, Region, Run, Wanted, mesh, or_blended

_REACH = 16  # voxels: a wider kernel is not learnt


def kernels_of(run: Run, channels: int, rank: int) -> list[np.ndarray] | None:
    """The step's kernel for each axis; ``None`` unless they give what it gives, with zeros beyond the border."""
    size = (*[2 * _REACH + 1] * rank, 1, 1)[:3]
    impulse = np.zeros((channels, *size), np.float32)
    impulse[:, size[0] // 2, size[1] // 2, size[2] // 2] = 1
    response = run([impulse])[0].astype(float)
    if response.shape != size or response.min() < 0 or not abs(response.sum() - 1) < 1e-3:
        return None
    sums = (response.sum(axis=tuple({0, 1, 2} - {axis}))[::-1] for axis in range(3))
    kernels = [np.trim_zeros(each / response.sum() ** (2 / 3)).astype(np.float32) for each in sums]
    noise = np.random.default_rng(0).normal(size=impulse.shape).astype(np.float32)
    ours = _convolved(np.pad(noise, [(0, 0), *((len(each) // 2,) * 2 for each in kernels)]), kernels)
    return kernels if ours.shape == noise.shape and np.allclose(ours, run([noise]), 0, 1e-5) else None


def _convolved(values: np.ndarray, kernels: Sequence[np.ndarray]) -> np.ndarray:
    """The convolution, without its margins. The thinnest axis comes first, since it loses the most."""
    for axis in sorted(range(3), key=lambda axis: values.shape[axis + 1]):
        lines, kernel = np.moveaxis(values, axis + 1, 0), kernels[axis]
        length = len(lines) - len(kernel) + 1
        total = kernel[0] * lines[:length]
        for offset, weight in enumerate(kernel[1:], 1):
            total += weight * lines[offset : offset + length]
        values = np.moveaxis(total, 0, axis + 1)
    return values


class Smoothed(Field):
    """A field that is smoothed by one kernel on each axis. Its sample and its bounds are the parent's."""

    def __init__(self, parent: Field, step: int, kernels: Sequence[np.ndarray]) -> None:
        super().__init__(parent, step)
        self._kernels, self._radii = kernels, [len(each) // 2 for each in kernels]

    def _widened(self, region: Region) -> Region:
        return [(max(start - r, 0), min(end + r, n)) for (start, end), r, n in zip(region, self._radii, self.size)]

    def at(self, index: Index, lean: int = 0) -> np.ndarray:
        box = [(int(each.min()), int(each.max()) + 1) for each in index]
        wider = self._widened(box)
        margins = [(r - (a - start), r - (end - b)) for (a, b), (start, end), r in zip(box, wider, self._radii)]
        values = _convolved(np.pad(self.given.at(mesh(wider), lean), [(0, 0), *margins]), self._kernels)
        x, y, z = (each - start for each, (start, _) in zip(index, box))
        is_box = x.ndim == 3 and all(np.array_equal(each.ravel(), range(each.size)) for each in (x, y, z))
        return values if is_box else values[:, x, y, z]

    def region(self, wanted: Wanted, lean: int) -> Region:
        inside = prod(float(each[r : r + n].sum()) for each, r, n in zip(self._kernels, self._radii, self.size))

        def near_zeros(values: np.ndarray) -> np.ndarray:
            """``wanted``, allowing that at a corner only the share ``inside`` of a negative value is left."""
            return or_blended(wanted)(np.maximum(values, inside * values).astype(np.float32))

        inner = self.given.region(near_zeros, lean)
        return [(0, 0)] * 3 if any(start >= end for start, end in inner) else self._widened(inner)
