"""What MONAI has answered on tiny arrays. An answer depends on its key alone, so it is kept for the process.

A worker hands its new answers back, or each check would ask again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import wraps
from itertools import islice
from typing import Any, ParamSpec, TypeVar

MOST_ANSWERS = 4096  # in one table

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
Tables = dict[str, dict[Hashable, Any]]

TABLES: Tables = defaultdict(dict)
_handed_back: dict[str, int] = {}


def remember(table: str, question: Hashable, answer: object) -> None:
    if len(TABLES[table]) < MOST_ANSWERS:
        TABLES[table][question] = answer


def remembered(ask: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    answers = TABLES[ask.__name__]

    @wraps(ask)
    def answer(*arguments: Arguments.args, **options: Arguments.kwargs) -> Answer:
        question = (*arguments, *options.items())
        if question in answers:
            return answers[question]
        found = ask(*arguments, **options)
        remember(ask.__name__, question, found)
        return found

    return answer


def take_new() -> Tables:
    """The answers that were added since the last call."""
    counts = {name: len(table) - _handed_back.get(name, 0) for name, table in TABLES.items()}
    _handed_back.update({name: len(table) for name, table in TABLES.items()})
    return {name: dict(islice(reversed(TABLES[name].items()), count)) for name, count in counts.items() if count > 0}


def absorb(new: Tables) -> None:
    for name, table in new.items():
        for question, answer in table.items():
            remember(name, question, answer)
