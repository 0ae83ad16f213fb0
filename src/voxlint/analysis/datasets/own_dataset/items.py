"""What an item of the user's own data set has made of the results of its steps."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from voxlint.analysis.datasets.own_dataset.spy import Route, Unseen
from voxlint.engine.wrappers import ARRAY_KEY
from voxlint.model.size import typical
from voxlint.runtime.reach import holds_user_code
from voxlint.runtime.structure import array_kind, as_numpy, leaves

MOST_CLASSES, FEW_VALUES = 32, 4

Form = tuple[type, tuple[tuple[Hashable, Any], ...]]  # an item's container, and what each of its places holds


def elements_of(held: object) -> int:
    return sum(prod(map(typical, leaf.shape)) for leaf in leaves(held) if leaf.kind in ("meta", "tensor", "array"))


def form_of(item: Any, routes: Sequence[Route], are_bare: bool) -> tuple[Form | None, list[Any]]:
    """Where the item holds the routes' results, and its further entries, if it is no more than that."""
    if item is None or any(route.made is None for route in routes):
        return None, []
    if len(routes) == 1 and item is routes[0].made:
        return (object, ()), []
    if type(item) not in (dict, tuple):
        return None, []
    sources: dict[int, Any] = {id(route.made): number for number, route in enumerate(routes)}
    if not are_bare:
        made = routes[0].made
        entries = made.entries if isinstance(made, Unseen) else made if isinstance(made, Mapping) else {}
        sources = {id(held): (0, key) for key, held in entries.items()}
    places, extras = [], list[Any]()
    held_by_place = item if type(item) is dict else dict(enumerate(item))
    for place, held in held_by_place.items():
        source = sources.get(id(held))
        if source is None and are_bare and not holds_user_code([held]) and _is_entry(held):
            source = len(routes) + len(extras)
            extras.append(held)
        if source is None or (not are_bare and type(item) is dict and source[1] != place):
            return None, []
        places.append((place, source))
    used = [source for _, source in places]
    is_selection = len(set(used)) == len(used) > (type(item) is tuple) and (
        not are_bare or set(range(len(routes))) <= set(used)
    )
    return ((type(item), tuple(places)), extras) if is_selection else (None, [])


def _is_entry(held: Any) -> bool:
    return isinstance(held, str | int | float | np.number) or (
        bool(array_kind(held)) and elements_of(held) <= MOST_CLASSES**2 and held.ndim < 2
    )


def keys_for(routes: Sequence[Route], form: Form | None, extras: Sequence[object]) -> list[Hashable]:
    """The keys under which an item's entries are traced: the item's own, where it has any."""
    if form and form[0] is dict and isinstance(form[1][0][1], int):
        return [place for place, _ in sorted(form[1], key=lambda entry: entry[1])]
    keys: list[Hashable] = [ARRAY_KEY]
    for number, held in enumerate([*routes[1:], *extras], 2):
        if isinstance(held, Route):
            names = [f"{ARRAY_KEY}{number}"]
            if _is_mask(held, routes[0]):
                names.insert(0, "label")
        else:
            names = ["name"] if isinstance(held, str) else ["label", "class"]
        keys.append(next((name for name in names if name not in keys), f"{names[-1]}{number}"))
    return keys


def _is_mask(route: Route, image: Route) -> bool:
    """Whether a result is mostly flat, as a mask is even after a step has blurred it, and the image is less so."""
    if not (array_kind(route.made) and array_kind(image.made)):
        return True
    ours, theirs = as_numpy(route.made), as_numpy(image.made)
    return _is_mostly_flat(ours) and (not _is_mostly_flat(theirs) or _holds_classes(ours) > _holds_classes(theirs))


def _is_mostly_flat(array: np.ndarray) -> bool:
    counts = np.sort(np.unique(array.round(3), return_counts=True)[1])
    return bool(counts[-FEW_VALUES:].sum() > 0.7 * array.size)


def reworked_keys(item: object, routes: Sequence[Route], keys: Sequence[Hashable]) -> Iterator[Hashable]:
    """The keys whose values the data set changes after the steps.

    A cast, or another place for an axis of length one, leaves a fault as it is.
    """
    kept = [array.ravel() for array in arrays_in(item)]
    for key, route in zip(keys, routes):
        made = route.made[0] if isinstance(route.made, list) and route.made else route.made
        entries = made if isinstance(made, Mapping) else {key: made}
        for name, held in entries.items():
            if array_kind(held):
                values = as_numpy(held).ravel()
                if not any(np.array_equal(values.astype(own.dtype), own) for own in kept if own.size == values.size):
                    yield name


def _holds_classes(array: np.ndarray) -> bool:
    return len(np.unique(array)) <= MOST_CLASSES and _is_mostly_flat(array)


def has_mask_beside(item: object, routes: Sequence[Route]) -> bool:
    """Whether the steps give one image alone, and the item holds a mask of its size too."""
    made = [array for route in routes for array in arrays_in(route.made) if array.ndim > 1]
    if len(made) != 1 or _holds_classes(made[0]):
        return False
    size = np.squeeze(made[0][0]).shape
    beside = (array for array in arrays_in(item) if len(size) > 1 and np.squeeze(array).shape[-len(size) :] == size)
    return any(_holds_classes(array) and array.min() < array.max() for array in beside)


def arrays_in(item: object) -> Iterator[np.ndarray]:
    if array_kind(item):
        yield as_numpy(item)
    elif isinstance(item, Mapping):
        yield from arrays_in(list(item.values()))
    elif isinstance(item, list | tuple):
        for part in item:
            yield from arrays_in(part)
