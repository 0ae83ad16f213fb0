"""Packs a job for a process that inherits nothing, and a result for the way back."""

from __future__ import annotations

import io
import marshal
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch
from monai.data import get_track_meta, set_track_meta

from voxlint.runtime.calls import in_worker, user_call
from voxlint.runtime.errors import SideEffect, is_installed, is_library

_LOCKS: dict[type, Callable[[], object]] = {type(make()): make for make in (threading.Lock, threading.RLock)}
_packing = threading.Lock()  # cloudpickle's choice of modules belongs to the process


class Unsent:
    """Takes the place of a connection, a generator or the like. Code that uses it is not analysed."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def _refuse(self, *_: object) -> Any:
        raise SideEffect(f"it needs a {self._kind}, which cannot be sent to a worker process")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def __deepcopy__(self, memo: object) -> Unsent:
        return self

    __call__ = __getitem__ = __setitem__ = __iter__ = __next__ = __len__ = __contains__ = _refuse
    __enter__ = __exit__ = _refuse


def _reopened(name: str, mode: str, encoding: str | None, position: int) -> object:
    file = open(name, mode, encoding=encoding)  # noqa: SIM115
    file.seek(position)
    return file


def _reopened_hdf5(file: str, name: str | None) -> object:
    opened = import_module("h5py").File(file, "r", locking=False)
    return opened[name] if name else opened


class _SameClasses:
    """Has a module that is imported again keep the classes that were sent, which the job's objects belong to."""

    def __init__(self, classes: Sequence[type]) -> None:
        self._classes = classes

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        sent = {cls.__name__: cls for cls in self._classes if cls.__module__ == name}
        spec: Any = PathFinder.find_spec(name, path) if sent else None
        if spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), module.__dict__.update(sent))
        return spec


class _JobPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: list[type] = []  # those that stand at the top of a module

    def reducer_override(self, held: Any) -> Any:
        kind = type(held)
        if isinstance(held, type) and held.__name__ == held.__qualname__ and not is_library(held.__module__):
            self.classes.append(held)
        if kind.__module__.startswith("h5py.") and kind.__name__ in ("File", "Group", "Dataset") and held:
            return _reopened_hdf5, (held.file.filename, None if kind.__name__ == "File" else held.name)
        if kind is CodeType:  # cloudpickle would drop its file's name, by which the user's lines are told
            return marshal.loads, (marshal.dumps(held),)
        if kind in _LOCKS:
            return _LOCKS[kind], ()
        if isinstance(held, io.TextIOWrapper | io.BufferedReader | io.BufferedWriter | io.BufferedRandom | io.FileIO):
            encoding = getattr(held, "encoding", None)
            if held.closed or not held.readable() or not held.seekable() or not isinstance(held.name, str):
                return _reopened, (os.devnull, "w" if encoding else "wb", encoding, 0)
            position = os.lseek(held.fileno(), 0, os.SEEK_CUR) if encoding else held.tell()
            return _reopened, (held.name, "r" if encoding else "rb", encoding, position)
        if isinstance(held, np.memmap) and held.filename and not isinstance(held.base, np.ndarray):
            order = "C" if held.flags.c_contiguous else "F"
            return np.memmap, (held.filename, held.dtype, "c", held.offset, held.shape, order)
        if isinstance(held, type | FunctionType) or kind in self.dispatch_table or isinstance(held, ModuleType):
            return super().reducer_override(held)
        try:
            return held.__reduce_ex__(self.proto)
        except Exception:
            return Unsent, (kind.__name__,)


def pack_job(job: object) -> bytes:
    """Pickle a job. The user's own modules travel as they are now, since importing them again would run them."""
    packed = io.BytesIO()
    with _packing, ExitStack() as restore:
        chosen = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            is_own = isinstance(file, str) and file.endswith(".py") and not is_installed(file) and not is_library(name)
            if is_own and name == module.__name__ and name not in chosen:
                cloudpickle.register_pickle_by_value(module)
                restore.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            pickler = _JobPickler(packed)
            pickler.dump(job)
            pickler.dump((list(pickler.classes), get_track_meta(), torch.get_default_dtype()))
        except (TypeError, pickle.PicklingError, RecursionError) as error:
            raise TypeError(f"what is checked must be picklable to reach another process: {error}") from error
    return packed.getvalue()


def unpack_job(packed: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    with user_call("job"):
        job = unpickler.load()
    classes, track_meta, dtype = unpickler.load()
    set_track_meta(track_meta)
    torch.set_default_dtype(dtype)
    if in_worker():
        sys.meta_path.insert(0, _SameClasses(classes))
    return job


class Packed:
    """What a worker has built from the user's code, on its way to another worker."""

    def __init__(self, content: object) -> None:
        self._bytes = pack_job(content)

    def unpack(self) -> Any:
        return pickle.loads(self._bytes)


def pack_result(result: object) -> bytes:
    try:
        return pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):  # a key or an exception of a local class
        return bytes(cloudpickle.dumps(result))


def sendable(error: BaseException) -> BaseException:
    """The exception if it is a library's; else one of the same name and text, which runs no code of the user's."""
    kind = type(error)
    base = next(cls for cls in kind.__mro__ if cls.__module__ == "builtins")
    if kind is base or is_library(kind.__module__):
        try:
            if all(isinstance(given, str | int | float | None) for given in error.args):
                return pickle.loads(pickle.dumps(error))
        except (pickle.PicklingError, TypeError, AttributeError):
            pass
    return _Foreign(kind.__name__, str(error))


class _Foreign(Exception):
    def __reduce__(self) -> tuple[Any, ...]:
        return _named_exception, self.args


def _named_exception(name: str, text: str) -> Exception:
    return type(name, (Exception,), {})(text)
