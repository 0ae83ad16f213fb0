"""Finds the lists of cases in a JSON or YAML document."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from voxlint.data.datalist.entries import Sections, is_file_entry

MOST_VALUES = 5_000_000
_SPLITS = ("train", "val", "test", "fold", "eval", "infer")


def read_document(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix not in (".json", ".jsonl", ".yaml", ".yml"):
        raise ValueError("a data list is a .json, .jsonl, .yaml, .csv, .tsv or .txt file, or an nnU-Net raw folder")
    text = path.read_text(encoding="utf-8-sig")
    try:
        if suffix == ".jsonl":
            return [json.loads(line) for line in text.splitlines() if line.strip()]
        return json.loads(text) if suffix == ".json" else require_bounded(yaml.safe_load(text))
    except (json.JSONDecodeError, yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"it is not valid {suffix[1:].upper()}: {' '.join(str(error).split())}") from None


def require_bounded(document: object) -> Any:
    """Refuse a document whose YAML aliases expand without end, or past ``MOST_VALUES``."""
    sizes: dict[int, int] = {}

    def size(node: object) -> int:
        if not isinstance(node, dict | list):
            return 1
        if id(node) not in sizes:
            sizes[id(node)] = MOST_VALUES  # what a cycle comes to
            sizes[id(node)] = 1 + sum(map(size, node.values() if isinstance(node, dict) else node))
        return sizes[id(node)]

    if size(document) > MOST_VALUES:
        raise ValueError(f"it expands to more than {MOST_VALUES:,} values")
    return document


def sections_of(document: Any) -> Sections:
    if _is_columns(document):
        if len({len(column) for column in document.values()}) > 1:
            lengths = ", ".join(f"'{name}' has {len(column)}" for name, column in document.items())
            raise ValueError(f"its lists differ in length: {lengths}")
        return {"": [dict(zip(document, row)) for row in zip(*document.values())]}
    if _is_case(document) and not any(map(_is_split, document)) and not any(map(_is_records, document.values())):
        return {"": [document]}
    sections = dict(_sections(document, ""))
    if not sections and document:
        raise ValueError('it holds no list of cases such as [{"image": "a.nii.gz", "label": "b.nii.gz"}]')
    return sections


def _sections(node: object, name: str) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(node, Mapping):
        if node and all(map(_is_case, node.values())) and not any(map(_has_splits, node.values())):
            yield name, list(node.values())  # cases by their id
        else:
            for key, child in node.items():
                yield from _sections(child, f"{name}#{key}".lstrip("#"))
    elif isinstance(node, list) and node:
        if all(_has_splits(item) or (isinstance(item, list) and _is_records(item)) for item in node):  # folds
            yield from _sections({f"fold{number}": fold for number, fold in enumerate(node)}, name)
        elif any(map(_is_case, node)) or is_file_entry(node) or (_is_records(node) and (not name or _is_split(name))):
            for number, case in enumerate(node):
                if not isinstance(case, Mapping) and not is_file_entry(case):
                    raise ValueError(f"case {number} of '{name or 'the list'}' is {case!r:.60}, not a dictionary")
            yield name, node


def _is_split(name: object) -> bool:
    return str(name).lower().startswith(_SPLITS)


def _has_splits(node: object) -> bool:
    return (
        isinstance(node, Mapping)
        and not _has_lone_file(node)
        and any(_is_split(name) and isinstance(cases, list) for name, cases in node.items())
    )


def _has_lone_file(node: Mapping[object, object]) -> bool:
    return any(isinstance(value, str) and is_file_entry(value) for value in node.values())


def _is_case(node: object) -> bool:
    return isinstance(node, Mapping) and any(map(is_file_entry, node.values()))


def _is_records(node: object) -> bool:
    return isinstance(node, list) and bool(node) and isinstance(node[0], Mapping)


def _is_columns(node: Any) -> bool:
    """Whether it has one list for each key, as ``{"image": [...], "label": [...]}``."""
    return (
        _is_case(node)
        and not any(map(_is_split, node))
        and all(isinstance(column, list) and not _is_records(column) for column in node.values())
    )
