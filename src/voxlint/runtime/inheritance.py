"""Cuts a forked worker off from what it shares with its parent: open files, connections and mapped memory."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import stat
from collections.abc import Collection
from contextlib import suppress

_SHARED_MAPPING = re.compile(r" rw.s ([0-9a-f]+) ([0-9a-f]+):([0-9a-f]+) (\d+) *(.*)")
_MAP_FIXED, _MAP_NORESERVE, _MREMAP_TO = 0x10, 0x4000, 3


def cut_off(kept: Collection[int]) -> list[int]:
    """Cut this process off, and give the descriptors that can no longer be written to. What was readable stays so."""
    files = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # that of the listing itself
            files[descriptor] = os.fstat(descriptor)
    _make_mappings_private({(status.st_dev, status.st_ino): descriptor for descriptor, status in files.items()})
    return [number for number, status in files.items() if number not in kept and _replace(number, status)]


def _replace(descriptor: int, status: os.stat_result) -> bool:
    import fcntl  # which Windows lacks

    access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    if stat.S_ISDIR(status.st_mode) or (stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) == 1):
        return False  # a folder, or a device such as /dev/urandom
    is_output = access == os.O_WRONLY or descriptor in (1, 2)  # a log, whose lines are dropped
    own = None
    if stat.S_ISREG(status.st_mode) and not is_output:  # opened anew, or reading would move the parent's position
        with suppress(OSError):
            own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    is_whole = is_output or (own is not None and access == os.O_RDONLY)
    own = os.open(os.devnull, os.O_WRONLY if is_output else os.O_RDONLY) if own is None else own
    os.dup2(own, descriptor)
    os.close(own)
    return not is_whole


def _make_mappings_private(descriptors: dict[tuple[int, int], int]) -> None:
    with open("/proc/self/maps", "rb") as listing:
        text = os.fsdecode(listing.read())
    for found in _SHARED_MAPPING.finditer(text):
        start, end = (
            int(address, 16) for address in text[text.rfind("\n", 0, found.start()) + 1 : found.start()].split("-")
        )
        offset, major, minor = (int(number, 16) for number in found.groups()[:3])
        inode, path = int(found[4]), found[5]
        descriptor = descriptors.get((os.makedev(major, minor), inode))
        if descriptor is not None:
            path = f"/proc/self/fd/{descriptor}"
        if not _remap(start, end - start, path, inode, offset) and not path.startswith(("/dev/nvidia", "anon_inode:")):
            _replace_by_copy(start, end - start)


def _libc_call(name: str, *arguments: int) -> int:
    function = getattr(ctypes.CDLL(None), name)
    function.restype = ctypes.c_long
    return int(function(*map(ctypes.c_long, arguments)))


def _remap(start: int, length: int, path: str, inode: int, offset: int) -> bool:
    """Map the same file in its place, to be copied page by page as it is written to. False where that fails."""
    try:
        status = os.stat(path)
        if status.st_ino != inode or not stat.S_ISREG(status.st_mode):
            return False
        with open(path, "rb", buffering=0) as file:
            flags = mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE
            access = mmap.PROT_READ | mmap.PROT_WRITE
            return _libc_call("mmap", start, length, access, flags, file.fileno(), offset) == start
    except OSError:
        return False


def _replace_by_copy(start: int, length: int) -> None:
    """Replace a mapping by a private copy, for memory whose file is gone, or that never had one."""
    copy = _libc_call("mmap", 0, length, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if copy == -1:
        raise MemoryError("there is no room for a private copy of shared memory")
    ctypes.memmove(copy, start, length)
    _libc_call("mremap", copy, length, length, _MREMAP_TO, start)
