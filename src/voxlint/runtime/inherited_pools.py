"""Renews the caller's thread and process pools in a fork, which has none of their threads and would wait for ever."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import Any


def _is_gone(thread: Thread | None) -> bool:
    return thread is not None and not thread.is_alive()


def _renew_threads(pool: Any) -> None:
    if any(map(_is_gone, pool._threads)):
        pool._threads, pool._work_queue, pool._idle_semaphore = set(), SimpleQueue(), Semaphore(0)


def _renew_processes(pool: Any) -> None:
    if _is_gone(pool._executor_manager_thread):
        type(pool).__init__(pool, pool._max_workers, pool._mp_context, pool._initializer, pool._initargs)


def _renew_pool(pool: Any) -> None:
    if pool._state == "RUN" and _is_gone(pool._worker_handler):
        type(pool).__init__(pool, pool._processes, pool._initializer, pool._initargs)


# Each class with the method through which all work enters.
_POOLS = (
    ("concurrent.futures.thread", "ThreadPoolExecutor", "submit", _renew_threads),
    ("concurrent.futures.process", "ProcessPoolExecutor", "submit", _renew_processes),
    ("multiprocessing.pool", "Pool", "_check_running", _renew_pool),
)


def renew_pools_on_use() -> None:
    for module, name, method, renew in _POOLS:
        if kind := getattr(sys.modules.get(module), name, None):
            setattr(kind, method, _after(renew, getattr(kind, method)))


def _after(renew: Callable[[object], None], method: Callable[..., object]) -> Callable[..., Any]:
    @wraps(method)
    def renewed(pool: object, /, *arguments: object, **options: object) -> Any:
        renew(pool)
        return method(pool, *arguments, **options)

    return renewed
