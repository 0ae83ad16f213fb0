"""The report on a data set that was read, joined with those on each ``Compose`` which it calls."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

from voxlint.analysis.datasets.own_dataset import OwnPipeline, pipeline_built_in_item
from voxlint.analysis.datasets.sections import TracedPart
from voxlint.api.item_inspection import ItemInspection
from voxlint.api.pipeline import run_check
from voxlint.checks import find_all
from voxlint.engine.plan import Plan
from voxlint.model.case import Case
from voxlint.model.causes import IN_A_DATASET, fold
from voxlint.model.finding import Finding, Gap, Unchecked, Why, Wording
from voxlint.model.value import ARRAY_KINDS
from voxlint.model.wording import counted, listed, verb
from voxlint.report.content import Subject
from voxlint.report.report import Report
from voxlint.rules import find_rule

_MAY_BE_MENDED = "the data set's own code may mend this"


def with_own_steps(
    inspection: ItemInspection, own: OwnPipeline | None, options: Mapping[str, Any], parts: Sequence[TracedPart] = ()
) -> Report:
    """The report on a data set that was read, with the findings on the steps that it calls.

    ``options`` are those of ``check_pipeline``. Of several ``parts``, the table shows the first at fault.
    """
    findings, unchecked = find_all(*inspection.subjects()), list(inspection.unchecked())
    cases, subject = list(inspection.items.cases), Subject(None, (), inspection.items.batching)
    if not parts:
        own = own or (pipeline_built_in_item(inspection.dataset) if cases and inspection.length else None)
        parts = [TracedPart(own, range(len(cases)))]
    reports = [(part, _traced(inspection, part.own, part.cases, options)) for part in parts if part.own and cases]
    if not reports:
        if cases:
            kind = Gap if inspection.runs_user_code and _has_two_images(cases[0]) else Unchecked
            unchecked.append(kind("alignment and label values", Why.STEPS_UNSEEN, "the data set's"))
        unchecked += [f"the option {name}, which needs those steps" for name, value in options.items() if value]
        return Report(findings, (), cases, subject, unchecked=unchecked)
    shown_part, shown = min(reports, key=lambda entry: entry[1].ok)
    alike: dict[Hashable, list[tuple[int, Finding]]] = {}
    for part, report in reports:
        unchecked += report.unchecked
        for case, seen in zip(part.cases, report.cases):
            cases[case] = cases[case]._replace(inputs=seen.inputs)
        number = parts.index(part) + 1
        for place, finding in enumerate(report.findings):
            step = None if finding.step is None else (finding.step, report.steps[finding.step].name)
            cause = (
                (finding.code, finding.severity, finding.keys, step)
                if finding.of_pipeline and step
                else (number, place)
            )
            alike.setdefault(cause, []).append((number, _in_the_whole(finding, part.cases, report is shown)))
    of_steps = [_of_parts(found) if len(parts) > 1 else found[0][1] for found in alike.values()]
    if unseen := len(cases) - sum(len(report.cases) for _, report in reports):
        where = f"of {counted(unseen, 'item')}" if len(parts) > 1 else f"beyond the first {len(shown.cases):,} items"
        unchecked.append(f"alignment and label values {where}")
    if options.get("expect"):
        unchecked.append(Unchecked("the option expect", Why.UNSUPPORTED, "the data set changes what its steps give"))
    return replace(
        shown,
        findings=fold([*of_steps, *findings], IN_A_DATASET),
        cases=cases,
        shown_case=shown_part.cases[shown.shown_case],
        subject=subject,
        unchecked=list(dict.fromkeys(unchecked)),
    )


def _has_two_images(case: Case) -> bool:
    arrays = (leaf for layout in case.outputs[:1] for leaf in layout.leaves if leaf.kind in ARRAY_KINDS)
    return sum(len(leaf.path) == 1 and len(leaf.shape) > 1 for leaf in arrays) > 1


def _traced(inspection: ItemInspection, own: OwnPipeline, cases: Sequence[int], options: Mapping[str, Any]) -> Report:
    """The report on the steps of one part, with its cases numbered from 0."""
    pipeline, uncollated = own.pipeline, replace(inspection.items.batching, collate_fn=list)
    given = {name: value for name, value in options.items() if name not in ("keys", "expect")}
    samples = pipeline.samples[: len(cases)]
    traced = run_check(pipeline.transform, options["keys"], samples, uncollated, source=pipeline, **given)
    raised = {number for number, case in enumerate(cases) if case in inspection.items.reading.raised}
    findings, unchecked = [*_lasting(traced, own, raised), *_mask_left_behind(own, len(cases))], list(traced.unchecked)
    if not own.is_whole:
        unchecked.append("what the data set's own code does to alignment and labels")
    return replace(traced, findings=findings, unchecked=unchecked)


def _in_the_whole(finding: Finding, cases: Sequence[int], is_shown: bool) -> Finding:
    """The finding with its cases numbered in the whole data set. Its message keeps the numbers of its own part."""

    def reworded(wording: Wording) -> Wording:
        reasons = {cases[case]: reason for case, reason in wording.reasons.items()}
        return wording._replace(reasons=reasons)

    in_whole = tuple(sorted(cases[case] for case in finding.cases))
    return replace(finding.reworded(reworded), cases=in_whole, step=finding.step if is_shown else None)


def _of_parts(found: Sequence[tuple[int, Finding]]) -> Finding:
    """One finding for the numbered parts that have the same fault."""
    numbers = sorted({number for number, _ in found})
    lead = f"in {verb(numbers, 'part', 'parts')} {listed(numbers)} of the data set, "
    cases = tuple(sorted({case for _, finding in found for case in finding.cases}))
    return replace(found[0][1].reworded(lambda words: words._replace(message=lead + words.message)), cases=cases)


def _mask_left_behind(own: OwnPipeline, count: int) -> list[Finding]:
    """The finding on a mask that misses the image's random moves.

    The data set's own code may repeat a fixed move, but not a draw.
    """
    steps = Plan(own.pipeline.transform, find_rule, own.pipeline.arrays).steps if own.mask_beside else []
    return [
        Finding(
            "misaligned",
            "warning",
            ("label", *step.keys),
            step.index,
            tuple(range(count)),
            f"{step}, moves the image at random, but the item's mask does not go through the steps",
            "hand both to one pipeline of dictionary transforms",
            of_pipeline=True,
        )
        for step in steps
        if step.random and step.spatial
    ][:1]


def _lasting(traced: Report, own: OwnPipeline, raised: Set[int]) -> Iterator[Finding]:
    """The findings on the steps, as notes where the data set may catch what a step raises or mend what one leaves."""
    is_random = any(step.random for step in traced.steps)
    for finding in (finding for finding in traced.findings if finding.code != "changed-in-place"):
        finding = replace(finding, edits=(), raises_at="item" if finding.severity == "error" else None)
        if finding.severity == "error":
            may_be_mended = not is_random and raised.isdisjoint(finding.cases)
        else:
            may_be_mended = finding.code != "misaligned" and bool(finding.keys) and own.reworked >= set(finding.keys)
        if may_be_mended and finding.severity != "note":
            finding = finding.reworded(lambda words: words._replace(details=(*words.details, _MAY_BE_MENDED)))
            finding = replace(finding, severity="note")
        yield finding
