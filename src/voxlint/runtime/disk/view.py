"""What an overlay would show, worked out in Python: the upper layer over the real files, less what was removed."""

from __future__ import annotations

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

from voxlint.runtime.disk.layers import Layers

MOST_LINKS = 40  # on the way to one file, as in Linux


def os_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


class DiskView:
    """The files as a diverted program sees them. All state is on disk, so its processes share one view.

    Paths are absolute and without links, as ``resolved`` gives them. The methods call the undiverted ``os``.
    """

    def __init__(self, layers: Layers) -> None:
        self._layers, self._log, self._log_size = layers, str(layers.removals), 0
        self._removed: set[str] = set()
        self._upper = os.path.join(layers.upper, "")

    def working_folder(self) -> str:
        return self._seen_as(os.getcwd())

    def resolved(self, path: str, follow: bool = True) -> str:
        """The absolute path. ``follow`` says whether a link at its end is followed too."""
        return self._without_links(self._seen_as(os.path.join(self.working_folder(), path)), follow, MOST_LINKS)

    def stored(self, path: str) -> str:
        """Where its content really is. For a path that was removed, that is a place where nothing is."""
        if self._is_own(path):
            return path
        shadow = self._layers.shadow(path)
        return shadow if os.path.lexists(shadow) or self._is_removed(path) else path

    def is_changed(self, folder: str) -> bool:
        return self.stored(folder) != folder

    def names_in(self, folder: str) -> list[str]:
        names = os.listdir(self.stored(folder))
        if self.is_changed(folder) and not self._is_removed(folder) and os.path.isdir(folder):
            names += [name for name in os.listdir(folder) if os.path.join(folder, name) not in self._removed]
        return list(dict.fromkeys(names))

    def writable(self, path: str, keep: bool = True) -> str:
        """Its place in the upper layer, to which what exists is first copied; without ``keep``, as an empty file."""
        if self._is_own(path):
            return path
        shadow, stored = self._layers.shadow(path), self.stored(path)
        if not os.path.isdir(self.stored(os.path.dirname(path))):
            raise os_error(errno.ENOENT, path)
        os.makedirs(os.path.dirname(shadow), exist_ok=True)
        if stored == shadow or not os.path.lexists(stored):
            return shadow
        if os.path.isdir(stored) and not os.path.islink(stored):
            os.makedirs(shadow, exist_ok=True)
        elif keep:
            shutil.copy2(stored, shadow, follow_symlinks=False)
        else:
            Path(shadow).touch()
        return shadow

    def remove(self, path: str) -> None:
        """Remove a file or a whole tree."""
        os.lstat(self.stored(path))
        own = path if self._is_own(path) else self._layers.shadow(path)
        if os.path.isdir(own) and not os.path.islink(own):
            shutil.rmtree(own)
        elif os.path.lexists(own):
            os.remove(own)
        if own != path and os.path.lexists(path) and not self._is_removed(path):
            os.makedirs(os.path.dirname(own), exist_ok=True)
            with open(self._log, "ab") as log:
                log.write(os.fsencode(path) + b"\0")

    def move(self, source: str, target: str) -> None:
        os.lstat(self.stored(source))
        if source == target:
            return
        if self.is_folder(target) and self.names_in(target):
            raise os_error(errno.ENOTEMPTY, target)
        if target.startswith(os.path.join(source, "")):
            raise os_error(errno.EINVAL, target)
        if os.path.lexists(self.stored(target)) and self.is_folder(source) != self.is_folder(target):
            raise os_error(errno.ENOTDIR if self.is_folder(source) else errno.EISDIR, target)
        if os.path.islink(self.stored(target)):  # or what lies behind the real link would still be found
            self.remove(target)
        self._copy_up(source)
        moved = self.writable(source)
        os.replace(moved, self.writable(target, keep=False))
        os.mkdir(moved)  # so that there is something to remove, even where nothing real was
        self.remove(source)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(stored := self.stored(path)) and not os.path.islink(stored)

    def _copy_up(self, path: str) -> None:
        self.writable(path)
        if self.is_folder(path):
            for name in self.names_in(path):
                self._copy_up(os.path.join(path, name))

    def _is_own(self, path: str) -> bool:
        """Whether it lies in the private disk's own folder, such as a temporary file, and needs no diverting."""
        return path.startswith(str(self._layers.folder))

    def _seen_as(self, path: str) -> str:
        if path.startswith(self._upper) and not path.startswith(str(self._layers.mailbox)):
            return self._layers.unshadowed(path)
        return path

    def _without_links(self, path: str, follow: bool, links_left: int) -> str:
        folder, name = os.path.split(path)
        if folder == path:
            return path
        folder = self._without_links(folder, True, links_left)
        path = os.path.normpath(os.path.join(folder, name))
        if follow and links_left:
            with suppress(OSError):
                target = os.path.join(folder, os.readlink(self.stored(path)))
                return self._without_links(self._seen_as(target), True, links_left - 1)
        return path

    def _is_removed(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            if (size := os.path.getsize(self._log)) != self._log_size:
                self._removed, self._log_size = self._layers.removed(), size
        while self._removed and path not in self._removed:
            if path == (path := os.path.dirname(path)):
                return False
        return bool(self._removed)
