"""An order of the cases that follows from their content, so that a verdict does not depend on their place in a list."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike

import numpy as np
import torch

from voxlint.model.case import Sample
from voxlint.model.spec import Spec
from voxlint.runtime.structure import as_numpy

MOST_WITNESSES = 5
_GLANCE = 64  # values that stand for an array


def canonical_order(samples: Sequence[Sample]) -> list[int]:
    if len(samples) == 1:
        return [0]
    held_under = {key: held for sample in samples for key, held in sample.items()}
    keys = sorted(held_under, key=lambda key: (_may_count(held_under[key]), str(key)))
    names = [[held if type(held) is str else _name(held) for held in map(sample.get, keys)] for sample in samples]
    return sorted(range(len(samples)), key=names.__getitem__)


def spread_samples(samples: Sequence[Sample], order: Sequence[int]) -> tuple[Sample, ...]:
    """A few cases from all over the data, which speak for it where not every case can be read."""
    count = min(len(order), MOST_WITNESSES)
    return tuple(samples[order[number * len(order) // count]] for number in range(count))


def _may_count(held: object) -> bool:
    """Whether an entry may follow its case's place in the list, as a number or an id may and a file does not."""
    return isinstance(held, int | float | np.generic) or (isinstance(held, str) and not {*held} & {*"./\\"})


def _name(held: object) -> str:
    if isinstance(held, np.ndarray | torch.Tensor):
        array = as_numpy(held)
        return f"{array.shape} {array.dtype} {array.flat[:: array.size // _GLANCE + 1].tolist()}"
    if isinstance(held, list | tuple):
        return " ".join(map(_name, held[:_GLANCE]))
    return str(held) if isinstance(held, str | PathLike | int | float | np.generic | Spec) else type(held).__name__
