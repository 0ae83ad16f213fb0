"""What reaches the network, from the real values of a case: each key's figures, and the step that ruins one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from voxlint.engine.context import Context
from voxlint.engine.plan import PlanStep
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model.case import Case, Role
from voxlint.model.delivered import Delivered
from voxlint.model.event import Event
from voxlint.model.finding import Severity
from voxlint.model.harms import BadVoxels, FaintAugmentation, FlatImage, Harm, IntegerOverflow, LostClass, Range
from voxlint.readers.profiles import Profile
from voxlint.voxels.classes import Fate, fates
from voxlint.voxels.fields import SAMPLE, Doubt, Field, Held, Moved, extremes
from voxlint.voxels.flow import Flow
from voxlint.voxels.intensities import IntensityChange, intensity_change
from voxlint.voxels.mapped import MapFailed, Mapped

ALL = 0.998  # of the tissue. A bone window leaves more than the rest unclipped
MOST_AT_TOP = 0.9  # a lung window leaves more than the rest below its top
MUCH_AT_TOP = 0.25  # in a window that was written for values that the image lacks
NARROW_BULK = 0.005
FAINT = 1e-3  # of the range of an image that has not been scaled
UNSCALED = 100  # the width of such a range
MOST_CUT, MUCH_CUT = 0.9, 0.5
IGNORED = (-1, 255)  # classes by which voxels are usually left out of the loss


class Delivery(NamedTuple):
    """One key's figures at the end of the pipeline, and the harm that it met on the way."""

    figures: Delivered | None  # where the values could be followed to the end
    events: Sequence[Event]


def delivery(context: Context, end: State, key: Hashable, role: str, profile: Profile) -> Delivery:
    flow, source = Flow(context), end.values[key].source
    states = takewhile(lambda state: key in state.values and state.values[key].source is source, end.trail())
    try:
        state, field = next(((each, field) for each in states if (field := flow.field(each, key))), (end, None))
        if field is None:
            return Delivery(None, ())
        is_label = role == "label" and profile.is_label
        ends = extremes(field.sample) if field.is_small or is_label else field.bounds
        figures = Delivered(key, float(ends[:, 0].min()), float(ends[:, 1].max()))
        found = Delivery(figures, ())
        if is_label and profile.classes:
            found = _of_label(context, field, figures, profile.classes)
        elif role == "image":
            is_input = context.plan.roles.stated(key) == "image" or not end.values[key].copied
            found = _of_image(context, field, figures, "warning" if is_input else "note")
    except MapFailed:
        return Delivery(None, ())
    return found if state is end else Delivery(None, [e for e in found.events if not isinstance(e.what, BadVoxels)])


def keys_not_followed(cases: Sequence[Case], roles: Mapping[Hashable, Role]) -> list[Hashable]:
    """Images and labels that some case ends with, although their values there are not known."""
    found: dict[Hashable, None] = {}
    for case in cases:
        if case.outputs and case.inputs and all(given.voxels for given in case.inputs.values()):
            known = {each.key for given in case.inputs.values() for each in given.delivered}
            found |= {leaf.path[0]: None for leaf in case.outputs[0].leaves if leaf.path and leaf.path[0] not in known}
    return [key for key in found if key in roles and roles[key].name in ("image", "label")]


def _of_image(context: Context, last: Field, figures: Delivered, severity: Severity) -> Delivery:
    key, events, clipped = figures.key, [], np.zeros(2)
    for field in last.lineage()[1:]:
        if field.step is None:
            continue
        step = context.plan.steps[field.step]
        if type(field) is Field:
            events += _faint(step, key, field)
            continue
        channels = list(_greys_of(step, field))
        if channels:
            clipped = np.maximum(clipped, _clipped(field, np.array([each.limits for each in channels]), last))
        if harm := _harm(step, field, channels, last):
            events.append(Event(harm, "note" if _is_meant(step, field, harm) else severity, step.index, (key,)))
            break
    return Delivery(figures._replace(clipped=min(float(clipped.sum()), 1.0)), events)


def _clipped(field: Field, limits: np.ndarray, last: Field) -> np.ndarray:
    """The shares of the last field's voxels that a step set to the lower and to the upper limit of their channel."""
    later = last.lineage()[len(field.lineage()) :]
    values, count = field.sample, field.sample.shape[1]
    is_cut = any(isinstance(each, Moved) and (each.crops or each.pads) for each in later)
    if is_cut and not np.isnan(limits).all() and not any(isinstance(each, Held) and each.rearranged for each in later):
        points = tuple(np.indices(last.size).reshape(3, -1)) if last.is_small else last.spread(SAMPLE // 4)
        count = len(points[0])
        for each in reversed(later):
            points = each.backward(points) if isinstance(each, Moved) else points
        values = field.at(points) if len(points[0]) else values[:, :0]
    return np.asarray((values[:, None] == limits[..., None]).sum(axis=2).mean(axis=0) / count)


def _greys_of(step: PlanStep, field: Field) -> Iterator[IntensityChange]:
    """For each channel, where the step maps the values of one image."""
    maps_one = field.combined == 1 and (isinstance(field, Mapped) or (isinstance(field, Held) and not field.rearranged))
    if not maps_one or len(field.given.sample) not in (1, len(field.sample)):
        return
    for given, made in zip(np.broadcast_to(field.given.sample, field.sample.shape), field.sample):
        finite = np.isfinite(given) & np.isfinite(made)
        yield intensity_change(given[finite], made[finite], step.facts.intensity) if finite.any() else IntensityChange()


def _harm(step: PlanStep, field: Field, channels: Sequence[IntensityChange], last: Field) -> Harm | None:
    if isinstance(field, Moved) and not field.crops:
        return None
    given, made = field.given.bounds, extremes(field.sample) if isinstance(field, Moved) else field.bounds
    before = Range(float(given[:, 0].min()), float(given[:, 1].max()))
    if not np.isfinite(field.sample).all() and np.isfinite(field.given.sample).all():
        return None if np.isfinite(last.sample).all() else BadVoxels("computed")
    varied = given[:, 0] < given[:, 1]
    flat = (made[:, 0] == made[:, 1]) & (varied if len(given) == len(made) else varied.any())
    if flat.all() or (flat.any() and len(given) == len(made) and not isinstance(field, Moved)):
        why = "cropped" if isinstance(field, Moved) else "constant"
        return FlatImage(why, before, channel=None if flat.all() else int(np.argmax(flat)))  # type: ignore[arg-type]
    does = step.facts.intensity
    for number, each in enumerate(channels):
        channel = number if len(channels) > 1 else None
        if each.wraps:
            why = "cast" if step.has(Trait.CONVERTS) else "arithmetic"
            return IntegerOverflow(why, field.sample.dtype.name, before)  # type: ignore[arg-type]
        if does.window and does.window[0] < 0 <= before.low and each.at_top >= MUCH_AT_TOP:
            return FlatImage("unshifted", before, each.at_top, channel)
        if each.merged >= ALL or each.at_top >= MOST_AT_TOP:
            return FlatImage("saturated", before, each.merged, channel)
        if does.output and not does.window and not does.standardises and each.bulk < NARROW_BULK:
            return FlatImage("outlier", before, ALL, channel)
    return None


def _is_meant(step: PlanStep, field: Field, harm: Harm) -> bool:
    """Whether the harm may be intended.

    A mask may be empty, and one of several windows may be; a step for predictions makes few greys on purpose.
    """
    if not isinstance(harm, FlatImage):
        return False
    added = harm.channel is not None and len(field.given.sample) != len(field.sample)
    return added or field.combined > 1 or (harm.why == "saturated" and step.facts.relabelling.result != "unknown")


def _faint(step: PlanStep, key: Hashable, field: Field) -> list[Event]:
    if not (noise := step.facts.intensity.noise):
        return []
    low, high = np.quantile(field.sample.astype(np.float32), (0.005, 0.995)).tolist()
    is_faint = high - low >= UNSCALED and noise < FAINT * (high - low)
    return [Event(FaintAugmentation(Range(low, high)), "warning", step.index, (key,))] if is_faint else []


def _of_label(context: Context, field: Field, figures: Delivered, classes: Sequence[float]) -> Delivery:
    found = fates(field, classes)
    lost: dict[tuple[int, str, Severity], dict[float, float]] = {}
    for name, fate in found.items():
        if fate.at and fate.at.step is not None and fate.kept <= 1 - MUCH_CUT:
            step = context.plan.steps[fate.at.step]
            others = [other for other in found.values() if other.at is not fate.at or other.kept]
            if verdict := _loss(step, name, fate, len(others) / len(found), figures.key):
                lost.setdefault((step.index, *verdict), {})[name] = fate.kept
    gravest = {each[0]: each for each in sorted(lost, key=lambda each: (each[2] == "warning", each[1] != "most"))}
    events = [
        Event(LostClass(why, tuple(kept), max(kept.values())), severity, step, (figures.key,))  # type: ignore[arg-type]
        for (step, why, severity), kept in lost.items()
        if gravest[step] == (step, why, severity)
    ]
    ends = [figures.low, figures.high, *(value for fate in found.values() for value in fate.values)]
    shares = {name: (fate.before, fate.after) for name, fate in found.items()}
    return Delivery(figures._replace(low=float(min(ends)), high=float(max(ends)), shares=shares), events)


def _loss(step: PlanStep, name: float, fate: Fate, spared: float, key: Hashable) -> tuple[str, Severity] | None:
    """Why a class is lost, and how grave that is. ``spared`` is the share of the classes that the step leaves."""
    field, effect = fate.at, step.facts.relabelling
    assert field is not None
    if fate.is_cut:
        # A crop around chosen classes, after a random move, or to one slice may well leave a class out.
        meant = step.option("source_key") == key or bool(field.doubt & Doubt.DRAWN) or name in IGNORED
        meant = meant or field.size.count(1) > field.given.size.count(1)
        return "most" if fate.kept else "crop", "note" if meant or fate.kept > 1 - MOST_CUT else "warning"
    if fate.kept or name in IGNORED:
        return None
    if isinstance(field, Moved):
        return "resampling", "warning"
    if not spared:
        return "selection", "note"
    if step.rule is None:
        stacks = len(field.sample) > len(field.given.sample)
        return ("converter", "warning" if spared >= 0.5 else "note") if stacks else None
    if step.facts.intensity.on_labels in ("masks", "thresholds") and len(step.keys) == 1:
        return None  # it is there to pick some classes
    return ("filter", "warning") if effect.result in ("same", "unknown") and effect.selected is None else None
