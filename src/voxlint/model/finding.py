"""What voxlint has to say."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class PipelineWarning(UserWarning):
    """Emitted once by a check that found an error or a warning."""


class Edit(NamedTuple):
    """An unambiguous change to a pipeline, for ``Report.repaired``."""

    action: Literal["add-key", "drop-key", "set-mode", "override-mode", "insert-channel", "insert-pad"]
    step: int
    key: Hashable
    argument: Any = None


@dataclass(frozen=True)
class Finding:
    """One cause, however many keys, cases and later steps it affects."""

    code: str
    severity: Severity
    keys: tuple[Hashable, ...]
    step: int | None  # the cause, as an index of ``Report.steps``; None where no step is at fault
    cases: tuple[int, ...]
    message: str  # one line that stands alone
    fix: str
    details: tuple[str, ...] = ()  # short lines of evidence
    raises: str | None = None  # the text of the exception that the user would meet
    edits: tuple[Edit, ...] = ()
