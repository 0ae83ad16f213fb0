"""Rules for users' own transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from voxlint.model.affine import IDENTITY
from voxlint.model.size import UNSURE, Size, Span, span
from voxlint.model.value import Value
from voxlint.rules.registry import RULES, Rule, class_rule
from voxlint.trace.context import Context

ShapeRule = TypeVar("ShapeRule", bound=Callable[[Any, tuple[Size, ...]], Sequence[Any]])


def register_rule(cls: type, *, moves: bool = False) -> Callable[[ShapeRule], ShapeRule]:
    """Describe a dictionary transform, so that voxlint never runs it.

    The decorated function takes the transform and the shape of one of its ``keys``, and returns the new shape. A size
    that it is given is an ``int`` or a range with ``min`` and ``max``. It may return those, integers, ``(min, max)``
    pairs, or ``None`` for a size that it cannot tell.

    Args:
        cls: the transform's class, which has a ``keys`` attribute.
        moves: whether it moves voxels even where it keeps the shape. All its keys are taken to move together.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_rule takes a transform's class, not {cls!r}")

    def register(shape_rule: ShapeRule) -> ShapeRule:
        def apply(transform: Any, context: Context) -> None:
            def change(value: Value) -> Value:
                given = shape_rule(transform, value.shape)
                shape = tuple(_size(size, context.index, axis) for axis, size in enumerate(given))
                changed = value.shaped(shape)
                if moves or changed.grid.size != value.grid.size:
                    grid = changed.grid.displaced(changed.grid.size, IDENTITY, context.index, ("rule", context.index))
                    changed = changed._replace(grid=grid)
                return changed

            try:
                context.update(change)
            except Exception as error:
                context.give_up(f"its registered rule raised {error!r}", *context.step.keys)

        RULES[cls] = Rule(apply, resizes=lambda _: True)
        class_rule.cache_clear()
        return shape_rule

    return register


def _size(size: Any, step: int, axis: int) -> Size:
    if isinstance(size, Span):
        return size
    if size is None or isinstance(size, tuple):
        low, high = size or (0, None)
        return span(low, high, UNSURE, step, axis)
    return int(size)
