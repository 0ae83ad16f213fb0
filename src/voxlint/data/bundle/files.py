"""Finds and reads the config files of a bundle."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from voxlint.data.bundle.config import SEPARATOR, Config, Layer, normal, read_layer
from voxlint.data.bundle.overlays import STANDALONE, completed, is_overlay

SUFFIXES = (".json", ".yaml", ".yml")


class Bundle(NamedTuple):
    """The config files of a bundle, read but not yet merged."""

    root: Path
    chosen: Sequence[Sequence[Layer]]  # the files to check: one each, or a stack that the user gave
    siblings: Sequence[Layer]  # what an overlay may go on top of
    overrides: Mapping[str, Any]
    unreadable: Sequence[str] = ()  # the errors on the files that were left out


def split_target(target: str) -> tuple[str, str]:
    """The path and the section of ``train.json::validate`` or ``train.json#validate``."""
    with_hash = re.fullmatch(r"(.*?\.(?:json|ya?ml))#(.*)", target, re.IGNORECASE)
    if with_hash and not Path(target).exists():
        return with_hash[1], normal(with_hash[2])
    name, _, section = target.partition(SEPARATOR)
    return name, normal(section)


def open_bundle(name: str) -> Bundle:
    """Read a folder, a config file, or several files with commas between them."""
    names = [name] if Path(name).exists() else name.split(",")
    paths = [Path(each).expanduser() for each in names]
    for path in paths:
        if not path.exists():
            raise ValueError(f"{path} does not exist")
    return _open_folder(name, paths[0]) if paths[0].is_dir() else _open_stack(paths)


def merged(bundle: Bundle, stack: Sequence[Layer]) -> Config:
    """The config that one of the bundle's chosen stacks gives."""
    if _needs_base(stack):
        return completed(stack[0], bundle.siblings, bundle.overrides)
    return Config(stack, bundle.overrides)


def _open_folder(name: str, path: Path) -> Bundle:
    folder = path / "configs" if (path / "configs").is_dir() else path
    layers, unreadable = _read_all(folder, required=STANDALONE)
    if not layers:
        raise ValueError(unreadable[0] if unreadable else f"{name} holds no bundle config (.json or .yaml)")
    chosen = [[layer] for layer in sorted(layers, key=is_overlay)]
    return Bundle(_root(folder), chosen, layers, _overrides(folder), unreadable)


def _open_stack(paths: Sequence[Path]) -> Bundle:
    folder, stack = paths[0].parent, [read_layer(path) for path in paths]
    siblings, _ = _read_all(folder) if _needs_base(stack) else ([], [])
    return Bundle(_root(folder), [stack], siblings, _overrides(folder))


def _needs_base(stack: Sequence[Layer]) -> bool:
    return len(stack) == 1 and is_overlay(stack[0])


def _read_all(folder: Path, required: Sequence[str] = ()) -> tuple[list[Layer], list[str]]:
    """A folder's configs, and the errors on those that cannot be read. One with a ``required`` stem raises its own."""

    def training_first(path: Path) -> tuple[bool, bool, Path]:
        return path.stem != "train", path.stem not in STANDALONE, path

    layers, errors = [], []
    for path in sorted(folder.iterdir(), key=training_first):
        if path.suffix.lower() not in SUFFIXES or path.stem == "metadata" or path.name.startswith("."):
            continue
        try:
            layers.append(read_layer(path))
        except ValueError as error:
            if path.stem in required:
                raise
            if path.is_file() and b"_target_" in path.read_bytes():  # else it is no config, but perhaps a data list
                errors.append(str(error))
    return layers, errors


def _root(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.parent if folder.name == "configs" else folder


def _overrides(folder: Path) -> dict[str, Any]:
    """The entries that ``monai.bundle run`` is given beside the configs."""
    overrides: dict[str, Any] = {"bundle_root": str(_root(folder))}
    with suppress(ValueError):
        overrides["_meta_"] = read_layer(folder / "metadata.json").content
    return overrides
