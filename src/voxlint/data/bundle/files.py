"""Finds a bundle's config files, and the file that each overlay such as evaluate.json goes on top of."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

from voxlint.data.bundle.config import SEPARATOR, Config, Layer, class_name, normal, read_layer, references, walk

SUFFIXES = (".json", ".yaml", ".yml")
_BASES = ("train", "inference")  # the files that the bundle specification says stand alone


class Bundle(NamedTuple):
    """The config files of a bundle, read but not yet merged."""

    root: Path
    chosen: Sequence[Sequence[Layer]]  # the files to check: one each, or a stack that the user gave
    siblings: Sequence[Layer]  # what an overlay may go on top of
    overrides: Mapping[str, Any]
    unreadable: Sequence[str] = ()


def is_bundle(target: str) -> bool:
    name = split_target(target)[0]
    return name.lower().endswith(SUFFIXES) or (":" not in Path(name).name and Path(name).is_dir())


def split_target(target: str) -> tuple[str, str]:
    """The path and the section of ``train.json::validate`` or ``train.json#validate``."""
    match = re.fullmatch(r"(.*?\.(?:json|ya?ml))#(.*)", target, re.IGNORECASE)
    name, section = match.groups() if match and not Path(target).exists() else target.partition(SEPARATOR)[::2]
    return name, normal(section)


def open_bundle(name: str) -> Bundle:
    """Read a folder, a config file, or several files with commas between them."""
    names = [name] if Path(name).exists() else name.split(",")
    paths = [Path(each).expanduser() for each in names]
    for path in paths:
        if not path.exists():
            raise ValueError(f"{path} does not exist")
    whole = paths[0].is_dir()
    folder = paths[0] if whole else paths[0].parent
    if whole and (folder / "configs").is_dir():
        folder = folder / "configs"
    root = folder.resolve().parent if folder.resolve().name == "configs" else folder.resolve()
    chosen = [] if whole else [[read_layer(path) for path in paths]]
    layers, unreadable = {}, []
    if whole or (len(paths) == 1 and _is_overlay(chosen[0][0])):
        for path in sorted(folder.iterdir(), key=lambda path: (path.stem != "train", path.stem not in _BASES, path)):
            if path.suffix.lower() in SUFFIXES and path.stem != "metadata" and not path.name.startswith("."):
                try:
                    layers[path] = read_layer(path)
                except ValueError as error:
                    if whole and path.stem in _BASES:
                        raise
                    if path.is_file() and b"_target_" in path.read_bytes():
                        unreadable.append(str(error))
    if whole:
        chosen = [[layer] for layer in sorted(layers.values(), key=_is_overlay)]
        if not chosen:
            raise ValueError(unreadable[0] if unreadable else f"{name} holds no bundle config (.json or .yaml)")
    overrides: dict[str, Any] = {"bundle_root": str(root)}
    with suppress(ValueError):
        overrides["_meta_"] = read_layer(folder / "metadata.json").content
    return Bundle(root, chosen, list(layers.values()), overrides, unreadable if whole else ())


def merged(bundle: Bundle, stack: Sequence[Layer]) -> Config:
    """The config that ``stack`` gives, on top of the one or two files that complete it best."""
    top = stack[-1]
    if len(stack) > 1 or not _is_overlay(top):
        return Config(stack, bundle.overrides)
    wanted = _undefined(top)
    others = [layer for layer in bundle.siblings if layer.name != top.name]
    bases = [layer for layer in others if not _is_overlay(layer)]

    def fit(base: Layer) -> tuple[int, bool, int]:
        stem = Path(base.name).stem
        return len(wanted & set(base.content)), stem in Path(top.name).stem, len(set(top.content) & set(base.content))

    bases = sorted((base for base in bases if any(fit(base)[::2])), key=fit, reverse=True)
    if wanted and not any(fit(base)[0] for base in bases):
        bases = []
    stacks = [[base] for base in bases] + [list(pair) for pair in permutations([*bases[:1], *others], 2)]
    for below in stacks:
        if below[0] in bases:
            with suppress(ValueError):
                return Config([*below, top], bundle.overrides)
    return Config(stack, bundle.overrides)


def _undefined(layer: Layer) -> set[str]:
    """The top-level ids that a file overrides in part, or refers to, and does not define."""
    used = {normal(entry.lstrip("+")) for entry in layer.content}
    for _, node in walk(dict(layer.content)):
        used.update(references(node))
        if isinstance(node, str) and re.fullmatch(r"%[\w#:]+", node):
            used.add(normal(node[1:]))
    return {name.partition(SEPARATOR)[0] for name in used} - {*layer.content, "", "_meta_", "bundle_root"}


def _is_overlay(layer: Layer) -> bool:
    if Path(layer.name).stem in _BASES and not any("#" in entry or SEPARATOR in entry for entry in layer.content):
        return False
    return bool(_undefined(layer)) or not any(class_name(node) for _, node in walk(dict(layer.content)))
