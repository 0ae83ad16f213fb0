"""What an expression evaluates to. Numbers, strings, lists and dictionaries stand for themselves."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from voxlint.source.files import Place, SourceFile

Term = Any
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(frozen=True)
class Unknown:
    """A value that only a run would give. Two of one name are the same value."""

    name: str


@dataclass(frozen=True)
class Imported:
    """Something of a library, by its dotted name."""

    name: str
    certain: bool = True  # False where a star import may or may not have bound it

    @property
    def last(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_compose(self) -> bool:
        return self.name.startswith("monai.") and self.last == "Compose"


@dataclass(eq=False)
class Call:
    """A call that was not made, such as that of a transform's constructor."""

    callee: Term
    args: list[Term]
    kwargs: dict[str, Term]
    place: Place | None = None
    names: list[str] = field(default_factory=list)  # of the variables that have held it
    edited: bool = False  # an item or attribute of its result has been set
    items: dict[Term, Term] = field(default_factory=dict)  # those that have been set
    flows: bool = field(init=False)  # it is computed from a loader's batch

    def __post_init__(self) -> None:
        self.flows = flows([self.callee, *self.args, *self.kwargs.values()])

    @property
    def kind(self) -> str:
        """The name of the class or function."""
        return self.callee.last if isinstance(self.callee, Imported) else getattr(self.callee, "name", "")

    def argument(self, position: int, name: str, default: Term = None) -> Term:
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name, self.kwargs.get(SPREAD, default))


SPREAD = "**"  # the keyword under which a call holds ``**kwargs`` that are unknown


@dataclass(frozen=True, eq=False)
class Member:
    """An attribute of something that was not made, or a method of a plain value."""

    owner: Term
    name: str


@dataclass(eq=False)
class Bindings:
    """One scope: the names of a module, a class body or a call."""

    file: SourceFile
    parent: Bindings | None = None
    names: dict[str, Term] = field(default_factory=dict)
    stars: list[Term] = field(default_factory=list)  # the modules of its star imports
    function: Function | None = None
    shared: dict[str, Bindings] = field(default_factory=dict)  # names declared global or nonlocal
    fixed: set[str] = field(default_factory=set)  # the parameters that the caller gives as literals
    yielded: list[Term] = field(default_factory=list)

    def chain(self) -> Iterator[Bindings]:
        scope: Bindings | None = self
        while scope:
            yield scope
            scope = scope.parent


@dataclass(frozen=True)
class Module:
    """A module or package of the project, or a name in one. It is evaluated when it is first used."""

    stem: str  # its path without a suffix
    member: str = ""


@dataclass(eq=False)
class Function:
    node: FunctionNode
    scope: Bindings
    owner: Class | None = None

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "lambda")

    def is_decorated(self, *names: str) -> bool:
        return any(last_name(each) in names for each in getattr(self.node, "decorator_list", ()))


@dataclass(frozen=True, eq=False)
class Bound:
    function: Function
    receiver: Term


@dataclass(eq=False)
class Class:
    node: ast.ClassDef
    scope: Bindings  # of its body
    bases: list[Term]

    @property
    def name(self) -> str:
        return self.node.name

    def lineage(self) -> list[Term]:
        """Itself, then its bases, those of libraries too."""
        inherited = (base.lineage() if isinstance(base, Class) else [base] for base in self.bases)
        return [self, *(each for bases in inherited for each in bases)]

    def find(self, name: str, after: Class | None = None) -> Term:
        """A member of it or of its bases; with ``after``, of the bases beyond that one. Raises ``KeyError``."""
        classes = [each for each in self.lineage() if isinstance(each, Class)]
        if after in classes:
            classes = classes[classes.index(after) + 1 :]
        for each in classes:
            if name in each.scope.names:
                return each.scope.names[name]
        raise KeyError(name)


@dataclass(eq=False)
class Instance:
    """An object of one of the project's classes or, without a call, a namespace."""

    name: str
    call: Call | None = None
    attributes: dict[str, Term] = field(default_factory=dict)
    base: Call | None = None  # how it initialised the library class that it derives from
    is_made: bool = False  # its constructor has ended


@dataclass(frozen=True, eq=False)
class Super:
    instance: Instance
    after: Class


OPAQUE = (Unknown, Imported, Call, Member, Module, Function, Bound, Class, Instance, Super)


def is_plain(term: Term) -> bool:
    """Whether it is known throughout."""
    if isinstance(term, OPAQUE):
        return False
    if isinstance(term, dict):
        return all(map(is_plain, term.items()))
    return all(map(is_plain, term)) if isinstance(term, list | tuple | set) else True


def flows(term: Term, depth: int = 0) -> bool:
    """Whether it is computed from a loader's batch."""
    if isinstance(term, list | tuple):
        return depth < 3 and any(flows(each, depth + 1) for each in term)
    return flows(term.owner) if isinstance(term, Member) else isinstance(term, Call) and term.flows


def snapshot(term: Term) -> Term:
    """A copy of a term's lists and dictionaries as they are now."""
    if type(term) in (list, tuple):
        return type(term)(map(snapshot, term))
    return {key: snapshot(value) for key, value in term.items()} if type(term) is dict else term


def describe(term: Term, depth: int = 2) -> str:
    """A short text, the same for the same value."""
    if isinstance(term, Call):
        arguments = ", ".join(describe(each, depth - 1) for each in term.args[:3]) if depth > 0 else "..."
        return f"{describe(term.callee, depth - 1)}({arguments})"
    if isinstance(term, Member):
        return f"{describe(term.owner, depth)}.{term.name}"
    if isinstance(term, OPAQUE):
        return getattr(term, "name", type(term).__name__)[-200:]
    if isinstance(term, list | tuple | set | dict):
        return f"[{', '.join(describe(each, depth - 1) for each in list(term)[:4]) if depth > 0 else '...'}]"
    return repr(term)[:80]


def last_name(node: ast.AST) -> str:
    """``Compose`` for ``T.Compose`` and for ``Compose(steps)``."""
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", getattr(node, "id", ""))
