"""Watches the calls of a ``Compose`` while a data set makes an item. For workers only."""

from __future__ import annotations

import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from monai.data import CacheDataset, SmartCacheDataset
from monai.transforms import Compose, OneOf, Randomizable, RandomOrder, SomeOf, Transform

from voxlint.analysis.constructor_options import layers_of
from voxlint.analysis.dataset_items import disarm
from voxlint.engine.plan import container_kind
from voxlint.runtime.copies import only_outputs
from voxlint.runtime.reach import MOST_LOOKED_AT, reached
from voxlint.trace.zipped import state_of

States = tuple[Hashable, ...]


class Route(NamedTuple):
    """One value's way through one ``Compose`` or several."""

    composes: tuple[int, ...]  # their places among those that the data set holds
    seeds: tuple[Hashable, ...]  # of their random parts, as they were called
    given: Any
    made: Any = None
    shared_draws: tuple[States, States] = ((), ())  # the global generators, before and after


class Unseen:
    """In place of a result. Code that does more than hand it on raises."""

    def __init__(self, keys: Sequence[Hashable] = ()) -> None:
        self.entries = {key: Unseen() for key in keys}

    def __getitem__(self, key: Any) -> Unseen:
        return self.entries[key] if isinstance(key, str | int) and key in self.entries else self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        raise _Used

    __getattr__ = __setitem__ = __bool__ = __len__ = __iter__ = __array__ = __reduce_ex__ = _refuse


class _Used(BaseException):
    """Passes the user's ``except Exception``."""


def composes_in(dataset: object) -> list[Compose]:
    """Or else the transforms that it holds singly or in a list."""
    composes = [part for part in reached(dataset) if container_kind(part)]
    held = (part for layer in layers_of(dataset) for part in getattr(layer, "__dict__", {}).values())
    held = (each for part in held for each in (part[:MOST_LOOKED_AT] if type(part) in (list, tuple) else [part]))
    return composes or [part for part in held if isinstance(part, Transform) and not only_outputs(part)]


def random_parts(transforms: Sequence[object]) -> list[Any]:
    drawing = [step for step in transforms if isinstance(step, Randomizable)]
    return [part for step in drawing for part in (step, *random_parts(getattr(step, "transforms", ())))]


class ComposeSpy:
    """Records the outermost calls of a ``Compose``. With ``outputs`` it runs none, and gives ``Unseen`` results."""

    def __init__(self, composes: list[Compose], adopts: bool) -> None:
        """With ``adopts``, one that is not among ``composes`` is added to them."""
        self._adopts = adopts
        self._places = {id(compose): place for place, compose in enumerate(composes)}
        self._composes, self.is_inside = composes, False
        self.outputs: Sequence[Sequence[Hashable]] | None = None  # the keys of each route's result
        self.routes: list[Route] = []
        self.is_lost = False

    def call(self, run: Callable[..., Any], compose: Any, input_: Any, /, *rest: Any, **more: Any) -> Any:
        is_container = isinstance(compose, Compose)
        if self.is_inside or not (compose.transforms if is_container else id(compose) in self._places):
            return run(compose, input_, *rest, **more)
        start = more.get("start", 0)
        has_options = bool(rest) or bool(more.keys() - {"start", "end", "threading"} if is_container else more)
        if self._adopts and id(compose) not in self._places:
            self._places[id(compose)] = len(self._composes)
            self._composes.append(compose)
        goes_on = bool(self.routes) and self.routes[-1].made is input_
        self.is_lost |= id(compose) not in self._places or has_options or (start > 0 and not goes_on)
        route = self.routes.pop()._replace(made=None) if goes_on else Route((), (), deepcopy(input_))
        if not start:
            seeds = () if self.outputs else tuple(state_of(part.R) for part in random_parts([compose]))
            place = self._places.get(id(compose), -1)
            route = route._replace(composes=(*route.composes, place), seeds=route.seeds + seeds)
        self.routes.append(route)
        self.is_inside, before = True, route.shared_draws[0] or self._global_state()
        try:
            if self.outputs is None:
                made = run(compose, input_, *rest, **more)
            else:
                made = Unseen(self.outputs[min(len(self.routes), len(self.outputs)) - 1])
        finally:
            self.is_inside = False
        self.routes[-1] = route._replace(made=made, shared_draws=(before, self._global_state()))
        return made

    def _global_state(self) -> States:
        if self.outputs:
            return ()
        return hash(random.getstate()), state_of(np.random), hash(torch.get_rng_state().numpy().tobytes())

    def read(self, items: Iterator[tuple[object, BaseException | None]]) -> tuple[Any, list[Route]]:
        """The next item, or ``None`` if there is none to be had, and the routes that it took."""
        self.routes = []
        with suppress(_Used):
            return next(items, (None, None))[0], self.routes
        return None, self.routes


@contextmanager
def spied(dataset: object, composes: list[Compose], adopts: bool) -> Iterator[ComposeSpy]:
    spy = ComposeSpy(composes, adopts)
    disarm(dataset)
    with ExitStack() as restore:
        owners = (next(cls for cls in type(part).__mro__ if "__call__" in vars(cls)) for part in composes)
        for kind in {Compose, OneOf, SomeOf, RandomOrder, *owners}:
            restore.callback(setattr, kind, "__call__", kind.__call__)
            kind.__call__ = _through(spy, kind.__call__)  # type: ignore[method-assign]
        for part in reached(dataset):
            if isinstance(part, CacheDataset) and not isinstance(part, SmartCacheDataset):
                restore.callback(vars(part).update, cache_num=part.cache_num, _hash_keys=part._hash_keys)
                part.cache_num, part._hash_keys = 0, []
        yield spy


def _through(spy: ComposeSpy, run: Callable[..., object]) -> Callable[..., Any]:
    def call(compose: object, /, *given: object, **more: object) -> Any:
        spy.is_lost |= not given and not spy.is_inside
        return spy.call(run, compose, *given, **more) if given else run(compose, **more)

    return call
