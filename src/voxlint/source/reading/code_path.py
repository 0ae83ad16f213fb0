"""One way through a program: which branches it takes, and what it has assumed on the way."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

from voxlint.source.files import SourceFile
from voxlint.source.reading.sites import Site
from voxlint.source.reading.terms import OPAQUE, Call, Imported, Member, Term, Unknown, describe, last_name


@dataclass
class CodePath:
    """The answers that one evaluation gives to conditions which only a run could decide."""

    lean: bool = True  # the answer to a condition that cannot be known
    goal: Site | None = None  # a call to be reached, whatever the conditions around it say
    answers: dict[str, bool] = field(default_factory=dict)
    values: dict[str, Term] = field(default_factory=dict)  # of the unknowns that were taken to equal something

    def truth(self, term: Term, wish: bool | None = None) -> bool:
        """Whether a term counts as true. One unknown always gets the same answer."""
        if not is_open(term):
            return isinstance(term, OPAQUE) or bool(term)
        return self.answers.setdefault(describe(term), self.lean if wish is None else wish)

    def holds_goal(self, nodes: Sequence[ast.AST], file: SourceFile) -> bool:
        if not (self.goal and nodes and self.goal.file is file):
            return False
        return _start(nodes[0]) <= _start(self.goal.node) < _end(nodes[-1])

    def heads_for_goal(self, node: ast.stmt, function: ast.AST | None, file: SourceFile) -> bool:
        """Whether the goal comes later in the same function."""
        if not (self.goal and self.goal.file is file and _end(node) <= _start(self.goal.node)):
            return False
        return function is None or function in self.goal.within


def is_open(term: Term) -> bool:
    """Whether only a run can tell what kind of thing it is. A call of a class or of ``partial`` gives an object."""
    if isinstance(term, Call):
        return not (term.kind[:1].isupper() or term.kind == "partial")
    return isinstance(term, Unknown | Member) or (isinstance(term, Imported) and not term.last[:1].isupper())


def exits_early(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    return isinstance(last, ast.Return | ast.Continue | ast.Break) or gives_up(block)


def gives_up(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    return isinstance(last, ast.Raise) or (isinstance(last, ast.Expr) and last_name(last.value) in ("exit", "quit"))


def _start(node: Term) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: Term) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset
