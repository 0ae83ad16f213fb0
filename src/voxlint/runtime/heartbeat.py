"""A few bytes that a worker shares with its supervisor, so that a call which never returns can still be named."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path

from voxlint.runtime.incidents import CallSite

_LAYOUT = struct.Struct("qqq?32p")
_REFUSED = _LAYOUT.size  # the offset of a flag that either side may set
_BETWEEN_CALLS = b"\n"


class Heartbeat:
    """The call that a worker is in, in a file that both sides map into memory."""

    def __init__(self, scratch: Path, create: bool = False) -> None:
        with open(scratch / "heartbeat", "w+b" if create else "r+b") as file:
            file.truncate(_REFUSED + 1)
            self._bytes = mmap.mmap(file.fileno(), 0)
        self._serial = 0

    def beat(self, site: CallSite) -> None:
        self._serial += 1
        part = _BETWEEN_CALLS if site.part is None else str(site.part).encode()
        _LAYOUT.pack_into(self._bytes, 0, self._serial, site.check, site.case, site.real, part)

    def read(self) -> tuple[int, CallSite]:
        """A number that changes with each beat, and the last site."""
        serial, check, case, real, text = _LAYOUT.unpack_from(self._bytes)
        if text == _BETWEEN_CALLS or not serial:
            return serial, CallSite(check, None, case, real)
        name = text.decode(errors="replace")
        return serial, CallSite(check, int(name) if name.isdigit() else name, case, real)

    @property
    def refused(self) -> bool:
        """Whether a write or a connection has been refused."""
        return bool(self._bytes[_REFUSED])

    @refused.setter
    def refused(self, value: bool) -> None:
        self._bytes[_REFUSED] = value

    def close(self) -> None:
        self._bytes.close()
