"""Items whose types differ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations

import torch

from voxlint.analysis.batches.fault import Batches, Fault
from voxlint.model.finding import Severity
from voxlint.runtime.errors import public_error_text
from voxlint.trace.collate_stand_ins import ARRAYS

CODE = "batch-dtype"


def faults(batches: Batches) -> Iterator[Fault]:
    census = batches.census
    for place, variants in census.places.items():
        if len(variants) < 2 or (batches.style == "torch" and census.in_metadata(place)):
            continue
        groups = census.split(place, lambda x: x.dtype if x.kind in ARRAYS and hasattr(torch, x.dtype) else None)
        if len(groups) < 2:
            continue
        usual, *odd = names = census.ranked(groups)
        severity, outcome, raises = _outcome([getattr(torch, name) for name in names], batches.batching.workers)
        if raises is None and (len(place) > 1 and (census.in_metadata(place) or "meta_dict" in str(place[0]))):
            continue
        cases = census.cases(number for name in odd for number in groups[name])
        message = f"<> <is|are> {' or '.join(odd)} in {batches.some(cases)} and {usual} in the rest; {outcome}"
        fix = "cast <> to one type in the data set"
        if batches.steps:
            fix = f"cast <> to one type, as {batches.spelling.name('CastToType')} does"
        details = batches.evidence(place, [(name, groups[name]) for name in (*odd, usual)])
        examples = batches.pairs(groups[usual][0], [groups[name] for name in odd])
        yield Fault(
            CODE, severity, outcome, place, cases, batches.cause(place), message, fix, details, raises, examples
        )


def _outcome(dtypes: Sequence[torch.dtype], workers: int | None) -> tuple[Severity, str, str | None]:
    if raises := _stack_failure(dtypes, in_worker=False):
        return "error", "torch cannot stack these types", raises
    if raises := _stack_failure(dtypes, in_worker=True):
        if workers == 0:
            return "note", "this loader promotes them, but one with workers would raise", raises
        return "error" if workers else "warning", "a loader with workers raises on such a batch", raises
    if workers != 0 and not any(dtype.is_floating_point or dtype.is_complex for dtype in dtypes):
        return "warning" if workers else "note", "a worker casts to the first item's type, so large values wrap", None
    return "note", "the type of a batch will vary", None


def _stack_failure(dtypes: Sequence[torch.dtype], in_worker: bool) -> str | None:
    for pair in permutations(dtypes, 2):
        buffer = torch.empty(2, 1, dtype=pair[0]) if in_worker else None
        try:
            torch.stack([torch.zeros(1, dtype=dtype) for dtype in pair], out=buffer)
        except (RuntimeError, TypeError) as error:
            return public_error_text(error)
    return None
