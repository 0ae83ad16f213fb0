"""``compare_pipelines``: whether the network is evaluated on what it was trained on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from voxlint.analysis.subjects import Comparison
from voxlint.api import arguments
from voxlint.api.inspection import inspect
from voxlint.api.pipeline import Keys, announce
from voxlint.api.pipeline_inspection import PipelineInspection, are_arrays
from voxlint.checks import find_all
from voxlint.checks.catalog import Ignored
from voxlint.model.case import Sample
from voxlint.model.finding import Finding, Gap, Why, gravest_first
from voxlint.model.layout import Batching
from voxlint.model.names import KeyRoles
from voxlint.report.assemble import assemble
from voxlint.report.report import Report
from voxlint.runtime.incidents import DEFAULT_TIMEOUT
from voxlint.trace.placeholder import placeholder_sample

_DIFFERENCES = ("preprocessing-mismatch", "random-evaluation", "label-leak")  # a comparison's own codes


def compare_pipelines(
    train: Any,
    evaluation: Any,
    keys: Keys = None,
    sample: Sample | Iterable[Sample] | None = None,
    *,
    labels: Keys = None,
    ignore: str | Iterable[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    """Compare what two pipelines hand the network: orientation, spacing, channels, intensities and classes.

    It also reports an evaluation that is random or that crops by the ground truth. The report's steps are those of
    ``evaluation``. Use ``check_pipeline`` for the other faults of each. The arguments are as there.
    """
    arguments.require_transform(train, "train")
    arguments.require_transform(evaluation, "evaluation")
    ignored, together = Ignored(ignore), arguments.key_list(keys)
    arrays = are_arrays(train, together, sample)
    if sample is None:
        roles = KeyRoles(arguments.key_list(labels, "labels"))
        samples: Any = placeholder_sample([train, evaluation], together, arrays, roles)
    else:
        samples = sample if arrays or arguments.is_one_sample(sample) else arguments.sample_list(sample)
    both = [
        PipelineInspection(
            transform, together, samples, Batching(1), labels=labels, no_sample=sample is None, arrays=arrays
        )
        for transform in (train, evaluation)
    ]
    return announce(inspect(both, partial(_report, both, ignored), both[1].subject, timeout=timeout))


def differences(train: object, evaluation: object, own: Report, train_name: str, **options: Any) -> list[Finding]:
    """The findings that a comparison with ``train`` adds to ``own``, the report on ``evaluation``.

    ``options`` are those of ``compare_pipelines``.
    """
    known = {(finding.code, finding.step) for finding in own.findings}
    return [
        finding.reworded(lambda wording: wording._replace(details=(*wording.details, f"compared with {train_name}")))
        for finding in compare_pipelines(train, evaluation, **options).findings
        if finding.code in _DIFFERENCES and (finding.code, finding.step) not in known
    ]


def _report(both: Sequence[PipelineInspection], ignored: Ignored) -> Report:
    comparison = Comparison(both[0].run, both[1].run)
    findings = [*_obstacles(both[0], "training"), *_obstacles(both[1], "evaluation"), *find_all(comparison)]
    kept, hidden = ignored.sift(lambda: gravest_first(findings), comparison.evaluation.cases)
    report = assemble(comparison.evaluation, kept)
    unchecked = ["each pipeline's silent faults and its batches (check_pipeline finds them)", *report.unchecked]
    if len(comparison.cases) < len(report.cases):
        unchecked.append(f"all but {len(comparison.cases)} of the cases")
    if not comparison.images:
        unchecked.append(Gap("what the network is handed", Why.UNSUPPORTED, "the two give no image under one key"))
    return replace(report, unchecked=unchecked, ignored=hidden)


def _obstacles(inspection: PipelineInspection, name: str) -> list[Finding]:
    """What stops a pipeline from being compared: it raises, or a step is not analysed."""
    return [
        replace(
            f, message=f"in {name}, {f.message}", pipeline=name, edits=(), step=f.step if name == "evaluation" else None
        )
        for f in find_all(*inspection.subjects())
        if f.is_gap or (f.severity == "error" and f.raises_at != "collate")
    ]
