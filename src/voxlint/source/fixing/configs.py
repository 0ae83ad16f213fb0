"""The configs of bundles and of Hydra, in JSON or YAML, as documents."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import inf

import yaml

from voxlint.model.edits import Rewrite
from voxlint.source.fixing.document import COMPUTED, Argument, Call, Document, Node, NoEdit, Span, with_newlines

_HOME = "monai.transforms."


class ConfigDocument(Document):
    """JSON is read as YAML, which keeps positions and forbids tabs."""

    separator = ": "

    def _parse(self) -> None:
        self._is_json = self.path.suffix.lower() == ".json"
        self._raw = self.content.decode("utf-8-sig", errors="surrogateescape")
        self.text, self.calls = re.sub(r"\r\n?", "\n", self._raw), []
        self._lists: list[list[Span]] = []
        self._blocks: set[int] = set()  # the starts of the items and entries that stand in no brackets
        self._read: dict[int, Node] = {}
        with suppress(yaml.YAMLError, RecursionError):
            self._node(yaml.compose(self.text.replace("\t", " "), yaml.SafeLoader), 0, "")
        self.calls.sort(key=lambda call: call.anchor)

    def _node(self, node: yaml.Node | None, offset: int, config_id: str) -> Node:
        """A value that is written after ``offset``. An alias gives the node of its anchor once more."""
        if node is None:
            return Node(Span(offset, offset))
        if id(node) in self._read:
            alias = re.compile(r"(?:#.*|[^*])*?(\*[^\s,\]}]+)").match(self.text, offset)
            return Node(Span(*alias.span(1)) if alias else Span(offset, offset))
        start, end = node.start_mark.index, node.end_mark.index
        self._read[id(node)] = Node(Span(start, end))
        if isinstance(node, yaml.ScalarNode):
            text = self.text[start:end].rstrip()
            is_reference = node.value.startswith(("$", "@", "%")) or text.startswith(("&", "!"))
            value = yaml.SafeLoader("").construct_object(node) if not is_reference else COMPUTED
            return Node(Span(start, start + len(text)), value)
        parts, items, named, offset = [], [], {}, start
        for position, child in enumerate(node.value):
            key, child = child if isinstance(node, yaml.MappingNode) else (None, child)
            name = str(key.value) if key else str(position)
            item = self._node(child, key.end_mark.index if key else offset, f"{config_id}#{name}")
            items.append(item)
            parts.append(Span(key.start_mark.index, item.span.end) if key else item.span)
            named[name], offset = Argument(parts[-1], item), item.span.end
        if not getattr(node, "flow_style", True):
            self._blocks.update(part.start - isinstance(node, yaml.SequenceNode) for part in parts)
            end = parts[-1].end
        if isinstance(node, yaml.SequenceNode):
            self._lists.append(parts)
            return Node(Span(start, end), items=items)
        if (target := named.pop("_target_", None)) and isinstance(target.node.value, str):
            name = target.node.value.rpartition(".")[2]
            self.calls.append(Call(target.node.span.start, name, Span(start, end), parts, named, id=config_id))
        values = {name: each.node.value for name, each in named.items()}
        return Node(Span(start, end), COMPUTED if target or COMPUTED in values.values() else values)

    def _spliced(self, span: Span, new: str) -> bytes:
        mark = b"\xef\xbb\xbf" if self.content.startswith(b"\xef\xbb\xbf") else b""
        return mark + with_newlines(self._raw, span, new).encode(errors="surrogateescape")

    def code(self, value: object) -> str:
        text = json.dumps(value, ensure_ascii=False)
        if self._is_json:
            return text
        return yaml.safe_dump([json.loads(text)], default_flow_style=True, width=inf, sort_keys=False)[1:-2]

    def argument_name(self, name: str) -> str:
        return self.code(name)

    def sequence(self, items: Sequence[str]) -> str:
        needs_quotes = re.compile(r"(?![\"'\[{]).*[,\[\]{}]")  # as ${size} does between brackets
        return f"[{', '.join(json.dumps(each) if needs_quotes.match(each) else each for each in items)}]"

    def _dash(self, start: int) -> int | None:
        """The offset of the dash before an item of a list without brackets."""
        return self.text.rfind("-", 0, start) if start - 1 in self._blocks else None

    def insert(self, parts: Sequence[Span], index: int, new: str, after: bool) -> int:
        start, end = parts[index]
        dash = self._dash(start) if any(parts == each for each in self._lists) else None
        if dash is None and (start not in self._blocks or any(parts == each for each in self._lists)):
            return super().insert(parts, index, new, after)
        first, lead = (
            (start, "") if dash is None else (dash, "-".ljust(len(self.before(start)) - len(self.before(dash))))
        )
        indent = " " * len(self.before(first))
        at = self.line_span(self.line_at(end)).end if after else first
        self.splice(Span(at, at), f"\n{indent}{lead}{new}" if after else f"{lead}{new}\n{indent}")
        return at + len(lead) + (len(indent) + 1 if after else 0)

    def delete(self, parts: Sequence[Span], index: int) -> None:
        start, end = parts[index]
        dash = self._dash(start) if any(parts == each for each in self._lists) else None
        if dash is not None:
            super().delete([Span(dash, end)], 0)
        elif start in self._blocks and self.before(start).strip():  # the first entry, which follows a dash
            self.splice(Span(start, parts[index + 1].start), "")
        else:
            super().delete(parts, index)

    def new_step(self, name: str, arguments: Mapping[str, str], like: Call) -> str:
        entries = {"_target_": self.code(self._prefix(like) + name), **arguments}
        lines = [f"{self.code(each)}: {text}" for each, text in entries.items()]
        first = like.parts[0].start
        if first in self._blocks:
            return f"\n{' ' * len(self.before(first))}".join(lines)
        if self.before(first).strip():
            return "{" + ", ".join(lines) + "}"
        inner, outer = self.before(first), self.before(like.span.end - 1)
        return "{\n" + ",\n".join(inner + line for line in lines) + f"\n{'' if outer.strip() else outer}}}"

    def _prefix(self, like: Call) -> str:
        """A bundle finds MONAI's classes by their bare names."""
        return _HOME if re.compile(r"[\"']?\w+\.").match(self.text, like.anchor) else ""

    def put(self, step: str, beside: Call, after: bool) -> int:
        for parts in self._lists:
            if beside.span in parts:
                return self.insert(parts, parts.index(beside.span), step, after)
        raise NoEdit("the step beside the new one is not written in a list")

    def rename(self, call: Call, rewrite: Rewrite) -> None:
        target = re.compile(r"[\w.]+").search(self.text, call.anchor)
        assert target is not None
        self.splice(Span(*target.span()), self._prefix(call) + rewrite.new_name)

    def move(self, line: int, name: str, home: str) -> None:
        calls = (call for call in self.calls if line in (self.line_at(call.span.start), self.line_at(call.anchor)))
        call = next((call for call in calls if call.name == name), None)
        if not (home and call and (target := re.compile(r"[\w.]+").search(self.text, call.anchor))):
            raise NoEdit(f"nothing is sure to take the place of {name}")
        self.splice(Span(*target.span()), f"{home}.{name}")
