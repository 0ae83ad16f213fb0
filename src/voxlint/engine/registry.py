"""Finds the rule for a transform by its class."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import monai.transforms
from monai.transforms import MapTransform, Transform

from voxlint.engine.traits import Facts, Resampler, Trait

if TYPE_CHECKING:
    from voxlint.engine.context import Context

Apply = TypeVar("Apply", bound=Callable[[Transform, "Context"], None])


_HARMLESS_OVERRIDES = frozenset(("__init__", "__repr__", "__str__", "inverse", "set_random_state"))


class Rule(NamedTuple):
    """What voxlint knows of one class of transforms: what it does to values, and its traits and facts."""

    apply: Callable[[Transform, Context], None]  # given the array transform, as are ``facts`` and ``resizes``
    name: str = ""  # of MONAI's dictionary transform
    takes: Literal["array", "dictionary", "either"] = "either"
    array_class: type | None = None  # that the dictionary transform wraps
    traits: tuple[Trait, ...] = ()
    resampler: Resampler | None = None
    facts: Callable[[Transform], Facts] = lambda transform: Facts()
    # Whether its place in a random order can change a shape.
    resizes: Callable[[Transform], bool] = lambda transform: False


RULES: dict[type, Rule] = {}


def rule(
    names: str,
    *traits: Trait,
    resampler: Resampler | None = None,
    facts: Facts | Callable[[Transform], Facts] = Facts(),
    resizes: bool | Callable[[Transform], bool] = False,
) -> Callable[[Apply], Apply]:
    """Register a function for classes of ``monai.transforms``, skipping those that this release lacks.

    The name of an array transform stands for its dictionary transform too. One that needs further keys is named alone.
    """

    def register(apply: Apply) -> Apply:
        described = Rule(
            apply,
            traits=traits,
            resampler=resampler,
            facts=facts if callable(facts) else lambda _: facts,
            resizes=resizes if callable(resizes) else lambda _: resizes,
        )
        for name in filter(_monai_class, names.split()):
            named, twin = _monai_class(name), _monai_class(f"{name}d")
            if MapTransform in named.__mro__:  # issubclass walks all subclasses of an abstract class
                wrapped = _monai_class(name[:-1]) or _monai_class(name[:-1].removeprefix("Rand"))
                RULES[named] = described._replace(name=name, takes="dictionary", array_class=wrapped)
            elif twin in (named, None):
                RULES[named] = described._replace(name=name)
            else:
                RULES[named] = described._replace(name=f"{name}d", takes="array")
                RULES[twin] = described._replace(name=f"{name}d", takes="dictionary", array_class=named)
        return apply

    return register


def _monai_class(name: str) -> Any:
    return getattr(monai.transforms, name, None)


@cache
def class_rule(cls: type) -> Rule | None:
    """The rule for a class. A subclass inherits one only if it changes none of its parent's behaviour."""
    for depth, parent in enumerate(cls.__mro__):
        if parent in RULES:
            changed = {name for child in cls.__mro__[:depth] for name, item in vars(child).items() if callable(item)}
            return None if any(hasattr(parent, name) for name in changed - _HARMLESS_OVERRIDES) else RULES[parent]
    return None
