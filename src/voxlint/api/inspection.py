"""The course of every check: cases are examined in shares, and then judged together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any, Protocol

from voxlint.api import arguments
from voxlint.checks import internal_error
from voxlint.model.observations import FAILURES, InternalError
from voxlint.report.content import Subject
from voxlint.report.report import Report
from voxlint.runtime import calls
from voxlint.runtime.incidents import DEFAULT_TIMEOUT, Incident
from voxlint.runtime.pickling import Packed
from voxlint.runtime.pool import Cases, WorkerPool, cores
from voxlint.runtime.private_names import gaps_for
from voxlint.runtime.processes import can_fork
from voxlint.runtime.progress import Progress

SECONDS_ALONE = 0.01  # of work on the lead, to learn what a case costs
SECONDS_TO_SHARE = 0.12  # of work left, below which starting workers costs more than it saves
SECONDS_A_SHARE = 0.2
MOST_SHARES_SENT = 64


@dataclass(frozen=True)
class Division:
    """How the cases of an inspection may be shared out."""

    shares: Sequence[Cases]  # the first is the lead's
    fixed: bool  # what is learnt in a share bears on its verdicts, so it must not be cut by the clock
    parallel: bool = True
    heavy: bool = False  # a case takes long enough to need no timing, and releases the interpreter lock
    light: bool = False  # only Python reads the files, and only their headers


class Inspection(Protocol):
    """One pipeline or data set. All but its construction happens where the user's code may run."""

    runs_user_code: bool

    def divide(self, on_executor: bool) -> Division: ...

    def examine(self, cases: Cases) -> Iterator[Any]:
        """One result for each case, as data that pickles."""

    def narrowed(self, cases: Cases) -> Inspection:
        """A copy that holds no more than these cases need."""

    def gather(self, results: Sequence[Any]) -> None:
        """Take the results of all cases, in the order of the division. A case that ended its worker has ``Lost``."""


@dataclass(frozen=True)
class _Job:
    inspections: dict[int, Inspection]
    conclude: Callable[[], Report] | None = None


def inspect(
    inspections: Sequence[Inspection],
    conclude: Callable[[], Report],
    subject: Subject,
    *,
    executor: Executor | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    isolate: bool = False,
) -> Report:
    """Examine the cases of these inspections, and give the report on them.

    ``conclude`` is called once each inspection has gathered its results, in a worker if any needs one. The report is
    given ``subject``, the caller's own objects. ``isolate`` says that ``conclude`` runs the user's code.
    """
    arguments.require_executor(executor)
    arguments.require_timeout(timeout)
    isolate = isolate or any(inspection.runs_user_code for inspection in inspections)
    with WorkerPool(_Job(dict(enumerate(inspections)), conclude), isolate=isolate, timeout=timeout) as pool:
        results = [_examined(pool, number, inspection, executor) for number, inspection in enumerate(inspections)]
        report = pool.call(_conclude, results, pool.incidents)
    return report.about(subject._replace(timeout=timeout))


def packed(report: Report) -> Report:
    """A report on a pipeline that a worker has built, fit to leave it without the caller running any of that code."""
    subject = report.subject
    plain = Subject(
        Packed(subject), subject.samples, replace(subject.batching, collate_fn=None), timeout=subject.timeout
    )
    return report.about(plain)


def _divide(job: _Job, number: int, on_executor: bool) -> Division:
    calls.in_inspection(number)
    return job.inspections[number].divide(on_executor)


def _examine(number: int, job: _Job, cases: Cases) -> Iterator[Any]:
    calls.in_inspection(number)
    return job.inspections[number].examine(cases)


def _conclude(job: _Job, results: Sequence[Sequence[Any]], incidents: Sequence[Incident]) -> Report:
    assert job.conclude is not None
    calls.learn_of(incidents)
    for number, found in enumerate(results):
        calls.in_inspection(number)
        job.inspections[number].gather(found)
    report = copy_context().run(_with_failures, job.conclude)
    if gaps := gaps_for("pipelines"):
        report = replace(report, unchecked=[*report.unchecked, *gaps])
    return report.about(Subject(None, (), replace(report.subject.batching, collate_fn=None)))


def _with_failures(conclude: Callable[[], Report]) -> Report:
    """Conclude, and add any failure of voxlint's own that no finding tells of.

    Checks make further traces, and read only a part of each. A failure of voxlint's in one must still show.
    """
    FAILURES.set(failures := list[InternalError]())
    report = conclude()
    if failures and not report.ignored and all(finding.code != InternalError.code for finding in report.findings):
        return report.adding(internal_error.finding_on(failures[0]))
    return report


def _examined(pool: WorkerPool[_Job], number: int, inspection: Inspection, executor: Executor | None) -> list[Any]:
    division, work = pool.call(_divide, number, executor is not None), partial(_examine, number)
    own, *others = division.shares or [[]]
    total = sum(map(len, division.shares))
    if total < 2:
        return list(pool.on_lead(work, own))
    results: list[Any] = []
    if not division.fixed:
        results, others = _timed(partial(pool.on_lead, work), own, division.heavy, executor is not None)
        own = []
    rest: Any
    if executor is not None:
        rest = pool.on_executor(work, own, others, executor, lambda cases: _Job({number: inspection.narrowed(cases)}))
    elif division.parallel and (can_fork() or division.heavy):
        rest = pool.on_cores(work, own, others, division.light)
    else:
        rest = (result for share in (own, *others) for result in pool.on_lead(work, share))
    with Progress(total, len(results)) as progress, closing(rest):
        for result in rest:
            results.append(result)
            progress.advance()
    return results


def _timed(
    examine: Callable[[Cases], Iterator[Any]], cases: Cases, heavy: bool, sent: bool
) -> tuple[list[Any], list[Cases]]:
    """The results of the first few cases, and the rest in shares of a size that suits their cost."""
    results, started = list(examine(cases[:1])), perf_counter()
    while not heavy and not sent and len(results) < len(cases) and perf_counter() - started < SECONDS_ALONE:
        results += examine(cases[len(results) : len(results) + 1 + len(results) // 4])
    left = cases[len(results) :]
    each = (perf_counter() - started) / (len(results) - 1) if len(results) > 1 else 1.0
    if each * len(left) <= SECONDS_TO_SHARE:
        return results, [left] if left else []
    shares, start = [], 0
    while start < len(left):  # they dwindle, so that all cores end together
        dwindling = min(
            max((len(left) - start) // (3 * cores()), int(SECONDS_ALONE / each)), int(SECONDS_A_SHARE / each)
        )
        size = max(1, -(-len(left) // MOST_SHARES_SENT) if sent else dwindling)
        shares.append(left[start : start + size])
        start += size
    return results, shares
