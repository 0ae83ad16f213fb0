"""Things that stand in a pipeline but are not transforms of its kind."""

from __future__ import annotations

from typing import Any

import monai.transforms
from monai.transforms import MapTransform

from voxlint.engine.context import Context
from voxlint.engine.registry import Rule
from voxlint.engine.stage import Stage
from voxlint.model.event import Raises
from voxlint.model.observations import WrongObject
from voxlint.model.value import UNKNOWN
from voxlint.probe import probe
from voxlint.runtime.errors import error_text


def non_transform_rule(transform: object) -> Rule | None:
    if hasattr(transform, "voxlint_unknown"):
        return Rule(_unbuilt)
    if isinstance(transform, type):
        return Rule(_a_class)
    return None if callable(transform) else Rule(_not_callable)


def array_transform_rule(transform: object) -> Rule | None:
    """The rule for one of MONAI's array transforms that is handed a dictionary."""
    cls = type(transform)
    if cls.__module__.startswith("monai.transforms") and not isinstance(transform, MapTransform):
        takes_code = cls.__name__ in ("Lambda", "RandLambda", "Identity", "RandIdentity", "SimulateDelay")
        if hasattr(monai.transforms, f"{cls.__name__}d") and not takes_code:
            return Rule(_array_transform)
    return None


def _unbuilt(transform: Any, context: Context) -> None:
    """A placeholder for a step that a config names but that could not be built."""
    context.give_up(transform.voxlint_unknown, *(context.step.keys or context.values))


def _a_class(transform: object, context: Context) -> None:
    _stop(context, Raises(WrongObject("class"), "TypeError, here or in the next step or the collate"))


def _not_callable(transform: object, context: Context) -> None:
    _stop(context, Raises(WrongObject("value"), f"TypeError: '{type(transform).__name__}' object is not callable"))


def _array_transform(transform: object, context: Context) -> None:
    """Fail as the array transform does on a dictionary. A few, such as ``ToTensor``, accept one, and are probed."""
    if context.step.name.startswith("SaveImage"):
        error: BaseException | None = AttributeError("'dict' object has no attribute 'shape'")
    else:
        shapes = {key: tuple(min(size, 8) for size in value.usual_shape) for key, value in context.values.items()}
        error = context.remembered("error", lambda: Stage(transform, context.values, shapes).run().error)
    if error is None:
        probe(context)
    else:
        _stop(context, Raises(WrongObject("array transform"), error_text(error)))


def _dictionary_transform(transform: object, context: Context) -> None:
    _stop(context, Raises(WrongObject("dictionary transform"), "an error about a value that is no dictionary"))


DICTIONARY_TRANSFORM = Rule(_dictionary_transform)


def _stop(context: Context, failure: Raises) -> None:
    context.fail(failure)
    context.values = dict.fromkeys(context.values, UNKNOWN)
    context.unseen_keys = True
