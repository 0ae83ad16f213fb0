"""Made-up paths and ids. Stand-ins travel under these, so that nothing can store them as a real case."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from pathlib import Path, PurePath

import numpy as np

from voxlint.model.case import Sample
from voxlint.model.names import BY_NAME, KeyRoles, words
from voxlint.model.spec import Spec
from voxlint.runtime.calls import scratch_folder

FIRST_NUMBER = 900_000_001
_ID_WORDS = frozenset((
    "id", "ids", "uid", "uuid", "pid", "sid", "mrn", "idx", "index", "key", "name", "fname", "filename", "file", "path",
    "dir", "folder", "stem", "patient", "subject", "sub", "case", "study", "series", "accession", "session", "exam",
    "sample", "record",
))  # fmt: skip
_CATEGORY_WORDS = frozenset((
    "modality", "modalities", "sequence", "contrast", "phase", "split", "fold", "mode", "task", "organ", "sex",
    "gender", "type", "view", "plane", "side",
))  # fmt: skip
_SUFFIX = re.compile(r"(\.[a-zA-Z][a-zA-Z0-9]{0,4})?\.[a-zA-Z][a-zA-Z0-9]{0,5}$")
_numbers = count(FIRST_NUMBER)


def identifies(key: Hashable, held: object, sampled_cases: Sequence[Sample] = (), roles: KeyRoles = BY_NAME) -> bool:
    """Whether an entry may tell one case from all others, unlike a class, a modality or a size."""
    if isinstance(held, Mapping):
        return any(identifies(name, entry) for name, entry in held.items())
    if isinstance(held, list | tuple):
        return any(identifies(key, entry) for entry in held)
    if isinstance(held, os.PathLike) or (isinstance(held, str) and (_SUFFIX.search(held) or re.search(r"[/\\]", held))):
        return True
    if not isinstance(held, str | int | np.integer) or isinstance(held, bool) or held == "":
        return False
    if roles.stated(key) == "label" or "class" in words(key):
        return False
    if not _ID_WORDS.isdisjoint(words(key)):
        return True
    if any(isinstance(entry, Spec) for sample in sampled_cases for entry in sample.values()):
        return False
    others = [sample[key] for sample in sampled_cases if isinstance(sample.get(key), str | int | np.integer)]
    if isinstance(held, str) and len(others) == 1:  # one case cannot show that others share it
        return _CATEGORY_WORDS.isdisjoint(words(key))
    is_unique = len(set(others)) == len(others) > (1 if isinstance(held, str) else 2)
    return is_unique or re.search(r"\d\d" if isinstance(held, str) else r"\d{4}", str(held)) is not None


class Alias:
    """One made-up case. Each set of stand-ins gets its own, so that a cache never answers for other voxels."""

    def __init__(self) -> None:
        self._number, self._files = next(_numbers), count()

    def path(self, real: object) -> str:
        """A made-up path with the real suffix, in a folder where a write can be seen and does no harm."""
        suffix = _SUFFIX.search(str(real))
        return f"{_folder()}{os.sep}alias{next(self._files)}_{self._number}{suffix[0] if suffix else ''}"

    def of(self, key: Hashable, held: object, surely: bool = True) -> object:
        """A made-up value in place of an entry that identifies its case."""
        if isinstance(held, dict):
            return {name: self.of(name, entry, surely=False) for name, entry in held.items()}
        if type(held) in (list, tuple):
            return type(held)(self.of(key, entry, surely=False) for entry in held)  # type: ignore[call-arg, attr-defined]
        if not surely and not identifies(key, held):
            return held
        if isinstance(held, int | np.integer):
            return self._number if isinstance(held, int) else np.int64(self._number)
        if isinstance(held, str) and not identifies(None, re.sub(r"\d", "", held)):
            return str(self._number) if held.isdigit() else f"alias_{self._number}"
        return Path(self.path(held)) if isinstance(held, PurePath) else self.path(held)


def _folder() -> str:
    return os.path.join(scratch_folder() or os.devnull, "aliases")


def prepare_folder() -> None:
    if scratch_folder() and not os.path.isdir(_folder()):  # each attempt to make it waits for the supervisor
        os.makedirs(_folder(), exist_ok=True)


def was_written() -> bool:
    """Whether code has written beside a made-up path, as it would beside a real one. Empties the folder."""
    if not scratch_folder() or not os.listdir(_folder()):
        return False
    os.rename(_folder(), f"{_folder()}{next(_numbers)}")
    return True
