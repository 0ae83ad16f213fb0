"""Overlays: config files such as evaluate.json, which are run on top of others and do not say of which."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from voxlint.data.bundle.config import SEPARATOR, Config, Layer, class_name, normal, references, walk

STANDALONE = ("train", "inference")  # the files that the bundle specification says need no other
_MACRO = re.compile(r"%[\w#:]+")  # of an entry in the same config


class _Fit(NamedTuple):
    """How well a file would serve below an overlay. Fits are compared field by field."""

    supplied: int  # ids that the overlay lacks
    is_named: bool  # as train.json is by multi_gpu_train.json
    overridden: int  # ids that both define


def is_overlay(layer: Layer) -> bool:
    """Whether the file is incomplete: it uses ids that it does not define, or defines no component."""
    overrides_parts = any(SEPARATOR in normal(entry) for entry in layer.content)
    if Path(layer.name).stem in STANDALONE and not overrides_parts:
        return False
    has_component = any(class_name(node) for _, node in walk(dict(layer.content)))
    return bool(_undefined(layer)) or not has_component


def completed(overlay: Layer, siblings: Sequence[Layer], overrides: Mapping[str, Any]) -> Config:
    """The overlay on top of the one or two files that complete it best, or alone if it merges with none."""
    others = [layer for layer in siblings if layer.name != overlay.name]
    for below in _stacks(_bases(overlay, others), others):
        with suppress(ValueError):
            return Config([*below, overlay], overrides)
    return Config([overlay], overrides)


def _bases(overlay: Layer, others: Sequence[Layer]) -> list[Layer]:
    """The complete files that the overlay may go on top of, the likeliest first."""
    lacking = _undefined(overlay)

    def fit(base: Layer) -> _Fit:
        is_named = Path(base.name).stem in Path(overlay.name).stem
        return _Fit(len(lacking & set(base.content)), is_named, len(set(overlay.content) & set(base.content)))

    related = [base for base in others if not is_overlay(base) and (fit(base).supplied or fit(base).overridden)]
    if lacking and not any(fit(base).supplied for base in related):
        return []
    return sorted(related, key=fit, reverse=True)


def _stacks(bases: Sequence[Layer], others: Sequence[Layer]) -> Iterator[list[Layer]]:
    """Each base alone, and then with one file between, as evaluate.json lies below multi_gpu_evaluate.json."""
    for base in bases:
        yield [base]
    for base in bases:
        for between in others:
            if between is not base:
                yield [base, between]


def _undefined(layer: Layer) -> set[str]:
    """The top-level ids that a file overrides in part, or refers to, and does not define."""
    used = {normal(entry.lstrip("+")) for entry in layer.content}
    for _, node in walk(dict(layer.content)):
        used.update(references(node))
        if isinstance(node, str) and _MACRO.fullmatch(node):
            used.add(normal(node[1:]))
    top_level = {name.partition(SEPARATOR)[0] for name in used}
    return top_level - {*layer.content, "", "_meta_", "bundle_root"}
