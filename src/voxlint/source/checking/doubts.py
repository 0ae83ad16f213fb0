"""Findings that source alone cannot uphold, since they hang on the author's intent or on a guess."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from monai.data import ITKReader, NibabelReader, NrrdReader, PydicomReader

from voxlint.engine.plan import PlanStep
from voxlint.engine.traits import Trait
from voxlint.model.finding import Finding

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
        modes = dict(zip(step.keys, step.per_key("mode")))
        orders = {key: mode for key, mode in modes.items() if type(mode) is int}
        is_meant = all(orders.get(key) == 1 for key in finding.keys) and max(orders.values(), default=0) > 1
    else:
        is_meant = False
    return replace(finding, severity="note") if is_meant else finding


def needs_geometry(finding: Finding, steps: Sequence[PlanStep]) -> bool:
    """Whether it takes the files to differ in orientation or spacing, of which their reader may give none."""
    if finding.code != "preprocessing-mismatch" or finding.variant not in ("orientation", "spacing"):
        return False
    loaders = [step.array_transform for step in steps if step.loads and set(step.keys) & set(finding.keys)]
    chosen = [loader.readers[-1] for loader in loaders if not getattr(loader, "auto_select", True)]
    return any(not isinstance(reader, _WITH_GEOMETRY) for reader in chosen)
