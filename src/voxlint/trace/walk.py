"""Runs the rules over a plan, in the order and with the laziness that MONAI's containers would."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from monai.transforms import Compose, OneOf, RandomOrder

from voxlint.model.event import Raises
from voxlint.model.value import UNKNOWN
from voxlint.rules.channels import blame_missing_channels
from voxlint.rules.lazy import settle
from voxlint.trace.context import Context, Outlook
from voxlint.trace.intake import take_in
from voxlint.trace.plan import MONAI_VERSION, Container, Plan, PlanStep
from voxlint.trace.probe import probe
from voxlint.trace.shuffle import Node, draws_of, may_resize, plan_shuffle
from voxlint.trace.world import MAX_WORLDS, World, join

if TYPE_CHECKING:
    from voxlint.data.scan import CaseVoxels

MAX_ORDERS = 64  # of one shuffle
MOST_BY_SUBSETS = 6  # steps in a shuffle that has more orders
MAX_NESTED_ORDERS = 1024  # of shuffles within each other, which multiply


class Trace(NamedTuple):
    context: Context
    start: World
    ends: list[World]  # one for each structure that the draws can give


class _Setting(NamedTuple):
    """What the enclosing containers tell a step."""

    lazy: bool | None
    overrides: Mapping[Hashable, Any] | None
    opened: int  # levels of lists that outer containers have already mapped over
    map_items: int
    orders: int  # what is left of MAX_NESTED_ORDERS


def trace(plan: Plan, sample: Mapping[Hashable, Any], outlook: Outlook, voxels: CaseVoxels | None = None) -> Trace:
    context = Context(plan, sample, outlook, voxels)
    start = take_in(context)
    return Trace(context, start, _container(context, plan.root, [start], plan.lazy, 0, MAX_NESTED_ORDERS))


def _container(
    context: Context, node: Container, worlds: list[World], lazy: bool | None, opened: int, orders: int
) -> list[World]:
    holder = node.transform
    map_items = int(getattr(holder, "map_items", True))
    overrides = getattr(holder, "overrides", None) if node.kind is not RandomOrder else None
    setting = _Setting(lazy, overrides, opened, map_items if MONAI_VERSION >= (1, 5) else min(map_items, 1), orders)
    if node.kind is Compose or not node.children:
        return _finished(context, node.children, worlds, setting, holder is not None)
    if node.kind is OneOf:
        branches = [[child] for child, weight in zip(node.children, holder.weights) if weight > 0]
        return _any_of(context, branches, worlds, setting, node.first, node)
    return _shuffled(context, node, worlds, setting)


def _finished(
    context: Context, nodes: Sequence[Node], worlds: list[World], setting: _Setting, contained: bool = True
) -> list[World]:
    """A container applies what is pending at its end; a lone transform does not."""
    for node in nodes:
        if isinstance(node, Container):
            worlds = _nested(context, node, worlds, setting)
        elif len(worlds) == 1:
            worlds = _step(context, node, worlds[0], setting)
        else:
            ends = [end for world in worlds for end in _step(context, node, world, setting)]
            worlds = _joined(context, ends, node.index, node, setting)
    if setting.lazy is False or not contained:
        return worlds
    return [settle(context, world, setting.overrides) for world in worlds]


def _joined(context: Context, worlds: list[World], step: int, draw: Hashable, setting: _Setting) -> list[World]:
    joined, complete = join(worlds, step, draw, setting.opened)
    if not complete:
        why = f"its draws give more sets of keys, types and axes than the {MAX_WORLDS} that were traced"
        context.note("not-analysed", "note", at=step, why=why)
    return joined


def _nested(context: Context, node: Container, worlds: list[World], setting: _Setting) -> list[World]:
    lazy = node.transform._lazy if setting.lazy is None else setting.lazy
    if not lazy and setting.lazy is not False:
        worlds = [settle(context, world, setting.overrides) for world in worlds]
    if MONAI_VERSION >= (1, 6) or not any(world.patches for world in worlds):
        return _container(context, node, worlds, lazy, setting.opened, setting.orders)
    # Earlier releases run a nested container on each patch, so its draws must not blur those made for the whole list.
    ends = []
    for world in worlds:
        opened = min(setting.opened + setting.map_items, len(world.patches))
        ends += _container(context, node, [world], lazy, opened, setting.orders)
    return _joined(context, ends, node.first, node, setting)


def _any_of(
    context: Context, branches: Sequence[Sequence[Node]], worlds: list[World], setting: _Setting, step: int, draw: Node
) -> list[World]:
    ends = [end for branch in branches for end in _finished(context, branch, worlds, setting)]
    return _joined(context, ends, step, draw, setting)


def _shuffled(context: Context, node: Container, worlds: list[World], setting: _Setting) -> list[World]:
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
        return _by_subsets(context, node, worlds, setting, blamed)

    def shuffle(worlds: list[World]) -> list[World]:
        return _any_of(context, orders, worlds, inner, blamed, node)

    def each(nodes: list[Node], worlds: list[World]) -> list[World]:
        if not optional:
            return _finished(context, nodes, worlds, inner)
        for child in nodes:
            worlds = _any_of(context, [[child], []], worlds, inner, node.first, child)
        return worlds

    ends = each(others, shuffle(worlds))
    if others and limit > 1 and (any(orders) or sum(step.spatial for step in node.steps()) > 1):
        ends = _joined(context, ends + shuffle(each(others[::-1], worlds)), blamed, node, setting)
    if partial:
        why = f"its {node.kind.__name__} allows more orders than the {len(orders)} that were traced"
        context.note("not-analysed", "note", at=node.first, why=why)
    return ends


def _by_subsets(context: Context, node: Container, worlds: list[World], setting: _Setting, step: int) -> list[World]:
    """Every order at the cost of every subset: orders that have run the same steps so far are joined."""
    children, fewest, most, repeats = draws_of(node)
    inner = setting._replace(orders=max(1, setting.orders // MAX_ORDERS))
    level, ends = {frozenset[Node](): worlds}, [] if fewest else list(worlds)
    for count in range(1, most + 1):
        reached: dict[frozenset[Node], list[World]] = {}
        for done, given in level.items():
            for child in (child for child in children if child not in done):
                reached.setdefault(done if repeats else done | {child}, []).extend(
                    _finished(context, [child], given, inner)
                )
        level = {done: _joined(context, found, step, node, setting) for done, found in reached.items()}
        ends += [world for found in level.values() for world in found] if count >= fewest else []
    return _joined(context, ends, step, node, setting) if ends else worlds


def _step(context: Context, step: PlanStep, world: World, setting: _Setting) -> list[World]:
    transform, lazy = step.transform, False
    if setting.lazy is not False:
        lazy = step.lazy_capable and bool(transform.lazy if setting.lazy is None else setting.lazy)
        if not lazy or transform.requires_current_data:
            world = settle(context, world, setting.overrides, step.keys if step.known_as == "ApplyPendingd" else None)
    context.enter(step, world, lazy)
    mapped = setting.opened + (0 if step.known_as == "FlattenSequenced" else setting.map_items)
    if len(world.patches) > mapped and step.known_as != "ApplyPendingd":
        _given_a_list(context)
    elif step.rule is None:
        probe(context)
    else:
        _apply_rule(context, step, world)
    after = World(context.values, context.patches, world, step.index, context.reads, context.writes)
    context.visits.setdefault(step.index, after)
    if not context.forks:
        return [after]
    outcomes = [after, *(after._replace(values=values) for values in context.forks)]
    return _joined(context, outcomes, step.index, step.index, setting)


def _apply_rule(context: Context, step: PlanStep, world: World) -> None:
    assert step.rule is not None
    recorded = len(context.events)
    try:
        step.rule.apply(step.transform, context)
    except Raises as failure:
        context.fail(failure, *(key for key in step.keys if key in context.values))
    except Exception:  # input or arguments that the rule does not describe: MONAI itself has the answer
        doubts = [event for event in context.events[recorded:] if event.code == "size-mismatch"]
        context.events[recorded:] = doubts  # which one run cannot settle
        _fall_back(context, step, world)


def _fall_back(context: Context, step: PlanStep, world: World) -> None:
    lazy, recorded = context.lazy, len(context.events)
    context.enter(step, world, False)
    if lazy:
        context.give_up("it is lazy, and its input or arguments are unusual", *(key for _, key in context.present()))
    else:
        probe(context)
    if step.spatial:
        blame_missing_channels(context, recorded)


def _given_a_list(context: Context) -> None:
    if context.step.rule is None:
        context.give_up("it is given a list of patches", *context.values)
    else:
        text = "ValueError: dictionary update sequence element #0 has the wrong length"
        context.fail(Raises("wrong-object", text, *context.step.keys, what="list"))
        context.values = dict.fromkeys(context.values, UNKNOWN)
    context.patches = ()
