"""The names in the installed MONAI, read from its source so that it need not be imported."""

from __future__ import annotations

import ast
import re
import symtable
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec, resolve_name
from pathlib import Path

from packaging.version import Version


@cache
def _root() -> Path | None:
    spec = find_spec("monai")
    return Path(spec.origin).parents[1] if spec and spec.origin else None


@cache
def release() -> tuple[int, ...]:
    """Its major and minor version."""
    for distribution in ("monai", "monai-weekly"):
        with suppress(PackageNotFoundError):
            return Version(version(distribution)).release[:2]
    return (sys.maxsize,)  # a checkout, which is newer than any release


@cache
def file_of(module: str) -> Path | None:
    if root := _root():
        stem = root.joinpath(*module.split("."))
        # A listing, since a file system that ignores case would take the class UNet for the module unet.
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            if path.is_file() and {stem.name, f"{stem.name}.py"} & {each.name for each in stem.parent.iterdir()}:
                return path
    return None


@cache
def names_in(module: str) -> frozenset[str] | None:
    """What a module binds, apart from its submodules. ``None`` where only a run can tell."""
    if not (path := file_of(module)):
        return None
    text = path.read_text(encoding="utf-8")
    symbols = symtable.symtable(text, str(path), "exec").get_symbols()
    names = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for source in re.findall(r"^\s*from (\S+) import \*", text, re.MULTILINE):
        if (starred := names_in(resolve_name(source, package))) is None:
            return None
        names |= starred
    return None if "__getattr__" in names or "globals()" in text else frozenset(names)


def offered_by(module: str) -> set[str]:
    """Its names and its submodules."""
    path = file_of(module)
    below = path.parent.iterdir() if path and path.stem == "__init__" else ()
    return {*(names_in(module) or ()), *(each.stem for each in below)}


def lacks(module: str, name: str) -> bool:
    names = names_in(module)
    return names is not None and name not in names and not name.startswith("__") and not file_of(f"{module}.{name}")


@cache
def home_of(name: str) -> str | None:
    """The module that defines a name, or the shortest package above it that offers it too."""
    definition = re.compile(rf"^(?:(?:class|def) {name}\b|(?:\w+ = )*{name}(?::.*)? = )", re.MULTILINE)
    for module, text in _texts().items():
        if name in text and definition.search(text) and _defines(text, name):
            packages = (module.rsplit(".", cut)[0] for cut in range(module.count("."), -1, -1))
            return next((package for package in packages if name in (names_in(package) or ())), module)
    return None


def _defines(text: str, name: str) -> bool:
    """Whether it binds the name to something of its own, and not to a library's or inside a docstring."""
    for node in ast.parse(text).body:
        if isinstance(node, ast.Assign) and not isinstance(node.value, ast.Call):
            if any(getattr(target, "id", "") == name for target in node.targets):
                return True
        elif getattr(node, "name", "") == name:
            return True
    return False


@cache
def _texts() -> dict[str, str]:
    """The source of each module, those nearest the top first."""
    root = _root() or Path()
    paths = sorted(root.glob("monai/**/*.py"), key=lambda path: ("apps" in path.parts, len(path.parts), path))
    modules = (".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__") for path in paths)
    return {module: path.read_text(encoding="utf-8") for module, path in zip(modules, paths)}
