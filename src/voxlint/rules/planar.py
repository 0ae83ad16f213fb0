"""The errors that come of how MONAI, from 1.6, counts the spatial axes of a 2D image apart from its shape.

A lazy step that does not fire leaves a 4x4 matrix among the 3x3 ones, and their product raises. The exception is an
image that was loaded without a channel axis, and still has none or has been assigned a 4x4 affine: it counts as 3D.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from voxlint.engine.context import Context
from voxlint.engine.plan import MONAI_VERSION, PlanStep
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model.event import Raises
from voxlint.model.finding import Severity
from voxlint.model.grid import Grid
from voxlint.model.observations import StepRaises, WrongRank
from voxlint.model.size import DRAW, UNSURE, surely_differ
from voxlint.model.value import UNKNOWN, Value
from voxlint.rules.geometry import sizes_or


def is_miscounted(value: Value) -> bool:
    """Whether assigning its affine makes MONAI count three axes in place of two."""
    return value.original_channel_dim is None and len(value.grid.size) == 2 and MONAI_VERSION >= (1, 6)


def require_equal_counts(context: Context, key: Hashable, first: Value, value: Value) -> None:
    """Fail where ``Spacingd`` compares the sizes and voxel sizes of two keys, and they differ in their length."""
    text = "ValueError: operands could not be broadcast together with shapes (3,) (2,)"
    if not first.kind == value.kind == "meta" or first.grid == value.grid:
        return
    if {len(first.grid.size), len(value.grid.size)} == {2, 3}:
        raise Raises(WrongRank(len(first.grid.size)), text)
    counts = {first.grid.counted_as_3d, value.grid.counted_as_3d}
    if counts in ({False}, {True}) or len(value.grid.size) != 2 or surely_differ(first.grid.size, value.grid.size):
        return
    if None not in counts and first.grid.size == value.grid.size:
        raise Raises(StepRaises(), text)
    context.may_fail(UNSURE, Raises(StepRaises(), text, key))


def after_pile(context: Context, key: Hashable, value: Value, pile: Sequence[State]) -> Grid:
    """Record what comes of matrices of two sizes among the pending moves, and give the grid once they are applied."""
    grid = value.grid
    if (
        len(grid.size) != 2
        or grid.counted_as_3d
        or (is_miscounted(value) and value.channel is None and value.source and len(value.source.size) == 3)
    ):
        return grid
    steps = [(context.plan.steps[state.step], state) for state in pile if state.step is not None]
    outcomes = [(step, *_outcomes(step, state)) for step, state in steps]
    skipping = next((step.index for step, _, skips in outcomes if skips), None)
    if _mixes_ranks(outcomes):
        text = "RuntimeError: mat1 and mat2 shapes cannot be multiplied (3x3 and 4x4), in a lazy 2D pipeline"
        sure = _mixes_ranks([(step, *_outcomes(step, state, surely=True)) for step, state in steps])
        severity: Severity = "error" if sure and grid.counted_as_3d is not None else "note"
        context.note(StepRaises(), severity, key, raises=text, at=skipping, origin=DRAW)
    elif unequal := [step.index for step, fires, skips in outcomes if fires and _may_only_reorder(step, skips)]:
        text = "RuntimeError: stack expects each tensor to be equal size, on the affines of a lazy 2D pipeline"
        context.note(StepRaises(), "note", key, raises=text, at=unequal[0], origin=DRAW)
    return grid._replace(counted_as_3d=None) if skipping is not None and is_miscounted(value) else grid


def _mixes_ranks(outcomes: Sequence[tuple[PlanStep, bool, bool]]) -> bool:
    earlier: set[int] = set()
    for step, fires, skips in outcomes:
        # These make a matrix for the image's own rank. The others take the rank of the matrix before them.
        ranked = step.has(Trait.READS_AFFINE) or step.resampler in ("interpolate", "rotate")
        own = {rank for rank, possible in ((2, fires and ranked), (3, skips)) if possible}
        if any(mine != other for mine in own for other in earlier):
            return True
        if fires and not ranked:
            own |= earlier or {2}
        earlier = own
    return False


def _may_only_reorder(step: PlanStep, skips: bool) -> bool:
    """Whether only some draws of the step need no interpolation. Those leave a 3x3 affine, and the others do not."""
    return bool(step.facts.motion.zooms) or (skips and not step.resampler)


def _outcomes(step: PlanStep, state: State, surely: bool = False) -> tuple[bool, bool]:
    """Whether a step can leave a matrix of its own, and whether it can leave none."""
    if step.resampler == "grid" and state.previous:  # it resamples to a new size even when it does not fire
        given = (state.previous.values.get(key, UNKNOWN) for key in step.keys)
        size = next(value.grid.size for value in given if value.is_array)
        wanted = sizes_or(step.array_transform.spatial_size, size)
        resizes = size != wanted if surely else surely_differ(size, wanted)
        if resizes:
            return True, False
    return step.chance > 0, step.chance < 1
