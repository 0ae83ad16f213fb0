"""The pipelines that no checked file uses, told from the names that the files read."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from voxlint.source.files import SourceFile
from voxlint.source.reading.project import Project


def unused_pipelines(project: Project) -> Iterator[str]:
    """The location of each ``Compose`` whose variable is never read, or whose function is never named."""
    for file, sites in project.sites.items():
        read, variables = set[str](), dict[ast.AST, str]()
        for node in ast.walk(file.tree):
            if isinstance(node, ast.Name) and isinstance(getattr(node, "ctx", None), ast.Load):
                read.add(node.id)
            elif isinstance(node, ast.Assign) and [type(each) for each in node.targets] == [ast.Name]:
                variables[node.value] = ast.unparse(node.targets[0])
        for site in (site for site in sites if site.composes):
            outermost = site.within[0] if site.within else None
            names = [variables.get(site.node)]
            if isinstance(outermost, ast.FunctionDef) and not outermost.decorator_list:
                names.append(outermost.name)
            if any(name and name not in read and not _is_imported(name, file, project) for name in names):
                yield file.location(site.node.lineno)


def _is_imported(name: str, file: SourceFile, project: Project) -> bool:
    module = file.path.parent.name if file.path.stem == "__init__" else file.path.stem
    others = (other.text for other in project.files if other is not file and module in other.text)
    return any(re.search(rf"\b{name}\b", text) for text in others)
