"""Finds what the labels hold when they reach the loss."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np
import torch

from voxlint.analysis.run import Run
from voxlint.analysis.values.evaluator import Evaluator
from voxlint.analysis.values.judge import has_channels
from voxlint.engine.stage import Callee, Stage, stretched
from voxlint.engine.state import State
from voxlint.model.header import MAX_CLASSES
from voxlint.model.history import VOXELS, Cast, Computed, Mix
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
    value = run.first.ends[0].values[key]
    if run.scope.no_sample or any(isinstance(op, Mix) for op in value.history.ops()):
        return None
    if any(isinstance(op, Computed) and op.run is None for op in value.history.ops()):
        return LabelRows()  # a step with a registered rule changes them, and is not to be run
    held, complete = _of_masks(run, value) if value.is_image else _of_numbers(run, key, value)
    return gathered(held, complete and not run.scope.example) if held else None


Held = tuple[list[tuple[list[int], Sequence[Row]]], bool]  # groups of cases with their rows, and whether that is all
Stored = tuple[dict[tuple[Row, ...], list[int]], bool]  # the cases that hold each set of rows, and whether that is all


def _of_masks(run: Run, value: Value) -> Held:
    stored, complete = _stored_classes(run, value)
    if not any(isinstance(op, Computed | Cast) for op in value.history.ops()):
        return [(cases, rows) for rows, cases in stored.items()], complete
    if len(stored) > MOST_REPLAYED:
        stored = {tuple(sorted({row for rows in stored for row in rows})): []}
    evaluated = ((cases, _evaluated(run, value, rows)) for rows, cases in stored.items())
    return [(cases, rows) for cases, rows in evaluated if rows], complete


def _evaluated(run: Run, value: Value, rows: Sequence[Row]) -> Sequence[Row]:
    """What the steps make of a mask that holds these rows."""
    mask = stretched(np.array(rows).T, VOXELS)
    tables = Evaluator(run.first, lambda *_: mask, seed=0, fire=False).tables(value)
    return [row for table in tables for row in distinct_rows(table, len(table))[0]]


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


def _of_numbers(run: Run, key: Hashable, value: Value) -> Held:
    """The rows of a label that the sample itself holds. It need be no array, and then has no history to evaluate."""
    origin = value.source.key if value.source else key
    stored, complete = _stored_numbers(run, origin)
    writing = [state for state in reversed(list(run.first.ends[0].trail())) if _written(run, state, origin)]
    if not writing:
        return [(cases, rows) for rows, cases in stored.items()], complete
    if len(stored) > MOST_REPLAYED:
        stored = {(row,): stored[row,] for row in _thinned([row for (row,) in stored])}
    held: list[tuple[list[int], Sequence[Row]]] = []
    for cases in stored.values():
        made = _through_steps(run, writing, origin, run.samples[cases[0]][origin])
        if key in made:
            held.append((cases, [_row(made[key])]))
    return held, complete


def _stored_numbers(run: Run, origin: Hashable) -> Stored:
    found: dict[tuple[Row, ...], list[int]] = {}
    for index, sample in enumerate(run.samples):
        try:
            row = _row(sample[origin])
        except (KeyError, TypeError, ValueError):
            continue
        found.setdefault((row,), []).append(index)
    return found, True


def _row(label: object) -> Row:
    return tuple(np.asarray(as_numpy(label), float).ravel().tolist())


def _written(run: Run, state: State, origin: Hashable) -> list[Hashable]:
    """The keys that come from ``origin`` and whose values the state's step may have changed."""
    if state.previous is None or state.step is None or run.steps[state.step].spatial or run.steps[state.step].loads:
        return []
    origins = {key: value.source.key if value.source else key for key, value in state.values.items()}
    return [key for key in origins if origins[key] == origin and key in state.writes]


def _through_steps(run: Run, states: list[State], origin: Hashable, label: object) -> dict[Hashable, object]:
    """The label and its copies after these states' steps, which get stand-ins for the rest. Empty if one raises."""
    carried = {origin: label}
    for state in states:
        assert state.previous is not None and state.step is not None
        step, values = run.steps[state.step], state.previous.values
        shapes = {name: _small(value) for name, value in values.items() if value.is_array}
        identifying = [name for name, value in values.items() if not value.is_image and name not in carried]
        callee = Callee(step.transform, None if step.rule else step.index)
        stage = Stage(callee, values, shapes, (0, False if step.random else None), identifying)
        item = stage.call({**stage.data(), **carried}).item
        if not isinstance(item, Mapping):
            return {}
        carried |= {name: item[name] for name in _written(run, state, origin) if name in item}
    return carried


def _small(value: Value) -> tuple[int, ...]:
    shape = enumerate(value.usual_shape)
    return tuple(size if axis == value.channel or not value.is_image else min(size, SIDE) for axis, size in shape)
