"""Holds each saved prediction against the scan that it came from, in the scan's own space."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import permutations, product
from math import prod
from typing import NamedTuple

import numpy as np
from monai.transforms import LoadImage

from voxlint.checks import misplaced_prediction
from voxlint.model.finding import Finding
from voxlint.runtime.errors import call_out, require_theirs
from voxlint.source.rehearsal.saved import PICTURES, Case, Prediction, Write

MOST_JUDGED = 4  # files that one line of the program has written
MOST_SAMPLED = 200_000  # voxels of a mask
TWO_LEVELS = 0.9  # the least share of a made-up answer's voxels that lie at its lowest or its highest value


class Image(NamedTuple):
    voxels: np.ndarray  # with one axis of channels after the spatial ones
    affine: np.ndarray | None  # a picture has none

    @property
    def space(self) -> tuple[int, ...]:
        return self.voxels.shape[:-1]


class SavedVerdict(NamedTuple):
    findings: list[Finding]
    judged: int  # files
    unjudged: list[str]  # the lines of the program whose files could not be held against a scan


def verdict_on(writes: Sequence[Write]) -> SavedVerdict:
    by_line: dict[str, list[Write]] = defaultdict(list)
    for write in writes:
        by_line[write.location].append(write)
    findings, judged, unjudged = list[Finding](), 0, []
    for location, own in by_line.items():
        masks = [write for write in own[:MOST_JUDGED] if _is_prediction(write)]
        comparable = [write for write in masks if _candidates(write)]
        judged += len(comparable)
        if len(comparable) < len(masks) or any(_read(write.path) is None for write in own[:MOST_JUDGED]):
            unjudged.append(location)
        found = [_shared_path(comparable), *(_fault(write, writes) for write in comparable)]
        findings += [finding for finding in found if finding][:1]
    return SavedVerdict(findings, judged, unjudged)


@cache
def _read(path: str) -> Image | None:
    try:
        loaded = call_out(LoadImage(image_only=True), path)
    except Exception as error:
        require_theirs(error)
        return None
    voxels, is_picture = loaded.numpy(), path.lower().endswith(PICTURES)
    rank = 2 if is_picture or voxels.ndim < 3 else 3
    voxels = voxels.reshape(*voxels.shape[:rank], -1)
    if rank == 3 and voxels.shape[2] == 1:  # a slice, which MONAI's writer gives a third axis
        voxels = voxels[:, :, 0]
    return Image(voxels, None if is_picture else loaded.affine.numpy())


def _is_prediction(write: Write) -> bool:
    """Whether it holds classes or two levels, as a made-up answer does, unlike a scan or a coloured overlay."""
    image, latest = _read(write.path), write.predictions[-1]
    if image is None or len(image.space) != len(latest.space):
        return False
    if image.affine is None and (image.voxels[..., :3] != image.voxels[..., :1]).any():
        return False
    sample = image.voxels.ravel()[:: max(image.voxels.size // MOST_SAMPLED, 1) | 1]
    if len(np.unique(sample)) <= max(latest.channels, 2):
        return True
    near = 0.01 * np.ptp(sample)
    return bool(np.mean((sample < sample.min() + near) | (sample > sample.max() - near)) > TWO_LEVELS)


def _candidates(write: Write) -> list[tuple[Prediction, Case]]:
    """The cases that it may be the prediction of, the latest first."""
    saved, found = _read(write.path), []
    for prediction in reversed(write.predictions):
        for case in prediction.cases:
            scan = _read(case.scan)
            if saved and scan and len(scan.space) == len(saved.space):
                found.append((prediction, case))
    return found


def _shared_path(writes: Sequence[Write]) -> Finding | None:
    for position, write in enumerate(writes):
        for earlier in writes[:position]:
            scans = {case.scan for each in (earlier, write) for case in each.predictions[-1].cases}
            if earlier.path == write.path and len(scans) > 1:
                return misplaced_prediction.finding("one path", write.location, write.path)
    return None


def _fault(write: Write, writes: Sequence[Write]) -> Finding | None:
    """That against the likeliest of its cases; none if it lies on any of them."""
    faults = []
    for prediction, case in _candidates(write):
        if (fault := _fault_against(write, prediction, case, writes)) is None:
            return None
        faults.append(fault)
    return faults[0]


def _fault_against(write: Write, prediction: Prediction, case: Case, writes: Sequence[Write]) -> Finding | None:
    saved, scan = _read(write.path), _read(case.scan)
    assert saved is not None and scan is not None

    def finding(why: str, *shown: str) -> Finding:
        return misplaced_prediction.finding(why, write.location, write.path, *shown)

    if saved.space != scan.space:
        if _has_scan_beside(saved, writes) or _is_thumbnail(write, scan, writes):
            return None
        why = "not undone" if saved.space == prediction.space else "other shape"
        why = "swapped" if sorted(saved.space) == sorted(scan.space) else why
        return finding(why, *("x".join(map(str, image.space)) for image in (saved, scan)))
    if saved.affine is not None and scan.affine is not None and not _same_grid(saved, scan):
        if _has_scan_beside(saved, writes):
            return None
        return finding("no affine" if np.allclose(np.abs(saved.affine), np.eye(4)) else "other affine")
    if _is_one_hot(saved):
        return finding("one-hot", str(saved.voxels.shape[-1]))
    if not saved.voxels.any():
        return None if prediction.is_empty else finding("empty")
    if saved.voxels.shape[-1] > 1 and saved.affine is not None:
        return None
    move = _better_placement(saved.voxels[..., 0], scan, _read(case.label) if case.label else None)
    return finding("mirrored", move) if move else None


def _same_grid(first: Image, second: Image) -> bool:
    """Whether their corners lie within half a voxel of each other."""
    assert first.affine is not None and second.affine is not None
    rank = len(first.space)
    corners = np.array([(*corner, *(0,) * (3 - rank), 1) for corner in product(*((0, n - 1) for n in first.space))])
    apart = np.linalg.norm((first.affine - second.affine)[:rank] @ corners.T, axis=0).max()
    return bool(apart < 0.5 * np.linalg.norm(second.affine[:3, :rank], axis=0).min())


def _has_scan_beside(saved: Image, writes: Sequence[Write]) -> bool:
    """Whether the program saves the image on the prediction's grid too, so that a viewer shows both."""
    others = (_read(write.path) for write in writes[: 4 * MOST_JUDGED] if not _is_prediction(write))
    return any(
        other.space == saved.space and (other.affine is None or saved.affine is None or _same_grid(other, saved))
        for other in others
        if other
    )


def _is_thumbnail(write: Write, scan: Image, writes: Sequence[Write]) -> bool:
    """Whether it is a picture of a prediction that is also saved at its scan's size."""
    others = (each for each in writes if each.predictions is write.predictions and _is_prediction(each))
    return scan.affine is None and any((image := _read(each.path)) and image.space == scan.space for each in others)


def _is_one_hot(saved: Image) -> bool:
    voxels = saved.voxels
    if saved.affine is None or voxels.shape[-1] == 1:
        return False
    return bool(((voxels == 0) | (voxels == 1)).all() and (voxels.sum(-1) == 1).all())


def _better_placement(values: np.ndarray, scan: Image, label: Image | None) -> str | None:
    """The mirroring or swap of axes that lays the mask clearly better on its label, or on the scan's bright parts."""
    mask = values > (values.min() + values.max()) / 2 if values.min() < 0 else values > 0.5 * min(values.max(), 1)
    places = np.argwhere(mask)
    places = places[:: max(len(places) // (MOST_SAMPLED // 10), 1)]
    if label is not None and label.space == scan.space:
        wanted = np.asarray(label.voxels.any(-1))
    else:
        intensities = scan.voxels[..., 0]
        sample = intensities.ravel()[:: max(prod(scan.space) // MOST_SAMPLED, 1) | 1]
        wanted = intensities >= np.quantile(sample, 1 - mask.mean())
    if not len(places):
        return None
    misses = {move: 1 - wanted[tuple(moved.T)].mean() for move, moved in _placements(places, scan.space)}
    best = min(misses, key=lambda move: round(misses[move], 2))
    return best if misses[best] < 0.3 and misses[""] > 2 * misses[best] + 0.05 else None


def _placements(places: np.ndarray, space: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray]]:
    """Each way to mirror and swap axes that keeps the shape, in words and applied to the places of voxels."""
    axes = tuple(range(len(space)))
    for order in (order for order in permutations(axes) if tuple(space[axis] for axis in order) == space):
        for flips in sorted(product((False, True), repeat=len(space)), key=sum):
            moved = np.where(flips, np.array(space) - 1 - places[:, order], places[:, order])
            words = [f"its axes are put in the order {order}"] if order != axes else []
            words += [f"axis {axis} is mirrored" for axis in axes if flips[axis]]
            yield " and ".join(words), moved
