"""Cuts the process off from the network, so that no made-up score reaches a dashboard, a database or a chat."""

from __future__ import annotations

import errno
import gc
import os
import socket
import sys
from contextlib import suppress
from subprocess import CalledProcessError

from voxlint.runtime import kernel
from voxlint.runtime.audit import listen

_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOKS_UP = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
_FAMILIES = (socket.AF_INET, socket.AF_INET6)


def go_offline() -> None:
    """End the open connections and refuse new ones, for good. On Linux that holds for native code and children too."""
    listen((*_SENDS, *_LOOKS_UP), _refuse)
    if sys.platform == "linux":
        kernel.refuse_network()
        descriptors = list(map(int, os.listdir("/proc/self/fd")))
    else:
        descriptors = [each.fileno() for each in gc.get_objects() if issubclass(type(each), socket.socket)]
    for descriptor in descriptors:
        with suppress(OSError, ValueError):
            _hang_up(socket.socket(fileno=descriptor))


def is_for_want_of_network(error: BaseException | None) -> bool:
    """Whether being offline may have brought this exception about, here or in a child process."""
    while error is not None:
        if isinstance(error, ConnectionError | CalledProcessError) or os.strerror(errno.ENETDOWN) in str(error):
            return True
        if isinstance(error, OSError) and error.errno == errno.ENETDOWN:
            return True
        error = error.__cause__ or error.__context__
    return False


def _hang_up(connection: socket.socket) -> None:
    """The descriptor stays open, since it is another object's."""
    try:
        if connection.family in _FAMILIES and connection.getpeername():
            connection.shutdown(socket.SHUT_RDWR)
    finally:
        connection.detach()


def _refuse(event: str, arguments: tuple[object, ...]) -> None:
    if event in _LOOKS_UP or getattr(arguments[0], "family", None) in _FAMILIES:
        raise OSError(errno.ENETDOWN, "a rehearsal cuts off the network at its first made-up answer")
