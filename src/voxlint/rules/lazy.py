"""Lazy resampling: moves pile up, and one resampling applies them with the mode that ``overrides`` gives."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from voxlint.model.affine import IDENTITY
from voxlint.model.history import Op
from voxlint.model.value import UNKNOWN
from voxlint.rules.sampling import is_nearest, lands_on_voxels, sampling_error
from voxlint.trace.context import Context
from voxlint.trace.world import World

_OPTIONS = frozenset(("mode", "padding_mode", "dtype", "align_corners", "resample_mode", "device"))


def settle(
    context: Context, world: World, overrides: Mapping[Hashable, Any] | None, keys: Sequence[Hashable] | None = None
) -> World:
    """Apply the pending moves of ``keys``, or of all keys."""
    settled = {}
    for key, value in world.values.items():
        if value.pending is None or (keys is not None and key not in keys):
            continue
        options = (overrides or {}).get(key) or {}
        step, history = value.pending.blamed, value.history
        mode = options.get("mode", "bilinear")
        unknown = sorted(set(options) - _OPTIONS)
        error = f"ValueError: Unsupported option '{unknown[0]}' in overrides" if unknown else None
        if step is not None:
            padding, corners = options.get("padding_mode", "border"), options.get("align_corners", False)
            error = error or sampling_error("affine", len(value.grid.size), mode, padding, corners, None, value.dtype)
            exact = value.pending.move is IDENTITY or lands_on_voxels(value.pending.move)
            if not is_nearest(mode) and (context.outlook.example or value.grid.draws or not exact):
                history = history.then(Op(step, "blend", key, (str(mode), "lazy")))
        if error:
            context.note("step-raises", "error", key, raises=error, at=step)
            settled[key] = UNKNOWN
        else:
            settled[key] = value._replace(dtype="float32", history=history, pending=None)
    return world._replace(values={**world.values, **settled}) if settled else world
