"""The arguments that a step holds for each key, and the values of them that suit a label."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from enum import Enum

import torch

from voxlint.engine.plan import PlanStep
from voxlint.model.edits import Arguments
from voxlint.rules.sampling import is_nearest

Entries = dict[str, object]  # one key's, by argument

_PER_KEY = (
    "mode", "grid_mode", "field_mode", "padding_mode", "align_corners", "dtype", "anti_aliasing", "anti_aliasing_sigma",
    "scale_extent", "dst_keys", "factor_key", "meta_keys", "meta_key_postfix", "func", "inv_func", "overwrite",
    "sigmoid", "softmax", "other",
)  # fmt: skip
_KEEP_CLASSES = ("constant", "edge", "replicate", "reflect", "symmetric", "wrap", "circular")  # modes of padding


def is_per_key(argument: str) -> bool:
    return argument in _PER_KEY


def per_key_arguments(transform: object) -> dict[str, tuple[object, ...]]:
    fields = vars(transform)
    return {
        name: fields[name]
        for name in _PER_KEY
        if isinstance(fields.get(name), tuple) and len(fields[name]) == len(fields["keys"])
    }


def entries_of(step: PlanStep) -> dict[Hashable, Entries]:
    arguments = per_key_arguments(step.transform)
    return {
        key: {name: _plain(entries[position]) for name, entries in arguments.items()}
        for position, key in enumerate(step.keys)
    }


def _plain(entry: object) -> object:
    if isinstance(entry, list | tuple):
        return tuple(map(_plain, entry))
    return entry.value if isinstance(entry, Enum) else entry


def mode_name(step: PlanStep) -> str:
    return "grid_mode" if step.resampler == "field" else "mode"


def nearest_mode(step: PlanStep, mode: object) -> object:
    if step.resampler == "interpolate":  # whose 'nearest' is half a voxel off all its other modes
        return mode if is_nearest(mode) else "nearest-exact"
    return 0 if isinstance(mode, int) else "nearest"  # an order of spline goes with SciPy's modes of padding


def for_a_label(step: PlanStep, entries: Entries) -> Entries:
    """The arguments nearest to these that keep classes, and move voxels to the same places."""
    name = mode_name(step)
    if name not in entries:
        return entries
    mode = entries[name]
    if not step.resampler:
        return entries | {name: mode if mode in _KEEP_CLASSES else "constant"}
    wanted = {name: nearest_mode(step, mode)}
    if step.resampler == "interpolate":
        wanted |= {"align_corners": None, "anti_aliasing": False}
    return {argument: wanted.get(argument, entry) for argument, entry in entries.items()}


def to_write(step: PlanStep, wanted: Mapping[Hashable, Entries]) -> Arguments | None:
    """The arguments that give these keys these entries; ``None`` if one is an object that cannot be written."""
    arguments, given = [], list(entries_of(step).values())
    for name in given[0]:
        old, new = (tuple(entries[name] for entries in each) for each in (given, wanted.values()))
        if all(entry is old[0] for entry in old + new):
            continue
        if not _is_written(old + new):
            return None
        if old != new and len(set(old + new)) > 1:
            arguments.append((name, new[0] if len(new) == 1 and not isinstance(new[0], tuple) else new))
    return tuple(arguments)


def _is_written(entry: object) -> bool:
    if isinstance(entry, tuple):
        return all(map(_is_written, entry))
    is_dtype = isinstance(entry, torch.dtype) or (isinstance(entry, type) and entry.__module__ in ("numpy", "builtins"))
    return is_dtype or type(entry) in (str, int, float, bool, type(None))
