"""Watches ``Invertd``, and tells why it has done nothing or raised."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from monai.data import MetaTensor
from monai.transforms import Invertd

from voxlint.checks import wrong_inversion
from voxlint.runtime.errors import require_theirs
from voxlint.runtime.patches import Patches
from voxlint.training.inversion import undone_steps


class FailedInverse(NamedTuple):
    cause: str
    fix: str
    error: Exception | None  # where it has raised


class Inverses:
    def __init__(self, patches: Patches) -> None:
        self.failed: FailedInverse | None = None  # the latest
        patches.around(Invertd, "__call__", self._invert)

    def _invert(self, original: Callable[..., Any], step: Invertd, data: Any) -> object:
        try:
            result = original(step, data)
        except Exception as error:
            require_theirs(error)
            self._explain(step, data, error)
            raise
        self._explain(step, data, None)
        return result

    def _explain(self, step: Invertd, data: object, error: Exception | None) -> None:
        if not isinstance(data, Mapping):
            return
        for key, other in zip(step.keys, step.orig_keys):
            if key in data and (why := _why(step, data, key, other, error)):
                moved = (each for each in data if each != key and undone_steps(step.transform, each))
                cause, fix = wrong_inversion.explained(why, key, other, next(moved, "image"))
                self.failed = FailedInverse(cause, fix, error)
                return


def _why(
    step: Invertd, data: Mapping[Any, object], key: Hashable, other: Hashable, error: Exception | None
) -> str | None:
    """A variant of ``wrong-inversion``; ``None`` where the inverse may have done its work."""
    original = data.get(other)
    if original is None:
        return "no such key"
    if not undone_steps(step.transform, other):
        return "untouched key"
    if not isinstance(original, MetaTensor):
        return "lost history"
    if original.is_batch:
        return "batch"
    if not isinstance(data[key], MetaTensor):
        return "plain tensor"
    if error is None:
        return None
    history = original.applied_operations
    if not history or not isinstance(history[0], Mapping) or str(history[0].get("class")).startswith("ToTensor"):
        return "lost history"
    return "other steps" if "most recently applied" in f"{error} {error.__cause__}" else None
