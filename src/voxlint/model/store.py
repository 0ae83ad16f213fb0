"""What a data set's cache keeps of each case, and in which form."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Store(NamedTuple):
    """A data set's cache, which keeps the results of a pipeline's first steps."""

    name: str  # of the data set's class
    steps: int  # how many of them run once, for the cache
    contiguous: bool = False  # it copies arrays that have negative strides
    forgets: bool = False  # what it gives back are plain tensors
    shares: bool = False  # later steps are handed what it keeps, not a copy
    whole: bool = True  # it has room for every case
    folder: Path | None = None  # where it keeps a file for each case
    database: Path | None = None  # or an LMDB file, with an entry for each
    hash_func: Callable[[Any], bytes] | None = None  # None where the files' names cannot be told from the samples
    suffix: str = ""
