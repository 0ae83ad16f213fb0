"""The field of an image whose voxels a step has moved, as the trace tells the move."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from voxlint.engine.context import Context
from voxlint.engine.plan import PlanStep
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model import affine as maps
from voxlint.model.history import Blend, Fill, Operation
from voxlint.model.value import UNKNOWN, Value
from voxlint.voxels.fields import Doubt, Field, Moved
from voxlint.voxels.layout import size_of

_LINEAR = ("linear", "bilinear", "trilinear")


def moved_field(
    context: Context, state: State, key: Hashable, parent: Field, old: Value, ops: Sequence[Operation]
) -> Field | None:
    """The field ``parent`` on the key's new grid; ``None`` where the move cannot be told."""
    assert state.step is not None
    step, value = context.plan.steps[state.step], state.values[key]
    if parent.size != size_of(old):  # a random crop was left out
        return parent
    move, index = move_between(old, value), step.index
    if move is None or old.usual_channels != value.usual_channels:
        return None
    blend, fill = _blend_among(ops), _fill_among(ops)
    lazy, acts = is_lazy(context, step, key, old), key in state.writes and step.spatial
    exact = old.grid.warps == value.grid.warps and (not acts or _is_plain(step, key, lazy))
    if acts and not lazy and step.resampler == "interpolate" and step.argument("mode", key) == "nearest":
        move = maps.compose(move, maps.translation([-0.4999] * 3))  # torch rounds down from each voxel's corner
    if old.pending and isinstance(parent, Moved):  # all lazy moves are made at once
        move, fill = maps.compose(parent.move, move), parent.fill if fill is None else fill
        exact = exact and not parent.doubt & Doubt.ROUGH
        parent, index = parent.given, index if acts or parent.step is None else parent.step
    moved = Moved(parent, index, size_of(value), move, blend is not None, fill)
    repeats_border = fill is None and (step.resampler or lazy or not moved.pads)
    plain_border = repeats_border or (fill == 0 and not lazy)
    is_linear = blend is None or blend.mode in _LINEAR
    if not (exact and plain_border and is_linear) or (lazy and _overrides_more_than_mode(context, state, key)):
        moved.doubt |= Doubt.ROUGH
    return moved


def is_lazy(context: Context, step: PlanStep, key: Hashable, old: Value) -> bool:
    """Whether the step's move waits. The trail holds the last lazy step's values applied, and its visit pending."""
    return bool(old.pending or context.visits[step.index].values.get(key, UNKNOWN).pending)


def move_between(old: Value, new: Value) -> maps.Affine | None:
    """The map from the new indices to the old."""
    back = old.grid.place and maps.inverse(old.grid.place)
    move = back and new.grid.place and maps.compose(back, new.grid.place)
    return move if move and maps.inverse(move) else None


def _overrides_more_than_mode(context: Context, state: State, key: Hashable) -> bool:
    overrides = getattr(context.plan.transform, "overrides", None) or {}
    return bool(set(overrides.get(key) or overrides) - {"mode", *state.values})


def _blend_among(ops: Sequence[Operation]) -> Blend | None:
    """The interpolation of a move, if it has one."""
    return next((op for op in ops if isinstance(op, Blend) and op.why != "padding"), None)


def _fill_among(ops: Sequence[Operation]) -> float | None:
    """The value of the voxels that a move adds, if it adds any."""
    for op in ops:
        if isinstance(op, Fill):
            return op.value if isinstance(op.value, int | float) else 0
    return None


def _is_plain(step: PlanStep, key: Hashable, lazy: bool) -> bool:
    """Whether MONAI samples where the trace says, and repeats the border."""
    if step.resampler is None:
        return True
    repeats = lazy or step.argument("padding_mode", key) == "border"
    return step.has(Trait.RESPACES) and repeats and not step.argument("align_corners", key)
