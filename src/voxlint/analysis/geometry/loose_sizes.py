"""Keys whose size follows their file into the batch, and the step that each skips."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from voxlint.analysis.batches import batch_findings
from voxlint.analysis.geometry.pair import earlier_name
from voxlint.analysis.run import Run
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model.size import FILE, UNSURE, is_open, origin_of
from voxlint.model.value import UNKNOWN, Value
from voxlint.trace.collate import needs_equal_sizes


class Skip(NamedTuple):
    """Keys that a step leaves out while it fixes their sibling's size."""

    sibling: Hashable  # whose size the step fixes
    keys: list[Hashable]  # that it leaves out
    cases: set[int]  # of odd size


class LooseSizes(NamedTuple):
    """The keys whose final size follows that of their files."""

    case: int  # that shows them
    skips: Mapping[int, Skip] = {}  # by step
    unfixed: Sequence[Hashable] = ()  # no sibling has a fixed size, and no case is odd
    resized: bool = False  # a step changes the size of one of those


def loose_sizes(run: Run) -> LooseSizes:
    sized = [finding for finding in batch_findings(run, "batch-size") if finding.severity == "error"]
    if not (sized or (run.scope.example and run.cases[run.first_case].outputs and needs_equal_sizes(run.batching))):
        return LooseSizes(run.first_case)
    if not sized and all(_is_fixed(run, key) for key, value in run.first.ends[0].values.items() if value.is_image):
        return LooseSizes(run.first_case)
    case = run.earliest([index for finding in sized[:1] for index in finding.cases])
    end = run.trace(case, any_size=True).ends[0]
    images = [key for key, value in end.values.items() if value.is_image]
    loose = [key for key in images if _follows_file(end.values[key])]
    skips: dict[int, Skip] = {}
    unfixed = []
    for key in loose:
        failing = [finding for finding in sized if key in finding.keys]
        # A copy that is resized alone, as for super-resolution, is no sibling.
        fixed = [other for other in images if other not in loose and not _have_one_source(end, key, other)]
        fixed = [other for other in fixed if not any(s.has(Trait.INVERTS) and other in s.keys for s in run.steps)]
        if (failing or run.scope.example) and (cause := _skipped(end, key, fixed)):
            skip = skips.setdefault(cause[0], Skip(cause[1], [], set()))
            skip.keys.append(key)
            skip.cases.update(*(finding.cases for finding in failing))
        elif not failing:
            unfixed.append(key)
    return LooseSizes(case, skips, unfixed, any(_is_resized(end, key) for key in unfixed))


def _have_one_source(end: State, key: Hashable, other: Hashable) -> bool:
    return end.values[key].source is end.values[other].source


def _is_resized(end: State, key: Hashable) -> bool:
    value = end.values[key]
    earlier = (state.values.get(earlier_name(state, key, value), UNKNOWN) for state in end.trail())
    loaded = [held for held in earlier if held.is_image][-1]
    return not {size for size in value.spatial if size != 1} <= set(loaded.shape)


def _is_fixed(run: Run, key: Hashable) -> bool:
    """Whether the last step that can resize it plainly fixes its size, which spares a trace at any size."""
    for state in run.first.ends[0].trail():
        if state.step is not None and key in state.writes:
            step = run.steps[state.step]
            if step.within or not (step.rule and step.rule.name):
                return False
            if step.facts.fixes_size:
                return True
            if step.rule.resizes(step.array_transform) and not step.has(Trait.QUARTER_TURNS):
                return False
    return False


def _follows_file(value: Value) -> bool:
    return any(is_open(size) and origin_of((size,)) & (FILE | UNSURE) == FILE for size in value.spatial)


def _skipped(end: State, key: Hashable, fixed: Sequence[Hashable]) -> tuple[int, Hashable] | None:
    """The step that fixes a sibling's size and leaves ``key`` out, and that sibling."""
    for sibling in fixed:
        for state in end.trail():
            if state.previous is None or state.step is None:
                break
            before = state.previous.values.get(earlier_name(state.previous, sibling, end.values[sibling]), UNKNOWN)
            if before.is_image and _follows_file(before):
                if key not in state.writes and key in state.values:
                    return state.step, sibling
                break
    return None
