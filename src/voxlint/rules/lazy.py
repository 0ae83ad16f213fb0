"""Lazy resampling: moves pile up, and one resampling applies them with the mode that ``overrides`` gives."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from voxlint.engine.context import Context
from voxlint.engine.plan import MONAI_VERSION
from voxlint.engine.state import State
from voxlint.model.affine import IDENTITY, spacing
from voxlint.model.event import Raises
from voxlint.model.grid import AXES, WILD, Grid
from voxlint.model.history import (
    Blend,
)
from voxlint.model.observations import StepRaises
from voxlint.model.value import UNKNOWN, Value
from voxlint.rules.planar import grid_after_pending_moves
from voxlint.rules.sampling import is_nearest, lands_on_voxels, sampling_error

Overrides = Mapping[Hashable, Mapping[str, Any] | None]  # of a container, for each key

_OPTIONS = frozenset(("mode", "padding_mode", "dtype", "align_corners", "resample_mode", "device"))


def apply_pending(
    context: Context, state: State, overrides: Overrides | None, keys: Sequence[Hashable] | None = None
) -> State:
    """Apply the pending moves of ``keys``, or of all keys."""
    applied = {}
    for key, value in state.values.items():
        if value.pending is None or (keys is not None and key not in keys):
            continue
        try:
            applied[key] = _resampled(context, _pile(state, key), key, value, (overrides or {}).get(key) or {})
        except Raises as failure:
            at = value.pending.blamed or state.step
            context.note(failure.what, "error", key, raises=failure.text, at=at)
            applied[key] = UNKNOWN
    return state._replace(values={**state.values, **applied}) if applied else state


def stored_grid(state: State, key: Hashable) -> Grid:
    """The grid of the voxels as they are, which some steps look at although moves are pending."""
    values = (earlier.values.get(key, UNKNOWN) for earlier in state.trail())
    return next(value.grid for value in values if not value.pending)


def _pile(state: State, key: Hashable) -> list[State]:
    """The outcomes of the steps whose moves are pending, oldest first."""
    waiting = takewhile(lambda earlier: earlier.values.get(key, UNKNOWN).pending, state.trail())
    return [earlier for earlier in waiting if key in earlier.writes][::-1]


def _resampled(context: Context, pile: list[State], key: Hashable, value: Value, options: Mapping[str, Any]) -> Value:
    assert value.pending is not None
    (move, step), grid, history = value.pending, value.grid, value.history
    if unknown := sorted(set(options) - _OPTIONS):
        raise Raises(StepRaises(), f"ValueError: Unsupported option '{unknown[0]}' in overrides")
    if 0 in grid.size:
        raise Raises(StepRaises(), "ValueError: Resampling out_spatial_size should be positive")
    corners = options.get("align_corners")
    if MONAI_VERSION >= (1, 6):
        grid = grid_after_pending_moves(context, key, value, pile)
        steps = [context.plan.steps[state.step] for state in pile if state.step is not None]
        if len(steps) == 1 and steps[0].resampler == "grid" and not steps[0].facts.motion.planar_angle:
            corners = steps[0].argument("align_corners", key) if corners is None else corners
            if corners:  # a lone lazy Affine then records a slightly different move
                grid = grid._replace(uncertainty=AXES, stretch=WILD)
    interpolates = step is not None and (bool(grid.draws) or not (move is IDENTITY or lands_on_voxels(move)))
    interpolates = interpolates or (step is not None and context.scope.example)
    if interpolates or any(abs(scale - 1) > 1e-3 for scale in spacing(move)):
        mode, padding = options.get("mode", "bilinear"), options.get("padding_mode", "border")
        if error := sampling_error("affine", len(grid.size), mode, padding, bool(corners), None, value.dtype):
            raise Raises(StepRaises(), error)
        if step is not None and interpolates and not is_nearest(mode):
            history = history.then(Blend(step, key, str(mode), "lazy"))
    return value._replace(grid=grid, dtype="float32", history=history, pending=None)
