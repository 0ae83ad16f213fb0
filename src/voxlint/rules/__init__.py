"""What each of MONAI's transforms does to abstract values. Importing a family registers its rules."""

from __future__ import annotations

from voxlint.engine.registry import Rule, class_rule
from voxlint.engine.wrappers import OverOneKey
from voxlint.rules import (  # noqa: F401
    axes,
    conversions,
    crop,
    intensity,
    inversion,
    io,
    items,
    labels,
    match,
    pad,
    patches,
    random_crop,
    reorient,
    resize,
    respace,
    rotate,
    warp,
)
from voxlint.rules.non_transforms import DICTIONARY_TRANSFORM, array_transform_rule, non_transform_rule


def find_rule(transform: object) -> Rule | None:
    """The rule for a transform, or for a thing that stands in a pipeline by mistake; ``None`` if it must be probed."""
    original, given = (transform.original, "array") if isinstance(transform, OverOneKey) else (transform, "dictionary")
    found = class_rule(type(original))  # type: ignore[arg-type]
    if found and found.takes in (given, "either"):
        return found
    if given == "array" and found:
        return DICTIONARY_TRANSFORM
    return non_transform_rule(original) or (array_transform_rule(original) if given == "dictionary" else None)
