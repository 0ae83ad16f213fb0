"""The calls in a file that a search has to reach, told from its syntax alone."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from voxlint.source.files import SourceFile
from voxlint.source.reading.terms import FunctionNode, last_name

_SCOPES = FunctionNode | ast.ClassDef
_LEAVES = (ast.Name, ast.Constant, ast.expr_context)


class Site(NamedTuple):
    """A call of ``Compose``, of another class of MONAI's transforms, or of a loader."""

    file: SourceFile
    node: ast.Call
    within: tuple[ast.AST, ...]  # the functions and classes around it, outermost first
    composes: bool


def sites_in(file: SourceFile) -> list[Site]:
    """The sites of a file that composes steps or lists them."""
    if "Compose" not in file.text and not ("monai" in file.text and "transforms" in file.text):
        return []
    origins: dict[str, list[str]] = {}
    for module, _, name, bound in imports_in(file.tree):
        origins.setdefault(bound, []).append(f"{module}.{name}")
    sites: list[Site] = []
    listed: set[ast.AST] = set()

    def visit(node: ast.AST, within: tuple[ast.AST, ...]) -> None:
        if isinstance(node, ast.List | ast.Tuple):
            listed.update(node.elts)
        elif isinstance(node, ast.Call) and (kind := _kind(node, origins)):
            sites.append(Site(file, node, within, kind == "Compose"))
        elif isinstance(node, _SCOPES):
            within = (*within, node)
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, _LEAVES):
                visit(child, within)

    try:
        visit(file.tree, ())
    except RecursionError:
        file.faults.append(f"{file.name} is nested too deeply to be read")
    subclasses = re.search(r"^\s*class .*\bCompose\)", file.text, re.MULTILINE)
    return sites if subclasses or any(site.composes or site.node in listed for site in sites) else []


def _kind(call: ast.Call, origins: dict[str, list[str]]) -> str:
    """``Compose``, ``step``, ``loader`` or nothing. ``origins`` has the dotted names that each name is imported as."""
    name, root = last_name(call), call.func
    while isinstance(root, ast.Attribute):
        root = root.value
    is_bare = root is call.func
    known = origins.get(getattr(root, "id", ""), origins.get("*", ()) if is_bare else ())
    from_monai = [origin for origin in known if origin.startswith("monai.")]
    if name == "Compose" or (is_bare and any(origin.endswith(".Compose") for origin in from_monai)):
        return "Compose"
    if name[:1].isupper() and any("transforms" in origin + ast.unparse(call.func) for origin in from_monai):
        return "step"
    return "loader" if name.endswith("DataLoader") else ""


def imports_in(node: ast.AST) -> Iterator[tuple[str, int, str, str]]:
    """The module, its level, the name taken from it, and the name that is bound."""
    if isinstance(node, ast.ImportFrom):
        yield from ((node.module or "", node.level, each.name, each.asname or each.name) for each in node.names)
    elif isinstance(node, ast.Import):
        yield from ((each.name, 0, "", each.asname or each.name.partition(".")[0]) for each in node.names)
    for part in ("body", "orelse", "handlers", "finalbody"):
        for child in getattr(node, part, ()):
            yield from imports_in(child)
