"""Supervises one worker process: times its calls, and replaces it when the user's code has ended it."""

from __future__ import annotations

import pickle
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, NamedTuple

from voxlint.runtime import answers
from voxlint.runtime.calls import OUT_OF_MEMORY, SPOILT_BY_FORK
from voxlint.runtime.clock import IdleClock
from voxlint.runtime.errors import REFUSAL
from voxlint.runtime.heartbeat import Heartbeat
from voxlint.runtime.incidents import Incident, Incidents
from voxlint.runtime.pickling import pack_result
from voxlint.runtime.processes import Forked, ForkRefused, Spawned, can_fork
from voxlint.runtime.serve import Reply, Task

TICK = 0.05  # seconds between looks at the heartbeat
SECONDS_TO_FORK = (1, 2, 4, 30)  # a fork that is not ready by then has inherited a lock that is held
SECONDS_TO_SPAWN = (300,)


class Lost(NamedTuple):
    """Takes the place of the result for a case on which the worker ended outside any call of the user's code."""

    cause: str


class WorkerFailed(RuntimeError):
    """No worker could be started, or none got to the end of a task."""


class Abandoned(Exception):
    """Nobody waits for the result any more."""


class _Ended(Exception):
    """The worker is gone. Without an incident, nothing was at fault but the way in which it was started."""

    def __init__(self, incident: Incident | None) -> None:
        self.incident = incident


class Worker:
    """The supervisor's handle on one worker, which starts on first use. ``is_wanted`` lets another thread end it."""

    def __init__(
        self, job: object, incidents: Incidents, timeout: float, is_wanted: Callable[[], bool] = lambda: True
    ) -> None:
        self._job, self._incidents, self._timeout, self._is_wanted = job, incidents, timeout, is_wanted
        self._process: Forked | Spawned | None = None
        self._scratch: Path | None = None
        self._slowest = 0.0  # of the calls that returned
        self._forks = can_fork()

    def run(self, task: Task) -> Iterator[Any]:
        """The result for each case in turn, or ``Lost``."""
        left, lost = list(task.cases), dict[int, Lost]()
        while left:
            if left[0] in lost:
                yield lost.pop(left.pop(0))
                continue
            cases = left[: min((left.index(case) for case in lost), default=len(left))]
            try:
                for batch in self._results(task._replace(cases=cases)):
                    del left[: len(batch)]
                    yield from batch
            except _Ended as ended:
                if ended.incident is None:
                    continue
                site, _, cause = ended.incident
                if site.part is None or site.part == "job":
                    lost[site.case if site.case in cases[len(cases) - len(left) :] else left[0]] = Lost(cause)
                elif ended.incident not in self._incidents.known:
                    self._incidents.known.append(ended.incident)

    def _results(self, task: Task) -> Iterator[Sequence[Any]]:
        process, count = self._process or self._start(), 0
        with suppress(BrokenPipeError):
            process.send(pack_result(task))
        while count < len(task.cases):
            reply = self._reply(process)
            if reply.kind == "raised":
                error, trace = reply.content
                raise error from WorkerFailed(f"in the worker process:\n{trace}")
            answers.absorb(reply.learnt or {})
            count += len(reply.content)
            yield reply.content

    def _start(self) -> Forked | Spawned:
        kind, attempts = (Forked, SECONDS_TO_FORK) if self._forks else (Spawned, SECONDS_TO_SPAWN)
        for seconds in attempts:
            self._scratch = Path(tempfile.mkdtemp(prefix="voxlint-"))
            self._heartbeat = Heartbeat(self._scratch, create=True)
            try:
                with _ctrl_c_deferred() if kind is Forked else nullcontext():
                    self._process = kind(self._job, self._scratch, self._heartbeat, list(self._incidents.known))
                self._reply(self._process, seconds)
                return self._process
            except ForkRefused:
                self.close()
                self._forks = False
                return self._start()
            except _Ended as ended:
                cause = ended.incident.cause if ended.incident else "ends"
        raise WorkerFailed(f"the worker process in which voxlint runs your code {cause} as it starts")

    def _reply(self, process: Forked | Spawned, patience: float | None = None) -> Reply:
        seen, clock, since = self._heartbeat.read(), None, 0.0
        while self._is_wanted():
            try:
                if (message := process.receive(TICK)) is not None:
                    return pickle.loads(message)
            except (EOFError, ConnectionError, ChildProcessError):
                site, status = self._heartbeat.read()[1], self.close()
                if status == SPOILT_BY_FORK and self._forks:
                    self._forks = False
                    raise _Ended(None) from None
                if process.refused_at and process.refused_at.part != "job" and status != OUT_OF_MEMORY:
                    # A library such as HDF5 crashes some time after a write has failed.
                    raise _Ended(Incident(process.refused_at, "refused", REFUSAL.removeprefix("it "))) from None
                raise _Ended(Incident(site, *_explained(status))) from None
            clock = clock or IdleClock(process.pid)
            now, latest = clock.seconds(), self._heartbeat.read()
            if latest != seen:
                self._slowest = max(self._slowest, now - since if seen[1].part is not None else 0)
                seen, since = latest, now
            limit = patience or self._incidents.time_limit(seen[1], self._timeout, self._slowest)
            if now - since > limit:
                self.close()
                raise _Ended(Incident(seen[1], "hang", f"does not return within {limit:.3g} s"))
        raise Abandoned

    def close(self) -> int:
        """End the process, remove its scratch folder, and give its exit status."""
        with _ctrl_c_deferred():
            process, scratch, self._process, self._scratch = self._process, self._scratch, None, None
            try:
                return process.kill() if process else 0
            finally:
                if scratch:
                    self._heartbeat.close()
                    shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Hold Ctrl-C back. The hooks of a fork would swallow it, and a half started or half ended process would stay."""
    handler, pressed = signal.getsignal(signal.SIGINT), []
    if current_thread() is not main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: pressed.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(*pressed[0])


def _explained(status: int) -> tuple[Any, str]:
    if status == OUT_OF_MEMORY:
        return "memory", "needs more than half of the free memory"
    if status >= 0xC0000000:  # an exception of Windows
        return "crash", f"crashes its process with status 0x{status:X}"
    if status >= 0:
        return "crash", f"exits its process with status {status}"
    name = next((number.name for number in signal.Signals if number == -status), f"signal {-status}")
    if name == "SIGKILL":
        return "crash", "has its process killed, as for want of memory"
    return "crash", f"crashes its process with {name}"
