"""Pipelines of array transforms: their one value is traced under a key, which their users never write."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.layout import Batching
from voxlint.model.observations import Misaligned
from voxlint.trace.collate import style_of

_IN_STEP = (
    "give both pipelines the same spatial steps and one seed for each item, with the image's own random steps last, "
    "since a step's seed follows its place; or use dictionary transforms"
)


@dataclass(frozen=True)
class _WithoutKeys:
    """Hands a collate function the arrays or tuples that it is written for."""

    collate_fn: Callable[..., Any]
    keys: Sequence[Hashable]

    def __call__(self, items: Sequence[object]) -> Any:
        return self.collate_fn([self._bare(item) for item in items])

    def _bare(self, item: Any) -> Any:
        if not isinstance(item, Mapping):
            return [self._bare(patch) for patch in item]
        values = tuple(item[key] for key in self.keys)
        return values if len(values) > 1 else values[0]


def batching_by_keys(batching: Batching, keys: Sequence[Hashable]) -> Batching:
    if batching.collate_fn is None or style_of(batching.collate_fn) != "custom":
        return batching
    return replace(batching, collate_fn=_WithoutKeys(batching.collate_fn, keys))


def in_zipped_terms(finding: Finding, run: Run) -> Finding:
    """The finding with a fix for an image and a mask that have a pipeline each, so that no step can take both keys."""
    parting = {group.step for group in run.groups(Misaligned) if group.what.why not in ("files", "grids")}
    is_about_steps = finding.code == "skipped-resize" or (finding.code == "misaligned" and finding.step in parting)
    if not is_about_steps or finding.severity == "note":
        return finding
    return finding.reworded(lambda words: words._replace(fix=_IN_STEP))
