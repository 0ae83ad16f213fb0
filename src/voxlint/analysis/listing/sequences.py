"""Cases whose images are listed in another order than the others', and cases that are listed again."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations
from numbers import Integral
from typing import NamedTuple

from voxlint.analysis.listing.columns import MOST_CHANNELS_LISTED, Column
from voxlint.analysis.overlap import Cohort, Cohorts
from voxlint.analysis.run import Run

Marks = tuple[tuple[str, ...], ...]  # for each file of a case, the words that tell it from the case's other files

_WORD = re.compile(r"t[12][a-z]*|[^\W\d_]+|\d+")


class Disorder(NamedTuple):
    """Cases whose files are listed in another order than the usual one."""

    keys: tuple[Hashable, ...]
    usual: Marks
    cases: dict[int, Marks]


def disorder_in(columns: Sequence[Column]) -> Iterator[Disorder]:
    images = [column for column in columns if not column.is_label and not column.is_registration_side]
    if all(first.is_named_unlike(second) for first, second in combinations(images, 2)):
        return
    orders: dict[Marks, dict[Marks, list[int]]] = {}
    for case in images[0].files:
        if all(case in image.files for image in images):
            marks = _marks([image.files[case] for image in images])
            orders.setdefault(tuple(sorted(marks)), {}).setdefault(marks, []).append(case)
    for found in orders.values():
        usual = max(sorted(found), key=lambda marks: len(found[marks]))
        odd = {case: marks for marks, cases in found.items() if marks != usual for case in cases}
        moved = [image for n, image in enumerate(images) if any(marks[n] != usual[n] for marks in found)]
        keys = tuple(dict.fromkeys(image.key for image in moved))
        # Pairs under two keys may be listed both ways round on purpose.
        if odd and (len(keys) == 1 or len(moved) > 2 or len(odd) < len(found[usual])):
            yield Disorder(keys, usual, odd)


def disorder_between(cohorts: Cohorts) -> Iterator[Disorder]:
    """Held-out cases that agree with each other on an order which training never has."""
    for key in cohorts.held_out.images:
        held_out = _orders(cohorts.held_out, key)
        if len(orders := set(held_out.values())) == 1:
            (order,), trained = orders, set(_orders(cohorts.training, key).values())
            if order not in trained and (alike := [marks for marks in trained if sorted(marks) == sorted(order)]):
                yield Disorder((key,), min(alike), held_out)


def _orders(cohort: Cohort, key: Hashable) -> dict[int, Marks]:
    listed = ((case, given.files) for case, own, given in cohort.scans if own == key)
    return {case: _marks(files) for case, files in listed if 1 < len(files) <= MOST_CHANNELS_LISTED}


def doubled_in(columns: Sequence[Column]) -> Iterator[tuple[Column, Column, list[int]]]:
    """The cases that list one file in two channels, where the other cases have two files."""
    for first, second in combinations([column for column in columns if not column.is_label], 2):
        if first.key == second.key and not first.is_named_unlike(second):
            cases = [case for case, file in first.files.items() if second.files.get(case) == file]
            # The first and last slices of a volume stand in for their own missing neighbours.
            others = {file for case, file in first.files.items() if second.files.get(case) != file}
            if cases and others and others.isdisjoint(second.files.values()):
                yield first, second, cases


def sorted_as_text(run: Run) -> Iterator[tuple[Hashable, list[int]]]:
    """Lists of slices in which ``10.png`` comes before ``2.png``."""
    for key in run.loaded:
        inputs = ((case, run.cases[case].inputs.get(key)) for case in run.order)
        if cases := [case for case, given in inputs if given and len(given.files) > 9 and _is_missorted(given.files)]:
            yield key, cases


def _is_missorted(files: Sequence[str]) -> bool:
    parts = [re.split(r"(\d+)", file) for file in files]
    varying = [column for column in zip(*parts) if len(set(column)) > 1]
    if list(files) != sorted(files) or len(varying) != 1 or not all(map(str.isdecimal, varying[0])):
        return False
    numbers = list(map(int, varying[0]))
    return numbers != sorted(numbers)


def contradictions_in(run: Run, columns: Sequence[Column]) -> dict[int, tuple[Hashable, int]]:
    """Cases that are alike but for their class, each with the key and the other case. Not where that is the custom."""
    found: dict[int, tuple[Hashable, int]] = {}
    groups = _by_file(columns)
    if 2 * sum(map(len, groups)) > len(run.cases) + 1:
        return found
    for first, *others in groups:
        for case in others:
            mine, theirs = run.samples[case], run.samples[first]
            differing = [key for key in mine if repr(mine[key]) != repr(theirs.get(key))]
            if len(differing) == 1 and run.roles.is_target(key := differing[0]) and isinstance(mine[key], Integral):
                found.update({case: (key, first), first: (key, case)})
    return found


def _by_file(columns: Sequence[Column]) -> list[list[int]]:
    """The cases of each image that is listed more than once."""
    if not columns or len(set(columns[0].files.values())) == len(columns[0].files):
        return []
    cases: dict[str, list[int]] = {}
    for case, file in sorted(columns[0].files.items()):
        cases.setdefault(file, []).append(case)
    return [group for group in cases.values() if len(group) > 1]


def repeats_in(run: Run, columns: Sequence[Column]) -> dict[int, int]:
    """Each case that repeats an earlier one, with that one. None if all are listed equally often."""
    alike: dict[Hashable, list[int]] = {}
    for group in _by_file(columns):
        for case in group:
            entries = tuple(held if type(held) is str else repr(held) for held in run.samples[case].values())
            alike.setdefault((group[0], entries), []).append(case)
    counts = list(map(len, alike.values()))
    if len(set(counts)) == 1 and sum(counts) == len(columns[0].files):
        return {}
    return {case: first for first, *others in alike.values() for case in others}


def _marks(paths: Sequence[str]) -> Marks:
    """The words that tell each of a case's files from the others.

    Numbers count only where words do not tell the files apart, since a series' number differs by case.
    """
    words = [_WORD.findall(path.lower()) for path in paths]
    start = next((n for n, row in enumerate(zip(*words)) if len(set(row)) > 1), 0)
    tails = [path[start:] for path in words]
    for own in ([[word for word in tail if not word.isdigit()] for tail in tails], tails):
        common = set.intersection(*map(set, own))
        marks = tuple(tuple(dict.fromkeys(word for word in path if word not in common)) for path in own)
        if len(set(marks)) == len(marks):
            break
    return marks
