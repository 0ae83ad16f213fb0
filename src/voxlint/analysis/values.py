"""Judges the values of each output key, once for each history and set of classes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from voxlint.analysis.image_values import image_harms
from voxlint.analysis.label_values import LIKELY_CLASSES, Classes, Replay, shown
from voxlint.analysis.looks import Look, Looks, stated_classes
from voxlint.analysis.names import named_role
from voxlint.analysis.roles import Roles, makes_classes
from voxlint.model.event import Event
from voxlint.model.history import History, Op
from voxlint.model.size import highest
from voxlint.model.value import UNKNOWN, Source, Value
from voxlint.trace.context import Context
from voxlint.trace.stage import as_numpy
from voxlint.trace.world import World


class ValueJudge:
    def __init__(self, roles: Roles, looks: Looks) -> None:
        self._roles, self._looks = roles, looks
        self._verdicts: dict[Hashable, list[Event]] = {}

    def events(self, context: Context, end: World) -> Iterator[Event]:
        judged = [
            (key, _last_known(context, end, key) if value is UNKNOWN else value) for key, value in end.values.items()
        ]
        judged += [(use.helper, use.world.values[use.helper]) for use in context.uses if use.how == "concat"]
        for key, value in judged:
            source = value.source
            if source is None or not value.is_array:
                continue
            look = context.voxels.look(source) if context.voxels else None
            if look is not None:
                self._looks.offer(source.key, look)
            own = look.classes if look else None if source.reader else _own_classes(value, source)
            verdict = self._verdicts.get((key, value.history, own))
            if verdict is None:
                verdict = self._judge(context, key, value, source, own)
                if not self._looks.is_own(source):
                    self._verdicts[key, value.history, own] = verdict
            yield from verdict
            if look is not None and value.is_image:
                yield from self._as_stored(context, key, value, source, look, verdict)

    def _judge(self, context: Context, key: Hashable, value: Value, source: Source, own: Classes | None) -> list[Event]:
        steps, history = context.plan.steps, value.history
        ops = [op for op in history.ops() if _may_harm(op, own)]
        if not ops:
            return []

        def with_images(step: int) -> bool:
            world = context.visits[step]
            return any(
                self._roles.guess(k, world.values[k]).name == "image"
                for k in world.writes
                if k != key and k in world.values
            )

        if not value.is_image:
            one_hot = own is not None and any(op.kind == "relabel" for op in ops)
            return (
                [e for e in Replay(steps, True, with_images).harms(history, own, False) if e.severity == "error"]
                if one_hot
                else []
            )
        self._roles.settle(key, value)
        made = any(op.kind == "relabel" and makes_classes(steps[op.step], op.key) for op in ops)
        starts_as_label = (
            self._roles.settle(source.key if made else key, value._replace(history=History()) if made else value)
            == "label"
        )
        if made and source.key == key:  # its role comes from that step, so only its values can tell
            look = self._looks.typical(source)
            starts_as_label = own is not None or (look.is_label if look else named_role(key) == "label")
        if not starts_as_label:
            replayed = (
                Replay(steps, False, with_images).harms(history, None, False)
                if made and self._roles.found[key].name == "label"
                else []
            )
            return replayed + image_harms(steps, history, source.header.dtype, lambda: self._stored_range(source))
        look = None if own is not None else self._looks.typical(source)
        classes = own if own is not None else look.classes if look and look.summary.low != look.summary.high else None
        channels = source.header.channel_dim is not None or len(source.header.shape) > len(source.size)
        stacked = (
            channels
            and np.prod([highest(n) for n in source.header.shape]) > np.prod(source.size)
            and not context.outlook.blind
        )
        if classes is not None and len(classes) > 1:
            replay = Replay(steps, own is not None or self._looks.is_own(source), with_images)
            harms = replay.harms(history, classes, bool(stacked) and set(classes) <= {0, 1})
            return [event for event in harms if own is not None or event.code != "empty-label"]
        first, *others = [Replay(steps, False, with_images).harms(history, likely, False) for likely in LIKELY_CLASSES]
        return [event for event in first if all(any(event[:3] == other[:3] for other in found) for found in others)]

    def _stored_range(self, source: Source) -> tuple[float, float] | None:
        look = self._looks.typical(source)
        return None if look is None else (look.summary.low, look.summary.high)

    def _as_stored(
        self, context: Context, key: Hashable, value: Value, source: Source, look: Look, verdict: list[Event]
    ) -> Iterator[Event]:
        """Faults in the files themselves, under ``voxels=True``."""
        summary, keys, ops = look.summary, (source.key,), list(value.history.ops())
        names = {context.plan.steps[op.step].known_as for op in ops}
        changed = any(op.kind in ("relabel", "code", "intensity") for op in ops) or bool(verdict)
        is_label = self._roles.settle(key, value) == "label" and source.key == key
        if summary.non_finite and "SignalFillEmptyd" not in names and not _cleans(ops):
            yield Event("bad-voxels", "warning", source.step, keys, {"why": "non-finite"})
        elif summary.low == summary.high and not is_label and source.key == key:
            yield Event(
                "bad-voxels",
                "warning" if self._roles.found[key].name == "image" else "note",
                source.step,
                keys,
                {"why": "constant"},
            )
        elif is_label and summary.low == summary.high == 0:
            yield Event("empty-label", "warning", source.step, keys, {})
        elif (
            is_label and look.classes == (0, 255) and not changed and not any(op.detail == (None, "bool") for op in ops)
        ):
            yield Event("label-encoding", "warning", source.step, keys, {"why": "255"})
        elif named_role(key) == "label" and not changed:
            found = shown([value for value in look.classes or () if is_label and not float(value).is_integer()])
            if found or look.is_blurred:
                yield Event("label-encoding", "warning", source.step, keys, {"why": "fractions", "found": found})


def _last_known(context: Context, end: World, key: Hashable) -> Value:
    """A step that raises must not hide the harm before it, unless a later step might have undone that."""
    for world in end.trail():
        if (value := world.values.get(key, UNKNOWN)) is not UNKNOWN:
            return value
        step = context.plan.steps[world.step or 0]
        if key in world.writes and (step.rule is None or step.known_as in ("", "AsDiscreted")):
            break
    return UNKNOWN


def _may_harm(op: Op, own: Classes | None) -> bool:
    if op.kind == "cast":
        return "int" in op.detail[1] and not (
            op.detail[0] == "uint8" or (own is None and op.detail[1] in ("int32", "int64") and "int" in op.detail[0])
        )
    if op.kind == "fill":
        return bool(op.detail[0] != 0)
    return op.kind != "mix" and (op.kind != "expect" or own is not None)


def _own_classes(value: Value, source: Source) -> Classes | None:
    """Those of a ``Spec``, or of a few numbers in the sample itself."""
    if source.header.format == "spec":
        return stated_classes(source)
    if value.is_image or source.given is None or value.history.op is None:
        return None
    numbers = as_numpy(source.given)
    return (
        tuple(np.unique(numbers).astype(float).tolist())
        if numbers.dtype.kind in "biuf" and numbers.size <= 64
        else None
    )


def _cleans(ops: list[Op]) -> bool:
    """Whether user code replaces NaN and infinity."""
    outputs = (op.run((0.0, 1.0, float("nan"))) for op in ops if op.kind == "code" and op.run)
    return any(output is not None and bool(np.isfinite(output).all()) for output in outputs)
