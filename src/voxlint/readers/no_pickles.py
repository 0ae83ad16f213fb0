"""Stops a user's reader at the moment that a pickle names code to run."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from voxlint.readers.errors import Pickled
from voxlint.runtime.audit import listen
from voxlint.runtime.calls import in_worker

_local = threading.local()


def _stop_unpickling(event: str, arguments: tuple[object, ...]) -> None:
    if getattr(_local, "path", None):
        _local.stopped = True
        raise Pickled(_local.path)


@contextmanager
def no_pickles(path: str) -> Iterator[None]:
    if in_worker():  # where alone a reader of the user's runs
        listen(["pickle.find_class"], _stop_unpickling)
    _local.path, _local.stopped = path, False
    try:
        yield
    finally:
        _local.path = None
        if _local.stopped:  # whatever the reader made of the exception
            raise Pickled(path)
