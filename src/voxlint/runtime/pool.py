"""Decides where a job's tasks run: here, in workers on this machine's cores, or on a given executor."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from voxlint.runtime import calls
from voxlint.runtime.incidents import DEFAULT_TIMEOUT, NO_CASE, Incident, Incidents
from voxlint.runtime.pickling import pack_job, unpack_job
from voxlint.runtime.processes import can_fork
from voxlint.runtime.serve import Task
from voxlint.runtime.worker import TICK, Abandoned, Lost, Worker, WorkerFailed

MOST_WORKERS = 16

Job = TypeVar("Job")
Result = TypeVar("Result")
Cases = Sequence[int]


def cores() -> int:
    return min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, MOST_WORKERS)


def isolated(job: Callable[[], Result], timeout: float = DEFAULT_TIMEOUT) -> Result:
    """What ``job`` returns or raises in a worker. After a hang or a crash it starts again, with that call left out."""
    with WorkerPool(job, isolate=True, timeout=timeout) as pool:
        return pool.call(_called)


def _called(job: Callable[[], object]) -> Any:
    return job()


def _once(function: Callable[..., object], arguments: tuple[object, ...], job: object, _: Cases) -> Iterator[Any]:
    yield function(job, *arguments)


def _here(job: object, task: Task, is_wanted: Callable[[], bool] = lambda: True) -> Iterator[Any]:
    results = task.work(job, task.cases) if task.cases else iter(())
    for case in task.cases:
        if not is_wanted():
            raise Abandoned
        calls.at_case(case)
        yield next(results)
    calls.at_case(NO_CASE)


class WorkerPool(Generic[Job]):
    """Runs the tasks of one job. Where ``isolate`` is set, nothing of the job runs in the caller.

    The lead keeps the job, and whatever it has learnt, from one task to the next. It is this process where that is
    harmless: for MONAI's own steps, or in a worker.
    """

    def __init__(self, job: Job, *, isolate: bool, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._job, self._isolate, self._timeout = job, isolate, timeout
        self._incidents = Incidents()
        self._lead = Worker(job, self._incidents, timeout) if isolate and not calls.in_worker() else None
        self._exits = ExitStack()

    def __enter__(self) -> WorkerPool[Job]:
        if self._lead:
            self._exits.callback(self._lead.close)
        elif calls.in_worker():
            self._exits.enter_context(calls.separate_job())
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    @property
    def incidents(self) -> list[Incident]:
        return list(self._incidents.known)

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Run ``function(job, *arguments)`` on the lead."""
        if self._lead is None:
            return function(self._job, *arguments)
        (result,) = self._lead.run(Task(partial(_once, function, arguments), [NO_CASE]))
        if isinstance(result, Lost):
            raise WorkerFailed(f"the check {result.cause}")
        return result

    def on_lead(self, work: Callable[[Job, Cases], Iterator[Result]], cases: Cases) -> Iterator[Result | Lost]:
        task = Task(work, cases)
        return self._lead.run(task) if self._lead else _here(self._job, task)

    def on_cores(
        self, work: Callable[[Job, Cases], Iterator[Result]], own: Cases, chunks: Sequence[Cases], light: bool = False
    ) -> Iterator[Result | Lost]:
        """Run the ``own`` cases on the lead, and the ``chunks`` beside it. Without a fork, MONAI's steps use threads.

        ``light`` work cannot crash a process, so this one takes chunks too, in place of one worker.
        """
        if min(cores(), len(chunks) + bool(own)) < 2 or (self._isolate and not (self._lead and can_fork())):
            return (result for chunk in (own, *chunks) for result in self.on_lead(work, chunk))
        return self._on_threads(
            self.on_lead(work, own), [Task(work, chunk) for chunk in chunks], light and not self._isolate
        )

    def _on_threads(self, own: Iterator[object], tasks: Sequence[Task], helps: bool) -> Iterator[Any]:
        ended, idle, in_workers = threading.Event(), SimpleQueue[Worker](), can_fork()
        count = max(min(cores(), len(tasks)) - int(helps), 1)

        def is_wanted() -> bool:
            return not ended.is_set()

        def run(task: Task) -> list[Any]:
            if not in_workers:
                return list(_here(self._job, task, is_wanted))
            worker = idle.get()
            try:
                return list(worker.run(task))
            finally:
                idle.put(worker)

        with ExitStack() as exits:
            for _ in range(count):
                idle.put(exits.enter_context(closing(Worker(self._job, self._incidents, self._timeout, is_wanted))))
            threads = ThreadPoolExecutor(count)
            exits.callback(threads.shutdown, wait=in_workers, cancel_futures=True)
            exits.callback(ended.set)
            futures = [threads.submit(run, task) for task in tasks]
            yield from own
            taken: dict[int, list[Any]] = {}
            spares = range(count, len(tasks)) if helps else range(0)  # which this process may take
            unclaimed = (number for number in spares if futures[number].cancel())
            for number, future in enumerate(futures):
                while not future.done() and (spare := next(unclaimed, None)) is not None:
                    taken[spare] = list(_here(self._job, tasks[spare]))
                yield from taken.pop(number) if number in taken else _awaited(future)

    def on_executor(
        self,
        work: Callable[[Job, Cases], Iterator[Result]],
        own: Cases,
        chunks: Sequence[Cases],
        executor: Executor,
        narrowed: Callable[[Cases], Job],
    ) -> Iterator[Result | Lost]:
        """Run the ``own`` cases on the lead, and the ``chunks`` on an executor.

        ``narrowed`` gives the job with no more than some cases need.
        """
        futures: list[Future[Any]] = []

        def submit(cases: Cases) -> Future[Any]:
            job = narrowed(cases)
            sent = job if isinstance(executor, ThreadPoolExecutor) else pack_job(job)
            try:
                futures.append(executor.submit(_on_executor, sent, Task(work, cases), terms))
            except BrokenExecutor as error:
                futures.append(Future())
                futures[-1].set_exception(error)
            return futures[-1]

        def results(cases: Cases, future: Future[Any], tries: int) -> Iterator[Any]:
            try:
                found, incidents = _awaited(future)
            except BrokenExecutor:  # a case may be what broke it, so they are not tried in the caller
                with closing(Worker(self._job, self._incidents, self._timeout)) as worker:
                    yield from worker.run(Task(work, cases))
            except Exception as error:
                for case in cases:
                    if tries:
                        yield from results([case], submit([case]), tries - 1)
                    else:
                        yield Lost(f"made the executor raise {type(error).__name__}")
            else:
                self._incidents.known += incidents
                yield from found

        try:
            with tempfile.TemporaryDirectory(prefix="voxlint-") as lifeline:
                is_local = isinstance(executor, ThreadPoolExecutor | ProcessPoolExecutor)
                terms = _Terms(self._isolate, self._timeout, is_local, os.getpid(), lifeline)
                submitted = [(chunk, submit(chunk)) for chunk in chunks]
                yield from self.on_lead(work, own)
                for cases, future in submitted:
                    yield from results(cases, future, 1)
        finally:
            running = [future for future in futures if not future.done() and not future.cancel()]
            if isinstance(executor, ThreadPoolExecutor):  # for their workers to be ended
                wait(running, 10 * TICK)


def _awaited(future: Future[Result]) -> Result:
    while not wait([future], 4 * TICK).done:  # a wait without an end does not notice Ctrl-C on Windows
        pass
    return future.result()


class _Terms(NamedTuple):
    isolate: bool
    timeout: float
    is_local: bool  # the executor is known to see the caller's files
    process: int
    lifeline: str  # a folder that the caller removes when it stops waiting


def _on_executor(job: object, task: Task, terms: _Terms) -> tuple[list[Any], list[Incident]]:
    incidents = Incidents()
    watched = terms.is_local or os.path.isdir(terms.lifeline)

    def is_wanted() -> bool:
        return not watched or os.path.isdir(terms.lifeline)

    if not is_wanted():
        raise Abandoned
    if terms.isolate:
        with closing(Worker(job, incidents, terms.timeout, is_wanted)) as worker:
            return list(worker.run(task)), incidents.known
    if os.getpid() != terms.process:
        torch.set_num_threads(1)  # torch's thread pool hangs after a fork
    return list(_here(unpack_job(job) if isinstance(job, bytes) else job, task, is_wanted)), []
