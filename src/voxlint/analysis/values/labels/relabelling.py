"""Casts, and MONAI's steps that are meant for labels."""

from __future__ import annotations

import numpy as np

from voxlint.analysis.roles import relabels_to_classes
from voxlint.analysis.values.evaluator import converted
from voxlint.analysis.values.labels.state import BINARY, LabelState, distinct
from voxlint.engine.plan import PlanStep
from voxlint.model.finding import Severity
from voxlint.model.harms import AlteredLabel, ErasedClass, InterpolatedLabel, TruncatedValues, UnexpectedClass
from voxlint.model.history import (
    Operation,
    Relabel,
)
from voxlint.model.privacy import private


def cast(state: LabelState, op: Operation, dtype: str) -> LabelState:
    classes = np.array(state.classes)
    if dtype == "bool":
        return state._replace(classes=distinct(converted(classes, dtype)))
    if "int" not in dtype and dtype != "float16":
        return state
    after = converted(classes, dtype)
    lost = np.round(classes) != np.round(after)
    if state.soft and "int" in dtype:
        state = state.harmed(op, TruncatedValues("soft", dtype))
    elif lost.any() and not state.harms + state.blurs:
        old, new = tuple(classes[lost].tolist()), tuple(after[lost].tolist())
        state = state.harmed(op, TruncatedValues("classes", dtype, old=old, new=new))
    return state.settled(distinct(after)) if "int" in dtype else state


def relabelled(state: LabelState, op: Relabel, step: PlanStep) -> LabelState:
    does, classes = step.facts.relabelling, state.classes
    if does.result == "discretised":
        return _discretised(state, op, step)
    if classes is None:
        return state._replace(classes=BINARY) if relabels_to_classes(step, op) else state
    if does.selected is not None and not state.stacked and set(classes).isdisjoint(does.selected):
        state = state.harmed(op, ErasedClass("filtered", classes, (0.0,)))
    if does.result == "same" and does.selected is not None and not state.stacked:
        return state._replace(classes=distinct([value if value in does.selected else 0 for value in classes]))
    if does.result == "same":
        spares_each = step.argument("min_size", op.key) is None and step.argument("independent", op.key) is not False
        return state if spares_each else state._replace(thinned=True)
    if does.result == "mapped":
        return state.settled(distinct([does.mapping.get(value, value) for value in classes]))
    if does.result == "stacked":
        return state.settled(BINARY)._replace(stacked=True)
    return state.settled(BINARY if does.result == "binary" else None)


def _discretised(state: LabelState, op: Relabel, step: PlanStep) -> LabelState:
    """The state after ``AsDiscrete``, whose options are applied in its own order."""
    width, threshold = step.argument("to_onehot", op.key), step.argument("threshold", op.key)
    channels = op.channels_before
    if step.argument("argmax", op.key):
        exact = state.exact and bool(state.encoded) if state.stacked else channels > 1
        known = state.encoded if state.stacked and channels > 1 else None
        state = LabelState(known or distinct(range(max(channels, 2))), exact=exact, harms=state.harms)
    if width is not None:
        state = _one_hot(state, op, width)
    if threshold is not None:
        state = _thresholded(state, op, threshold)._replace(stacked=state.stacked or channels > 1)
    if step.argument("rounding", op.key) and state.classes:
        rounded = distinct(np.round(state.classes))
        # Rounding undoes a scaling that keeps the classes apart, but a blur only between neighbouring classes.
        undone = {AlteredLabel: len(rounded) == len(state.classes), InterpolatedLabel: np.ptp(rounded) <= 1}
        blurs = tuple(event for event in state.blurs if not undone[type(event.what)])
        state = state._replace(classes=rounded, soft=False, blurs=blurs)
    return state


def _one_hot(state: LabelState, op: Operation, width: int) -> LabelState:
    strays = tuple(value for value in state.classes or () if not -1 < value < width)
    if state.exact and strays:
        severity: Severity = "note" if state.thinned else "error"
        index = private(int(strays[0]), "N")
        text = f"RuntimeError: index {index} is out of bounds for dimension 0 with size {width}"
        state = state.harmed(op, UnexpectedClass("one-hot", strays, tuple(range(width))), severity, text)
    elif state.exact and state.classes:
        state = cast(state, op, "int64")
    return state.settled(BINARY)._replace(stacked=True, exclusive=True, encoded=state.classes)


def _thresholded(state: LabelState, op: Operation, threshold: float) -> LabelState:
    classes = state.classes or ()
    after = distinct(np.array(classes) >= threshold)
    if len(after) == 1 < len(classes) and (state.exact or state.stacked or after == (1,)):
        state = state.harmed(op, ErasedClass("threshold", classes, after))
    return state._replace(classes=BINARY, soft=False, blurs=())
