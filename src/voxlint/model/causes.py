"""Folds each symptom into its cause, so that a report has one finding for each thing to mend.

A ``Link`` says which findings bring which others about. There is one table of links for each place where findings meet.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from voxlint.model.finding import SEVERITIES, Finding, Wording

Merged = tuple[Finding, Finding | None]  # the cause, and what is left of the symptom


class Link(NamedTuple):
    """Causes and their possible symptoms. Each is named by its code, or as ``code/variant``."""

    causes: Collection[str] | None  # None for any
    symptoms: Collection[str]
    explains: Callable[[Finding, Finding], bool]
    merge: Callable[[Finding, Finding], Merged]
    is_ordered: bool = False  # the cause must come before the symptom in the list


def fold(findings: Sequence[Finding], links: Sequence[Link]) -> list[Finding]:
    """The findings in their order, with each symptom merged into the first cause that explains it."""
    kept = dict(enumerate(findings))
    for link in links:
        for position in [position for position, finding in kept.items() if _is_among(finding, link.symptoms)]:
            _fold_one(kept, position, link)
    return list(kept.values())


def _fold_one(kept: dict[int, Finding], position: int, link: Link) -> None:
    for other, cause in list(kept.items()):
        if other == position or (link.is_ordered and other > position):
            continue
        if _is_among(cause, link.causes) and link.explains(cause, kept[position]):
            kept[other], rest = link.merge(cause, kept[position])
            if rest is None:
                del kept[position]
                return
            kept[position] = rest


def _is_among(finding: Finding, names: Collection[str] | None) -> bool:
    return names is None or finding.code in names or f"{finding.code}/{finding.variant}" in names


def one_per_cause(findings: list[Finding]) -> list[Finding]:
    """The findings on one subject, folded, in the order of their steps."""
    if len(findings) < 2:
        return findings
    return fold(sorted(findings, key=_position), IN_A_PIPELINE)


def _position(finding: Finding) -> float:
    if finding.step is not None:
        return finding.step
    return -1 if _is_among(finding, _SPOILT_INPUTS) else inf


# When a cause explains a symptom.


def _share_a_key(cause: Finding, symptom: Finding) -> bool:
    return not set(cause.keys).isdisjoint(symptom.keys)


def _covers_its_cases(cause: Finding, symptom: Finding) -> bool:
    return set(symptom.cases) <= set(cause.cases)


def _at_one_step(cause: Finding, symptom: Finding) -> bool:
    return cause.step == symptom.step and _covers_its_cases(cause, symptom)


def _is_the_key_meant(cause: Finding, symptom: Finding) -> bool:
    return symptom.keys == (cause.meant,)


def _fails_on_the_straggler(cause: Finding, symptom: Finding) -> bool:
    return cause.severity == "error" and symptom.keys[0] in cause.keys


def _is_a_typo_at_its_step(cause: Finding, symptom: Finding) -> bool:
    return cause.severity == "warning" and cause.meant is not None and cause.step == symptom.step


def _spoils_its_input(cause: Finding, symptom: Finding) -> bool:
    is_sure = cause.severity != "note" or cause.code == symptom.code
    return is_sure and _is_on_its_key(cause, symptom)


def _surely_has_wrong_axes(cause: Finding, symptom: Finding) -> bool:
    """Whether the cause is no mere note, for which the axes may be meant and the fault another."""
    return cause.severity != "note" and _covers_its_cases(cause, symptom)


def _is_on_its_key(cause: Finding, symptom: Finding) -> bool:
    return _share_a_key(cause, symptom) and _covers_its_cases(cause, symptom)


def _spoils_the_label(cause: Finding, symptom: Finding) -> bool:
    return cause.severity != "note" and _is_on_its_key(cause, symptom)


def _parts_their_sizes(cause: Finding, symptom: Finding) -> bool:
    """Whether only one of two files that disagree ends at an odd size, which resizing it would merely hide."""
    return len(symptom.keys) == 1 and _spoils_the_label(cause, symptom)


def _gives_the_size(cause: Finding, symptom: Finding) -> bool:
    is_on_its_keys = not set(cause.keys).isdisjoint((*symptom.keys, *symptom.quoted_keys))
    return is_on_its_keys and (cause.of_pipeline or _covers_its_cases(cause, symptom))


def _raises_in_its_case(cause: Finding, symptom: Finding) -> bool:
    both_raise = cause.severity == symptom.severity == "error"
    return both_raise and cause.code != symptom.code and symptom.cases[0] in cause.cases


def _has_its_fix_in_training(cause: Finding, symptom: Finding) -> bool:
    return (cause.split, symptom.split) == ("training", "validation") and cause.fix == symptom.fix


# What becomes of the two.


def _drop(cause: Finding, symptom: Finding) -> Merged:
    return cause, None


def _drop_shared_keys(cause: Finding, symptom: Finding) -> Merged:
    left = tuple(key for key in symptom.keys if key not in cause.keys)
    return cause, replace(symptom, keys=left) if left else None


def _take_the_straggler(cause: Finding, symptom: Finding) -> Merged:
    return replace(cause, keys=cause.keys + symptom.keys[:1]), None


def _take_the_cases(cause: Finding, symptom: Finding) -> Merged:
    return replace(cause, cases=tuple(sorted({*cause.cases, *symptom.cases}))), None


def _aggravate(cause: Finding, symptom: Finding) -> Merged:
    """Give the cause the symptom's exception, and its severity where that is graver."""
    is_graver = SEVERITIES.index(symptom.severity) < SEVERITIES.index(cause.severity)

    def extended(own: Wording) -> Wording:
        if is_graver and symptom.code != cause.code:
            own = own._replace(details=(*own.details, f"so {symptom.message}"))
        return own._replace(raises=own.raises or symptom.raises)

    merged = replace(
        cause.reworded(extended),
        severity=symptom.severity if is_graver else cause.severity,
        raises_at=symptom.raises_at if cause.raises_at is None else cause.raises_at,
    )
    return merged, None


def _aggravate_with_keys(cause: Finding, symptom: Finding) -> Merged:
    return _aggravate(replace(cause, keys=tuple(dict.fromkeys(cause.keys + symptom.keys))), symptom)


def _in_both_splits(first: Finding, second: Finding) -> Merged:
    def widened(own: Wording, other: Wording) -> Wording:
        details, reasons = (*own.details, "validation has it too"), {**own.reasons, **other.reasons}
        return Wording(own.message, f"{own.fix}, in both pipelines", details, own.raises or other.raises, reasons)

    shared = None
    if first.shared or second.shared:
        shared = widened(first.shared or first.wording, second.shared or second.wording)
    merged = replace(
        first,
        **widened(first.wording, second.wording)._asdict(),
        shared=shared,
        severity=min(first.severity, second.severity, key=SEVERITIES.index),
        cases=(*first.cases, *second.cases),
    )
    return merged, None


_WRONG_AXES = ("no-channel", "extra-axis")
_SPOILT_INPUTS = (*_WRONG_AXES, "bad-file", "empty-label", "lost-class/emptied")
_OF_SHAPES = (
    *_WRONG_AXES, "wrong-rank", "step-raises", "size-mismatch", "crop-too-large", "unexpected-shape", "batch-size",
)  # fmt: skip
_OF_THE_LABEL_SIZE = ("loss-raises/label size", "validation-raises/label size")

IN_A_PIPELINE = (
    Link(["skipped-resize"], ["batch-size", "unexpected-shape"], _share_a_key, _drop_shared_keys),
    Link(["skipped-resize"], ["unequal-sizes"], _share_a_key, _drop),
    Link(["flat-image"], ["lost-class/voxels"], _at_one_step, _drop),
    Link(["missing-key"], ["not-loaded"], _is_the_key_meant, _drop),
    Link(["no-effect"], ["misaligned"], _is_a_typo_at_its_step, _take_the_straggler),
    Link(["skipped-resize", "size-mismatch"], ["misaligned"], _fails_on_the_straggler, _drop),
    Link(["conflicting-forms"], ["misaligned/files"], _spoils_the_label, _drop),
    Link(["misaligned/axes", "misaligned/files"], ["lost-class/voxels"], _spoils_the_label, _drop),
    Link(["misaligned/axes"], ["size-mismatch"], _spoils_the_label, _aggravate),
    Link(["misaligned/axes", "misaligned/files"], ["batch-size", "crop-too-large"], _parts_their_sizes, _aggravate),
    Link(_SPOILT_INPUTS, _OF_SHAPES, _spoils_its_input, _aggravate_with_keys, is_ordered=True),
)
# Between the steps of a data set that was really read, and what its items raised.
IN_A_DATASET = (Link(None, ["item-raises"], _raises_in_its_case, _take_the_cases, is_ordered=True),)
# Between a loader and the parts that it feeds.
AFTER_THE_LOADER = (
    Link(_WRONG_AXES, ["network-raises", "loss-raises", "validation-raises"], _surely_has_wrong_axes, _aggravate),
    Link(["not-loaded"], ["loss-raises/text"], _is_on_its_key, _aggravate),
    Link(["label-encoding"], ["class-without-output", "misleading-loss"], _spoils_the_label, _aggravate),
    Link(["skipped-resize"], ["network-raises/size"], _gives_the_size, _aggravate),
    Link(["skipped-resize", "misaligned", "unequal-sizes"], _OF_THE_LABEL_SIZE, _gives_the_size, _aggravate),
)
# Cases are numbered through both splits.
ACROSS_SPLITS = (Link(["label-encoding"], ["label-encoding"], _has_its_fix_in_training, _in_both_splits),)
