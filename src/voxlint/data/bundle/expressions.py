"""Evaluates a config's ``$`` expressions, importing only what each one names."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from voxlint.data.bundle.config import REFERENCE
from voxlint.runtime.errors import SideEffect, call_out

_DEFAULT_IMPORTS = ("import monai", "import torch", "import numpy", "import numpy as np")
_REFUSED_MODULES = {
    "unpickles a file": ("pickle", "_pickle", "dill", "joblib", "torch.serialization", "torch.jit"),
    "downloads a file": ("monai.apps.utils", "monai.bundle.scripts", "torch.hub", "urllib.request", "requests"),
}


def require_harmless(callee: Any) -> None:
    """Refuse to call what loads data or weights."""
    if isinstance(callee, type) and issubclass(callee, torch.utils.data.Dataset | torch.utils.data.DataLoader):
        raise SideEffect("it needs a data set, which a check does not build")
    for effect, modules in _REFUSED_MODULES.items():
        if f"{getattr(callee, '__module__', '')}.".startswith(tuple(f"{module}." for module in modules)):
            raise SideEffect(f"it {effect}, which a check never does")


@contextmanager
def no_networks() -> Iterator[None]:
    """Stop any network at its first weight."""

    def refuse(*_: Any) -> None:
        raise SideEffect("it needs a network, which a check does not build")

    with register_module_parameter_registration_hook(refuse):
        yield


class ConfigExpressions:
    """Evaluates the expressions of one config, with the imports that it declares."""

    def __init__(self, entries: Iterable[Any]) -> None:
        self._imports: dict[str, list[str]] = {}  # by the name that they bind
        written = (entry[1:] for entry in entries if isinstance(entry, str) and entry.startswith(("$import", "$from")))
        for text in (*_DEFAULT_IMPORTS, *written):
            with suppress(SyntaxError):
                statement = ast.parse(text).body[0]
                if isinstance(statement, ast.Import | ast.ImportFrom):
                    alias = statement.names[0]
                    statement.names = [alias]  # MONAI binds only the first
                    name = alias.asname or alias.name.partition(".")[0]
                    self._imports.setdefault(name, []).append(ast.unparse(statement))

    def evaluate(self, text: str, values: Mapping[str, Any]) -> Any:
        """The value of an expression whose references have the given values."""
        tree = ast.parse(REFERENCE.sub(lambda match: f"_refs['{match[0][1:]}']", text[1:]).strip(), mode="eval")
        scope: dict[str, Any] = {"_refs": values}
        for name in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}:
            for statement in self._imports.get(name, ()):
                with suppress(ImportError) if name in scope else nullcontext():  # "import a.b" after "import a"
                    call_out(exec, statement, scope)
        for node in ast.walk(tree):
            named = _named(node.func if isinstance(node, ast.Call) else node, scope)
            if isinstance(node, ast.Call):
                require_harmless(named)
        return call_out(eval, compile(tree, "<config>", "eval"), scope)


def _named(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    """What a dotted name stands for. Submodules are imported, as the rest of the bundle would have done."""
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Attribute) and isinstance(parent := _named(node.value, scope), ModuleType):
        if not hasattr(parent, node.attr):
            name = f"{parent.__name__}.{node.attr}"
            try:
                import_module(name)
            except ModuleNotFoundError as error:
                if error.name != name:
                    raise
        return getattr(parent, node.attr, None)
    return None
