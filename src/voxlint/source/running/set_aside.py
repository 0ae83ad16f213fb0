"""Keeps the data that a program's clean-up would take from the check."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from voxlint.runtime.patches import Patches


class SetAside:
    """The folders that a program removes while an exception unwinds, and the temporary ones once ``has_data``."""

    def __init__(self, patches: Patches, has_data: Callable[[], bool]) -> None:
        self._folders: list[tuple[BaseException | None, str, str]] = []
        self._has_data = has_data
        self._thread = threading.local()
        patches.around(shutil, "rmtree", self._remove)

    def _remove(self, original: Callable[..., None], path: Any, *args: object, **kwargs: object) -> None:
        error = sys.exc_info()[1]
        if vars(self._thread) or os.path.islink(path) or not os.path.isdir(path):
            return original(path, *args, **kwargs)
        folder = os.path.abspath(os.fsdecode(path))
        is_temporary = os.path.dirname(folder) == tempfile.gettempdir() and self._has_data()
        if error is None and not is_temporary:
            return original(path, *args, **kwargs)
        kept = os.path.join(tempfile.mkdtemp(), "kept")
        self._thread.is_moving = True  # which may take a copy and a removal
        try:
            os.rename(folder, kept)
        except OSError:
            return original(path, *args, **kwargs)
        finally:
            del self._thread.is_moving
        return self._folders.append((None if is_temporary else error, folder, kept))

    def restore(self, error: BaseException | None) -> None:
        """Put back the temporary ones, and those that went because of this exception."""
        causes: list[BaseException | None] = [None]
        while error is not None:
            causes.append(error)
            error = error.__context__
        for cause, folder, kept in reversed(self._folders):
            if any(cause is each for each in causes):
                with suppress(OSError):
                    os.rename(kept, folder)
