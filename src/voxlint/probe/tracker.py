"""Follows a marker through the runs of user code, to tell how each output was moved."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from voxlint.engine.stage import Outcome, Painter, Stage, marker
from voxlint.model.value import guess_channel
from voxlint.probe import moves
from voxlint.probe.moves import AxisRun, Move, Spot
from voxlint.runtime.structure import array_kind, as_numpy

SLIGHT = 2.5  # voxels by which a filter or a coarse resampling may shift the marker
MOST_ENLARGED = 2_000_000  # voxels

Track = list[Spot | None]


class Tracker:
    """Tells the move of each output. ``trials`` are the first run, and then those on stand-ins with a marker."""

    def __init__(self, stage: Stage, trials: Sequence[Outcome], paint: Painter, step: int, random: bool) -> None:
        self._stage, self._paint, self._step, self._random = stage, paint, step, random
        self._first, self._trials = trials[0].item, trials[1:]
        self._tracks: dict[Hashable, tuple[Hashable, Track]] = {}

    def move(self, key: Hashable, parent: Hashable, size_varies: bool) -> Move:
        """The move that made the output ``key`` from the input ``parent``."""
        value, shape, held = self._stage.values[parent], self._stage.shapes[parent], self._first[key]
        channel = _output_channel(shape, value.channel, tuple(held.shape))
        size = [n for axis, n in enumerate(held.shape) if axis != channel]
        start = moves.spot(marker(parent, value, shape), value.channel)
        outputs = [trial.item.get(key) for trial in self._trials]
        if start and value.channel == 0 and shape[0] == 1 and tuple(held.shape[1:]) == shape:  # copies are stacked
            ends = [_spot(each[:, 0], len(shape), 0) for each in outputs if getattr(each, "shape", ()) == held.shape]
            if not (size_varies or any(moves.has_moved(start, end) for end in ends)):
                return Move(0, (AxisRun(None), *map(AxisRun, range(len(shape) - 1))))
        track = [_spot(output, held.ndim, channel) for output in outputs]
        straight = Move(channel, tuple(map(AxisRun, range(len(size)))))
        if start is None or not track:
            return straight if tuple(held.shape) == shape else Move(channel, None)
        known = [found for found in track if found is not None]
        wanders = _wanders(start, known)
        keeps_shape = tuple(held.shape) == shape and not size_varies
        if wanders and keeps_shape and self._only_trembles(key, parent, start, track):
            return straight._replace(stretched=True)
        wanders = wanders or (self._random and 0 < len(known) < len(track) and tuple(size) != start.mask.shape)
        if wanders or size_varies:
            runs = tuple(AxisRun(axis if axis < start.mask.ndim else None) for axis in range(len(size)))
            return Move(channel, runs, stretched=True, warp=("code", self._step, self._company(key, parent, track)))
        first = track[0]
        astray = first is None or moves.has_moved(start, first)
        if astray and array_kind(outputs[0]) and moves.is_scrambled(start, as_numpy(outputs[0])):
            return Move(0, None, scrambled=True)
        return self._fixed_move(key, parent, start, first, channel)

    def _fixed_move(self, key: Hashable, parent: Hashable, start: Spot, end: Spot | None, channel: int | None) -> Move:
        """A move that all runs share: decoded from voxels that hold their indices, or estimated from the marker."""
        value, shape, held = self._stage.values[parent], self._stage.shapes[parent], self._first[key]
        size = tuple(n for axis, n in enumerate(held.shape) if axis != channel)
        still = size == start.mask.shape and not moves.has_moved(start, end)
        if not still or (held.ndim != len(shape) and prod(held.shape) <= prod(shape)):
            output = self._coded.get(key) if isinstance(self._coded, Mapping) else None
            if getattr(output, "ndim", None) == held.ndim and (exact := moves.decode(value, shape, as_numpy(output))):
                return exact
        drawn_anew = key != parent and size == start.mask.shape  # such as a mask or a heat map on its grid
        return moves.estimate(start, start if drawn_anew else end, channel, size)

    def _only_trembles(self, key: Hashable, parent: Hashable, start: Spot, track: Track) -> bool:
        """Whether the marker shifts by a voxel or so at any size, as in a filter. A turn moves it more if enlarged."""
        distances = [0.0 if found is None else _distance(start, found) for found in track]
        is_shift = all(found is None or moves.is_copy(start, found) for found in track)
        if max(distances) > SLIGHT or is_shift:
            return False
        values = self._stage.values
        shapes = {
            name: tuple(
                3 * n if values[name].is_image and axis != values[name].channel else n for axis, n in enumerate(shape)
            )
            for name, shape in self._stage.shapes.items()
        }
        if prod(shapes[parent]) > MOST_ENLARGED:
            return True
        item = self._stage.run(shapes, self._paint, *self._trials[int(np.argmax(distances))].draw).item
        channel = values[parent].channel
        before = moves.spot(marker(parent, values[parent], shapes[parent]), channel)
        after = _spot(item.get(key), len(shapes[parent]), channel) if isinstance(item, Mapping) else None
        return before is not None and after is not None and _distance(before, after) <= SLIGHT

    @cached_property
    def _coded(self) -> Any:
        return self._stage.call(self._stage.data(paint=moves.codes, exact_dtype=False)).item

    def _company(self, key: Hashable, parent: Hashable, track: Track) -> Hashable:
        """The first key whose marker went to the same places in every run."""
        self._tracks[key], values = (parent, track), self._stage.values

        def cut_alike(other: Hashable, their_parent: Hashable) -> bool:
            given = {values[name].spatial for name in (parent, their_parent)}
            made = {tuple(self._first[name].shape[-2:]) for name in (key, other)}
            return len(given) > 1 or len(made) == 1 or values[parent].channel != 0

        return next(
            other
            for other, (their_parent, theirs) in self._tracks.items()
            if cut_alike(other, their_parent)
            and all(
                a is None or b is None or a.near(b.centre, 1.5) or b.near(a.centre, 1.5) for a, b in zip(track, theirs)
            )
        )


def _output_channel(before: tuple[int, ...], channel: int | None, after: tuple[int, ...]) -> int | None:
    """The channel axis of an output of shape ``after``, given the shape and the channel axis of its input."""
    if len(after) == len(before):
        is_moved_first = channel == len(after) - 1 and after[0] == before[-1] != after[-1]
        return 0 if is_moved_first else channel
    if len(after) < len(before) and after == before[1:]:
        return None
    return guess_channel(after)


def _wanders(start: Spot, ends: Sequence[Spot]) -> bool:
    """Whether the marker leaves its start, and ends in different places in different runs."""
    differs = any(moves.has_moved(ends[0], end) for end in ends[1:])
    return differs and any(moves.has_moved(start, end) for end in ends)


def _spot(output: Any, rank: int, channel: int | None) -> Spot | None:
    return moves.spot(as_numpy(output), channel) if array_kind(output) and output.ndim == rank else None


def _distance(start: Spot, found: Spot) -> float:
    """How far the marker has moved, in voxels, on the axis where that is farthest."""
    return float((np.abs(found.centre - start.centre) * start.mask.shape).max())
