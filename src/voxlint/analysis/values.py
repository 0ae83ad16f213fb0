"""Judges the values of each output key, once for each history and set of classes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial
from math import prod

import numpy as np

from voxlint.analysis.image_values import image_harms
from voxlint.analysis.label_values import LIKELY_CLASSES, Classes, Replay
from voxlint.analysis.looks import Looks, stated_classes
from voxlint.analysis.names import named_role
from voxlint.analysis.roles import Roles, makes_classes
from voxlint.analysis.stored_values import stored_fault
from voxlint.model.event import Event
from voxlint.model.history import Op
from voxlint.model.size import typical
from voxlint.model.value import UNKNOWN, Source, Value
from voxlint.trace.context import Context
from voxlint.trace.stage import as_numpy
from voxlint.trace.world import World

MOST_NUMBERS = 64  # in a class vector


class ValueJudge:
    def __init__(self, roles: Roles, looks: Looks) -> None:
        self._roles, self._looks = roles, looks
        self._verdicts: dict[Hashable, list[Event]] = {}

    def events(self, context: Context, end: World) -> Iterator[Event]:
        judged = [(key, _last_known(context, end, key)) for key in end.values]
        judged += [(use.helper, use.world.values[use.helper]) for use in context.uses if use.how == "concat"]
        for key, value in judged:
            source = value.source
            if source is None or not value.is_array:
                continue
            look = context.voxels.look(source) if context.voxels else None
            if look is None:
                yield from self._verdict(
                    context, key, value, source, None if source.reader else _own_classes(value, source)
                )
                continue
            self._looks.offer(source.key, look)
            verdict = self._verdict(context, key, value, source, look.classes if look.is_label else None)
            yield from verdict
            if value.is_image and key == source.key and not (verdict and look.is_label):
                role = self._roles.settle(key, value)
                if fault := stored_fault(context.plan.steps, source, list(value.history.ops()), look, role):
                    yield fault

    def _verdict(
        self, context: Context, key: Hashable, value: Value, source: Source, own: Classes | None
    ) -> list[Event]:
        """``own`` are the classes of this very case, where they are known."""
        verdict = self._verdicts.get((key, value.history, own))
        if verdict is None:
            ops = [op for op in value.history.ops() if _may_harm(op, own)]
            verdict = self._judge(context, key, value, source, own, ops) if ops else []
            if not self._looks.is_own(source):  # what a look shows for certain holds for its own case only
                self._verdicts[key, value.history, own] = verdict
        return verdict

    def _judge(
        self, context: Context, key: Hashable, value: Value, source: Source, own: Classes | None, ops: list[Op]
    ) -> list[Event]:
        steps = context.plan.steps
        replay = partial(Replay, steps, with_images=partial(self._acts_on_an_image, context, key))
        if not value.is_image:
            harms = replay(exact=True).harms(value.history, own, False) if own else []
            return [event for event in harms if event.severity == "error"]
        is_label = self._roles.settle(key, value) == "label"
        if not is_label:
            return self._image_harms(context, value, source)
        discretised = any(op.kind == "relabel" and makes_classes(steps[op.step], op.key) for op in ops)
        if discretised and not self._is_stored_as_label(source, own):
            return replay(exact=False).harms(value.history, None, False) + self._image_harms(context, value, source)
        look = None if own is not None else self._looks.typical(source)
        classes = look.classes if look else own
        if classes is None or len(classes) < 2:
            first, *others = (replay(exact=False).harms(value.history, likely, False) for likely in LIKELY_CLASSES)
            for harms in others:
                first = [event for event in first if any(event[:3] == other[:3] for other in harms)]
            return [event for event in first if event.code != "empty-label"]
        stacked = set(classes) <= {0, 1} and prod(map(typical, source.header.shape)) > prod(source.size)
        harms = replay(exact=own is not None or self._looks.is_own(source)).harms(value.history, classes, stacked)
        return [event for event in harms if own is not None or event.code != "empty-label"]

    def _is_stored_as_label(self, source: Source, own: Classes | None) -> bool:
        look = None if own is not None else self._looks.typical(source)
        return look.is_label if look else own is not None or named_role(source.key) == "label"

    def _acts_on_an_image(self, context: Context, key: Hashable, step: int) -> bool:
        values = context.visits[step].values
        others = (other for other in context.visits[step].writes if other != key and other in values)
        return any(self._roles.guess(other, values[other]).name == "image" for other in others)

    def _image_harms(self, context: Context, value: Value, source: Source) -> list[Event]:
        def stored_range() -> tuple[float, float] | None:
            look = self._looks.typical(source)
            return None if look is None else (look.summary.low, look.summary.high)

        return image_harms(context.plan.steps, value.history, source.header.dtype, stored_range)


def _last_known(context: Context, end: World, key: Hashable) -> Value:
    """A step that raises must not hide the harm before it, unless a later step might have undone that."""
    if end.values[key] is not UNKNOWN:
        return end.values[key]
    for world in end.trail():
        if (value := world.values.get(key, UNKNOWN)) is not UNKNOWN:
            return value
        if key in world.writes and context.plan.steps[world.step or 0].known_as in ("", "AsDiscreted"):
            break
    return UNKNOWN


def _may_harm(op: Op, own: Classes | None) -> bool:
    """Most steps cannot, which spares the look at a file."""
    if op.kind == "cast":
        old, new = op.detail
        return "int" in new and old != "uint8" and not ("int" in old and new in ("int32", "int64"))
    if op.kind == "fill":
        return bool(op.detail[0] != 0)
    return op.kind != "mix" and (op.kind != "expect" or own is not None)


def _own_classes(value: Value, source: Source) -> Classes | None:
    """Those of a ``Spec``, or of a few numbers in the sample itself."""
    if source.header.format == "spec":
        return stated_classes(source)
    if value.is_image or source.given is None or not any(op.kind == "relabel" for op in value.history.ops()):
        return None
    numbers = as_numpy(source.given)
    if numbers.dtype.kind not in "biuf" or numbers.size > MOST_NUMBERS:
        return None
    return tuple(np.unique(numbers).astype(float).tolist())
