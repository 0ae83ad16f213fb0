"""The kernel's private disk: a new root, in which an overlay takes the writes to each real folder.

The kernel overlays no folder that has a mount point below it, so such a folder is rebuilt entry by entry.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from voxlint.runtime.disk.layers import MAILBOX, REAL_ROOT, REBUILT, Layers
from voxlint.runtime.kernel import require, syscall
from voxlint.runtime.patches import Patches

LARGEST_COPY = 1 << 20  # bytes; a larger file in a rebuilt folder is a link to the real, read-only one
_NEW_MOUNTS, _NEW_USERS, _NEW_PROCESSES = 0x20000, 0x10000000, 0x20000000
_BIND, _MOVE, _RECURSIVE, _PRIVATE, _NO_PROGRAMS = 0x1000, 0x2000, 0x4000, 0x40000, 0xE
_MOUNT_SETATTR, _AT_CWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_OF_THE_KERNEL = ("/dev", "/sys", "/proc")
_OF_THE_SYSTEM = (*_OF_THE_KERNEL, "/boot", "/efi")
_SHARED_MEMORY = "/dev/shm"


def enter_namespaces() -> None:
    """Make the next child the first of a set of processes that all end with it, and able to mount."""
    user, group = os.geteuid(), os.getegid()
    require("unshare", _NEW_PROCESSES | (_NEW_USERS if user else 0))
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)


def enter_overlay(layers: Layers, workplaces: Iterable[str]) -> None:
    """Move this process onto the private disk. Raises ``OSError`` where the kernel offers none.

    Args:
        layers: where the changes go.
        workplaces: folders in which the program is likely to write.
    """
    start = os.getcwd()
    require("unshare", _NEW_MOUNTS)
    _mount(None, "/", None, _RECURSIVE | _PRIVATE)
    _NewRoot(layers).enter([start, *workplaces])
    os.chdir(start)  # or relative paths would still lead to the real disk


def copy_between_overlays(patches: Patches) -> None:
    """An overlay can neither rename a real folder nor move or link a file to another overlay."""
    patches.around(os, "rename", _moved)
    patches.around(os, "replace", _moved)
    patches.around(os, "link", _linked)


class _NewRoot:
    def __init__(self, layers: Layers) -> None:
        self._layers, self._root, self._numbers = layers, str(layers.folder / "root"), count()
        self._mounts = _mount_points()
        self._branches = {str(folder) for point in self._mounts for folder in Path(point).parents}

    def enter(self, workplaces: Iterable[str]) -> None:
        self._try_overlay()
        for folder in (self._root, self._layers.shadow(REAL_ROOT)):
            os.mkdir(folder)
        for place in map(os.path.realpath, workplaces):
            if os.path.isdir(place):  # the kernel would not copy the folders above it that belong to other users
                os.makedirs(self._layers.shadow(place), exist_ok=True)
        if (above := str(self._layers.folder.parent)) not in self._branches:
            os.makedirs(self._layers.shadow(above), exist_ok=True)
            os.mknod(self._layers.shadow(str(self._layers.folder)), stat.S_IFCHR)  # hides the layers themselves
        _mount(str(self._layers.upper), self._root, None, _BIND)
        self._bind_read_only("/", REAL_ROOT)
        self._rebuild("/")
        _mount("proc", f"{self._root}/proc", "proc", _NO_PROGRAMS)
        if os.path.isdir(_SHARED_MEMORY):
            os.makedirs(self._layers.shadow(_SHARED_MEMORY), exist_ok=True)
            self._overlay(_SHARED_MEMORY, self._layers.shadow(_SHARED_MEMORY), self._root + _SHARED_MEMORY)
        os.chdir(self._root)
        _mount(".", "/", None, _MOVE)
        os.chroot(".")

    def _try_overlay(self) -> None:
        """Some file systems take an upper layer, but cannot mark a folder that was removed and made again."""
        lower, upper, merged = (self._layers.folder / "trial" / name for name in ("lower", "upper", "merged"))
        for folder in (lower / "old" / "inner", upper, merged):
            folder.mkdir(parents=True)
        self._overlay(str(lower), str(upper), str(merged))
        shutil.rmtree(merged / "old")
        (merged / "old").mkdir()

    def _rebuild(self, folder: str) -> None:
        entries = list(os.scandir(folder))
        os.setxattr(self._layers.shadow(folder), REBUILT, b"y")
        for entry in entries:
            shadow = self._layers.shadow(entry.path)
            if entry.path in (f"/{MAILBOX}", str(self._layers.folder)):
                continue
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), shadow)
            elif entry.is_dir():
                os.makedirs(shadow, exist_ok=True)
                self._add_folder(entry.path)
            elif entry.is_file() and os.access(entry, os.R_OK) and entry.stat().st_size <= LARGEST_COPY:
                shutil.copy2(entry.path, shadow)
            else:
                os.symlink(REAL_ROOT + entry.path, shadow)

    def _add_folder(self, folder: str) -> None:
        if folder == "/proc":
            return
        if folder in _OF_THE_KERNEL or not os.access(folder, os.R_OK | os.X_OK):
            self._bind_read_only(folder, folder)
        elif folder in self._branches:
            self._rebuild(folder)
        else:
            try:
                self._overlay(folder, self._layers.shadow(folder), self._root + folder)
            except OSError:  # such as a FAT drive
                self._bind_read_only(folder, folder)

    def _overlay(self, lower: str, upper: str, target: str) -> None:
        work = self._layers.folder / "work" / str(next(self._numbers))
        work.mkdir(parents=True)
        opened = [os.open(folder, os.O_PATH) for folder in (lower, upper, work)]  # a name may hold a comma
        try:
            folders = (f"{name}dir=/proc/self/fd/{each}" for name, each in zip(("lower", "upper", "work"), opened))
            _mount("overlay", target, "overlay", 0, ",".join((*folders, "userxattr", "volatile")))
        finally:
            for descriptor in opened:
                os.close(descriptor)

    def _bind_read_only(self, source: str, target: str) -> None:
        _mount(source, self._root + target, None, _BIND | _RECURSIVE)
        settings = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
        if syscall(_MOUNT_SETATTR, _AT_CWD, os.fsencode(self._root + target), _AT_RECURSIVE, settings, len(settings)):
            raise OSError(f"{source} cannot be made read-only")


def _mount(source: str | None, target: str, kind: str | None, flags: int, options: str | None = None) -> None:
    texts = [None if text is None else os.fsencode(text) for text in (source, target, kind, options)]
    require("mount", *texts[:3], flags, texts[3])


def _mount_points() -> list[str]:
    points = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point = os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4]))
        if b" - autofs " in line and not any(map(Path(point).is_relative_to, _OF_THE_SYSTEM)):
            raise OSError(f"what is mounted at {point} on demand would not appear")
        points.append(point)
    return points


def _moved(original: Callable[..., None], src: str, dst: str, **options: object) -> None:
    try:
        original(src, dst, **options)
    except OSError as error:
        if error.errno != errno.EXDEV or options:
            raise
        is_folder = os.path.isdir(src) and not os.path.islink(src)
        with suppress(FileNotFoundError):
            (os.rmdir if is_folder else os.remove)(dst)
        if is_folder:
            shutil.copytree(src, dst, symlinks=True)
            shutil.rmtree(src)
        else:
            shutil.copy2(src, dst, follow_symlinks=False)
            os.remove(src)


def _linked(original: Callable[..., None], src: str, dst: str, **options: object) -> None:
    try:
        original(src, dst, **options)
    except OSError as error:
        if error.errno != errno.EXDEV or options:
            raise
        shutil.copy2(src, dst)
