"""What the cases of one check share, so that work is not repeated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from voxlint.model.case import Sample
from voxlint.model.history import History
from voxlint.runtime.calls import at_case
from voxlint.runtime.incidents import NO_CASE


class Cache:
    def __init__(self, sampled_cases: Sequence[Sample] = ()) -> None:
        self.sampled_cases = sampled_cases
        self.check: int = 0  # with ``cases``, tells a worker where its calls belong
        self.cases: Mapping[int, int] = {}  # the number of each sample, by its identity
        self.history = History()  # the root of all histories, through which equal ones are shared
        self.steps: defaultdict[int, dict[Hashable, Any]] = defaultdict(dict)

    def begin(self, sample: Sample) -> None:
        """Tell the worker which case its next calls belong to. Each trace does, as a check may trace a case again."""
        if self.cases:
            at_case(self.cases.get(id(sample), NO_CASE), self.check)
