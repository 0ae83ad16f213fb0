"""What a report holds. The renderings read this, and ``Report`` adds the methods that call them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from voxlint.model.case import Case, Role
from voxlint.model.finding import Finding, Gap, retold_clause
from voxlint.model.layout import Batching
from voxlint.model.privacy import concealed, revealed
from voxlint.model.step import Step

_Content = TypeVar("_Content", bound="ReportContent")


class Memory(NamedTuple):
    """Bounds in bytes, upper ones unless marked; ``None`` where a size is unbounded or unknown."""

    batch: int | None = None
    largest_step: int | None = None
    largest_step_index: int | None = None
    cache: int | None = None  # all cases in a CacheDataset
    training_step: int | None = None  # a lower bound
    validation_case: int | None = None  # a lower bound


class Subject(NamedTuple):
    """What was checked, kept for the methods that really run it."""

    transform: Any  # None for a plain data set
    samples: Any  # a sequence of dictionaries, or the plain data set
    batching: Batching
    again: Callable[[Any], Any] | None = None  # the Report of another pipeline on the same data, with the same options
    expect: Mapping[Hashable, Sequence[int | None]] = {}
    timeout: float = inf  # seconds that code which hangs may cost


class Overview(NamedTuple):
    """What a check of files and folders says beside its reports. Its lines may have ``private`` passages."""

    lines: Sequence[str] = ()  # the totals first, and then what could not be checked
    complete: bool = True
    roots: Sequence[Path] = ()  # the project's folders; a shared report keeps the paths of source files below them


@dataclass(frozen=True, repr=False, eq=False)
class ReportContent:
    """The content of a report, which is plain data but for ``subject``.

    Any text may be given with ``private`` passages, and is held spelt out.
    """

    findings: Sequence[Finding]  # errors first
    steps: Sequence[Step]
    cases: Sequence[Case]
    subject: Subject
    roles: Mapping[Hashable, Role] = field(default_factory=dict)
    shown_case: int = 0  # the case whose shapes ``steps`` hold
    example: bool = False  # the one case stands for data not shown
    unchecked: Sequence[str] = ()  # what this check could not see, a short clause each
    memory: Memory = field(default_factory=Memory)
    title: str = ""  # names the pipeline where there are several
    location: str = ""  # where the pipeline is written, for findings that no step causes
    ignored: int = 0  # the number of findings that ``ignore`` hid
    shared_texts: Mapping[str, str] = field(default_factory=dict)  # for others' eyes; a finding holds its own
    parts: Sequence[tuple[str, str]] = ()  # of a rehearsed program, each with what was checked of it, or why not

    def __post_init__(self) -> None:
        shared = dict(self.shared_texts)

        def published(text: str) -> str:
            if (full := revealed(text)) != text:
                shared[full] = concealed(text)
            return full

        findings = [finding.published() for finding in self.findings]
        vars(self).update(vars(self.retold(published)), findings=findings, shared_texts=shared)

    def about(self: _Content, subject: Subject) -> _Content:
        """A copy with another subject."""
        other = copy(self)
        vars(other).update(subject=subject)
        return other

    def retold(self, change: Callable[[str], str]) -> ReportContent:
        """A copy with ``change`` applied to every text outside the findings."""
        other = object.__new__(ReportContent)
        vars(other).update(
            vars(self),
            title=change(self.title),
            location=change(self.location),
            unchecked=[retold_clause(clause, change) for clause in self.unchecked],
            parts=[(part, change(said)) for part, said in self.parts],
            roles={key: Role(name, change(why)) for key, (name, why) in self.roles.items()},
            steps=[_retold(step, change) for step in self.steps],
        )
        return other

    def step_number(self, index: int) -> int:
        """A step's number as findings word it: each split counts its steps from 0."""
        split = self.steps[index].split
        return index - next(first for first, step in enumerate(self.steps) if step.split == split)

    def case_title(self, index: int) -> str:
        """A case's name: ``case 17``, or ``validation case 2`` by its place in its own data list."""
        split = self.cases[index].split
        return f"{split} case {index - self._first_cases[split]}" if split else f"case {index}"

    @cached_property
    def _first_cases(self) -> dict[str, int]:
        return {self.cases[index].split: index for index in reversed(range(len(self.cases)))}

    @property
    def shown_cases(self) -> tuple[int, ...]:
        """The cases whose shapes the steps have: one for each split that has steps of its own."""
        return (self.shown_case,)

    @property
    def ok(self) -> bool:
        return all(finding.severity == "note" for finding in self.findings)

    @property
    def gaps(self) -> list[str]:
        """The steps, parts and files that are there but could not be checked, a short clause each."""
        unknown = {index: step for index, step in enumerate(self.steps) if step.basis == "unknown"}
        clauses: list[str] = [clause for clause in self.unchecked if isinstance(clause, Gap)]
        gaps = [self._step_title(index) for index, step in unknown.items() if not (step.part and clauses)]
        for finding in self.findings:
            if finding.is_gap and finding.step not in unknown:
                part = "what" if finding.step is None else f"the part of {self._step_title(finding.step)} that"
                gaps.append(f"{part} {finding.severity}[{finding.code}] names")
        return list(dict.fromkeys((*gaps, *clauses)))

    @property
    def complete(self) -> bool:
        """False where something that is there could not be checked. What was not asked for does not count."""
        return not self.gaps

    def _step_title(self, index: int) -> str:
        step = self.steps[index]
        return f"{step.split} step {self.step_number(index)} ({step.name})".lstrip()

    @property
    def bad_cases(self) -> list[int]:
        """The indices of the cases that an error or a warning names, or that pass only by luck."""
        return sorted({case for finding in self.findings if finding.marks_bad for case in finding.cases})

    @property
    def clean_cases(self) -> list[int]:
        """The indices of all other cases."""
        bad = set(self.bad_cases)
        return [case for case in range(len(self.cases)) if case not in bad]


def _retold(step: Step, change: Callable[[str], str]) -> Step:
    texts = (step.name, step.arguments, step.location)
    name, arguments, location = changed = tuple(map(change, texts))
    return step if changed == texts else replace(step, name=name, arguments=arguments, location=location)
