"""Finds the names that a file takes from MONAI and that the installed one lacks."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from voxlint.checks import missing_name
from voxlint.data.pins import Pin
from voxlint.model.edits import Rewrite
from voxlint.model.finding import Finding
from voxlint.model.wording import nearest
from voxlint.source.files import SourceFile
from voxlint.source.reading import installed


class Missing(NamedTuple):
    module: str
    name: str
    node: ast.alias | ast.Attribute
    raises: str


def missing_names(file: SourceFile) -> list[Missing]:
    """The first use of each such name, unless the code is ready for its absence."""
    nodes = list(_unguarded(file.tree, file)) if file.imports_monai or "_target_" in file.text else []
    found: dict[tuple[str, str], Missing] = {}
    for missing in (*_imported(nodes), *_attributes(nodes)):
        found.setdefault(missing[:2], missing)
    return list(found.values())


def finding_on(missing: Missing, file: SourceFile, pin: Pin | None, steps: Collection[str]) -> Finding | None:
    """``None`` where a comment hides it, or where the check of a pipeline with one of these ``steps`` reports it."""
    module, name, node, raises = missing
    home, place = installed.home_of(name), file.place(node)
    if home is None and f"{module}.{name}" in steps:
        return None
    pinned = pin.wording if pin and pin.newest.release[:2] < installed.release() else ""
    fix = f"take it from {home}" if home else _other_fix(missing, bool(pinned))
    finding = missing_name.finding(f"{module}.{name}", place.location, fix, raises, pinned)
    is_editable = home or (isinstance(node, ast.alias) and node.name == name)  # an idle import can go
    rewrite = Rewrite(name, home=home or "") if is_editable else None
    return None if place.hides(finding) else replace(finding, rewrite=rewrite)


def _other_fix(missing: Missing, is_pinned: bool) -> str:
    if not is_pinned:  # the table of removed classes imports MONAI, which a mere note is not worth
        from voxlint.checks.removed_transform import replacement_for

        if replacement := replacement_for(missing.name):
            return f"remove it; where it is used, {replacement.advice({})}"
    near = nearest(missing.name, sorted(installed.offered_by(missing.module)), 0.8)
    return f"did you mean '{near}'?" if near else "remove it, or see MONAI's release notes for what took its place"


def _unguarded(node: ast.AST, file: SourceFile) -> Iterator[ast.AST]:
    """The nodes below one, outside the branches that ask what is installed or that only a type checker reads."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        is_for_types = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)
        only_imports = isinstance(node, ast.Try) and any(
            isinstance(each, ast.Import | ast.ImportFrom) for each in node.body
        )
        if not (is_for_types or only_imports or node in file.fallbacks):
            yield node
            waiting += reversed(list(ast.iter_child_nodes(node)))


def _imported(nodes: list[ast.AST]) -> Iterator[Missing]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (missing for alias in node.names if (missing := _absent_module(alias.name, alias)))
        elif isinstance(node, ast.ImportFrom) and not node.level and (module := node.module or ""):
            absent = _absent_module(module, node.names[0])
            for alias in node.names:
                if absent and alias.name != "*" and installed.home_of(alias.name):
                    yield Missing(module, alias.name, alias, absent.raises)
                elif absent:
                    yield absent
                elif module.partition(".")[0] == "monai" and alias.name != "*" and installed.lacks(module, alias.name):
                    raises = f"ImportError: cannot import name '{alias.name}' from '{module}'"
                    yield Missing(module, alias.name, alias, raises)


def _absent_module(dotted: str, alias: ast.alias) -> Missing | None:
    module, *names = dotted.split(".")
    for name in names if module == "monai" and installed.file_of(module) else ():
        if not installed.file_of(f"{module}.{name}"):
            return Missing(module, name, alias, f"ModuleNotFoundError: No module named '{module}.{name}'")
        module += f".{name}"
    return None


def _attributes(nodes: list[ast.AST]) -> Iterator[Missing]:
    modules = _modules_by_name(nodes)

    def module_of(node: ast.AST) -> str | None:
        if not isinstance(node, ast.Attribute):
            return modules.get(node.id) if isinstance(node, ast.Name) else None
        outer = module_of(node.value)
        return _submodule(outer, node.attr) if outer else None

    attributes = [node for node in nodes if isinstance(node, ast.Attribute)] if modules else []
    patched = {node.attr for node in attributes if isinstance(getattr(node, "ctx", None), ast.Store)}
    for node in attributes:
        if node.attr not in patched and (module := module_of(node.value)) and installed.lacks(module, node.attr):
            yield Missing(module, node.attr, node, f"AttributeError: module '{module}' has no attribute '{node.attr}'")


def _submodule(module: str, name: str) -> str | None:
    is_shadowed = module != "monai" and name in (installed.names_in(module) or ())
    return f"{module}.{name}" if installed.file_of(f"{module}.{name}") and not is_shadowed else None


def _modules_by_name(nodes: list[ast.AST]) -> dict[str, str]:
    """The names that stand for one of MONAI's modules throughout a file."""
    meanings: dict[str, set[str | None]] = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                module = alias.name if alias.asname else top
                meanings.setdefault(alias.asname or top, set()).add(module if top == "monai" else None)
        elif isinstance(node, ast.ImportFrom):
            package = node.module if not node.level and (node.module or "").partition(".")[0] == "monai" else None
            for alias in node.names:
                meanings.setdefault(alias.asname or alias.name, set()).add(package and _submodule(package, alias.name))
        elif isinstance(node, ast.arg):
            meanings.setdefault(node.arg, set()).add(None)
        elif isinstance(node, ast.Name) and isinstance(getattr(node, "ctx", None), ast.Store):
            meanings.setdefault(node.id, set()).add(None)
    return {name: module for name, (module, *others) in meanings.items() if module and not others}
