"""What tells a step from others that read alike: its function, the arguments that differ, and where it is written."""

from __future__ import annotations

import ast
import linecache
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType

from voxlint.engine.arguments import arguments_of, is_monai, short_form, wrapped_function
from voxlint.model.privacy import private
from voxlint.model.step import Step
from voxlint.runtime.quiet import quiet

_MOST_ARGUMENTS = 3
_LONGEST_LAMBDA = 40
_UNSET = ("None", "(0, 0)", "(None,)")


def labelled(steps: Sequence[Step], transforms: Sequence[object]) -> list[Step]:
    """``steps`` with their ``arguments`` and, for the user's own code, their ``location``."""
    alike: dict[str, list[int]] = {}
    for number, step in enumerate(steps):
        alike.setdefault(step.name, []).append(number)
    result = list(steps)
    for numbers in alike.values():
        if len(numbers) == 1 and is_monai(lone := transforms[numbers[0]]) and "func" not in vars(lone):
            continue
        given = [arguments_of(transforms[number]) if len(numbers) > 1 else {} for number in numbers]
        differing = _differing(given)
        for number, own in zip(numbers, given):
            transform, step = transforms[number], steps[number]
            function = wrapped_function(transform)
            words = [] if function is None else [short_form(function, False)]
            if text := _lambda_text(transform if function is None else function):
                words = [private(text, "".join(words))]
            words += [f"{name}={own[name]}" for name in _telling(own, differing, given)]
            location = step.location or _location(transform if function is None else function)
            if words or location:
                result[number] = replace(step, arguments=", ".join(words), location=location)
    return result


def _differing(given: Sequence[Mapping[str, str]]) -> list[str]:
    """The fewest leading arguments that part the steps. The table's columns show the keys, so these come last."""
    names = sorted(dict.fromkeys(name for own in given for name in own), key=lambda name: name == "keys")
    chosen: list[str] = []
    kinds = 1
    for name in names:
        parted = len({tuple(own.get(each) for each in (*chosen, name)) for own in given})
        if parted > kinds and name != "func" and not (name == "keys" and chosen):
            chosen.append(name)
            kinds = parted
    return chosen[:_MOST_ARGUMENTS]


def _telling(own: Mapping[str, str], differing: Sequence[str], given: Sequence[Mapping[str, str]]) -> list[str]:
    """What a step sets says more than what it leaves unset."""
    names = [name for name in differing if name in own]
    if any(own[name] not in _UNSET for name in names):
        return names
    others = (name for name in own if own[name] not in _UNSET and any(each.get(name) != own[name] for each in given))
    return [name for name in others if name not in ("keys", "func")][:1] or names


def _lambda_text(function: object) -> str:
    """A lambda as it is written, in a file or in a notebook's cell; empty where that cannot be told."""
    if not isinstance(function, FunctionType) or function.__name__ != "<lambda>":
        return ""
    code = function.__code__
    on_its_line = _lambdas("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, ())
    # The line may hold several, or have been edited since.
    alike = {text: own for text, own in on_its_line if _mentions(own) == _mentions(code)}
    texts = [text for text, own in alike.items() if len(alike) == 1 or own.co_code == code.co_code]
    if len(texts) != 1:
        return ""
    return texts[0] if len(texts[0]) <= _LONGEST_LAMBDA else f"{texts[0][: _LONGEST_LAMBDA - 3]}..."


@lru_cache(maxsize=8)
def _lambdas(source: str) -> dict[int, list[tuple[str, CodeType]]]:
    """The text and the code of each lambda, by its line."""
    found: dict[int, list[tuple[str, CodeType]]] = {}
    with suppress(SyntaxError, ValueError), quiet():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Lambda):
                constants = compile(ast.Expression(node), "", "eval").co_consts
                code = [each for each in constants if isinstance(each, CodeType)][-1]
                found.setdefault(node.lineno, []).append((ast.unparse(node), code))
    return found


def _mentions(code: CodeType) -> set[str]:
    constants = (repr(each) for each in code.co_consts if not isinstance(each, CodeType | None))
    return {*code.co_names, *code.co_freevars, *code.co_varnames, *constants}


def _location(function: object) -> str:
    """``file:line`` of code that is neither installed nor a notebook's cell."""
    while isinstance(function, partial):
        function = function.func
    if is_monai(function):
        return ""
    written = function if isinstance(function, FunctionType | MethodType) else type(function).__call__
    code = getattr(written, "__code__", None)
    if not isinstance(code, CodeType) or "-packages" in code.co_filename or not os.path.isfile(code.co_filename):
        return ""
    return f"{code.co_filename.removeprefix(os.path.join(os.getcwd(), ''))}:{code.co_firstlineno}"
