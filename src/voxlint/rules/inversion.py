"""Undoing a pipeline's spatial steps on a prediction."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial

from monai.transforms import Invertd, InvertibleTransform, ToTensord

from voxlint.engine.context import Context
from voxlint.engine.plan import Plan, PlanStep, flatten
from voxlint.engine.registry import Rule, rule
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model.event import Raises
from voxlint.model.grid import AXES, WILD, Grid
from voxlint.model.history import Blend
from voxlint.model.observations import InverseRaises, InversionFault, NotInverted
from voxlint.model.value import UNKNOWN, Value
from voxlint.rules.sampling import is_nearest

_SMOOTH_MODES = ("linear", "bilinear", "trilinear", "bicubic", "area")


@rule("Invertd", Trait.INVERTS, resizes=True)
def invert(transform: Invertd, context: Context) -> None:
    for position, key, value in context.arrays():
        other = transform.orig_keys[position] or key
        if value.kind != "meta" or other not in context.values:
            why: InversionFault = "no such key"
            if other in context.values:
                why = "plain tensor" if context.values[other].kind == "meta" else "lost history"
            is_shown = not context.scope.no_sample or (value.source is not None and value.source.step is not None)
            if is_shown:
                context.note(NotInverted(other, why), "warning", key)
            context.write(key, value if is_shown else UNKNOWN)
            continue
        original = context.read(other, "orig_keys")
        undoing = context.remembered(other, partial(undone_steps, transform.transform, other, context.plan.find_rule))
        applied = applied_to(other, context.before, context.plan)
        if failure := _failure(context, other, undoing, applied):
            context.fail(failure, key)
            continue
        found = _traced(context, transform, other, applied[: len(undoing)]) or _recorded(original)
        if not undoing and (found is None or found[0] is original.grid):
            context.note(NotInverted(other, "untouched key"), "note", key)
            continue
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


def _is_undone(step: PlanStep, key: Hashable) -> bool:
    return step.spatial and key in step.keys and isinstance(step.transform, InvertibleTransform)


def undone_steps(transform: object, key: Hashable, find_rule: Callable[[object], Rule | None]) -> list[PlanStep]:
    """The steps of a pipeline whose inverse moves that key's voxels."""
    return [step for step in Plan(transform, find_rule).steps if _is_undone(step, key)]


def applied_to(key: Hashable, state: State, plan: Plan) -> list[State]:
    """The state after each such step that the key has gone through, the latest first."""
    states = (each for each in state.trail() if key in each.writes and key in each.values)
    return [each for each in states if each.step is not None and _is_undone(plan.steps[each.step], key)]


def _failure(context: Context, key: Hashable, undoing: Sequence[PlanStep], applied: Sequence[State]) -> Raises | None:
    """What MONAI raises where the key's record does not end in the steps that are to be undone."""
    steps, (ids, cached) = context.plan.steps, context.plan.step_tracing
    own = [steps[state.step] for state in applied if state.step is not None]
    if not (own and undoing) or context.unseen_keys or any(step.within for step in undoing):
        return None
    for state in context.before.trail():
        if state is applied[: len(undoing)][-1]:
            break
        if state.step is not None and isinstance(steps[state.step].transform, ToTensord) and key in state.writes:
            return Raises(InverseRaises(key, "lost history", state.step), "an error about the record of the steps")
    for theirs, mine in zip(reversed(undoing), [*own, None]):
        text = f"RuntimeError: Error {theirs.name[:-1]} getting the most recently applied invertible transform"
        if mine is None or (mine.name != theirs.name if ids == "by class" else mine.transform is not theirs.transform):
            return Raises(InverseRaises(key, "other steps", mine.index if mine else None), text)
        if ids == "of copies" and mine.index >= cached:
            return Raises(InverseRaises(key, "copied steps", mine.index), text)
    return None


def _traced(
    context: Context, transform: Invertd, key: Hashable, matched: Sequence[State]
) -> tuple[Grid, str | int | None] | None:
    """The grid before the undone steps, where they are part of this pipeline, and their smoothest mode."""
    undone = {id(step) for step in flatten(transform.transform) if isinstance(step, InvertibleTransform)}
    undone |= {id(context.plan.steps[state.step].transform) for state in matched if state.step is not None}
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
