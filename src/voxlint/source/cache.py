"""Keeps the verdict on each pipeline in the user's cache folder, so that an unchanged one needs no import of MONAI."""

from __future__ import annotations

import ast
import os
import pickle
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any

from voxlint.source.files import Place, replace_file
from voxlint.source.options import CheckOptions
from voxlint.source.reading.pipelines import SourcePipeline
from voxlint.source.reading.terms import Imported
from voxlint.source.verdicts import Verdict

KEPT_DAYS = 30

_LOCATION = re.compile(r"([^\s/:]+\.\w+):\d+(?: \(cell \d+, line \d+\))?")  # without its folders
# Names by which a project's code reaches files, the environment or the clock, none of which a key can hold.
_OUTSIDE = re.compile(
    r"os|sys|pathlib|glob|shutil|time|datetime|subprocess|socket|urllib|requests|importlib|sqlite3|__import__|eval|exec"
    r"|Path|\w*File|\w*Reader|(im|mem)(read|map)|(open|load|read)\w*|Read[A-Z]\w*|\w*from_?(file|txt|pretrained)"
)
_PLAIN_CLASSES = re.compile(
    r"voxlint\.(model\.\w+|report\.(report|content)|source\.verdicts) [A-Z]\w*|builtins (frozenset|set|range|slice)"
)


class _Uncacheable(Exception):
    """A verdict depends on something that its key cannot hold."""


class _Key:
    """All that a verdict depends on in a pipeline. Lines are left out, so an edit above the pipeline keeps its key."""

    def __init__(self, pipeline: SourcePipeline) -> None:
        self.locations: list[str] = []
        self._lines: list[int] = []  # of the project's own code
        self._numbers: dict[int, int] = {}
        self.name = sha256("\0".join(self._words(pipeline)).encode(errors="backslashreplace")).hexdigest()
        self.positions = (self.locations, self._lines)

    def _words(self, part: Any) -> Iterator[str]:
        yield type(part).__name__
        if isinstance(part, Place):
            yield repr(part._replace(location=_LOCATION.sub(self._numbered, part.location)))
        elif isinstance(part, Imported):
            yield from (repr(part), _library(part.name))
        elif isinstance(part, ast.AST):
            yield from self._code(part)
        elif is_dataclass(part):
            is_new = id(part) not in self._numbers
            yield str(self._numbers.setdefault(id(part), len(self._numbers)))
            if is_new:  # sites are only counted, and a definition's file is not stamped
                held = [getattr(part, field.name) for field in fields(part) if field.name not in ("sites", "filename")]
                yield from (getattr(part, "filename", ""), *self._words(held))
        elif isinstance(part, dict | list | tuple | set | frozenset):
            items = part.items() if isinstance(part, dict) else part
            yield str(len(part))
            for item in sorted(items, key=repr) if isinstance(part, set | frozenset) else items:
                yield from self._words(item)
        elif isinstance(part, str):
            yield repr(part) + _stamp(part)  # a library may open it
        elif " at 0x" in repr(part):
            raise _Uncacheable
        else:
            yield repr(part)

    def _numbered(self, location: re.Match[str]) -> str:
        self.locations.append(location[0])
        return f"{location[1]}#{self.locations.index(location[0])}"

    def _code(self, definition: ast.AST) -> Iterator[str]:
        yield ast.dump(definition)
        for node in ast.walk(definition):
            self._lines.append(getattr(node, "lineno", 0))
            if isinstance(node, ast.Attribute | ast.Call):
                name = getattr(node, "attr", None) or getattr(getattr(node, "func", None), "id", "")
                if _OUTSIDE.fullmatch(name):
                    raise _Uncacheable
            elif isinstance(node, ast.Import):
                yield from (_library(alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (_library(f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield _stamp(node.value)


@cache
def _library(name: str) -> str:
    """Where the package of a dotted name is installed. Those of MONAI open no file unless they are given data."""
    package = name.partition(".")[0]
    if package == "monai":
        return package
    if any(map(_OUTSIDE.fullmatch, name.split("."))):
        raise _Uncacheable
    if package in sys.stdlib_module_names:
        return package
    folders = _folders(package)
    if not all({"site-packages", "dist-packages"} & set(folder.parts) for folder in folders):
        raise _Uncacheable  # it can change without a new version
    return str(folders)


def _folders(package: str) -> list[Path]:
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        raise _Uncacheable from None
    return [] if spec is None else [Path(each) for each in spec.submodule_search_locations or [spec.origin or ""]]


def _stamp(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    status = os.stat(path)
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _environment() -> Iterator[str]:
    """Python, the installed packages, and each file of voxlint and MONAI, which may be under development."""
    yield from (sys.version, sys.prefix, os.getcwd())
    yield from sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith(("MONAI", "CUDA_")))
    for entry in filter(os.path.isdir, sys.path):
        names = (name for name in os.listdir(entry) if name.endswith((".dist-info", ".egg-info", ".egg-link", ".pth")))
        yield from (_stamp(os.path.join(entry, name, "RECORD")) or name for name in sorted(names))
    for top in (*_folders("voxlint"), *_folders("monai")):
        for folder, _, names_there in sorted(os.walk(top)):
            yield from (_stamp(os.path.join(folder, name)) for name in sorted(names_there) if name.endswith(".py"))


class _Packer(pickle.Pickler):
    """Sets aside each text that names a line, for the unpacker to bring up to date."""

    def persistent_id(self, part: Any) -> str | None:
        return part if type(part) is str and re.search(r":\d|line \d", part) else None


class _Unpacker(pickle.Unpickler):
    """Reads plain data only. ``moved`` gives each location its new line; it is ``None`` where no line has moved."""

    moved: Mapping[str, str] | None = None

    def persistent_load(self, text: str) -> str:
        if (moved := self.moved) is None:
            return text
        is_known = all(location[0] in moved for location in _LOCATION.finditer(text))
        if not is_known or re.search(r"line \d", _LOCATION.sub("", text)):
            raise _Uncacheable
        return _LOCATION.sub(lambda location: moved[location[0]], text)

    def find_class(self, module: str, name: str) -> Any:
        if not _PLAIN_CLASSES.fullmatch(f"{module} {name}"):
            raise _Uncacheable
        return super().find_class(module, name)


class VerdictCache:
    """The verdicts of one working folder, environment and set of options."""

    def __init__(self, root: Path, options: CheckOptions) -> None:
        self._root = root
        setting = "\0".join([*_environment(), repr(options)])
        self._folder = root / sha256(setting.encode(errors="backslashreplace")).hexdigest()[:32]

    @property
    def is_warm(self) -> bool:
        return os.path.isdir(self._folder)

    def get(self, pipeline: SourcePipeline) -> Verdict | None:
        """Its verdict, with today's lines. Whatever is wrong with an entry, it is as if there were none."""
        with suppress(OSError, RecursionError, _Uncacheable):
            key = _Key(pipeline)
            entry = (self._folder / key.name).read_bytes()
            if entry[:32] == self._seal(key, entry[32:]):
                stream = BytesIO(entry[32:])
                positions, unpacker = _Unpacker(stream).load(), _Unpacker(stream)
                if positions != key.positions:
                    unpacker.moved = dict(zip(positions[0], key.locations))
                return unpacker.load()
        return None

    def put(self, judged: Sequence[tuple[SourcePipeline, Verdict]]) -> None:
        with suppress(OSError):  # a check needs no cache
            if not self.is_warm:
                self._root.mkdir(0o700, parents=True, exist_ok=True)
                self._prune()
                self._folder.mkdir(0o700, exist_ok=True)
            for pipeline, verdict in judged:
                self._put(pipeline, verdict)

    def _put(self, pipeline: SourcePipeline, verdict: Verdict) -> None:
        findings = verdict.report.findings if verdict.report is not None else ()
        if verdict.is_disturbed or any(each.code in ("internal-error", "out-of-memory") for each in findings):
            return
        with suppress(_Uncacheable, RecursionError, pickle.PicklingError):
            key, stream = _Key(pipeline), BytesIO()
            pickle.dump(key.positions, stream)
            _Packer(stream).dump(verdict)
            replace_file(self._folder / key.name, self._seal(key, stream.getvalue()) + stream.getvalue())

    def _seal(self, key: _Key, content: bytes) -> bytes:
        return sha256(f"{self._folder.name}/{key.name}".encode() + content).digest()

    def _prune(self) -> None:
        oldest = time.time() - KEPT_DAYS * 24 * 3600
        for folder in self._root.glob("[0-9a-f]" * 32):
            with suppress(OSError):
                if folder.stat().st_mtime < oldest:
                    for entry in folder.glob("[0-9a-f]" * 64):
                        entry.unlink()
                    folder.rmdir()
