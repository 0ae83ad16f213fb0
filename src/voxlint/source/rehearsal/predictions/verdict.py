"""Holds each saved prediction against the scan that it came from, in the scan's own space."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voxlint.checks import misplaced_prediction
from voxlint.model.finding import Finding
from voxlint.source.rehearsal.predictions.images import ARRAYS, Image, read
from voxlint.source.rehearsal.predictions.picture import picture
from voxlint.source.rehearsal.predictions.placement import (
    Misplacement,
    is_stretched,
    lies_outside,
    misplacement,
    on_one_grid,
)
from voxlint.source.rehearsal.predictions.way_back import way_back
from voxlint.source.rehearsal.predictions.writes import Prediction, Write

MOST_JUDGED = 4  # files that one line of the program has written


class SavedVerdict(NamedTuple):
    findings: list[Finding]
    judged: int  # files
    unjudged: list[str]  # the lines of the program whose files could not be held against a scan


class _Candidate(NamedTuple):
    """A case that a file may be the prediction of."""

    prediction: Prediction
    scan: Image
    label: Image | None
    affine: np.ndarray | None  # of the network's input


def verdict_on(writes: Sequence[Write], name_of: Callable[[object], str]) -> SavedVerdict:
    """``name_of`` gives the program's name for one of its pipelines."""
    by_line: dict[str, list[Write]] = defaultdict(list)
    for write in writes:
        by_line[write.location].append(write)
    findings, judged, unjudged = list[Finding](), 0, []
    for location, own in by_line.items():
        masks = [write for write in own[:MOST_JUDGED] if _is_prediction(write)]
        comparable = [write for write in masks if _candidates(write)]
        judged += len(comparable)
        unread = [write for write in own[:MOST_JUDGED] if not (read(write.path) or write.path.endswith(ARRAYS))]
        if len(comparable) < len(masks) or unread:
            unjudged.append(location)
        found = (_fault(write, writes, name_of) for write in comparable)
        if finding := _shared_path(comparable) or next(filter(None, found), None):
            findings.append(finding)
    return SavedVerdict(findings, judged, unjudged)


def _is_prediction(write: Write) -> bool:
    """Whether it is a made-up answer, unlike a scan, a preview of one slice, a coloured overlay or a cached array."""
    image, latest = read(write.path), write.predictions[-1]
    if image is None or len(image.space) < len(latest.space):
        return False
    if _is_blurred(write, image):
        return True
    if not image.holds_classes(latest.channels):
        return False
    if image.is_array:
        scans = filter(None, (read(case.scan) for case in latest.cases))
        has_size = sorted(image.space) in (sorted(latest.space), *(sorted(scan.space) for scan in scans))
        return has_size and image.is_whole
    return image.affine is not None or bool((image.voxels[..., :3] == image.voxels[..., :1]).all())


def _is_blurred(write: Write, image: Image) -> bool:
    """Whether it holds classes that an inverse has interpolated."""
    if write.failed_inverse is None or write.failed_inverse.why != "interpolated" or image.is_whole:
        return False
    return bool(image.sample.min() == 0 and image.sample.max() < write.predictions[-1].channels + 0.5)


def _candidates(write: Write) -> list[_Candidate]:
    """The likeliest comes first: the latest, and of the files that were read by hand, no mask."""
    saved, found = read(write.path), []
    for prediction in reversed(write.predictions):
        own = [
            _Candidate(prediction, scan, read(case.label) if case.label else None, prediction.affines.get(case.scan))
            for case in prediction.cases
            if saved and (scan := read(case.scan)) and len(scan.space) == len(saved.space)
        ]
        if len(own) > prediction.items:
            own = [each for each in own if not each.scan.holds_classes(prediction.channels)] or own
        found += own
    return found


def _shared_path(writes: Sequence[Write]) -> Finding | None:
    for position, write in enumerate(writes):
        for earlier in writes[:position]:
            ours, theirs = write.predictions[-1], earlier.predictions[-1]
            has_several = ours.items > 1 and len(set(ours.cases)) > 1
            if earlier.path == write.path and (ours.cases != theirs.cases or has_several):
                return misplaced_prediction.finding("one path", write.location, write.path)
    return None


def _fault(write: Write, writes: Sequence[Write], name_of: Callable[[object], str]) -> Finding | None:
    """That against the likeliest of its cases; none if it lies on any of them."""
    saved, faults = read(write.path), list[tuple[Misplacement, _Candidate]]()
    assert saved is not None
    inverse = write.failed_inverse
    for case in _candidates(write):
        fault = misplacement(saved, case.scan, case.label, case.prediction)
        if fault is None and _lies_elsewhere(saved, case):
            fault = Misplacement("elsewhere")
        if fault is None and _is_blurred(write, saved):
            fault = Misplacement("fractions")
        if fault is None or (fault.is_of_grid and _has_own_grid(write, case.scan, writes)):
            return None
        faults.append((fault, case))
    fault, (prediction, scan, label, _) = faults[0]
    if fault.why in ("no affine", "other affine") and write.is_inverted:
        fault = Misplacement("header", fault.shown or ("affine",))
    finding = misplaced_prediction.finding(fault.why, write.location, write.path, *fault.shown)
    if fault.is_of_geometry:
        back = way_back(prediction, name_of(prediction.reading.pipeline))
        finding = misplaced_prediction.explained(finding, inverse and inverse.wording, back.lines if back else [])
    return replace(finding, picture=picture(saved, scan, label) if len(scan.space) in (2, 3) else b"")


def _lies_elsewhere(saved: Image, case: _Candidate) -> bool:
    """By the label; or else by the scan's bright parts, once the pipeline's own inverse has confirmed them."""
    prediction, scan, label, affine = case
    if saved.is_array and saved.space[::-1] == scan.space:  # whose axes may run the other way
        return False
    if affine is not None and is_stretched(saved, scan, label, prediction.space, affine):
        return True
    if label:
        return on_one_grid(label, scan) and lies_outside(saved, np.asarray(label.voxels.any(-1)), prediction)
    if scan is not read(prediction.cases[0].scan) or not lies_outside(saved, scan.bright_parts(), prediction):
        return False
    back = way_back(prediction, "pipeline")
    return back is not None and lies_outside(saved, back.saved.mask(), prediction)


def _has_own_grid(write: Write, scan: Image, writes: Sequence[Write]) -> bool:
    """Whether the image is saved on its grid too, or it is a picture of what is also saved at the scan's size."""
    saved = read(write.path)
    for other in writes[: 4 * MOST_JUDGED]:
        if not (saved and (image := read(other.path))):
            continue
        if not _is_prediction(other):
            if on_one_grid(image, saved) and not image.holds_classes(other.predictions[-1].channels):
                return True
        elif saved.affine is None and other.predictions is write.predictions and image.space == scan.space:
            return True
    return False
