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

from collections.abc import Iterator
from dataclasses import replace

from voxlint.analysis.comparison.difference import are_alike
from voxlint.analysis.subjects import Comparison
from voxlint.model.finding import Finding


def find(subject: Comparison) -> Iterator[Finding]:
    run, names = subject.evaluation, subject.image_names
    ends, reported = run.first.ends[0].values, set()
    for use in run.first.context.uses:
        helper = use.state.values.get(use.helper)
        if use.how == "concat" or use.target not in names or use.step in reported or not helper or not helper.source:
            continue
        truth = helper.source.key
        if truth not in names and not run.roles.is_helper(truth) and run.roles.settle(use.helper, helper) == "label":
            reported.add(use.step)
            step = run.steps[use.step]
            message = (
                f"evaluation {'masks' if use.how == 'mask' else 'crops'} '{use.target}' by the ground truth '{truth}', "
                f"at {step}"
            )
            # A mask that is dropped before the end is an input, not what the network is scored on. So may be an unseen
            # one that training masks by as well, as the condition of a generative model is.
            masks_alike = use.how == "mask" and any(are_alike(step, own) for own in subject.training.steps)
            is_input = truth not in ends or (masks_alike and run.scope.no_sample)
            fix = f"{'mask' if use.how == 'mask' else 'crop'} by the image, or not at all"
            finding = run.about_step("label-leak", "note" if is_input else "warning", step, message, fix)
            yield replace(finding, keys=(truth, use.target), pipeline="evaluation")
