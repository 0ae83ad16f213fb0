"""What is known of a label's values at one point of its history."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from voxlint.analysis.values.evaluator import after
from voxlint.model.event import Event
from voxlint.model.finding import Severity
from voxlint.model.harms import Classes, Harm
from voxlint.model.history import (
    Computed,
    Operation,
)

BINARY: Classes = (0.0, 1.0)
# Where no file can be looked at, only harm that comes under all of these is reported.
LIKELY_CLASSES: tuple[Classes, ...] = ((0.0, 1.0, 2.0), BINARY, (0.0, 255.0))
MOST_REPLAYED = 48
DRAWS = 12


class LabelState(NamedTuple):
    """A label's classes and form, and the harm that it has met so far."""

    classes: Classes | None  # None where the values are not classes
    exact: bool = False  # they are this very case's
    stacked: bool = False  # one channel of 0 and 1 for each class, which interpolation only softens
    exclusive: bool = False  # one of those channels is set in every voxel
    soft: bool = False  # stacked, and interpolated
    blurs: tuple[Event, ...] = ()  # harms that a threshold may yet undo
    harms: tuple[Event, ...] = ()
    encoded: Classes | None = None  # the classes that were made one-hot, which an argmax gives back
    thinned: bool = False  # a step took out objects, and perhaps whole classes with them

    def harmed(
        self, op: Operation, harm: Harm, severity: Severity = "warning", raises: str | None = None
    ) -> LabelState:
        return self._replace(harms=(*self.harms, Event(harm, severity, op.step, (op.key,), raises)))

    def blurred(self, op: Operation, harm: Harm, severity: Severity = "warning") -> LabelState:
        return self._replace(blurs=(*self.blurs, Event(harm, severity, op.step, (op.key,))))

    def settled(self, classes: Classes | None) -> LabelState:
        """The state after a step that acts on blurred values as they are, so that nothing can undo the blur."""
        return self._replace(classes=classes, soft=False, blurs=(), harms=self.harms + self.blurs)

    def merged(self, other: LabelState) -> LabelState:
        blurs = self.blurs + tuple(event for event in other.blurs if event not in self.blurs)
        harms = self.harms + tuple(event for event in other.harms if event not in self.harms)
        return self._replace(blurs=blurs, harms=harms, soft=self.soft or other.soft)


def distinct(values: ArrayLike) -> Classes:
    return tuple(np.unique(np.asarray(values, float)).tolist())


def are_whole(values: Classes) -> bool:
    return all(value.is_integer() for value in values)


def outcome(op: Computed, classes: Sequence[float]) -> Classes | None:
    """The values that the real step makes of ``classes``; for a random one, in the first draw that makes new ones."""
    few = classes if len(classes) <= MOST_REPLAYED else (*classes[: MOST_REPLAYED - 1], classes[-1])
    made = None
    for seed in range(DRAWS if op.random else 1):
        output = after(op, (few[0], few[0], *few), seed)  # mostly background, as labels are
        if output is not None:
            made = distinct(output)
            if not set(made) <= set(few):
                break
    return tuple(classes) if made == tuple(few) else made
