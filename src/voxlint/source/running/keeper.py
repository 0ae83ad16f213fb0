"""The process between the command and a program. It lays the private disk, and leaves neither process nor file behind.

It imports no torch, so that it has one thread, as new namespaces require.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from voxlint.runtime import kernel
from voxlint.runtime.disk.layers import MAILBOX, Layers
from voxlint.runtime.disk.overlay import enter_namespaces, enter_overlay
from voxlint.source.running.startup import DiskKind, environment_for

NO_OVERLAY = "no-overlay"  # in the mailbox, where the kernel has refused one
TICK = 0.02  # seconds between looks for the outcome
_START = "import sys; sys.path[:] = sys.argv[1:]; from voxlint.source.running.startup import main; main()"
_SEATBELT = "/usr/bin/sandbox-exec"  # the lock of macOS
_PROFILE = '(version 1)(allow default)(deny file-write*)(allow file-write* (subpath (param "OWN")) (subpath "/dev"))'


def main(folder: str, kind: DiskKind, caller: str) -> NoReturn:
    """Exits with the program's status, which is 128 and the signal's number where one has ended it."""
    layers, signalled = Layers(Path(folder)), []
    signal.signal(signal.SIGTERM, lambda *_: signalled.append(True))

    def is_orphan() -> bool:
        return sys.platform != "win32" and os.getppid() != int(caller)

    def is_over() -> bool:
        return bool(signalled) or is_orphan() or (layers.mailbox / "outcome").exists()

    command = [sys.executable, "-B", "-c", _START, *sys.path]
    status = _overlaid(layers, command, is_over) if kind == "overlay" else _diverted(layers, command, is_over, kind)
    if is_orphan():
        layers.remove()
    sys.exit(128 - status if status < 0 else status)


def _overlaid(layers: Layers, command: Sequence[str], is_over: Callable[[], bool]) -> int:
    try:
        enter_namespaces()
    except OSError:
        (layers.mailbox / NO_OVERLAY).touch()
        return 1
    if not (first := os.fork()):
        _be_first_process(layers, command)
    while not (ended := os.waitpid(first, os.WNOHANG))[0]:
        if is_over():
            os.kill(first, signal.SIGKILL)
        time.sleep(TICK)
    return os.waitstatus_to_exitcode(ended[1])


def _be_first_process(layers: Layers, command: Sequence[str]) -> NoReturn:
    """When the first process of a namespace ends, the kernel ends all others."""
    status = 1
    try:
        kernel.die_with_parent(signal.SIGKILL)
        mailbox = os.open(layers.mailbox, os.O_RDONLY)
        try:
            enter_overlay(layers, [tempfile.gettempdir(), *map(os.path.expanduser, ("~", "~/.cache"))])
        except OSError:
            os.mkdir(NO_OVERLAY, dir_fd=mailbox)
            raise
        program = subprocess.Popen(command, env=environment_for(Path("/", MAILBOX), "overlay"))
        while (ended := os.wait())[0] != program.pid:  # an orphan
            pass
        status = os.waitstatus_to_exitcode(ended[1])
    finally:
        os._exit(128 - status if status < 0 else status)


def _diverted(layers: Layers, command: Sequence[str], is_over: Callable[[], bool], kind: DiskKind) -> int:
    """``kind`` says whether to ask for the system's lock."""
    lock = None
    if sys.platform == "linux":
        kernel.adopt_orphans()
        lock = partial(kernel.restrict, layers.folder) if kind == "diverted" else None
    elif kind == "diverted" and os.path.exists(_SEATBELT):
        command = [_SEATBELT, "-D", f"OWN={layers.folder}", "-p", _PROFILE, *command]
    (temporary := layers.folder / "tmp").mkdir()  # where native code may write too
    environment = environment_for(layers.mailbox, kind) | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary))
    program = subprocess.Popen(command, env=environment, preexec_fn=lock, start_new_session=True)
    while program.poll() is None and not is_over():
        time.sleep(TICK)
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(program.pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(program.pid, signal.SIGKILL)
    status = program.wait()
    while children := _children():  # those that have left the program's group
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    return status


def _children() -> list[int]:
    """On Linux."""
    found = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(file.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(file.parent.name))
    return found
