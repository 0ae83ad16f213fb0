"""Replaces attributes of libraries for a while, also of those that are imported later."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from voxlint.runtime.errors import call_out


class Patches(ExitStack):
    """A set of replacements, all of which are undone when it is closed."""

    def around(self, owner: object, name: str, replacement: Callable[..., object]) -> None:
        """Replace a function or a method. ``replacement`` gets the original, and then the call's arguments."""
        if (original := vars(owner).get(name)) is None:
            return
        kind = type(original) if isinstance(original, classmethod | staticmethod) else None
        function = original.__func__ if kind else original

        @wraps(function, updated=())
        def patched(*args: object, **kwargs: object) -> object:
            return replacement(partial(call_out, function), *args, **kwargs)

        setattr(owner, name, kind(patched) if kind else patched)
        self.callback(setattr, owner, name, original)

    def set(self, owner: object, name: str, value: object) -> None:
        """Replace an attribute of any other kind."""
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def around_import(self, target: str, replacement: Callable[..., object]) -> None:
        """The same for ``"module:Class.method"``, once that module is imported."""
        module_name, _, path = target.partition(":")
        *owners, name = path.split(".")

        def patch(owner: object) -> None:
            for part in owners:
                owner = getattr(owner, part, None)
            if owner is not None:
                self.around(owner, name, replacement)

        self.on_import(module_name, patch)

    def on_import(self, name: str, action: Callable[[ModuleType], object]) -> None:
        """Call ``action`` with a module as soon as it is imported, which may be now."""
        if module := sys.modules.get(name):
            action(module)
            return
        if _IMPORTS not in sys.meta_path:
            sys.meta_path.insert(0, _IMPORTS)
        actions = _IMPORTS.actions.setdefault(name, [])
        actions.append(action)
        self.callback(actions.remove, action)


class _ImportWatcher:
    """A finder that leaves the finding to the others, and acts on some modules once they have run."""

    def __init__(self) -> None:
        self.actions: dict[str, list[Callable[[ModuleType], object]]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if not self.actions.get(name):
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _ActingLoader(spec.loader, self.actions[name])  # type: ignore[assignment]
        return spec


class _ActingLoader:
    def __init__(self, loader: Any, actions: Sequence[Callable[[ModuleType], object]]) -> None:
        self._loader, self._actions = loader, actions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for action in list(self._actions):
            action(sys.modules.get(module.__name__, module))


_IMPORTS = _ImportWatcher()
