"""Finds and reads what a cache on disk holds, and changes none of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from voxlint.model.store import Store
from voxlint.readers.pickled_items import unpickled
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import require_theirs, theirs_suppressed


class CacheEntry(NamedTuple):
    """One case's entry in a cache on disk."""

    written: float  # at the latest
    load: Callable[[], Any]


def is_filled(store: Store) -> bool:
    return store.database is not None or (store.folder is not None and any(store.folder.glob("*.pt")))


def entries_of(store: Store, samples: Iterable[object]) -> dict[int, CacheEntry]:
    """The entries that a cache on disk holds, by case. Call it only in a worker."""
    if store.hash_func is None or not is_filled(store):
        return {}
    try:
        with user_call("hash_func"):
            names = list(map(store.hash_func, samples))
        if store.folder is None:
            return _in_database(store.database, names)
        held = set(os.listdir(store.folder))
        files = {case: store.folder / f"{name.decode()}{store.suffix}" for case, name in enumerate(names)}
        return {
            case: CacheEntry(file.stat().st_mtime, partial(_loaded, file))
            for case, file in files.items()
            if file.name in held
        }
    except Exception as error:  # the report then says that the cache went unchecked
        require_theirs(error)
        return {}


def _in_database(file: Any, names: Iterable[bytes]) -> dict[int, CacheEntry]:
    import lmdb

    def opened() -> Any:
        return lmdb.open(str(file), subdir=False, readonly=True, lock=False)

    def load(name: bytes) -> Any:
        with opened() as database, database.begin() as reading:
            return _loaded(BytesIO(reading.get(name)))

    with opened() as database, database.begin() as reading:
        held, written = set(reading.cursor().iternext(values=False)), file.stat().st_mtime
    return {case: CacheEntry(written, partial(load, name)) for case, name in enumerate(names) if name in held}


def _loaded(file: Path | BytesIO) -> Any:
    """Load an entry without unpickling any code.

    NumPy's arrays, which stand in a MetaTensor's metadata, are allowed.
    """
    arrays = [np.ndarray, np.dtype, np.zeros(1).__reduce__()[0], np.float32(0).__reduce__()[0]]
    arrays += {type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"}
    allowing = getattr(torch.serialization, "safe_globals", nullcontext)
    content = file.read_bytes() if isinstance(file, Path) else file.getvalue()
    with theirs_suppressed(), allowing(arrays):
        return torch.load(BytesIO(content), map_location="cpu", weights_only=True)
    return unpickled(content)
