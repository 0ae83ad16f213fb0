"""Refuses a process's writes from within Python. This is all that stops them where the kernel has no lock."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from voxlint.runtime.audit import listen
from voxlint.runtime.errors import SideEffect
from voxlint.runtime.heartbeat import Heartbeat
from voxlint.runtime.native_files import Access, redirect_native_files
from voxlint.runtime.patches import Patches

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_TRUNC
LAUNCHES = ("os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.startfile", "subprocess.Popen")
_CONNECTIONS = ("socket.connect", "socket.sendto")
# The audit events that change files, each with the places of the paths among its arguments.
_WRITES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("open", "os.mkdir", "os.remove", "os.rmdir", "os.truncate", "shutil.rmtree"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.chflags", "os.utime", "os.setxattr", "os.removexattr"), (0,)),
    **dict.fromkeys(("os.rename", "os.link", "_winapi.CopyFile2"), (0, 1)),
    "os.symlink": (1,),
}
WRITES = tuple(_WRITES)


def written_paths(event: str, arguments: tuple[Any, ...]) -> list[Any]:
    """The paths that the call behind an audit event is about to change."""
    if event not in _WRITES or (event == "open" and not arguments[2] & WRITE_FLAGS):
        return []
    if event == "os.mkdir" and os.path.lexists(arguments[0]):  # which raises FileExistsError by itself
        return []
    if event in ("os.remove", "os.rmdir") and arguments[1] != -1:  # within a tree that rmtree has asked for
        return []
    paths = (arguments[place] for place in _WRITES[event])
    return [path for path in paths if not isinstance(path, int) and path != os.devnull]


def is_within(path: Any, folder: str) -> bool:
    """Whether a path leads into ``folder``, which is a real path."""
    return os.path.join(os.path.realpath(os.fsdecode(path)), "").startswith(os.path.join(folder, ""))


class _WorkerGuard:
    def __init__(self, scratch: Path, heartbeat: Heartbeat) -> None:
        self._scratch, self._heartbeat = os.path.realpath(scratch), heartbeat

    def checked(self, path: Any, access: Access = "write") -> Any:
        if access == "write" and not is_within(path, self._scratch):
            self._refuse()
        return path

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect" and sys._getframe(2).f_code.co_name.endswith("socketpair"):
            return  # as Windows makes one for asyncio
        if event not in _WRITES:
            self._refuse()
        for path in written_paths(event, arguments):
            self.checked(path)

    def _refuse(self) -> None:
        self._heartbeat.refused = True
        raise SideEffect


def start_guard(scratch: Path, heartbeat: Heartbeat) -> None:
    """Confine a worker to its scratch folder for good, since an audit hook cannot be removed."""
    guard = _WorkerGuard(scratch, heartbeat)
    listen((*WRITES, *LAUNCHES, *_CONNECTIONS), guard.audit)
    redirect_native_files(Patches(), guard.checked)
