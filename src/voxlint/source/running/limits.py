"""What a private disk cannot do: the program is stopped before it, and a failure for that reason is not its fault."""

from __future__ import annotations

import builtins
import errno
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from traceback import walk_stack, walk_tb
from typing import Any, NoReturn

from voxlint.runtime import native_files
from voxlint.runtime.audit import listen
from voxlint.runtime.disk.layers import Layers
from voxlint.runtime.errors import SideEffect, is_installed, obstacle, root_cause
from voxlint.runtime.guard import LAUNCHES
from voxlint.runtime.patches import Patches
from voxlint.source.running.trackers import TRACKERS

# Packages with native code that opens no file itself, or only through the functions of ``native_files``.
_DIVERTED = native_files.PACKAGES | {
    *("numpy", "scipy", "pandas", "sklearn", "skimage", "numba", "matplotlib", "PIL", "torchvision", "monai"),
    *("yaml", "psutil", "pydantic", "regex", "isal", "cc3d", "fastremap", "edt", "voxlint"),
    *sys.stdlib_module_names,
}
_OF_AN_OVERLAY = (errno.EXDEV, errno.EOVERFLOW, errno.EROFS, errno.EBUSY, errno.ENOSPC)
_OF_A_LOCK = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EXDEV, errno.ENOSPC)
_NO_CHILDREN = "it starts another program, which cannot be kept from the real files on this system"


class _NoSuchProgram(SideEffect, FileNotFoundError):
    """A library takes this for a tool that is not installed, and goes on."""


class DiskLimits:
    """The limits of this process's disk. ``layers`` are given where it is diverted, and the diversion is not yet on."""

    def __init__(self, patches: Patches, layers: Layers | None) -> None:
        self.stop: Callable[[str], NoReturn] | None = None  # is told what the program was about to do
        self._is_diverted = layers is not None
        if layers is None:
            return
        listen(LAUNCHES, lambda *_: self._before_launch())
        if not _is_locked(layers):
            patches.around(builtins, "__import__", self._import)

    def explain(self, error: BaseException) -> bool:
        """Whether this exception may come from the private disk, or from a tracker that was switched off."""
        cause = root_cause(error)
        modules = [type(cause).__module__, *(f.f_globals.get("__name__", "") for f, _ in walk_tb(cause.__traceback__))]
        packages = {module.partition(".")[0] for module in modules}
        numbers = _OF_A_LOCK if self._is_diverted else _OF_AN_OVERLAY
        if obstacle(error) or packages & TRACKERS or any(os.strerror(number) in str(cause) for number in numbers):
            return True
        return self._is_diverted and any(map(_has_unknown_native_code, packages))

    def _before_launch(self) -> None:
        frames = (frame for frame, _ in walk_stack(sys._getframe(3)))
        caller = next((frame for frame in frames if frame.f_globals.get("__name__") not in ("subprocess", "os")), None)
        if caller and caller.f_globals.get("__name__") == "voxlint.runtime.processes":  # a worker, which joins the disk
            return
        if self.stop and caller and not is_installed(caller.f_code.co_filename):
            self.stop(_NO_CHILDREN)
        raise _NoSuchProgram(_NO_CHILDREN)

    def _import(
        self, original: Callable[..., object], name: str, globals: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        module, package = original(name, globals, *args, **kwargs), name.partition(".")[0]
        is_users = globals and not is_installed(str(globals.get("__file__"))) and globals.get("__name__") != package
        if self.stop and is_users and _has_unknown_native_code(package):
            self.stop(f"it uses {package}, whose native code cannot be kept from the real files on this system")
        return module


def _is_locked(layers: Layers) -> bool:
    """Whether the system refuses a write outside the private disk."""
    trial = f"{layers.folder}-{os.getpid()}"
    with suppress(PermissionError):
        os.mkdir(trial)
        os.rmdir(trial)
        return False
    return True


def _has_unknown_native_code(package: str) -> bool:
    if package in _DIVERTED or package in TRACKERS:
        return False
    modules = (module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package)
    files = (str(getattr(module, "__dict__", {}).get("__file__")) for module in modules)
    return any(file.endswith(tuple(EXTENSION_SUFFIXES)) for file in files)
