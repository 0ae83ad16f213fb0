"""Python files and notebooks as documents."""

from __future__ import annotations

import ast
import json
import re
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import accumulate

from voxlint.model.edits import Rewrite
from voxlint.runtime.drafts import drafted
from voxlint.source.files import SourceFile
from voxlint.source.fixing.document import COMPUTED, Argument, Call, Document, Node, NoEdit, Span, with_newlines
from voxlint.source.reading.terms import last_name

_HOME = "monai.transforms"
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_Placed = ast.expr | ast.stmt | ast.keyword | ast.alias


class PythonDocument(Document):
    separator = "="

    def _parse(self) -> None:
        with drafted({self.path: self.content}):
            self._file = SourceFile(self.path)
        self.text = self._file.text
        self._lines = self.text.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        self._parents = {child: node for node in ast.walk(self._file.tree) for child in ast.iter_child_nodes(node)}
        # The columns of a line with a magic are not those that were parsed.
        calls = (node for node in self._parents if isinstance(node, ast.Call) and last_name(node))
        self._nodes = {self._span(n.func).end: n for n in calls if self._lines[n.lineno - 1].lstrip()[:1] != "%"}
        self.calls = [self._call(node) for _, node in sorted(self._nodes.items())]

    def _span(self, node: _Placed) -> Span:
        def offset(line: int, column: int) -> int:  # columns count bytes
            return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode(errors="ignore"))

        return Span(offset(node.lineno, node.col_offset), offset(node.end_lineno or 0, node.end_col_offset or 0))

    def _call(self, node: ast.Call) -> Call:
        named = {each.arg: Argument(self._span(each), self._node(each.value)) for each in node.keywords if each.arg}
        positional = [Argument(self._span(each), self._node(each)) for each in node.args]
        parts = sorted([*map(self._span, node.args), *map(self._span, node.keywords)])
        scope = self._scope(node)
        name = getattr(scope, "name", "")
        return Call(self._span(node.func).end, last_name(node), self._span(node), parts, named, positional, name)

    def _scope(self, node: ast.AST) -> ast.AST:
        node = self._parents[node]
        while not isinstance(node, ast.Module | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            node = self._parents[node]
        return node

    def _node(self, node: ast.expr) -> Node:
        value, items = COMPUTED, None
        if isinstance(node, ast.List | ast.Tuple) and not any(isinstance(each, ast.Starred) for each in node.elts):
            items = [self._node(each) for each in node.elts]
        elif isinstance(node, ast.Attribute) and last_name(node.value).endswith("Mode"):  # one of MONAI's enums
            value = node.attr.lower().replace("_", "-")
        else:
            with suppress(ValueError, TypeError):
                value = ast.literal_eval(node)
        return Node(self._span(node), value, items)

    def line_of(self, location: str) -> int:
        if place := re.search(r"\(cell (\d+), line (\d+)\)$", location):
            firsts = {cell.number: cell.first_line for cell in self._file.cells}
            return firsts.get(int(place[1]), 1) + int(place[2]) - 1
        return super().line_of(location)

    def _spliced(self, span: Span, new: str) -> bytes:
        encoding = tokenize.detect_encoding(BytesIO(self.content).readline)[0]
        raw = self.content.decode(encoding)
        if cells := [cell for cell in self._file.cells if cell.first_line <= self.line_at(span.start)]:
            first = self._starts[cells[-1].first_line - 1]
            return _in_cell(raw, cells[-1].number, Span(span.start - first, span.end - first), new).encode(encoding)
        return with_newlines(raw, span, new).encode(encoding)

    def code(self, value: object) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.code(key)}: {self.code(each)}" for key, each in value.items()) + "}"
        if isinstance(value, tuple):
            return self.sequence(list(map(self.code, value)))
        is_double = len(re.findall(r'"\w+"', self.text)) >= len(re.findall(r"'\w+'", self.text))
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) and is_double else repr(value)

    def sequence(self, items: Sequence[str]) -> str:
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"

    def delete(self, parts: Sequence[Span], index: int) -> None:
        is_pair = len(parts) == 2 and re.search(r"[=,]\s*\(\s*$|\(\s*\(\s*$", self.text[: parts[0].start])
        if is_pair and re.match(r"\s*\)", self.text[parts[1].end :]):  # a tuple of one needs its comma
            self.splice(Span(parts[1].end, parts[1].end), ",")
            if index == 0 and "\n" not in self.source(Span(parts[0].start, parts[1].start)):
                return self.splice(Span(parts[0].start, parts[1].start), "")
        return super().delete(parts, index)

    def new_step(self, name: str, arguments: Mapping[str, str], like: Call) -> str:
        by_position = "keys" not in like.named
        given = (text if by_position and each == "keys" else f"{each}={text}" for each, text in arguments.items())
        return f"{self._spelt(name, self._nodes[like.anchor])}({', '.join(given)})"

    def put(self, step: str, beside: Call, after: bool) -> int:
        node: ast.AST = self._nodes[beside.anchor]
        parent = self._parents[node]
        if isinstance(parent, ast.Assign):  # the step is held in a variable
            held = ast.unparse(parent.targets[0])
            uses = [each for each in self._parents if isinstance(self._parents[each], ast.List | ast.Tuple)]
            uses = [each for each in uses if isinstance(each, ast.Name | ast.Attribute) and ast.unparse(each) == held]
            if len(uses) != 1 or self._scope(uses[0]) is not self._scope(node):
                raise NoEdit(f"the new step belongs beside {held}, which is not used in just one list")
            node, parent = uses[0], self._parents[uses[0]]
        if isinstance(parent, ast.List | ast.Tuple):
            parts = list(map(self._span, parent.elts))
            return self.insert(parts, parts.index(self._span(node)), step, after)  # type: ignore[arg-type]
        statement = self._parents.get(parent)
        if isinstance(parent, ast.Call) and last_name(parent) == "append" and isinstance(statement, ast.Expr):
            lead = f"{self.source(self._span(parent.func))}("
            return self._put_statement(f"{lead}{step})", statement, after) + len(lead)
        raise NoEdit("the step beside the new one is not written in a list")

    def _put_statement(self, code: str, beside: ast.stmt, after: bool) -> int:
        start, end = self._span(beside)
        if (indent := self.before(start)).strip():
            raise NoEdit("a statement that it needs to follow shares its line")
        at = self.line_span(self.line_at(end)).end if after else start
        self.splice(Span(at, at), f"\n{indent}{code}" if after else f"{code}\n{indent}")
        return at + len(indent) + 1 if after else at

    def rename(self, call: Call, rewrite: Rewrite) -> None:
        version, old = self.version, self._nodes[call.anchor].func
        name, bound = self._spelt(rewrite.new_name, self._nodes[call.anchor]), getattr(old, "id", "")
        self.splice(self._span(self._nodes[self.moved(call.anchor, version)].func), name)
        self._drop_imports(bound)

    def move(self, line: int, name: str, home: str) -> None:
        for node, parent in self._parents.items():
            if isinstance(node, ast.alias) and node.name == name and node.lineno == line:
                assert isinstance(parent, ast.Import | ast.ImportFrom)
                bound = node.asname or name
                if not home and self._uses(bound):
                    raise NoEdit(f"{bound} is used, and nothing is sure to take its place there")
                if not home:
                    return self._drop_imports(bound)
                code = f"from {home} import {self.source(self._span(node))}"
                if len(parent.names) == 1:
                    return self.splice(self._span(parent), code)
                parts, index = list(map(self._span, parent.names)), parent.names.index(node)
                self._put_statement(code, parent, after=True)
                return self.delete(parts, index)
            if home and isinstance(node, ast.Attribute) and node.attr == name and node.lineno == line:
                span = self._span(node)
                if self.source(span).startswith("monai."):
                    return self.splice(span, f"{home}.{name}")
        raise NoEdit(f"{name} is neither imported by name nor written in full there")

    def _uses(self, name: str) -> bool:
        """Whether code uses a name, or may through a string such as those of ``__all__``."""
        return any(name in (getattr(node, "id", None), getattr(node, "value", None)) for node in self._parents)

    def _drop_imports(self, name: str) -> None:
        """Remove the imports of a name from MONAI, if no code uses it."""
        while not self._uses(name) and (found := next(self._binding(name), None)):
            statement, alias = found
            if len(statement.names) > 1:
                self.delete(list(map(self._span, statement.names)), statement.names.index(alias))
                continue
            start, end = self._span(statement)
            block = getattr(self._parents[statement], "body", ())
            has_line = not self.before(start).strip() and self.text[end : end + 1] in ("\n", "")
            if has_line and len(block) > 1 and statement in block:
                ends_cell = self._file.cells and end + 1 in (self._starts[c.first_line - 1] for c in self._file.cells)
                self.splice(Span(start - len(self.before(start)), end + (not ends_cell)), "")
            else:
                self.splice(Span(start, end), "pass")

    def _binding(self, name: str) -> Iterator[tuple[ast.Import | ast.ImportFrom, ast.alias]]:
        """The imports of a name from MONAI, in their order."""
        statements = [node for node in self._parents if isinstance(node, ast.Import | ast.ImportFrom)]
        for statement in sorted(statements, key=lambda node: node.lineno):
            for alias in statement.names:
                bound = alias.asname or alias.name.partition(".")[0]
                if bound == name and _origin(statement, alias).partition(".")[0] == "monai":
                    yield statement, alias

    def _spelt(self, name: str, like: ast.Call) -> str:
        """How to name one of MONAI's transforms beside another call. If need be, it is imported."""
        around = (self._file.tree, self._scope(like))

        def seen(bound: str) -> list[tuple[ast.Import | ast.ImportFrom, ast.alias]]:
            """The imports that are sure to have run."""
            return [
                (statement, alias)
                for statement, alias in self._binding(bound)
                if statement.lineno <= like.lineno and self._scope(statement) in around
                if (parent := self._parents[statement]) in around or like in ast.walk(parent)
            ]

        root, *rest = ast.unparse(like.func).split(".")
        own = seen(root)
        for statement, alias in own if rest else ():
            start = _origin(statement, alias) if alias.asname or isinstance(statement, ast.ImportFrom) else root
            if ".".join([start, *rest[:-1]]) == _HOME:
                return ".".join([root, *rest[:-1], name])
        if seen(name) or any(_origin(*each) == f"{_HOME}.*" for each in seen("*")):
            return name
        names = {getattr(node, field, "") for node in self._parents for field in ("id", "name", "asname")}
        if name in names and not any(self._binding(name)):
            raise NoEdit(f"the file has another {name}")
        if not (imports := own or seen("Compose") or seen("monai")):
            raise NoEdit(f"no import from MONAI is seen that {name} could join")
        statement = imports[-1][0]
        if isinstance(statement, ast.ImportFrom) and statement.module == _HOME:
            listed = [alias.name for alias in statement.names]
            later = [at for at, each in enumerate(listed) if each > name and listed == sorted(listed)]
            self.insert(list(map(self._span, statement.names)), later[0] if later else -1, name, after=not later)
        else:
            self._put_statement(f"from {_HOME} import {name}", statement, after=True)
        return name


def _origin(statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    return f"{statement.module}.{alias.name}" if isinstance(statement, ast.ImportFrom) else alias.name


def _in_cell(notebook: str, number: int, span: Span, new: str) -> str:
    """A notebook's JSON with a span of one cell's source replaced. Only the lines that change are written anew."""
    start = _source_offsets(notebook)[number - 1]
    source, end = json.JSONDecoder().raw_decode(notebook, start)
    text, is_ascii = with_newlines("".join(source), span, new), notebook.isascii()
    if isinstance(source, str):
        return notebook[:start] + json.dumps(text, ensure_ascii=is_ascii) + notebook[end:]
    written = list(re.compile(_STRING).finditer(notebook, start, end))
    known = {json.loads(line[0]): line[0] for line in written}
    lines = [known.get(line) or json.dumps(line, ensure_ascii=is_ascii) for line in re.findall(r".*\n|.+", text)]
    first, last = written[0].start(), written[-1].end()
    between = notebook[written[0].end() : written[1].start()] if written[1:] else f",{notebook[start + 1 : first]}"
    return notebook[:first] + between.join(lines) + notebook[last:]


def _source_offsets(notebook: str) -> list[int]:
    """Where the source of each cell starts."""
    offsets, keys = [], [""]
    for token in re.finditer(rf"({_STRING})(\s*:\s*)?|[\[\]{{}}]", notebook):
        if token[2]:
            keys[-1] = token[1]
            if keys[1:] == ['"cells"', "", '"source"']:
                offsets.append(token.end())
        elif token[0] in "[{":
            keys.append("")
        elif token[0] in "]}":
            keys.pop()
    return offsets
