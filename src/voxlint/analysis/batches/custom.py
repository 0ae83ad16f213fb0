"""Tries the user's own collate function on the items that would trouble a default one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from voxlint.analysis.batches import dtypes, structure
from voxlint.analysis.batches.fault import MOST_GROUPS, Batches, Fault
from voxlint.model.finding import Severity
from voxlint.model.layout import Layout
from voxlint.model.privacy import concealed
from voxlint.runtime.errors import error_text, obstacle
from voxlint.trace.collate import collate_error, stand_in_failure
from voxlint.trace.collate_census import Place

# A fresh real item of that layout. Raises LookupError where there is none to hand.
RealItem: TypeAlias = Callable[[Layout], Any]

MOST_ITEMS = 16  # in one trial batch
MOST_TRIED = 24  # faults


class _Trial(NamedTuple):
    """The collate on one batch."""

    error: str | None
    is_real: bool  # the items were real, and nothing kept the collate from running here


class CustomCollate:
    """Runs a collate function on batches of chosen layouts: on real items where there are any, else on stand-ins.

    ``one_real_item`` gives an item of a pipeline that was only traced. It is costly, and may give ``None``.
    """

    def __init__(self, batches: Batches, real_item: RealItem | None, one_real_item: Callable[[], object]) -> None:
        self._census, self._collate = batches.census, batches.batching.collate_fn
        self._size = min(batches.batching.batch_size, MOST_ITEMS)
        self._real_item, self._one_real_item = real_item, one_real_item
        self._on_items, self._on_stand_ins = cache(self._run_on_items), cache(self._run_on_stand_ins)

    def faults(self, suspects: Sequence[Fault]) -> list[Fault]:
        """Of the faults that a default collate would meet, those on which this one fails, with its own exception."""
        if trial := self._failure_on_equal_items():
            return self._never_works(trial, suspects)
        failing, isolated = [], []
        for suspect in sorted(suspects, key=lambda fault: fault.severity != "error")[:MOST_TRIED]:
            for usual, odd in suspect.examples:
                if error := self._error_on_mix(usual, odd, self._on_items):
                    is_sure = suspect.severity != "note" or suspect.code == dtypes.CODE
                    fault = suspect._replace(raises=error, severity="error" if is_sure else "note")
                    failing.append(fault)
                    # The odd item may differ in several places, of which only some trouble the collate.
                    if self._error_on_mix(usual, _odd_at(suspect.place, usual, odd), self._on_stand_ins):
                        isolated.append(fault)
                    break
        return isolated or [fault for fault in failing if fault.code != dtypes.CODE] or failing

    def _run_on_items(self, first: Layout, rest: Layout) -> _Trial:
        if self._real_item is None:
            return self._on_stand_ins(first, rest)
        try:
            items = [self._real_item(layout) for layout in self._batch(first, rest)]
        except LookupError:
            return self._on_stand_ins(first, rest)
        error = collate_error(self._collate, items)
        if reason := obstacle(error):
            return _Trial(reason, is_real=False)
        return _Trial(error_text(error) if error else None, is_real=True)

    def _run_on_stand_ins(self, first: Layout, rest: Layout) -> _Trial:
        return _Trial(stand_in_failure(self._collate, self._batch(first, rest)), is_real=False)

    def _batch(self, first: Layout, rest: Layout) -> list[Layout]:
        return [first] + [rest] * (self._size - 1)

    def _error_on_mix(self, usual: Layout, odd: Layout, run: Callable[[Layout, Layout], _Trial]) -> str | None:
        """The error on a batch of both, in either order. Stand-ins count only if the collate takes equal ones."""
        for first, rest in ((usual, odd), (odd, usual)):
            trial = run(first, rest)
            if trial.error and (trial.is_real or not self._on_stand_ins(usual, usual).error):
                return trial.error
        return None

    def _failure_on_equal_items(self) -> _Trial | None:
        """The trial that shows the collate to fail even where the items of a batch are alike."""
        layouts = self._census.layouts
        commonest = layouts[max(range(len(layouts)), key=lambda number: self._census.count([number]))]
        trial = self._on_items(commonest, commonest)
        if not trial.error:
            return None
        if trial.is_real:
            fails_on_all = all(self._on_items(layout, layout).error for layout in layouts[:MOST_GROUPS])
            return trial if fails_on_all else None
        if (item := self._one_real_item()) is not None:
            error = collate_error(self._collate, [deepcopy(item) for _ in range(min(self._size, 2))])
            if error and not obstacle(error):
                return _Trial(error_text(error), is_real=True)
        return trial

    def _never_works(self, trial: _Trial, suspects: Sequence[Fault]) -> list[Fault]:
        """The faults of a collate that fails on equal items."""
        assert trial.error is not None
        if not trial.is_real:
            message = "batching was not checked, since the collate function fails even on equal stand-ins"
            note = _of_collate("note", message, "run the collate function on a few real items")
            return [note._replace(details=(f"it raised {trial.error}",))]
        # It may hand a value on to a default collate, which refuses it. An error's shared text is its type.
        kind = concealed(trial.error)
        refused = [fault for fault in suspects if fault.refused and fault.raises and concealed(fault.raises) == kind]
        if refused:
            return [fault._replace(raises=trial.error) for fault in refused]
        message, fix = "the collate function raises even on equal items", "make it take a list of the data set's items"
        cases = self._census.cases(range(len(self._census.layouts)))
        return [_of_collate("error", message, fix)._replace(cases=cases, raises=trial.error)]


def _of_collate(severity: Severity, message: str, fix: str) -> Fault:
    """A fault of the function itself, at no place of the items."""
    return Fault(structure.CODE, severity, "collate", (), (), None, message, fix, details=(), raises=None, examples=())


def _odd_at(place: Place, usual: Layout, odd: Layout) -> Layout:
    """The usual layout, with what the odd one holds at one place."""
    kept = [leaf for leaf in usual.leaves if leaf.path[: len(place)] != place]
    taken = [leaf for leaf in odd.leaves if leaf.path[: len(place)] == place]
    return Layout(tuple(kept + taken), usual.patches if place else odd.patches)
