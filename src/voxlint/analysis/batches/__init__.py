"""What the collate function does with the items of all cases."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from voxlint.analysis.batches.blame import at_divergence, blame, with_padding
from voxlint.analysis.batches.judge import judge_batches
from voxlint.analysis.run import Run
from voxlint.analysis.subjects import ReadItems
from voxlint.engine.stage import Callee
from voxlint.model.finding import Finding
from voxlint.model.spec import Spec
from voxlint.runtime import calls
from voxlint.trace.collate import collate_error
from voxlint.trace.zipped import composed

COLLATE = "collate function"


def batch_findings(subject: Run | ReadItems, code: str) -> list[Finding]:
    """The findings on batches that have this code.

    One fault may hide another, and a custom collate is tried on all, so the codes share one analysis.
    """
    return [finding for finding in subject.once(_judged) if finding.code == code]


def _judged(subject: Run | ReadItems) -> list[Finding]:
    if isinstance(subject, ReadItems):
        return judge_batches(subject.cases, subject.batching, real_item=subject.real_item)
    run = subject
    found = judge_batches(
        run.cases,
        run.batching,
        order=run.order,
        example=run.scope.example,
        blame=partial(blame, run),
        steps=run.steps,
        spelling=run.spelling,
        one_real_item=partial(_real_item, run),
        traced_back=lambda finding: with_padding(run, at_divergence(run, finding)),
    )
    if any(old.site.part == COLLATE and not old.site.real for old in calls.known_incidents()):
        return _on_a_real_case(run, found)
    return found


def _real_item(run: Run) -> object:
    """The first case as the pipeline really gives it, if it can."""
    if run.scope.no_sample or any(isinstance(held, Spec) for held in run.samples[run.first_case].values()):
        return None
    calls.at_case(run.first_case)
    pipeline = composed([step.transform for step in run.steps])
    return Callee(pipeline, "pipeline").call(dict(run.samples[run.first_case]), (0, None), real=True).output


def _on_a_real_case(run: Run, found: list[Finding]) -> list[Finding]:
    """Try a real case on a collate that hangs or crashes on stand-ins. If it does so again, that is an incident."""
    if (item := _real_item(run)) is None:
        return [replace(f, severity="warning") if f.code == "batch-structure" and not f.keys else f for f in found]
    collate_error(run.batching.collate_fn, [item] * min(run.batching.batch_size, 2))
    return found
