"""A progress bar that appears only on long work, and only in a terminal or a notebook."""

from __future__ import annotations

import sys
from time import perf_counter
from typing import Any

from tqdm import tqdm

SECONDS_HIDDEN = 1.0


class Progress:
    def __init__(self, total: int, done: int = 0) -> None:
        self._total, self._done, self._started = total, done, perf_counter()
        self._bar: Any = None
        in_notebook = "ipykernel" in type(sys.stderr).__module__
        self._stream = sys.stdout if in_notebook else sys.stderr  # a notebook would keep an empty red box
        self._watched = in_notebook or (self._stream and self._stream.isatty())

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, count: int = 1) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif self._watched and perf_counter() - self._started > SECONDS_HIDDEN:
            self._bar = tqdm(None, "voxlint", self._total, False, self._stream, initial=self._done, unit="case")
