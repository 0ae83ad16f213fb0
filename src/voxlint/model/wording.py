"""Phrases that findings share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from difflib import get_close_matches

from voxlint.model.case import Case, DataRoot
from voxlint.model.privacy import private


def listed(items: Iterable[object]) -> str:
    """The items as a list in a sentence: ``a, b and c``."""
    words = [str(item) for item in items]
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def quoted(keys: Iterable[Hashable]) -> str:
    return listed(f"'{key}'" for key in keys)


def verb(subjects: Sequence[object], singular: str, plural: str) -> str:
    return singular if len(subjects) == 1 else plural


def case_names(cases: Sequence[Case], indices: Sequence[int], key: Hashable = None, most: int = 3) -> str:
    """Cases as in ``case 17 (liver/ct.nii.gz)``, by the file of ``key`` or else the first. The files are private."""
    root = DataRoot(cases)
    files = {index: root.shortened(cases[index].file(key)) for index in indices[:most]}
    names = [f"case {index}" + (file and private(f" ({file})")) for index, file in files.items()]
    return listed(names + ([f"{len(indices) - most:,} more"] if len(indices) > most else []))


def share(part: int, whole: int) -> str:
    """A count of cases, as in ``3 of 10,000 cases``."""
    return f"{part:,} of {counted(whole, 'case')}"


def inert(text: object) -> str:
    """Spell out control characters, so that they cannot move a cursor, start a line or reverse the text."""
    plain = str(text)
    return plain if plain.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in plain)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def nearest(key: Hashable, known: Sequence[Hashable], cutoff: float = 0.6) -> str | None:
    names = {str(name).lower(): str(name) for name in known}
    return next((names[name] for name in get_close_matches(str(key).lower(), names, 1, cutoff)), None)
