"""One difference between training and evaluation, and the steps and arguments behind it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from voxlint.engine.arguments import arguments_of
from voxlint.engine.plan import PlanStep
from voxlint.model.finding import Severity

_NO_EFFECT = ("keys", "allow_missing_keys", "lazy")


class Side(NamedTuple):
    """What one pipeline gives, and the steps that decide it."""

    gives: str
    steps: Sequence[PlanStep] = ()


class Difference(NamedTuple):
    """One respect in which training and evaluation hand the network different things."""

    what: str
    trained: Side
    evaluated: Side
    severity: Severity = "warning"
    doubt: str = ""  # when it would show, if it is only a note


def differing_arguments(step: PlanStep, other: PlanStep) -> list[str]:
    """The arguments of ``step`` that the other step does not share, as ``name=value``."""
    own, theirs = arguments_of(step.original), arguments_of(other.original)
    return [f"{name}={text}" for name, text in own.items() if name not in _NO_EFFECT and theirs.get(name) != text]


def are_alike(step: PlanStep, other: PlanStep) -> bool:
    """Whether two steps have the same arguments, which says little of the user's own code."""
    if step.original is other.original:
        return True
    return step.rule is not None and step.name == other.name and not differing_arguments(step, other)


def unshared(
    ours: Sequence[PlanStep], theirs: Sequence[PlanStep]
) -> tuple[list[tuple[PlanStep, list[str]]], list[tuple[PlanStep, list[str]]]]:
    """The steps that each side has alone, with the arguments that tell them from a namesake on the other."""
    left, right = [], list(theirs)
    for step in ours:
        if twin := next((other for other in right if are_alike(step, other)), None):
            right.remove(twin)
        else:
            left.append(step)
    return _with_arguments(left, right), _with_arguments(right, left)


def _with_arguments(steps: Sequence[PlanStep], others: Sequence[PlanStep]) -> list[tuple[PlanStep, list[str]]]:
    namesakes: dict[Hashable, list[PlanStep]] = {}
    for other in others:
        namesakes.setdefault(other.name, []).append(other)
    return [
        (step, differing_arguments(step, namesakes[step.name].pop(0)) if namesakes.get(step.name) else [])
        for step in steps
    ]
