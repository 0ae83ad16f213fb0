"""Brackets each call of the user's code, so that it is timed, and that what stopped it is known."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_tb
from types import TracebackType

import torch
from monai.data import get_track_meta, set_track_meta

from voxlint.runtime.errors import SideEffect, mark_call_out, root_cause
from voxlint.runtime.heartbeat import Heartbeat
from voxlint.runtime.incidents import NO_CASE, CallSite, Incident, Incidents, Part

OUT_OF_MEMORY = 77  # the exit status of a worker that gave up for want of memory
SPOILT_BY_FORK = 78  # and of one that cannot do its work, since it is a fork of this very process
_INSPECTIONS = 1 << 10  # in one job


@dataclass
class WorkerState:
    """What a worker knows of itself."""

    scratch: Path
    heartbeat: Heartbeat
    incidents: Incidents
    sees_refusals: bool
    site: CallSite = CallSite(0, None, NO_CASE, False)  # noqa: RUF009
    jobs: int = 0

    def move(self, site: CallSite) -> None:
        self.site = site
        self.heartbeat.beat(site)


_worker: WorkerState | None = None  # set only in a worker


def become_worker(worker: WorkerState) -> None:
    global _worker
    _worker = worker


def in_worker() -> bool:
    return _worker is not None


def scratch_folder() -> Path | None:
    """The one place that a worker may write to."""
    return _worker.scratch if _worker else None


def at_case(case: int, check: int | None = None) -> None:
    """Say which case the next calls belong to."""
    if _worker is not None:
        _worker.move(CallSite(_worker.site.check if check is None else check, None, case, False))


def present_check() -> int:
    return _worker.site.check if _worker else 0


def in_inspection(number: int) -> None:
    """Keep the incidents of one pipeline or data set from those of another in the same job."""
    if _worker is not None:
        at_case(_worker.site.case, _worker.site.check - _worker.site.check % _INSPECTIONS + number)


@contextmanager
def separate_job() -> Iterator[None]:
    """Keep apart the incidents of a job that a worker starts, and so runs itself."""
    assert _worker is not None
    outer, _worker.jobs = _worker.site, _worker.jobs + 1
    at_case(NO_CASE, _worker.jobs * _INSPECTIONS)
    try:
        yield
    finally:
        _worker.move(outer)


def known_incidents(check: int | None = None) -> list[Incident]:
    """The incidents that earlier workers met in a check; by default in the present one."""
    check = present_check() if check is None else check
    return [old for old in _worker.incidents.known if old.site.check == check] if _worker else []


def learn_of(incidents: Iterable[Incident]) -> None:
    """Tell this worker of the incidents that other workers met."""
    if _worker is not None:
        _worker.incidents.known += [new for new in incidents if new not in _worker.incidents.known]


class user_call:
    """The context in which the user's code is called, so that the supervisor can time it and name it.

    Raises ``Stalled`` where this call has ended a worker before, and ``SideEffect`` where it fails for a refusal.

    Args:
        part: the code that is called.
        real: whether it is given a real case. Stand-ins get less time, and a hang on them is no finding.
    """

    def __init__(self, part: Part = "select_fn", real: bool = True) -> None:
        self._part, self._real = part, real

    def __enter__(self) -> None:
        self._settings = (get_track_meta(), torch.is_grad_enabled(), torch.get_default_dtype())
        if _worker is None:
            return
        self._outer = _worker.site
        site = CallSite(self._outer.check, self._part, self._outer.case, self._real)
        if _worker.incidents.known:
            _worker.incidents.require_callable(site)
        _worker.heartbeat.refused = False
        _worker.move(site)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._settings != (get_track_meta(), torch.is_grad_enabled(), torch.get_default_dtype()):
            set_track_meta(self._settings[0])
            torch.set_grad_enabled(self._settings[1])
            torch.set_default_dtype(self._settings[2])
        if error is not None and traceback is not None:
            mark_call_out(error, traceback.tb_frame)
        if _worker is None:
            return
        if error is not None and _is_out_of_memory(root_cause(error)):
            os._exit(OUT_OF_MEMORY)  # what the code has hoarded goes with the process
        if isinstance(error, Exception) and _is_for_being_a_fork(root_cause(error)):
            os._exit(SPOILT_BY_FORK)
        _worker.move(self._outer)
        if error is not None and not isinstance(error, SideEffect) and _is_refusal(_worker, root_cause(error)):
            raise SideEffect from error


def _is_refusal(worker: WorkerState, error: BaseException) -> bool:
    if worker.heartbeat.refused or (isinstance(error, OSError) and error.errno in (errno.EBADF, errno.ENOTSOCK)):
        return True
    return not worker.sees_refusals and os.strerror(errno.EACCES) in str(error)


def _is_for_being_a_fork(error: BaseException) -> bool:
    """Neither CUDA nor the backward pass of a machine with an accelerator works in a fork of a process that used it."""
    if "CUDA" in str(error) and torch.cuda._is_in_bad_fork():
        return True
    return str(error) == _autograd_failure(error)


def _autograd_failure(error: BaseException) -> str | None:
    """What any backward pass would raise here. A fork loses the threads that torch starts beside an accelerator."""
    if not any(frame.f_globals.get("__package__") == "torch.autograd" for frame, _ in walk_tb(error.__traceback__)):
        return None
    try:
        with torch.enable_grad():
            torch.ones((), device="cpu", requires_grad=True).exp().backward()
    except RuntimeError as failure:
        return str(failure)
    return None


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (type(error) is RuntimeError and "DefaultCPUAllocator" in str(error))
