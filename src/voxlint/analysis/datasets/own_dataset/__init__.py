"""Sees what a data set of the user's own hands to its ``Compose``, and what it does with the result."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from monai.transforms import Compose, SelectItemsd

from voxlint.analysis.datasets.constructor_options import layers_of
from voxlint.analysis.datasets.items import digest, is_stream, items_at
from voxlint.analysis.datasets.own_dataset.items import (
    Form,
    elements_of,
    form_of,
    has_mask_beside,
    keys_for,
    reworked_keys,
)
from voxlint.analysis.datasets.own_dataset.spy import ComposeSpy, Route, composes_in, random_parts, spied
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import is_library, require_theirs
from voxlint.runtime.pool import isolated
from voxlint.runtime.reach import holds_user_code
from voxlint.runtime.structure import leaves
from voxlint.trace.dataset_pipeline import DatasetPipeline, is_array_pipeline
from voxlint.trace.zipped import ZippedPipeline, composed, zipped

MOST_READ, MOST_ELEMENTS = 8, 2**25  # of the items whose arrays are kept, where the data set loads them itself


class OwnPipeline(NamedTuple):
    """The pipeline that a data set of the user's own was seen to call."""

    pipeline: DatasetPipeline
    is_whole: bool  # its outputs are the items, which so need not be read
    reworked: frozenset[Hashable] = frozenset()  # keys that do not reach the item as the steps leave them
    mask_beside: bool = False  # the item holds a mask that never met the steps
    others: Sequence[int] = ()  # the items that take another way through the data set's steps, and have no sample


class _Seen(NamedTuple):
    """What watching a data set showed, as data that may leave a worker."""

    routes: Sequence[Route]
    keys: Sequence[Hashable]  # one for each route, and then for the item's further entries
    rows: Sequence[Sequence[Any]]  # for each case, the values under those keys
    form: Form | None  # None unless each item is a selection from what the steps give
    reworked: frozenset[Hashable]
    mask_beside: bool
    others: Sequence[int]


def own_pipeline(dataset: object, max_items: int | None, timeout: float) -> OwnPipeline | None:
    """The pipeline made of the ``Compose``s that the data set holds."""
    composes = composes_in(dataset)
    seen = isolated(partial(_watch, dataset, max_items, composes), timeout) if composes else None
    return seen and _pipeline(seen, composes, type(dataset).__name__)


def pipeline_built_in_item(dataset: object) -> OwnPipeline | None:
    """The pipeline of a ``Compose`` that is built anew for each item, as the first has it. Call it only in a worker."""
    methods = (held for layer in layers_of(dataset) for name, held in vars(type(layer)).items() if name != "__init__")
    if not any(
        isinstance(held, FunctionType) and not is_library(held.__module__) and "Compose" in held.__code__.co_names
        for held in methods
    ):
        return None
    composes = composes_in(dataset)
    seen = _watch(dataset, 1, composes, adopts=True)
    found = seen and _pipeline(seen, composes, type(dataset).__name__)
    return found and found._replace(is_whole=False)


def _pipeline(seen: _Seen, composes: Sequence[Compose], name: str) -> OwnPipeline | None:
    columns = []
    for key, route in zip(seen.keys, seen.routes):
        chain = [composes[place] for place in route.composes]
        transform = chain[0] if len(chain) == 1 else composed(chain, _lazy=None)
        columns.append(ZippedPipeline(key, transform, dict(zip(map(id, random_parts(chain)), route.seeds))))
    if not all(isinstance(v, Mapping) or is_array_pipeline(c.transform, v) for c, v in zip(columns, seen.rows[0])):
        return None
    container, places = seen.form or (object, ())
    if len(seen.keys) > 1 or (places and not isinstance(seen.rows[0][0], Mapping)):
        transform = zipped(columns + [ZippedPipeline(key, composed(()), {}) for key in seen.keys[len(columns) :]])
        samples = [dict(zip(seen.keys, row)) for row in seen.rows]
        order = tuple(seen.keys[source] for _, source in places) if container is tuple else ()
        found = DatasetPipeline(transform, samples, columns=order, is_zipped=True)
    else:
        transform, samples = columns[0].transform, [row[0] for row in seen.rows]
        found = DatasetPipeline(transform, samples, arrays=not isinstance(samples[0], Mapping))
        if places:
            select = SelectItemsd([key for _, (_, key) in places])
            select.voxlint_name = f"{name}.__getitem__"
            order = select.keys if container is tuple else ()
            found = found._replace(transform=composed([transform, select], _lazy=None), columns=order)
    if transform is None:
        return None
    return OwnPipeline(found, seen.form is not None, seen.reworked, seen.mask_beside, seen.others)


def _watch(dataset: Any, max_items: int | None, composes: list[Compose], adopts: bool = False) -> _Seen | None:
    try:
        with user_call("length"):
            count = MOST_READ if is_stream(dataset) else min(len(dataset), max_items or len(dataset))
    except Exception as error:
        require_theirs(error)
        return None
    with spied(dataset, composes, adopts) as spy:
        items = items_at(dataset, range(count)) if count else iter(())
        item, routes = spy.read(items)
        if len(routes) == 2 and _need_not_be_compared(*routes):
            item, routes = None, routes[:1]
        are_bare = not any(isinstance(route.given, Mapping | list | tuple) for route in routes)
        if spy.is_lost or not 0 < len(routes) <= (3 if are_bare else 1) or not _can_leave(routes):
            return None
        form, extras = form_of(item, routes, are_bare)
        keys = keys_for(routes, form, extras)
        rows, others = [[route.given for route in routes]], list[int]()
        if elements_of(rows) * count > MOST_ELEMENTS or is_stream(dataset):
            while (
                len(rows) < MOST_READ
                and elements_of(rows) < MOST_ELEMENTS
                and _are_like(own := spy.read(items)[1], routes)
            ):
                rows.append([route.given for route in own[: len(routes)]])
            form = None
        else:
            spy.outputs = [list(route.made) if isinstance(route.made, Mapping) else [] for route in routes]
            rows, form, others = _all_rows(spy, dataset, count, routes, form, are_bare) or (rows, None, [])
            rows[0][: len(routes)] = [route.given for route in routes]  # which the real run may have changed since
    stripped = [route._replace(given=None, made=None) for route in routes]
    return _Seen(
        stripped,
        keys[: len(rows[0])],
        rows,
        form,
        frozenset(reworked_keys(item, routes, keys)),
        has_mask_beside(item, routes),
        others,
    )


def _need_not_be_compared(first: Route, second: Route) -> bool:
    """Whether the results are two views of one image, or come from global generators that the data set has set back."""
    before, after = first.shared_draws
    is_set_back = any(
        ours != moved and ours == theirs for ours, moved, theirs in zip(before, after, second.shared_draws[0])
    )
    return is_set_back or digest(first.given) == digest(second.given)


def _all_rows(
    spy: ComposeSpy, dataset: object, count: int, first: Sequence[Route], form: Form | None, are_bare: bool
) -> tuple[list[list[Any]], Form | None, list[int]] | None:
    """The inputs of the items that take the same routes as the first, and the numbers of the others."""
    rows, others = list[list[Any]](), []
    for index in range(count):
        item, routes = spy.read(items_at(dataset, [index]))
        if spy.is_lost or not _are_like(routes, first):
            form = None
            if spy.is_lost or not routes or not rows:
                break
            others.append(index)
            continue
        own, extras = form_of(item, routes, are_bare)
        form = form if own == form else None
        rows.append([route.given for route in routes[: len(first)]] + (extras if form else []))
    return ([row if form else row[: len(first)] for row in rows], form, others) if rows else None


def _can_leave(routes: Sequence[Route]) -> bool:
    """Whether what the routes are given is plain data. A picture of PIL's is not traced."""
    given = [route.given for route in routes]
    return not holds_user_code(given) and not any(
        leaf.kind == "other" and "Image" in leaf.dtype for leaf in leaves(given)
    )


def _are_like(routes: Sequence[Route], first: Sequence[Route]) -> bool:
    kinds = [
        [(route.composes, isinstance(route.given, Mapping)) for route in own[: len(first)]] for own in (routes, first)
    ]
    return kinds[0] == kinds[1] and _can_leave(routes)
