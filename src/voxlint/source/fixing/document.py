"""A file that is being edited, and the calls in it. Edits replace spans of its text, so all else stays as it is."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from voxlint.model.edits import Rewrite

COMPUTED = object()  # the value of what is no literal


class NoEdit(Exception):
    """There is no safe edit. The text says why."""


class Span(NamedTuple):
    start: int
    end: int


class Node(NamedTuple):
    """A value as it is written."""

    span: Span
    value: object = COMPUTED
    items: Sequence[Node] | None = None  # of a list or tuple


class Argument(NamedTuple):
    span: Span  # with its name, if that is written
    node: Node


class Call(NamedTuple):
    """A call in Python, or an entry with a ``_target_`` in a config."""

    anchor: int  # where its name ends, by which it is found again after an edit
    name: str
    span: Span
    parts: Sequence[Span]  # all that stands between its brackets
    named: Mapping[str, Argument]
    positional: Sequence[Argument] = ()
    scope: object = None  # calls that share it can use each other's variables
    id: str = ""  # in a config


class Document(ABC):
    """A file's content, and its code as one ``text`` whose lines end in ``\\n``."""

    text: str
    calls: list[Call]
    separator: str  # between an argument's name and its value

    def __init__(self, path: Path, content: bytes) -> None:
        self.path, self.original, self.content = path, content, content
        self._splices: list[tuple[Span, int]] = []
        self._parse()

    @abstractmethod
    def _parse(self) -> None:
        """Set ``text`` and ``calls`` from ``content``."""

    @abstractmethod
    def _spliced(self, span: Span, new: str) -> bytes:
        """The content with a span of ``text`` replaced."""

    @abstractmethod
    def code(self, value: object) -> str:
        """A plain value as this file would write it."""

    @abstractmethod
    def sequence(self, items: Sequence[str]) -> str: ...

    @abstractmethod
    def new_step(self, name: str, arguments: Mapping[str, str], like: Call) -> str:
        """The code for one of MONAI's transforms, in the style of another call. This may add an import."""

    @abstractmethod
    def put(self, step: str, beside: Call, after: bool) -> int:
        """Put a step into the list that holds another, and give its offset."""

    @abstractmethod
    def rename(self, call: Call, rewrite: Rewrite) -> None:
        """Call one of MONAI's transforms in place of a removed one."""

    @abstractmethod
    def move(self, line: int, name: str, home: str) -> None:
        """Take a name on a line from another module. Without a ``home``, drop its import if that is idle."""

    def argument_name(self, name: str) -> str:
        return name

    def line_of(self, location: str) -> int:
        """The line of ``text`` that a location names."""
        return int(re.findall(r":(\d+)(?: \(.*\))?$", location)[0])

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def line_span(self, line: int) -> Span:
        """A line without its indentation."""
        lines = self.text.split("\n")
        start, text = sum(len(each) + 1 for each in lines[: line - 1]), "".join(lines[line - 1 : line])
        return Span(start + len(text) - len(text.lstrip()), start + len(text))

    def source(self, span: Span) -> str:
        return self.text[span.start : span.end]

    def splice(self, span: Span, new: str) -> None:
        self.content = self._spliced(span, new)
        self._splices.append((span, len(new)))
        self._parse()

    @property
    def version(self) -> int:
        return len(self._splices)

    def moved(self, offset: int, since: int = 0) -> int:
        """Where an offset of an earlier ``version`` is now."""
        for (start, end), length in self._splices[since:]:
            if offset >= end:
                offset += length - (end - start)
        return offset

    def call_at(self, anchor: int) -> Call:
        for call in self.calls:
            if call.anchor == anchor:
                return call
        raise NoEdit("the edited code would not parse")

    def insert(self, parts: Sequence[Span], index: int, new: str, after: bool) -> int:
        """Put an item beside ``parts[index]`` of a list with commas, on its own line if that has one.

        Gives the item's offset.
        """
        start, end = parts[index]
        indent, rest = self.before(start), self._rest(end)
        is_alone = not indent.strip() and rest is not None
        if not after:
            self.splice(Span(start, start), new + (f",\n{indent}" if is_alone else ", "))
            return start
        if rest is None or not is_alone:
            self.splice(Span(end, end), f", {new}")
            return end + 2
        comma = "," if rest["comma"] else ""
        lead = f"{'' if comma else ','}{rest[0]}\n{indent}"
        self.splice(Span(end, rest.end()), lead + new + comma)
        return end + len(lead)

    def delete(self, parts: Sequence[Span], index: int) -> None:
        """Take an item out of a list with commas. Comments stay."""
        start, end = parts[index]
        indent, rest = self.before(start), self._rest(end)
        comma = re.compile(r"[ \t]*,[ \t]*")
        following = comma.match(self.text, end)
        if not indent.strip() and rest is not None:
            span = Span(start, rest.start("comment")) if rest["comment"] else Span(start - len(indent) - 1, rest.end())
        elif index and "\n" not in self.text[parts[index - 1].end : start]:
            self.splice(Span(parts[index - 1].end, end), "")
            return
        else:
            span = Span(start, following.end() if following else end)
        self.splice(span, "")
        if index and not following and (earlier := re.compile(r"[ \t]*,").match(self.text, parts[index - 1].end)):
            self.splice(Span(*earlier.span()), "")

    def before(self, offset: int) -> str:
        """What precedes an offset on its line."""
        return self.text[self.text.rfind("\n", 0, offset) + 1 : offset]

    def _rest(self, offset: int) -> re.Match[str] | None:
        """The rest of a line, if it holds no more than a comma and a comment."""
        return re.compile(r"(?P<comma>[ \t]*,)?[ \t]*(?P<comment>#.*)?$", re.MULTILINE).match(self.text, offset)


def with_newlines(raw: str, span: Span, new: str) -> str:
    """A text with a span replaced. The span counts each line end as one character, and ``new`` gets the text's own."""
    start, end = span
    for match in re.finditer("\r\n", raw):
        start, end = start + (match.start() < start), end + (match.start() < end)
    ends = re.findall(r"\r\n?|\n", raw[start:]) or re.findall(r"\r\n?|\n", raw) or ["\n"]
    return raw[:start] + new.replace("\n", ends[0]) + raw[end:]


def is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return is_plain(list(value.items()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (str, int, float, bool)
