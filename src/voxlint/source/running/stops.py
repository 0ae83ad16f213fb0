"""Stops a program at its first training step, and keeps the data that its clean-up would take from the check."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from voxlint.runtime.errors import call_out
from voxlint.runtime.patches import Patches


def stop_at_first_step(patches: Patches, stop: Callable[[str], NoReturn]) -> None:
    """``stop`` is told what the program was about to do."""

    def step(_: object, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        # Lightning and L-BFGS compute the loss inside the step.
        if callable(closure := kwargs.get("closure", args[1] if len(args) > 1 else None)):
            with torch.enable_grad():
                call_out(closure)
        stop("its first optimiser step")

    patches.enter_context(register_optimizer_step_pre_hook(step))
    patches.around(torch.autograd, "backward", lambda *_, **__: stop("its first backward pass"))


class SetAside:
    """The folders that a program removes while an exception unwinds, such as a temporary one with its data."""

    def __init__(self, patches: Patches) -> None:
        self._folders: list[tuple[BaseException, str, str]] = []
        self._thread = threading.local()
        patches.around(shutil, "rmtree", self._remove)

    def _remove(self, original: Callable[..., None], path: Any, *args: object, **kwargs: object) -> None:
        error = sys.exc_info()[1]
        if error is None or vars(self._thread) or os.path.islink(path) or not os.path.isdir(path):
            return original(path, *args, **kwargs)
        folder, kept = os.path.abspath(os.fsdecode(path)), os.path.join(tempfile.mkdtemp(), "kept")
        self._thread.is_moving = True  # which may take a copy and a removal
        try:
            os.rename(folder, kept)
        except OSError:
            return original(path, *args, **kwargs)
        finally:
            del self._thread.is_moving
        return self._folders.append((error, folder, kept))

    def restore(self, error: BaseException | None) -> None:
        """Put back those that went because of this exception."""
        causes = []
        while error is not None:
            causes.append(error)
            error = error.__context__
        for cause, folder, kept in reversed(self._folders):
            if any(cause is each for each in causes):
                with suppress(OSError):
                    os.rename(kept, folder)
