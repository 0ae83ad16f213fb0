"""The life of a worker: it locks itself in, and runs tasks on its job until it is killed."""

from __future__ import annotations

import faulthandler
import logging
import os
import pickle
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, Literal, NamedTuple, NoReturn

import torch

from voxlint.runtime import answers, calls
from voxlint.runtime.guard import start_guard
from voxlint.runtime.heartbeat import Heartbeat
from voxlint.runtime.incidents import NO_CASE, Incident, Incidents
from voxlint.runtime.pickling import pack_result, sendable, unpack_job
from voxlint.runtime.randomness import free_global_generators

SECONDS_A_REPLY = 0.1  # results are sent in batches


class Task(NamedTuple):
    work: Callable[[Any, Sequence[int]], Iterator[Any]]  # gives one result for each case
    cases: Sequence[int]


class Reply(NamedTuple):
    kind: Literal["ready", "results", "raised"]
    content: Any = None
    learnt: answers.Tables | None = None


def serve(
    job: object,
    scratch: Path,
    incidents: Sequence[Incident],
    receive: Callable[[], bytes],
    send: Callable[[bytes], None],
    sees_refusals: bool,
) -> NoReturn:
    """Run tasks for ever. No exit handler or finaliser of the caller's runs here.

    ``job`` may still be packed. ``sees_refusals`` says that the supervisor notes each write that the kernel refuses.
    """
    try:
        _settle_in(scratch, incidents, sees_refusals)
        send(pack_result(Reply("ready")))
        while True:
            message = receive()
            try:
                if isinstance(job, bytes):
                    job = unpack_job(job)
                _run(job, pickle.loads(message), send)
            except BaseException as error:
                send(pack_result(Reply("raised", (sendable(error), traceback.format_exc()))))
    finally:
        os._exit(1)


def _settle_in(scratch: Path, incidents: Sequence[Incident], sees_refusals: bool) -> None:
    answers.take_new()
    faulthandler.disable()
    torch.set_num_threads(1)  # as in a DataLoader's worker: torch's thread pool hangs after a fork
    free_global_generators()
    sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8", errors="replace")  # noqa: SIM115
    sys.stdin = open(os.devnull)  # noqa: SIM115
    sys.dont_write_bytecode = True
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    heartbeat = Heartbeat(scratch)
    calls.become_worker(calls.WorkerState(scratch, heartbeat, Incidents(incidents), sees_refusals))
    start_guard(scratch, heartbeat)


def _run(job: object, task: Task, send: Callable[[bytes], None]) -> None:
    results, batch, sent = task.work(job, task.cases), [], perf_counter()
    for case in task.cases:
        calls.at_case(case)
        batch.append(next(results))
        if perf_counter() - sent > SECONDS_A_REPLY:
            calls.at_case(NO_CASE)
            send(pack_result(Reply("results", batch, answers.take_new())))
            batch, sent = [], perf_counter()
    calls.at_case(NO_CASE)
    if batch:
        send(pack_result(Reply("results", batch, answers.take_new())))
