"""Changes to a pipeline. A finding's printed fix and ``Report.repaired`` both come from these."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from voxlint.model.spelling import KEYED, Spelling
from voxlint.model.wording import listed, quoted, verb

Keys = tuple[Hashable, ...]
Arguments = tuple[tuple[str, object], ...]  # by name; a tuple has one entry for each key


class Change(NamedTuple):
    """A change to one step's keys and arguments. New keys come last."""

    step: int
    arguments: Arguments = ()
    added: Keys = ()
    dropped: Keys = ()

    def __str__(self) -> str:
        return worded([self])


class Insert(NamedTuple):
    """A new step, one of MONAI's dictionary transforms, beside an old one."""

    step: int
    after: bool
    name: str
    keys: Keys
    positional: tuple[object, ...] = ()
    arguments: Arguments = ()

    def __str__(self) -> str:
        return self.worded(KEYED)

    def worded(self, spelling: Spelling) -> str:
        if any(isinstance(argument, str) for argument in self.positional):  # another key, which no array form takes
            spelling = KEYED
        keys = self.keys[0] if len(self.keys) == 1 else list(self.keys)
        given = filter(None, [*map(_code, self.positional), _assigned(self.arguments)])
        call = spelling.call(self.name.removesuffix("d"), keys, *given)
        return f"put {call} {'after' if self.after else 'before'} step {self.step}"


class Twin(NamedTuple):
    """A copy of a step that is not random, for labels, which it pads with 0."""

    step: int
    after: bool
    keys: Keys
    without: str  # the argument that sets another value
    arguments: Arguments = ()

    def __str__(self) -> str:
        given = _assigned((("keys", list(self.keys)), *self.arguments))
        where = "after" if self.after else "before"
        return f"put a copy of step {self.step} {where} it, with {given} and without its argument {self.without}"


class CopyAffine(NamedTuple):
    """A new step that gives ``key`` the affine of ``source``."""

    step: int
    key: Hashable
    source: Hashable
    optional: bool = False  # some cases lack the key

    def __str__(self) -> str:
        update = f"d[{self.key!r}].meta.update(affine=d[{self.source!r}].affine.clone())"
        update = f"({self.key!r} in d and {update})" if self.optional else update
        return f"put lambda d: {update} or d after step {self.step}"


class Override(NamedTuple):
    """How the containers around a step resample a key lazily."""

    step: int
    key: Hashable
    options: Arguments
    adds: bool = False  # to overrides that there are

    def __str__(self) -> str:
        return worded([self])


Edit = Change | Insert | Twin | CopyAffine | Override


class Rewrite(NamedTuple):
    """A change to the call or the import at a finding's place, which only its source can take."""

    name: str  # of the class that is called
    new_name: str = ""  # one of MONAI's transforms
    arguments: Arguments = ()  # that are set
    defaults: Arguments = ()  # that are set unless the call has them
    renamed: tuple[tuple[str, str], ...] = ()
    removed: tuple[str, ...] = ()  # before any is renamed
    home: str | None = None  # in place of all that, the module to take the name from; empty to drop its import


def worded(edits: Sequence[Edit], spelling: Spelling = KEYED) -> str:
    """The edits as instructions. Steps keep the numbers that they had before any edit."""
    changes = [edit for edit in edits if isinstance(edit, Change)]
    clauses = [
        *_by_steps((f"add {quoted(edit.added)} to <>", edit.step) for edit in changes if edit.added),
        *_by_steps((f"take {quoted(edit.dropped)} out of <>", edit.step) for edit in changes if edit.dropped),
    ]
    if len(changes) == 1 and clauses and changes[0].arguments:
        clauses[-1] += f", and set {_assigned(changes[0].arguments)}"
    else:
        clauses += _by_steps(
            (f"in <>, set {_assigned(edit.arguments)}", edit.step) for edit in changes if edit.arguments
        )
    for edit in edits:
        if isinstance(edit, Insert):
            clauses.append(edit.worded(spelling))
        elif isinstance(edit, Twin | CopyAffine):
            clauses.append(str(edit))
    if overrides := [edit for edit in edits if isinstance(edit, Override)]:
        clauses.append(_overriding(overrides, spelling))
    return "; ".join(clauses)


def _overriding(overrides: Sequence[Override], spelling: Spelling) -> str:
    by_key = {edit.key: dict(edit.options) for edit in overrides}
    entries = by_key if spelling.keyed else dict(overrides[0].options)
    if any(edit.adds for edit in overrides):
        return f"merge {entries} into the Compose's overrides"
    return f"give the Compose overrides={entries}"


def _by_steps(clauses: Iterable[tuple[str, int]]) -> list[str]:
    steps: dict[str, list[int]] = {}
    for clause, step in clauses:
        steps.setdefault(clause, []).append(step)
    return [text.replace("<>", f"{verb(each, 'step', 'steps')} {listed(each)}") for text, each in steps.items()]


def _assigned(arguments: Arguments) -> str:
    return ", ".join(f"{name}={_code(value)}" for name, value in arguments)


def _code(value: object) -> str:
    if isinstance(value, tuple):
        items = ", ".join(map(_code, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, type):
        return f"np.{value.__name__}" if value.__module__ == "numpy" else value.__name__
    return repr(value)
