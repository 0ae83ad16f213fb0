"""Evaluates expressions."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from voxlint.source.files import SourceFile, Written
from voxlint.source.reading.batches import one_of, root_of
from voxlint.source.reading.code_path import CodePath, is_open
from voxlint.source.reading.operations import operate
from voxlint.source.reading.terms import (
    OPAQUE,
    SPREAD,
    Bindings,
    Call,
    Class,
    Function,
    Imported,
    Instance,
    Member,
    Term,
    Unknown,
    describe,
    flows,
    is_plain,
    last_name,
)

MOST_ROUNDS = 200  # of one loop
_NEGATIONS = (ast.NotEq, ast.IsNot, ast.NotIn)


class OutOfSteps(Exception):
    """The evaluation has taken too long."""


class Expressions(ABC):
    """The part of the evaluator for expressions. Each kind of node has a method of its name in lower case."""

    path: CodePath
    steps_left: int
    defined: dict[ast.AST, Function | Class]
    lists: list[tuple[Sequence[Term], Written, Bindings]]  # those that may come to hold steps
    reads: list[tuple[Call, str, ast.Subscript, SourceFile]]  # of a key, from what a library's call gave
    loaders: list[Call]
    doubts: int  # the branches around this point that a batch decides
    guards: int  # the handlers around this point that would catch a KeyError

    @abstractmethod
    def lookup(self, name: str, scope: Bindings) -> Term: ...

    @abstractmethod
    def attribute(self, owner: Term, name: str) -> Term: ...

    @abstractmethod
    def call(
        self, callee: Term, args: list[Term], kwargs: dict[str, Term], node: ast.Call, scope: Bindings
    ) -> Term: ...

    def evaluate(self, node: Term, scope: Bindings) -> Term:
        kind = type(node)
        if kind is ast.Constant:
            return node.value
        self.steps_left -= 1
        if self.steps_left < 0:
            raise OutOfSteps
        if kind is ast.Name:
            term = self.lookup(node.id, scope)
        elif method := getattr(self, f"_{kind.__name__.lower()}", None):
            term = method(node, scope)
            if isinstance(node, ast.List | ast.Tuple | ast.BinOp) and isinstance(term, list | tuple):
                self.lists.append((term, node, scope))
        else:
            term = Unknown(f"the expression in line {node.lineno}")
        return self.path.values.get(term.name, term) if type(term) is Unknown else term

    def _attribute(self, node: ast.Attribute, scope: Bindings) -> Term:
        return self.attribute(self.evaluate(node.value, scope), node.attr)

    def _call(self, node: ast.Call, scope: Bindings) -> Term:
        callee, args = self.evaluate(node.func, scope), self._list(node, scope)
        kwargs: dict[str, Term] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value, scope)
            if keyword.arg:
                kwargs[keyword.arg] = value
            elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
                kwargs.update(value)
            else:
                kwargs[SPREAD] = Unknown(describe(value))
        return self.call(callee, args, kwargs, node, scope)

    def _list(self, node: ast.List | ast.Tuple | ast.Set | ast.Call, scope: Bindings) -> list[Term]:
        items = []
        entries = node.args if isinstance(node, ast.Call) else node.elts
        for each in entries:
            if isinstance(each, ast.Starred):
                items += self.items(self.evaluate(each.value, scope))
            else:
                items.append(self.evaluate(each, scope))
        return items

    _set = _list

    def _tuple(self, node: ast.Tuple, scope: Bindings) -> Term:
        return tuple(self._list(node, scope))

    def _dict(self, node: ast.Dict, scope: Bindings) -> Term:
        entries: dict[Term, Term] = {}
        for key, each in zip(node.keys, node.values):
            value = self.evaluate(each, scope)
            with suppress(TypeError):
                spread = value if isinstance(value, dict) else {SPREAD: Unknown(describe(value))}
                entries.update({self.evaluate(key, scope): value} if key else spread)
        return entries

    def _subscript(self, node: ast.Subscript, scope: Bindings) -> Term:
        owner, index = self.evaluate(node.value, scope), self.evaluate(node.slice, scope)
        if isinstance(owner, dict) and isinstance(index, Unknown) and owner and index not in owner:
            index = self.path.values.setdefault(index.name, list(owner)[0 if self.path.lean else -1])
        if isinstance(owner, list | tuple) and isinstance(index, Unknown) and owner and is_plain(owner):
            return owner[0 if self.path.lean else -1]
        if isinstance(owner, Call) and isinstance(index, str):
            if index in owner.items:
                return owner.items[index]
            if not is_plain(list(owner.items)):  # any key may have been set
                return Unknown(f"{describe(owner)}[{index}]")
            if not (self.doubts or self.guards):
                self.reads.append((owner, index, node, scope.file))
        if isinstance(owner, Unknown | Instance):
            is_name = isinstance(index, str)
            return self.attribute(owner, index) if is_name else Unknown(f"{describe(owner)}[{describe(index)}]")
        return operate(ast.Subscript, owner, index)

    def _slice(self, node: ast.Slice, scope: Bindings) -> Term:
        bounds = [each and self.evaluate(each, scope) for each in (node.lower, node.upper, node.step)]
        return slice(*bounds) if is_plain(bounds) else Unknown("a slice")

    def _binop(self, node: ast.BinOp, scope: Bindings) -> Term:
        return operate(type(node.op), self.evaluate(node.left, scope), self.evaluate(node.right, scope))

    def _unaryop(self, node: ast.UnaryOp, scope: Bindings) -> Term:
        if isinstance(node.op, ast.Not):
            return not self.test(node.operand, scope)
        return operate(type(node.op), self.evaluate(node.operand, scope))

    def _boolop(self, node: ast.BoolOp, scope: Bindings) -> Term:
        for each in node.values[:-1]:
            value = self.evaluate(each, scope)
            if self.path.truth(value) == isinstance(node.op, ast.Or):
                return value
        return self.evaluate(node.values[-1], scope)

    def _compare(self, node: ast.Compare, scope: Bindings) -> Term:
        left = self.evaluate(node.left, scope)
        if flows(left) and len(node.ops) == 1:  # such as a threshold on a tensor
            result = operate(type(node.ops[0]), left, self.evaluate(node.comparators[0], scope))
            if isinstance(result, Call):
                result.place = scope.file.place(node)
            return result
        return self._holds(node, left, scope, None)

    def _holds(self, node: ast.Compare, left: Term, scope: Bindings, wish: bool | None) -> bool:
        for operator, each in zip(node.ops, node.comparators):
            right, negated = self.evaluate(each, scope), isinstance(operator, _NEGATIONS)
            if self._relates(operator, left, right, None if wish is None else wish != negated) == negated:
                return False
            left = right
        return True

    def _relates(self, operator: ast.cmpop, left: Term, right: Term, wish: bool | None) -> bool:
        """Whether ``left`` is, is in, or is ordered before or after ``right``."""
        if isinstance(operator, ast.In | ast.NotIn):
            if isinstance(right, list | tuple | set | dict):
                return any(self._relates(ast.Eq(), left, each, wish) for each in list(right))
            if isinstance(left, str) and isinstance(right, str):
                return left in right
            return self.path.truth(Unknown(f"{describe(left)} in {describe(right)}"), wish)
        if not isinstance(operator, ast.Eq | ast.NotEq | ast.Is | ast.IsNot):
            return self.path.truth(operate(type(operator), left, right), wish)
        if left is right or not (is_open(left) or is_open(right)):
            return bool(left == right)
        if right is None:  # what is given is the way that leans to true
            return not self.path.truth(left, None if wish is None else not wish)
        equal = self.path.truth(Unknown(f"{describe(left)} == {describe(right)}"), wish)
        if equal and isinstance(left, Unknown) and is_plain(right):
            self.path.values[left.name] = right
        return equal

    def test(self, node: ast.expr, scope: Bindings, wish: bool | None = None) -> bool:
        """The truth of a condition. Where it is open, ``wish`` is granted."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return not self.test(node.operand, scope, None if wish is None else not wish)
        if isinstance(node, ast.BoolOp):
            return (any if isinstance(node.op, ast.Or) else all)(self.test(each, scope, wish) for each in node.values)
        if isinstance(node, ast.Compare):
            return self._holds(node, self.evaluate(node.left, scope), scope, wish)
        return self.path.truth(self.evaluate(node, scope), wish)

    def branch(self, node: ast.If | ast.IfExp, scope: Bindings, need: bool | None, wish: bool | None = None) -> bool:
        """Which way to go. A setting that stands against ``need`` is changed, as a user would change it.

        A caller's literal is no setting: its other arguments are meant for the way that it chooses.
        """
        taken = self.test(node.test, scope, wish if need is None else need)
        if need is not None and taken != need:
            if any(isinstance(each, ast.Name) and each.id in scope.fixed for each in ast.walk(node.test)):
                return taken
            self._assume(node.test, need, scope)
        return taken if need is None else need

    def _assume(self, node: ast.expr, truth: bool, scope: Bindings) -> None:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            self._assume(node.operand, not truth, scope)
        elif isinstance(node, ast.BoolOp):
            deciding = node.values if truth == isinstance(node.op, ast.And) else node.values[:1]
            for each in deciding:
                if self.test(each, scope, truth) != truth:
                    self._assume(each, truth, scope)
        elif isinstance(node, ast.Compare):
            operator, value = node.ops[0], self.evaluate(node.comparators[0], scope)
            affirmed = truth != isinstance(operator, _NEGATIONS)
            if affirmed and isinstance(operator, ast.In | ast.NotIn) and isinstance(value, list | tuple) and value:
                self.assign(node.left, value[0], scope)
            elif affirmed and isinstance(operator, ast.Eq | ast.NotEq | ast.Is | ast.IsNot):
                self.assign(node.left, value, scope)
            else:
                self.assign(node.left, Unknown(ast.unparse(node.left)), scope)
                self.test(node, scope, truth)
        elif isinstance(self.evaluate(node, scope), bool) or not truth:
            self.assign(node, truth, scope)
        else:
            self.assign(node, Unknown(ast.unparse(node)), scope)
            self.test(node, scope, truth)

    def _ifexp(self, node: ast.IfExp, scope: Bindings) -> Term:
        holding = [self.path.holds_goal([side], scope.file) for side in (node.body, node.orelse)]
        taken = self.branch(node, scope, holding[0] if any(holding) else None)
        with self.doubting(node.test, scope) as is_doubted:
            value = self.evaluate(node.body if taken else node.orelse, scope)
        return Unknown(describe(value)) if is_doubted and flows(value) else value

    @contextmanager
    def doubting(self, condition: ast.expr, scope: Bindings) -> Iterator[bool]:
        """Surround a branch. If a batch decides its condition, the way taken is a guess and nothing is recorded."""
        names = [node.id for node in ast.walk(condition) if isinstance(node, ast.Name)] if self.loaders else []
        is_doubted = any(flows(each.names.get(name)) for each in scope.chain() for name in names)
        # Whether a batch is a list is no guess.
        is_doubted &= not (last_name(condition) == "isinstance" and isinstance(self.evaluate(condition, scope), bool))
        self.doubts += is_doubted
        try:
            yield is_doubted
        finally:
            self.doubts -= is_doubted

    def _joinedstr(self, node: ast.JoinedStr, scope: Bindings) -> Term:
        parts = [self.evaluate(each, scope) for each in node.values]
        text = "".join(part if isinstance(part, str) else describe(part) for part in parts)
        return text if is_plain(parts) else Unknown(text)

    def _formattedvalue(self, node: ast.FormattedValue, scope: Bindings) -> Term:
        value = self.evaluate(node.value, scope)
        plain = is_plain(value) and not node.format_spec and node.conversion == -1
        return str(value) if plain else Unknown(describe(value))

    def _lambda(self, node: ast.Lambda, scope: Bindings) -> Term:
        self.defined[node] = Function(node, scope)
        return self.defined[node]

    def _yield(self, node: ast.Yield | ast.YieldFrom, scope: Bindings) -> None:
        value = node.value and self.evaluate(node.value, scope)
        scope.yielded += self.items(value) if isinstance(node, ast.YieldFrom) else [value]

    _yieldfrom = _yield

    def _namedexpr(self, node: ast.NamedExpr, scope: Bindings) -> Term:
        value = self.evaluate(node.value, scope)
        self.assign(node.target, value, scope)
        return value

    def _listcomp(self, node: ast.ListComp, scope: Bindings) -> Term:
        return [self.evaluate(node.elt, inner) for inner in self._rounds(node.generators, scope)]

    _setcomp = _generatorexp = _listcomp

    def _dictcomp(self, node: ast.DictComp, scope: Bindings) -> Term:
        rounds = self._rounds(node.generators, scope)
        pairs = [(self.evaluate(node.key, inner), self.evaluate(node.value, inner)) for inner in rounds]
        keys = [key for key, _ in pairs]
        return dict(pairs) if is_plain(keys) and all(key.__hash__ for key in keys) else Unknown("a dict")

    def _rounds(self, generators: Sequence[ast.comprehension], scope: Bindings) -> Iterator[Bindings]:
        if not generators:
            yield scope
            return
        for item in self.items(self.evaluate(generators[0].iter, scope)):
            inner = Bindings(scope.file, scope, function=scope.function)
            self.assign(generators[0].target, item, inner)
            if all(self.test(condition, inner, True) for condition in generators[0].ifs):
                yield from self._rounds(generators[1:], inner)

    def items(self, term: Term) -> list[Term]:
        """What a loop goes through. One unknown item stands for any number of them."""
        if isinstance(term, list | tuple | dict | set | range | str) and len(term) <= MOST_ROUNDS:
            return sorted(term, key=repr) if isinstance(term, set) else list(term)
        return [one_of(term) or Unknown(f"*{describe(term)}")]

    def assign(self, target: ast.AST, value: Term, scope: Bindings) -> None:
        if isinstance(target, ast.Name):
            scope.shared.get(target.id, scope).names[target.id] = _named(value, target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            for each, item in zip(target.elts, _unpacked(value, target.elts)):
                self.assign(each.value if isinstance(each, ast.Starred) else each, item, scope)
        elif isinstance(target, ast.Attribute | ast.Subscript):
            owner = self.evaluate(target.value, scope)
            key = target.attr if isinstance(target, ast.Attribute) else self.evaluate(target.slice, scope)
            self.store(owner, key, _named(value, key) if isinstance(key, str) else value)

    def store(self, owner: Term, key: Term, value: Term) -> None:
        if isinstance(owner, Unknown) and isinstance(key, str):
            self.path.values[f"{owner.name}.{key}"] = value
        elif isinstance(owner, Call) and key == "transforms" and owner.kind == "Compose":
            owner.args[:1] = [value]
            owner.kwargs.pop(key, None)
        elif isinstance(owner, Call) and key == "transform":
            owner.kwargs[key] = value
        elif isinstance(root := root_of(owner), Call):
            root.edited = True
            if root is owner and not isinstance(key, list | tuple | dict | set | slice):
                root.items[key] = value
        elif isinstance(owner, Instance) or not isinstance(owner, OPAQUE):
            if isinstance(owner, Instance) and owner.call and owner.is_made:
                owner.call.edited = True
            with suppress(TypeError, LookupError, ValueError):
                (owner.attributes if isinstance(owner, Instance) else owner)[key] = value


def _named(value: Term, name: str) -> Term:
    call = value.call if isinstance(value, Instance) else value
    if isinstance(call, Call) and name not in call.names:
        call.names.append(name)
    return value


def _unpacked(value: Term, targets: Sequence[ast.expr]) -> Sequence[Term]:
    if isinstance(value, list | tuple):
        star = next((index for index, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
        if star is None and len(value) == len(targets):
            return value
        if star is not None and len(value) >= len(targets) - 1:
            end = len(value) - len(targets) + star + 1
            return [*value[:star], list(value[star:end]), *value[end:]]
    if isinstance(value, Call | Member | Imported):
        return [operate(ast.Subscript, value, index) for index in range(len(targets))]
    return [Unknown(f"{describe(value)}[{index}]") for index in range(len(targets))]
