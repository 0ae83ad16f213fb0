"""A key does not end with the shape given in `expect`.

`expect` holds the shape of one item, channel first and without the batch axis. `None` stands for any size.

Bad:
    check_pipeline([load], keys, [pair], expect={"image": (1, 96, 96, 96)})
Good:
    check_pipeline([load], keys, [pair], expect={"image": (1, 64, 64, None)})
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from voxlint.analysis.run import Run
from voxlint.engine.state import State
from voxlint.model.event import severity_of
from voxlint.model.finding import Finding, Severity
from voxlint.model.layout import Leaf
from voxlint.model.size import FILE, UNSURE, highest, is_open, lowest, origin_of, show
from voxlint.model.value import ARRAY_KINDS, UNKNOWN
from voxlint.model.wording import case_names, nearest, share


def _miss(leaf: Leaf | None, wanted: Sequence[int | None]) -> Severity | None:
    if leaf is None or leaf.kind == "unknown":
        return "error" if leaf is None else "note"
    if len(leaf.shape) != len(wanted) or (leaf.kind not in ARRAY_KINDS and wanted):
        return "error"
    pairs = [(size, want) for size, want in zip(leaf.shape, wanted) if want is not None and size != want]
    if any(not lowest(size) <= want <= highest(size) for size, want in pairs):
        return "error"
    if any(is_open(size) and not origin_of((size,)) & (FILE | UNSURE) for size, _ in pairs):
        return "error"
    return (severity_of(origin_of(size for size, _ in pairs)) or "note") if pairs else None


def _fitting(run: Run, end: State, key: Hashable, wanted: Sequence[int | None]) -> str:
    """The fix for a shape. A pad or a crop must take along all that lies on the key."""
    value = end.values.get(key, UNKNOWN)
    if not value.is_image or len(value.shape) != len(wanted) or wanted[0] not in (None, value.lead):
        return f"give '{key}' these axes and channels"
    keys = [name for name, other in end.values.items() if other.is_image and other.spatial == value.spatial]
    return "end with " + run.spelling.call("ResizeWithPadOrCrop", keys, tuple(size or -1 for size in wanted[1:]))


def find(run: Run) -> Iterator[Finding]:
    for key, wanted in run.expect.items():
        misses: dict[Severity, tuple[Leaf | None, list[int]]] = {}
        for index in run.order:
            for layout in run.cases[index].outputs:
                leaf = next((leaf for leaf in layout.leaves if leaf.path == (key,)), None)
                if severity := _miss(leaf, wanted):
                    misses.setdefault(severity, (leaf, []))[1].append(index)
        if misses:
            severity = min(misses)
            leaf, cases = misses[severity]
            yield _finding(run, key, severity, leaf, sorted(set(cases)))


def _finding(run: Run, key: Hashable, severity: Severity, leaf: Leaf | None, cases: list[int]) -> Finding:
    wanted, end = run.expect[key], run.trace(run.earliest(cases)).ends[0]
    if leaf is None:
        ends, near = "is not in the output", nearest(key, list(end.values))
        fix = f"did you mean '{near}'?" if near else f"keep '{key}' to the end, or take it out of expect"
    else:
        ends = f"ends at {show(None if leaf.kind == 'unknown' else leaf.shape)}"
        fix = f"{_fitting(run, end, key, wanted)}, or correct expect"
    goal = "x".join("*" if size is None else str(size) for size in wanted)
    message = f"'{key}' {ends}, but {goal} is expected"
    everywhere = run.covers(set(cases), None)
    details = () if everywhere else (f"in {share(len(cases), len(run.cases))}: {case_names(run.cases, cases, key)}",)
    step = _last_reshaping(end, key)
    return Finding(
        "unexpected-shape", severity, (key,), step, tuple(cases), message, fix, details, of_pipeline=everywhere
    )


def _last_reshaping(end: State, key: Hashable) -> int | None:
    for state in end.trail():
        if state.previous and state.values.get(key, UNKNOWN).shape != state.previous.values.get(key, UNKNOWN).shape:
            return state.step
    return None
