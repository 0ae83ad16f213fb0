"""Tells the kinds of target apart."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from voxlint.source.files import SUFFIXES, repository_root, source_paths
from voxlint.source.hydra_configs import is_hydra_config

_CONFIG = re.compile(r"\.(json|ya?ml)($|::|#)", re.IGNORECASE)


class Targets(NamedTuple):
    sources: list[Path]  # files and folders that are read
    named: list[str]  # file.py:name and module:name, which are imported
    bundles: list[str]


def sorted_targets(given: Sequence[str]) -> Targets:
    targets = Targets([], [], [])
    for target in given:
        path = Path(target).expanduser()
        if path.is_dir():
            has_code, is_bundle = bool(source_paths([path])), _has_bundle_configs(path)
            if has_code and not (is_bundle and (path / "configs" / "metadata.json").is_file()):
                targets.sources.append(path)
            if is_bundle or not has_code:
                targets.bundles.append(target)
        elif (path.suffix in SUFFIXES and path.is_file()) or is_hydra_config(path):
            targets.sources.append(path)
        elif _CONFIG.search(target) or ("::" in target and Path(target.partition("::")[0]).is_dir()):
            targets.bundles.append(target)
        elif path.suffix in SUFFIXES:
            raise ValueError(f"{target} does not exist")
        else:
            targets.named.append(target)
    return targets


def project_roots(given: Sequence[str]) -> list[Path]:
    """The working folder, and the project of each target outside it: its repository, or else the target's folder."""
    roots = [Path.cwd().resolve()]
    for path in (Path(target).expanduser().resolve() for target in given):
        if path.exists() and not path.is_relative_to(roots[0]):
            roots.append(repository_root(path) or (path if path.is_dir() else path.parent))
    return roots


def _has_bundle_configs(folder: Path) -> bool:
    """Hydra's configs have ``_target_`` too, but always with a module, and they refer to entries by ``${name}``."""
    configs = folder / "configs" if (folder / "configs").is_dir() else folder
    texts = (file.read_bytes() for file in configs.iterdir() if _CONFIG.search(file.name) and file.is_file())
    return any(b"_target_" in text and re.search(rb"""_target_["']?:\s*["']?[A-Z]|["'$]@\w""", text) for text in texts)
