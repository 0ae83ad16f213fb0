"""Turns terms into recipes: plain data, cut loose from the evaluation, from which a worker builds the real objects."""

from __future__ import annotations

import ast
import builtins
import re
import symtable
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache

from voxlint.source.reading.evaluator import Evaluator
from voxlint.source.reading.terms import (
    Bindings,
    Bound,
    Call,
    Class,
    Function,
    Imported,
    Instance,
    Member,
    Module,
    Super,
    Term,
    Unknown,
    describe,
    is_plain,
)

DEEPEST = 25


@dataclass(eq=False)
class Definition:
    """A class, function or lambda of the project, with the values of the names that it uses."""

    name: str
    node: ast.AST
    filename: str
    needs: dict[str, Term] = field(default_factory=dict)
    is_class: bool = False


@dataclass(eq=False)
class Record:
    """A namespace, such as parsed arguments, with those attributes that are known."""

    name: str
    attributes: dict[str, Term]


class Recipes:
    """Makes the recipes for the terms of one evaluation, each once."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._made: dict[int, tuple[Term, Term]] = {}

    def of(self, term: Term, depth: int = 0) -> Term:
        if depth > DEEPEST or isinstance(term, Module | Super):
            return Unknown(describe(term))
        if isinstance(term, list | tuple):
            return type(term)(self.of(each, depth + 1) for each in term)
        if isinstance(term, dict):
            plain = is_plain(list(term))
            return {key: self.of(each, depth + 1) for key, each in term.items()} if plain else Unknown(describe(term))
        if isinstance(term, Member):
            return Member(self.of(term.owner, depth + 1), term.name)
        if isinstance(term, Bound):
            bound = [self.of(each, depth + 2) for each in (term.function, term.receiver)]
            return Call(Imported("functools.partial"), bound, {})
        if isinstance(term, Instance):
            return self._instance(term, depth)
        if isinstance(term, Function | Class):
            return self._definition(term)
        if not isinstance(term, Call):
            return term
        if id(term) not in self._made:
            callee, args = self.of(term.callee, depth + 1), [self.of(each, depth + 2) for each in term.args]
            kwargs = {name: self.of(each, depth + 2) for name, each in term.kwargs.items()}
            self._made[id(term)] = term, Call(callee, args, kwargs, term.place)
        return self._made[id(term)][1]

    def _instance(self, instance: Instance, depth: int) -> Term:
        if instance.call and _acts_on_samples(instance.call.callee):
            methods = {
                name for each in instance.call.callee.lineage() if isinstance(each, Class) for name in each.scope.names
            }
            only_composes = instance.base and instance.base.kind == "Compose" and "__call__" not in methods
            return self.of(instance.base if only_composes else instance.call, depth + 1)
        known = {name: each for name, each in instance.attributes.items() if is_plain([name, each])}
        return Record(instance.name, known)

    def _definition(self, term: Function | Class) -> Definition:
        if id(term) not in self._made:
            scope = term.scope.parent if isinstance(term, Class) and term.scope.parent else term.scope
            node, names = _bare(term.node)
            definition = Definition(term.name, node, str(scope.file.path), is_class=isinstance(term, Class))
            self._made[id(term)] = term, definition
            definition.needs = {name: self._need(name, scope, term.node) for name in names}
        return self._made[id(term)][1]

    def _need(self, name: str, scope: Bindings, user: ast.AST) -> Term:
        value = self._evaluator.lookup(name, scope)
        if not isinstance(value, Module):
            return self.of(value, 1)
        used = {node.attr for node in ast.walk(user) if isinstance(node, ast.Attribute) and _is_name(node.value, name)}
        return Record(name, {each: self.of(self._evaluator.attribute(value, each), 1) for each in sorted(used)})


def _is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _acts_on_samples(kind: Class) -> bool:
    """Whether it is a step, a reader or the like, and not a trainer or a data module that happens to hold settings."""
    for each in kind.lineage():
        if isinstance(each, Class) and ("__call__" in each.scope.names or "forward" in each.scope.names):
            return True
        if isinstance(each, Imported) and (
            re.search(r"transforms|^monai\.(networks|losses)", each.name) or each.last.endswith("Reader")
        ):
            return True
    return False


@lru_cache(maxsize=512)
def _bare(node: ast.AST) -> tuple[ast.AST, list[str]]:
    """A definition as it is run on its own, and the outside names that it uses. Annotations are never evaluated."""
    if isinstance(node, ast.FunctionDef):
        node = copy(node)
        node.decorator_list = [each for each in node.decorator_list if not _is_name(each, "staticmethod")]
    try:
        table = symtable.symtable(f"from __future__ import annotations\n{ast.unparse(node)}", "", "exec")
    except SyntaxError:  # it rebinds a name of the function around it
        return node, []
    names = sorted(set(_outside_names(table)) - {getattr(node, "name", ""), "annotations"})
    return node, [name for name in names if not (name.startswith("__") and hasattr(builtins, name))]


def _outside_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced())
    for child in table.get_children():
        yield from _outside_names(child)


def fingerprint(recipe: Term) -> str:
    """A text that recipes share if they build the same thing, wherever they are written."""
    if isinstance(recipe, Call):
        return f"{fingerprint(recipe.callee)}({fingerprint(recipe.args)}, {fingerprint(recipe.kwargs)})"
    if isinstance(recipe, Definition):
        settings = {name: each for name, each in recipe.needs.items() if isinstance(each, int | float | str)}
        return f"{recipe.filename}:{getattr(recipe.node, 'lineno', 0)}{settings}"
    if isinstance(recipe, Member):
        return f"{fingerprint(recipe.owner)}.{recipe.name}"
    if isinstance(recipe, list | tuple | dict):
        return f"[{', '.join(map(fingerprint, recipe.items() if isinstance(recipe, dict) else recipe))}]"
    return fingerprint(recipe.attributes) if isinstance(recipe, Record) else repr(recipe)
