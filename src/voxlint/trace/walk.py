"""Runs the rules over a plan, in the order and with the laziness that MONAI's containers would."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain, islice, permutations, product
from typing import TYPE_CHECKING, Any, NamedTuple

from monai.transforms import Compose, OneOf, SomeOf

from voxlint.model.event import Raises
from voxlint.model.value import UNKNOWN
from voxlint.rules.lazy import settle
from voxlint.trace.context import Context, Outlook
from voxlint.trace.intake import take_in
from voxlint.trace.plan import MONAI_VERSION, Container, Plan, PlanStep
from voxlint.trace.probe import probe
from voxlint.trace.world import World, join

if TYPE_CHECKING:
    from voxlint.data.scan import CaseVoxels

MAX_ORDERS = 64

Node = PlanStep | Container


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


def trace(plan: Plan, sample: Mapping[Hashable, Any], outlook: Outlook, voxels: CaseVoxels | None = None) -> Trace:
    context = Context(plan, sample, outlook, voxels)
    start = take_in(context)
    return Trace(context, start, _container(context, plan.root, [start], plan.lazy, 0))


def _container(context: Context, node: Container, worlds: list[World], lazy: bool | None, opened: int) -> list[World]:
    holder = node.transform
    map_items = int(getattr(holder, "map_items", True))
    overrides = getattr(holder, "overrides", None) if node.kind.__name__ != "RandomOrder" else None
    setting = _Setting(lazy, overrides, opened, map_items if MONAI_VERSION >= (1, 5) else min(map_items, 1))
    if node.kind is Compose or not node.children:
        worlds = _sequence(context, node.children, worlds, setting)
    elif node.kind is OneOf:
        branches = [[child] for child, weight in zip(node.children, holder.weights) if weight > 0]
        worlds = _any_of(context, branches, worlds, setting, node.first, node)
    else:
        worlds = _shuffled(context, node, worlds, setting)
    if lazy is False or (holder is None and lazy is None):
        return worlds
    return [settle(context, world, overrides) for world in worlds]


def _sequence(context: Context, nodes: Sequence[Node], worlds: list[World], setting: _Setting) -> list[World]:
    for node in nodes:
        if isinstance(node, Container):
            worlds = _nested(context, node, worlds, setting)
        elif len(worlds) == 1:
            worlds = _step(context, node, worlds[0], setting)
        else:
            worlds = join([end for world in worlds for end in _step(context, node, world, setting)], node.index, node)
    return worlds


def _nested(context: Context, node: Container, worlds: list[World], setting: _Setting) -> list[World]:
    lazy = node.transform._lazy if setting.lazy is None else setting.lazy
    if not lazy and setting.lazy is not False:
        worlds = [settle(context, world, setting.overrides) for world in worlds]
    opened = setting.opened
    if MONAI_VERSION < (1, 6):  # later releases hand a nested container the whole list
        opened = min(opened + setting.map_items, len(worlds[0].patches))
    return _container(context, node, worlds, lazy, opened)


def _any_of(
    context: Context, branches: Sequence[Sequence[Node]], worlds: list[World], setting: _Setting, step: int, draw: Node
) -> list[World]:
    return join([end for branch in branches for end in _sequence(context, branch, worlds, setting)], step, draw)


def _shuffled(context: Context, node: Container, worlds: list[World], setting: _Setting) -> list[World]:
    """``SomeOf`` and ``RandomOrder``. Only the order of steps that can change a size is enumerated."""
    holder, children = node.transform, node.children
    fewest = most = len(children)
    repeats = False
    if node.kind is SomeOf:
        children = [child for child, weight in zip(children, holder.weights or [1] * len(children)) if weight > 0]
        fewest, most, repeats = holder.min_num_transforms, holder.max_num_transforms, holder.replace
    sizing = [child for child in children if _may_resize(child)]
    others = [child for child in children if child not in sizing]
    least = 0 if repeats and others else max(0, fewest - len(others))
    orders = list(islice(_orders(sizing, range(least, most + 1), repeats), MAX_ORDERS + 1))
    if len(orders) > MAX_ORDERS:
        orders[-1] = tuple(sizing[::-1][:most])
        why = f"its {node.kind.__name__} allows more orders than the {MAX_ORDERS} that were traced"
        context.note("not-analysed", "note", at=node.first, why=why)
    if sizing and orders:
        worlds = _any_of(context, orders, worlds, setting, next(_steps(sizing[0])).index, node)
    if not most:
        return worlds
    if fewest >= len(children) and not repeats:
        return _sequence(context, others, worlds, setting)
    for child in others:
        worlds = _any_of(context, [[child], []], worlds, setting, node.first, child)
    return worlds


def _orders(nodes: list[Node], lengths: range, repeats: bool) -> Iterator[tuple[Node, ...]]:
    return chain.from_iterable(product(nodes, repeat=n) if repeats else permutations(nodes, n) for n in lengths)


def _steps(node: Node) -> Iterator[PlanStep]:
    return node.steps() if isinstance(node, Container) else iter((node,))


def _may_resize(node: Node) -> bool:
    return any(step.rule is None or step.rule.resizes(step.transform) for step in _steps(node))


def _step(context: Context, step: PlanStep, world: World, setting: _Setting) -> list[World]:
    transform, lazy = step.transform, False
    if setting.lazy is not False:
        lazy = step.lazy_capable and bool(transform.lazy if setting.lazy is None else setting.lazy)
        if not lazy or transform.requires_current_data:
            world = settle(context, world, setting.overrides, step.keys if step.known_as == "ApplyPendingd" else None)
    context.enter(step, world, lazy)
    if len(world.patches) > setting.opened + setting.map_items:
        _given_a_list(context)
    elif step.rule is None:
        probe(context)
    else:
        _apply_rule(context, step, world)
    after = World(context.values, context.patches, world, step.index, context.reads, context.writes)
    context.visits.setdefault(step.index, after)
    if not context.forks:
        return [after]
    return join([after, *(after._replace(values=values) for values in context.forks)], step.index, step.index)


def _apply_rule(context: Context, step: PlanStep, world: World) -> None:
    assert step.rule is not None
    recorded = len(context.events)
    try:
        step.rule.apply(step.transform, context)
    except Raises as failure:
        context.fail(failure, *(key for key in step.keys if key in context.values))
    except Exception:  # input or arguments that the rule does not describe: MONAI itself has the answer
        del context.events[recorded:]
        context.enter(step, world, False)
        probe(context)


def _given_a_list(context: Context) -> None:
    if context.step.rule is None:
        context.give_up("it is given a list of patches", *context.values)
    else:
        text = "ValueError: dictionary update sequence element #0 has the wrong length"
        context.fail(Raises("wrong-object", text, *context.step.keys, what="list"))
        context.values = dict.fromkeys(context.values, UNKNOWN)
    context.patches = ()
