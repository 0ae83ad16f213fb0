"""Traces and judges cases one at a time, keeping only what the report needs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

from voxlint.analysis.geometry.alignment import Alignment
from voxlint.analysis.geometry.coordinates import coordinate_events
from voxlint.analysis.geometry.guessed_axes import with_doubts_on_axes
from voxlint.analysis.roles import Roles
from voxlint.analysis.sampled_cases import SampledCases
from voxlint.analysis.values.judge import ValueJudge
from voxlint.engine.cache import Cache
from voxlint.engine.context import Context, Scope
from voxlint.engine.plan import Plan
from voxlint.engine.state import State
from voxlint.model.case import Basis, Case, Role, Sample
from voxlint.model.event import Event
from voxlint.model.layout import Layout, Leaf
from voxlint.model.names import KeyRoles
from voxlint.model.observations import ExtraAxis, InternalError, Misaligned, NoChannel
from voxlint.model.size import Span, highest
from voxlint.model.spec import Spec
from voxlint.model.store import Store
from voxlint.model.value import ARRAY_KINDS, SHAPE_ONLY, UNKNOWN, Value
from voxlint.readers.case_voxels import CaseVoxels
from voxlint.rules import find_rule
from voxlint.runtime.structure import leaves
from voxlint.trace.walk import Trace, trace

_BYTES = {
    "bool": 1,
    "uint8": 1,
    "int8": 1,
    "int16": 2,
    "uint16": 2,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "int32": 4,
}


class Options(NamedTuple):
    """The options of one check that bear on how each case is traced and judged."""

    keys: Sequence[Hashable] | None
    labels: Sequence[Hashable] | None
    batch_size: int
    scope: Scope
    voxels: bool
    sampled: Sequence[Sample] = ()  # the same few cases, whatever the order of the data and whichever worker asks
    arrays: bool = False  # the steps are array transforms
    store: Store | None = None


class Examined(NamedTuple):
    """What is kept of one case after it is traced and judged."""

    case: Case
    events: Sequence[Event]
    cached_bytes: float  # what a CacheDataset keeps of it
    bases: Mapping[int, Basis] = {}  # of the steps that no rule described
    drawing: Collection[int] = ()  # steps whose code was seen to draw
    roles: Mapping[Hashable, Role] = {}  # where the sampled cases overturned a guess


def bytes_of(held: Value | Leaf) -> float:
    if held.kind not in ARRAY_KINDS:
        return 0
    return prod([size if type(size) is int else highest(size) for size in held.shape]) * _BYTES.get(held.dtype, 8)


def bytes_held(state: State) -> float:
    held = sum(map(bytes_of, state.values.values()))
    return held * prod(map(highest, state.patches)) if state.patches else held


class Examiner:
    """Traces and judges cases.

    Any worker may build its own: what it finds in a case does not depend on the cases that it saw before.
    """

    def __init__(self, transform: object, options: Options) -> None:
        self.plan = Plan(transform, find_rule, options.arrays, options.store, KeyRoles(options.labels))
        self.options, self.cache = options, Cache(options.sampled)
        self.sampled = SampledCases(options.sampled, partial(self.trace, voxels=False))
        self.roles = Roles(self.plan, self.sampled)
        self._alignment = Alignment(self.roles, options.keys, options.batch_size)
        self._analyses = (
            ("the values of images and labels", ValueJudge(self.roles, self.sampled).events),
            ("alignment", self._alignment.events),
            ("boxes and points", partial(coordinate_events, options.keys)),
            ("the axes of the output", _stray_axes),
        )
        self._layouts: dict[tuple[Layout, ...], tuple[Layout, ...]] = {}
        self._dictionaries: dict[tuple[Hashable, int], tuple[Any, tuple[Leaf, ...]]] = {}
        self._last_cached = next((step.index for step in self.plan.steps if step.random), len(self.plan.steps)) - 1

    def trace(self, sample: Sample, any_size: bool = False, voxels: bool = True) -> Trace:
        scope = self.options.scope._replace(any_size=True) if any_size else self.options.scope
        try:
            reads = voxels and self.options.voxels and not any_size
            return trace(self.plan, sample, scope, CaseVoxels() if reads else None, self.cache)
        except Exception as error:
            context, unknown = (
                Context(self.plan, sample, scope, None, self.cache),
                State(dict.fromkeys(sample, UNKNOWN)),
            )
            context.events.append(Event(InternalError.of(error, "the pipeline"), "warning"))
            context.before, context.unseen_keys = unknown, True
            return Trace(context, unknown, [unknown])

    def examine(self, sample: Sample) -> Examined:
        return self.judge(self.trace(sample))

    def judge(self, traced: Trace) -> Examined:
        context = traced.context
        events = list(context.events)
        self.sampled.offer_trace(traced)
        raises = any(event.severity == "error" and event.origin is None for event in events)
        for end in traced.ends:
            for subject, analysis in self._analyses:
                try:
                    events += analysis(context, end)
                except Exception as error:
                    events.append(Event(InternalError.of(error, subject), "warning"))
        events += self._before_gaps(traced)
        if context.scope.no_sample:
            events = with_doubts_on_axes(context, events)
        if context.voxels:
            events += context.voxels.events
            for key, value in traced.start.values.items():
                if key in context.inputs and value.source:
                    context.inputs[key] = context.inputs[key]._replace(voxels=context.voxels.summary(value.source))
        outputs: tuple[Layout, ...] = ()
        try:
            untraced = None
            if context.unseen_keys:
                untraced = tuple(sorted(index for index, basis in context.bases.items() if basis == "unknown"))
            outputs = () if raises else tuple([self._layout(end, untraced) for end in traced.ends])
        except Exception as error:
            events.append(Event(InternalError.of(error, "batching"), "warning"))
        case = Case(context.inputs, self._layouts.setdefault(outputs, outputs))
        return Examined(
            case,
            events or (),
            bytes_held(context.visits.get(self._last_cached, traced.start)),
            context.bases,
            context.drawing or (),
            self.roles.overturned,
        )

    def _before_gaps(self, traced: Trace) -> Iterator[Event]:
        """Keys that have parted before a step that is not analysed. Their sizes it may well change."""
        context = traced.context
        for step in (step for step, basis in context.bases.items() if basis == "unknown"):
            after = context.visits.get(step)
            if after is None or after.previous is None:
                continue
            try:
                for event in self._alignment.of_outputs(context, after.previous):
                    is_lost = any(traced.ends[0].values.get(key) is UNKNOWN for key in event.keys)
                    if is_lost and isinstance(event.what, Misaligned):
                        yield event
            except Exception as error:
                yield Event(InternalError.of(error, "alignment"), "warning")

    def _layout(self, end: State, untraced: tuple[int, ...] | None) -> Layout:
        found: list[Leaf] = []
        for key, value in end.values.items():
            if value.batched and value.kind == "array":
                found.append(value.batched[0]._replace(path=(key,), shape=value.shape))
            elif value.batched and value.kind == "object":
                found += [leaf._replace(path=(key, *leaf.path)) for leaf in value.batched]
            elif value.kind != "object":
                found.append(Leaf((key,), value.kind, value.dtype, value.shape))
            elif isinstance(value.literal, dict):
                found += self._shared_leaves(key, value.literal)
            else:
                found += leaves("a path" if isinstance(value.literal, Spec) else value.literal, (key,))
        return Layout(tuple(found), end.patches, _shared_ranges(end) if end.patches else frozenset(), untraced)

    def _shared_leaves(self, key: Hashable, held: object) -> tuple[Leaf, ...]:
        """The leaves of a dictionary, computed once.

        Readers give one metadata dictionary for all files of one structure.
        """
        if (key, id(held)) not in self._dictionaries:
            if len(self._dictionaries) > 64:
                self._dictionaries.clear()
            self._dictionaries[key, id(held)] = (held, leaves(held, (key,)))
        return self._dictionaries[key, id(held)][1]


def _shared_ranges(end: State) -> frozenset[Hashable]:
    whole = next(state for state in end.trail() if not state.patches)
    return frozenset(size.cause for value in whole.values.values() for size in value.shape if isinstance(size, Span))


def _stray_axes(context: Context, end: State) -> Iterator[Event]:
    """Images that reach the network with an axis too many or in the wrong place."""
    for key, value in end.values.items():
        if (value.channel == 0 and len(value.grid.size) <= 3) or not value.is_image or value.source is None:
            continue
        if value.channel == 0 and 1 in value.grid.size and value.grid.place is not None:
            yield Event(ExtraAxis("fourth", value.shape), "warning", _last_reshaping(end, key), (key,))
        elif value.channel == len(value.shape) - 1 and _never_moved(end, key):
            last = NoChannel(value.shape, value.channel, at_end=True)
            guessed = value.source.header.format in SHAPE_ONLY
            yield Event(last, "note" if guessed else "warning", value.source.step, (key,))


def _never_moved(end: State, key: Hashable) -> bool:
    """Whether steps act on the key, and none puts its channel axis first even for a while."""
    seen = [state.values[key] for state in end.trail() if key in state.writes and key in state.values]
    return bool(seen) and all(value.channel == end.values[key].channel for value in seen)


def _last_reshaping(end: State, key: Hashable) -> int | None:
    for state in end.trail():
        if (
            state.previous
            and key in state.values
            and len(state.previous.values.get(key, UNKNOWN).shape) != len(state.values[key].shape)
        ):
            return state.step
    return None
