"""The private disk where the kernel offers none: Python's file calls are sent to the upper layer."""

from __future__ import annotations

import errno
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any

from voxlint.runtime.audit import listen
from voxlint.runtime.disk.layers import Layers
from voxlint.runtime.disk.view import DiskView, os_error
from voxlint.runtime.errors import SideEffect, call_out
from voxlint.runtime.guard import WRITE_FLAGS, WRITES, is_within, written_paths
from voxlint.runtime.native_files import Access, redirect_native_files
from voxlint.runtime.patches import Patches

Call = Callable[..., Any]

_READS = ("stat", "access", "chdir", "statvfs", "getxattr", "listxattr")
_READS_LINK = ("lstat", "readlink")
_CHANGES = ("chmod", "chown", "chflags", "utime", "truncate", "setxattr", "removexattr")
_CREATES = ("mkdir", "mkfifo")
_NATIVE_TESTS = ("exists", "lexists", "isdir", "isfile", "islink")  # Windows has them in C
_PLATFORM_MODULES = ("posix", "nt", "_io")  # which the import system calls
_thread = threading.local()


class Diversion:
    """Diverts this process and its forks for good. A write that gets past it is refused."""

    def __init__(self, layers: Layers) -> None:
        self._layers, self._view = layers, DiskView(layers)
        replacements: dict[Call, Call] = {
            io.open: self._open,
            os.open: self._open_descriptor,
            os.listdir: self._listdir,
            os.scandir: self._scandir,
            os.getcwd: lambda original: self._view.working_folder(),
            os.symlink: self._symlink,
            os.link: self._link,
            os.rmdir: self._rmdir,
            shutil.rmtree: self._rmtree,
            **dict.fromkeys((os.remove, os.unlink), self._remove),
            **dict.fromkeys((os.rename, os.replace), self._rename),
        }
        for module, names, replacement in (
            (os, _READS, self._read),
            (os, _READS_LINK, partial(self._read, follow=False)),
            (os, _CHANGES, self._change),
            (os, _CREATES, self._create),
            (os.path, _NATIVE_TESTS if os.name == "nt" else (), partial(self._read, follow=False)),
        ):
            replacements.update({getattr(module, name): replacement for name in names if hasattr(module, name)})
        _replace_everywhere({each: _Diverted(each, by) for each, by in replacements.items()})
        redirect_native_files(Patches(), partial(_undiverted, self._native_path))
        listen(WRITES, self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        for path in written_paths(event, arguments):
            if not _undiverted(is_within, path, str(self._layers.folder)) and not _is_device(os.fsdecode(path)):
                raise SideEffect("it writes in a way that cannot be kept from the real files on this system")

    def _resolved(self, path: object, options: dict[str, Any], follow: bool = True) -> str | None:
        """``None`` for a descriptor or a device, which the original call may have."""
        if not isinstance(path, str | bytes | os.PathLike) or not (name := os.fsdecode(path)) or _is_device(name):
            return None
        if (folder := options.pop("dir_fd", None)) is not None:
            if not os.path.isdir("/proc/self/fd"):
                raise SideEffect("it names a file by its folder's descriptor, which cannot be followed on this system")
            name = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), name)
        return self._view.resolved(name, follow and options.get("follow_symlinks", True))

    def _for_reading(self, path: Any, options: dict[str, Any], follow: bool = True) -> Any:
        """A path that needs no change is kept, since it shows in messages and in the names of open files."""
        is_relative = options.get("dir_fd") is not None
        if (resolved := self._resolved(path, options, follow)) is None:
            return path
        stored = self._view.stored(resolved)
        return path if stored == os.path.abspath(path) and not is_relative else stored

    def _for_writing(self, path: Any, options: dict[str, Any], keep: bool = True, follow: bool = True) -> Any:
        resolved = self._resolved(path, options, follow)
        return path if resolved is None else self._view.writable(resolved, keep)

    def _native_path(self, path: Any, access: Access) -> Any:
        if access == "read":
            return self._for_reading(path, {})
        if (name := os.fsdecode(path)).startswith("file:"):  # as SQLite takes it
            file, mark, settings = name.removeprefix("file:").partition("?")
            return path if file.startswith(":") else f"file:{self._for_writing(file, {})}{mark}{settings}"
        return self._for_writing(path, {})

    def _read(self, original: Call, path: object, *args: object, follow: bool = True, **options: Any) -> Any:
        return original(self._for_reading(path, options, follow), *args, **options)

    def _change(self, original: Call, path: object, *args: object, **options: Any) -> Any:
        return original(self._for_writing(path, options), *args, **options)

    def _create(self, original: Call, path: object, *args: object, **options: Any) -> None:
        if (resolved := self._resolved(path, options, follow=False)) and os.path.lexists(self._view.stored(resolved)):
            raise os_error(errno.EEXIST, resolved)
        original(self._view.writable(resolved) if resolved else path, *args, **options)

    def _open(self, original: Call, file: object, mode: str = "r", *args: object, **options: Any) -> Any:
        if opener := options.get("opener"):  # which is the program's code, and may open any file
            options["opener"] = partial(_run, False, opener)
        if set(mode) & set("wxa+"):
            file = self._for_writing(file, {}, keep="w" not in mode or opener is not None, follow="x" not in mode)
        else:
            file = self._for_reading(file, {})
        return original(file, mode, *args, **options)

    def _open_descriptor(self, original: Call, path: object, flags: int, *args: object, **options: Any) -> Any:
        if flags & WRITE_FLAGS:
            is_new = bool(flags & os.O_EXCL)
            path = self._for_writing(path, options, keep=is_new or not flags & os.O_TRUNC, follow=not is_new)
        else:
            path = self._for_reading(path, options)
        return original(path, flags, *args, **options)

    def _listdir(self, original: Call, path: Any = ".") -> Any:
        if (folder := self._resolved("." if path is None else path, {})) is None:
            return original(path)
        names = self._view.names_in(folder)
        return list(map(os.fsencode, names)) if isinstance(path, bytes) else names

    def _scandir(self, original: Call, path: Any = ".") -> Any:
        folder = self._resolved(path, {})
        if folder is None or (folder == os.path.abspath(path) and not self._view.is_changed(folder)):
            return original(path)
        return _Listing([_ListedEntry(path, name) for name in self._listdir(os.listdir, path)])

    def _symlink(self, original: Call, src: object, dst: object, *args: object, **options: Any) -> None:
        self._create(partial(original, src), dst, *args, **options)

    def _link(self, original: Call, src: Any, dst: Any, **options: Any) -> None:
        """A second name would lead to the real file, so that one is copied first."""
        self._create(partial(original, self._for_writing(src, {})), dst)

    def _remove(self, original: Call, path: object, **options: Any) -> None:
        if (resolved := self._resolved(path, options, follow=False)) is None:
            return original(path)
        if self._view.is_folder(resolved):
            raise os_error(errno.EISDIR, resolved)
        return self._view.remove(resolved)

    def _rmdir(self, original: Call, path: object, **options: Any) -> None:
        if (resolved := self._resolved(path, options, follow=False)) is None:
            return original(path)
        if self._view.names_in(resolved):
            raise os_error(errno.ENOTEMPTY, resolved)
        return self._view.remove(resolved)

    def _rmtree(
        self, original: Call, path: Any, ignore_errors: bool = False, onerror: Any = None, **options: Any
    ) -> None:
        resolved = self._resolved(path, options, follow=False)
        if resolved and self._view.is_folder(resolved):
            self._view.remove(resolved)
        elif not (ignore_errors or onerror or options.get("onexc")):
            os.lstat(self._view.stored(resolved) if resolved else path)
            raise os_error(errno.ENOTDIR, path)

    def _rename(self, original: Call, src: Any, dst: Any, src_dir_fd: Any = None, dst_dir_fd: Any = None) -> None:
        source = self._resolved(src, {"dir_fd": src_dir_fd}, follow=False)
        target = self._resolved(dst, {"dir_fd": dst_dir_fd}, follow=False)
        if source is None or target is None:
            raise os_error(errno.ENOENT, dst if source else src)
        self._view.move(source, target)


def _run(is_undiverted: bool, work: Call, /, *args: object, **kwargs: object) -> Any:
    before, _thread.is_undiverted = getattr(_thread, "is_undiverted", False), is_undiverted
    try:
        return work(*args, **kwargs)
    finally:
        _thread.is_undiverted = before


_undiverted = partial(_run, True)  # runs its first argument on the real files


def _is_device(path: str) -> bool:
    return path == os.devnull or (path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/"))


class _Diverted:
    """Stands in for a built-in function, and like one does not become a method where a class holds it."""

    def __init__(self, original: Call, replacement: Call) -> None:
        update_wrapper(self, original)
        self._name, self._original, self._replacement = original.__name__, partial(call_out, original), replacement

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if getattr(_thread, "is_undiverted", False):
            return self._original(*args, **kwargs)
        return _undiverted(self._replacement, self._original, *args, **kwargs)

    def __reduce__(self) -> tuple[object, ...]:
        home = {io.open: "io", shutil.rmtree: "shutil"}.get(self, "os")
        return _function, (home, self._name)


def _function(module: str, name: str) -> Any:
    return getattr(sys.modules[module], name)


def _replace_everywhere(replacements: dict[Call, _Diverted]) -> None:
    """Also in the modules, classes and default arguments that took a function under a name of their own before now."""
    by_identity = {id(original): new for original, new in replacements.items()}
    modules = [module for name, module in list(sys.modules.items()) if module and name not in _PLATFORM_MODULES]
    classes = [held for module in modules for held in vars(module).values() if isinstance(held, type)]
    for holder in (*modules, *classes):
        for name, held in list(vars(holder).items()):
            if new := by_identity.get(id(held.__func__ if isinstance(held, staticmethod) else held)):
                setattr(holder, name, new)
            elif type(held) is FunctionType and any(id(default) in by_identity for default in held.__defaults__ or ()):
                held.__defaults__ = tuple(by_identity.get(id(default), default) for default in held.__defaults__ or ())
    for able in (os.supports_follow_symlinks, os.supports_dir_fd, os.supports_fd, os.supports_effective_ids):
        able.update([replacements[original] for original in able if original in replacements])


class _ListedEntry(os.PathLike):
    """An ``os.DirEntry`` for a folder whose entries lie in both layers."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())


class _Listing(Iterator[_ListedEntry]):
    """What ``os.scandir`` returns."""

    def __init__(self, entries: list[_ListedEntry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _ListedEntry:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    close = __exit__
