"""Hydra's configs: how they are composed from their ``defaults``, and what their interpolations stand for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from voxlint.runtime.drafts import read_text

SUFFIXES = (".yaml", ".yml")
LARGEST = 500_000  # bytes of a config
MOST_ENTRIES = 50_000  # of one config; aliases can multiply them
MOST_LINKS = 20  # of a chain of interpolations or of defaults

INTERPOLATION = re.compile(r"\$\{\s*(\.*)([\w\-.\[\]]+)\s*\}")
_PACKAGE = re.compile(r"^#\s*@package\s+(\S+)", re.MULTILINE)
_EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+")  # a number to OmegaConf, and text to YAML
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

Keys = tuple[str, ...]


class Entry(NamedTuple):
    """A value of a config, and where it is written. A list or a dictionary holds entries."""

    value: Any
    path: Path
    start: tuple[int, int] = (1, 0)  # line and column
    end: tuple[int, int] = (1, 0)

    @property
    def is_open(self) -> bool:
        """Whether only a run gives its value, once its interpolations have been followed."""
        return isinstance(self.value, str) and ("${" in self.value or self.value == "???")

    def at(self, keys: Keys) -> Entry | None:
        if not keys:
            return self
        children = dict(self.children())
        return children[keys[0]].at(keys[1:]) if keys[0] in children else None

    def children(self) -> list[tuple[str, Entry]]:
        if isinstance(self.value, dict):
            return [(str(key), each) for key, each in self.value.items()]
        return [(str(index), each) for index, each in enumerate(self.value)] if isinstance(self.value, list) else []

    def under(self, package: Keys) -> Entry:
        return self._replace(value={package[0]: self.under(package[1:])}) if package else self

    def over(self, base: Entry | None) -> Entry:
        """Merged into ``base``, as a later config is into an earlier one."""
        if not (base and isinstance(base.value, dict) and isinstance(self.value, dict)):
            return self
        own = {key: each.over(base.value.get(key)) for key, each in self.value.items()}
        return (self if "_target_" in own or not base.value else base)._replace(value=base.value | own)


class Composition(NamedTuple):
    """A whole config, and the package at which each of its files stands."""

    root: Entry
    packages: dict[Path, Keys]

    def follow(self, entry: Entry, keys: Keys, links: int = 0) -> tuple[Entry, Keys]:
        """What the entry at ``keys`` stands for, and where that is. An interpolation that leads nowhere stays."""
        if not isinstance(entry.value, str) or links > MOST_LINKS:
            return entry, keys
        if whole := INTERPOLATION.fullmatch(entry.value):
            return self._referred(whole, entry, keys, links) or (entry, keys)

        def text(match: re.Match[str]) -> str:
            found = self._referred(match, entry, keys, links + MOST_LINKS // 4)
            return match[0] if not found or found[0].children() else str(found[0].value)

        return entry._replace(value=INTERPOLATION.sub(text, entry.value)[:1000]), keys

    def _referred(self, match: re.Match[str], entry: Entry, keys: Keys, links: int) -> tuple[Entry, Keys] | None:
        # A file of a group may also be run as the primary config, and then its own entries are at the root.
        starts = [keys[: -len(match[1])]] if match[1] else [(), self.packages.get(entry.path, ())]
        for where in starts:
            found = self.root.at(where)
            for key in re.findall(r"[\w\-]+", match[2]):
                if found := found and found.at((key,)):
                    found, where = self.follow(found, (*where, key), links + MOST_LINKS // 10)
            if found:
                return found, where
        return None


def is_hydra_config(path: Path) -> bool:
    """Whether it names a class of MONAI's in full, and uses none of the notation of MONAI's own bundles."""
    text = _text(path) if path.suffix in SUFFIXES else ""
    if not re.search(r"""_target_["']?:\s*["']?monai\.""", text) or path.with_name("metadata.json").exists():
        return False
    return not re.search(r"""_target_["']?:\s*["']?[A-Z]\w*["']?\s*[,}\n]|["'$]@\w|:\s*["']?\$[^{]""", text)


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= LARGEST:
            return read_text(path)
    return ""


def parse(path: Path) -> Entry:
    """One file's entries. Raises ``yaml.YAMLError``, ``ValueError`` or ``RecursionError``."""
    loader, left = _Loader(_text(path)), MOST_ENTRIES

    def entry(node: yaml.Node) -> Entry:
        nonlocal left
        if (left := left - 1) < 0:
            raise ValueError("it has too many entries")
        value: Any
        if isinstance(node, yaml.MappingNode):
            loader.flatten_mapping(node)
            value = {str(key.value): entry(each) for key, each in node.value}
        elif isinstance(node, yaml.SequenceNode):
            value = list(map(entry, node.value))
        elif not getattr(node, "style", None) and _EXPONENT.fullmatch(node.value):
            value = float(node.value)
        else:
            value = loader.construct_object(node)
        start, end = ((mark.line + 1, mark.column) for mark in (node.start_mark, node.end_mark))
        made = Entry(value, path, start, end)
        is_block = made.children() and not getattr(node, "flow_style", True)  # it would end at the next entry
        return made._replace(end=max(start, *(each.end for _, each in made.children()))) if is_block else made

    node = loader.get_single_node()
    return entry(node) if node else Entry({}, path)


class Configs:
    """The configs of one project, each of which is parsed once."""

    def __init__(self) -> None:
        self._parsed: dict[Path, Entry] = {}
        self._primaries: dict[Path, list[Composition]] = {}

    def primary(self, path: Path) -> Composition:
        return self._composed(path, ())

    def around(self, path: Path) -> Composition:
        """The config that a file is part of: the first that selects it, or else the first with it in its group."""
        top = next((each for each in reversed(path.parents[:4]) if each.name.startswith("conf")), None)
        if top is None:
            return self.primary(path)
        if top not in self._primaries:
            files = sorted((each for each in top.rglob("*.y*ml")), key=lambda each: (len(each.parts), each))
            lists = (each for each in files if re.search(r"^defaults:", _text(each), re.MULTILINE))
            self._primaries[top] = [self._composed(each, each.parent.relative_to(top).parts) for each in lists]
        primaries, group = self._primaries[top], path.parent.relative_to(top).parts
        if selecting := next((each for each in primaries if path in each.packages), None):
            return selecting
        own = self._composed(path, group)
        base = next((each.root for each in primaries if group and each.root.at(group[:1])), None)
        if base and own.packages[path]:  # it takes the place of another of its group
            base = base._replace(value={key: each for key, each in base.value.items() if key != group[0]})
        return own._replace(root=own.root.over(base))

    def _composed(self, path: Path, package: Keys, depth: int = 0, is_placed: bool = False) -> Composition:
        if not is_placed and (stated := _PACKAGE.search(_text(path))):
            package = package if "_group_" in stated[1] else _package((), stated[1])
        own = self._entries(path)
        listed = own.value.get("defaults", own._replace(value=[]))
        body = own._replace(value={key: each for key, each in own.value.items() if key != "defaults"}).under(package)
        root, packages, is_merged = own._replace(value={}), {path: package}, False
        for group, option in _defaults(listed) if depth < MOST_LINKS // 4 else ():
            group, _, placed = group.partition("@")
            if option == "_self_":
                root, is_merged = body.over(root), True
            elif file := _option_file(path, group, option):
                part = self._composed(file, _package(package, placed or group), depth + 1, bool(placed))
                root, packages = part.root.over(root), part.packages | packages
        return Composition(root if is_merged else body.over(root), packages)

    def _entries(self, path: Path) -> Entry:
        if path not in self._parsed:
            self._parsed[path] = Entry({}, path)
            with suppress(yaml.YAMLError, ValueError, RecursionError):
                if isinstance((parsed := parse(path)).value, dict):
                    self._parsed[path] = parsed
        return self._parsed[path]


def _defaults(listed: Entry) -> Iterator[tuple[str, str]]:
    """The group, with any ``@package``, and the option of each item of a defaults list."""
    for _, item in listed.children():
        if isinstance(item.value, str):
            name, at, package = item.value.partition("@")
            group, slash, option = name.rpartition("/")
            yield (group or slash) + at + package, option
        for group, chosen in item.children():
            options = [each for _, each in chosen.children()] or [chosen]
            yield from ((group.rpartition(" ")[2], str(each.value)) for each in options)


def _package(parent: Keys, written: str) -> Keys:
    keys = tuple(key for key in re.split(r"[./]", written) if key not in ("", "_here_"))
    return keys[1:] if keys[:1] == ("_global_",) else (*parent, *keys)


def _option_file(including: Path, group: str, option: str) -> Path | None:
    folders = including.parents[:5] if group.startswith("/") else including.parents[:1]
    name = option if option.endswith(SUFFIXES) else f"{option}.yaml"
    files = (folder / group.strip("/") / name for folder in folders)
    return next((file.resolve() for file in files if _text(file)), None)
