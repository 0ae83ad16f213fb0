"""Items whose sizes differ, or may."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from voxlint.analysis.batches.fault import MOST_GROUPS, Batches, Fault
from voxlint.model.finding import Severity
from voxlint.model.layout import Layout
from voxlint.model.size import DRAW, FILE, LIST, SPEC, UNSURE, VOXELS, Shape, Size, Span, highest, lowest, show, typical
from voxlint.model.wording import counted
from voxlint.trace.collate_census import Place
from voxlint.trace.collate_stand_ins import ARRAYS

CODE = "batch-size"
_ROWS = "pad or sample <> to one length, or pass a collate_fn that keeps <it|them> in a list"
_NO_STACK = "batches will not stack"
Shapes = dict[Shape, list[int]]


class _Remedy(NamedTuple):
    fix: str
    alternative: str = ""


def span_verdict(size: Size) -> Severity | None:
    """How sure it is that a size varies from item to item. Files that were not shown are another check's matter."""
    if not isinstance(size, Span) or size.origin & FILE:
        return None
    if size.origin & UNSURE or (size.origin & VOXELS and size.capped and not size.origin & SPEC):
        return "note"
    return "error"


def faults(batches: Batches, across: bool) -> Iterator[Fault]:
    """The faults of sizes that differ within a batch.

    ``across`` is false where only the patches of one case meet in a batch.
    """
    for place in batches.census.places:
        shapes = batches.census.split(place, lambda leaf: leaf.shape if leaf.kind in ARRAYS else None)
        if not shapes:
            continue
        axes = 1 if is_padded(batches, place) else None  # to compare: a collate that pads leaves only the channels
        fault = _fault_of_varying_size(batches, place, shapes, axes, across)
        if across and len(shapes) > 1 and not (fault and fault.severity == "error"):
            fault = _fault_between_cases(batches, place, shapes, axes) or fault
        if fault:
            yield fault


def is_padded(batches: Batches, place: Place) -> bool:
    """Whether the collate pads this place. MONAI pads the arrays that lie directly in an item."""
    if batches.style != "pad":
        return False
    depths = (len(layout.patches) + len(place) for layout in batches.census.layouts)
    return 1 in depths


def _fault_of_varying_size(
    batches: Batches, place: Place, shapes: Shapes, axes: int | None, across: bool
) -> Fault | None:
    census = batches.census
    found: dict[Severity, list[int]] = {"error": [], "note": []}
    first: dict[Severity, tuple[Shape, Span]] = {}
    for shape, numbers in shapes.items():
        for size in shape[:axes]:
            if isinstance(size, Span) and (verdict := span_verdict(size)):
                held = numbers if across else [n for n in numbers if _per_patch(size, census.layouts[n])]
                if held:
                    verdict = "note" if size.origin & LIST and not across else verdict
                    found[verdict] += held
                    first.setdefault(verdict, (shape, size))
    if not first:
        return None
    severity: Severity = "error" if "error" in first else "note"
    (shape, size), cases = first[severity], census.cases(found[severity])
    step = batches.cause(place) if size.origin & SPEC else size.step
    name = batches.step_name(step)
    crop_draws = bool(size.origin & DRAW) and batches.crops(step)  # padding first is no cure
    source, (fix, alternative) = _source(size, name), _fix(batches, place, shape, size.capped and not crop_draws)
    if not size.origin & SPEC and (advice := batches.advice(step)):
        fix, alternative = advice, ""
    if severity == "error":
        message = f"<> end<s|> at {show(shape)}, a size that {source}"
    else:
        message = f"<> may end at {show(shape)}, a size that {source}; if it varies, {_NO_STACK}"
        fix = fix if size.origin & UNSURE else f"check with voxels=True to decide; or {fix}"
    layout = census.layouts[found[severity][0]]
    details = () if len(cases) == census.total else batches.evidence(place, [("may vary", found[severity])])
    raises = _raises(batches, _pinned(shape, False), _pinned(shape, True)) if severity == "error" else None
    example_pair = (_pinned_layout(layout, False), _pinned_layout(layout, True))
    fault = Fault(
        CODE, severity, f"range at {step}", place, cases, step, message, fix, details, raises, (example_pair,)
    )
    return fault._replace(consequence=_NO_STACK if severity == "error" else "", alternative=alternative)


def _per_patch(size: Span, layout: Layout) -> bool:
    """Whether the size is settled after the case is split into patches, and so differs among them."""
    if not layout.patches or highest(layout.patches[0]) < 2 or not size.origin & (DRAW | VOXELS):
        return False
    return size.cause not in layout.shared


def _source(size: Span, step: str) -> str:
    if size.origin & SPEC:
        return "follows the range in the Spec"
    if size.origin & UNSURE:
        return f"could not be settled after {step}"
    return f"{step}, takes from the voxels" if size.origin & VOXELS else f"{step}, draws at random"


def _pinned(shape: Shape, other: bool) -> Shape:
    """One of two different shapes in the range."""

    def pin(size: Span) -> int:
        if not other:
            return size.typical
        smallest = max(size.min, 1)
        if smallest < size.typical:
            return smallest
        return size.max or size.typical + 1

    return tuple(pin(size) if isinstance(size, Span) else size for size in shape)


def _pinned_layout(layout: Layout, other: bool) -> Layout:
    return layout._replace(leaves=tuple(leaf._replace(shape=_pinned(leaf.shape, other)) for leaf in layout.leaves))


def _apart(first: Shape, second: Shape, axes: int | None) -> bool:
    if len(first) != len(second):
        return True
    for one, other in zip(first[:axes], second):
        if one != other and (lowest(one) > highest(other) or lowest(other) > highest(one)):
            return True
    return False


def _fault_between_cases(batches: Batches, place: Place, shapes: Shapes, axes: int | None) -> Fault | None:
    ranked = batches.census.ranked(shapes)
    usual, commonest = ranked[0], batches.census.count(shapes[ranked[0]])
    if batches.census.count(shapes[ranked[1]]) == commonest:  # in a tie, the short one is likelier to be at fault
        tied = (shape for shape in ranked if batches.census.count(shapes[shape]) == commonest)
        usual = max(tied, key=lambda shape: prod(map(typical, shape)))
    odd = [shape for shape in ranked if _apart(usual, shape, axes)]
    for axis in range(len(usual[:axes])):  # a wide range may overlap two others that exclude each other
        if not odd:
            usual = max(ranked, key=lambda shape: lowest(shape[axis]))
            odd = [shape for shape in ranked if _apart(usual, shape, axes)]
    if not odd:
        return None
    cases = batches.census.cases(number for shape in odd for number in shapes[shape])
    reason, (fix, alternative) = _difference(batches, place, usual, odd)
    sizes = show(odd[0]) + ("" if len(odd) == 1 else f" or {counted(len(odd) - 1, 'other size')}")
    message = f"<> end<s|> at {sizes} in {batches.some(cases)}, not {show(usual)}"
    named = [(show(shape), shapes[shape]) for shape in (*odd[:MOST_GROUPS], usual)]
    details = batches.evidence(place, named, len(odd) - MOST_GROUPS)
    if axes is None and len(odd) == len(shapes) - 1 and not any(isinstance(size, Span) for size in usual + odd[0]):
        details += batches.chance(list(shapes.values()))
    extremes = [odd[0], odd[-1], *(pick(odd[:1000], key=lambda s: prod(map(typical, s))) for pick in (min, max))]
    examples = batches.pairs(shapes[usual][0], [shapes[shape] for shape in dict.fromkeys(extremes)])
    raises = None if axes and len(usual) != len(odd[0]) else _raises(batches, usual, odd[0])
    fault = Fault(CODE, "error", reason, place, cases, batches.cause(place), message, fix, details, raises, examples)
    return fault._replace(consequence=_NO_STACK, alternative=alternative)


def _difference(batches: Batches, place: Place, usual: Shape, odd: list[Shape]) -> tuple[str, _Remedy]:
    """What differs, and the fix for it."""
    if batches.census.in_metadata(place) or (len(place) > 1 and str(place[0]).endswith("meta_dict")):
        return "metadata", _Remedy("delete that metadata before batching, or return plain tensors")
    if any(len(shape) != len(usual) for shape in odd):
        fix = "give every case the same axes, adding or squeezing one in the odd cases, or leave them out"
        return "rank", _Remedy(fix)
    if len(usual) < 3:
        if batches.steps or len(usual) < 2 or all(shape[1:] == usual[1:] for shape in odd):
            return "rows", _Remedy(_ROWS)
    elif all(_apart(usual, shape, 1) and not _apart(usual[1:], shape[1:], None) for shape in odd):
        if advice := _advice_on_patch_count(batches):
            return "patches", _Remedy(advice)
        channels = counted(typical(usual[0]), "channel")
        return "channels", _Remedy(f"convert the odd cases to {channels}, or leave them out")
    short = all(typical(size) <= typical(full) for shape in odd[:1000] for size, full in zip(shape, usual))
    return "size", _fix(batches, place, usual, short and batches.crops(batches.cause(place)))


def _advice_on_patch_count(batches: Batches) -> str:
    """The advice of a step that varies a size without moving voxels, and so puts a count of patches first."""
    for step in batches.steps:
        if step.facts.size_advice and not step.spatial and step.rule and step.rule.resizes(step.array_transform):
            return step.facts.size_advice
    return ""


def _fix(batches: Batches, place: Place, shape: Shape, short: bool) -> _Remedy:
    patches = any(layout.patches for layout in batches.census.layouts)
    if batches.style == "pad" and is_padded(batches, place):
        return _Remedy("give <> one number of channels; the collate pads only the axes after the first")
    size: object = tuple(n.max if isinstance(n, Span) and n.max else typical(n) for n in shape[1:])
    if any(isinstance(n, Span) and n.max is None and n.origin & VOXELS for n in shape[1:]):
        size = "..."  # all that is known is that of a stand-in
    if len(shape) < 3 and isinstance(shape[0], Span):
        return _Remedy(_ROWS)
    if not batches.steps:
        fix = "resize, pad or crop <> to one size in the data set"
    elif short:
        fix = (
            f"pad <> with {batches.spelling.name('SpatialPad')}(spatial_size={size}) before step {batches.cause(place)}"
        )
    else:
        resize = batches.spelling.name("ResizeWithPadOrCrop")
        fix = f"bring <> to one size at the end, as {resize}(spatial_size={size}) does"
    if patches:
        return _Remedy(fix, "the collate does not pad lists of patches" if batches.style == "pad" else "")
    return _Remedy(fix, "or pass collate_fn=pad_list_data_collate" if len(place) == 1 and len(shape) > 2 else "")


def _raises(batches: Batches, first: Shape, second: Shape) -> str:
    one, other = (list(map(typical, shape)) for shape in (first, second))
    text = f"RuntimeError: stack expects each tensor to be equal size, but got {one} at entry 0 and {other} at entry 1"
    if batches.batching.workers and prod(one) != prod(other):  # a worker sizes its buffer by the first item
        return f"RuntimeError: Trying to resize storage that is not resizable; or, with the smaller item first, {text}"
    return text
