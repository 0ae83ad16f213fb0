"""The functions that open files in native code, where Python's audit events and ``open`` do not reach."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from voxlint.runtime.patches import Patches

Access = Literal["read", "write", "either"]
Redirect = Callable[[Any, Access], Any]  # gives the path to use in the place of another, or raises


def _hdf5_access(file: object, name: object = None, mode: str = "r", *_: object, **__: object) -> Access:
    return "read" if mode == "r" else "write"


_FUNCTIONS: dict[str, Access | Callable[..., Access]] = {
    "torch:_C.PyTorchFileWriter": "write",
    "torch:jit.ScriptModule.save": "write",
    "torch:jit.RecursiveScriptModule.save": "write",
    "torch:jit.load": "read",
    "safetensors:serialize_file": "write",
    "safetensors:safe_open": "read",
    "h5py:File.__init__": _hdf5_access,
    "cv2:imwrite": "write",
    "cv2:imread": "read",
    "itk:imwrite": "write",
    "itk:imread": "read",
    "SimpleITK:ImageFileWriter.SetFileName": "write",
    "SimpleITK:ImageFileWriter.Execute": "write",
    "SimpleITK:ImageFileReader.SetFileName": "read",
    "sqlite3:connect": "either",
    "sqlite3.dbapi2:connect": "either",
}
PACKAGES = frozenset(target.partition(":")[0] for target in _FUNCTIONS)


def redirect_native_files(patches: Patches, redirect: Redirect) -> None:
    """Pass the path that each of these functions is given through ``redirect``."""
    for target, access in _FUNCTIONS.items():
        patches.around_import(target, partial(_redirected, redirect, access))


def _redirected(
    redirect: Redirect,
    access: Access | Callable[..., Access],
    original: Callable[..., object],
    /,
    *args: object,
    **kwargs: object,
) -> object:
    given: dict[Any, object] = {**dict(enumerate(args)), **kwargs}
    place = next((place for place, held in given.items() if isinstance(held, str | bytes | os.PathLike)), None)
    if place is not None and given[place] not in ("", ":memory:"):
        given[place] = redirect(given[place], access(*args, **kwargs) if callable(access) else access)
    return original(*(given[place] for place in range(len(args))), **{name: given[name] for name in kwargs})
