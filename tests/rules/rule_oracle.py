"""Compares a trace and a report with what real MONAI does."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor, list_data_collate
from monai.transforms import Compose, Randomizable
from scipy.spatial.transform import Rotation

from voxlint import check_pipeline
from voxlint.engine.context import Scope
from voxlint.engine.plan import Plan
from voxlint.engine.traits import Trait
from voxlint.model.affine import from_matrix
from voxlint.model.grid import CERTAIN, OFFSET
from voxlint.model.observations import InternalError
from voxlint.model.size import Span, highest, lowest, show
from voxlint.model.spec import dtype_name
from voxlint.readers.case_voxels import CaseVoxels
from voxlint.rules import find_rule
from voxlint.runtime.errors import error_text
from voxlint.runtime.reach import parts
from voxlint.runtime.structure import array_kind
from voxlint.trace.walk import trace


def affine(spacing=(1, 1, 1), angles=(0, 0, 0), offset=(0, 0, 0), order=(0, 1, 2), shear=0.0):
    """A negative spacing flips its axis."""
    linear = np.eye(3)[:, list(order)] @ np.array([[1, shear, 0], [0, 1, 0], [0, 0, 1]]) @ np.diag(spacing)
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", angles).as_matrix() @ linear if any(angles) else linear
    matrix[:3, 3] = offset
    return matrix


def voxels(key, shape, seed=0):
    """For a label, classes 1 and 2 in a box off centre; else values between 1 and 100."""
    rng = np.random.default_rng(seed)
    if key != "label":
        return rng.uniform(1, 100, shape)
    label, box = np.zeros(shape), tuple(slice(n // 4, n - n // 3) for n in shape)
    label[box] = rng.integers(1, 3, label[box].shape)
    return label


def held(array, matrix=None, kind="meta", dtype="float32"):
    array = np.asarray(array).astype(dtype)
    if kind == "meta":
        return MetaTensor(torch.from_numpy(array), affine=torch.tensor(np.eye(4) if matrix is None else matrix))
    return torch.from_numpy(array) if kind == "tensor" else array


def saved(path, array, matrix, dtype="float32"):
    nib.save(nib.Nifti1Image(array.astype(dtype), matrix), path)
    return str(path)


class Real(NamedTuple):
    items: list[Mapping]
    patches: tuple[int, ...]
    error: str | None  # of the pipeline, or of collating its one output


class Extremes(np.random.RandomState):
    """Draws near the ends of each range, which ordinary seeds seldom reach for several steps at once."""

    def uniform(self, low=0.0, high=1.0, size=None):
        return low + np.subtract(high, low) * self.choice(
            (1e-6, 1 - 1e-6), size or np.broadcast(low, high).shape or None
        )


def really(pipeline: Compose, sample, seed=0, extreme=False, collate=True) -> Real:
    items, patches = [], []
    pipeline.set_random_state(seed)
    for number, part in enumerate(parts(pipeline) if extreme else ()):
        if isinstance(part, Randomizable):
            part.R = Extremes([seed, number])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            output = pipeline(deepcopy(sample))
            items = [output]
            while lists := [item for item in items if isinstance(item, list)]:
                patches.append(len(lists[0]))
                items = [item for nested in lists for item in nested]
            if collate:
                list_data_collate([output])
    except Exception as error:
        return Real(items, tuple(patches), error_text(error))
    return Real(items, tuple(patches), None)


class Prediction(NamedTuple):
    report: Any
    ends: list
    bugs: list[str]  # exceptions that a rule did not mean to raise
    open_tie: bool = False

    def found(self, severity):
        return [finding for finding in self.report.findings if finding.severity == severity]


def predict(pipeline, sample, read_voxels=False) -> Prediction:
    traced = trace(Plan(pipeline, find_rule), sample, Scope(), CaseVoxels() if read_voxels else None)
    bugs = [str(event.what) for event in traced.context.events if isinstance(event.what, InternalError)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        report = check_pipeline(pipeline, None, [sample], batch_size=1, voxels=read_voxels)
    return Prediction(report, traced.ends, bugs, _has_open_tie(traced.context))


def _has_open_tie(context):
    """Whether a respacing of exact sizes gave two neighbouring sizes."""
    respaced = [(step, context.visits.get(step.index)) for step in context.plan.steps if step.has(Trait.RESPACES)]
    sizes = [n for step, state in respaced if state for key in state.writes for n in state.values[key].shape]
    return any(
        isinstance(n, Span) and n.max == n.min + 1 and context.plan.steps[n.step].has(Trait.RESPACES) for n in sizes
    )


def _holds(size, n):
    return lowest(size) <= n <= highest(size) and n % getattr(size, "multiple", 1) == 0


def covers(predicted, actual):
    return len(predicted) == len(actual) and all(map(_holds, predicted, actual))


def _value_fault(key, value, actual):
    if value.kind == "unknown":
        return None
    if not value.is_array or not array_kind(actual):
        return f"kind: {value.kind}, really {type(actual).__name__}" if value.is_array or array_kind(actual) else None
    if not covers(value.shape, actual.shape):
        return f"shape: {show(value.shape)}, really {show(actual.shape)}"
    if (value.kind, value.dtype) != (array_kind(actual), dtype_name(actual.dtype)):
        return f"type: {value.kind} {value.dtype}, really {array_kind(actual)} {dtype_name(actual.dtype)}"
    grid = value.grid
    if value.kind != "meta" or grid.uncertainty > OFFSET or grid.stretch != (1, 1):
        return None
    if not value.is_image or len(grid.size) < 2 or key == "points" or actual.affine.ndim != 2:
        return None
    if actual.affine.isnan().any():  # of an image that was empty at some step
        return None
    rank = min(len(grid.size), len(value.source.size), 3)
    columns = [*range(rank), *([3] if grid.uncertainty == CERTAIN else [])]
    mine, theirs = (np.reshape(a, (3, 4))[:rank, columns] for a in (grid.affine, from_matrix(actual.affine)))
    if not np.allclose(mine, theirs, atol=2e-3, rtol=1e-3):
        return f"affine: {mine.round(3).tolist()}, really {theirs.round(3).tolist()}"
    return None


def state_faults(state, real, item):
    if not covers(state.patches, real.patches):
        yield f"patches: {show(state.patches)}, really {real.patches}"
    if set(state.values) != set(item) and all(value.kind != "unknown" for value in state.values.values()):
        yield f"keys: {list(state.values)}, really {list(item)}"
    for key, value in state.values.items():
        if key in item and (fault := _value_fault(key, value, item[key])):
            yield f"{fault} ({key})"


def output_faults(prediction: Prediction, real: Real):
    """How a real output differs from the nearest predicted one, and from the report's shapes."""
    for item in real.items:
        yield from min((list(state_faults(state, real, item)) for state in prediction.ends), key=len)
        for key, actual in item.items():
            if array_kind(actual) and all(key in state.values for state in prediction.ends):
                shape = prediction.report.shape(key)
                if shape is not None and not covers(shape, actual.shape):
                    yield f"reported shape: {show(shape)}, really {show(actual.shape)} ({key})"


def inexact(prediction: Prediction):
    """The keys whose predicted shape is unknown or a range."""
    return [
        key
        for state in prediction.ends
        for key, value in state.values.items()
        if (value.kind == "unknown" and not key.endswith("_transforms"))
        or any(lowest(n) != highest(n) for n in value.shape)
    ]
