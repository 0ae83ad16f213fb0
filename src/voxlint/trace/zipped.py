"""An image's and a mask's array pipelines as one dictionary pipeline, in which steps that draw alike are one step."""

from __future__ import annotations

import dis
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, reduce
from inspect import isfunction, unwrap
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.transforms import Compose, MultiSampleTrait, Randomizable

from voxlint.engine.plan import container_kind, flatten
from voxlint.engine.wrappers import InStep, OverOneKey, plain
from voxlint.runtime.errors import is_library
from voxlint.runtime.reach import parts

# These may differ between an image and its mask, or say nothing of where a voxel goes.
_OWN_TO_A_KEY = frozenset(("mode", "padding_mode", "align_corners", "dtype", "device", "kwargs"))

Seeds = Mapping[int, Hashable]  # by the identity of a random step; equal for those that draw the same numbers


class ZippedPipeline(NamedTuple):
    """One array pipeline, and the key under which its value is traced."""

    key: Hashable
    transform: Any
    seeds: Seeds


class _Node(NamedTuple):
    transform: Any  # an adapter, or the user's random container
    seed: Hashable = None
    children: Sequence[Sequence[_Node]] | None = None


def seeds_by_place(transform: object, place: tuple[int, ...] = ()) -> dict[int, Hashable]:
    """The seeds after ``set_random_state``, which gives the n-th random step of a container its n-th number."""
    if not isinstance(transform, Randomizable):
        return {}
    random = [step for step in getattr(transform, "transforms", ()) if isinstance(step, Randomizable)]
    seeds: dict[int, Hashable] = {id(transform): (place, len(random))}
    for number, step in enumerate(random):
        seeds.update(seeds_by_place(step, (*place, number)))
    return seeds


def seeds_by_state(transform: object) -> dict[int, Hashable]:
    """The seeds as the pipeline's generators stand now."""
    return {id(part): state_of(part.R) for part in parts(transform) if isinstance(part, Randomizable)}


def state_of(generator: Any) -> Hashable:
    _, words, position, *_ = generator.get_state()
    return hash((words.tobytes(), position))


def composed(steps: Sequence[object], like: Compose | None = None, **fields: object) -> Compose:
    """A ``Compose`` of the steps, built without its constructor, which would reseed them."""
    made = Compose.__new__(type(like) if like is not None else Compose)
    vars(made).update(vars(Compose() if like is None else like), transforms=tuple(steps), **fields)
    return made


def zipped(columns: Sequence[ZippedPipeline]) -> Compose | None:
    """The array pipelines as one; ``None`` where one gives several arrays, or they are not equally lazy."""
    steps = [step for column in columns for step in flatten(column.transform)]
    if any(isinstance(step, MultiSampleTrait) or getattr(step, "image_only", True) is False for step in steps):
        return None
    holders = [
        (c.key, part) for c in columns for part in parts(c.transform) if container_kind(part) and part.transforms
    ]
    laziness = {holder._lazy for _, holder in holders if type(holder) is Compose} - {None}
    if len(laziness) > 1:
        return None
    nodes = reduce(_merged, (_nodes(column.transform, column) for column in columns))
    overrides = {key: holder.overrides for key, holder in holders if holder.overrides}
    return composed(_built(nodes), _lazy=next(iter(laziness), False), overrides=overrides or None)


def _nodes(transform: Any, column: ZippedPipeline) -> list[_Node]:
    kind, seed = container_kind(transform), column.seeds.get(id(transform))
    if kind is None:
        return [_Node(OverOneKey(transform, column.key), seed)]
    children = [_nodes(child, column) for child in transform.transforms]
    return [node for child in children for node in child] if kind is Compose else [_Node(transform, seed, children)]


def _merged(ours: Sequence[_Node], theirs: Sequence[_Node]) -> list[_Node]:
    """Two pipelines as one, in which steps that draw alike are joined. Each keeps its order."""
    for place, node in enumerate(ours):
        at = next((at for at, other in enumerate(theirs) if _draw_alike(node, other)), None)
        if at is None:
            continue
        if node.children is None:
            both = node._replace(transform=InStep([node.transform, theirs[at].transform]))
        else:
            both = node._replace(children=list(map(_merged, node.children, theirs[at].children or ())))
        return [*_in_turns(ours[:place], theirs[:at]), both, *_merged(ours[place + 1 :], theirs[at + 1 :])]
    return _in_turns(ours, theirs)


def _in_turns(ours: Sequence[_Node], theirs: Sequence[_Node]) -> list[_Node]:
    """The steps of two pipelines alternately, so that both values are loaded before either moves."""
    return [node for pair in zip_longest(ours, theirs) for node in pair if node is not None]


def _draw_alike(one: _Node, other: _Node) -> bool:
    if one.seed is None or one.seed != other.seed or (one.children is None) != (other.children is None):
        return False
    if one.children is None:
        return _alike(plain(one.transform.original), plain(other.transform.original))
    ours, theirs = (composed([None] * len(node.transform.transforms), node.transform) for node in (one, other))
    return _alike(ours, theirs)


def _alike(one: Any, other: Any, left_out: frozenset[str] = _OWN_TO_A_KEY) -> bool:
    """Whether two steps, or two of their arguments, are equal. None of the user's code is called."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, np.ndarray | torch.Tensor):
        return one.shape == other.shape and bool((one == other).all())
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_alike, one, other))
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(_alike(one[k], other[k], left_out) for k in one)
    if hasattr(one, "__code__"):
        return bool(one.__code__.co_code == other.__code__.co_code)
    if callable(one) and hasattr(one, "__dict__"):
        kind: type = type(one)
        left_out |= _left_by_calls(kind)
        ours, theirs = ({k: held for k, held in vars(step).items() if k not in left_out} for step in (one, other))
        return _alike(ours, theirs, left_out)
    return is_library(type(one).__module__) and bool(one == other)


@cache
def _left_by_calls(kind: type) -> frozenset[str]:
    """The attributes that a call assigns, such as its last draw, unless they are the constructor's arguments too."""
    methods = [(name, held) for cls in kind.__mro__ for name, held in vars(cls).items() if isfunction(held)]
    assigned = {
        instruction.argval
        for name, method in methods
        if name not in ("__init__", "__setstate__")
        for instruction in dis.get_instructions(unwrap(method))
        if instruction.opname == "STORE_ATTR"
    }
    init = next((unwrap(method) for name, method in methods if name == "__init__"), None)
    return frozenset(assigned.difference(init.__code__.co_varnames if init else ()))


def _built(nodes: Sequence[_Node]) -> list[Any]:
    steps = []
    for node in nodes:
        if node.children is None:
            steps.append(node.transform)
        else:
            branches = [composed(_built(child), _lazy=None) for child in node.children]
            steps.append(composed(branches, node.transform, overrides=None))
    return steps
