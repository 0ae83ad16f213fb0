"""Faults in the values of the files themselves, which ``voxels=True`` shows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from voxlint.analysis.values.evaluator import after
from voxlint.engine.plan import Plan, PlanStep
from voxlint.model.event import Event
from voxlint.model.finding import Severity
from voxlint.model.harms import BadVoxels, EmptyLabel, LabelEncoding
from voxlint.model.history import (
    Cast,
    Computed,
    Operation,
    UserCode,
)
from voxlint.model.observations import Observation
from voxlint.model.value import Source
from voxlint.readers.profiles import Profile


def stored_fault(plan: Plan, source: Source, ops: Sequence[Operation], profile: Profile, role: str) -> Event | None:
    """The fault in a file's own values, if any.

    ``ops`` are what the pipeline does to the values, which may put them right.
    """

    def event(harm: Observation, severity: Severity = "warning") -> Event:
        return Event(harm, severity, source.step, (source.key,))

    summary = profile.summary
    if summary.non_finite and not any(_cleans(op, plan.steps[op.step], summary.has_infinity) for op in ops):
        return event(BadVoxels("non-finite"))
    if profile.is_blank:
        if role == "label":
            return event(EmptyLabel()) if summary.high == 0 else None
        return event(BadVoxels("constant"), "warning" if role == "image" else "note")
    if any(isinstance(op, Computed) or (isinstance(op, Cast) and op.new == "bool") for op in ops):
        return None
    if role == "label" and profile.classes == (0, 255):
        return event(LabelEncoding("255"))
    is_meant = plan.roles.is_label_map(source.key)
    fractions = [value for value in profile.classes or () if role == "label" and not float(value).is_integer()]
    if is_meant and profile.is_blurred and source.header.dtype == "uint8" and summary.high == 255:
        return event(LabelEncoding("compressed"))
    if is_meant and (fractions or profile.is_blurred):
        return event(LabelEncoding("fractions", tuple(fractions)))
    return None


def _cleans(op: Operation, step: PlanStep, infinity: bool) -> bool:
    """Whether the operation replaces values that are not finite.

    ``SignalFillEmpty`` replaces NaN, but leaves infinity as the largest number.
    """
    output = after(op, (0, 1, np.nan)) if isinstance(op, UserCode) else None
    return (step.facts.intensity.fills_nan and not infinity) or (output is not None and bool(np.isfinite(output).all()))
