"""A file is listed under the wrong key, or at the wrong place in its list.

The image and the label are swapped; a pattern such as `*.nii.gz` has caught the masks among the images; the label is
also an input channel, so that the network learns to copy it; or one case lists its sequences in another order, or one
of them twice; or validation lists them in another order than training; or slices are sorted as text. Names, types and
sizes on disk point to such files, and a few are then read to make sure.

Bad:
    check_pipeline([load], keys, [{"image": [scan("t1"), mask("seg")], "label": "seg.nii.gz"}])
Good:
    check_pipeline([load], keys, [{"image": [scan("t1"), scan("t2")], "label": mask("seg")}])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.listing.columns import columns_of
from voxlint.analysis.listing.contents import misfiled_in
from voxlint.analysis.listing.sequences import Marks, disorder_between, disorder_in, doubled_in, sorted_as_text
from voxlint.analysis.overlap import Cohorts
from voxlint.analysis.run import Run
from voxlint.model.finding import Finding, Reason
from voxlint.model.privacy import private
from voxlint.model.wording import quoted
from voxlint.training.splits import Splits

_NARROWER = "list the images by a pattern that the masks do not match"


def find(subject: Run | Splits | Cohorts) -> Iterator[Finding]:
    if isinstance(subject, Run):
        return _in_one_list(subject)
    return _between(subject.cohorts if isinstance(subject, Splits) else subject)


def _between(cohorts: Cohorts) -> Iterator[Finding]:
    training, held_out = cohorts.training.name, cohorts.held_out.name
    for keys, usual, odd in disorder_between(cohorts):
        order = _order(odd[min(odd)], "another way")
        message = f"{held_out} lists the files of {quoted(keys)} in another order than {training}"
        details = (f"{training} goes {_order(usual, 'one way')}, and {held_out} goes {order}",)
        reasons = dict.fromkeys(odd, Reason(keys[0], f"its files go {order}"))
        fix = "build both lists from one list of the sequences"
        yield Finding("wrong-column", "warning", keys, None, tuple(odd), message, fix, details, reasons=reasons)


def _in_one_list(run: Run) -> Iterator[Finding]:
    misfiled = run.once(misfiled_in)
    for how, image, label, cases in misfiled:
        wording = {
            "swapped": (f"{image} holds classes and {label} a scan: they are swapped", "exchange the two in the list"),
            "mask as image": (f"{image} is a mask, unlike the other cases'", _NARROWER),
            "label as input": (f"the file of {label} is also {image}, so the network is shown the answer", _NARROWER),
        }
        if image and how in wording:
            message, fix = wording[how]
            keys = tuple(column.key for column in (image, label) if column)
            yield run.about_cases("wrong-column", "warning", keys, dict.fromkeys(cases, message), message, fix)
    columns = run.once(columns_of)
    disorders = disorder_in(columns) if len(run.cases) > 1 else ()
    for keys, usual, odd in disorders:
        reasons = {case: f"its files go {_order(marks, 'in another order')}" for case, marks in odd.items()}
        message = f"the files of {quoted(keys)} are not in one order in all cases"
        details = [f"most go {_order(usual, 'one way')}, and case {min(odd)} goes {_order(odd[min(odd)], 'another')}"]
        fix = "name each sequence's file, since a folder is listed in no fixed order"
        yield run.about_cases("wrong-column", "warning", keys, reasons, message, fix, details)
    for key, cases in sorted_as_text(run):
        message = f"the slices of '{key}' are sorted as text, which puts 10 before 2"
        fix = "sort them by their number"
        yield run.about_cases("wrong-column", "warning", [key], dict.fromkeys(cases, message), message, fix)
    for first, second, cases in doubled_in(columns):
        message = (
            f"channels {first.channel} and {second.channel} of '{first.key}' are one file, unlike in the other cases"
        )
        fix = "list the missing sequence, or leave the case out"
        yield run.about_cases("wrong-column", "warning", [first.key], dict.fromkeys(cases, message), message, fix)


def _order(marks: Marks, shared: str) -> str:
    return private(", ".join("_".join(words) or "(no mark)" for words in marks), shared)
