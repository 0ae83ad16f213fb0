"""Follows statements along one path."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from voxlint.source.reading.code_path import exits_early, gives_up
from voxlint.source.reading.expressions import Expressions
from voxlint.source.reading.operations import call_method, operate
from voxlint.source.reading.project import Project
from voxlint.source.reading.terms import Bindings, Class, Function, Imported, Module, Term, Unknown, describe, flows

STEPS_OF_A_LOOP = 1500  # after which its remaining rounds are taken as one of unknown values


class Exit(NamedTuple):
    """How a block was left early."""

    by: type[ast.stmt]
    value: Term = None


class Statements(Expressions):
    """The part of the evaluator for statements. Each kind of node has a method ``_run_<its name>``."""

    project: Project

    def run(self, block: Sequence[ast.stmt], scope: Bindings) -> Exit | None:
        for node in block:
            method = getattr(self, f"_run_{type(node).__name__.lower()}", None)
            if method and (left := method(node, scope)):
                return left
        return None

    def _run_expr(self, node: ast.Expr, scope: Bindings) -> None:
        is_print = isinstance(node.value, ast.Call) and getattr(node.value.func, "id", "") == "print"
        if self.loaders or not is_print:  # it matters only where it may read a batch
            self.evaluate(node.value, scope)

    def _run_assign(self, node: ast.Assign, scope: Bindings) -> None:
        value = self.evaluate(node.value, scope)
        for target in node.targets:
            self.assign(target, value, scope)

    def _run_annassign(self, node: ast.AnnAssign, scope: Bindings) -> None:
        if node.value:
            self.assign(node.target, self.evaluate(node.value, scope), scope)

    def _run_augassign(self, node: ast.AugAssign, scope: Bindings) -> None:
        held, value = self.evaluate(node.target, scope), self.evaluate(node.value, scope)
        if isinstance(held, list) and isinstance(node.op, ast.Add):
            call_method(held, "extend", [value], {})
        else:
            self.assign(node.target, operate(type(node.op), held, value), scope)

    def _run_delete(self, node: ast.Delete, scope: Bindings) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                held = self.evaluate(target.value, scope)
                if isinstance(held, list | dict):
                    call_method(held, "__delitem__", [self.evaluate(target.slice, scope)], {})

    def _run_return(self, node: ast.Return, scope: Bindings) -> Exit:
        return Exit(ast.Return, node.value and self.evaluate(node.value, scope))

    def _run_raise(self, node: ast.stmt, scope: Bindings) -> Exit:
        return Exit(type(node), Unknown("the result of a call that raises"))

    _run_break = _run_continue = _run_raise

    def _run_global(self, node: ast.Global | ast.Nonlocal, scope: Bindings) -> None:
        outer = list(scope.chain())
        for name in node.names:
            holders = (each for each in outer[1:] if name in each.names and isinstance(node, ast.Nonlocal))
            scope.shared[name] = next(holders, outer[-1])

    _run_nonlocal = _run_global

    def _run_if(self, node: ast.If, scope: Bindings) -> Exit | None:
        sides = (node.body, node.orelse)
        wanted = [self.path.holds_goal(side, scope.file) for side in sides]
        if self.path.heads_for_goal(node, scope.function.node if scope.function else None, scope.file):
            wanted = [exits_early(side) for side in reversed(sides)]
        failing = [gives_up(side) for side in sides]
        need = wanted[0] if wanted[0] != wanted[1] else None
        taken = self.branch(node, scope, need, failing[1] if failing[0] != failing[1] else None)
        with self.doubting(node.test, scope) as is_doubted:
            left = self.run(node.body if taken else node.orelse, scope)
        for each in ast.walk(node) if is_doubted else ():  # the other way would give these another value
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store) and flows(scope.names.get(each.id)):
                scope.names[each.id] = Unknown(each.id)
        return left

    def _run_match(self, node: ast.Match, scope: Bindings) -> Exit | None:
        subject = self.evaluate(node.subject, scope)

        def fits(pattern: ast.pattern) -> bool:
            if isinstance(pattern, ast.MatchValue):
                return self._relates(ast.Eq(), subject, self.evaluate(pattern.value, scope), None)
            return any(map(fits, pattern.patterns)) if isinstance(pattern, ast.MatchOr) else True

        wanted = [case for case in node.cases if self.path.holds_goal(case.body, scope.file)]
        case = next(iter(wanted or (case for case in node.cases if fits(case.pattern))), None)
        return self.run(case.body, scope) if case else None

    def _run_for(self, node: ast.For | ast.While, scope: Bindings) -> Exit | None:
        source = self.evaluate(node.iter, scope) if isinstance(node, ast.For) else Unknown("a round")
        unknown = Unknown(f"*{describe(source)}")
        items = self.items(source)
        if not items and self.path.holds_goal(node.body, scope.file):
            items = [unknown]
        # A long count, such as that of the epochs, makes nothing new after its first round.
        floor = self.steps_left - STEPS_OF_A_LOOP // (5 if isinstance(source, range) else 1)
        for item in items:
            is_last = self.steps_left < floor
            if isinstance(node, ast.For):
                self.assign(node.target, unknown if is_last else item, scope)
            left = self.run(node.body, scope)
            if left and left.by is not ast.Continue:
                return None if left.by is ast.Break else left
            if is_last:
                break
        return self.run(node.orelse, scope)

    _run_while = _run_for

    def _run_with(self, node: ast.With, scope: Bindings) -> Exit | None:
        for item in node.items:
            value = self.evaluate(item.context_expr, scope)
            if item.optional_vars:
                self.assign(item.optional_vars, value, scope)
        return self.run(node.body, scope)

    def _run_try(self, node: ast.Try, scope: Bindings) -> Exit | None:
        caught = " ".join(ast.unparse(each.type) if each.type else "Exception" for each in node.handlers)
        is_guard = bool(re.search(r"KeyError|LookupError|Exception\b", caught))
        self.guards += is_guard
        try:
            left = self.run(node.body, scope)
        finally:
            self.guards -= is_guard
        wanted = [each for each in node.handlers if self.path.holds_goal(each.body, scope.file)]
        if wanted or (left and left.by is ast.Raise and node.handlers):
            left = self.run((wanted or node.handlers)[0].body, scope)
        elif not left:
            left = self.run(node.orelse, scope)
        return self.run(node.finalbody, scope) or left

    def _run_functiondef(self, node: ast.FunctionDef, scope: Bindings) -> None:
        scope.names[node.name] = self.defined[node] = Function(node, scope)

    _run_asyncfunctiondef = _run_functiondef

    def _run_classdef(self, node: ast.ClassDef, scope: Bindings) -> None:
        made = Class(node, Bindings(scope.file, scope), [self.evaluate(base, scope) for base in node.bases])
        self.run(node.body, made.scope)
        for member in made.scope.names.values():
            if isinstance(member, Function) and member.scope is made.scope:
                member.scope, member.owner = scope, made
        scope.names[node.name] = self.defined[node] = made

    def _run_import(self, node: ast.Import, scope: Bindings) -> None:
        for alias in node.names:
            top, *rest = alias.name.split(".")
            parts = rest if alias.asname else []
            stem = self.project.locate(alias.name, 0, scope.file)
            module = Module(os.path.join(stem, *parts)) if stem else Imported(".".join([top, *parts]))
            scope.names[alias.asname or top] = module

    def _run_importfrom(self, node: ast.ImportFrom, scope: Bindings) -> None:
        dotted = node.module or ""
        stem = self.project.locate(dotted, node.level, scope.file)
        stem = stem and os.path.join(stem, *filter(None, dotted.split(".")[0 if node.level else 1 :]))
        for alias in node.names:
            if alias.name == "*":
                scope.stars.append(Module(stem) if stem else Imported(dotted))
            else:
                bound = Module(stem, alias.name) if stem else Imported(f"{dotted}.{alias.name}")
                scope.names[alias.asname or alias.name] = bound
