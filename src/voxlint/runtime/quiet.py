"""Keeps libraries' warnings out of a check, and leaves those of other threads alone."""

from __future__ import annotations

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_LOGGERS = ("nibabel.global", "pydicom", "dev_collate", "monai.transforms.transform")
_local = threading.local()


class _QuietThread:
    """Matches every message of a thread that is inside ``quiet``, as a warning filter's pattern and a log filter."""

    def match(self, _: str) -> bool:
        return getattr(_local, "depth", 0) > 0

    def filter(self, _: logging.LogRecord) -> bool:
        return not self.match("")


@contextmanager
def quiet() -> Iterator[None]:
    """Silence this thread. Unlike ``catch_warnings``, it touches only its own filter, so threads may overlap."""
    thread = _QuietThread()
    filters: Any = warnings.filters
    entry = ("ignore", thread, Warning, None, 0)
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    _local.depth = getattr(_local, "depth", 0) + 1
    filters.insert(0, entry)
    for logger in loggers:
        logger.addFilter(thread)
    try:
        yield
    finally:
        _local.depth -= 1
        for logger in loggers:
            logger.removeFilter(thread)
        if entry in filters:
            filters.remove(entry)
