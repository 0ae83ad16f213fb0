"""The folders of a private disk, and what its upper layer says of the real files."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import NamedTuple

MAILBOX = ".voxlint"  # in the upper layer's root: what the program's processes and their caller tell each other
OPAQUE = "user.overlay.opaque"  # an overlay's mark on a folder below which nothing real shows
REBUILT = "user.voxlint.rebuilt"  # marks a folder that was given an entry for each real one
REAL_ROOT = f"/{MAILBOX}/real"  # under an overlay, the real files, read-only
_CHUNK = 1 << 20


class Losses(NamedTuple):
    """The real files and folders that a program would have cost."""

    deleted: list[str]
    overwritten: list[str]


class Layers(NamedTuple):
    """Where a private disk keeps what is written to it."""

    folder: Path

    @property
    def upper(self) -> Path:
        return self.folder / "upper"

    @property
    def mailbox(self) -> Path:
        return self.upper / MAILBOX

    @property
    def removals(self) -> Path:
        """The paths that a diverted program has removed, each ended by a null byte."""
        return self.mailbox / "removals"

    def shadow(self, path: str) -> str:
        """The place of a real, absolute path in the upper layer."""
        drive, rest = os.path.splitdrive(path)
        return os.path.join(self.upper, drive.replace(":", "").lstrip(os.sep), rest.lstrip(os.sep)).rstrip(os.sep)

    def unshadowed(self, path: str) -> str:
        """The real path that one in the upper layer stands for."""
        parts = Path(path).relative_to(self.upper).parts
        if os.name == "nt" and parts:
            return os.path.join(f"{parts[0]}:\\" if len(parts[0]) == 1 else f"\\\\{parts[0]}\\", *parts[1:])
        return os.path.join(os.sep, *parts)

    def removed(self) -> set[str]:
        with suppress(FileNotFoundError):
            return set(map(os.fsdecode, self.removals.read_bytes().split(b"\0")[:-1]))
        return set()

    def losses(self) -> Losses:
        """Adding to a file is no loss, nor is writing the same bytes again."""
        losses = Losses([], [])
        for path, is_deleted in self._lost_below(str(self.upper), self.removed(), is_opaque=False):
            if not Path(path).is_relative_to(self.folder):
                (losses.deleted if is_deleted else losses.overwritten).append(path)
        return losses

    def _lost_below(self, folder: str, removed: set[str], is_opaque: bool) -> Iterator[tuple[str, bool]]:
        real_folder, names = self.unshadowed(folder), set(_listed(folder))
        is_opaque = is_opaque or real_folder in removed or _is_marked(folder, OPAQUE)
        if is_opaque:
            hidden = set(_listed(real_folder))
        elif _is_marked(folder, REBUILT):  # it lacks what other programs have put there since
            made = os.stat(self.upper.parent).st_mtime
            hidden = {name for name in _listed(real_folder) if _changed_at(os.path.join(real_folder, name)) <= made}
        else:
            hidden = {os.path.basename(path) for path in removed if os.path.dirname(path) == real_folder}
        yield from ((os.path.join(real_folder, name), True) for name in sorted(hidden - names))
        for name in sorted(names):
            path = os.path.join(folder, name)
            real, mode = self.unshadowed(path), os.lstat(path).st_mode
            if not os.path.lexists(real):
                continue
            if stat.S_ISDIR(mode) and not os.path.islink(real):
                yield from self._lost_below(path, removed, is_opaque)
            elif stat.S_ISCHR(mode):  # an overlay's mark for what was removed
                yield real, True
            elif not _keeps_content(path, real):
                yield real, False

    def remove(self) -> None:
        """Remove all of it, also what the program has made read-only. No link is followed."""
        for folder, folders, files in os.walk(self.folder):
            for name in folders + files if os.name == "nt" else folders:
                if not os.path.islink(path := os.path.join(folder, name)):
                    with suppress(OSError):
                        os.chmod(path, stat.S_IRWXU)
        shutil.rmtree(self.folder, ignore_errors=True)


def _listed(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _changed_at(path: str) -> float:
    try:
        return os.lstat(path).st_ctime
    except OSError:
        return inf


def _is_marked(folder: str, mark: str) -> bool:
    try:
        return os.getxattr(folder, mark) == b"y"
    except (AttributeError, OSError):  # only Linux has the call
        return False


def _keeps_content(new: str, real: str) -> bool:
    if os.path.islink(new):
        return os.readlink(new) in (REAL_ROOT + real, os.path.islink(real) and os.readlink(real))
    if os.path.islink(real) or not (os.path.isfile(new) and os.path.isfile(real)):
        return False
    with suppress(OSError), open(new, "rb") as after, open(real, "rb") as before:
        return all(after.read(len(chunk)) == chunk for chunk in iter(lambda: before.read(_CHUNK), b""))
    return True
