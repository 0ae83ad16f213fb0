"""Seeds the generators that the user's code can reach, and tells whether it has drawn. For workers only."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from monai.transforms import Randomizable

from voxlint.runtime.reach import reached


class _Generator(NamedTuple):
    rewind: Callable[[], object]
    draw: Callable[[], object]


class Generators:
    """The global generators, and those that ``holder`` reaches, each as it was when first met."""

    def __init__(self, holder: object) -> None:
        found = (_generator(part) for part in reached(holder) if part is not Randomizable.R)
        self._held = [generator for generator in found if generator]
        self._untouched: dict[int, list[object]] = {}
        self._seed = 0

    def seed(self, seed: int) -> None:
        self._seed = seed
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        Randomizable.R.seed(seed)
        for generator in self._held:
            generator.rewind()
            for _ in range(seed % 101):  # advanced, not reseeded, so that generators in step stay in step
                generator.draw()

    def have_drawn(self) -> bool:
        """Whether any generator has been drawn from since ``seed``. Asking draws from them."""
        found = self._next()
        if self._seed not in self._untouched:
            self.seed(self._seed)
            self._untouched[self._seed] = self._next()
        return found != self._untouched[self._seed]

    def _next(self) -> list[object]:
        own = (generator.draw() for generator in self._held)
        return [random.random(), np.random.random(), torch.rand(1).item(), Randomizable.R.random(), *own]


def _generator(part: object) -> _Generator | None:
    if isinstance(part, np.random.RandomState):
        return _Generator(partial(part.set_state, part.get_state(legacy=False)), part.random)
    if isinstance(part, torch.Generator) and part.device.type == "cpu":
        return _Generator(partial(part.set_state, part.get_state()), lambda: torch.rand(1, generator=part).item())
    if isinstance(part, np.random.Generator):
        return _Generator(partial(setattr, part.bit_generator, "state", part.bit_generator.state), part.random)
    return _Generator(partial(part.setstate, part.getstate()), part.random) if type(part) is random.Random else None


def free_global_generators() -> None:
    """Replace the global generators in a fork. Another thread may have held their locks, and cannot release them."""
    if hasattr(np.random, "set_bit_generator"):
        np.random.set_bit_generator(np.random.MT19937(0))
    Randomizable.R = np.random.RandomState(0)
    Generators(None).seed(0)  # hangs if that has not helped, and the supervisor starts another worker
