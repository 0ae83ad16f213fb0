"""The inspection of a data set whose items have to be really read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any

from voxlint.analysis.datasets.items import (
    ItemReader,
    Raised,
    Reading,
    ReadItem,
    holds_iterator,
    is_plain_data,
    is_stream,
)
from voxlint.analysis.incidents import Incidents
from voxlint.analysis.subjects import GivenDataset, ReadItems
from voxlint.api.inspection import Division
from voxlint.checks import find_all, load_checks
from voxlint.model.finding import Finding, Unchecked, Why
from voxlint.model.layout import Batching
from voxlint.model.wording import counted
from voxlint.runtime import calls
from voxlint.runtime.pool import Cases
from voxlint.runtime.worker import Lost
from voxlint.trace.collate import style_of

STREAM_ITEMS = 1000
MOST_SHARES = 16


class ItemInspection:
    """Examines a data set by reading its items."""

    items: ReadItems  # once the results are gathered

    def __init__(self, dataset: Any, batching: Batching, max_items: int | None = None) -> None:
        self.dataset, self._batching, self._max_items = dataset, batching, max_items
        self._redraws, self._is_plain = True, is_plain_data(dataset)
        self.runs_user_code = not self._is_plain or style_of(batching.collate_fn) == "custom"
        load_checks(GivenDataset, ReadItems, Incidents)

    @cached_property
    def unusable(self) -> list[Finding]:
        """What keeps a loader from reading any item."""
        return find_all(GivenDataset(self.dataset))

    @cached_property
    def length(self) -> int | None:
        """The number of items, or ``None`` for a stream."""
        if self.unusable or is_stream(self.dataset):
            return 0 if self.unusable else None
        with calls.user_call("length"):
            return len(self.dataset)

    @property
    def count(self) -> int:
        """How many items are asked for."""
        if self.length is None:
            return self._max_items or STREAM_ITEMS
        return min(self.length, self._max_items or self.length)

    @cached_property
    def _reader(self) -> ItemReader:
        return ItemReader(self.dataset, self._batching, self.count if self._redraws else None, self._is_plain)

    def divide(self, on_executor: bool) -> Division:
        """Share the items out.

        A data set may keep state from item to item, so it is split only where the caller asks for that.
        """
        count = self.count
        size = max(1, -(-count // MOST_SHARES) if on_executor and self.length else count)
        self._redraws = size >= count
        return Division([range(at, min(at + size, count)) for at in range(0, count, size)], fixed=True, parallel=False)

    def examine(self, cases: Cases) -> Iterator[ReadItem | None]:
        return self._reader.read(cases)

    def narrowed(self, cases: Cases) -> ItemInspection:
        part = copy(self)
        part._redraws = False
        return part

    def gather(self, results: Sequence[ReadItem | Lost | None]) -> None:
        reading = Reading()
        for result in filter(None, results):
            is_lost = isinstance(result, Lost)
            reading.add(ReadItem((), Raised(f"it {result.cause}", "", "", True)) if is_lost else result)  # type: ignore[union-attr, arg-type]
        name, stream = type(self.dataset).__name__, self.length is None
        self.items = ReadItems(name, reading, self._batching, stream, self._reader.real_item(reading))
        self._check = calls.present_check()

    def unchecked(self) -> Iterator[str]:
        if self.unusable:
            return
        reading, read = self.items.reading, len(self.items.cases)
        if not self._is_plain:
            yield f"any random draws beyond the {counted(reading.epochs, 'epoch')} read"
        if self.length is None and (read == self.count or reading.raised):
            clause = f"any items after the first {read:,}"
            yield clause if reading.raised else Unchecked(clause, Why.NEEDS_OPTION, "max_items")
        if self.length is None and holds_iterator(self.dataset):
            yield Unchecked("whether the data set can start again", Why.UNSUPPORTED, "it holds an iterator")

    def subjects(self) -> list[object]:
        """What the checks are to judge."""
        subject = Incidents(calls.known_incidents(self._check), self.items.cases)
        return [GivenDataset(self.dataset) if self.unusable else self.items, subject]
