"""The errors that come of how MONAI, from 1.6, counts the spatial axes of a 2D image apart from its shape.

A lazy step that does not fire leaves a 4x4 matrix among the 3x3 ones, and their product raises. The exception is an
image that was loaded without a channel axis, and still has none or has been assigned a 4x4 affine: it counts as 3D.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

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


class _Move(NamedTuple):
    """A pending step, which leaves a matrix of its own when it fires, and none when it skips."""

    step: PlanStep
    may_fire: bool
    may_skip: bool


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


def grid_after_pending_moves(context: Context, key: Hashable, value: Value, pile: Sequence[State]) -> Grid:
    """Record what comes of matrices of two sizes among the pending moves, and give the grid once they are applied."""
    grid = value.grid
    if (
        len(grid.size) != 2
        or grid.counted_as_3d
        or (is_miscounted(value) and value.channel is None and value.source and len(value.source.size) == 3)
    ):
        return grid
    steps = [(context.plan.steps[state.step], state) for state in pile if state.step is not None]
    moves = [_move(step, state) for step, state in steps]
    skipping = next((move.step.index for move in moves if move.may_skip), None)
    if _mixes_ranks(moves):
        text = "RuntimeError: mat1 and mat2 shapes cannot be multiplied (3x3 and 4x4), in a lazy 2D pipeline"
        sure = _mixes_ranks([_move(step, state, assumes_resize=True) for step, state in steps])
        severity: Severity = "error" if sure and grid.counted_as_3d is not None else "note"
        context.note(StepRaises(), severity, key, raises=text, at=skipping, origin=DRAW)
    elif unequal := [move.step.index for move in moves if _may_only_reorder(move)]:
        text = "RuntimeError: stack expects each tensor to be equal size, on the affines of a lazy 2D pipeline"
        context.note(StepRaises(), "note", key, raises=text, at=unequal[0], origin=DRAW)
    return grid._replace(counted_as_3d=None) if skipping is not None and is_miscounted(value) else grid


def _mixes_ranks(moves: Sequence[_Move]) -> bool:
    """Whether a matrix for two axes can be multiplied with one for three."""
    earlier: set[int] = set()
    for step, may_fire, may_skip in moves:
        # These make a matrix for the image's own rank. The others take the rank of the matrix before them.
        ranked = step.has(Trait.READS_AFFINE) or step.resampler in ("interpolate", "rotate")
        own = set()
        if may_fire and ranked:
            own.add(2)
        if may_skip:
            own.add(3)
        if any(mine != other for mine in own for other in earlier):
            return True
        if may_fire and not ranked:
            own |= earlier or {2}
        earlier = own
    return False


def _may_only_reorder(move: _Move) -> bool:
    """Whether only some draws of the step need no interpolation. Those leave a 3x3 affine, and the others do not."""
    if not move.may_fire:
        return False
    return bool(move.step.facts.motion.zooms) or (move.may_skip and not move.step.resampler)


def _move(step: PlanStep, state: State, assumes_resize: bool = False) -> _Move:
    """With ``assumes_resize``, a size that only may differ from the step's own counts as different."""
    if step.resampler == "grid" and state.previous:  # it resamples to a new size even when it does not fire
        given = (state.previous.values.get(key, UNKNOWN) for key in step.keys)
        size = next(value.grid.size for value in given if value.is_array)
        wanted = sizes_or(step.array_transform.spatial_size, size)
        resizes = size != wanted if assumes_resize else surely_differ(size, wanted)
        if resizes:
            return _Move(step, may_fire=True, may_skip=False)
    return _Move(step, may_fire=step.chance > 0, may_skip=step.chance < 1)
