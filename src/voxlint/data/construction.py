"""Builds steps that a config or a source file describes. What cannot be built becomes a step that is not analysed."""

from __future__ import annotations

import inspect
import pydoc
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import monai.transforms
from monai.utils import ensure_tuple

from voxlint.checks.broken_config import broken, misspelt
from voxlint.checks.removed_transform import (
    defaults_of,
    for_porting,
    onehot_switch,
    removed_argument,
    removed_class,
    removed_in,
    renamed_argument,
    replacement_for,
)
from voxlint.data.pins import Pin
from voxlint.engine.plan import Plan, PlanStep, flatten
from voxlint.model.finding import Finding
from voxlint.rules import find_rule
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import SideEffect, error_text, obstacle, require_theirs
from voxlint.trace.dataset_pipeline import takes_arrays

WRONG = "it is written wrongly"
_OLDER = "it is written for an older MONAI"
# Verdicts that hang on the axes and keys of the input, which are a guess where a pipeline does not load files.
OF_THE_INPUT = ("extra-axis", "no-channel", "wrong-rank", "missing-key")


class Unbuildable(Exception):
    """Something cannot be built. The text says why."""


@dataclass(eq=False)
class UnbuiltStep:
    """Takes the place of a step that was not built."""

    voxlint_name: str
    voxlint_unknown: str
    keys: tuple[Hashable, ...] = ()

    def __call__(self, data: object) -> Any:
        raise SideEffect(f"{self.voxlint_name} was not built: {self.voxlint_unknown}")


@dataclass
class Construction:
    """The building of one object. Its methods raise ``Unbuildable``."""

    name: str
    identity: int  # tells this call from others, should it hang or crash
    patient: bool = True  # a slow constructor gets as long as a step does on a real case
    pin: Pin | None = None
    faults: list[Finding] = field(default_factory=list)
    unchecked: str = ""  # what is left open because it was built differently

    def replaced(self, module: str, arguments: dict[str, object], advice: str) -> tuple[Any, dict[str, Any]]:
        """The class and arguments that stand for a class that ``module`` lacks. ``advice`` is for one like no other."""
        from_monai = module.partition(".")[0] in ("", "monai")
        replacement = replacement_for(self.name) if from_monai else None
        if replacement is None:
            if from_monai and self._noted("", None):
                raise Unbuildable(_OLDER)
            known = dir(pydoc.locate(module) if module else monai.transforms)
            message = f"{module or f'MONAI {monai.__version__}'} has no class named {self.name}"
            raise self._wrong(misspelt(message, self.name, known, advice))
        finding = removed_class(self.name, replacement, arguments)
        if not self._noted("", finding):
            self.faults.append(finding)
        return getattr(monai.transforms, replacement.name), replacement.arguments(arguments)

    def call(self, callee: Any, arguments: dict[str, Any], positional: Sequence[Any] = (), sure: bool = True) -> Any:
        """Call a constructor. Without ``sure``, some values are made up, and their rejection is no fault."""
        from_monai = getattr(callee, "__module__", "").startswith("monai.")
        arguments = self._accepted(callee, arguments, from_monai)
        if self.pin and from_monai and not positional:
            arguments = {**defaults_of(getattr(callee, "__name__", ""), self.pin.precedes), **arguments}
        try:
            with user_call(f"the building of {self.identity}", real=self.patient):
                return callee(*positional, **arguments)
        except (Exception, SystemExit) as error:
            require_theirs(error)
            loads = callee in (monai.transforms.LoadImaged, monai.transforms.LoadImage)
            if loads and isinstance(error, ImportError) and "reader" in arguments:
                # Without its loader nothing of a pipeline is known, and the readers mostly agree.
                self.unchecked = f"how {arguments.pop('reader')} differs from the default, as {reason(error)}"
                return self.call(callee, arguments, positional, sure)
            # Others' code may fail for want of data or weights; MONAI's constructors only look at their arguments.
            lacks_argument = isinstance(error, TypeError) and "required" in str(error)
            rejects = from_monai and isinstance(error, ValueError | TypeError | AssertionError)
            if not (sure or lacks_argument or isinstance(error, ImportError) or obstacle(error)):
                raise Unbuildable("it needs arguments that only a run would give") from None
            if not (sure and (lacks_argument or rejects)):
                raise Unbuildable(reason(error)) from None
            fault = broken(f"{self.name} rejects its arguments", "correct them", error_text(error))
            raise self._wrong(fault) from None

    def _accepted(self, callee: Any, arguments: dict[str, Any], from_monai: bool) -> dict[str, Any]:
        """``arguments`` without those that MONAI has removed."""
        kept = dict(arguments)
        try:
            parameters = inspect.signature(callee).parameters
        except ValueError:  # a built-in
            return kept
        rejected = not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        for argument in arguments:
            if argument in parameters:
                continue
            if from_monai and (renamed := renamed_argument(self.name, argument, parameters.keys() - kept.keys())):
                kept[renamed[0]] = kept.pop(argument)
                if not self._noted(argument, renamed[1]):
                    self.faults.append(renamed[1])
                continue
            finding = removed_argument(self.name, argument, rejected, arguments) if from_monai else None
            if from_monai and self._noted(argument, finding):
                if finding is None or finding.severity == "warning":  # it would do something else without it
                    raise Unbuildable(_OLDER)
                del kept[argument]
            elif finding:
                if finding.severity == "warning":  # what was meant is not what runs, so later verdicts would mislead
                    if arguments.get("to_onehot") is True:  # which raises first
                        finding = replace(onehot_switch(self.name, True), rewrite=finding.rewrite)
                    raise self._wrong(finding)
                self.faults.append(finding)
                del kept[argument]
            elif rejected:
                message = f"{self.name} takes no argument '{argument}'"
                raise self._wrong(misspelt(message, str(argument), parameters, "remove it"))
        is_switch = any(isinstance(entry, bool) for entry in ensure_tuple(kept.get("to_onehot")))  # it is now a count
        if from_monai and is_switch:
            finding = onehot_switch(self.name, kept["to_onehot"])
            raise Unbuildable(_OLDER) if self._noted("to_onehot", finding) else self._wrong(finding)
        return kept

    def _noted(self, argument: str, known: Finding | None) -> bool:
        """Whether the pinned release still has the class or its argument, which then gets a note for porting."""
        release = removed_in(self.name, argument)
        if not (self.pin and release and self.pin.precedes(release)):
            return False
        self.faults.append(for_porting(self.name, argument, self.pin.wording, known))
        return True

    def _wrong(self, fault: Finding) -> Unbuildable:
        self.faults.append(fault)
        return Unbuildable(WRONG)


def unbuilt_steps(value: object) -> Iterator[UnbuiltStep]:
    if isinstance(value, UnbuiltStep):
        yield value
    elif isinstance(value, dict):
        yield from unbuilt_steps(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from unbuilt_steps(item)


def reason(error: BaseException) -> str:
    """Why something was not built."""
    missing = re.search(r"No module named '(.+?)'|required package `(.+?)`", str(error))
    if isinstance(error, ImportError) and missing:
        return f"it needs the module '{missing[1] or missing[2]}', which is not installed"
    return obstacle(error) or f"building it raises {error_text(error)}"


def planned_steps(transform: object) -> list[PlanStep]:
    return Plan(transform, find_rule, arrays=bool(takes_arrays(transform))).steps


def named_keys(transform: object) -> list[Hashable]:
    """The keys that a pipeline's steps are given, in order."""
    given = (getattr(step, "keys", ()) for step in flatten(transform))
    return list(dict.fromkeys(key for keys in given if isinstance(keys, tuple | list) for key in keys))
