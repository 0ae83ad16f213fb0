"""Findings that source alone cannot uphold, since they hang on the author's intent or on a guess."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from monai.data import ITKReader, NibabelReader, NrrdReader, PydicomReader
from monai.transforms import ConcatItemsd
from monai.utils import ensure_tuple

from voxlint.data.construction import UnbuiltStep
from voxlint.engine.plan import PlanStep
from voxlint.engine.traits import Trait
from voxlint.model.finding import Finding
from voxlint.model.names import BY_NAME

_WITH_GEOMETRY = (ITKReader, NibabelReader, NrrdReader, PydicomReader)


def as_meant(finding: Finding, steps: Sequence[PlanStep], purpose: str | None) -> Finding:
    """The finding, as a note where the code shows that it is meant."""
    if finding.step is None or finding.step >= len(steps) or finding.severity != "warning":
        return finding
    step = steps[finding.step]
    if finding.code in ("random-evaluation", "label-leak"):  # validation on random patches
        only_crops = all(each.has(Trait.CROPS) for each in steps if each.random)
        is_meant = purpose == "validation" and step.random and only_crops
    elif finding.code == "interpolated-label":  # a soft label, with an order of its own below that of the image
        is_meant = all(any(_softens(each, key) for each in steps) for key in finding.keys)
    elif finding.code == "altered-label":
        is_meant = all(_is_input(key, steps[finding.step :]) for key in finding.keys)
    else:
        is_meant = False
    return replace(finding, severity="note") if is_meant else finding


def _softens(step: PlanStep, key: Hashable) -> bool:
    """Whether the step states a linear order for the key, beside a higher one for another."""
    modes = zip(step.keys, ensure_tuple(getattr(step.original, "mode", ())))
    orders = {each: mode for each, mode in modes if type(mode) is int}
    return orders.get(key) == 1 and max(orders.values()) > 1


def precedes_its_key(finding: Finding, steps: Sequence[PlanStep]) -> bool:
    """Whether a later step that was not built may be what makes one of its keys, which no step has named by then."""
    gaps = [step.index for step in steps if isinstance(step.original, UnbuiltStep)]
    if finding.step is None or not gaps or finding.step >= gaps[-1]:
        return False
    gap = next(index for index in gaps if index > finding.step)
    return not {key for step in steps[:gap] for key in step.keys}.issuperset(finding.keys)


def _is_input(key: Hashable, steps: Sequence[PlanStep]) -> bool:
    """Whether a mask becomes a channel of the image, as an earlier prediction does, while another key is the label."""
    joins = (step.original for step in steps if isinstance(step.original, ConcatItemsd))
    inputs = [join.keys for join in joins if key in join.keys and "image" in map(BY_NAME.stated, join.keys)]
    others = {each for step in steps for each in step.keys}.difference(*inputs)
    return bool(inputs) and str(key) != "label" and any(map(BY_NAME.is_label_map, others))


def may_be_class(finding: Finding, steps: Sequence[PlanStep]) -> bool:
    """Whether it takes for a map what may be a saved class: a key that is only loaded, beside arrays that are ready."""
    if finding.code != "skipped-resize":
        return False
    loaders = (step.array_transform for step in steps if step.loads)
    adds_channel = any(getattr(loader, "ensure_channel_first", False) for loader in loaders)
    if adds_channel or any(step.has(Trait.PUTS_CHANNEL_FIRST) for step in steps):
        return False
    treated = {key for step in steps if not (step.loads or step.has(Trait.CONVERTS)) for key in step.keys}
    skipping = set(finding.keys) - treated
    return bool(skipping) and all(map(BY_NAME.is_class, skipping))


def needs_unbuilt(finding: Finding, steps: Sequence[PlanStep]) -> bool:
    """Whether a step that was not built may remove the difference between two pipelines that have these steps."""
    unbuilt = {key for step in steps if isinstance(step.original, UnbuiltStep) for key in step.original.keys}
    return finding.code == "preprocessing-mismatch" and not unbuilt.isdisjoint(finding.keys)


def needs_geometry(finding: Finding, steps: Sequence[PlanStep]) -> bool:
    """Whether it takes the files to differ in orientation or spacing, of which their reader may give none."""
    if finding.code != "preprocessing-mismatch" or finding.variant not in ("orientation", "spacing"):
        return False
    loaders = [step.array_transform for step in steps if step.loads and set(step.keys) & set(finding.keys)]
    chosen = [loader.readers[-1] for loader in loaders if not getattr(loader, "auto_select", True)]
    return any(not isinstance(reader, _WITH_GEOMETRY) for reader in chosen)
