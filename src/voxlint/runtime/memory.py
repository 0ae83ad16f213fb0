"""Limits on a worker's memory. Only Linux enforces them."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LARGEST_CONSTANT = 64 << 20  # bytes that working out one value in source may take


def limit_resources() -> None:
    """Make code that hoards memory meet ``MemoryError``, or else be the first process that the kernel kills."""
    import resource  # which Windows lacks

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError, ValueError, TypeError):
        Path("/proc/self/oom_score_adj").write_text("1000")
        resource.setrlimit(resource.RLIMIT_DATA, (_bytes_used() + _bytes_in("/proc/meminfo", "MemAvailable") // 2,) * 2)


@contextmanager
def room_for_a_constant() -> Iterator[None]:
    """A context in which a huge array is refused at once, before any of it is allocated."""
    if sys.platform != "linux":
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    wanted = _bytes_used() + LARGEST_CONSTANT
    resource.setrlimit(resource.RLIMIT_DATA, (wanted if soft < 0 else min(wanted, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _bytes_used() -> int:
    return _bytes_in("/proc/self/status", "VmData")


def _bytes_in(file: str, name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path(file).read_text())[0])
