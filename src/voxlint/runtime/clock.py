"""Time as an idle machine would count it, so that load changes no verdict."""

from __future__ import annotations

import os
from contextlib import suppress
from time import perf_counter


class IdleClock:
    """Seconds since it was made, less those that a process has spent waiting for a core."""

    def __init__(self, process: int) -> None:
        self._process, self._seconds = process, 0.0
        self._then, self._waits = perf_counter(), self._waits_by_thread()

    def seconds(self) -> float:
        now, waits = perf_counter(), self._waits_by_thread()
        passed = now - self._then
        if waits:
            passed -= max(wait - self._waits.get(thread, 0) for thread, wait in waits.items())
        elif hasattr(os, "getloadavg"):  # only Linux says how long a thread has waited
            passed /= max(os.getloadavg()[0] / (os.cpu_count() or 1), 1)
        self._seconds, self._then, self._waits = self._seconds + passed, now, waits
        return self._seconds

    def _waits_by_thread(self) -> dict[str, float]:
        waits, folder = {}, f"/proc/{self._process}/task"
        with suppress(OSError):
            for thread in os.listdir(folder):
                with suppress(OSError), open(f"{folder}/{thread}/schedstat", "rb", buffering=0) as file:
                    waits[thread] = int(file.read().split()[1]) / 1e9
        return waits
