"""Runs the real pipeline on a real sample, up to a step, where stand-ins will not do."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from voxlint.model.spec import Spec
from voxlint.trace.context import Context
from voxlint.trace.sandbox import only_outputs
from voxlint.trace.stage import call


def data_before(context: Context) -> dict[Hashable, Any] | None:
    """The dictionary that the current step would be given, or ``None`` where it cannot be had."""
    data = dict(context.sample)
    if context.outlook.blind or any(isinstance(held, Spec) for held in data.values()):
        return None
    steps = [context.plan.steps[world.step] for world in context.before.trail() if world.step is not None]
    for step in reversed(steps):
        if only_outputs(step.transform):
            continue
        if _unpickles(step.transform) or (step.rule and not step.known_as):  # a registered step is never run
            return None
        item = call(step.transform, data, fire=None).item
        if not isinstance(item, Mapping):
            return None
        data = dict(item)
    return data


def _unpickles(transform: Any) -> bool:
    readers = getattr(getattr(transform, "_loader", None), "readers", ())
    return any(getattr(reader, "allow_pickle", False) for reader in readers)
