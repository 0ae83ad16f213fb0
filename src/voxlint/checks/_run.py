"""What a check reads: the events of all cases, grouped by cause, and the trace of one."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from voxlint.analysis.examiner import Examined, Examiner
from voxlint.checks._wording import case_names, share
from voxlint.model.event import Event
from voxlint.model.finding import Edit, Finding, Severity
from voxlint.model.layout import Batching
from voxlint.model.value import Value
from voxlint.report.report import Case
from voxlint.trace.plan import PlanStep
from voxlint.trace.walk import Trace

EVENTS_KEPT = 6
_DISTINCTIONS = ("why", "what", "spacing", "choice", "argument")


@dataclass
class Group:
    """The events of one cause."""

    events: list[Event] = field(default_factory=list)  # the first few
    keys: dict[Hashable, None] = field(default_factory=dict)
    cases: list[int] = field(default_factory=list)

    @property
    def first(self) -> Event:
        return self.events[0]

    @property
    def facts(self) -> Mapping[str, Any]:
        return self.events[0].facts


class Run:
    def __init__(
        self,
        examiner: Examiner,
        samples: Sequence[Mapping[Hashable, Any]],
        batching: Batching,
        expect: Mapping[Hashable, Sequence[int | None]],
        first: Trace,
    ) -> None:
        self.examiner, self.samples, self.batching, self.expect, self.first = examiner, samples, batching, expect, first
        self.steps, self.outlook, self.keys = examiner.plan.steps, examiner.options.outlook, examiner.options.keys
        self.cases: list[Case] = []
        self.cached_bytes: list[float] = []
        self._groups: dict[str, dict[Hashable, Group]] = {}
        self._traces = {(0, False): first}

    def add(self, examined: Examined) -> None:
        index = len(self.cases)
        self.cases.append(examined.case)
        self.cached_bytes.append(examined.cached_bytes)
        for event in examined.events:
            cause = (event.step, event.severity, _variant(event))
            group = self._groups.setdefault(event.code, {}).setdefault(cause, Group())
            if len(group.events) < EVENTS_KEPT:
                group.events.append(event)
            group.keys.update(dict.fromkeys(event.keys))
            if not group.cases or group.cases[-1] != index:
                group.cases.append(index)

    def groups(self, code: str) -> list[Group]:
        return list(self._groups[code].values()) if code in self._groups else []

    def trace(self, case: int, general: bool = False) -> Trace:
        if (case, general) not in self._traces:
            self._traces[case, general] = self.examiner.trace(self.samples[case], general)
        return self._traces[case, general]

    def at(self, step: int | None) -> str:
        """``step 4, Resized``."""
        return "the sample" if step is None or step >= len(self.steps) else str(self.steps[step])

    def role(self, key: Hashable) -> str | None:
        role = self.examiner.roles.found.get(key)
        return role.name if role else None

    def visits(self, *names: str) -> Iterator[tuple[PlanStep, Value]]:
        """MONAI's steps of these classes, each with the first image that it is given in the first case."""
        for step in self.steps:
            if (
                step.known_as in names
                and step.rule
                and (world := self.first.context.visits.get(step.index))
                and world.previous
            ):
                given = [value for key in step.keys if (value := world.previous.values.get(key)) and value.is_array]
                if given:
                    yield step, given[0]

    def finding(
        self,
        group: Group,
        message: str,
        fix: str,
        details: Sequence[str] = (),
        edits: Sequence[Edit] = (),
        named: bool = True,
    ) -> Finding:
        event, keys, total = group.first, tuple(group.keys), len(self.cases)
        if named and len(group.cases) < total:
            details = [
                *details,
                f"in {share(len(group.cases), total)}: {case_names(self.cases, group.cases, next(iter(keys), None))}",
            ]
        return Finding(
            event.code,
            event.severity,
            keys,
            event.step,
            tuple(group.cases),
            message,
            fix,
            tuple(details),
            event.raises,
            tuple(edits),
        )

    def about_step(self, code: str, severity: Severity, step: PlanStep, message: str, fix: str) -> Finding:
        """A finding about a step's arguments, which holds for every case."""
        return Finding(code, severity, step.keys, step.index, tuple(range(len(self.cases))), message, fix)


def _variant(event: Event) -> Hashable:
    facts = event.facts
    if "cause" in facts:
        return re.sub(r"[\d,.x]+|'.*'", "", facts["cause"])[:40]
    if event.code == "not-analysed":
        return facts["why"][-20:] if facts["why"].startswith("/") else facts["why"][:20]
    return (
        *(facts.get(name) for name in _DISTINCTIONS),
        event.keys if event.code in ("missing-key", "no-effect") else None,
    )
