"""Differences in channels, orientation and spacing."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from voxlint.analysis.comparison.difference import Difference, Side
from voxlint.analysis.geometry.pair import earlier_name
from voxlint.analysis.values.evaluator import parts_of
from voxlint.engine.plan import PlanStep
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model import affine as maps
from voxlint.model.finding import Severity
from voxlint.model.header import Header
from voxlint.model.history import Mix
from voxlint.model.size import FILE, Size, Span, origin_of
from voxlint.model.value import UNKNOWN, Value
from voxlint.model.wording import quoted
from voxlint.trace.walk import Trace

SPACING_TOLERANCE = 0.02
_CROSSWISE = str.maketrans("RLAP", "APRL")


class Geometry(NamedTuple):
    """The geometry that an image ends with if no random step fires."""

    channels: Size | None
    joined: list[Hashable]  # the keys that were loaded for them, in order
    orientation: str | None
    spacing: tuple[float, ...] | None
    turning: list[PlanStep]
    scaling: list[PlanStep]  # with the turns, which decide the axis that a spacing is for
    size: tuple[Size, ...]
    scale_varies: bool
    header: Header
    loading: list[PlanStep]


def geometry_of(traced: Trace, key: Hashable) -> Geometry | None:
    value = traced.ends[0].values.get(key, UNKNOWN)
    if not value.is_image or value.source is None:
        return None
    place, turning, scaling = _steady_place(traced, key, value)
    orientation = spacing = None
    if place is not None:
        rank, world = min(len(value.spatial), 3), maps.compose(value.source.header.affine, place)
        orientation, spacing = maps.axcodes(world, rank), maps.spacing(world)[:rank]
    channels = 0 if value.channel is None else value.shape[value.channel]
    joined = _joined(traced, value)
    source, varies = value.source, bool(value.grid.draws)
    loading = [] if source.step is None else [traced.context.plan.steps[source.step]]
    return Geometry(
        channels, joined, orientation, spacing, turning, scaling, value.spatial, varies, source.header, loading
    )


def _joined(traced: Trace, value: Value) -> list[Hashable]:
    if mix := next((op for op in value.history.ops() if isinstance(op, Mix)), None):
        return [key for part in parts_of(traced, mix) for key in _joined(traced, part)]
    return [value.source.key] if value.source else []


def _steady_place(
    traced: Trace, key: Hashable, value: Value
) -> tuple[maps.Affine | None, list[PlanStep], list[PlanStep]]:
    """Where the voxels would lie if no random step fired, the steps that turn them, and those that turn or scale."""

    def place_in(state: State) -> maps.Affine | None:
        return state.values.get(earlier_name(state, key, value), UNKNOWN).grid.place

    steady, turning, scaling = maps.IDENTITY, list[PlanStep](), list[PlanStep]()
    for state in reversed(list(traced.ends[0].trail())):
        if state.previous is None or state.step is None:
            continue
        before, after = place_in(state.previous), place_in(state)
        back, step = before and maps.inverse(before), traced.context.plan.steps[state.step]
        if back is None or after is None:
            return None, [], []
        if traced.context.is_random(step) or earlier_name(state, key, value) not in state.writes:
            continue
        move = maps.compose(back, after)
        steady = maps.compose(steady, move)
        turns = step.has(Trait.REORIENTS) or maps.axcodes(move) != "RAS"
        if turns:
            turning.append(step)
        if turns or step.has(Trait.RESPACES) or not np.allclose(maps.spacing(move), 1):
            scaling.append(step)
    return steady, turning, scaling


def _are_read_crosswise(one: Header, other: Header) -> bool:
    """Whether one pipeline reads a picture transposed against the other.

    A picture's affine is the same whether its rows or its columns come first.
    """
    return one.format == other.format and not one.located and one.transposed != other.transposed


def geometry_differences(trained: Geometry | None, evaluated: Geometry | None) -> Iterator[Difference]:
    if trained is None or evaluated is None:
        return
    counts = (trained.channels, evaluated.channels)
    if counts[0] != counts[1] and not any(isinstance(count, Span) for count in counts):
        yield Difference(
            "channels", Side(str(counts[0] or "no channel axis")), Side(str(counts[1] or "no channel axis"))
        )
    elif trained.joined != evaluated.joined and sorted(map(str, trained.joined)) == sorted(map(str, evaluated.joined)):
        yield Difference("channel order", Side(quoted(trained.joined)), Side(quoted(evaluated.joined)))
    if _are_read_crosswise(trained.header, evaluated.header) and evaluated.orientation:
        orientation = evaluated.orientation.translate(_CROSSWISE)
        trained, evaluated = (side._replace(turning=side.loading + side.turning) for side in (trained, evaluated))
        evaluated = evaluated._replace(orientation=orientation)
    ours, theirs = trained.spacing, evaluated.spacing
    if not (ours and theirs and trained.orientation and evaluated.orientation):
        return
    fewer, more = sorted((trained.orientation, evaluated.orientation), key=len)  # slices may be cut from volumes
    if turned := "?" not in fewer + more and fewer != "".join(code for code in more if code in fewer):
        sides = Side(trained.orientation, trained.turning), Side(evaluated.orientation, evaluated.turning)
        yield Difference("orientation", *sides)
    compared = (sorted(ours), sorted(theirs)) if turned else (ours, theirs)
    if len(ours) == len(theirs) and not np.allclose(compared[0], compared[1], SPACING_TOLERANCE):
        # Cropping at random and then resizing is augmentation: the scale varies, and the sizes agree.
        severity: Severity = "note" if trained.size == evaluated.size and trained.scale_varies else "warning"
        unit = " mm, on a made-up file" if origin_of(evaluated.header.shape) & FILE else " mm"
        shown = ["x".join(f"{size:.3g}" for size in sizes) + unit for sizes in (ours, theirs)]
        yield Difference("spacing", Side(shown[0], trained.scaling), Side(shown[1], evaluated.scaling), severity)
