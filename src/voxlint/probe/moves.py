"""Where user code puts voxels: read exactly from stand-ins that hold their own indices, or else from a marker."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import permutations, product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from voxlint.model import affine as maps
from voxlint.model.affine import Affine
from voxlint.model.value import Value, axis_move, guess_channel


class AxisRun(NamedTuple):
    """How one new spatial axis runs along an old one."""

    axis: int | None
    stride: int = 1  # negative where it is flipped
    gap: int | None = 0  # the old voxels before it; None where it is centred


class Move(NamedTuple):
    """Where user code has put the voxels of one array."""

    channel: int | None
    runs: tuple[AxisRun, ...] | None  # None where it could not be told
    stretched: bool = False  # each axis keeps its field of view, in place of its stride
    shift: tuple[float, ...] = ()  # as fractions of the new axes
    warp: Hashable = None  # it differs from run to run, alike for the keys that share this
    scrambled: bool = False

    def affine(self, old: Sequence[int], new: Sequence[int]) -> Affine | None:
        if self.runs is None or len(self.runs) != len(new):
            return None
        scales, offsets = [], []
        for (axis, stride, gap), n, shift in zip(self.runs, new, (*self.shift, *[0.0] * len(new))):
            whole = 1 if axis is None else old[axis]
            scale = whole / max(n, 1) if self.stretched else abs(stride)
            if self.stretched:
                start = (scale - 1) / 2
            elif gap is None:
                start = (whole - 1 - (n - 1) * scale) // 2
            else:
                start = gap
            scales.append(scale if stride > 0 else -scale)
            offsets.append((start if stride > 0 else start + (n - 1) * scale) - shift * n * scales[-1])
        move = maps.compose(axis_move([run.axis for run in self.runs]), maps.scaling(scales, offsets))
        return maps.IDENTITY if move == maps.IDENTITY else move


def codes(key: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    """An array in which each voxel holds its own index, from 1."""
    return np.arange(1, np.prod(shape, dtype=int) + 1, dtype=np.float32).reshape(shape)


def decode(parent: Value, shape: tuple[int, ...], output: np.ndarray) -> Move | None:
    """The move that made ``output`` from ``codes``, if it only picks, pads and reorders voxels."""
    count = int(np.prod(shape))
    if output.size == 0 or output.ndim < 2 or output.dtype.kind not in "iuf" or count > 1 << 24:
        return None
    flat: Any = output.ravel()
    if output.size == count and len(np.unique(flat)) == count:
        output = (np.argsort(np.argsort(flat)) + 1).reshape(output.shape)  # undoes any rising intensity map
        long = [[n for n in sizes if n > 1] for sizes in (shape, output.shape)]
        if long[0] != long[1] and sorted(long[0]) == sorted(long[1]) and (np.diff(output.ravel()) == 1).all():
            return Move(guess_channel(output.shape), None, scrambled=True)
    found = _axis_runs(shape, output)
    if found is None:
        return None
    order = [run.axis for run in found]
    channel = None
    if parent.channel is not None and parent.channel in order:
        channel = order.index(parent.channel)
    elif output.ndim > 2 and (order[0] is None or guess_channel(output.shape) == 0):
        channel = 0
    spatial = [axis for axis in range(len(shape)) if axis != parent.channel]
    runs = [run._replace(axis=spatial.index(run.axis) if run.axis in spatial else None) for run in found]
    return Move(channel, tuple(run for axis, run in enumerate(runs) if axis != channel))


def _axis_runs(shape: tuple[int, ...], output: np.ndarray) -> list[AxisRun] | None:
    """How each axis of ``output`` runs along those of ``shape``, as the codes beside its centre tell.

    ``None`` where they are no codes, or do not predict enough of the other voxels.
    """
    count = prod(shape)
    centre: Any = tuple((n - 1) // 2 for n in output.shape)

    def source(index: tuple[int, ...]) -> np.ndarray | None:
        code = output[index]
        return np.array(np.unravel_index(int(code) - 1, shape)) if 1 <= code <= count and code % 1 == 0 else None

    origin, found = source(centre), list[AxisRun]()
    predicted = np.full([1] * output.ndim, float(output[centre]))
    for axis, n in enumerate(output.shape):
        neighbour = (*centre[:axis], min(centre[axis] + 1, n - 1), *centre[axis + 1 :])
        beside = source(neighbour)
        if origin is None or beside is None or np.count_nonzero(beside - origin) > 1:
            return None
        along = next((int(old) for old in np.flatnonzero(beside - origin)), None)
        if along is None:
            found.append(AxisRun(None))
        else:
            found.append(_run(along, int((beside - origin)[along]), int(origin[along]), n, shape))
        steps = (np.arange(n) - centre[axis]).reshape([-1 if other == axis else 1 for other in range(output.ndim)])
        predicted = predicted + steps * (float(output[neighbour]) - float(output[centre]))
    used = [run.axis for run in found if run.axis is not None]
    if len(used) < 2 or len(set(used)) < len(used) or (predicted == output).sum() < 0.3 * np.count_nonzero(output):
        return None
    return found


def _run(axis: int, stride: int, middle: int, length: int, shape: tuple[int, ...]) -> AxisRun:
    ends = [middle + stride * (index - (length - 1) // 2) for index in (0, length - 1)]
    before, after = min(ends), shape[axis] - 1 - max(ends)
    return AxisRun(axis, stride, None if before and abs(before - after) <= 1 else before)


class Spot(NamedTuple):
    """Where a marker lies."""

    mask: np.ndarray
    centre: np.ndarray  # as fractions of the axes

    def near(self, centre: np.ndarray, voxels: float = 1.0) -> bool:
        return len(centre) == self.mask.ndim and bool((np.abs(centre - self.centre) * self.mask.shape <= voxels).all())


def spot(array: np.ndarray, channel: int | None) -> Spot | None:
    """Find the marker in an array; ``None`` where it is gone, or drowned in noise."""
    if array.size == 0 or array.ndim < 2 + (channel is not None) or array.dtype.kind == "c":
        return None
    layers = (array[None] if channel is None else np.moveaxis(array, channel, 0)).astype(np.float32, copy=False)
    layers = layers if np.isfinite(layers).all() else np.nan_to_num(layers)
    ends = (slice(None, None, max(n - 1, 1)) for n in layers.shape[1:])
    corners = np.sort(layers[(slice(None), *ends)].reshape(len(layers), -1))
    background = corners[:, corners.shape[1] // 2] / 2 + corners[:, (corners.shape[1] - 1) // 2] / 2  # most show it
    contrast = np.abs(layers - background.reshape(-1, *[1] * (layers.ndim - 1))).max(axis=0)
    mask = contrast > contrast.max() / 2
    indices = np.array(np.unravel_index(np.flatnonzero(mask), mask.shape))
    if not indices.size or indices.shape[1] < 0.2 * np.prod(indices.max(axis=1) - indices.min(axis=1) + 1):
        return None
    return Spot(mask, (indices.mean(axis=1) + 0.5) / mask.shape)


def has_moved(before: Spot, after: Spot | None) -> bool:
    """Whether the marker lies elsewhere. One that only grew, shrank or lost a part has not moved."""
    if after is None:
        return False
    if before.mask.shape != after.mask.shape:
        return not (after.near(before.centre) or before.near(after.centre))
    shared = (before.mask & after.mask).sum()
    return bool(shared < 0.9 * min(before.mask.sum(), after.mask.sum())) and not after.near(before.centre, 0.9)


def is_copy(before: Spot, after: Spot) -> bool:
    """Whether the marker has kept its very outline."""
    first, second = (np.argwhere(found.mask) for found in (before, after))
    return np.array_equal(first - first[0], second - second[0])


def is_scrambled(before: Spot, output: np.ndarray) -> bool:
    """Whether the marker is back in place once a channel-first output is read as channel-last."""
    if output.shape[0] < 2 or output.shape[1:] != before.mask.shape:
        return False
    found = spot(output.reshape(*output.shape[1:], -1), output.ndim - 1)
    return found is not None and bool((found.mask == before.mask).all())


def estimate(before: Spot, after: Spot | None, channel: int | None, size: Sequence[int]) -> Move:
    """The resizing, with at most flips, swaps or a shift, that explains where the marker went."""
    rank = before.mask.ndim
    straight = tuple(AxisRun(axis) for axis in range(rank))
    if len(size) != rank or (after is None and tuple(size) != before.mask.shape):
        return Move(channel, None)
    if after is None or not has_moved(before, after):
        return Move(channel, straight, stretched=True)
    for axes, signs in product(permutations(range(min(rank, 3))), product((1, -1), repeat=min(rank, 3))):
        if after.near(np.array([0.5 + sign * (before.centre[axis] - 0.5) for axis, sign in zip(axes, signs)]), 0.6):
            return Move(channel, tuple(map(AxisRun, axes, signs)), stretched=True)
    return Move(channel, straight, stretched=True, shift=tuple((after.centre - before.centre).tolist()))
