"""What voxlint has to say."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal, NamedTuple

from voxlint.model.edits import Edit, Rewrite
from voxlint.model.privacy import concealed, revealed

Severity = Literal["error", "warning", "note"]
Site = int | Literal["item", "collate"]  # a step, the data set's own code, or the collate function
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class PipelineWarning(UserWarning):
    """Emitted once by a check that found an error or a warning, and by an assertion that passed only in part."""


class Why(Enum):
    """The reason for which something is skipped. Its value words the clause, and ``detail`` fills it in."""

    UNSTATED = "{what}"
    NOT_GIVEN = "{what} (not given)"
    NEEDS_PART = "{what}, for want of {detail}"
    NO_DATA = "{what}, since no data was given"
    NEEDS_VOXELS = "{what} (voxels=True reads them)"
    NEEDS_OPTION = "{what} ({detail})"
    STEPS_UNSEEN = "{what}, since {detail} steps cannot be seen"
    RAISES = "{what}, since {detail} raises"
    NOT_TOLD = "{what}, which could not be told"
    UNSUPPORTED = "{what}, since {detail}"  # the set-up lies beyond what voxlint follows
    OBSTACLE = "{what}, as {detail}"  # it could not be built or run here


class Unchecked(str):
    """A clause of ``Report.unchecked``: something that the user has left out, or that no check can see.

    It keeps only its reason beside the text, since ``what`` and ``detail`` may hold private passages.
    """

    why: Why

    def __new__(cls, what: str, why: Why = Why.UNSTATED, detail: object = "") -> Unchecked:
        clause = super().__new__(cls, why.value.format(what=what, detail=detail))
        clause.why = why
        return clause


class Gap(Unchecked):
    """A clause on something that is there but could not be checked. It makes a report partial."""


def reason_of(clause: str) -> Why:
    return clause.why if isinstance(clause, Unchecked) else Why.UNSTATED


def retold_clause(clause: str, change: Callable[[str], str]) -> Unchecked:
    """The clause in other words, with its kind and its reason."""
    other = (Gap if isinstance(clause, Gap) else Unchecked)(change(clause))
    other.why = reason_of(clause)
    return other


class Reason(NamedTuple):
    """Why one case is named."""

    key: Hashable  # the entry whose file is at fault, if any
    text: str  # a clause without the case's number or path


class Wording(NamedTuple):
    """The texts of a finding."""

    message: str
    fix: str
    details: tuple[str, ...]
    raises: str | None
    reasons: Mapping[int, Reason] = {}

    def mapped(self, change: Callable[[str], str]) -> Wording:
        raises = self.raises and change(self.raises)
        reasons = {case: Reason(key, change(text)) for case, (key, text) in self.reasons.items()}
        return Wording(change(self.message), change(self.fix), tuple(map(change, self.details)), raises, reasons)


class Excerpt(NamedTuple):
    """The lines of source that a finding points to, each with its number. Part of the last is marked."""

    lines: tuple[tuple[int, str], ...]
    start: int
    end: int
    shared: tuple[tuple[int, str], ...] = ()  # the same with their literals masked, or none
    is_in_file: bool = False  # its numbers count the lines of the file that the finding's location names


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
    edits: tuple[Edit, ...] = ()  # the fix, where ``Report.repaired`` may make it
    shared: Wording | None = field(default=None, repr=False)  # for others' eyes, where that differs
    raises_at: Site | None = None  # where the exception comes from; ``step`` may be an earlier cause
    meant: Hashable = None  # the key that a misspelt one probably stands for
    quoted_keys: tuple[Hashable, ...] = ()  # other keys of a case that its text lists
    pipeline: str = ""  # its name, where a report covers several
    split: str = ""  # of the data that ``cases`` count in, such as "training" or "validation"
    of_pipeline: bool = False  # it holds for every case that gets as far as its step, and singles none out
    reasons: Mapping[int, Reason] = field(default_factory=dict, repr=False, hash=False)  # by case, where it does
    by_luck: bool = False  # a note on cases that pass only by their place in the list
    is_gap: bool = False  # it says that something could not be checked, and so makes the report partial
    location: str = ""  # its line in the source, where it is not that of a step
    source: str = field(default="", repr=False)  # the text of its line, in a rehearsal
    picture: bytes = field(default=b"", repr=False)  # a PNG file. It shows voxels, so it is never shared
    variant: str = ""  # which of its code's faults it is, where ``causes`` folds only some
    rewrite: Rewrite | None = None  # the fix, where only ``--fix`` can make it
    excerpt: Excerpt | None = field(default=None, repr=False)

    @property
    def marks_bad(self) -> bool:
        """Whether its cases count as bad: it is no note, or they pass only by their place in the list."""
        return self.severity != "note" or self.by_luck

    @property
    def wording(self) -> Wording:
        return Wording(self.message, self.fix, self.details, self.raises, self.reasons)

    def reworded(self, change: Callable[[Wording], Wording]) -> Finding:
        """A copy with ``change`` applied to both wordings. ``replace`` would leave the shared one stale."""
        return replace(self, **change(self.wording)._asdict(), shared=self.shared and change(self.shared))

    def published(self) -> Finding:
        """A copy with its private passages spelt out, and kept out of ``shared``.

        A report does this to its findings.
        """
        wording = self.wording
        if (full := wording.mapped(revealed)) == wording:
            return self
        return replace(self, **full._asdict(), shared=(self.shared or wording).mapped(concealed))


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    """Errors, then warnings, then notes, each in the given order."""
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
