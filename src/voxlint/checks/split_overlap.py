"""The held-out data shares a scan or a patient with training, so its score flatters the network.

A file is known by any path or link. A patient is known by an entry such as `patient_id` or `subject`, by DICOM's
PatientID, by a name such as `sub-017`, or by what the names of slices and patches share before their index, as in
`case_003_slice_4.png`. Where that may as well be a site or a class, it is a note. With `voxels=True` a scan is also
known when it was saved again at another type, contrast, orientation or resolution. The same code reports a class that
only one split holds: in the samples or, with `voxels=True`, in the label maps.

Bad:
    scans = [{"image": scan(f"ct_{n}")} for n in range(4)]
    training, validation = (monai.data.Dataset(part, T.LoadImaged("image")) for part in (scans[:3], scans[2:]))
    check_training(training, val_loader=validation)
Good:
    scans = [{"image": scan(f"ct_{n}")} for n in range(4)]
    training, validation = (monai.data.Dataset(part, T.LoadImaged("image")) for part in (scans[:2], scans[2:]))
    check_training(training, val_loader=validation)
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence

from voxlint.analysis.overlap import Cohorts, LoneClasses, lone_classes_in, matches_in, shared_items
from voxlint.model.finding import Finding, Reason, Severity
from voxlint.model.privacy import private
from voxlint.model.wording import case_names, counted, listed, share, verb
from voxlint.training.splits import Splits

_SHARED = {"file": "a file", "scan": "a scan, saved again,", "patient": "a patient", "name": "a name's stem"}
_FIX = "split the data once, by patient, and keep copies of a scan on one side"
_STRATIFY = "shuffle before the split, or stratify it, as partition_dataset_classes does"


def find(subject: Splits | Cohorts) -> Iterator[Finding]:
    if isinstance(subject, Splits):
        is_read = subject.training.run is None or subject.validation.run is None
        if is_read and (items := shared_items(subject.training.dataset, subject.validation.dataset)):
            message = f"validation shares {counted(items, 'item')} of one data set with training"
            yield Finding("split-overlap", "warning", (), None, (), message, _FIX)
            return
        subject = subject.cohorts
    training, held_out = subject.training, subject.held_out
    for likeness, matches in matches_in(subject).items():
        key = matches[min(matches)].key
        count = share(len(matches), len(held_out.cases))
        message = f"{held_out.name} shares {_SHARED[likeness]} with {training.name}, in {count}"
        details = [
            f"{held_out.name} {case_names(held_out.cases, [case], match.key)} and "
            f"{training.name} {case_names(training.cases, [match.other], match.key)}"
            for case, match in sorted(matches.items())[:3]
        ]
        reasons = {
            case: Reason(key, f"it shares {_SHARED[likeness]} with {training.name} case {other}")
            for case, (key, other) in matches.items()
        }
        if likeness == "name":
            yield _finding("note", key, reasons, message, f"if the stem stands for a patient, {_FIX}", details)
        else:
            yield _finding("warning", key, reasons, message, _FIX, details)
    for lone in lone_classes_in(subject):
        yield from _of_classes(subject, lone)


def _of_classes(cohorts: Cohorts, lone: LoneClasses) -> Iterator[Finding]:
    training, held_out, key = cohorts.training, cohorts.held_out, lone.key
    if lone.unseen:
        classes = sorted({each for held in lone.unseen.values() for each in held}, key=str)
        message = f"{held_out.name} holds {_named(classes)} of '{key}', which {training.name} never shows the network"
        reasons = {case: Reason(key, f"it holds {_named(held)}") for case, held in lone.unseen.items()}
        yield _finding("warning", key, reasons, message, _STRATIFY, [case_names(held_out.cases, sorted(reasons), key)])
    if lone.unscored:
        message = f"{held_out.name} lacks {_named(lone.unscored)} of '{key}', so nothing measures how that is learnt"
        yield _finding("note" if lone.is_chance else "warning", key, {}, message, _STRATIFY)


def _named(classes: Sequence[Hashable]) -> str:
    shown = [each if isinstance(each, int) else private(repr(each), "(a name)") for each in classes[:5]]
    if len(classes) > 5:
        shown.append("more")
    return f"{verb(classes, 'class', 'classes')} {listed(shown)}"


def _finding(
    severity: Severity,
    key: Hashable,
    reasons: Mapping[int, Reason],
    message: str,
    fix: str,
    details: Sequence[str] = (),
) -> Finding:
    cases = tuple(sorted(reasons))
    return Finding("split-overlap", severity, (key,), None, cases, message, fix, tuple(details), reasons=reasons)
