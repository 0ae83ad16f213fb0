"""Random steps whose draws cannot reach the network."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from voxlint.analysis.run import Run
from voxlint.engine.plan import PlanStep
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model.history import Blend, Computed, IntensityMap
from voxlint.model.size import Shape, origin_of
from voxlint.model.value import UNKNOWN

_INTENSITIES = (0.0, 0.1, 0.25, 0.5, 1.0)


class Undone(NamedTuple):
    """A random step whose effect a later step takes back."""

    step: PlanStep
    by: PlanStep
    what: Literal["flip", "turn", "zoom", "change of intensity"]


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
    plain = _mapped(scaling, _INTENSITIES)
    if not (spread := np.ptp(plain)) > 0:  # a window that lies elsewhere
        return None
    for seed in range(2):
        changed = _mapped(drawn, _INTENSITIES, seed)
        if np.allclose(changed, _INTENSITIES) or not np.allclose(
            _mapped(scaling, changed), plain, rtol=0, atol=1e-4 * spread
        ):
            return None
    return later


def _mapped(op: Computed, values: Sequence[float], seed: int = 0) -> list[float]:
    """What the step makes of these values, or NaN where it raises."""
    output = op.run(values, seed) if op.run else None
    if output is None or not output.size:
        return [np.nan] * len(values)
    bands = output[0].ravel() if output.ndim > 1 and len(output) == op.channels_before else output.ravel()
    return [float(bands[(2 * band + 1) * len(bands) // (2 * len(values))]) for band in range(len(values))]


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
