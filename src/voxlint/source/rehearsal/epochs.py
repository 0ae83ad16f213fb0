"""Cuts a program's epochs short. The loops in the project's files are wrapped as they are compiled."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import cache
from importlib.machinery import SourceFileLoader
from math import inf
from types import CodeType, FunctionType
from typing import Any, Protocol

from voxlint.runtime.errors import call_out, is_installed
from voxlint.runtime.patches import Patches

_WITHOUT_EPOCHS = ("forward", "__call__", "__getitem__", "__iter__")
# It stands alone, so that a function which is pickled by value still runs.
_TURNS = f"__import__({__name__!r}, None, None, ['turns']).turns"


class Pace(Protocol):
    @property
    def steps_taken(self) -> int: ...

    def skips(self, steps: float) -> bool:
        """Whether so many further steps of training are to be left out."""


_paces: list[Pace] = []  # that of the rehearsal in this process, if there is one


def cut_epochs(patches: Patches, pace: Pace) -> None:
    _paces.append(pace)
    patches.callback(_paces.clear)
    patches.around(next(kind for kind in SourceFileLoader.__mro__ if "get_code" in vars(kind)), "get_code", _code_of)


def with_cut_loops(tree: ast.Module, filename: str) -> CodeType:
    tree = ast.fix_missing_locations(_Loops().visit(deepcopy(tree)))
    code: CodeType = call_out(compile, tree, filename, "exec", dont_inherit=True)
    return code


def cut_loops_of(functions: Iterable[FunctionType]) -> None:
    """Wrap the loops of functions that are compiled already, where their source is at hand."""
    for function in functions:
        old = function.__code__
        if not is_installed(old.co_filename) and not old.co_name.startswith("<"):
            function.__code__ = _codes_in(old.co_filename).get(_identity(old), old)


@cache
def _codes_in(filename: str) -> dict[tuple[object, ...], CodeType]:
    try:
        pending = [with_cut_loops(ast.parse("".join(linecache.getlines(filename))), filename)]
    except SyntaxError:
        return {}
    found = {}
    while pending:
        code = pending.pop()
        found[_identity(code)] = code
        pending += [held for held in code.co_consts if isinstance(held, CodeType)]
    return found


def _identity(code: CodeType) -> tuple[object, ...]:
    return code.co_name, code.co_firstlineno, code.co_freevars, code.co_varnames[: code.co_argcount]


def _code_of(original: Callable[..., object], loader: Any, name: str) -> object:
    path = getattr(loader, "path", "")
    if type(loader) is not SourceFileLoader or is_installed(path):
        return original(loader, name)
    return with_cut_loops(call_out(ast.parse, call_out(loader.get_data, path), path), path)


def turns(over: Any = ...) -> Any:
    """What a loop runs over. If it trains in its turns, it goes on to the last once the rehearsal has seen enough.

    Without an argument it gives the turns of a ``while`` loop, which then ends.
    """
    if over is ...:
        return _while_turns()
    counted = over.iterable if type(over).__module__.startswith("tqdm") else over
    return _range_turns(over, counted) if _paces and type(counted) is range else over


def _range_turns(over: Any, counted: range) -> Iterator[int]:
    for position, turn in enumerate(over, 1):
        before = _steps()
        yield turn
        if _steps() > before and _paces[0].skips((_steps() - before) * len(counted[position:-1])):
            yield counted[-1]
            return


def _while_turns() -> Iterator[None]:
    while True:
        before = _steps()
        yield
        if _steps() > before and _paces[0].skips(inf):
            return


def _steps() -> int:
    return _paces[0].steps_taken if _paces else 0


class _Loops(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        is_compiled = any(word in ast.unparse(each) for each in node.decorator_list for word in ("jit", "vectorize"))
        return node if is_compiled or node.name in _WITHOUT_EPOCHS else self.generic_visit(node)

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if _may_train(node):
            node.iter = _turns_of(node.iter, [node.iter])
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        """One whose condition is constant is left alone, since the code after it may never be meant to run."""
        self.generic_visit(node)
        if node.orelse or isinstance(node.test, ast.Constant) or not _may_train(node):
            return node
        ending = ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], []), node.test)
        loop = ast.For(ast.Name("__turn__", ast.Store()), _turns_of(node.test, []), [ending, *node.body], [])
        return ast.copy_location(loop, node)


def _may_train(loop: ast.For | ast.While) -> bool:
    """Whether it calls anything. What numba compiles without a decorator mostly does not."""
    return any(isinstance(node, ast.Call) for statement in loop.body for node in ast.walk(statement))


def _turns_of(place: ast.expr, arguments: list[ast.expr]) -> ast.expr:
    function = ast.parse(_TURNS, mode="eval").body
    for node in ast.walk(function):
        ast.copy_location(node, place)
    return ast.copy_location(ast.Call(function, arguments, []), place)
