"""Judges the values of each output key, once for each history and set of classes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from voxlint.analysis.roles import Roles, makes_classes
from voxlint.analysis.sampled_cases import SampledArray, SampledCases
from voxlint.analysis.values.delivered import delivery
from voxlint.analysis.values.images import Stored, image_harms
from voxlint.analysis.values.labels import LIKELY_CLASSES, LabelState, Replay
from voxlint.analysis.values.labels.soft import one_hot_harms, soft_harms
from voxlint.analysis.values.stored import stored_fault
from voxlint.engine.context import Context
from voxlint.engine.state import State
from voxlint.model.event import Event
from voxlint.model.harms import AlteredLabel, Classes, ErasedClass, Range, UnexpectedClass
from voxlint.model.history import (
    Cast,
    Expect,
    Fill,
    History,
    Mix,
    Operation,
    Relabel,
    UserCode,
)
from voxlint.model.observations import Observation
from voxlint.model.size import typical
from voxlint.model.value import UNKNOWN, Source, Value
from voxlint.readers.profiles import Profile, stated_classes
from voxlint.runtime.structure import as_numpy

MOST_NUMBERS = 64  # in a class vector

# No file is read for steps that harm none of these.
TRIAL_RANGES = ((0, 255), (-(2**15), 2**16))
TRIAL_CLASSES = (None, *LIKELY_CLASSES, (-1.0, 0.0, 1.0, 2.0, 4.0, 100.0, 2035.0))


class _Own(NamedTuple):
    """What is known of this very case's values."""

    classes: Classes | None
    range: Range | None = None
    is_label: bool = False


class _ValueVerdict(NamedTuple):
    harms: list[Event]
    look: SampledArray | None = None  # the sampled array whose classes were taken for this case's
    certain: Sequence[Event] = ()  # the harms for that show itself


_UNREAD = _Own(None)


class ValueJudge:
    """Finds the harm that steps do to the values of images and labels."""

    def __init__(self, roles: Roles, sampled: SampledCases) -> None:
        self._roles, self._sampled = roles, sampled
        self._verdicts: dict[Hashable, _ValueVerdict] = {}
        self._harmless: set[tuple[History, bool]] = set()

    def events(self, context: Context, end: State) -> Iterator[Event]:
        judged = [(key, _last_known(context, end, key)) for key in end.values]
        judged += [(use.helper, use.state) for use in context.uses if use.how == "concat"]
        for key, state in judged:
            value = state.values[key]
            source = value.source
            if source is None or not value.is_array:
                continue
            profile = context.voxels.profile(source) if context.voxels else None
            if profile is not None:
                yield from self._with_voxels(context, state, key, source, profile, is_output=state is end)
                continue
            own = _UNREAD if source.reader else _Own(_own_classes(value, source))
            yield from self._harms(context, key, value, source, own)
            is_jpeg_mask = source.header.format == "jpeg" and key == source.key and self._roles.is_label_map(key)
            if is_jpeg_mask and (fault := self._compression_fault(context, value, source)):
                yield fault

    def _with_voxels(
        self, context: Context, state: State, key: Hashable, source: Source, profile: Profile, is_output: bool
    ) -> Iterator[Event]:
        """The events on a key whose file was read. The figures of an output are noted on the case's input."""
        value = state.values[key]
        self._sampled.offer_array(context.sample, SampledArray(source, profile))
        own = _Own(profile.classes if profile.is_label else None, _range(profile), profile.is_label)
        harms = self._harms(context, key, value, source, own)
        yield from harms
        if not value.is_image:
            return
        role, fault = self._roles.settle(key, value, context.voxels), None
        if key == source.key and not (harms and profile.is_label):
            fault = stored_fault(context.plan, source, list(value.history.ops()), profile, role)
        if fault:
            yield fault
        figures, events = delivery(context, state, key, role, profile)
        if not fault and all(event.severity == "note" for event in harms):  # else they tell the cause
            yield from events
        if figures and is_output and (given := context.inputs.get(source.key)):
            others = tuple(each for each in given.delivered if each.key != key)
            context.inputs[source.key] = given._replace(delivered=(*others, figures))

    def _compression_fault(self, context: Context, value: Value, source: Source) -> Event | None:
        """The blur that JPEG has left in a sampled case's mask, and so in all."""
        look = self._sampled.typical(source.key)
        if look is None or not look.profile.is_blurred:
            return None
        return stored_fault(context.plan, source, list(value.history.ops()), look.profile, "label")

    def _harms(self, context: Context, key: Hashable, value: Value, source: Source, own: _Own) -> Sequence[Event]:
        if (harmless := (value.history, own.classes is None)) in self._harmless:
            return ()
        # All that a verdict reads of a case, so that it holds for any other of which the same is true.
        stored = [
            (name, given.header and (given.header.dtype, given.header.format)) for name, given in context.inputs.items()
        ]
        evidence = (key, value.history, own, value.is_image, value.copied, source.key, has_channels(source), *stored)
        verdict = self._verdicts.get(evidence)
        if verdict is None:
            ops = [op for op in value.history.ops() if _may_harm(op, own)]
            if not ops:
                self._harmless.add(harmless)
                return ()
            verdict = self._verdicts[evidence] = self._judge(context, key, value, source, own, ops)
        return verdict.certain if verdict.look and verdict.look.is_at(source) else verdict.harms

    def _judge(
        self, context: Context, key: Hashable, value: Value, source: Source, own: _Own, ops: list[Operation]
    ) -> _ValueVerdict:
        with_images = partial(self._also_acts_on, "image", context, key)
        replay = Replay(context.plan, with_images)
        if not value.is_image:
            return _ValueVerdict(_stray_classes(replay, value.history, own.classes))
        role = self._roles.settle(key, value, context.voxels)
        if role == "soft label" and (harms := soft_harms(context.plan, ops, with_images)):
            return _ValueVerdict(harms)
        if role != "label":
            return _ValueVerdict(self._image_harms(context, key, value.history, source, own))
        return self._judge_label(context, replay, key, value, source, own, ops)

    def _image_harms(self, context: Context, key: Hashable, history: History, source: Source, own: _Own) -> list[Event]:
        with_labels = partial(self._also_acts_on, "label", context, key)

        def harms_within(look: Callable[[], Range | None]) -> list[Event]:
            return image_harms(context.plan.steps, history, Stored(source.header.dtype, own.range, look), with_labels)

        is_asked = any(isinstance(op, UserCode | Cast) for op in history.ops())
        if is_asked and not any(harms_within(partial(Range, *ends)) for ends in TRIAL_RANGES):
            return []
        return harms_within(partial(self._stored_range, source))

    def _judge_label(
        self,
        context: Context,
        replay: Replay,
        key: Hashable,
        value: Value,
        source: Source,
        own: _Own,
        ops: list[Operation],
    ) -> _ValueVerdict:
        history = value.history
        if own.classes is None and not has_channels(source) and all(isinstance(op, UserCode) for op in ops):
            trials = (LabelState(classes, exact=classes is not None) for classes in TRIAL_CLASSES)
            if not any(replay.harms(history, start) for start in trials):
                return _ValueVerdict([])
        if any(makes_classes(context.plan, op) for op in ops) and not self._is_stored_as_label(source, own):
            cuts = one_hot_harms(context.plan, ops)
            stored = self._sampled.typical(source.key) if cuts else None
            is_cut = stored and stored.profile.is_probability
            return _ValueVerdict(cuts if is_cut else replay.harms(history, LabelState(None)))
        reworked = value.copied and not self._roles.is_label_map(key)  # a copy that is changed alone, as an input

        def harms_to(start: LabelState) -> list[Event]:
            harms = [event for event in replay.harms(history, start) if not (reworked and _is_own_doing(event.what))]
            return [event for event in harms if own.classes is not None or not _is_filtered(event.what)]

        look = None if own.classes is not None else self._sampled.typical(source.key, label=True)
        classes = look.profile.classes if look else own.classes
        if classes is None or len(classes) < 2:
            first, *others = (harms_to(LabelState(likely)) for likely in LIKELY_CLASSES)
            return _ValueVerdict(
                [event for event in first if all(event.cause in [e.cause for e in each] for each in others)]
            )
        start = LabelState(classes, True, set(classes) <= {0, 1} and has_channels(source))
        certain = harms_to(start)
        likely = harms_to(start._replace(exact=False)) if look else certain
        return _ValueVerdict(likely, look if likely != certain else None, certain)

    def _is_stored_as_label(self, source: Source, own: _Own) -> bool:
        if own.classes is not None or self._roles.is_plain_image(source.key):
            return own.classes is not None
        is_meant = self._roles.is_label_map(source.key)
        look = self._sampled.typical(source.key, label=is_meant)
        return look.profile.is_label if look else is_meant

    def _also_acts_on(self, role: str, context: Context, key: Hashable, step: int) -> bool:
        state = context.visits[step]
        given = state.previous.values if state.previous else {}
        others = (other for other in state.writes if other != key and other in given)
        return any(self._roles.settle(other, given[other]) == role for other in others)

    def _stored_range(self, source: Source) -> Range | None:
        if look := self._sampled.typical(source.key):
            return _range(look.profile)
        return Range(0, 255) if source.header.dtype == "uint8" else None


def _stray_classes(replay: Replay, history: History, classes: Classes | None) -> list[Event]:
    """The errors on a class that the sample itself holds, and that a step does not know."""
    if not classes:
        return []
    return [
        replace(event, what=replace(event.what, in_sample=True))
        for event in replay.harms(history, LabelState(classes, exact=True))
        if event.severity == "error" and isinstance(event.what, UnexpectedClass)
    ]


def _range(profile: Profile) -> Range:
    return Range(profile.summary.low, profile.summary.high)


def has_channels(source: Source) -> bool:
    return prod(map(typical, source.header.shape)) > prod(source.size)


def _is_own_doing(what: Observation) -> bool:
    return isinstance(what, AlteredLabel | ErasedClass) and what.why == "values" and not what.with_images


def _is_filtered(what: Observation) -> bool:
    return isinstance(what, ErasedClass) and what.why == "filtered"


def _last_known(context: Context, end: State, key: Hashable) -> State:
    """The last state in which the key's value is known.

    A step that raises or is not analysed hides no harm before it, unless its rule says that it makes classes.
    """
    for state in end.trail():
        if state.values.get(key, UNKNOWN) is not UNKNOWN:
            return state
        step = None if state.step is None else context.plan.steps[state.step]
        if step and step.rule and key in state.writes and step.facts.relabelling.result == "discretised":
            break
    return end


def _may_harm(op: Operation, own: _Own) -> bool:
    """Whether the operation can harm any values. Most cannot, which spares reading a file."""
    if isinstance(op, Cast):
        old, new = op.old, op.new
        widens = old == "uint8" or ("int" in old and new in ("int32", "int64"))
        return ("int" in new or new == "float16") and not widens
    if isinstance(op, Fill):
        return bool(op.value != 0)
    return not isinstance(op, Mix) and (not isinstance(op, Expect) or own.classes is not None)


def _own_classes(value: Value, source: Source) -> Classes | None:
    """The classes that a ``Spec`` states, or a few numbers in the sample itself."""
    if source.header.format == "spec":
        return stated_classes(source)
    if value.is_image or source.given is None or not any(isinstance(op, Relabel) for op in value.history.ops()):
        return None
    numbers = as_numpy(source.given)
    if numbers.dtype.kind not in "biuf" or numbers.size > MOST_NUMBERS:
        return None
    return tuple(np.unique(numbers).astype(float).tolist())
