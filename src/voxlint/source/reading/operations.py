"""Python's operators, built-in functions and methods, applied to values that may be partly unknown."""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Callable

from voxlint.source.reading.terms import OPAQUE, Call, Imported, Member, Term, Unknown, describe, is_plain

LONGEST = 10_000  # items of a sequence, or bits of a number

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.BitOr: "or_",
    ast.BitAnd: "and_",
    ast.BitXor: "xor",
    ast.MatMult: "matmul",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Subscript: "getitem",
}
# These only move their items about, so the items may be unknown.
_ARRANGING = {"list", "tuple", "dict", "len", "zip", "enumerate", "reversed"}
_COMPUTING = {
    *("abs", "all", "any", "bool", "divmod", "float", "int", "max", "min"),
    *("range", "round", "set", "slice", "sorted", "str", "sum"),
}
_ARRANGING_METHODS = {
    *("append", "extend", "insert", "pop", "copy", "reverse", "clear", "__delitem__"),
    *("items", "keys", "values", "get", "update", "setdefault"),
}
_COMPUTING_METHODS = {
    *("index", "count", "remove", "sort", "add", "format", "join", "split", "rsplit", "replace", "partition"),
    *("lower", "upper", "strip", "lstrip", "rstrip", "startswith", "endswith", "removeprefix", "removesuffix"),
}
_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, list, tuple, dict, set)}


def operate(node: type, *operands: Term) -> Term:
    name = _OPERATORS.get(node, "")
    unknown = Unknown(f"{name}({', '.join(map(describe, operands))})")
    left, right = operands[0], operands[-1]
    if name == "add" and isinstance(left, list | tuple) != isinstance(right, list | tuple):
        known, other = (left, right) if isinstance(left, list | tuple) else (right, left)
        if isinstance(other, Unknown):  # some more items
            return type(known)([*left, other] if known is left else [other, *right])
    if not name or any(isinstance(each, Unknown) for each in operands):
        return unknown
    if any(isinstance(each, Imported | Call | Member) for each in operands):
        return Call(Imported(f"operator.{name}"), list(operands), {})  # such as np.pi / 2, for the worker to work out
    if any(isinstance(each, OPAQUE) for each in operands) or _too_large(name, left, right):
        return unknown
    if name in ("mod", "lt", "le", "gt", "ge") and not is_plain(operands):
        return unknown
    return _attempt(getattr(operator, name), list(operands), {}, unknown)


def _too_large(name: str, left: Term, right: Term) -> bool:
    def extent(value: Term) -> int:
        if isinstance(value, int):
            return value.bit_length()
        return len(value) if hasattr(value, "__len__") else 0

    if name == "pow":
        return isinstance(right, int) and extent(left) * right > LONGEST
    if name == "mul" and isinstance(left, int) != isinstance(right, int):
        count, repeated = (left, right) if isinstance(left, int) else (right, left)
        return count * extent(repeated) > LONGEST
    return name != "getitem" and extent(left) + extent(right) > LONGEST


def call_builtin(name: str, args: list[Term], kwargs: dict[str, Term]) -> Term:
    unknown = Unknown(f"{name}({', '.join(map(describe, args))})")
    if name in ("list", "tuple", "int", "float") and len(args) == 1 and isinstance(args[0], Unknown):
        return args[0]
    if name == "isinstance" and len(args) == 2 and not isinstance(args[0], OPAQUE):
        named = args[1] if type(args[1]) is tuple else args[1:]
        kinds = [_TYPES.get(getattr(kind, "last", "")) for kind in named]
        return any(kind and isinstance(args[0], kind) for kind in kinds) or (False if all(kinds) else unknown)
    if name in _ARRANGING and not any(isinstance(each, OPAQUE) for each in args):
        return _attempt(getattr(builtins, name), args, kwargs, unknown)
    if name in _COMPUTING and is_plain([args, kwargs]):
        return _attempt(getattr(builtins, name), args, kwargs, unknown)
    if name in ("list", "tuple", "int", "float") and args and isinstance(args[0], Call | Imported):
        return Call(Imported(f"builtins.{name}"), args, kwargs)
    return unknown


def call_method(owner: Term, name: str, args: list[Term], kwargs: dict[str, Term]) -> Term:
    unknown = Unknown(f"{describe(owner)}.{name}({', '.join(map(describe, args))})")
    if name == "extend" and args and isinstance(args[0], OPAQUE):
        name, args = "append", [Unknown(describe(args[0]))]
    if name in _ARRANGING_METHODS or (name in _COMPUTING_METHODS and is_plain([owner, args, kwargs])):
        return _attempt(getattr(owner, name), args, kwargs, unknown)
    return unknown


def _attempt(function: Callable[..., Term], args: list[Term], kwargs: dict[str, Term], unknown: Unknown) -> Term:
    try:
        result = function(*args, **kwargs)
        if isinstance(result, range) and len(result) > LONGEST:
            return unknown
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return unknown
    is_view = hasattr(result, "__next__") or type(result).__name__.startswith("dict_")
    return list(result) if is_view else result
