"""What two splits of the data have in common, and the classes that only one holds."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch.utils.data import Subset

from voxlint.analysis.listing.parts import grouping
from voxlint.analysis.run import Run
from voxlint.model.affine import spacing
from voxlint.model.case import Case, Input, Sample
from voxlint.model.names import KeyRoles, is_patient_id, words
from voxlint.model.size import typical
from voxlint.model.value import MOST_CHANNELS
from voxlint.readers.fingerprint import grain_of, slopes_of, thumbnail_of
from voxlint.readers.profiles import FEW_CLASSES

Likeness = Literal["file", "scan", "patient", "name"]

SAME_SCAN = 0.9999  # the correlation of two thumbnails; unrelated brains on one template reach 0.97
WORTH_A_LOOK = 0.8
_CANDIDATES = 3  # for each scan, of which the grain is compared
_ROWS = 1024  # of correlations that are held at once
_SUBJECT = re.compile(r"(?:^|[/\\])(sub-[a-z0-9]+|(patient|subject)[-_]?\d+)(?=[/\\_.-])", re.IGNORECASE)


@dataclass(frozen=True)
class Cohort:
    """The cases of one split."""

    name: str
    cases: Sequence[Case]
    samples: Sequence[Sample]
    images: Sequence[Hashable]  # the keys of each kind
    labels: Sequence[Hashable]
    roles: KeyRoles

    @classmethod
    def of(cls, name: str, run: Run) -> Cohort:
        roles = run.roles
        labels = [key for key in run.loaded if roles.is_meant_as_label(key)]
        images = [
            key for key in run.cases[run.first_case].inputs if key not in labels and roles.stated(key) != "weight"
        ]
        return cls(name, run.cases, run.samples, images, labels, roles)

    @cached_property
    def scans(self) -> list[tuple[int, Hashable, Input]]:
        """Each case's images, less a template or an atlas that every case lists beside an image of its own."""
        found = {
            key: [(n, key, c.inputs[key]) for n, c in enumerate(self.cases) if key in c.inputs] for key in self.images
        }
        own = {key: scans for key, scans in found.items() if len({given.files or n for n, _, given in scans}) > 1}
        return [scan for scans in (own.values() or list(found.values())[:1]) for scan in scans]


@dataclass(frozen=True)
class Cohorts:
    """A training split and a held-out one. A finding on it counts its cases in ``held_out``."""

    training: Cohort
    held_out: Cohort


class Match(NamedTuple):
    """The case in training that a held-out case is like."""

    key: Hashable
    other: int  # the case in training


def matches_in(cohorts: Cohorts) -> dict[Likeness, dict[int, Match]]:
    """Each held-out case under the closest likeness that it has to one of training."""
    ways: dict[Likeness, list[dict[int, Match]]] = {
        "file": [_by(_files, cohorts)],
        "scan": [_by_fingerprint(cohorts)],
        "patient": [
            *(_by_id(ids, cohorts) for ids in (partial(_stated, is_patient_id), _dicom_patients, _named_patients)),
            _by_case_id(cohorts),
        ],
    }
    if by_name := _by_name(cohorts):
        ways.setdefault("patient" if by_name[1] else "name", []).append(by_name[0])
    found: dict[Likeness, dict[int, Match]] = {}
    for likeness, matches in ways.items():
        told = {case for earlier in found.values() for case in earlier}
        if new := {case: match for each in reversed(matches) for case, match in each.items() if case not in told}:
            found[likeness] = new
    return found


def shared_items(first: object, second: object) -> int:
    """The number of items that two data sets share, where both are parts of one and their files cannot be seen."""
    (whole, mine), (other, theirs) = _as_part(first), _as_part(second)
    if whole is None or whole is not other or (mine is None and theirs is None):
        return 0
    return len(set(mine or theirs or ()) & set(theirs or mine or ()))


def _as_part(dataset: object) -> tuple[object, list[int] | None]:
    if type(dataset) is not Subset:
        return dataset, None
    whole, indices = _as_part(dataset.dataset)
    return whole, [int(index) if indices is None else indices[index] for index in dataset.indices]


Marked = Callable[[Cohort], Iterable[tuple[int, Hashable, Hashable]]]  # a case, its key, and what identifies it


def _by(marks: Marked, cohorts: Cohorts) -> dict[int, Match]:
    trained = {mark: case for case, _, mark in reversed(list(marks(cohorts.training)))}
    held_out = marks(cohorts.held_out) if trained else ()
    return {case: Match(key, trained[mark]) for case, key, mark in held_out if mark in trained}


def _by_id(ids: Marked, cohorts: Cohorts) -> dict[int, Match]:
    """Match cases by an id, unless all have the same one, as an anonymiser leaves it."""
    distinct = {mark for cohort in (cohorts.training, cohorts.held_out) for _, _, mark in ids(cohort)}
    return _by(ids, cohorts) if len(distinct) > 1 else {}


def _by_case_id(cohorts: Cohorts) -> dict[int, Match]:
    """Match cases by a bare id.

    Such an id may count each split's rows afresh, and then the first rows of both have the same.
    """
    ids = partial(_stated, lambda key: "".join(words(key)) in ("id", "uid", "case", "caseid", "studyid"))
    found = _by_id(ids, cohorts)
    return {} if len(found) >= min(len(cohorts.training.cases), len(cohorts.held_out.cases)) else found


def _by_name(cohorts: Cohorts) -> tuple[dict[int, Match], bool] | None:
    """Match slices and patches by the pattern that the list's own names keep, and say whether it is sure."""
    both = (cohorts.training, cohorts.held_out)
    key = next((key for _, key, given in cohorts.held_out.scans if given.files), None)
    scans = [{case: given for case, own, given in cohort.scans if own == key and given.files} for cohort in both]
    if not all(scans):
        return None
    are_flat = all(len(_size(given)) < 3 for own in scans for given in own.values())
    found = grouping([{case: given.files[0] for case, given in own.items()} for own in scans], are_flat)
    if found is None or _are_classes(cohorts.training, found.groups[0]):
        return None
    trained = {group: case for case, group in sorted(found.groups[0].items(), reverse=True)}
    matches = {case: Match(key, trained[group]) for case, group in found.groups[1].items() if group in trained}
    return matches, found.is_sure


def _are_classes(cohort: Cohort, groups: Mapping[int, str]) -> bool:
    """Whether the groups are the classes that the samples state, one for one."""
    for key in filter(cohort.roles.is_class, cohort.samples[0]):
        if key not in cohort.labels and (classes := _classes(cohort, key)):
            pairs = {(group, frozenset(classes.get(case, ()))) for case, group in groups.items()}
            return len(pairs) == len({group for group, _ in pairs}) == len({held for _, held in pairs})
    return False


def _files(cohort: Cohort) -> Iterator[tuple[int, Hashable, Hashable]]:
    """What identifies each scan's file under any path or link. An array is known by its memory."""
    listed = Counter(file for _, _, given in cohort.scans for file in set(given.files))
    for case, key, given in cohort.scans:
        held = cohort.samples[case].get(key)
        if isinstance(held, np.ndarray | torch.Tensor):
            yield case, key, (held.data_ptr() if isinstance(held, torch.Tensor) else held.ctypes.data, held.shape)
        # A file among the channels of many cases stands in for a missing sequence, or is a prior.
        for file in [file for file in given.files if listed[file] == 1] or given.files[:1]:
            try:
                status = os.stat(file)
            except (OSError, ValueError):
                yield case, key, os.path.abspath(file)
            else:
                yield case, key, (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(file)


def _stated(is_id: Callable[[Hashable], bool], cohort: Cohort) -> Iterator[tuple[int, Hashable, Hashable]]:
    for case, sample in enumerate(cohort.samples):
        for key in filter(is_id, sample):
            if isinstance(held := sample[key], str | Real) and held == held and held != "":
                yield case, key, str(int(held)) if isinstance(held, Real) and held % 1 == 0 else str(held).strip()  # type: ignore[call-overload]


def _dicom_patients(cohort: Cohort) -> Iterator[tuple[int, Hashable, Hashable]]:
    return (
        (case, key, given.header.patient) for case, key, given in cohort.scans if given.header and given.header.patient
    )


def _named_patients(cohort: Cohort) -> Iterator[tuple[int, Hashable, Hashable]]:
    """The patients that paths name, as in BIDS or ``patient017``.

    The folder above counts too, since each data set numbers its own subjects.
    """
    for case, key, given in cohort.scans:
        if given.files and (found := _SUBJECT.search(given.files[0])):
            yield case, key, given.files[0][: found.end()]


def _by_fingerprint(cohorts: Cohorts) -> dict[int, Match]:
    """Match cases by their voxels' fingerprints.

    One product of matrices finds the candidates; no volume is read again.
    """
    trained, held_out = (
        [(case, key, given, given.voxels.fingerprint) for case, key, given in cohort.scans if given.voxels]
        for cohort in (cohorts.training, cohorts.held_out)
    )
    found: dict[int, Match] = {}
    for length in {len(scan[3]) for scan in trained} & {len(scan[3]) for scan in held_out} - {0}:
        ours, theirs = ([scan for scan in scans if len(scan[3]) == length] for scans in (trained, held_out))
        known = np.stack([thumbnail_of(scan[3]) for scan in ours])
        for start in range(0, len(theirs), _ROWS):
            rows = theirs[start : start + _ROWS]
            for (case, key, given, _), row in zip(rows, np.stack([thumbnail_of(scan[3]) for scan in rows]) @ known.T):
                nearest = np.argpartition(-row, min(_CANDIDATES, len(row) - 1))[:_CANDIDATES]
                same = (ours[n][0] for n in nearest if row[n] > WORTH_A_LOOK and _is_same(given, ours[n][2], row[n]))
                if (other := min(same, default=None)) is not None:
                    found.setdefault(case, Match(key, other))
    return found


def _is_same(first: Input, second: Input, correlation: float) -> bool:
    assert first.voxels and second.voxels
    prints = first.voxels.fingerprint, second.voxels.fingerprint
    if sorted(_size(first)) != sorted(
        _size(second)
    ):  # resampled: the grain is gone, and the slopes between blocks must tell
        fields, (alike, unlike) = (_field(first), _field(second)), _agreement(*map(slopes_of, prints))
        one_field = None not in fields and np.allclose(*fields, rtol=0.06)  # type: ignore[arg-type]
        least, most_unlike = (0.98, alike // 4) if one_field else (0.995, alike // 12)
        return correlation > least and unlike <= most_unlike and all(_is_noisy(grain_of(each)) for each in prints)
    mine, theirs = map(grain_of, prints)
    alike, unlike = _agreement(mine, theirs)
    if not unlike and _is_noisy(mine[mine == theirs]):
        return True  # at another contrast
    return correlation > SAME_SCAN and unlike <= alike // 4  # lossy compression turns some


def _agreement(first: np.ndarray, second: np.ndarray) -> tuple[int, int]:
    """The numbers of signs that agree and that differ."""
    return int(np.count_nonzero(first * second > 0)), int(np.count_nonzero(first * second < 0))


def _is_noisy(grain: np.ndarray) -> bool:
    return all(np.count_nonzero(grain == sign) > 40 for sign in (-1, 1))


def _size(given: Input) -> list[int]:
    """The lengths of an input's spatial axes."""
    shape = map(typical, given.header.shape if given.header else ())
    return [length for length in shape if length > MOST_CHANNELS]


def _field(given: Input) -> list[float] | None:
    """A volume's extent in millimetres."""
    if given.header is None or not given.header.located or len(_size(given)) != 3:
        return None
    return sorted(length * voxel for length, voxel in zip(_size(given), spacing(given.header.affine)))


class LoneClasses(NamedTuple):
    """The classes under one key that only one of two splits holds."""

    key: Hashable
    unseen: dict[int, list[Hashable]]  # held-out cases, with their classes that training lacks
    unscored: list[Hashable]  # classes that only training holds
    is_chance: bool  # a fair draw of so few held-out cases may well lack those


def lone_classes_in(cohorts: Cohorts) -> Iterator[LoneClasses]:
    training, held_out = cohorts.training, cohorts.held_out
    stated = [
        key for key in next(iter(training.samples), ()) if training.roles.is_class(key) and key not in training.labels
    ]
    for key in (*training.labels, *stated):
        ours, theirs = (_classes(cohort, key) for cohort in (training, held_out))
        if ours is None or theirs is None or training.roles.is_helper(key) or "instance" in "".join(words(key)):
            continue
        counts, scored = Counter(each for held in ours.values() for each in held), set().union(*theirs.values())
        # Of whole numbers that are nearly all different, such as ages, none is a class.
        if key in stated and len({*counts, *scored}) > max(3, (len(ours) + len(theirs)) // 3):
            continue
        unseen = {case: new for case, held in theirs.items() if (new := sorted(held - counts.keys(), key=str))}
        unscored = sorted(counts.keys() - scored, key=str)
        chance = min(((1 - counts[each] / (len(ours) + len(theirs))) ** len(theirs) for each in unscored), default=1)
        is_one_sided = key in stated and len(scored) == 1 < len(theirs)
        if unseen or unscored:
            yield LoneClasses(key, unseen, unscored, chance > 0.15 and not is_one_sided)


def _classes(cohort: Cohort, key: Hashable) -> dict[int, set[Hashable]] | None:
    """Each case's classes under a key. ``None`` unless those of all cases that have the key are known."""
    found: dict[int, set[Hashable]] = {}
    for case, sample in enumerate(cohort.samples):
        held, given = sample.get(key), cohort.cases[case].inputs.get(key)
        if given is None and isinstance(held, np.ndarray | torch.Tensor) and held.ndim < 2:
            held = held.tolist()
        if isinstance(held, list) and held and given is None:
            is_one_hot = len(held) > 1 and sorted(held, key=str) == [0] * (len(held) - 1) + [1]
            held = held.index(1) if is_one_hot else held[0] if len(held) == 1 else held
        if given and given.voxels and given.voxels.counts and len(given.voxels.counts) <= 10 * FEW_CLASSES:
            if any(abs(value - round(value)) > 0.06 for value in given.voxels.counts):
                return None
            found[case] = {round(value) for value in given.voxels.counts}
        elif given is None and (isinstance(held, Integral) or (isinstance(held, float) and held.is_integer())):
            found[case] = {int(held)}
        elif given is None and isinstance(held, str) and not {".", os.sep} & set(held):
            found[case] = {held}
        elif held is not None:
            return None
    return found or None
