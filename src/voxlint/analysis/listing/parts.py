"""Infers from file names alone which slices or patches were cut from one scan."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from voxlint.model.names import words

MOST_INDICES = 3  # at the end of a name, as for a patch's corner
MANY = 20  # more groups than there are likely to be sites or classes
_INDEX = re.compile(r"[\W_]*(?<![a-z])(?P<word>[a-z]*)[\W_]*(?<![\d.])\d+\W*$")  # a dot parts the numbers of a UID
_DATE = re.compile(r"(19|20)\d\d([01]\d[0-3]\d)?")
_PARTS = {*words("slice slices sl patch patches tile tiles frame crop aug roi cube chunk x y z")}
_WHOLES = {*words("case patient pat p pt subject sub scan volume vol study slide wsi")}
_PART_FIRST = re.compile(rf"(?<![a-z])((?:{'|'.join(_PARTS)})[\W_]*\d+)[\W_]*((?:{'|'.join(_WHOLES)})[\W_]*\d[^/]*)$")
_LOT = re.compile(r"(?<![a-z])(images|part|batch|shard|fold|site|centre|center|class)[\W_]*\d+$")  # holds many scans


class Grouping(NamedTuple):
    """The scan that each file of two splits seems to be cut from."""

    groups: tuple[dict[int, str], ...]  # for each split, by case
    is_sure: bool  # else the groups may be sites or classes


def grouping(splits: Sequence[Mapping[int, str]], are_flat: bool) -> Grouping | None:
    """Group the files by what is left of their names without a closing index. ``are_flat`` says that they are 2D.

    The finest grouping is taken, so that two patients of one site are never joined.
    """
    names = [{case: _PART_FIRST.sub(r"\2_\1", name) for case, name in own.items()} for own in _bare_names(splits)]
    if _are_numbered_afresh(*names):
        return None
    for _ in range(MOST_INDICES):
        ends = [{case: _INDEX.search(name) for case, name in own.items()} for own in names]
        names = [{case: end.string[: end.start()] for case, end in own.items() if end and end.start()} for own in ends]
        counters = {end["word"] for own in ends for end in own.values() if end}
        groups = {name for own in names for name in own.values()}
        keeps_a_pattern = len(counters) <= 3 and sum(map(len, names)) >= 0.9 * sum(map(len, splits))  # unlike hashes
        if len(groups) < 2 or counters & _WHOLES or not keeps_a_pattern:
            return None
        if len(groups) < sum(map(len, names)):
            return _judged(names, groups, counters <= _PARTS, are_flat)
    return None


def _judged(names: list[dict[int, str]], groups: set[str], counts_parts: bool, are_flat: bool) -> Grouping | None:
    tokens = [set(words(group)) for group in groups]
    telling = set.union(*tokens) - set.intersection(*tokens)
    numbers = [token for token in telling if token.isdigit()]
    if not numbers and not counts_parts:
        return None
    are_ids = len(groups) > 3 and any(len(number) > 2 for number in numbers)
    are_named = bool(numbers) and all(own & _WHOLES for own in tokens)
    are_dates = bool(numbers) and all(map(_DATE.fullmatch, numbers))
    are_scans = (are_ids or are_named or len(groups) >= MANY) and not (are_dates or all(map(_LOT.search, groups)))
    is_sure = (counts_parts and bool(numbers)) or (are_scans and (counts_parts or are_flat))
    return Grouping(tuple(names), is_sure)


def _bare_names(splits: Sequence[Mapping[int, str]]) -> list[dict[int, str]]:
    """The paths without the folders that hold a whole split, and without the ending that all share."""
    names = []
    for own, others in (splits, splits[::-1]):
        shared = [set.intersection(*(set(_folders(file)) for file in each.values())) for each in (own, others)]
        elsewhere = {folder for file in others.values() for folder in _folders(file)}
        # A folder that the other split has only in part is that of a split with a single patient.
        dropped = shared[0] - (elsewhere - shared[1])
        names.append(
            {
                case: "/".join([*(part for part in _folders(file) if part not in dropped), os.path.basename(file)])
                for case, file in own.items()
            }
        )
    letters = zip(*(name[::-1] for own in names for name in own.values()))
    ending = "".join(each[0] for each in takewhile(lambda each: len(set(each)) == 1, letters))
    cut = len(ending.rstrip("0123456789"))  # read backwards; an index may end alike in all
    return [{case: name[: len(name) - cut].lower() for case, name in own.items()} for own in names]


def _folders(file: str) -> list[str]:
    return re.split(r"[/\\]", file)[:-1]


def _are_numbered_afresh(first: Mapping[int, str], second: Mapping[int, str]) -> bool:
    """Whether the splits repeat each other's names. A long number is no count, and so means the same in both."""
    known = set(first.values())
    repeated = sum(name in known and not re.search(r"[1-9]\d{6}", name) for name in second.values())
    return repeated > len(second) / 10
