"""A case's files belong to different patients.

Two folders that are sorted and zipped go out of step when one lacks a file, or when their names sort differently:
`case10_0000` comes before `case1_0000`, but `case1.` before `case10.`. It shows where the names in the list follow a
pattern and some break it, or where one label file serves two images while the others have their own. Names that share
nothing stay quiet, as do pairs that their folders or their headers bear out.

Bad:
    images, labels = [scan(f"ct_{n}") for n in (1, 10, 2)], [mask(f"seg_{n}") for n in (1, 2, 10)]
    check_pipeline([load], keys, [dict(zip(keys, files)) for files in zip(images, labels)])
Good:
    check_pipeline([load], keys, [{"image": scan(f"ct_{n}"), "label": mask(f"seg_{n}")} for n in (1, 2, 10)])
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from voxlint.analysis.listing.columns import Column, columns_of
from voxlint.analysis.run import Run
from voxlint.model.case import DataRoot
from voxlint.model.finding import Finding
from voxlint.model.privacy import private

_FIX = "build each path from the case's id, and do not zip two listings"

Name = frozenset[str]  # the words and numbers of a path that tell its case

PATTERN = 0.6  # the share of the files that must be named after an image of the list
_TOKEN = re.compile(r"[^\W\d_]+|(?:[1-9]\d*|0(?!\d))")  # numbers without their leading zeros
_DIGITS = re.compile(r"\d+")


class Partners(NamedTuple):
    """How the files of ``column`` are named after those of ``image``."""

    column: Column
    image: Column
    kept: frozenset[int]  # cases whose two files are named alike
    crossed: Mapping[int, int | None] = {}  # the others, each with the case that its file is named after, if any
    off_by_one: bool = False  # one column counts from 0, and the other from 1


def find(run: Run) -> Iterator[Finding]:
    if len(run.cases) < 2:
        return
    for partners in partners_of(run.once(columns_of)):
        column, image, _, crossed, off_by_one = partners
        keys = (column.key, image.key)
        if crossed:
            reasons = {
                case: f"{column} is named after " + ("no listed image" if owner is None else f"case {owner}")
                for case, owner in crossed.items()
            }
            message = f"{column} is listed with another case's {image}, to judge by their names"
            details = _pairs(run, partners, crossed)
            yield run.about_cases(
                "wrong-pairing", "note" if off_by_one else "warning", keys, reasons, message, _FIX, details
            )
        elif shared := shared_labels(partners):
            reasons = {case: f"case {other} has the same {column}" for case, other in shared.items()}
            message = f"one file is the {column} of different images"
            yield run.about_cases(
                "wrong-pairing", "warning", keys, reasons, message, _FIX, _pairs(run, partners, shared)
            )


def _pairs(run: Run, partners: Partners, cases: Iterable[int]) -> list[str]:
    root, columns = DataRoot(run.cases), (partners.image, partners.column)
    return [
        private(" with ".join(root.shortened(column.files[case]) for column in columns), f"see case {case}")
        for case in sorted(cases)[:2]
    ]


def partners_of(columns: Sequence[Column]) -> Iterator[Partners]:
    """Each column with the images that it follows best: ``moving_label`` need not follow ``fixed_image``."""
    for position, column in enumerate(columns):
        images = [image for image in columns[:position] if not image.is_label and not image.channel]
        own = [image for image in images if image.key == column.key]
        found = []
        for image in own or images:
            found.append(_compared(column, image))
            if len(found[-1].kept) == len(column.files):
                break
        if found:
            yield max(found, key=lambda partners: len(partners.kept))


def shared_labels(partners: Partners) -> dict[int, int]:
    """Cases whose label file another image has too, each with such a case.

    Quiet where sharing is the list's custom, as for the sequences of one session, or where the names bear it out.
    """
    column, image = partners.column, partners.image
    if not column.is_label or column.is_helper or column.is_registration_side:
        return {}
    if len(set(column.files.values())) == len(column.files):
        return {}
    owners: dict[str, dict[str, int]] = {}
    for case, file in column.files.items():
        if case in image.files:
            owners.setdefault(file, {}).setdefault(image.files[case], case)
    shared = [list(cases.values()) for cases in owners.values() if len(cases) > 1]
    is_rare = 2 * len(shared) < len(owners)
    if not shared or not (is_rare or (len(owners) == 1 and len(shared[0]) > 2)):
        return {}
    return {
        case: cases[case == cases[0]]
        for cases in shared
        if not _share_a_folder(column, image, cases)
        for case in cases
        if case not in partners.kept
    }


def _compared(column: Column, image: Column) -> Partners:
    cases = [case for case in column.files if case in image.files]
    mine, theirs = column.middles, image.middles
    if len(cases) > 1 and all(mine[case] == theirs[case] for case in cases):
        return Partners(column, image, frozenset(cases if any(mine.values()) else ()))
    if _numbered_alike((mine[case], theirs[case]) for case in cases):
        return Partners(column, image, frozenset(cases))
    own, other = _names(column), _names(image)
    common = frozenset().union(*own.values()) & frozenset().union(*other.values())
    if not common:
        return Partners(column, image, frozenset())
    kept, crossed, strays = _sorted_by_name(cases, own, other, common)
    crossed = {
        case: owner
        for case, owner in crossed.items()
        if not _borne_out(column, image, case, owner)
        if owner in crossed or not _share_a_folder(column, image, (case, owner))
    }
    found = Partners(column, image, frozenset(kept))
    mostly_kept = len(kept) >= max(2, PATTERN * len(cases))
    if not mostly_kept and not (
        _must_match(column, image) and len(kept) + len(crossed) >= max(2, PATTERN * len(cases))
    ):
        return found
    if (column.is_registration_side or image.is_registration_side) and not column.is_label:
        return found
    forms = Counter(_form(column, image, case) for case in (*kept, *crossed)) if strays else Counter()
    strays = [
        case
        for case in strays
        if forms[_form(column, image, case)] > 1 and not _borne_out(column, image, case, None)
        if crossed or len(kept) >= 3 * len(strays)
    ]
    counted_from = [min(map(int, _numbers(frozenset().union(*names.values()))), default=0) for names in (own, other)]
    return found._replace(crossed={**crossed, **dict.fromkeys(strays)}, off_by_one=not kept and sum(counted_from) == 1)


def _sorted_by_name(
    cases: Sequence[int], own: Mapping[int, Name], other: Mapping[int, Name], common: Name
) -> tuple[set[int], dict[int, int], list[int]]:
    """The cases whose file is named after their own image, after another case's, and after no listed image."""
    named_after: dict[Name, int] = {}
    for case, name in other.items():
        named_after.setdefault(name & common, case)
    kept, crossed, strays = set(), {}, []
    for case in cases:
        name, images = own[case] & common, other[case] & common
        if name and images and (name <= images or images <= name):
            kept.add(case)
        elif name and name in named_after:
            crossed[case] = named_after[name]
        elif _numbers(own[case]) and _numbers(other[case]) and own[case].isdisjoint(_numbers(other[case])):
            strays.append(case)
    return kept, crossed, strays


def _numbered_alike(pairs: Iterable[tuple[str, str]]) -> bool:
    """Whether each pair of paths has the same numbers, which no other has. A quick way out for most lists."""
    seen = set()
    for first, second in pairs:
        numbers = _DIGITS.findall(first)
        if not numbers or set(numbers) != set(_DIGITS.findall(second)) or (name := " ".join(numbers)) in seen:
            return False
        seen.add(name)
    return len(seen) > 1


def _must_match(column: Column, image: Column) -> bool:
    """Whether both columns must show one case, unlike two unpaired domains or the neighbours of a slice."""
    belongs = column.is_label or column.key == image.key
    return belongs and set(column.files.values()).isdisjoint(image.files.values())


def _names(column: Column) -> dict[int, Name]:
    names = {case: frozenset(_TOKEN.findall(middle.lower())) for case, middle in column.middles.items()}
    in_all = frozenset.intersection(*names.values())
    return {case: name - in_all for case, name in names.items()} if in_all else names


def _numbers(name: Name) -> list[str]:
    return [token for token in name if token.isdecimal()]


def _form(column: Column, image: Column, case: int) -> tuple[str, str]:
    return _DIGITS.sub("0", column.middles[case]), _DIGITS.sub("0", image.middles[case])


def _borne_out(column: Column, image: Column, case: int, owner: int | None) -> bool:
    """Whether the folders or the headers put the file with the image that it is listed with, whatever its name."""
    folder = os.path.dirname(column.files[case])
    if owner is None:
        return folder == os.path.dirname(image.files[case]) and os.sep in column.middles[case]
    grid, listed, named = (h[:1] + h[2:3] for h in (column.headers[case], image.headers[case], image.headers[owner]))
    by_folder = folder == os.path.dirname(image.files[case]) != os.path.dirname(image.files[owner])
    return by_folder or (column.channel is None and grid == listed != named)


def _share_a_folder(column: Column, image: Column, cases: Sequence[int]) -> bool:
    """Whether the cases' files lie in a folder of their own, as a patient's scans do."""
    folders = {os.path.dirname(path) for case in cases for path in (column.files.get(case, ""), image.files[case])}
    return len(folders) == 1 and os.sep in image.middles[cases[0]]
