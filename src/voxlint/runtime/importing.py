"""Makes a folder of the user's code importable for a while, and leaves no trace of it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from pathlib import Path


@contextmanager
def importable(folder: Path, enter: bool = False) -> Iterator[None]:
    """Put a folder on the import path; ``enter`` also makes it the working directory.

    Its modules are forgotten afterwards, as bundles share names.
    """
    path, directory, caching, before = list(sys.path), os.getcwd(), sys.dont_write_bytecode, set(sys.modules)
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    invalidate_caches()
    if enter:
        os.chdir(folder)
    try:
        yield
    finally:
        packages = {name for name in set(sys.modules) - before if "." not in name and _is_in(folder, name)}
        own = [name for name in sys.modules if name.partition(".")[0] in packages]
        os.chdir(directory)
        sys.path[:], sys.dont_write_bytecode = path, caching
        for name in own:
            del sys.modules[name]


def _is_in(folder: Path, package: str) -> bool:
    spec = getattr(sys.modules.get(package), "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec else ()
    return any(place and Path(place).parent == folder for place in places)
