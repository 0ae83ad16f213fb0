"""Builds the report of a finished run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from math import inf, prod

from voxlint.analysis.examiner import bytes_held, bytes_of
from voxlint.analysis.run import Run
from voxlint.analysis.values.delivered import keys_not_followed
from voxlint.engine.plan import PlanStep
from voxlint.engine.state import State
from voxlint.model.case import Basis, Role
from voxlint.model.finding import Finding, Unchecked, Why
from voxlint.model.size import highest, public
from voxlint.model.step import Step
from voxlint.model.wording import quoted
from voxlint.report.report import Memory, Report, Subject
from voxlint.report.step_labels import labelled


def assemble(
    run: Run, findings: Sequence[Finding], again: Callable[[object], Report] | None = None, ignored: int = 0
) -> Report:
    shown = _shown_case(run, findings)
    traced = run.trace(shown)
    steps = [_step(step, run.bases[step.index], traced.context.visits.get(step.index)) for step in run.steps]
    steps = labelled(steps, [step.original for step in run.steps])
    subject = Subject(run.examiner.plan.transform, run.samples, run.batching, again, run.expect)
    roles = run.reported_roles(shown)
    unchecked = list(_unchecked(run, roles))
    return Report(
        findings, steps, run.cases, subject, roles, shown, run.scope.example, unchecked, _memory(run), ignored=ignored
    )


def _shown_case(run: Run, findings: Sequence[Finding]) -> int:
    """The case to show: one that loads, from the first error or warning that singles such a case out."""
    for finding in findings:
        if finding.severity != "note" and not finding.of_pipeline:
            loading = [case for case in finding.cases if all(given.header for given in run.cases[case].inputs.values())]
            if loading:
                return run.earliest(loading)
    faulty = next((finding.cases for finding in findings if finding.of_pipeline and finding.severity != "note"), ())
    return run.earliest(faulty)


def _step(step: PlanStep, basis: Basis, after: State | None) -> Step:
    if after is None or after.previous is None:  # a branch that is never drawn
        row = Step(step.index, step.name, (), (), {}, basis, within=step.within, random=step.random)
        return replace(row, named=step.keys, keys=step.keys)
    before, values = after.previous.values, after.values
    shapes = {
        key: public(value.shape) if value.kind != "unknown" else None
        for key, value in values.items()
        if value.kind != "object"
    }
    return Step(
        step.index,
        step.name,
        tuple(dict.fromkeys(after.reads)),
        tuple(dict.fromkeys(after.writes)),
        shapes,
        basis,
        tuple([key for key in values if key not in before and key in after.writes]),
        tuple([key for key in before if key not in values]),
        after.patches,
        step.within,
        random=step.random,
        named=(*step.keys, *after.reads, *after.writes) if basis == "rule" else step.keys,
        keys=step.keys,
    )


def _unchecked(run: Run, roles: dict[Hashable, Role]) -> Iterator[str]:
    if run.scope.no_sample:
        yield Unchecked("the files", Why.NO_DATA)
        named = (key for step in run.steps for key in step.keys if run.roles.stated(key) == "label")
        if unseen := [
            key
            for key in dict.fromkeys(named)
            if not any(
                key in state.values and state.values[key].is_array for state in run.first.context.visits.values()
            )
        ]:
            yield f"{quoted(unseen)}, which may be a class or a mask (keys= says that it is a mask)"
    elif run.scope.example:
        yield "other files than this example"
    if not run.examiner.options.voxels:
        yield Unchecked("voxel values", Why.NEEDS_VOXELS)
    elif unfollowed := keys_not_followed(run.cases, roles):
        what = f"the values that the steps give {quoted(unfollowed)}"
        yield Unchecked(what, Why.UNSUPPORTED, "a sample of the voxels cannot show them")
    if coordinates := [key for key, role in roles.items() if role.name in ("boxes", "points")]:
        yield f"the coordinates in {quoted(coordinates)}"


def _memory(run: Run) -> Memory:
    def bounded(count: float) -> int | None:
        return int(count) if count < inf else None

    largest = max(run.order, key=run.cached_bytes.__getitem__)
    traced = run.examiner.trace(run.samples[largest], voxels=False) if largest != run.first_case else run.first
    held = {index: bytes_held(state) for index, state in traced.context.visits.items()}
    step = max(held, key=held.__getitem__, default=None)
    layouts = {id(layout): layout for case in run.cases for layout in case.outputs}.values()
    item = max(
        (prod(map(highest, layout.patches)) * sum(map(bytes_of, layout.leaves)) for layout in layouts), default=inf
    )
    cache = None if run.scope.example else bounded(sum(run.cached_bytes))
    return Memory(bounded(item * run.batching.batch_size), None if step is None else bounded(held[step]), step, cache)
