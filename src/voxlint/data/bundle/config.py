"""A bundle's config as written: its entries by id, what they refer to, and the file that holds each."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from operator import setitem
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from monai.bundle import ConfigParser, ReferenceResolver, utils

from voxlint.data.datalist.document import require_bounded
from voxlint.runtime.drafts import draft_of, read_text
from voxlint.runtime.errors import require_theirs

SEPARATOR = "::"
REFERENCE = ReferenceResolver.id_matcher
# Entries of a component that do not bear on what it does to data.
UNUSED = ("_requires_", "_desc_", "_debug_", "device")
_merge = getattr(utils, "merge_kv", setitem)  # MONAI 1.3 has no "+" for merging entries


class Layer(NamedTuple):
    """One config file."""

    name: str  # its path as the user would type it
    content: Mapping[str, Any]
    text: str = ""


def read_layer(path: Path) -> Layer:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if (draft := draft_of(path)) is None:
                content = require_bounded(ConfigParser.load_config_file(path))
            else:
                content = json.loads(draft) if path.suffix.lower() == ".json" else yaml.safe_load(draft)
    except Exception as error:
        require_theirs(error)
        syntax = "it is not valid JSON: " if isinstance(error, json.JSONDecodeError) else ""
        raise ValueError(f"cannot read the config {path}: {syntax}{' '.join(str(error).split())}") from None
    if content is None:
        raise ValueError(f"the config {path} is empty")
    if not isinstance(content, Mapping):
        raise ValueError(f"{path} is not a bundle config, which maps ids to entries; a data list goes after --data")
    return Layer(path.as_posix(), {str(key): value for key, value in content.items()}, read_text(path))


def normal(config_id: str) -> str:
    return config_id.replace("#", SEPARATOR)


def written(config_id: str) -> str:
    return config_id.replace(SEPARATOR, "#")


def within(config_id: str, section: str) -> bool:
    return f"{config_id}{SEPARATOR}".startswith(f"{section}{SEPARATOR}")


def children(config_id: str, node: Any) -> Iterator[tuple[Any, str, Any]]:
    """The key, id and value of each entry in a dictionary or list."""
    if isinstance(node, dict | list):
        yield from ReferenceResolver.iter_subconfigs(config_id, node)


def walk(node: Any, config_id: str = "") -> Iterator[tuple[str, Any]]:
    for _, child_id, child in children(config_id, node):
        yield child_id, child
        yield from walk(child, child_id)


def references(node: Any) -> list[str]:
    return list(ReferenceResolver.match_refs_pattern(node)) if isinstance(node, str) else []


def class_name(node: Any) -> str:
    """The last part of a component's ``_target_``; empty for any other entry."""
    return str(node["_target_"]).rstrip(".").rpartition(".")[2] if isinstance(node, dict) and "_target_" in node else ""


class Config:
    """Files merged as ``monai.bundle run`` merges them, with macros expanded. Nothing is evaluated."""

    def __init__(self, layers: Sequence[Layer], overrides: Mapping[str, Any]) -> None:
        self.layers = layers
        parser = ConfigParser(config={}, globals=False)
        entry = ""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for content in (*(layer.content for layer in layers), overrides):
                    for entry, value in content.items():
                        _merge(parser, entry, deepcopy(value))
            entry = ""
            self._macros = {
                config_id: ConfigParser.resolve_relative_ids(config_id, node)[1:]
                for config_id, node in walk(parser.get())
                if isinstance(node, str) and node.startswith("%")
            }
            parser.resolve_macro_and_relative_ids()
        except (LookupError, ValueError, TypeError, OSError) as error:
            cause = f"'{entry}' overrides an entry that does not exist" if entry else f"a % macro fails: {error}"
            raise ValueError(f"cannot read the config {layers[-1].name}: {cause}") from None
        self.nodes = dict(walk(parser.get()))

    def follow(self, config_id: str) -> str:
        """The entry that ``@id`` or ``$@id`` stands for, through any number of them."""
        seen = set()
        while config_id not in seen and isinstance(node := self.nodes.get(config_id), str):
            seen.add(config_id)
            text = re.sub(r"\.set_random_state\([^()]*\)$", "", node.removeprefix("$").strip())
            if REFERENCE.fullmatch(text) and text[1:] in self.nodes:
                config_id = text[1:]
        return config_id

    def needs(self, config_id: str) -> list[str]:
        """An entry and all that it holds or refers to, in a fixed order."""
        found: dict[str, None] = {}
        pending = [config_id]
        while pending:
            current = pending.pop()
            if current not in found and current in self.nodes:
                found[current] = None
                node = self.nodes[current]
                held = [child_id for key, child_id, _ in children(current, node) if key not in UNUSED]
                pending += reversed(held + references(node))
        return list(found)

    def fingerprint(self, config_id: str) -> str:
        """A text that entries share if they build the same thing, whichever files they come from."""
        nodes = ((needed, self.nodes[needed]) for needed in self.needs(config_id))
        values = [(name.rpartition(SEPARATOR)[2], node) for name, node in nodes if not isinstance(node, dict | list)]
        return json.dumps(values, default=str)

    def location(self, config_id: str) -> str:
        """``file:line (id)`` of the place where an entry is written, which for a macro's copy is its source."""
        for copy, source in self._macros.items():
            if within(config_id, copy) and config_id != copy and source in self.nodes:
                config_id = source + config_id.removeprefix(copy)
                break
        for layer in reversed(self.layers):
            if layer.name and any(within(config_id, normal(entry)) for entry in layer.content):
                lines, entry = _lines(layer.text), config_id
                while entry and entry not in lines:
                    entry = entry.rpartition(SEPARATOR)[0]
                return f"{layer.name}:{lines.get(entry, 1)} ({written(config_id)})"
        return written(config_id)


@lru_cache(maxsize=16)
def _lines(text: str) -> dict[str, int]:
    """The line of each id in a file. JSON is read as YAML, which keeps positions and forbids tabs."""
    lines = {}
    with suppress(yaml.YAMLError):
        pending: list[tuple[str, Any]] = [("", yaml.compose(text.replace("\t", " "), yaml.SafeLoader))]
        while pending and pending[-1][1] is not None:
            config_id, node = pending.pop()
            lines[config_id] = node.start_mark.line + 1
            if isinstance(node, yaml.MappingNode):
                pending += [(normal(f"{config_id}#{key.value}".lstrip("#")), child) for key, child in node.value]
            elif isinstance(node, yaml.SequenceNode):
                pending += [(f"{config_id}{SEPARATOR}{position}", child) for position, child in enumerate(node.value)]
    return lines
