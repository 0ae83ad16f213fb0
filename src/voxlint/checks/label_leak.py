"""Evaluation crops or masks the image by the ground truth.

New scans come without a label, so the network is scored on help that it will never get. Crop by the image, or by a mask
that a first model predicts.

Bad:
    crop = T.CropForegroundd(keys, source_key="label")
    compare_pipelines([load, crop], [load, crop], keys, pair)
Good:
    crop = T.CropForegroundd(keys, source_key="image")
    compare_pipelines([load, crop], [load, crop], keys, pair)
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace

from voxlint.analysis.comparison.difference import are_alike
from voxlint.analysis.subjects import Comparison
from voxlint.engine.context import Use
from voxlint.model.finding import Finding, Severity


def find(subject: Comparison) -> Iterator[Finding]:
    reported = set()
    for use in subject.evaluation.first.context.uses:
        if use.step not in reported and (truth := _ground_truth(subject, use)) is not None:
            reported.add(use.step)
            yield _finding(subject, use, truth)


def _ground_truth(subject: Comparison, use: Use) -> Hashable:
    """The key under which a label was loaded, if this use crops or masks an image by it; else ``None``."""
    roles, guide = subject.evaluation.roles, use.state.values.get(use.helper)
    if use.how == "concat" or use.target not in subject.image_names or guide is None or guide.source is None:
        return None
    loaded_as = guide.source.key
    if loaded_as in subject.image_names or roles.is_helper(loaded_as):
        return None
    return loaded_as if roles.settle(use.helper, guide) == "label" else None


def _may_be_an_input(subject: Comparison, use: Use, truth: Hashable) -> bool:
    """Whether the mask may come with new scans too, and not be what the network is scored on."""
    run = subject.evaluation
    if truth not in run.first.ends[0].values:  # it is dropped before anything could be scored on it
        return True
    # A generative model's condition masks the image in training as well. With no sample, nothing rules that out.
    is_in_training = any(are_alike(run.steps[use.step], step) for step in subject.training.steps)
    return use.how == "mask" and is_in_training and run.scope.no_sample


def _finding(subject: Comparison, use: Use, truth: Hashable) -> Finding:
    run, verb = subject.evaluation, "mask" if use.how == "mask" else "crop"
    step = run.steps[use.step]
    severity: Severity = "note" if _may_be_an_input(subject, use, truth) else "warning"
    message = f"evaluation {verb}s '{use.target}' by the ground truth '{truth}', at {step}"
    finding = run.about_step("label-leak", severity, step, message, f"{verb} by the image, or not at all")
    return replace(finding, keys=(truth, use.target), pipeline="evaluation")
