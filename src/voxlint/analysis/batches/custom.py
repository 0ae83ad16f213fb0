"""Tries a user's collate function on the items that would trouble a default one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache
from typing import Any, TypeAlias

from voxlint.analysis.batches.fault import Batches, Fault
from voxlint.analysis.batches.structure import CODE
from voxlint.model.layout import Layout
from voxlint.model.privacy import concealed
from voxlint.runtime.errors import error_text, obstacle
from voxlint.trace.collate import collate_error, stand_in_failure
from voxlint.trace.collate_census import Place

# A fresh real item of that layout. Raises LookupError where there is none to hand.
RealItem: TypeAlias = Callable[[Layout], Any]

MOST_ITEMS = 16  # in one trial batch
MOST_TRIED = 24  # faults


def tried(
    batches: Batches, suspects: Sequence[Fault], real_item: RealItem | None, one_real_item: Callable[[], object]
) -> list[Fault]:
    """The suspects on which the collate really fails, with its own exception."""
    collate_fn, census = batches.batching.collate_fn, batches.census
    size = min(batches.batching.batch_size, MOST_ITEMS)

    @cache
    def failure(first: Layout, rest: Layout, real: bool = True) -> tuple[str | None, bool]:
        """The exception, and whether the items were real."""
        layouts = [first] + [rest] * (size - 1)
        try:
            items = [real_item(layout) for layout in layouts] if real and real_item else None
        except LookupError:
            items = None
        if items is None:
            return stand_in_failure(collate_fn, layouts), False
        error = collate_error(collate_fn, items)
        return (obstacle(error) or error_text(error)) if error else None, not obstacle(error)

    def together(usual: Layout, odd: Layout, real: bool = True) -> str | None:
        for pair in ((usual, odd), (odd, usual)):
            raises, was_real = failure(*pair, real)
            if raises and (was_real or not failure(usual, usual, False)[0]):
                return raises
        return None

    usual = census.layouts[max(range(len(census.layouts)), key=lambda number: census.count([number]))]
    raises, was_real = failure(usual, usual, True)
    if raises and not was_real and (item := one_real_item()) is not None:
        error = collate_error(collate_fn, [deepcopy(item) for _ in range(min(size, 2))])
        if error and not obstacle(error):
            return _fails_alone(batches, suspects, error_text(error), real=True)
    if raises and (not was_real or all(failure(other, other, True)[0] for other in census.layouts[:4])):
        return _fails_alone(batches, suspects, raises, was_real)
    failing, guilty = [], []
    for fault in sorted(suspects, key=lambda fault: fault.severity != "error")[:MOST_TRIED]:
        for first, odd in fault.examples:
            if raises := together(first, odd):
                sure = fault.severity != "note" or fault.code == "batch-dtype"
                failing.append(fault._replace(raises=raises, severity="error" if sure else "note"))
                if together(first, _grafted(first, odd, fault.place), real=False):
                    guilty.append(failing[-1])
                break
    return guilty or [fault for fault in failing if fault.code != "batch-dtype"] or failing


def _grafted(usual: Layout, odd: Layout, place: Place) -> Layout:
    """The usual layout with only one place made odd, to tell which of several differences is at fault."""
    kept = [leaf for leaf in usual.leaves if leaf.path[: len(place)] != place]
    taken = [leaf for leaf in odd.leaves if leaf.path[: len(place)] == place]
    return Layout(tuple(kept + taken), usual.patches if place else odd.patches)


def _same_error(first: str, second: str) -> bool:
    """Whether two errors are alike. Shared texts are the exceptions' types."""
    return concealed(first) == concealed(second)


def _fails_alone(batches: Batches, suspects: Sequence[Fault], raises: str, real: bool) -> list[Fault]:
    if real:
        refused = [fault for fault in suspects if fault.refused and fault.raises and _same_error(fault.raises, raises)]
        if refused:
            return [fault._replace(raises=raises) for fault in refused]
        cases = batches.census.cases(range(len(batches.census.layouts)))
        message, fix = "the collate function raises even on equal items", "make it take a list of the data set's items"
        return [Fault(CODE, "error", "collate", (), cases, None, message, fix, (), raises, ())]
    message = "batching was not checked, since the collate function fails even on equal stand-ins"
    fix = "run the collate function on a few real items"
    return [Fault(CODE, "note", "collate", (), (), None, message, fix, (f"it raised {raises}",), None, ())]
