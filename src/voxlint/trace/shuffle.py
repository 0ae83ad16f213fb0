"""Chooses the orders in which a ``SomeOf`` or a ``RandomOrder`` is traced."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, islice, permutations, product
from typing import NamedTuple

from monai.transforms import SomeOf

from voxlint.engine.plan import Container, PlanStep
from voxlint.engine.traits import Trait

Node = PlanStep | Container


class Draws(NamedTuple):
    """What a shuffle draws from."""

    children: list[Node]
    fewest: int
    most: int
    repeats: bool


class Shuffle(NamedTuple):
    """The orders in which one container is traced."""

    orders: list[tuple[Node, ...]]  # each is traced
    others: list[Node]  # where there are too many orders: steps that keep sizes, traced before and after the rest
    optional: bool  # a draw may leave out any of the others
    partial: bool  # an order that is left out may give other sizes, or other types, as around a cast or a copy


def draws_of(node: Container) -> Draws:
    holder, children = node.transform, node.children
    if node.kind is not SomeOf:
        return Draws(children, len(children), len(children), False)
    children = [child for child, weight in zip(children, holder.weights or [1] * len(children)) if weight > 0]
    return Draws(children, holder.min_num_transforms, holder.max_num_transforms, holder.replace)


def plan_shuffle(node: Container, limit: int, lazy: bool) -> Shuffle:
    children, fewest, most, repeats = draws_of(node)

    def orders_of(nodes: list[Node], least: int) -> list[tuple[Node, ...]]:
        every = (product(nodes, repeat=n) if repeats else permutations(nodes, n) for n in range(least, most + 1))
        return list(islice(chain.from_iterable(every), limit + 1))

    by_affine = lazy or any(step.has(Trait.RESPACES) or step.has(Trait.REORIENTS) for step in node.steps())
    sizing = [child for child in children if any(may_resize(step, by_affine) for step in _steps(child))]
    if (sizing or repeats or lazy) and len(orders_of(children, fewest)) <= limit:
        sizing = children
    others = [child for child in children if child not in sizing] if most else []
    orders = orders_of(sizing, 0 if repeats and others else max(0, fewest - len(others))) or [()]
    complete = len(orders) <= limit
    if not complete:
        orders[-2:] = [tuple(sizing[::-1][:most])]
    retypes = others and any(not step.lazy_capable for order in orders for child in order for step in _steps(child))
    return Shuffle(orders, others, repeats or fewest < len(children), not complete or bool(retypes))


def _steps(node: Node) -> Iterable[PlanStep]:
    return node.steps() if isinstance(node, Container) else (node,)


def may_resize(step: PlanStep, by_affine: bool = False) -> bool:
    """Whether a step can change a size.

    ``by_affine`` says that sizes follow the affine or that moves pile up. Then any step that changes the affine counts:
    those that can be lazy.
    """
    return step.rule is None or step.rule.resizes(step.array_transform) or (by_affine and step.lazy_capable)
