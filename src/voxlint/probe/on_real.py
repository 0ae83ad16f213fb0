"""Runs user code on the first few real samples, where it fails on stand-ins."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from voxlint.engine.context import Context
from voxlint.engine.intake import from_object
from voxlint.engine.real import data_before
from voxlint.engine.stage import Callee, Outcome, Stage
from voxlint.model.affine import IDENTITY
from voxlint.model.event import Raises
from voxlint.model.observations import MissingKey, NotAnalysed, NotLoaded, StepRaises, WrongObject
from voxlint.model.size import UNSURE, origin_of, span, typical
from voxlint.model.spec import dtype_name
from voxlint.model.value import UNKNOWN, Value, literal
from voxlint.probe.experiment import differs, gave_item, is_fault
from voxlint.runtime.errors import SideEffect, error_text, obstacle, root_cause, user_line
from voxlint.runtime.reach import reached
from voxlint.runtime.structure import array_kind, is_reversed

FEWEST_REAL_RUNS, MOST_REAL_RUNS = 4, 32  # of one step
MOST_REAL_VOXELS = 16_000_000  # which decide between those
REAL_SEEDS = 6


class Withheld:
    """Takes the place of a stand-in, for code that is given real names."""


WITHHELD = literal(Withheld())


class _RealEffect(NamedTuple):
    changed: Mapping[Hashable, Any]
    same_grid: Sequence[Hashable]
    removed: Sequence[Hashable]
    patches: tuple[int, ...]
    random: bool


def unsure(context: Context, value: Value) -> Value:
    """The value with spatial sizes that another case or draw need not share."""
    spatial = [axis for axis in range(len(value.shape)) if axis != value.channel]
    shape = list(value.shape)
    for rank, axis in enumerate(spatial):
        usual = typical(shape[axis])
        shape[axis] = span(0, None, UNSURE, context.index, (rank, usual), usual)
    return value.shaped(tuple(shape))


def probe_real(context: Context, keys: Sequence[Hashable], on_stand_ins: Outcome | None) -> None:
    step, error = context.step, on_stand_ins and on_stand_ins.error
    affected = [key for key in step.keys if key in context.values] or keys
    if isinstance(error, SideEffect):
        return context.give_up(str(error), *affected)
    if on_stand_ins and "is negative" in str(error) and any(map(is_reversed, on_stand_ins.inputs.values())):
        return fail(context, on_stand_ins, affected)  # a real run may draw no flip
    if (outcome := real_outcome(context)) is not None:
        return learn_from(context, outcome, affected)
    if "seen" in context.memo:
        context.note(NotAnalysed("it needs real values, and was run on some of the cases only"), "note")
        return _apply(context, context.memo["seen"], exact=False)
    if on_stand_ins and error and step.rule and not obstacle(error) and not context.scope.no_sample:
        return fail(context, on_stand_ins, affected)  # MONAI's own steps fail by shapes and types, not values
    why = "it gives no dictionary" if on_stand_ins and not error else "it could not be run on stand-ins"
    return context.give_up(f"{why} ({obstacle(error) or error_text(error)})" if error else why, *affected)


def callee_of(context: Context) -> Callee:
    return context.remembered("callee", lambda: Callee(context.step.transform, context.index))


def real_data(context: Context, fewest: int = FEWEST_REAL_RUNS) -> dict[Hashable, Any] | None:
    """The real input of the step, for its first cases: the smaller they are, the more."""
    runs, voxels = context.memo.get("real runs", (0, 0))
    if context.scope.any_size or runs >= (MOST_REAL_RUNS if voxels < MOST_REAL_VOXELS else fewest):
        return None
    if (data := data_before(context)) is not None:
        sizes = (value.source.size for value in context.values.values() if value.source)
        context.memo["real runs"] = (runs + 1, voxels + sum(map(prod, sizes)))
    return data


def real_outcome(context: Context, fewest: int = FEWEST_REAL_RUNS) -> Outcome | None:
    """What the step does with this very case: a fault in some draw, or else its first output."""
    data = real_data(context, fewest)
    if data is None:
        return None
    callee = callee_of(context)
    first = callee.call(data, real=True)
    if gave_item(first) and (first.drew or context.step.random):
        for seed in range(1, REAL_SEEDS):
            outcome = callee.call(data, (seed, True), real=True)
            if not gave_item(outcome):
                return outcome
    return first


def probe_entries(context: Context, callee: Callee, values: Mapping[Hashable, Value]) -> None:
    """Run code on entries whose real content is at hand."""
    read = [key for key, value in values.items() if value is not WITHHELD]
    context.reads += read
    outcome = Stage(callee, values, {key: value.usual_shape for key, value in values.items()}).run()
    learn_from(context, outcome, read, remember=False)


def learn_from(context: Context, outcome: Outcome, affected: Sequence[Hashable], remember: bool = True) -> None:
    step, data = context.step, outcome.inputs
    if is_fault(outcome):
        return fail(context, outcome, affected)
    if outcome.error is not None:
        return context.give_up(
            obstacle(outcome.error) or f"it could not be run here ({error_text(outcome.error)})", *affected
        )
    item = outcome.item
    if not isinstance(item, Mapping):
        return context.give_up("it gives no dictionary", *context.values)
    changed = {key: held for key, held in item.items() if key not in data or differs(data[key], held)}
    same = [
        key
        for key in changed
        if array_kind(data.get(key)) and getattr(changed[key], "shape", ())[1:] == data[key].shape[1:]
    ]
    seen = _RealEffect(
        changed, same, [key for key in data if key not in item], outcome.patches, outcome.drew or step.random
    )
    if remember:
        context.memo["seen"] = seen
    return _apply(context, seen, exact=not seen.random)


def fail(context: Context, outcome: Outcome, keys: Sequence[Hashable]) -> None:
    context.unseen_keys = True
    if outcome.error is None:
        failure = Raises(WrongObject("none"), "TypeError about a 'NoneType' object", *context.step.keys)
        return context.fail(failure, *context.values)
    text = error_text(outcome.error)
    if (missing := _missing_key(context, root_cause(outcome.error))) is not None:
        argument = "keys" if missing in context.step.keys else "code"
        context.note(MissingKey(tuple(context.values), argument), "error", missing, raises=text)
        return context.values.update(dict.fromkeys(keys, UNKNOWN))
    held = [context.values[key] for key in keys if context.step.rule]
    odd = next((value.literal for value in held if value.kind == "object" and not value.is_file), ())
    if not isinstance(odd, list | tuple | int | float):
        return context.fail(Raises(WrongObject("no array", type(odd).__name__), text), *keys)
    paths = bool(held) and all(value.is_file for value in held)
    return context.fail(Raises(NotLoaded() if paths else StepRaises(), text), *keys)


def _missing_key(context: Context, error: BaseException) -> Hashable:
    """The missing key, if the code names it itself. Any other comes from a table of its own, and may quote the case."""
    named = [key for key in context.step.keys if f"{key}" in str(error)]
    absent = error.args[0] if isinstance(error, KeyError) and error.args else None
    if isinstance(absent, str) and " " not in absent:
        line = user_line(error)
        written = [*(line[0].co_consts if line else ()), *reached(context.step.transform, texts=True)]
        is_meta = any(absent.startswith(f"{key}_") for key in context.values)
        if is_meta or any(absent == text for text in written if isinstance(text, str)):
            named.append(absent)
    held = [value.literal for value in context.values.values() if isinstance(value.literal, str)]
    return next((key for key in named if key not in context.values and key not in held), None)


def _apply(context: Context, seen: _RealEffect, exact: bool) -> None:
    if seen.random:
        context.drawing.add(context.index)
    context.patches += seen.patches
    for key in seen.removed:
        context.values.pop(key, None)
    for key, held in seen.changed.items():
        before, value = context.values.get(key, UNKNOWN), from_object(context, key, held, context.index)
        if before.is_image and value.is_array:
            context.reads.append(key)
            kept = before._replace(kind=value.kind, dtype=dtype_name(held.dtype), lead=value.lead)
            if key not in seen.same_grid:
                value = value if exact and not origin_of(before.shape) else unsure(context, value)
                grid = before.grid.displaced(value.grid.size, IDENTITY, context.index)._replace(place=None)
                kept = kept._replace(grid=grid, channel=value.channel)
            value = kept
        elif before.is_array:
            value = value._replace(source=None)  # a class vector or a table, in whatever shape
        elif value.is_image and not exact:
            value = unsure(context, value)
        context.write(key, UNKNOWN if value.is_file and not exact and not seen.random else value)
    if any(context.before.values.get(key, UNKNOWN).is_image for key in seen.changed):
        why = "it ran only on real samples, so what it does to alignment and labels is not checked"
        context.note(NotAnalysed(why), "note")
