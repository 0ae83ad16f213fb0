"""Watches ``Invertd``, and tells why it has done nothing or raised."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from monai.data import MetaTensor
from monai.transforms import Invertd

from voxlint.checks._inversion import explained
from voxlint.rules import find_rule
from voxlint.rules.inversion import undone_steps
from voxlint.runtime.errors import require_theirs, root_cause
from voxlint.runtime.patches import Patches
from voxlint.training.postprocessing import is_discrete


class FailedInverse(NamedTuple):
    why: str  # a variant of ``wrong-inversion``
    wording: tuple[str, str]  # its cause and its fix
    error: Exception | None  # where it has raised


class Inverses:
    def __init__(self, patches: Patches) -> None:
        self.failed: FailedInverse | None = None  # the latest
        self.has_worked = False
        patches.around(Invertd, "__call__", self._invert)

    def forget(self) -> None:
        self.failed, self.has_worked = None, False

    def _invert(self, original: Callable[..., Any], step: Invertd, data: Any) -> object:
        try:
            result = original(step, data)
        except Exception as error:
            require_theirs(error)
            self._explain(step, data, error)
            raise
        self._explain(step, data, result)
        self.has_worked = self.failed is None
        return result

    def _explain(self, step: Invertd, data: object, outcome: Any) -> None:
        if not isinstance(data, Mapping):
            return
        for key, other in zip(step.keys, step.orig_keys):
            if key in data and (why := _why(step, data, key, other, outcome)):
                moved = (each for each in data if each != key and undone_steps(step.transform, each, find_rule))
                wording = explained(why, key, other, next(moved, "image"))
                self.failed = FailedInverse(why, wording, outcome if isinstance(outcome, Exception) else None)
                return


def _why(step: Invertd, data: Mapping[Any, object], key: Hashable, other: Hashable, outcome: Any) -> str | None:
    """``outcome`` is what the inverse has returned or raised. ``None`` where it may have done its work."""
    original = data.get(other)
    if original is None:
        return "no such key"
    if not undone_steps(step.transform, other, find_rule):
        return "untouched key"
    if not isinstance(original, MetaTensor):
        return "lost history"
    if original.is_batch:
        return "batch"
    if not isinstance(prediction := data[key], MetaTensor):
        return "plain tensor"
    if not isinstance(outcome, Exception):
        held_classes = is_discrete(prediction) and bool(prediction.min() >= 0)  # made-up logits are whole too
        return "interpolated" if held_classes and not is_discrete(outcome[key]) else None
    history = original.applied_operations
    if not history or not isinstance(history[0], Mapping) or str(history[0].get("class")).startswith("ToTensor"):
        return "lost history"
    return "other steps" if "most recently applied" in str(root_cause(outcome)) else None
