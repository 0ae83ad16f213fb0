"""Follows a label's classes through each operation of its history."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from voxlint.analysis.roles import makes_classes
from voxlint.analysis.values.labels.relabelling import cast, relabelled
from voxlint.analysis.values.labels.state import BINARY, LabelState, are_whole, distinct, outcome
from voxlint.analysis.values.labels.user_code import through_code
from voxlint.engine.plan import Plan, PlanStep
from voxlint.model.event import Event
from voxlint.model.finding import Severity
from voxlint.model.harms import AlteredLabel, Classes, InterpolatedLabel, UnexpectedClass, changed_classes
from voxlint.model.history import (
    Blend,
    Cast,
    Computed,
    Expect,
    Fill,
    History,
    Mix,
    Operation,
    Relabel,
    Smear,
    UserCode,
)

_SPLINES = ("bicubic", 2, 3, 4, 5)


class Replay:
    """Applies a label's history to its classes.

    ``with_images`` says whether a step also acts on an image, and so was likely not meant for the label.
    """

    def __init__(self, plan: Plan, with_images: Callable[[int], bool]) -> None:
        self._plan, self._with_images = plan, with_images

    def end(self, history: History, start: LabelState) -> LabelState:
        return history.fold(start, self._apply, LabelState.merged)

    def harms(self, history: History, start: LabelState) -> list[Event]:
        end = self.end(history, start)
        return [*end.harms, *end.blurs]

    def _apply(self, state: LabelState, op: Operation) -> LabelState:
        step, classes = self._plan.steps[op.step], state.classes
        strayed_in = step.facts.relabelling.result == "activated" and len(step.keys) > 1
        if isinstance(op, Relabel) and not strayed_in:
            return relabelled(state, op, step)
        if classes is None:
            return (
                state._replace(classes=BINARY) if isinstance(op, UserCode) and makes_classes(self._plan, op) else state
            )
        if isinstance(op, Mix):
            return state.settled(None) if len(op.parts) > 1 else state
        if isinstance(op, Blend):
            severity: Severity = "note" if _is_meant_to_soften(step, op) else "warning"
            harm = InterpolatedLabel(op.why, op.mode)
            return state._replace(soft=True) if state.stacked else state.blurred(op, harm, severity)
        if isinstance(op, Cast):
            return cast(state, op, op.new)
        if isinstance(op, UserCode):
            return through_code(state, op, classes, self._with_images(op.step))
        if isinstance(op, Fill):
            return self._filled(state, op, classes)
        if isinstance(op, Smear):
            return state.harmed(op, AlteredLabel("smear"), "warning" if op.far else "note")
        if isinstance(op, Expect):
            return _expected(state, op, classes)
        return self._intensity(state, op, classes) if isinstance(op, Computed) else state

    def _filled(self, state: LabelState, op: Fill, classes: Classes) -> LabelState:
        fill, sure = op.value, op.sure
        if state.exclusive and fill == 0:
            return state.harmed(op, AlteredLabel("no class"), "warning" if sure else "note")
        if fill == 0 or fill in classes or not isinstance(fill, int | float):
            return state
        if self._with_images(op.step):  # padded alone, it gets a value that the loss ignores
            state = state.harmed(op, AlteredLabel("fill", new=(fill,)))
        return state._replace(classes=distinct((*classes, fill))) if sure else state

    def _intensity(self, state: LabelState, op: Computed, classes: Classes) -> LabelState:
        does, shared = self._plan.steps[op.step].facts.intensity.on_labels, self._with_images(op.step)
        if does == "masks":  # which classes are left depends on another array
            return state._replace(thinned=True, exact=False)
        after = None if does == "meant" else outcome(op, classes)
        if after is None:
            return state
        if does in ("erases", "shuffles", "votes") and set(after) <= {0, *classes}:
            harmful = does == "shuffles" or (does == "votes" and shared)
            return state.harmed(op, AlteredLabel("holes"), "warning" if harmful else "note")
        if does == "thresholds" and state.blurs and not shared:  # one half of a threshold
            return state._replace(blurs=tuple(replace(event, severity="note") for event in state.blurs))
        if after == classes:
            return state
        binary = len(classes) == 2 and after in (BINARY, (-1, 1))
        if are_whole(after) and not op.random and (binary or (not shared and 1 < len(after) <= len(classes))):
            return state._replace(classes=after)
        altered = changed_classes(classes, after, shared)
        if shared or op.random or len(after) < len(classes):
            return state.harmed(op, altered)._replace(exact=False)
        if does == "smooths":
            return state.blurred(op, altered, "note")
        return state.blurred(op, altered)._replace(classes=after)


def _is_meant_to_soften(step: PlanStep, op: Blend) -> bool:
    """Whether a linear mode was chosen for the label, as beside the image's spline, and not left at a default."""
    has_spline = any(mode in _SPLINES for mode in step.per_key("mode"))
    return op.why == "step" and has_spline and step.argument("mode", op.key) not in _SPLINES


def _expected(state: LabelState, op: Expect, classes: Classes) -> LabelState:
    strays = tuple(value for value in classes if value not in op.classes)
    if not strays or not state.exact or state.blurs or state.stacked:
        return state
    return state.harmed(op, UnexpectedClass("ignored", strays, op.classes))
