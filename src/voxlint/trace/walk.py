"""Runs the rules over a plan, in the order and with the laziness that MONAI's containers would."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from monai.transforms import Compose, OneOf, RandomOrder

from voxlint.engine.cache import Cache
from voxlint.engine.context import Context, Scope
from voxlint.engine.intake import take_in
from voxlint.engine.plan import MONAI_VERSION, Container, Plan, PlanStep
from voxlint.engine.state import MAX_STATES, State, join
from voxlint.engine.traits import Trait
from voxlint.engine.wrappers import ARRAY_KEY
from voxlint.model.event import Raises, Unsupported
from voxlint.model.observations import NotAnalysed, SizeMismatch, WrongObject
from voxlint.model.store import Store
from voxlint.model.value import UNKNOWN, UNSTATED
from voxlint.probe import probe
from voxlint.rules.channels import blame_missing_channels
from voxlint.rules.lazy import Overrides, apply_pending
from voxlint.runtime.structure import AS_REVERSED
from voxlint.trace.shuffle import Node, draws_of, may_resize, plan_shuffle

if TYPE_CHECKING:
    from voxlint.readers.case_voxels import CaseVoxels

MAX_ORDERS = 64  # of one shuffle
MOST_BY_SUBSETS = 6  # steps in a shuffle that has more orders
MAX_NESTED_ORDERS = 1024  # of shuffles within each other, which multiply


class Trace(NamedTuple):
    """One case, traced through a plan."""

    context: Context
    start: State
    ends: list[State]  # one for each structure that the draws can give


class _Setting(NamedTuple):
    """What the enclosing containers tell a step."""

    lazy: bool | None
    overrides: Overrides | None
    opened: int  # levels of lists that outer containers have already mapped over
    map_items: int
    orders: int  # what is left of MAX_NESTED_ORDERS


def trace(
    plan: Plan,
    sample: Mapping[Hashable, object],
    scope: Scope,
    voxels: CaseVoxels | None = None,
    cache: Cache | None = None,
) -> Trace:
    context = Context(plan, sample, scope, voxels, cache or Cache())
    context.cache.begin(sample)
    start = take_in(context)
    return Trace(context, start, _container(context, plan.root, [start], plan.lazy, 0, MAX_NESTED_ORDERS))


def trace_on(before: Trace, start: State, plan: Plan, steps: Sequence[PlanStep]) -> Trace:
    """Trace further steps after a pipeline. ``plan`` numbers the steps of both."""
    context = Context(plan, before.context.sample, before.context.scope, None, before.context.cache)
    context.unseen_keys = before.context.unseen_keys
    return Trace(context, start, _finished(context, steps, [start], _Setting(False, None, 0, 1, MAX_NESTED_ORDERS)))


def _container(
    context: Context, node: Container, states: list[State], lazy: bool | None, opened: int, orders: int
) -> list[State]:
    holder = node.transform
    map_items = int(getattr(holder, "map_items", True))
    overrides = getattr(holder, "overrides", None) if node.kind is not RandomOrder else None
    if context.plan.arrays:
        overrides = {ARRAY_KEY: overrides}
    setting = _Setting(lazy, overrides, opened, map_items if MONAI_VERSION >= (1, 5) else min(map_items, 1), orders)
    if node.kind is Compose or not node.children:
        return _finished(context, node.children, states, setting, holder is not None)
    if node.kind is OneOf:
        branches = [[child] for child, weight in zip(node.children, holder.weights) if weight > 0]
        return _any_of(context, branches, states, setting, node.first, node)
    return _shuffled(context, node, states, setting)


def _finished(
    context: Context, nodes: Sequence[Node], states: list[State], setting: _Setting, contained: bool = True
) -> list[State]:
    """Trace some nodes in turn. A container applies what is pending at its end; a lone transform does not."""
    store = context.plan.store
    for node in nodes:
        if isinstance(node, Container):
            states = _nested(context, node, states, setting)
        elif len(states) == 1:
            states = _step(context, node, states[0], setting)
        else:
            ends = [end for state in states for end in _step(context, node, state, setting)]
            states = _joined(context, ends, node.index, node, setting)
        if store and isinstance(node, PlanStep) and node.index == store.steps - 1:
            states = [_stored(apply_pending(context, state, setting.overrides), store) for state in states]
    if setting.lazy is False or not contained:
        return states
    return [apply_pending(context, state, setting.overrides) for state in states]


def _stored(state: State, store: Store) -> State:
    """The state as a cache gives it back."""
    values = dict(state.values)
    for key, value in state.values.items():
        if store.contiguous and value.batched == AS_REVERSED:
            values[key] = value._replace(batched=())
        if store.forgets and value.is_array:
            grid = value.grid.without_affine(store.steps - 1) if value.kind == "meta" else value.grid
            values[key] = value._replace(
                kind="tensor", dtype=value.tensor_dtype, grid=grid, original_channel_dim=UNSTATED, batched=()
            )
    return state._replace(values=values)


def _joined(context: Context, states: list[State], step: int, draw: Hashable, setting: _Setting) -> list[State]:
    joined, complete = join(states, step, draw, setting.opened)
    if not complete:
        why = f"its draws give more sets of keys, types and axes than the {MAX_STATES} that were traced"
        context.note(NotAnalysed(why), "note", at=step)
    return joined


def _nested(context: Context, node: Container, states: list[State], setting: _Setting) -> list[State]:
    lazy = node.transform._lazy if setting.lazy is None else setting.lazy
    if not lazy and setting.lazy is not False:
        states = [apply_pending(context, state, setting.overrides) for state in states]
    if MONAI_VERSION >= (1, 6) or not any(state.patches for state in states):
        return _container(context, node, states, lazy, setting.opened, setting.orders)
    # Earlier releases run a nested container on each patch, so its draws must not blur those made for the whole list.
    ends = []
    for state in states:
        opened = min(setting.opened + setting.map_items, len(state.patches))
        ends += _container(context, node, [state], lazy, opened, setting.orders)
    return _joined(context, ends, node.first, node, setting)


def _any_of(
    context: Context, branches: Sequence[Sequence[Node]], states: list[State], setting: _Setting, step: int, draw: Node
) -> list[State]:
    ends = [end for branch in branches for end in _finished(context, branch, states, setting)]
    return _joined(context, ends, step, draw, setting)


def _shuffled(context: Context, node: Container, states: list[State], setting: _Setting) -> list[State]:
    limit = min(setting.orders, MAX_ORDERS)
    orders, others, optional, partial = plan_shuffle(node, limit, setting.lazy is not False)
    inner = setting._replace(orders=max(1, setting.orders // (2 * len(orders))))
    blamed = next((step.index for step in node.steps() if may_resize(step)), node.first)
    if (
        partial
        and setting.lazy is False
        and max(len(node.children), draws_of(node).most) <= MOST_BY_SUBSETS
        and limit == MAX_ORDERS
    ):
        return _by_subsets(context, node, states, setting, blamed)

    def shuffle(states: list[State]) -> list[State]:
        return _any_of(context, orders, states, inner, blamed, node)

    def each(nodes: list[Node], states: list[State]) -> list[State]:
        if not optional:
            return _finished(context, nodes, states, inner)
        for child in nodes:
            states = _any_of(context, [[child], []], states, inner, node.first, child)
        return states

    ends = each(others, shuffle(states))
    if others and limit > 1 and (any(orders) or sum(step.spatial for step in node.steps()) > 1):
        ends = _joined(context, ends + shuffle(each(others[::-1], states)), blamed, node, setting)
    if partial:
        why = f"its {node.kind.__name__} allows more orders than the {len(orders)} that were traced"
        context.note(NotAnalysed(why), "note", at=node.first)
    return ends


def _by_subsets(context: Context, node: Container, states: list[State], setting: _Setting, step: int) -> list[State]:
    """Trace every order at the cost of every subset: orders that have run the same steps so far are joined."""
    children, fewest, most, repeats = draws_of(node)
    inner = setting._replace(orders=max(1, setting.orders // MAX_ORDERS))
    level = {frozenset[Node](): states}
    ends = [] if fewest else list(states)
    for count in range(1, most + 1):
        reached: dict[frozenset[Node], list[State]] = {}
        for done, given in level.items():
            for child in children:
                if child not in done:
                    subset = done if repeats else done | {child}
                    reached.setdefault(subset, []).extend(_finished(context, [child], given, inner))
        level = {done: _joined(context, found, step, node, setting) for done, found in reached.items()}
        if count >= fewest:
            ends += [state for found in level.values() for state in found]
    return _joined(context, ends, step, node, setting) if ends else states


def _step(context: Context, step: PlanStep, state: State, setting: _Setting) -> list[State]:
    transform, lazy = step.original, False
    if setting.lazy is not False:
        lazy = step.lazy_capable and bool(transform.lazy if setting.lazy is None else setting.lazy)
        if not lazy or transform.requires_current_data:
            state = apply_pending(
                context, state, setting.overrides, step.keys if step.has(Trait.APPLIES_PENDING) else None
            )
    context.enter(step, state, lazy)
    if state.patches and _is_given_a_list(step, state, setting):
        _given_a_list(context)
    else:
        try:
            _apply(context, step, state)
        except Exception as error:
            touched = dict.fromkeys([*step.keys, *context.writes]) or state.values
            context.enter(step, state, lazy)
            context.internal_error(error, *(key for key in state.values if key in touched))
    after = State(context.values, context.patches, state, step.index, context.reads, context.writes)
    context.visits.setdefault(step.index, after)
    if not context.forks:
        return [after]
    outcomes = [after, *(after._replace(values=values) for values in context.forks)]
    return _joined(context, outcomes, step.index, step.index, setting)


def _is_given_a_list(step: PlanStep, state: State, setting: _Setting) -> bool:
    mapped = setting.opened + (0 if step.has(Trait.TAKES_LISTS) else setting.map_items)
    return len(state.patches) > mapped and not step.has(Trait.APPLIES_PENDING)


def _apply(context: Context, step: PlanStep, state: State) -> None:
    if step.rule is None:
        return probe(context)
    recorded = len(context.events)
    try:
        step.rule.apply(step.array_transform, context)
    except Raises as failure:
        context.fail(failure, *(key for key in step.keys if key in context.values))
    except Unsupported:  # MONAI itself has the answer, except on sizes that vary from run to run
        context.events[recorded:] = [e for e in context.events[recorded:] if isinstance(e.what, SizeMismatch)]
        _fall_back(context, step, state)
    except (TypeError, ValueError, IndexError, RuntimeError):
        # An argument that makes no sense is the user's fault, but only if MONAI too raises on it.
        del context.events[recorded:]
        _fall_back(context, step, state)
        if not any(event.raises and event.severity == "error" for event in context.events[recorded:]):
            del context.events[recorded:]
            raise


def _fall_back(context: Context, step: PlanStep, state: State) -> None:
    lazy, recorded = context.lazy, len(context.events)
    context.enter(step, state, False)
    if lazy:
        context.give_up(
            "it is lazy, and no rule describes its input or arguments", *(key for _, key in context.present())
        )
    else:
        probe(context)
    if step.spatial:
        blame_missing_channels(context, recorded)


def _given_a_list(context: Context) -> None:
    if context.step.rule is None or context.step.on_arrays:
        context.give_up("it is given a list of patches", *context.values)
    else:
        text = "ValueError: dictionary update sequence element #0 has the wrong length"
        context.fail(Raises(WrongObject("list"), text, *context.step.keys))
        context.values = dict.fromkeys(context.values, UNKNOWN)
    context.patches = ()
