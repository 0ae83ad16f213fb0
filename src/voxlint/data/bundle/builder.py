"""Builds the entries of a config that a check needs. What cannot be built becomes a step that is not analysed."""

from __future__ import annotations

import pydoc
from collections.abc import Hashable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

import monai.transforms
from monai.bundle import ComponentLocator
from monai.utils import CompInitMode, ensure_tuple

from voxlint.checks.broken_config import broken
from voxlint.data.bundle.config import SEPARATOR, UNUSED, Config, children, class_name, references, written
from voxlint.data.bundle.expressions import ConfigExpressions, no_networks, require_harmless
from voxlint.data.construction import WRONG, Construction, Unbuildable, UnbuiltStep, reason, unbuilt_steps
from voxlint.data.pins import Pin, pin_in
from voxlint.model.finding import Finding
from voxlint.model.privacy import private
from voxlint.model.wording import quoted
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import SideEffect, error_text, require_theirs
from voxlint.runtime.incidents import Stalled

_NOT_ARGUMENTS = ("_target_", "_disabled_", "_mode_", *UNUSED)
_NO_WEIGHTS = {"pretrained": False, "pretrained_url": None, "pretrained_path": None, "weights": None}
_UNDER_WAY = object()
_locator = cache(ComponentLocator)


class ComponentBuilder:
    """Builds the entries of one config, each once, and collects the faults in them."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.defects: list[tuple[str, Finding]] = []  # with the id of the entry at fault
        self.unchecked: dict[str, str] = {}  # what a step that was built differently leaves open
        self._values: dict[str, Any] = {}
        self._expressions = ConfigExpressions(config.nodes.values())
        self._pin = _pin_of(config)

    def build(self, config_id: str, networks: bool = False) -> Any:
        """The value of an entry, which may hold weights only with ``networks``. Raises ``Unbuildable``."""
        with nullcontext() if networks else no_networks():
            return self._value(config_id)

    def _calling(self, config_id: str) -> user_call:
        return user_call(f"entry {crc32(config_id.encode())}")

    def id_of(self, step: Any) -> str | None:
        """The entry that built ``step``. It comes before those that only refer to it."""
        return next((config_id for config_id, value in self._values.items() if value is step), None)

    def _value(self, config_id: str) -> Any:
        if config_id not in self._values:
            self._values[config_id] = _UNDER_WAY
            try:
                value = self._evaluate(config_id, self.config.nodes[config_id])
            except Unbuildable as error:
                value = error
            del self._values[config_id]
            self._values[config_id] = value
        if self._values[config_id] is _UNDER_WAY:
            message = f"'{written(config_id)}' refers to itself, directly or through other entries"
            self._report(config_id, broken(message, "break the circle", "ValueError: detected circular references"))
            raise Unbuildable(WRONG)
        if isinstance(self._values[config_id], Unbuildable):
            raise self._values[config_id]
        return self._values[config_id]

    def _evaluate(self, config_id: str, node: Any) -> Any:
        if class_name(node):
            return self._step(config_id, node)
        if isinstance(node, dict):
            return dict(self._entries(config_id, node))
        if isinstance(node, list):
            return [value for _, value in self._entries(config_id, node)]
        if isinstance(node, str) and node.startswith("PLACEHOLDER_"):
            raise Unbuildable("it is a place in a template, which Auto3DSeg fills in")
        values = {name: self._referred(config_id, name) for name in references(node)}
        if isinstance(node, str) and node.startswith("$"):
            return self._expression(config_id, node, values)
        return values.popitem()[1] if values else node

    def _entries(self, config_id: str, node: Any) -> Iterator[tuple[Any, Any]]:
        is_pipeline = isinstance(node, list) and any(map(class_name, node))
        for key, child_id, child in children(config_id, node):
            if class_name(node) and key in _NOT_ARGUMENTS:
                continue
            try:
                value = self._value(child_id)
            except Unbuildable as error:
                if not is_pipeline:
                    raise
                value = self._values[child_id] = UnbuiltStep(class_name(child) or "an expression", str(error))
            if value is not None or not class_name(child):  # MONAI leaves out disabled components
                yield key, value

    def _referred(self, config_id: str, name: str) -> Any:
        if name in self.config.nodes:
            return self._value(name)
        near = get_close_matches(name, [known for known in self.config.nodes if known != config_id], 1, 0.85)
        fix = "define it, or check the config with the one that does"
        if near:
            fix = f"did you mean '@{written(near[0])}'?"
        self._report(config_id, broken(f"'@{written(name)}' is not defined", fix))
        raise Unbuildable(WRONG)

    def _expression(self, config_id: str, text: str, values: dict[str, Any]) -> Any:
        for value in values.values():
            for unbuilt in unbuilt_steps(value):
                if "lambda" in text or (unbuilt is value and not unbuilt.keys):
                    raise Unbuildable(unbuilt.voxlint_unknown)
        try:
            with self._calling(config_id):
                return self._expressions.evaluate(text, values)
        except (Exception, SystemExit) as error:
            require_theirs(error)
            for unbuilt in unbuilt_steps(values):
                raise Unbuildable(unbuilt.voxlint_unknown) from None
            no_such_name = isinstance(error, AttributeError) and isinstance(error.obj, ModuleType)
            if not no_such_name and not isinstance(error, SyntaxError | NameError):
                raise Unbuildable(reason(error)) from None
            message = f"the expression {private(f'{written(text):.80} ')}fails"
            fix = "correct it, or add the $import that it needs; each binds one name only"
            self._report(config_id, broken(message, fix, error_text(error)))
            raise Unbuildable(WRONG) from None

    def _step(self, config_id: str, node: dict[str, Any]) -> Any:
        try:
            disabled = self._value(f"{config_id}{SEPARATOR}_disabled_") if "_disabled_" in node else False
            if isinstance(disabled, str):
                disabled = disabled.strip().lower() == "true"
            if disabled:
                return None
            return self._component(config_id, node)
        except Unbuildable as error:
            return UnbuiltStep(class_name(node), str(error), self.keys_of(config_id))

    def keys_of(self, config_id: str) -> tuple[Hashable, ...]:
        keys_id = f"{config_id}{SEPARATOR}keys"
        with suppress(Unbuildable, KeyError):
            if keys_id in self.config.nodes and self._values.get(keys_id) is not _UNDER_WAY:
                return tuple(key for key in ensure_tuple(self._value(keys_id)) if key is not None)
        return ()

    def _component(self, config_id: str, node: dict[str, Any]) -> Any:
        name = class_name(node)
        mode = self._value(f"{config_id}{SEPARATOR}_mode_") if "_mode_" in node else "default"
        modes = [known.value for known in CompInitMode]
        if mode not in modes:
            fix = "write 'callable'" if mode == "partial" else f"MONAI knows {quoted(modes)}"
            self._report(config_id, broken(f"{name} has a _mode_ that MONAI {monai.__version__} does not know", fix))
            raise Unbuildable(WRONG)
        try:
            callee = self._locate(config_id, node)
            require_harmless(callee)
        except (ImportError, SideEffect, Stalled, pydoc.ErrorDuringImport) as error:
            raise Unbuildable(reason(getattr(error, "value", error))) from None
        arguments = dict(self._entries(config_id, node))
        construction = Construction(name, crc32(config_id.encode()), pin=self._pin)
        try:
            if callee is None:
                module = str(node["_target_"]).rpartition(".")[0]
                advice = "give its full path, such as scripts.module.Class"
                callee, arguments = construction.replaced(module, arguments, advice)
            if not (isinstance(callee, type) and issubclass(callee, monai.transforms.Compose)):
                for unbuilt in unbuilt_steps(list(arguments.values())):
                    raise Unbuildable(unbuilt.voxlint_unknown)
            if node.get("device") is not None:
                arguments["device"] = "cpu"
            if not callable(callee):
                return callee
            if getattr(callee, "__module__", "").startswith(("monai.networks", "torchvision")):
                arguments.update({name: off for name, off in _NO_WEIGHTS.items() if name in arguments})
            if mode in ("callable", "partial"):  # MONAI 1.3.0 has the second name
                return partial(callee, **arguments) if arguments else callee
            return construction.call(callee, arguments)
        finally:
            if any("not installed" in (fault.raises or "") for fault in construction.faults):
                raise Unbuildable("it needs a package that is not installed")
            for fault in construction.faults:
                self._report(config_id, fault)
            if construction.unchecked:
                self.unchecked[config_id] = construction.unchecked

    def _locate(self, config_id: str, node: dict[str, Any]) -> Any:
        """The class or function that a component names; ``None`` if its package has no such thing."""
        target = self._value(f"{config_id}{SEPARATOR}_target_")
        if not isinstance(target, str):
            return target
        if modules := _locator().get_component_module_name(target):
            target = f"{ensure_tuple(modules)[0]}.{target}"
        with self._calling(f"{config_id}{SEPARATOR}_target_"):
            found = pydoc.locate(target)
        package, dot, _ = target.partition(".")
        if found is None and dot and not (package.isidentifier() and find_spec(package)):
            raise ModuleNotFoundError(f"No module named '{package}'")
        return found

    def _report(self, config_id: str, finding: Finding) -> None:
        self.defects.append((config_id, replace(finding, keys=self.keys_of(config_id))))


def _pin_of(config: Config) -> Pin | None:
    """The pin of the bundle's folder, or of the repository that holds it."""
    root = config.nodes.get("bundle_root")
    if not (isinstance(root, str) and config.layers[0].name):
        return None
    folders = [Path(root), *Path(root).parents]
    top = next((at for at, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    return pin_in(folders[: top + 1])
