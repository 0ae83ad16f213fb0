"""Finds what the labels hold when they reach the loss."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import torch

from voxlint.analysis.run import Run
from voxlint.analysis.values.judge import has_channels
from voxlint.engine.stage import Callee, Stage
from voxlint.engine.state import State
from voxlint.model.header import MAX_CLASSES
from voxlint.model.history import Mix
from voxlint.model.value import Value
from voxlint.readers.profiles import stated_classes
from voxlint.runtime.structure import as_numpy
from voxlint.training.feed import LabelRows, Row

MOST_REPLAYED = 64  # distinct labels
QUANTILES = 24  # that stand for a target of more than MAX_CLASSES values
MOST_SAMPLED = 2**21
SIDE = 16


def distinct_rows(label: object, channels: int) -> tuple[list[Row], torch.Tensor]:
    """The rows of a label with its channels first, and each voxel's position among them."""
    planes = torch.from_numpy(np.array(as_numpy(label), float)).reshape(channels, -1).nan_to_num()
    weights = 1 + torch.rand(channels, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    found, index = (weights @ planes).unique(return_inverse=True)
    examples = torch.zeros(len(found), dtype=torch.long).scatter_(0, index, torch.arange(len(index)))
    return [tuple(row) for row in planes[:, examples].T.tolist()], index


def gathered(held: Iterable[tuple[Sequence[int], Iterable[Row]]], complete: bool) -> LabelRows:
    """The rows of some groups of cases, together. A continuous target keeps a spread of them, with its ends."""
    rows: dict[Row, list[int]] = {}
    for cases, own in held:
        for row in own:
            rows.setdefault(row, []).extend(cases)
    if len({len(row) for row in rows}) > 1:
        return LabelRows()
    return LabelRows({row: rows[row] for row in _thinned(list(rows))}, complete)


def _thinned(rows: list[Row]) -> list[Row]:
    rows = sorted(rows)
    if len(rows) <= (MAX_CLASSES if all(value.is_integer() for row in rows for value in row) else QUANTILES):
        return rows
    spread = [rows[round(n * (len(rows) - 1) / (QUANTILES - 1))] for n in range(QUANTILES)]
    return sorted({*spread, min(rows, key=min), max(rows, key=max)})


def read_rows(label_of: Callable[[int], object], cases: Sequence[int], channels: int, complete: bool) -> LabelRows:
    """The labels' rows, from real items. ``label_of`` gives ``None`` for one that cannot be had."""

    def rows(label: object) -> list[Row]:
        planes = as_numpy(label).reshape(channels, -1)
        return _thinned(distinct_rows(planes[:, :: planes.shape[1] // MOST_SAMPLED * 2 + 1], channels)[0])

    labels = ((case, label_of(case)) for case in cases)
    usable = ((case, label) for case, label in labels if label is not None and np.size(as_numpy(label)) % channels == 0)
    return gathered((([case], rows(label)) for case, label in usable), complete)


def traced_rows(run: Run, key: Hashable) -> LabelRows | None:
    """The labels' rows, from what the files hold, through the real steps that change values.

    ``None`` where that does not tell.
    """
    end = run.first.ends[0]
    value = end.values[key]
    origin = value.source.key if value.source else key
    if run.scope.no_sample or any(isinstance(op, Mix) for op in value.history.ops()):
        return None
    stored, complete = _stored_classes(run, value) if value.is_image else _stored_numbers(run, origin)
    changes = [state for state in reversed(list(end.trail())) if _changes_values(run, state, origin, value.is_image)]
    if not stored:
        return None
    if changes and len(stored) > MOST_REPLAYED:
        if value.is_image:
            stored = {tuple(sorted({row for rows in stored for row in rows})): []}
        else:
            stored = {(row,): stored[row,] for row in _thinned([row for (row,) in stored])}
    held = []
    for rows, cases in stored.items():
        given = run.samples[cases[0] if cases else 0].get(origin)
        after = _replayed(run, changes, origin, key, list(rows) if value.is_image else given) if changes else rows
        if after is not None:
            held.append((cases, after))
    return gathered(held, complete and not run.scope.example) if held else None


Stored = tuple[dict[tuple[Row, ...], list[int]], bool]  # the cases that hold each set of rows, and whether that is all


def _stored_classes(run: Run, value: Value) -> Stored:
    source = value.source
    if source is None or has_channels(source):
        return {}, False  # only the voxels tell which channels are set together
    found: dict[tuple[Row, ...], list[int]] = {}
    for index, case in enumerate(run.cases):
        given = case.inputs.get(source.key)
        classes: Iterable[float] | None = given.voxels.counts if given and given.voxels else None
        if source.header.format == "spec":
            classes = stated_classes(source._replace(given=run.samples[index].get(source.key)))
        if classes and case.outputs:
            found.setdefault(tuple((float(value),) for value in classes), []).append(index)
    if found:
        return found, True
    look = run.examiner.sampled.typical(source.key, label=True)
    if look is None or not look.profile.is_label or look.profile.classes is None:
        return {}, False
    return {tuple((value,) for value in look.profile.classes): []}, False


def _stored_numbers(run: Run, origin: Hashable) -> Stored:
    found: dict[tuple[Row, ...], list[int]] = {}
    for index, sample in enumerate(run.samples):
        try:
            row = tuple(np.asarray(as_numpy(sample[origin]), float).ravel().tolist())
        except (KeyError, TypeError, ValueError):
            continue
        found.setdefault((row,), []).append(index)
    return found, True


def _carriers(state: State, origin: Hashable) -> list[Hashable]:
    return [key for key, value in state.values.items() if (value.source.key if value.source else key) == origin]


def _changes_values(run: Run, state: State, origin: Hashable, is_image: bool) -> bool:
    if state.previous is None or state.step is None or run.steps[state.step].spatial or run.steps[state.step].loads:
        return False
    before = state.previous.values
    written = [key for key in _carriers(state, origin) if key in state.writes]
    return any(
        not is_image or key not in before or before[key].history is not state.values[key].history for key in written
    )


def _replayed(run: Run, changes: list[State], origin: Hashable, key: Hashable, start: object) -> list[Row] | None:
    """The rows after the real steps.

    An image is carried as its rows, and painted anew for each step; any other label as it is.
    """
    carried: dict[Hashable, Any] = {origin: start}
    is_image = run.first.ends[0].values[key].is_image
    for state in changes:
        assert state.previous is not None and state.step is not None
        step, values = run.steps[state.step], state.previous.values
        shapes = {name: _small(value) for name, value in values.items() if value.is_array}
        identifying = [name for name, value in values.items() if not value.is_image and name not in carried]
        stage = Stage(
            Callee(step.transform, None if step.rule else step.index), values, shapes, identifying=identifying
        )

        def paint(name: Hashable, value: Value, shape: tuple[int, ...]) -> np.ndarray:
            return _painted(carried.get(name) if is_image else None, value, shape)

        data = stage.data(paint=paint)
        item = stage.call(data if is_image else {**data, **carried}, (0, False if step.random else None)).item
        if not isinstance(item, Mapping):
            return None
        for name in _carriers(state, origin):
            if name in state.writes and name in item:
                carried[name] = _rows(item[name], state.values[name]) if is_image else item[name]
    if is_image or key not in carried:
        return carried.get(key)
    return [tuple(np.asarray(as_numpy(carried[key]), float).ravel().tolist())]


def _small(value: Value) -> tuple[int, ...]:
    shape = enumerate(value.usual_shape)
    return tuple(size if axis == value.channel or not value.is_image else min(size, SIDE) for axis, size in shape)


def _painted(rows: Sequence[Row] | None, value: Value, shape: tuple[int, ...]) -> np.ndarray:
    space = [size for axis, size in enumerate(shape) if axis != value.channel]
    if not rows or len(rows[0]) * prod(space) != prod(shape):
        return np.ones(shape, np.float32)
    bands = np.array(rows, np.float32)[np.arange(prod(space)) * len(rows) // prod(space)].reshape(*space, -1)
    return bands[..., 0] if value.channel is None else np.moveaxis(bands, -1, value.channel)


def _rows(label: object, value: Value) -> list[Row]:
    array = as_numpy(label)
    planes = array[None] if value.channel is None else np.moveaxis(array, value.channel, 0)
    return distinct_rows(planes, len(planes))[0]
