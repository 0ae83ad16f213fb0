"""What a check reads: the events of all cases, grouped by cause, and the trace of one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Generic, TypeVar, cast

from voxlint.analysis.examiner import Examined, Examiner
from voxlint.engine.plan import PlanStep
from voxlint.model.case import Basis, Case, Role, Sample
from voxlint.model.edits import Edit
from voxlint.model.event import Event
from voxlint.model.finding import Finding, Reason, Severity
from voxlint.model.layout import Batching
from voxlint.model.observations import Observation, UncheckedCase
from voxlint.model.spelling import Spelling
from voxlint.model.value import UNKNOWN, Value
from voxlint.model.wording import case_names, share
from voxlint.trace.walk import Trace

EVENTS_KEPT = 6
Observed = TypeVar("Observed", bound=Observation, covariant=True)


Result = TypeVar("Result")


class Analysed:
    """A subject of checks, which may share an analysis of it."""

    def once(self, analysis: Callable[[Any], Result]) -> Result:
        results = vars(self).setdefault("_results", {})
        if analysis not in results:
            results[analysis] = analysis(self)
        return results[analysis]


@dataclass
class Group(Generic[Observed]):
    """The events of one cause."""

    events: list[Event] = field(default_factory=list)  # the first few
    keys: dict[Hashable, None] = field(default_factory=dict)
    by_case: dict[int, Event] = field(default_factory=dict)  # the first of each

    @property
    def cases(self) -> list[int]:
        return sorted(self.by_case)

    @property
    def first(self) -> Event:
        return self.events[0]

    @property
    def what(self) -> Observed:
        return cast(Observed, self.first.what)

    @property
    def step(self) -> int | None:
        return self.first.step

    @property
    def severity(self) -> Severity:
        return self.first.severity

    def observed(self) -> Iterator[tuple[Observed, tuple[Hashable, ...]]]:
        """What each of the first few events says, with its keys."""
        return ((cast(Observed, event.what), event.keys) for event in self.events)


class Run(Analysed):
    """One pipeline on all its cases."""

    def __init__(
        self,
        examiner: Examiner,
        samples: Sequence[Sample],
        batching: Batching,
        expect: Mapping[Hashable, Sequence[int | None]],
        order: Sequence[int],
        spelling: Spelling,
    ) -> None:
        self.examiner, self.samples, self.batching, self.expect = examiner, samples, batching, expect
        self.roles, self.spelling = examiner.roles, spelling
        self.order = order  # of the cases by their content, in which they are added
        self.steps, self.scope, self.keys = list(examiner.plan.steps), examiner.options.scope, examiner.options.keys
        self.cases: list[Case] = [Case({}, ())] * len(samples)
        self.cached_bytes: list[float] = [0] * len(samples)
        self.bases: list[Basis] = ["rule" if step.rule else "probe" for step in self.steps]
        self._groups: dict[type, dict[Hashable, Group[Any]]] = {}
        self._overturned: dict[Hashable, Role] = {}
        self._stops: dict[int, int] = {}  # the step at which a case raises
        self._traces: dict[tuple[int, bool], Trace] = {}

    @cached_property
    def first_case(self) -> int:
        """The case that stands for all where a check judges the pipeline itself: one that loads, if any does."""
        complete = (index for index in self.order if self.cases[index].outputs)
        loading = (index for index in self.order if all(given.header for given in self.cases[index].inputs.values()))
        return next(chain(complete, loading), self.order[0])

    @property
    def first(self) -> Trace:
        return self.trace(self.first_case)

    def earliest(self, cases: Iterable[int]) -> int:
        """The case that stands for these cases, whatever their places in the list."""
        among = set(cases)
        return next((index for index in self.order if index in among), self.first_case)

    def keep(self, case: int, traced: Trace) -> None:
        self._traces[case, False] = traced

    def add(self, index: int, examined: Examined) -> None:
        self.cases[index], self.cached_bytes[index] = examined.case, examined.cached_bytes
        self._overturned.update(examined.roles)
        for step, basis in examined.bases.items():
            self.bases[step] = "unknown" if self.bases[step] == "unknown" else basis
        for step in examined.drawing:
            self.steps[step] = self.steps[step] if self.steps[step].random else replace(self.steps[step], random=True)
        for event in examined.events:
            group = self._groups.setdefault(type(event.what), {}).setdefault(event.cause, Group())
            if len(group.events) < EVENTS_KEPT:
                group.events.append(event)
            group.keys.update(dict.fromkeys(event.keys))
            group.by_case.setdefault(index, event)
            if not examined.case.outputs and (event.severity == "error" or isinstance(event.what, UncheckedCase)):
                step = -1 if event.step is None else event.step
                self._stops[index] = min(step, self._stops.get(index, step))

    def groups(self, kind: type[Observed]) -> list[Group[Observed]]:
        return list(self._groups[kind].values()) if kind in self._groups else []

    def forget(self, finding: Finding, cases: Collection[int]) -> None:
        """Take some cases out of the groups behind a finding, so that it is worded from the others."""
        for groups in self._groups.values():
            for cause, group in list(groups.items()):
                if (group.what.code, group.step) == (finding.code, finding.step):
                    group.by_case = {case: event for case, event in group.by_case.items() if case not in cases}
                    group.events = list(group.by_case.values())[:EVENTS_KEPT]
                    group.keys = {key: None for event in group.by_case.values() for key in event.keys}
                    if not group.by_case:
                        del groups[cause]

    def trace(self, case: int, any_size: bool = False) -> Trace:
        if (case, any_size) not in self._traces:
            self._traces[case, any_size] = self.examiner.trace(self.samples[case], any_size)
        return self._traces[case, any_size]

    def at(self, step: int | None) -> str:
        """The name of a step in a message, such as ``step 4, Resized``."""
        return "the sample" if step is None or step >= len(self.steps) else str(self.steps[step])

    def role(self, key: Hashable, case: int) -> str:
        """The key's role, as the verdicts on that case took it."""
        return self.roles.settle(key, _arrays(self.trace(case)).get(key, UNKNOWN))

    def reported_roles(self, case: int) -> dict[Hashable, Role]:
        """The role of each image, label or set of coordinates, as the report prints it. Reads no file."""
        overturned = {**self._overturned, **self.roles.overturned}
        found = {
            key: overturned.get(key) or self.roles.guess(key, value) for key, value in _arrays(self.trace(case)).items()
        }
        return {key: role for key, role in found.items() if role.name != "other"}

    @cached_property
    def loaded(self) -> dict[Hashable, Value]:
        """Each input of the first case, as the last array that its key held of it."""
        states = (self.first.start, *self.first.context.visits.values())
        held = ((key, value) for state in states for key, value in state.values.items() if value.is_array)
        inputs = self.cases[self.first_case].inputs
        return {key: value for key, value in held if key in inputs and value.source and value.source.key == key}

    @cached_property
    def visits(self) -> list[tuple[PlanStep, Value]]:
        """The steps that have a rule, each with the first array that it is given in the first case."""
        found = []
        for index, state in sorted(self.first.context.visits.items()):
            step = self.steps[index]
            if step.rule and state.previous:
                given = [value for key in step.keys if (value := state.previous.values.get(key)) and value.is_array]
                found += [(step, value) for value in given[:1]]
        return found

    def covers(self, cases: Collection[int], step: int | None) -> bool:
        """Whether these are all the cases that get as far as the step."""
        stopped = sum(case not in cases and (step is None or at <= step) for case, at in self._stops.items())
        return len(cases) + stopped == len(self.cases)

    def finding(
        self,
        group: Group[Observed],
        message: str,
        fix: str,
        details: Sequence[str] = (),
        edits: Sequence[Edit] = (),
        named: bool = True,
        reason: Callable[[Observed], str] | None = None,
    ) -> Finding:
        """The finding for a group of events.

        ``named`` adds a line that names the cases, and ``reason`` words what one of them showed.
        """
        event, keys, cases = group.first, tuple(group.keys), group.cases
        shows_at = event.step if event.seen_at is None else event.seen_at
        of_pipeline = not event.what.of_data and self.covers(group.by_case, shows_at)
        if named and not of_pipeline and len(cases) < len(self.cases):
            names = case_names(self.cases, cases, next(iter(keys), None))
            details = [*details, f"in {share(len(cases), len(self.cases))}: {names}"]
        reasons = {}
        if not of_pipeline:
            for case, own in group.by_case.items():
                text = reason(cast(Observed, own.what)) if reason else own.raises
                reasons[case] = Reason(next(iter(own.keys), None), text or "")
        return Finding(
            event.what.code,
            event.severity,
            keys,
            event.step,
            tuple(cases),
            message,
            fix,
            tuple(details),
            event.raises,
            tuple(edits),
            raises_at=shows_at if event.raises or event.severity == "error" else None,
            of_pipeline=of_pipeline,
            reasons=reasons,
            is_gap=event.what.is_gap,
        )

    def about_cases(
        self,
        code: str,
        severity: Severity,
        keys: Sequence[Hashable],
        reasons: Mapping[int, str],
        message: str,
        fix: str,
        details: Sequence[str] = (),
    ) -> Finding:
        """A finding about the data, in the files under the first of ``keys``."""
        cases = sorted(reasons)
        named = f"in {share(len(cases), len(self.cases))}: {case_names(self.cases, cases, keys[0])}"
        by_case = {case: Reason(keys[0], reason) for case, reason in reasons.items()}
        distinct = tuple(dict.fromkeys(keys))
        return Finding(code, severity, distinct, None, tuple(cases), message, fix, (*details, named), reasons=by_case)

    def about_step(self, code: str, severity: Severity, step: PlanStep, message: str, fix: str) -> Finding:
        """A finding about a step's arguments, which holds for every case."""
        cases = tuple(range(len(self.cases)))
        return Finding(code, severity, step.keys, step.index, cases, message, fix, of_pipeline=True)


def _arrays(traced: Trace) -> dict[Hashable, Value]:
    """Each key as the last array that it held, or else as the sample gave it."""
    states = traced.context.visits.values()
    return traced.start.values | {key: held for state in states for key, held in state.values.items() if held.is_array}
