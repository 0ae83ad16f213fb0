"""A progress bar that appears only on long work, and only in a terminal or a notebook."""

from __future__ import annotations

import sys
from time import perf_counter
from typing import Any

SECONDS_HIDDEN = 1.0


class Progress:
    def __init__(self, total: int) -> None:
        self._total, self._started = total, perf_counter()
        self._bar: Any = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def show(self, done: int) -> None:
        if self._bar is None and perf_counter() - self._started > SECONDS_HIDDEN:
            self._bar = _bar(self._total, done)
        if self._bar is not None:
            self._bar.update(done - self._bar.n)


def _bar(total: int, done: int) -> Any:
    from tqdm import tqdm

    watched = sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__
    return tqdm(desc="voxlint", total=total, initial=done, unit="case", leave=False, disable=not watched)
