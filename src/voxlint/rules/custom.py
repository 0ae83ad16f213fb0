"""Rules for users' own transforms."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

from voxlint.engine.context import Context
from voxlint.engine.registry import RULES, Rule, class_rule
from voxlint.model.affine import IDENTITY
from voxlint.model.history import (
    UserCode,
)
from voxlint.model.size import FILE, UNSURE, Shape, Size, Span, highest, lowest, origin_of, span, typical
from voxlint.model.value import Value, guess_channel
from voxlint.runtime.errors import call_out, error_text, require_theirs

ShapeRule = TypeVar("ShapeRule", bound=Callable[[Any, tuple[Size, ...]], Sequence[Any]])

_HUGE = 1 << 20  # stands for a size that nothing bounds


def register_rule(cls: type, *, moves: bool = False, keeps_values: bool = True) -> Callable[[ShapeRule], ShapeRule]:
    """Describe a transform, so that voxlint never runs it.

    The decorated function takes the transform and the shape of one of its ``keys``, and returns the new shape. A size
    that it is given is an ``int`` or a range with ``min`` and ``max``. It may return those, integers, ``(min, max)``
    pairs, or ``None`` for a size that it cannot tell. A function that only does arithmetic on integers is called on
    the ends of each range.

    Args:
        cls: the transform's class. Without a ``keys`` attribute, it is taken to act on every image.
        moves: whether it moves voxels even where it keeps the shape. All its keys are taken to move together.
        keeps_values: false if it changes the classes of a label or the range of an image, which are then unknown.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_rule takes a transform's class, not {cls!r}")

    def register(shape_rule: ShapeRule) -> ShapeRule:
        def apply(transform: object, context: Context) -> None:
            images = [key for key, value in context.values.items() if value.is_image or value.is_file]
            loaded = any(value.is_image for value in context.values.values())
            keys = [key for _, key in context.present()] if context.step.keys else images
            for key in keys:
                value = context.read(key)
                if not value.is_array:
                    if value.is_file and (context.step.keys or not loaded):
                        context.give_up("it loads files, whose shape a registered rule cannot tell", key)
                    continue
                try:
                    shape = _shape(partial(call_out, shape_rule, transform), value.shape, context.index)
                except Exception as error:
                    require_theirs(error)
                    context.give_up(f"its registered rule raised {error_text(error)}", key)
                    continue
                changed = _reshaped(context, value, shape, moves)
                unknown = UserCode(context.index, key, value.dtype, channels_before=1)
                context.write(key, changed if keeps_values else changed.after(unknown))

        RULES[cls] = Rule(apply, resizes=lambda _: True)
        class_rule.cache_clear()
        return shape_rule

    return register


def _shape(shape_rule: Callable[[Shape], Sequence[Any]], old: Shape, step: int) -> Shape:
    try:
        return tuple(_size(size, step, axis) for axis, size in enumerate(shape_rule(old)))
    except TypeError:
        if not origin_of(old):
            raise
    ends = (lambda n: max(lowest(n), 1), typical, lambda n: int(min(highest(n), _HUGE)))
    low, usual, high = (shape_rule(tuple(map(end, old))) for end in ends)
    bounded = all(highest(n) < _HUGE for n in old)
    origin = origin_of(old) & FILE or origin_of(old) | UNSURE  # nothing says that the function never falls
    return tuple(
        span(min(a, b, n), max(a, b, n) if bounded or a == b else None, origin, step, (axis, old), n)
        for axis, (a, n, b) in enumerate(zip(low, usual, high))
    )


def _size(size: Any, step: int, axis: int) -> Size:
    if isinstance(size, Span):
        return size
    if size is None or isinstance(size, tuple):
        low, high = size or (0, None)
        return span(low, high, UNSURE, step, axis)
    return int(size)


def _reshaped(context: Context, value: Value, shape: Shape, moves: bool) -> Value:
    changed = value.shaped(shape)
    if len(shape) != len(value.shape):
        if shape[1:] == value.spatial:
            channel = 0
        elif shape == value.spatial:
            channel = None
        else:
            channel = guess_channel(changed.usual_shape)
        changed = changed._replace(channel=channel)
    if not moves and changed.spatial == value.spatial:
        return changed
    return changed._replace(grid=changed.grid.displaced(changed.grid.size, IDENTITY, context.index, _move(context)))


def _move(context: Context) -> Hashable:
    """A name for the step's move, which steps of one class and one set of arguments share unless they draw."""
    transform = context.step.original

    def arguments(of: object) -> str:
        return repr({name: held for name, held in getattr(of, "__dict__", {}).items() if name != "keys"})

    def first_alike() -> int:
        alike = (step for step in context.plan.steps if type(step.original) is type(transform))
        return next(step.index for step in alike if arguments(step.original) == arguments(transform))

    return ("rule", context.index if context.step.random else context.remembered("first alike", first_alike))
