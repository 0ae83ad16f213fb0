"""Finds a project's Python files and notebooks, and reads them."""

from __future__ import annotations

import ast
import os
import re
import shutil
import subprocess
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from voxlint.checks.catalog import Ignored
from voxlint.model.finding import Finding
from voxlint.runtime.drafts import read_bytes, read_text
from voxlint.source import hydra_configs
from voxlint.source.notebooks import NotebookCell, code_cells

SUFFIXES = (".py", ".ipynb")
_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")
_FALLBACK = re.compile(r"(?i)(Import|Attribute)Error|hasattr\((monai|m?t\b|\w*transforms)|monai[._]+version")
_CELL_MARK = re.compile(r"^# ?%%", re.MULTILINE)  # of a script that editors run in IPython, with its magics
_IGNORE = re.compile(r"#\s*voxlint:\s*ignore\b(?:\[([^\]]*)\])?")

Written = ast.expr | ast.alias  # what a place is asked for


class Place(NamedTuple):
    """Where a call is written."""

    location: str
    ignored: tuple[str, ...] = ()  # what ``# voxlint: ignore[...]`` names on its lines; a bare one gives "*"
    has_fallback: bool = False  # the code is ready for a MONAI that lacks what is called
    column: int = 0

    def hides(self, finding: Finding) -> bool:
        if self.has_fallback and finding.code == "removed-transform":
            return True
        return "*" in self.ignored or Ignored(self.ignored).covers(finding)


class SourceFile:
    """A Python file or a notebook, whose lines are numbered through all its code cells."""

    def __init__(self, path: Path, start: Path | None = None) -> None:
        """Read the file. Its name is its path from ``start``, or from the working folder."""
        start = start or Path.cwd()
        self.path, self.name = path, (path.relative_to(start) if path.is_relative_to(start) else path).as_posix()
        self.faults: list[str] = []  # why it cannot be read, and comments that have no effect
        self.unparsed: list[tuple[str, str]] = []  # where it does not parse, and why; known once ``tree`` is
        self.cells: list[NotebookCell] = []
        try:
            if path.suffix == ".ipynb":
                self.cells = code_cells(read_text(path))
                self.text = "".join(cell.text for cell in self.cells)
            else:
                self.text = decode_source(read_bytes(path))
        except (OSError, ValueError, SyntaxError) as error:
            self.text = ""
            self.faults.append(f"{self.name} cannot be read: {getattr(error, 'strerror', None) or error}")

    @cached_property
    def tree(self) -> ast.Module:
        """Its syntax tree, without the cells that do not parse."""
        body: list[ast.stmt] = []
        parts: Sequence[NotebookCell | None] = self.cells or (None,)
        if not self.cells and _CELL_MARK.search(self.text):
            parts = [NotebookCell(1, 1, self.text, 1, True)]
        for cell in parts:
            try:
                body += cell.parse() if cell else ast.parse(self.text).body
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                line = getattr(error, "lineno", None) or (cell.first_line if cell else 1)
                self.unparsed.append((self.location(line), str(getattr(error, "msg", error))))
        return ast.Module(body, [])

    @property
    def imports_monai(self) -> bool:
        """Whether it imports MONAI. That is told from its text, so that it need not parse."""
        return bool(re.search(r"^\s*(from|import)\s+([\w.]+\s*,\s*)*monai\b", self.text, re.MULTILINE))

    def location(self, line: int) -> str:
        """``train.py:12``, or ``train.ipynb:140 (cell 7, line 3)``, where 140 is the line in the notebook's JSON."""
        if not self.cells:
            return f"{self.name}:{line}"
        cell = self.cells[max(bisect_right(self.cells, line, key=lambda cell: cell.first_line) - 1, 0)]
        within = line - cell.first_line + 1
        return f"{self.name}:{cell.json_line + within * cell.line_by_line} (cell {cell.number}, line {within})"

    def place(self, call: Written) -> Place:
        """Where a call stands, with what its comments ignore. One inside a container belongs to that line's step."""
        lines = self._lines[call.lineno - 1 : call.end_lineno]
        given = (*call.args, *(each.value for each in call.keywords)) if isinstance(call, ast.Call) else (call,)
        values = (each.value if isinstance(each, ast.NamedExpr) else each for each in given)
        if any(isinstance(item, ast.Call) for each in values if isinstance(each, ast.List) for item in each.elts):
            lines = lines[:1] + [line for line in lines[-1:] if line.lstrip().startswith((")", "]"))]
        found = (match for line in lines for match in _IGNORE.finditer(line))
        entries = (entry.strip() for match in found for entry in (match[1] or "*").split(","))
        ignored = [each for each in entries if self._is_code(each, call.lineno)]
        return Place(self.location(call.lineno), tuple(ignored), self._is_for_old_monai(call), call.col_offset)

    def _is_for_old_monai(self, call: Written) -> bool:
        name = getattr(call.func, "id", None) if isinstance(call, ast.Call) else None
        return any(
            node.lineno <= call.lineno <= (node.end_lineno or 0)
            or any(isinstance(each, ast.alias) and name == (each.asname or each.name) for each in ast.walk(node))
            for node in self.fallbacks
        )

    @cached_property
    def fallbacks(self) -> list[ast.Try | ast.If | ast.IfExp]:
        """The code that asks what the installed libraries have."""

        def asks(node: ast.AST | None) -> bool:
            return node is not None and bool(_FALLBACK.search(ast.unparse(node)))

        if not _FALLBACK.search(self.text):
            return []
        return [
            node
            for node in ast.walk(self.tree)
            if (isinstance(node, ast.Try) and any(asks(handler.type) for handler in node.handlers))
            or (isinstance(node, ast.If | ast.IfExp) and asks(node.test))
        ]

    def _is_code(self, entry: str, line: int) -> bool:
        try:
            return entry == "*" or bool(entry and Ignored(entry))
        except ValueError as error:
            fault = f"{self.location(line)} has a comment without effect: {error}"
            if fault not in self.faults:
                self.faults.append(fault)
            return False

    def place_at(self, line: int) -> Place:
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call) and node.lineno == line)
        call = next(calls, None) if self._lines else None
        return self.place(call) if call else Place(self.location(line))

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n") if "voxlint:" in self.text else []


def replace_file(path: Path, content: bytes) -> None:
    """Write a file whole or not at all. One that is there keeps its permissions."""
    with tempfile.TemporaryDirectory(prefix=".voxlint", dir=path.parent) as folder:
        new = Path(folder, path.name)
        new.write_bytes(content)
        if path.exists():
            shutil.copymode(path, new)
        new.replace(path)


def source_paths(targets: Sequence[Path]) -> list[Path]:
    """The source files among the targets and below them.

    Files are taken as they are named. In folders, hidden folders and environments are left out, and so is what git
    ignores and does not track.
    """
    found: list[Path] = []
    for target in targets:
        if target.is_dir():
            below = _below(target, (*SUFFIXES, *hydra_configs.SUFFIXES))
            found += (path for path in below if path.suffix in SUFFIXES or hydra_configs.is_hydra_config(path))
        else:
            found.append(target)
    return list({path.resolve(): path for path in found}.values())


def bundles_below(folder: Path) -> list[Path]:
    return [path.parents[1] for path in _below(folder, ("metadata.json",)) if path.parent.name == "configs"]


def repository_root(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)


_Rules = list[tuple[Path, GitIgnoreSpec]]


def _below(top: Path, endings: tuple[str, ...]) -> Iterator[Path]:
    top = top.resolve()
    root = repository_root(top) or top
    above = [folder for folder in reversed(top.parents) if folder.is_relative_to(root)]
    rules = [rule for folder in above for rule in _rules(folder)]
    # A folder that is asked for by name is checked, even if git ignores it.
    if any(_is_ignored(folder, rules) for folder in (*above[1:], top)):
        rules = []
    return _walk(top, rules, endings, cache(partial(_tracked, top, endings)))


def _tracked(top: Path, endings: tuple[str, ...]) -> set[Path]:
    """The files below a folder that git tracks, and the folders that hold them."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z"]  # a repository's monitor is a program
    try:
        listed = subprocess.run(command, cwd=top, capture_output=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return set()
    files = [top / name for name in os.fsdecode(listed).split("\0") if name.endswith(endings)]
    return {*files, *(folder for file in files for folder in file.parents)}


def _walk(folder: Path, rules: _Rules, endings: tuple[str, ...], tracked: Callable[[], set[Path]]) -> Iterator[Path]:
    rules = rules + _rules(folder)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _NOT_SOURCE:
            continue
        is_folder = entry.is_dir(follow_symlinks=False)
        if not (is_folder or (entry.name.endswith(endings) and os.path.isfile(entry))):
            continue
        path = Path(entry.path)
        is_ignored = _is_ignored(path, rules)
        if is_ignored and path not in tracked():
            continue
        if not is_folder:
            yield path
        elif not any(os.path.exists(path / name) for name in ("pyvenv.cfg", "conda-meta")):
            everything = [(path, GitIgnoreSpec.from_lines(["*"]))] if is_ignored else []
            yield from _walk(path, rules + everything, endings, tracked)


def _rules(folder: Path) -> _Rules:
    try:
        lines = (folder / ".gitignore").read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError:
        return []
    return [(folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines)))]


def _is_pattern(line: str) -> bool:
    """Whether git takes a line of ``.gitignore``. It passes over a malformed one."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _is_ignored(path: Path, rules: _Rules) -> bool:
    for folder, spec in reversed(rules):
        if path != folder and path.is_relative_to(folder):
            name = path.relative_to(folder).as_posix()
            verdict = spec.check_file(f"{name}/" if path.is_dir() else name).include
            if verdict is not None:
                return verdict
    return False
