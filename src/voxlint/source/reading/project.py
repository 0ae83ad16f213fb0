"""The files of a project, and the modules that they import from it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from voxlint.source.files import SourceFile, repository_root
from voxlint.source.hydra_configs import SUFFIXES, Configs
from voxlint.source.hydra_file import HydraFile
from voxlint.source.reading.sites import imports_in, sites_in

_LIBRARIES = frozenset({"monai", "torch", "numpy", *sys.stdlib_module_names})
_IMPORT_LINE = re.compile(r"^[ \t]*(?:from|import)\s(?:[^\n(]*\([^)]*\)|[^\n]*)", re.MULTILINE)


class Project:
    """The files that are checked, and the modules that they can import from the same project."""

    def __init__(self, paths: Sequence[Path], tops: Sequence[Path]) -> None:
        """Read ``paths``. Modules are looked for at and below ``tops``, and up to the root of their repository."""
        self._files: dict[str, SourceFile | None] = {}
        self._stems: dict[tuple[Path, str], str | None] = {}
        self._folders: dict[SourceFile, list[Path]] = {}
        self._roots = [repository_root(top.resolve()) or top.resolve() for top in tops]
        self._modules: dict[str, list[Path]] = {}  # by their last name
        self.files: list[SourceFile] = []
        self.configs = Configs()
        for path in map(Path.resolve, paths):
            file = HydraFile(path, self.configs) if path.suffix in SUFFIXES else SourceFile(path)
            self.files.append(file)
            self._files[str(path)] = file
            if path.suffix == ".py":
                stem = path.parent if path.stem == "__init__" else path.with_suffix("")
                self._modules.setdefault(stem.name, []).append(stem)
        self.sites = {file: sites for file in self.files if (sites := sites_in(file))}
        self.users = self._users()  # the files with a pipeline, and those that import one of them

    def file_of(self, stem: str) -> SourceFile | None:
        """The file of a module or package. A package need not have one."""
        for name in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
            if name not in self._files:
                self._files[name] = SourceFile(Path(name)) if os.path.isfile(name) else None
            if self._files[name]:
                return self._files[name]
        return None

    def folders(self, file: SourceFile) -> list[Path]:
        """Where a file may be run from, nearest first."""
        if file not in self._folders:
            inside = [folder for folder in file.path.parents if any(map(folder.is_relative_to, self._roots))]
            self._folders[file] = inside or [file.path.parent]
        return self._folders[file]

    def locate(self, dotted: str, level: int, file: SourceFile) -> str | None:
        """The stem of the first part of a module's name, or of the package that a relative import starts from."""
        if level:
            return str(file.path.parents[min(level, len(file.path.parents)) - 1])
        key = file.path.parent, dotted
        if key not in self._stems:
            top, *rest = dotted.split(".")
            folders = [each for folder in self.folders(file) for each in (folder, folder / "src")]
            near = (folder for folder in folders if is_module(str(folder.joinpath(top, *rest))))
            holders = chain((each for each in near if each / f"{top}.py" != file.path), self._elsewhere(dotted, file))
            holder = None if top in _LIBRARIES else next(holders, None)
            self._stems[key] = str(holder / top) if holder else None
        return self._stems[key]

    def _elsewhere(self, dotted: str, file: SourceFile) -> Iterator[Path]:
        """The folders that a program may add to ``sys.path`` for a module that is not installed, nearest first."""
        parts = tuple(dotted.split("."))
        found = [
            module.parents[len(parts) - 1]
            for module in self._modules.get(parts[-1], ())
            if module.parts[-len(parts) :] == parts
        ]
        if found and parts[0] not in sys.modules and find_spec(parts[0]) is None:
            yield from sorted(found, key=lambda folder: os.path.relpath(folder, file.path).count(".."))

    def _users(self) -> list[SourceFile]:
        """The files with a pipeline and those that import one, told from import lines, which may give too many."""
        users = list(self.sites)
        others = [file for file in self.files if file not in self.sites] if users else []
        words = {file: imported_words(file) for file in others}
        for used in users:
            name = used.path.parent.name if used.path.stem == "__init__" else used.path.stem
            for file in [file for file in words if name in words[file] and self._imports(file, used)]:
                users.append(file)
                del words[file]
        return users + [file for file in words if "hydra.main" in file.text]  # configs may give it its pipelines

    def _imports(self, file: SourceFile, used: SourceFile) -> bool:
        for module, level, name, _ in imports_in(file.tree):
            if stem := self.locate(module, level, file):
                path = Path(stem, *module.split(".")[0 if level else 1 :])
                if used in (self.file_of(str(path)), self.file_of(str(path / name))):
                    return True
        return False


def imported_words(file: SourceFile) -> set[str]:
    return set(re.findall(r"\w+", " ".join(_IMPORT_LINE.findall(file.text))))


def is_module(stem: str) -> bool:
    if os.path.isfile(f"{stem}.py"):
        return True
    try:
        return any(entry.name.endswith(".py") for entry in os.scandir(stem))
    except OSError:
        return False
