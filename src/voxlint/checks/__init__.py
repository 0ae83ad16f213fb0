"""One module for each code. Its docstring is its explanation, and its ``find`` gives its findings.

The annotation of ``find``'s one argument says what the check judges: a class, or a union of classes. A finding that
only a front end can make, such as a syntax error, has no ``find``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

from voxlint.model.causes import one_per_cause
from voxlint.model.finding import Finding, gravest_first

Find = Callable[[Any], Iterable[Finding]]


@cache
def codes() -> tuple[str, ...]:
    modules = (path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
    return tuple(sorted(name.replace("_", "-") for name in modules if name != "catalog"))


def find_all(*subjects: object) -> list[Finding]:
    """What the checks have to say of these subjects: one finding for each cause, errors first."""
    findings = [finding for subject in subjects for finding in one_per_cause(_found_in(subject))]
    return gravest_first(findings)


def subject_of(find: Find) -> type:
    return next(iter(get_type_hints(find).values()))


def _found_in(subject: object) -> list[Finding]:
    findings: list[Finding] = []
    for code, find in _checks_of(type(subject)):  # type: ignore[arg-type]
        try:
            findings += find(subject)
        except Exception as error:
            from voxlint.checks.internal_error import finding

            findings.append(finding(error, f"'{code}'"))
    return findings


@cache
def _checks_of(kind: type) -> list[tuple[str, Find]]:
    checks = []
    for code in codes():
        find = getattr(import_module(f"{__name__}.{code.replace('-', '_')}"), "find", None)
        if find and issubclass(kind, subject_of(find)):
            checks.append((code, find))
    return checks


def load_checks(*kinds: type) -> None:
    """Import the checks for these subjects now, so that each worker need not."""
    for kind in kinds:
        _checks_of(kind)
