"""A padding collate whose mode cannot pad a thin item as far as a thick one."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

from voxlint.analysis.batches.fault import Batches, Fault
from voxlint.analysis.batches.sizes import CODE, is_padded, span_verdict
from voxlint.model.layout import Layout, Leaf
from voxlint.model.size import Span, highest, lowest
from voxlint.runtime.errors import public_error_text
from voxlint.trace.collate import collate_error
from voxlint.trace.collate_census import Place
from voxlint.trace.collate_stand_ins import ARRAYS, stand_ins


def faults(batches: Batches) -> Iterator[Fault]:
    collate_fn = batches.batching.collate_fn
    options = collate_fn.keywords if isinstance(collate_fn, partial) else getattr(collate_fn, "__dict__", {})
    if options.get("mode", "constant") == "constant":
        return
    for place, variants in batches.census.places.items():
        arrays = [leaf for leaf in variants if leaf.kind in ARRAYS] if is_padded(batches, place) else []
        if len({len(leaf.shape) for leaf in arrays}) == 1:
            axes = range(1, len(arrays[0].shape))
            if fault := next(filter(None, (_too_thin(batches, place, arrays, axis) for axis in axes)), None):
                yield fault


def _too_thin(batches: Batches, place: Place, arrays: list[Leaf], axis: int) -> Fault | None:
    def is_bounded(leaf: Leaf) -> bool:
        size = leaf.shape[axis]
        return not isinstance(size, Span) or (span_verdict(size) == "error" and size.max is not None)

    arrays = [leaf for leaf in arrays if is_bounded(leaf)]
    if not arrays:
        return None
    thickest = int(max(highest(leaf.shape[axis]) for leaf in arrays))

    def error(size: int) -> BaseException | None:
        """What the real collate raises on two items that are small on the other axes."""
        shapes = ((1, *(n if i == axis else 2 for i in range(1, len(arrays[0].shape)))) for n in (size, thickest))
        layouts = [Layout((arrays[0]._replace(path=("item",), shape=shape),)) for shape in shapes]
        return collate_error(batches.batching.collate_fn, stand_ins(layouts, small=False) or ())

    sizes = sorted({max(lowest(leaf.shape[axis]), 1) for leaf in arrays})
    if (raised := error(sizes[0])) is None:
        return None
    thin = sizes[bisect_left(sizes, True, key=lambda size: error(size) is None) - 1]
    variants = batches.census.places[place]
    numbers = [number for leaf in arrays if lowest(leaf.shape[axis]) <= thin for number in variants[leaf]]
    cases = batches.census.cases(numbers)
    message = (
        f"<> <is|are> as thin as {sizes[0]} on axis {axis} in {batches.some(cases)}, "
        f"which the collate's mode cannot pad to {thickest}"
    )
    fix, details = "give the collate mode 'constant' or 'edge'", batches.evidence(place, [("too thin", numbers)])
    return Fault(CODE, "error", "mode", place, cases, None, message, fix, details, public_error_text(raised), ())
