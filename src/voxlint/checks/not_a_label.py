"""A label's values are not classes.

Its file is the image itself, or another scan. It is a finding where a step takes the values for classes, where the
key's name can mean nothing else, or where the other cases hold classes. An image that is its own target in every case
stays quiet, as do a target for regression and a soft label between 0 and 1. A class that is NaN, as pandas makes of an
empty cell, is a finding too.

Bad:
    crop = T.RandCropByPosNegLabeld(keys, "label", 8)
    check_pipeline([load, crop], keys, [{"image": scan("ct"), "label": "ct.nii.gz"}])
Good:
    crop = T.RandCropByPosNegLabeld(keys, "label", 8)
    check_pipeline([load, crop], keys, [{"image": scan("ct"), "label": mask("seg")}])
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from voxlint.analysis.listing.contents import misfiled_in, scans_in_memory
from voxlint.analysis.run import Run
from voxlint.model.finding import Finding


def find(run: Run) -> Iterator[Finding]:
    for how, image, label, cases in run.once(misfiled_in):
        if label and how == "image as label":
            yield _finding(run, label.key, cases, f"{label} is the same file as {image}, and holds no classes")
        elif label and how == "scan as label":
            yield _finding(run, label.key, cases, f"{label} holds the values of a scan, not classes")
    for key in filter(run.roles.is_target, run.samples[run.first_case]):
        is_loaded = any(step.loads and key in step.keys for step in run.steps)
        if empty := not is_loaded and [case for case in run.order if _is_nan(run.samples[case].get(key))]:
            message, fix = (
                f"'{key}' is NaN, and so no class",
                "fill in those cells of the table, or leave the cases out",
            )
            yield run.about_cases("not-a-label", "warning", [key], dict.fromkeys(empty, "is NaN"), message, fix)
    for key, cases in scans_in_memory(run):
        yield _finding(run, key, cases, f"'{key}' holds the values of a scan, not classes")


def _is_nan(held: object) -> bool:
    return isinstance(held, float | np.floating) and bool(np.isnan(held))


def _finding(run: Run, key: Hashable, cases: Sequence[int], message: str) -> Finding:
    use = run.roles.use_as_classes(key)
    details = [f"it is taken for classes: {use}"] if use else []
    fix = f"list the masks under '{key}'; if it is a target of another kind, name the true labels in labels="
    return run.about_cases("not-a-label", "warning", [key], dict.fromkeys(cases, message), message, fix, details)
