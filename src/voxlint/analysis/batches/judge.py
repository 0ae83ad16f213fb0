"""Predicts what the collate function does with the items of all cases."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from voxlint.analysis.batches import dtypes, padding, sizes, structure
from voxlint.analysis.batches.custom import CustomCollate, RealItem
from voxlint.analysis.batches.fault import Batches, Fault, place_name
from voxlint.analysis.batches.meetings import comes_about, left_over
from voxlint.engine.plan import PlanStep
from voxlint.model.case import Case
from voxlint.model.finding import Finding, Reason, gravest_first
from voxlint.model.layout import Batching, Epoch, Layout
from voxlint.model.size import Span, highest, show
from voxlint.model.spelling import KEYED, Spelling
from voxlint.model.wording import listed
from voxlint.trace.collate import style_of
from voxlint.trace.collate_census import Census, Place

MOST_FAULTS = 200  # of each code
MOST_NAMES = 4


def judge_batches(
    cases: Sequence[Case],
    batching: Batching,
    *,
    order: Sequence[int] | None = None,
    example: bool = False,
    blame: Callable[[Hashable], int | None] = lambda key: None,
    steps: Sequence[PlanStep] = (),
    spelling: Spelling = KEYED,
    real_item: RealItem | None = None,
    one_real_item: Callable[[], object] = lambda: None,
    traced_back: Callable[[Finding], Finding] = lambda finding: finding,
) -> list[Finding]:
    """Find what keeps the cases' items from being batched.

    ``blame(key)`` is the step at fault for a key, and ``blame(None)`` the step that splits a case into patches.
    ``real_item`` gives the items of a data set that was really read. ``one_real_item`` is the costly way for one that
    was traced. ``traced_back`` may find a better step and fix.
    """
    style = style_of(batching.collate_fn)
    if style == "none" or (style != "custom" and len(cases) == 1 and _is_plain(cases[0].outputs)):
        return []
    census = Census((index, cases[index].outputs) for index in order or range(len(cases)))
    if not census.layouts:
        return []
    batches = Batches(census, cases, batching, style, example, blame, steps, spelling)
    faults = list(_faults(batches, across=batching.batch_size > 1))
    if batching.batch_size == 1 and style in ("monai", "pad"):
        faults += _among_patches(batches, certain=real_item is not None)
    if style == "custom":
        faults = CustomCollate(batches, real_item, one_real_item).faults(faults)
    findings = [_with_alternative(traced_back(_finding(batches, group)), group[0]) for group in _grouped(faults)]
    return gravest_first(findings)


def _is_plain(outputs: Sequence[Layout]) -> bool:
    if len(outputs) != 1 or Span in map(type, outputs[0].patches):
        return not outputs
    return not any(leaf.kind == "other" or Span in map(type, leaf.shape) for leaf in outputs[0].leaves)


def _faults(batches: Batches, across: bool) -> Iterator[Fault]:
    happens = partial(comes_about, batches)
    structural = list(filter(happens, islice(structure.faults(batches, across), MOST_FAULTS)))
    others = list(islice(sizes.faults(batches, across), MOST_FAULTS)) if across or batches.style != "torch" else []
    if across:
        others += islice(dtypes.faults(batches), MOST_FAULTS)
        others += padding.faults(batches) if batches.style == "pad" else ()
    broken = {fault.place for fault in structural if fault.reason in ("ragged", "mixed") and batches.style != "custom"}
    met = (fault if happens(fault) else left_over(batches, fault) for fault in others)
    for fault in [*structural, *filter(None, met)]:
        hidden = any(fault.place[:depth] in broken for depth in range(len(fault.place)))
        if not hidden and not (batches.style == "torch" and batches.census.in_metadata(fault.place)):
            yield fault


def _among_patches(batches: Batches, certain: bool) -> Iterator[Fault]:
    """The faults among the patches of one case, in batches of one.

    The layouts of a traced case may be separate draws, which never meet.
    """
    varied: dict[tuple[Layout, ...], list[int]] = {}
    for index, case in enumerate(batches.cases):
        if len(case.outputs) > 1 and len({layout.patches[:1] for layout in case.outputs}) == 1:
            patches = case.outputs[0].patches
            if patches and highest(patches[0]) > 1:
                varied.setdefault(case.outputs, []).append(index)
    for outputs, indices in islice(varied.items(), MOST_FAULTS if certain else 1):
        census, anyhow = Census((index, outputs) for index in indices), replace(batches.batching, epoch=Epoch())
        alone = replace(batches, census=census, batching=anyhow, example=True)
        for fault in _faults(alone, across=True):
            yield fault if certain else fault._replace(severity="note", raises=None)


def _grouped(faults: Sequence[Fault]) -> list[list[Fault]]:
    groups: dict[Hashable, list[Fault]] = {}
    merged = []
    for fault in faults:
        marks = [fault.cases, ("place", fault.place)] + ([fault.step] if fault.step is not None else [])
        tags = [(fault.code, fault.severity, fault.reason, mark) for mark in marks]
        group = next((groups[tag] for tag in tags if tag in groups), [])
        if not group:
            merged.append(group)
        group.append(fault)
        groups.update(dict.fromkeys(tags, group))
    return merged


def _with_alternative(finding: Finding, fault: Fault) -> Finding:
    return replace(finding, fix=f"{finding.fix}; {fault.alternative}") if fault.alternative else finding


def _finding(batches: Batches, group: Sequence[Fault]) -> Finding:
    first = group[0]
    messages: dict[str, list[Place]] = {}
    for fault in group:
        messages.setdefault(fault.message, []).append(fault.place)
    lines = [_worded(batches, message, places) for message, places in islice(messages.items(), MOST_NAMES)]
    also = tuple(f"also {line}" for line in lines[1:])
    places = [fault.place for fault in group]
    keys = tuple(dict.fromkeys(place[0] for place in places if place))
    cases = tuple(sorted({case for fault in group for case in fault.cases}))
    fix = _worded(batches, first.fix, places)
    of_pipeline = len(cases) in (0, batches.census.total)
    return Finding(
        first.code,
        first.severity,
        keys,
        first.step,
        cases,
        lines[0] + (first.consequence and f", so {first.consequence}"),
        fix,
        also + first.details,
        first.raises,
        raises_at="collate" if first.raises or first.severity == "error" else None,
        of_pipeline=of_pipeline,
        by_luck=first.by_luck,
        reasons={} if of_pipeline else {c: why for fault in group[::-1] for c, why in _reasons(batches, fault).items()},
    )


def _reasons(batches: Batches, fault: Fault) -> dict[int, Reason]:
    key = fault.place[0] if fault.place else None
    reasons = dict.fromkeys(fault.cases, Reason(key, "is missing" if fault.place else ""))
    for leaf, numbers in batches.census.places.get(fault.place, {}).items():
        if fault.code == sizes.CODE:
            text = f"ends at {show(leaf.shape)}"
        else:
            text = f"is {leaf.dtype if fault.code == dtypes.CODE else structure.noun_for(leaf)}"
            text += f" of {show(leaf.shape)}" if leaf.kind == "list" and leaf.shape else ""
        reasons.update({case: Reason(key, text) for case in batches.census.cases(numbers) if case in reasons})
    return reasons


def _worded(batches: Batches, template: str, places: Sequence[Place]) -> str:
    places = list(dict.fromkeys(places))
    names = [place_name(place, batches.census.in_metadata(place)) for place in places[:MOST_NAMES]]
    subject = listed(names + ([f"{len(places) - MOST_NAMES} more"] if len(places) > MOST_NAMES else []))
    return re.sub(r"<([a-z ]*)\|([a-z ]*)>", r"\2" if len(places) > 1 else r"\1", template).replace("<>", subject)
