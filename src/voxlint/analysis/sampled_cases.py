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


class SampledArray(NamedTuple):
    """The profile of one array of a sampled case."""

    source: Source
    profile: Profile

    def is_at(self, source: Source) -> bool:
        """Whether this is the profile of that source. It goes by content, since a worker holds copies."""
        return _same(self.source.given, source.given)


class SampledCases:
    """The few cases whose voxels are read in place of all."""

    def __init__(self, samples: Sequence[Sample], trace: Callable[[Sample], Trace]) -> None:
        self._samples, self._trace = {id(sample): sample for sample in samples}, trace
        self._ends: dict[int, State] = {}
        self._arrays: dict[tuple[int, Hashable], SampledArray | None] = {}

    def offer_trace(self, traced: Trace) -> None:
        """Keep the trace if its case is among these, which spares a second one."""
        if id(traced.context.sample) in self._samples:
            self._ends.setdefault(id(traced.context.sample), traced.ends[0])

    def offer_array(self, sample: Sample, found: SampledArray) -> None:
        """Keep the profile if its case is among these, which spares a second reading."""
        if id(sample) in self._samples:
            self._arrays.setdefault((id(sample), found.source.key), found)

    def arrays(self, key: Hashable) -> Iterator[SampledArray]:
        """The profile of the array that each sampled case loads under this key, where it can be read."""
        for identity in self._samples:
            if (identity, key) not in self._arrays:
                self._arrays[identity, key] = self._read(identity, key)
            if found := self._arrays[identity, key]:
                yield found

    def taken(self, key: Hashable) -> Iterator[SampledArray]:
        """The profiles under this key that are known so far. Reads no file."""
        return (found for (_, name), found in self._arrays.items() if found and name == key)

    def typical(self, key: Hashable, label: bool = False) -> SampledArray | None:
        """The first profile that is not blank and, for a ``label``, holds classes; else the nearest to that."""
        others = []
        for found in self.arrays(key):
            if not found.profile.is_blank and (found.profile.is_label or not label):
                return found
            others.append(found)
        return min(others, key=lambda found: found.profile.is_blank, default=None)

    def _read(self, identity: int, key: Hashable) -> SampledArray | None:
        if identity not in self._ends:
            self._ends[identity] = self._trace(self._samples[identity]).ends[0]
        sources = [value.source for state in self._ends[identity].trail() for value in state.values.values()]
        source = next((source for source in reversed(sources) if source and source.key == key), None)
        with suppress(Unreadable):
            if source and (array := voxels_of(source)) is not None:
                return SampledArray(source, profile_of(array))
        return None


def _same(first: object, second: object) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, np.ndarray | torch.Tensor):
        return np.array_equal(as_numpy(first), as_numpy(second))
    return str(first) == str(second)
