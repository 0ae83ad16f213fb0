"""Finds how a stopped program would have run its network in validation, which it has not come to."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from monai.engines import Evaluator
from monai.inferers import Inferer, SimpleInferer, SlidingWindowInferer, sliding_window_inference

from voxlint.runtime.errors import theirs_suppressed
from voxlint.source.reading.terms import last_name

_FUNCTION = sliding_window_inference.__name__
_SHAPING = ("roi_size", "sw_batch_size", "overlap")  # the arguments that bear on what the network is shown


def inferer_of(
    trees: Sequence[ast.Module],
    variables: Mapping[str, object],
    evaluators: Sequence[Evaluator],
    patch: Sequence[int] | None,
) -> tuple[Inferer | None, bool]:
    """The inferer, or ``None`` where the network is called directly; and whether its arguments are the program's."""
    made = [each.inferer for each in evaluators if hasattr(each, "inferer")]
    made = made or [each for each in variables.values() if isinstance(each, Inferer)]
    if made:
        return (None if type(made[-1]) is SimpleInferer else made[-1]), True
    for held in variables.values():
        if isinstance(held, partial) and held.func is sliding_window_inference and "roi_size" in held.keywords:
            return SlidingWindowInferer(**{k: v for k, v in held.keywords.items() if k in _SHAPING}), True
    for tree in trees:
        for scope in [*(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)), tree]:
            for call in (node for node in ast.walk(scope) if isinstance(node, ast.Call)):
                if last_name(call) in (_FUNCTION, SlidingWindowInferer.__name__):
                    with theirs_suppressed():
                        return SlidingWindowInferer(**_arguments(call, scope, variables)), True
                    return SlidingWindowInferer(patch or 96), False
    return None, True


def _arguments(call: ast.Call, scope: ast.AST, variables: Mapping[str, object]) -> dict[str, object]:
    positional = call.args[1:3] if last_name(call) == _FUNCTION else call.args
    given = dict(zip(_SHAPING, positional)) | {each.arg: each.value for each in call.keywords if each.arg in _SHAPING}
    return {str(name): _value(node, scope, variables) for name, node in given.items()}


def _value(node: ast.expr, scope: ast.AST, variables: Mapping[str, object]) -> Any:
    """Of constants, variables and their parts. Raises for anything else."""
    if isinstance(node, ast.Tuple | ast.List):
        return [_value(each, scope, variables) for each in node.elts]
    if isinstance(node, ast.Attribute):
        is_own = isinstance(node.value, ast.Name) and node.value.id == "self"
        return variables[node.attr] if is_own else getattr(_value(node.value, scope, variables), node.attr)
    if isinstance(node, ast.Subscript):
        return _value(node.value, scope, variables)[_value(node.slice, scope, variables)]
    if not isinstance(node, ast.Name):
        return ast.literal_eval(node)
    assignments = (each for each in ast.walk(scope) if isinstance(each, ast.Assign) and each.lineno < node.lineno)
    for assignment in sorted(assignments, key=lambda each: -each.lineno):
        target, source = assignment.targets[0], assignment.value
        pairs = zip(target.elts, getattr(source, "elts", ())) if isinstance(target, ast.Tuple) else [(target, source)]
        for name, value in pairs:
            if getattr(name, "id", None) == node.id:
                with theirs_suppressed():
                    return _value(value, scope, variables)
                return variables[node.id]
    return variables[node.id]
