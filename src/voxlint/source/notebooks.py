"""The code cells of a notebook, as plain Python."""

from __future__ import annotations

import ast
import json
import re
from typing import NamedTuple

_PYTHON_CELL_MAGICS = ("time", "timeit", "capture", "prun")
# A shell escape, a line magic or a request for help, perhaps assigned to a name.
_COMMANDS = "pip|conda|cd|ls|cat|cp|mv|rm|mkdir|run|env|load_ext|matplotlib"  # which IPython takes without a sign
_MAGIC = re.compile(rf"(\s*)(?:[\w, ]+=\s*)?[%!?]|(\s*)(?:[\w.]+\?+\s*$|(?:{_COMMANDS}) )")


class NotebookCell(NamedTuple):
    number: int  # among all cells, from 1
    first_line: int
    text: str  # ends with a line break
    json_line: int  # of its "source" in the file
    line_by_line: bool  # the file has one line for each of its lines

    def parse(self) -> list[ast.stmt]:
        """Its statements, with ``pass`` for each magic."""
        lines = self.text.split("\n")
        while True:
            try:
                code = "\n" * (self.first_line - 1) + "\n".join(lines)
                return ast.parse(code).body
            except SyntaxError as error:
                if not _mend(lines, (error.lineno or 0) - self.first_line):
                    raise


def _mend(lines: list[str], at: int) -> bool:
    """Replace one magic by Python; false if there is none.

    Only lines that Python rejects are taken for magics, since a continued expression may start with ``%`` too.
    """
    magics = [index for index, line in enumerate(lines) if _MAGIC.match(line)]
    if not magics:
        return False
    at = at if at in magics else magics[0]
    indent = lines[at][: len(lines[at]) - len(lines[at].lstrip())]
    if timed := re.match(r"\s*%time\s+(.*)", lines[at]):
        lines[at] = indent + timed[1]
        return True
    last = at
    while lines[last].rstrip().endswith("\\") and last + 1 < len(lines):
        last += 1
    lines[at : last + 1] = [f"{indent}pass", *[""] * (last - at)]
    return True


def code_cells(document: str) -> list[NotebookCell]:
    """A notebook's cells of Python, if that is its language. Raises ``ValueError`` for what is no notebook."""
    notebook = json.loads(document)
    starts, line, position = [], 1, 0
    for match in re.finditer(r'\n[ \t]*"source": (\[\r?\n)?', document):
        line += document.count("\n", position, match.start() + 1)
        position = match.start() + 1
        starts.append((line, bool(match[1])))
    cells, first_line = [], 1
    try:
        if notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python").lower()[:6] != "python":
            return []
        for number, cell in enumerate(notebook["cells"], 1):
            text = "".join(cell["source"]).replace("\r\n", "\n").replace("\r", "\n") + "\n"
            magic = re.match(r"\s*%%(\w+)", text)
            if cell["cell_type"] == "code" and (not magic or magic[1] in _PYTHON_CELL_MAGICS):
                start = starts[number - 1] if len(starts) == len(notebook["cells"]) else (1, False)
                cells.append(NotebookCell(number, first_line, text, *start))
                first_line += text.count("\n")
    except (KeyError, TypeError, AttributeError):
        raise ValueError("it is not a notebook of format 4") from None
    return cells
