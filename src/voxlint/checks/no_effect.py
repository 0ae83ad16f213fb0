"""A step or an argument does nothing.

On 2D data only the first entry of `rotate_range`, and only `range_x`, turns the image. Under `allow_missing_keys`, a
misspelt key is skipped in silence. Steps that accept `**kwargs` swallow misspelt arguments. `Orientationd` undoes the
random flips and quarter turns before it, a resize or `Spacingd` a random zoom, and a normalisation a random shift or
gain. A random crop may be as large as its image. `voxels=True` also shows a foreground crop that takes the background
for foreground, and noise that is meant for 0..1 but added to unscaled values.

Bad:
    check_pipeline([load, T.ScaleIntensityd("imgae", allow_missing_keys=True)], keys, [pair])
Good:
    check_pipeline([load, T.ScaleIntensityd("image", allow_missing_keys=True)], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from inspect import signature
from typing import Literal, NamedTuple

import numpy as np

from voxlint.analysis.run import Run
from voxlint.analysis.values.evaluator import each_after
from voxlint.checks._inversion import explained
from voxlint.engine.plan import PlanStep
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model.finding import Finding, Severity
from voxlint.model.harms import FaintAugmentation, IdleCrop
from voxlint.model.history import Blend, IntensityMap
from voxlint.model.observations import NotInverted, SkippedKey, StepRaises
from voxlint.model.privacy import private
from voxlint.model.size import Shape, origin_of
from voxlint.model.value import UNKNOWN
from voxlint.model.wording import nearest, quoted

_INTENSITIES = (0.0, 0.1, 0.25, 0.5, 1.0)


class Undone(NamedTuple):
    """A random step whose effect a later step takes back."""

    step: PlanStep
    by: PlanStep
    what: Literal["flip", "turn", "zoom", "change of intensity"]


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(NotInverted):
        cause, fix = explained(group.what.why, group.first.keys[0], group.what.original, "image")
        yield run.finding(group, f"{run.at(group.step)}, leaves {quoted(group.keys)} as it is", fix, [cause])
    yield from _missed_keys(run)
    yield from _idle_ranges(run)
    yield from _swallowed(run)
    yield from _undone(run)
    yield from _idle_crops(run)
    yield from _faint(run)


def _missed_keys(run: Run) -> Iterator[Finding]:
    reported: set[Hashable] = set()
    for group in run.groups(SkippedKey):
        step, names = run.steps[group.step or 0], quoted(group.keys)
        if len(group.by_case) < len(run.cases) or run.scope.no_sample or reported >= set(group.keys):
            continue
        others = [key for key in group.what.known if key not in step.keys]
        near = next((found for key in group.keys if (found := nearest(key, others, 0.75))), None)
        all_miss = len(group.keys) == len(step.keys)
        # A pipeline that is shared with unlabelled data names the absent key from its loader on.
        optional = any(
            other.has(Trait.LOADS) and set(other.keys) >= set(group.keys) and len(other.keys) > len(group.keys)
            for other in run.steps
        )
        if (near or all_miss) and not (optional and not near):
            reported |= set(group.keys)
            message = f"{step}, {'does nothing' if all_miss else 'skips a key'}: no case has {names} there"
            finding = run.finding(
                group, message, f"did you mean '{near}'?" if near else f"name keys that exist: {quoted(others[:8])}"
            )
            severity: Severity = "warning" if near or not run.scope.example else "note"
            yield replace(finding, severity=severity, meant=near, quoted_keys=tuple(others))


def _idle_ranges(run: Run) -> Iterator[Finding]:
    for step, value in run.visits:
        motion = step.facts.motion
        planar = motion.planar_angle and len(value.grid.size) == 2 and value.channel == 0 and not run.scope.no_sample
        if planar and not any(map(any, motion.angles[:1])) and any(map(any, motion.angles[1:])):
            message = f"{step}, never turns {quoted(step.keys)}: in 2D only {motion.planar_angle} counts"
            yield run.about_step("no-effect", "warning", step, message, f"give the angle as {motion.planar_angle}")
        elif motion.idle and step.chance > 0:
            message = f"{step}, has no range to draw from"
            yield run.about_step("no-effect", "note", step, message, "give it a range, or remove it")


def _swallowed(run: Run) -> Iterator[Finding]:
    raising = {group.step for group in run.groups(StepRaises)}
    for step, _ in run.visits:
        if (unknown := step.facts.swallowed) and step.index not in raising:
            near = nearest(unknown[0], list(signature(type(step.original).__init__).parameters))
            message = f"{step}, has no argument {quoted(unknown)}, and takes it without complaint"
            fix = f"did you mean {near}?" if near else "remove it"
            yield run.about_step("no-effect", "warning", step, message, fix)


def _undone(run: Run) -> Iterator[Finding]:
    for step, later, what in undone(run):
        fix = f"put {later.name} before step {step.index}"
        if what == "zoom" and not later.has(Trait.RESPACES):
            fix = f"give {step.name} keep_size=True"
        yield run.about_step("no-effect", "warning", step, f"{later}, undoes the random {what} of {step}", fix)
    for step, join in too_late(run):
        message = f"{step}, changes {quoted(step.keys)} after {run.at(join)}, has copied the voxels"
        yield run.about_step(
            "no-effect", "warning", step, message, f"put it before step {join}, or name the joined key"
        )


def _idle_crops(run: Run) -> Iterator[Finding]:
    for step in whole_crops(run):
        message = f"{step}, always takes the whole of {quoted(step.keys)}, which earlier steps have made no larger"
        yield run.about_step("no-effect", "warning", step, message, "crop a smaller patch, or remove the step")
    for group in run.groups(IdleCrop):
        if not run.covers(group.by_case, group.step):
            continue
        message = f"{run.at(group.step)}, cuts nothing: it finds foreground at every edge of {quoted(group.keys)}"
        if (background := group.what.background) is None:
            yield run.finding(group, message, "remove it, or give it a select_fn that leaves the background out")
        else:
            details = [private(f"the background is near {background:.3g} there")]
            fix = "give it a select_fn that leaves the background out, or crop before the values are changed"
            yield replace(run.finding(group, message, fix, details), severity="warning")


def _faint(run: Run) -> Iterator[Finding]:
    for group in run.groups(FaintAugmentation):
        if 2 * len(group.by_case) > len(run.cases):
            message = f"{run.at(group.step)}, changes {quoted(group.keys)} by less than a thousandth of its range"
            details = [private(f"it is given values of {group.what.given}")]
            yield run.finding(group, message, "scale the intensities before this step", details)


def undone(run: Run) -> Iterator[Undone]:
    for step, _ in run.visits:
        if not step.random:
            continue
        if step.has(Trait.FLIPS) or step.has(Trait.QUARTER_TURNS):
            what: Literal["flip", "turn"] = "flip" if step.has(Trait.FLIPS) else "turn"
            yield from (Undone(step, later, what) for later in _reading_affine(run, step, Trait.REORIENTS))
        elif (zooms := step.facts.motion.zooms) and zooms[0] != zooms[1]:
            if later := _resizing(run, step) or next(_reading_affine(run, step, Trait.RESPACES), None):
                yield Undone(step, later, "zoom")
        elif not step.spatial and step.keys:
            first, *others = (_rescaling(run, step, key) for key in step.keys)
            if first and all(others):
                yield Undone(step, first, "change of intensity")


def _after(run: Run, step: PlanStep) -> Iterator[PlanStep]:
    return (later for later, _ in run.visits if later.index > step.index)


def _reading_affine(run: Run, step: PlanStep, trait: Trait) -> Iterator[PlanStep]:
    for later, value in run.visits:
        follows = later.index > step.index and later.has(trait) and set(step.keys) <= set(later.keys)
        if follows and value.grid.draws and value.grid.stale is None:
            yield later


def _sizes(state: State | None, key: Hashable) -> tuple[Shape, Shape]:
    """The key's size before and after the step that made the state."""
    if state is None or state.previous is None:
        return (), ()
    return state.previous.values.get(key, UNKNOWN).grid.size, state.values.get(key, UNKNOWN).grid.size


def _resizing(run: Run, step: PlanStep) -> PlanStep | None:
    """The step that stretches a zoomed image to one size, before any has cropped or padded it."""
    visits, key = run.first.context.visits, step.keys[0]
    given, zoomed = _sizes(visits[step.index], key)
    if given == zoomed:
        return None
    for later in _after(run, step):
        before, after = _sizes(visits[later.index], key)
        if before != after:
            stretches = later.resampler == "interpolate" and not later.random and not later.facts.motion.zooms
            return later if stretches and before == zoomed and not origin_of(after) else None
    return None


def _rescaling(run: Run, step: PlanStep, key: Hashable) -> PlanStep | None:
    """The step that gives the same values whether or not ``step`` has fired."""
    rescaling = (each for each in _after(run, step) if each.facts.intensity.rescales and key in each.keys)
    later = next((each for each in rescaling if not each.random), None)
    if later is None or (value := run.first.context.visits[later.index].values.get(key)) is None:
        return None
    ops = [op for op in value.history.ops() if op.step >= step.index and not isinstance(op, Blend)]
    drawn, scaling = (next((op for op in ops if op.step == each.index), None) for each in (step, later))
    if not (isinstance(drawn, IntensityMap) and isinstance(scaling, IntensityMap)):
        return None
    if not all(isinstance(op, IntensityMap) and op.random for op in ops if op is not scaling):
        return None
    plain = each_after(scaling, _INTENSITIES)
    if not (spread := np.ptp(plain)) > 0:  # a window that lies elsewhere
        return None
    for seed in range(2):
        changed = each_after(drawn, _INTENSITIES, seed)
        is_undone = np.allclose(each_after(scaling, changed), plain, rtol=0, atol=1e-4 * spread)
        if np.allclose(changed, _INTENSITIES) or not is_undone:
            return None
    return later


def whole_crops(run: Run) -> Iterator[PlanStep]:
    """Random crops that an earlier step leaves no room, whatever the size of the files."""
    for step, _ in run.visits:
        if step.random and step.has(Trait.CROPS) and step.keys:
            traces = (run.trace(run.first_case, any_size) for any_size in (False, True))
            sizes = (_sizes(traced.context.visits.get(step.index), step.keys[0]) for traced in traces)
            if all(before and before == after and not origin_of(before) for before, after in sizes):
                yield step


def too_late(run: Run) -> Iterator[tuple[PlanStep, int]]:
    """Random steps on keys that were already joined into another and are not used again, each with the join."""
    traced = run.first
    joins = {use.helper: use.step for use in traced.context.uses if use.how == "concat"}
    if not joins:
        return
    for step, _ in run.visits:
        if not (step.random and step.keys and all(joins.get(key, step.index) < step.index for key in step.keys)):
            continue
        joined = traced.context.visits[joins[step.keys[0]]].writes
        later = (state for index, state in traced.context.visits.items() if index > step.index)
        used = any(set(state.reads) & set(step.keys) and set(state.writes) - set(state.reads) for state in later)
        if (
            not used
            and set(joined).isdisjoint(step.keys)
            and all(run.roles.stated(key) != "label" for key in step.keys)
        ):
            yield step, joins[step.keys[0]]
