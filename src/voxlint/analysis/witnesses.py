"""The voxels of a few cases that speak for the data. They are read only when a verdict hangs on them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch

from voxlint.engine.state import State
from voxlint.model.case import Sample
from voxlint.model.header import Unreadable
from voxlint.model.value import Source
from voxlint.readers.profiles import Profile, profile_of, voxels_of
from voxlint.runtime.structure import as_numpy
from voxlint.trace.walk import Trace


class Look(NamedTuple):
    """The profile of one array of a witness."""

    source: Source
    profile: Profile

    def is_at(self, source: Source) -> bool:
        """Whether this is the profile of that source. It goes by content, since a worker holds copies."""
        return _same(self.source.given, source.given)


class Witnesses:
    """The few cases whose voxels are read in place of all."""

    def __init__(self, samples: Sequence[Sample], trace: Callable[[Sample], Trace]) -> None:
        self._samples, self._trace = {id(sample): sample for sample in samples}, trace
        self._ends: dict[int, State] = {}
        self._looks: dict[tuple[int, Hashable], Look | None] = {}

    def offer_trace(self, traced: Trace) -> None:
        """Keep the trace if its case is a witness, which spares a second one."""
        if id(traced.context.sample) in self._samples:
            self._ends.setdefault(id(traced.context.sample), traced.ends[0])

    def offer_look(self, sample: Sample, look: Look) -> None:
        """Keep the profile if its case is a witness, which spares a second reading."""
        if id(sample) in self._samples:
            self._looks.setdefault((id(sample), look.source.key), look)

    def looks(self, key: Hashable) -> Iterator[Look]:
        """The profile of the array that each witness loads under this key, where it can be read."""
        for witness in self._samples:
            if (witness, key) not in self._looks:
                self._looks[witness, key] = self._look(witness, key)
            if look := self._looks[witness, key]:
                yield look

    def taken(self, key: Hashable) -> Iterator[Look]:
        """The profiles under this key that are known so far. Reads no file."""
        return (look for (_, name), look in self._looks.items() if look and name == key)

    def typical(self, key: Hashable, label: bool = False) -> Look | None:
        """The first profile that is not blank and, for a ``label``, holds classes; else the nearest to that."""
        others = []
        for look in self.looks(key):
            if not look.profile.is_blank and (look.profile.is_label or not label):
                return look
            others.append(look)
        return min(others, key=lambda look: look.profile.is_blank, default=None)

    def _look(self, witness: int, key: Hashable) -> Look | None:
        if witness not in self._ends:
            self._ends[witness] = self._trace(self._samples[witness]).ends[0]
        sources = [value.source for state in self._ends[witness].trail() for value in state.values.values()]
        source = next((source for source in reversed(sources) if source and source.key == key), None)
        with suppress(Unreadable):
            if source and (array := voxels_of(source)) is not None:
                return Look(source, profile_of(array))
        return None


def _same(first: object, second: object) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, np.ndarray | torch.Tensor):
        return np.array_equal(as_numpy(first), as_numpy(second))
    return str(first) == str(second)
