"""What tracing one case observed, before any check has judged or worded it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from voxlint.model.finding import Severity
from voxlint.model.observations import Observation
from voxlint.model.size import DRAW, FILE, SPEC, UNSURE, VOXELS


@dataclass(frozen=True)
class Event:
    """An observation with its place in the pipeline."""

    what: Observation
    severity: Severity
    step: int | None = None  # at fault
    keys: tuple[Hashable, ...] = ()
    raises: str | None = None  # the text of the exception that the user would meet
    seen_at: int | None = None  # the step where it shows or raises, if that is a later one
    origin: int | None = None  # of the range of sizes or the draws, where only some of them raise

    @property
    def cause(self) -> tuple[object, ...]:
        """A value that is equal for the events, of any case, that make one finding."""
        return type(self.what), self.step, self.severity, self.what.variant(self.keys)


class Raises(Exception):
    """Raised by a rule where MONAI would raise an exception with this ``text``."""

    def __init__(self, what: Observation, text: str, *keys: Hashable) -> None:
        super().__init__(text)
        self.what, self.text, self.keys = what, text, keys


class Unsupported(Exception):
    """Raised by a rule for input that it does not describe, which is then probed like user code."""


def severity_of(origin: int) -> Severity | None:
    """How grave it is that a step raises for some of the sizes in a range of this origin."""
    if origin & FILE:
        return None
    return "error" if origin & (SPEC | DRAW) and not origin & (VOXELS | UNSURE) else "note"
