"""Traces and judges cases one at a time, keeping only what the report needs."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from voxlint.analysis.alignment import Alignment
from voxlint.analysis.looks import Looks
from voxlint.analysis.roles import Roles
from voxlint.analysis.values import ValueJudge
from voxlint.data.scan import CaseVoxels
from voxlint.data.structure import leaves
from voxlint.model.event import Event
from voxlint.model.layout import Layout, Leaf
from voxlint.model.size import Span, highest, show
from voxlint.model.spec import Spec
from voxlint.model.value import ARRAY_KINDS, SHAPE_ONLY, UNKNOWN, Value
from voxlint.report.report import Case
from voxlint.trace.context import Outlook
from voxlint.trace.plan import Plan
from voxlint.trace.walk import Trace, trace
from voxlint.trace.world import World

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
    keys: Sequence[Hashable] | None
    labels: Sequence[Hashable] | None
    batch_size: int
    outlook: Outlook
    voxels: bool


class Examined(NamedTuple):
    case: Case
    events: Sequence[Event]
    cached_bytes: float  # what a CacheDataset keeps of it


def bytes_of(held: Value | Leaf) -> float:
    return prod(map(highest, held.shape)) * _BYTES.get(held.dtype, 8) if held.kind in ARRAY_KINDS else 0


def bytes_held(world: World) -> float:
    return sum(map(bytes_of, world.values.values())) * prod(map(highest, world.patches))


class Examiner:
    def __init__(self, transform: Any, options: Options) -> None:
        self.plan, self.options, self.looks = Plan(transform), options, Looks()
        self.roles = Roles(self.plan, options.labels, self.looks)
        self._alignment = Alignment(self.roles, options.keys, options.batch_size)
        self._values = ValueJudge(self.roles, self.looks)
        self._layouts: dict[tuple[Layout, ...], tuple[Layout, ...]] = {}
        self._dictionaries: dict[tuple[Hashable, int], tuple[Any, tuple[Leaf, ...]]] = {}
        self._last_cached = next((step.index for step in self.plan.steps if step.random), len(self.plan.steps)) - 1

    def progress(self) -> tuple[Any, ...]:
        """The arguments of ``resumed``, which let a worker judge by the same roles."""
        return (self.plan.transform, self.options, self.looks.seen)

    @classmethod
    def resumed(cls, transform: Any, options: Options, looks: dict[Hashable, Any]) -> Examiner:
        examiner = cls(transform, options)
        for key, look in looks.items():
            examiner.looks.offer(key, look)
        return examiner

    def trace(self, sample: Mapping[Hashable, Any], general: bool = False) -> Trace:
        if general:
            return trace(self.plan, sample, self.options.outlook._replace(general=True))
        return trace(self.plan, sample, self.options.outlook, CaseVoxels() if self.options.voxels else None)

    def examine(self, sample: Mapping[Hashable, Any]) -> Examined:
        return self.judge(self.trace(sample))

    def judge(self, traced: Trace) -> Examined:
        context = traced.context
        events = list(context.events)
        raises = any(event.severity == "error" and "origin" not in event.facts for event in events)
        for end in traced.ends:
            events += self._values.events(context, end)
            events += self._alignment.events(context, end)
            events += _stray_axes(end)
        if context.voxels:
            events += context.voxels.events
            for key, value in traced.start.values.items():
                if key in context.inputs and value.source:
                    context.inputs[key] = context.inputs[key]._replace(voxels=context.voxels.summary(value.source))
        outputs = () if raises else tuple([self._layout(end) for end in traced.ends])
        case = Case(context.inputs, self._layouts.setdefault(outputs, outputs))
        return Examined(case, events or (), bytes_held(context.visits.get(self._last_cached, traced.start)))

    def _layout(self, end: World) -> Layout:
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
        return Layout(tuple(found), end.patches, _shared_ranges(end) if end.patches else frozenset())

    def _shared_leaves(self, key: Hashable, held: Any) -> tuple[Leaf, ...]:
        """Readers give one metadata dictionary for all files of one structure."""
        if (key, id(held)) not in self._dictionaries:
            if len(self._dictionaries) > 64:
                self._dictionaries.clear()
            self._dictionaries[key, id(held)] = (held, leaves(held, (key,)))
        return self._dictionaries[key, id(held)][1]


def _shared_ranges(end: World) -> frozenset[Hashable]:
    whole = next(world for world in end.trail() if not world.patches)
    return frozenset(size.cause for value in whole.values.values() for size in value.shape if isinstance(size, Span))


def _stray_axes(end: World) -> Iterator[Event]:
    """Images that reach the network with an axis too many or in the wrong place."""
    for key, value in end.values.items():
        if (value.channel == 0 and len(value.grid.size) <= 3) or not value.is_image or value.source is None:
            continue
        facts = {"shape": show(value.shape), "channel": value.channel}
        if value.channel == 0 and 1 in value.grid.size and value.grid.place is not None:
            yield Event("extra-axis", "warning", _last_reshaping(end, key), (key,), {"why": "fourth", **facts})
        elif value.channel == len(value.shape) - 1 and _never_moved(end, key):
            guessed = value.source.header.format in SHAPE_ONLY
            yield Event(
                "no-channel", "note" if guessed else "warning", value.source.step, (key,), {"at_end": True, **facts}
            )


def _never_moved(end: World, key: Hashable) -> bool:
    """Whether steps act on the key, and none puts its channel axis first even for a while."""
    seen = [world.values[key] for world in end.trail() if key in world.writes and key in world.values]
    return bool(seen) and all(value.channel == end.values[key].channel for value in seen)


def _last_reshaping(end: World, key: Hashable) -> int | None:
    for world in end.trail():
        if (
            world.previous
            and key in world.values
            and len(world.previous.values.get(key, UNKNOWN).shape) != len(world.values[key].shape)
        ):
            return world.step
    return None
