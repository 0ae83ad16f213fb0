"""A Hydra config as a source file: each ``_target_`` is a call, at the line and column of its mapping."""

from __future__ import annotations

import ast
import re
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import yaml

from voxlint.source.files import Place, SourceFile, Written
from voxlint.source.hydra_configs import MOST_ENTRIES, Composition, Configs, Entry, Keys, parse

_Node = TypeVar("_Node", bound=ast.AST)
_DIRECTIVE = re.compile(r"_\w+_")  # Hydra's own, or one that the project takes out


class HydraFile(SourceFile):
    """Its syntax tree makes what ``hydra.utils.instantiate`` would make of its entries."""

    def __init__(self, path: Path, configs: Configs) -> None:
        super().__init__(path)
        self._configs = configs
        self._origins: dict[ast.AST, Path] = {}  # the file of each node, since interpolations reach into others
        self._modules: dict[str, Entry] = {}  # with the first entry that needs each

    @cached_property
    def tree(self) -> ast.Module:
        try:
            own, whole = parse(self.path), self._configs.around(self.path)
            package = whole.packages[self.path]
            entries = ((keys, whole.root.at(keys)) for keys in ((*package, key) for key, _ in own.children()))
            if isinstance(own.value, list):
                values = [self._expression(own, (), Composition(own, {}))]
            elif own.at(("_target_",)):
                values = [self._expression(whole.root.at(package) or own, package, whole)]
            else:
                values = [self._expression(entry, keys, whole) for keys, entry in entries if entry]
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
            self.unparsed.append((self.location(mark.line + 1 if mark else 1), str(cause)))
            return ast.Module([], [])
        return self._module(list(map(ast.Expr, values)))

    def returning(self, entry: Entry, keys: Keys, whole: Composition, overridden: list[str]) -> list[ast.stmt]:
        """Statements that return one entry's object. Each ``overridden`` argument is read from ``override.<name>``."""
        try:
            made = self._expression(entry, keys, whole)
        except (ValueError, RecursionError):
            return []
        call = made.value if isinstance(made, ast.NamedExpr) else made
        if isinstance(call, ast.Call):
            call.keywords += (ast.keyword(name, ast.Name(f"override.{name}")) for name in overridden)
        return self._module([ast.Return(made)]).body

    def _module(self, body: list[ast.stmt]) -> ast.Module:
        imports = [ast.Import([self._placed(ast.alias(name), entry)]) for name, entry in self._modules.items()]
        return ast.fix_missing_locations(ast.Module([*imports, *body], []))

    def place(self, node: Written) -> Place:
        origin = self._origins.get(node, self.path)
        return super().place(node) if origin == self.path else SourceFile(origin).place(node)

    def _expression(self, entry: Entry, keys: Keys, whole: Composition) -> ast.expr:
        if len(self._origins) > MOST_ENTRIES:
            raise ValueError("it has too many entries")
        name = ".".join(keys[len(whole.packages.get(self.path, ())) :]) or self.path.stem
        entry, source = whole.follow(entry, keys)
        parts = {key: self._expression(each, (*source, key), whole) for key, each in entry.children()}
        made: ast.expr
        if isinstance(entry.value, list):
            made = ast.List(list(parts.values()))
        elif "_target_" in parts:
            made = self._call(parts, entry)
        elif isinstance(entry.value, dict):
            return self._placed(ast.Dict(list(map(ast.Constant, parts)), list(parts.values())), entry)
        elif entry.is_open:
            unknown = entry.value.strip("${}") if entry.value != "???" else name
            return self._placed(ast.Name(f"cfg.{unknown}"), entry)
        else:
            return self._placed(ast.Constant(entry.value), entry)
        made = self._placed(made, entry)
        is_item = keys[-1:] and keys[-1].isdigit()
        return made if is_item else self._placed(ast.NamedExpr(ast.Name(name), made), entry)

    def _call(self, parts: dict[str, ast.expr], entry: Entry) -> ast.Call:
        callee = self._imported(str(getattr(parts["_target_"], "value", "")), entry)
        given = getattr(parts.get("_args_"), "value", None)
        args = list(given.elts) if isinstance(given, ast.List) else []
        keywords = [ast.keyword(name, value) for name, value in parts.items() if not _DIRECTIVE.fullmatch(name)]
        if getattr(parts.get("_partial_"), "value", None) is True:
            callee, args = self._imported("functools.partial", entry), [callee, *args]
        return ast.Call(callee, args, keywords)

    def _imported(self, target: str, entry: Entry) -> ast.expr:
        top, *names = target.split(".")
        if names and all(map(str.isidentifier, (top, *names))):
            self._modules.setdefault(target.rpartition(".")[0], entry)
        callee: ast.expr = ast.Name(top or "cfg._target_")
        for name in names:
            callee = self._placed(ast.Attribute(callee, name), entry)
        return callee

    def _placed(self, node: _Node, entry: Entry) -> _Node:
        vars(node).update(zip(("lineno", "col_offset", "end_lineno", "end_col_offset"), (*entry.start, *entry.end)))
        self._origins[node] = entry.path
        return node
