"""Has the Linux kernel refuse a worker's writes, whichever library makes them.

Landlock is the lock. A seccomp filter adds what Landlock leaves open, such as ``chmod``, and shows each attempt to the
supervisor. So a step that fails for a refusal is told from one with a fault, however its library words the failure.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from voxlint.runtime.guard import WRITE_FLAGS

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _CHANGE_FOLDER, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_TCP, _OTHER_PROCESSES = 0b11, 0b11

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK, _FAIL, _ALL_THREADS = 0x7FFF0000, 0x7FC00000, 0x00050000, 1
_NEW_LISTENER, _RECEIVE, _ANSWER, _CONTINUE = 8, 0xC0502100, 0xC0182101, 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_MOST_CUT = 250  # as far as a filter can jump
# Shared memory that Python and torch make for themselves.
_ANONYMOUS = ("/dev/shm/sem.", "/dev/shm/torch_")


class _SystemCall(NamedTuple):
    numbers: tuple[int | None, int | None]  # on x86-64 and on AArch64
    paths: tuple[tuple[int | None, int | None], ...] = ()  # the arguments that hold each one's folder and name
    flags: int | None = None  # the argument that says whether it writes


_PATH, _AT, _FILE = ((None, 0),), ((0, 1),), ((0, None),)
_CALLS = {
    "open": _SystemCall((2, None), _PATH, 1),
    "openat": _SystemCall((257, 56), _AT, 2),
    "creat": _SystemCall((85, None), _PATH),
    "mkdir": _SystemCall((83, None), _PATH),
    "mkdirat": _SystemCall((258, 34), _AT),
    "rmdir": _SystemCall((84, None), _PATH),
    "unlink": _SystemCall((87, None), _PATH),
    "unlinkat": _SystemCall((263, 35), _AT),
    "truncate": _SystemCall((76, 45), _PATH),
    "rename": _SystemCall((82, None), (*_PATH, (None, 1))),
    "renameat": _SystemCall((264, 38), (*_AT, (2, 3))),
    "renameat2": _SystemCall((316, 276), (*_AT, (2, 3))),
    "link": _SystemCall((86, None), (*_PATH, (None, 1))),
    "linkat": _SystemCall((265, 37), (*_AT, (2, 3))),
    "symlink": _SystemCall((88, None), ((None, 1),)),
    "symlinkat": _SystemCall((266, 36), ((1, 2),)),
    "chmod": _SystemCall((90, None), _PATH),
    "fchmod": _SystemCall((91, 52), _FILE),
    "fchmodat": _SystemCall((268, 53), _AT),
    "fchmodat2": _SystemCall((452, 452), _AT),
    "chown": _SystemCall((92, None), _PATH),
    "fchown": _SystemCall((93, 55), _FILE),
    "lchown": _SystemCall((94, None), _PATH),
    "fchownat": _SystemCall((260, 54), _AT),
    "utime": _SystemCall((132, None), _PATH),
    "utimes": _SystemCall((235, None), _PATH),
    "utimensat": _SystemCall((280, 88), _AT),
    "setxattr": _SystemCall((188, 5), _PATH),
    "lsetxattr": _SystemCall((189, 6), _PATH),
    "fsetxattr": _SystemCall((190, 7), _FILE),
    "removexattr": _SystemCall((197, 14), _PATH),
    "connect": _SystemCall((42, 203)),
    "socket": _SystemCall((41, 198)),
}
# write, pwrite64, writev, ftruncate, fcntl, sendto, sendmsg and recvfrom, on a descriptor that was cut off.
_ON_DESCRIPTORS = ((1, 18, 20, 77, 72, 44, 46, 45), (64, 68, 66, 46, 25, 206, 211, 207))


class _Machine(NamedTuple):
    column: int
    audit_arch: int
    seccomp: int


_MACHINES = {"x86_64": _Machine(0, 0xC000003E, 317), "aarch64": _Machine(1, 0xC00000B7, 277)}


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(given) if isinstance(given, int) else given for given in arguments)
    return int(getattr(_libc(), function)(*words))


def syscall(number: int, *arguments: int | bytes | None) -> int:
    return _call("syscall", number, *arguments)


def require(function: str, *arguments: int | bytes | None) -> None:
    """Call a function of the C library, and raise ``OSError`` if it fails."""
    if _call(function, *arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


@cache
def _machine() -> _Machine | None:
    return _MACHINES.get(platform.machine())


def die_with_parent(signal_number: int) -> None:
    _call("prctl", _PR_SET_PDEATHSIG, signal_number, 0, 0, 0)


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends."""
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def lock(scratch: Path, cut_off: Sequence[int]) -> int | None:
    """Lock this thread and all that it starts, as far as this kernel can. Gives the descriptor for ``answer``."""
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    listener = _filter(cut_off[:_MOST_CUT])
    restrict(scratch, is_worker=True)
    return listener


def restrict(scratch: Path, is_worker: bool = False) -> None:
    """Have Landlock refuse writes outside ``scratch``. A worker also loses the network and the devices."""
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    version = syscall(_CREATE_RULESET, None, 0, 1)
    if version <= 0:
        return
    writes = _WRITE_FILE | _CHANGE_FOLDER | (_REFER if version >= 2 else 0) | (_TRUNCATE if version >= 3 else 0)
    network = _TCP if is_worker and version >= 4 else 0
    handled = struct.pack("3Q", writes, network, _OTHER_PROCESSES if is_worker and version >= 6 else 0)
    ruleset = syscall(_CREATE_RULESET, handled, len(handled), 0)
    devices = [os.devnull] if is_worker else ["/dev", "/proc"]  # CUDA names its threads in /proc
    allowed = {str(scratch): writes, "/dev/shm": writes, **dict.fromkeys(devices, writes & (_WRITE_FILE | _TRUNCATE))}
    for path, rights in allowed.items():
        with suppress(FileNotFoundError):
            opened = os.open(path, os.O_PATH)
            syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, opened), 0)
            os.close(opened)
    syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def refuse_network() -> None:
    """Have the kernel refuse new network sockets to every thread of this process, and to all that they start."""
    if machine := _machine():
        allow, refuse = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _FAIL | errno.ENETDOWN)
        number = _CALLS["socket"].numbers[machine.column] or 0
        program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 0, 5, machine.audit_arch), (_LOAD, 0, 0, 0), (_IF_EQUAL, 0, 3, number)]
        program += [(_LOAD, 0, 0, 16), (_IF_EQUAL, 2, 0, socket.AF_INET), (_IF_EQUAL, 1, 0, socket.AF_INET6)]
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _install([*program, allow, refuse], machine, _ALL_THREADS)


def _install(program: Sequence[tuple[int, int, int, int]], machine: _Machine, flags: int) -> int:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    return syscall(machine.seccomp, 1, flags, struct.pack("HP", len(program), ctypes.addressof(code)))


def _filter(cut_off: Sequence[int]) -> int | None:
    machine = _machine()
    if machine is None or tuple(map(int, platform.release().split("-")[0].split(".")[:2])) < (5, 5):
        return None
    allow, ask = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _ASK)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, machine.audit_arch), allow, (_LOAD, 0, 0, 0)]
    for name, call in _CALLS.items():
        block = [ask]
        if call.flags is not None:
            block = [(_LOAD, 0, 0, 16 + 8 * call.flags), (_IF_ANY_BIT, 0, 1, WRITE_FLAGS), ask, allow]
        elif name == "socket":
            block = [(_LOAD, 0, 0, 16), (_IF_EQUAL, 1, 0, socket.AF_UNIX), ask, allow]
        if (number := call.numbers[machine.column]) is not None:
            program += [(_IF_EQUAL, 0, len(block), number), *block]

    def any_of(values: Sequence[int]) -> list[tuple[int, int, int, int]]:
        return [*((_IF_EQUAL, len(values) - place, 0, value) for place, value in enumerate(values)), allow]

    program += [*any_of(_ON_DESCRIPTORS[machine.column]), (_LOAD, 0, 0, 16), *any_of(cut_off), ask]
    listener = _install(program, machine, _NEW_LISTENER)
    return listener if listener >= 0 else None


def answer(listener: int, scratch: Path) -> tuple[bool, bytes] | None:
    """Whether the supervisor refuses the worker's next attempt, and the response to pass to ``respond``."""
    request, machine = ctypes.create_string_buffer(_REQUEST.size), _machine()
    if machine is None or _libc().ioctl(listener, ctypes.c_ulong(_RECEIVE), request) < 0:
        return None
    ticket, process, _, number, _, _, *arguments = _REQUEST.unpack(request.raw)
    name, call = next((entry for entry in _CALLS.items() if entry[1].numbers[machine.column] == number), ("", None))
    if call is None:  # it fails by itself if it writes
        return True, _RESPONSE.pack(ticket, 0, 0, _CONTINUE)
    try:
        paths = [_path(process, arguments, *place) for place in call.paths]
    except OSError:  # a process that may not be looked into, which leaves the decision to Landlock
        return True, _RESPONSE.pack(ticket, 0, 0, _CONTINUE)
    harmless = (os.path.join(os.path.realpath(scratch), ""), os.devnull, *_ANONYMOUS)
    exists = name.startswith("mkdir") and os.path.lexists(paths[0])
    if exists or (paths and all(f"{path}/".startswith(harmless) for path in paths)):
        return False, _RESPONSE.pack(ticket, 0, 0, _CONTINUE)
    # Libraries such as LMDB and SQLite go on reading when they meet a read-only file system.
    return True, _RESPONSE.pack(ticket, 0, -(errno.EROFS if paths else errno.EACCES), 0)


def respond(listener: int, response: bytes) -> None:
    _libc().ioctl(listener, ctypes.c_ulong(_ANSWER), response)


def _path(process: int, arguments: Sequence[int], folder: int | None, name: int | None) -> str:
    descriptor = -1 if folder is None else ctypes.c_int(arguments[folder]).value
    text = ""
    if name is not None and arguments[name]:
        with open(f"/proc/{process}/mem", "rb", buffering=0) as memory:
            text = os.fsdecode(os.pread(memory.fileno(), 4096, arguments[name]).partition(b"\0")[0])
    start = f"/proc/{process}/" + (f"fd/{descriptor}" if descriptor >= 0 else "cwd")
    return os.path.realpath(os.path.join(start, text))
