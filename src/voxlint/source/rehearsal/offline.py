"""Cuts the process off from the network, so that no made-up score reaches a dashboard, a database or a chat."""

from __future__ import annotations

import gc
import os
import socket
import sys
from contextlib import suppress

from voxlint.runtime import kernel
from voxlint.runtime.audit import listen
from voxlint.runtime.errors import SideEffect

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


def _hang_up(connection: socket.socket) -> None:
    """The descriptor stays open, since it is another object's."""
    try:
        if connection.family in _FAMILIES and connection.getpeername():
            connection.shutdown(socket.SHUT_RDWR)
    finally:
        connection.detach()


def _refuse(event: str, arguments: tuple[object, ...]) -> None:
    if event in _LOOKS_UP or getattr(arguments[0], "family", None) in _FAMILIES:
        raise SideEffect("it uses the network, which a rehearsal cuts off at its first made-up answer")
