"""Undoing a pipeline's spatial steps on a prediction."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

from monai.transforms import Invertd, InvertibleTransform

from voxlint.engine.context import Context
from voxlint.engine.plan import flatten
from voxlint.engine.registry import rule
from voxlint.engine.traits import Trait
from voxlint.model.grid import AXES, WILD, Grid
from voxlint.model.history import (
    Blend,
)
from voxlint.model.observations import NotInverted
from voxlint.model.value import UNKNOWN, Value
from voxlint.rules.sampling import is_nearest

_SMOOTH_MODES = ("linear", "bilinear", "trilinear", "bicubic", "area")


@rule("Invertd", Trait.INVERTS, resizes=True)
def invert(transform: Invertd, context: Context) -> None:
    for position, key, value in context.arrays():
        original_key = transform.orig_keys[position] or key
        if value.kind != "meta" or original_key not in context.values:
            if not context.scope.no_sample:
                context.note(NotInverted(original_key), "warning", key)
            context.write(key, UNKNOWN if context.scope.no_sample else value)
            continue
        original = context.read(original_key, "orig_keys")
        found = _traced(context, transform, original_key) or _recorded(original)
        if found is None:
            context.give_up("the steps that it undoes were not seen", key)
            continue
        grid, mode = found
        inverted = value._replace(grid=grid, source=original.source)
        if mode is not None:
            inverted = inverted._replace(dtype="float32")
            if not transform.nearest_interp[position] and not is_nearest(mode):
                inverted = inverted.after(Blend(context.index, key, str(mode), "inverse"))
        if transform.post_func[position] is not None:
            context.give_up("its post_func is not traced", key)
        else:
            context.write(key, inverted)


def _traced(context: Context, transform: Invertd, key: Hashable) -> tuple[Grid, str | int | None] | None:
    """The grid before the undone steps, where they are part of this pipeline, and their smoothest mode."""
    undone = {id(step) for step in flatten(transform.transform) if isinstance(step, InvertibleTransform)}
    grid, modes = None, []
    for state in context.before.trail():
        step = None if state.step is None else context.plan.steps[state.step]
        if step and state.previous and id(step.transform) in undone and key in state.writes:
            before = state.previous.values.get(key, UNKNOWN)
            grid = before.grid if before.is_array else grid
            if before.is_array and key in step.keys and step.resampler:
                modes.append(step.argument("mode", key))
    return None if grid is None else (grid, min(modes, key=is_nearest, default=None))


def _recorded(original: Value) -> tuple[Grid, str | int | None] | None:
    """The original grid and the smoothest mode, from the record that a ``MetaTensor`` in the sample carries."""
    if original.source is None or original.source.header.format != "memory":
        return None
    records = getattr(original.source.given, "applied_operations", ())
    sizes = [record["orig_size"] for record in records if len(record.get("orig_size", ())) == len(original.grid.size)]
    size = tuple(map(int, sizes[0])) if sizes else original.grid.size
    modes = [mode for mode in _modes(records) if is_nearest(mode) or mode in _SMOOTH_MODES or isinstance(mode, int)]
    return Grid(size, place=None, uncertainty=AXES, stretch=WILD), min(modes, key=is_nearest, default=None)


def _modes(record: object) -> Iterator[str | int]:
    if isinstance(record, Mapping):
        if "mode" in record:
            yield record["mode"]
        record = list(record.values())
    if isinstance(record, list):
        for inner in record:
            yield from _modes(inner)
