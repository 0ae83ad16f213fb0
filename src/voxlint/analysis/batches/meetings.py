"""Whether the items that would fail together ever share a batch."""

from __future__ import annotations

from collections.abc import Hashable

from voxlint.analysis.batches import dtypes, structure
from voxlint.analysis.batches.fault import Batches, Fault
from voxlint.model.layout import Layout, Leaf
from voxlint.model.size import Span


def comes_about(batches: Batches, fault: Fault) -> bool:
    if fault.refused or batches.meetings is None:
        return True
    if _varies(batches, fault) and (batches.meetings or any(layout.patches for layout in batches.census.layouts)):
        return True
    views = {layout: _view(layout, fault) for layout in batches.census.layouts}
    return any(len({views[layout] for outputs in met for layout in outputs}) > 1 for met in batches.meetings)


def left_over(batches: Batches, fault: Fault) -> Fault | None:
    """The fault as a note, if it is avoided only because its one case is alone at the end of the list."""
    count, batching = len(batches.cases), batches.batching
    is_alone = batching.epoch.in_order and count % batching.batch_size == 1 and fault.cases == (count - 1,)
    if fault.severity != "error" or not is_alone:
        return None
    why = "batches stack only because that case is left over at the end"
    return fault._replace(severity="note", raises=None, details=(), consequence=why, by_luck=True)


def _varies(batches: Batches, fault: Fault) -> bool:
    """Whether it varies from one draw to the next, so that even equal cases differ."""
    shapes = [leaf.shape for leaf in batches.census.places.get(fault.place, ())]
    shapes += [] if fault.place else [layout.patches for layout in batches.census.layouts]
    return fault.code != dtypes.CODE and any(isinstance(size, Span) for shape in shapes for size in shape)


def _view(layout: Layout, fault: Fault) -> Hashable:
    """The part of an item that the fault is about."""
    traits = tuple(_trait(leaf, fault.code) for leaf in layout.leaves if leaf.path == fault.place)
    return traits if fault.place else (traits, layout.patches)


def _trait(leaf: Leaf, code: str) -> Hashable:
    if code == dtypes.CODE:
        return leaf.dtype
    if code == structure.CODE:
        return leaf.kind, leaf.kind == "list" and leaf.shape
    return leaf.shape
