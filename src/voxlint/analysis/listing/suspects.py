"""What names, headers and sizes on disk say of whether a file is a mask. None of it is proof."""

from __future__ import annotations

import os
import stat
from collections import Counter
from math import nan

from voxlint.analysis.listing.columns import Column
from voxlint.analysis.run import Run
from voxlint.model.names import has_label_word
from voxlint.readers.profiles import FEW_CLASSES

# A label's size on disk, as a share of its image's. A mask compresses far better than a scan.
MASK_SIZE, SWAPPED_SIZE = 1 / 3, 1.5
MOST_SIZED = 500  # cases; in a longer list, only those that are named or stored unlike the rest
MANY_CLASSES = 150  # more than an atlas of the whole body has


def named_as_masks(column: Column) -> set[int]:
    """The cases whose path has a word for a mask.

    It may stand in the name of the file or its folder, or in any part that the other cases lack.
    """
    first = next(iter(column.files.values()))
    above = first.rpartition(os.sep)[0].rpartition(os.sep)[0]
    if len(column.files) == 1:
        return set(column.files if has_label_word(first[len(above) :]) else ())
    start, end = column.affixes
    if has_label_word(f"{start[len(above) :]} {end[::-1]}"):
        return set(column.files)
    if not has_label_word(" ".join(column.middles.values())):
        return set()
    return {case for case, middle in column.middles.items() if has_label_word(middle)}


def by_summary(run: Run, column: Column, few: bool) -> set[int]:
    """Under ``voxels=True``, the cases that hold few values, or many."""
    if column.channel is not None or not run.examiner.options.voxels:
        return set()
    summaries = ((case, run.cases[case].inputs[column.key].voxels) for case in column.files)
    counts = ((case, len(held.counts or range(1000))) for case, held in summaries if held and held.low < held.high)
    return {case for case, count in counts if (count <= FEW_CLASSES if few else count > MANY_CLASSES)}


def outsized(label: Column, image: Column) -> list[int]:
    """The cases whose label is too large beside its image, unlike the others'."""
    cases = [case for case in label.files if case in image.files]
    if len(cases) < 2:
        return []
    named = named_as_masks(label)
    odd = {*_stored_like(label, image), *_stored_like(image, label), *(label.files.keys() - named if named else ())}
    sized = cases if len(cases) <= MOST_SIZED else [*cases[:9], *(case for case in cases if case in odd)]
    ratios = {case: ratio for case in sized if (ratio := _ratio(label, image, case)) == ratio}
    usual = sorted(ratios[case] for case in cases[:9] if case in ratios)
    limit = 5 * usual[(len(usual) - 1) // 2] if usual else 0
    return [case for case, ratio in ratios.items() if ratio > MASK_SIZE and (ratio > limit or case in odd)]


def first_ratio(label: Column, image: Column) -> float:
    return next((_ratio(label, image, case) for case in label.files if case in image.files), nan)


def seems_a_mask(label: Column) -> bool:
    """Whether an uncompressed file, whose size tells nothing, is enough like a mask to spare reading it."""
    case, file = next(iter(label.files.items()))
    is_compressed = file.endswith((".gz", ".png", ".npz"))
    return not is_compressed and (label.headers[case].dtype in ("uint8", "bool") or case in named_as_masks(label))


def _stored_like(column: Column, other: Column) -> list[int]:
    """The cases that are stored unlike most of their own column, and like most of the other."""
    forms = [(header.dtype, header.channel_dim) for header in column.headers.values()]
    if len(set(forms)) == 1:
        return []
    theirs = Counter((header.dtype, header.channel_dim) for header in other.headers.values()).most_common(1)[0][0]
    cases = [case for case, form in zip(column.headers, forms) if form == theirs]
    return cases if 2 * len(cases) <= len(forms) else []


def _ratio(label: Column, image: Column, case: int) -> float:
    """The size of a label's file over that of its image's, or NaN for a folder."""
    try:
        mine, theirs = os.stat(label.files[case]), os.stat(image.files[case])
    except (OSError, ValueError):  # a reader of the user's own may take any name
        return nan
    return mine.st_size / theirs.st_size if stat.S_ISREG(mine.st_mode & theirs.st_mode) and theirs.st_size else nan
