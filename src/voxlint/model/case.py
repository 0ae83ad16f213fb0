"""One case of the data: what it is given as, what it ends as, and the role of each key."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from voxlint.model.delivered import Delivered
from voxlint.model.header import Header, VoxelSummary
from voxlint.model.layout import Layout

Sample = Mapping[Any, Any]  # one entry of a data list
Basis = Literal["rule", "probe", "unknown"]  # how a step was analysed, from best to worst


class Role(NamedTuple):
    """What a key holds, and the evidence for that."""

    name: Literal["image", "label", "soft label", "weight", "class", "points", "boxes", "other"]
    why: str


class Input(NamedTuple):
    """One image of a case, as given."""

    files: tuple[str, ...]  # none for arrays and Specs
    header: Header | None  # None where it could not be read
    voxels: VoxelSummary | None = None  # under ``voxels=True``
    delivered: tuple[Delivered, ...] = ()  # then also each key that is made of it


class Case(NamedTuple):
    """One sample of the data: the images that it is given as, and the items that it ends as."""

    inputs: Mapping[Hashable, Input]
    outputs: tuple[Layout, ...]  # several where draws change the structure; none where the case raises
    split: str = ""  # such as "training", where a report covers several data lists

    def file(self, key: Hashable = None) -> str:
        """The first file of ``key``, or else of the case. Empty if it has none."""
        candidates = (self.inputs.get(key), *self.inputs.values())
        return next((given.files[0] for given in candidates if given and given.files), "")


class DataRoot:
    """The deepest folder that holds all files. Unreadable ones do not count, or one mistyped path would lift it."""

    def __init__(self, cases: Iterable[Case]) -> None:
        inputs = [given for case in cases for given in case.inputs.values() if given.files]
        readable = [given for given in inputs if given.header is not None]
        files = [file for given in readable or inputs for file in given.files]
        spellings: dict[tuple[str, int], list[str]] = {}
        if files and min(files)[:1] == max(files)[:1] and ".." not in "\0".join(files):
            spellings[files[0][:1], 0], files = files, []
        for file in files:
            spellings.setdefault((file[:1], file.count("..")), []).append(file)
        # Of paths that are spelt alike, the first and the last in order bound what all have in common.
        ends = [os.path.dirname(os.path.abspath(end(alike))) for alike in spellings.values() for end in (min, max)]
        one_drive = len({os.path.splitdrive(folder)[0] for folder in ends}) == 1
        self._prefix = os.path.join(os.path.commonpath(ends), "") if one_drive else ""

    def below(self, file: str) -> str | None:
        """The path from the root; ``None`` for a file elsewhere."""
        is_plain = os.sep == "/" and file.startswith("/") and not any(map(f"{file}/".__contains__, ("/.", "//")))
        full = file if is_plain else os.path.abspath(file)
        return full[len(self._prefix) :] if self._prefix and full.startswith(self._prefix) else None

    def shortened(self, file: str) -> str:
        return file and (self.below(file) or file)
