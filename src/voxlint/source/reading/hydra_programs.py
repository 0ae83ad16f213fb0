"""What a program gets from Hydra: the config that ``hydra.main`` passes it, and what ``instantiate`` makes of that."""

from __future__ import annotations

import ast
from contextlib import suppress
from pathlib import Path

from voxlint.source.hydra_configs import MOST_LINKS, Composition, Entry, Keys
from voxlint.source.hydra_file import HydraFile
from voxlint.source.reading.project import Project
from voxlint.source.reading.terms import Bindings, Call, Term, Unknown


class Section(dict[str, Term]):
    """A mapping of a config, which knows where it stands."""

    origin: tuple[Entry, Keys, Composition]


def config_for(decorator: Call, program: Path, project: Project) -> Term:
    """The argument that a call of ``hydra.main`` gives the function which it decorates."""
    folder, name = decorator.argument(0, "config_path") or "", decorator.argument(1, "config_name")
    if isinstance(folder, str) and isinstance(name, str):
        path = program.parent / folder / f"{name.removesuffix('.yaml')}.yaml"
        with suppress(OSError, ValueError):
            whole = project.configs.primary(path.resolve())
            if whole.root.value:
                return _plain(whole.root, (), whole, 0)
    return Unknown("cfg")


def _plain(entry: Entry, keys: Keys, whole: Composition, depth: int) -> Term:
    name = ".".join(("cfg", *keys))
    entry, keys = whole.follow(entry, keys)
    if depth > MOST_LINKS // 2 or entry.is_open:
        return Unknown(name)
    parts = {key: _plain(each, (*keys, key), whole, depth + 1) for key, each in entry.children()}
    if not isinstance(entry.value, dict):
        return list(parts.values()) if isinstance(entry.value, list) else entry.value
    section = Section(parts)
    section.origin = entry, keys, whole
    return section


def instantiation(section: Section, overrides: dict[str, Term], project: Project) -> tuple[list[ast.stmt], Bindings]:
    """The statements that return what ``instantiate`` makes of a section, and the scope to run them in."""
    path = section.origin[0].path
    file = next((each for each in project.files if each.path == path), None)
    file = file if isinstance(file, HydraFile) else HydraFile(path, project.configs)
    names = {f"override.{name}": value for name, value in overrides.items()}
    return file.returning(*section.origin, list(overrides)), Bindings(file, names=names)
