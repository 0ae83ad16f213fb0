"""Traces a finding about batches back to the step that causes it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from voxlint.analysis.fixes.insertions import padding_for
from voxlint.analysis.run import Run
from voxlint.engine.plan import PlanStep
from voxlint.engine.traits import Trait
from voxlint.model.edits import worded
from voxlint.model.finding import Finding
from voxlint.model.size import Size, lowest, origin_of
from voxlint.model.value import UNKNOWN, Value


def blame(run: Run, key: Hashable) -> int | None:
    """The last step that changes a key's size; for no key, the first that makes a list of patches."""
    if key is None:
        return min((index for index, state in run.first.context.visits.items() if state.patches), default=None)
    for state in run.first.ends[0].trail():
        if state.previous and state.step is not None and key in state.writes and key in state.values:
            before, step = state.previous.values.get(key), run.steps[state.step]
            # A crop that leaves this case as it is may still be what cuts another short.
            sizing = step.spatial and _sets_sizes(step)
            if before is None or before.spatial != state.values[key].spatial or sizing:
                return state.step
    return None


def _sets_sizes(step: PlanStep) -> bool:
    only_swaps = step.has(Trait.REORIENTS) or step.has(Trait.QUARTER_TURNS)
    return bool(step.rule and step.rule.resizes(step.array_transform)) and not only_swaps


def at_divergence(run: Run, finding: Finding) -> Finding:
    """Blames sizes that differ between cases on the step after which an odd and a usual case no longer agree."""
    odd = set(finding.cases)
    usual = next((index for index in run.order if run.cases[index].outputs and index not in odd), None)
    if finding.code != "batch-size" or usual is None or not finding.keys or run.examiner.options.voxels:
        return finding
    trails = (run.trace(case).ends[0].trail() for case in (run.earliest(finding.cases), usual))
    pairs = [
        (a.step, a.values.get(finding.keys[0], UNKNOWN), b.values.get(finding.keys[0], UNKNOWN))
        for a, b in zip(*trails)
    ]
    _, first, second = pairs[0]
    if origin_of(first.shape + second.shape) or first.shape == second.shape:
        return finding
    in_channels, step = first.spatial == second.spatial, None
    for earlier, first, second in pairs:
        if not first.is_array:
            return replace(finding, step=step) if in_channels else finding
        if first.shape == second.shape or (in_channels and _channels(first) == _channels(second)):
            return replace(finding, step=step)
        step = earlier
    return finding


def _channels(value: Value) -> Size:
    return 1 if value.channel is None else value.shape[value.channel]


def with_padding(run: Run, finding: Finding) -> Finding:
    """The finding with a pad before the crop as its fix, where a patch comes out short."""
    step = run.steps[finding.step] if finding.code == "batch-size" and finding.step is not None else None
    if step is None or not (patch := step.facts.patch) or finding.severity != "error":
        return finding
    case = run.earliest(finding.cases)
    before = run.trace(case).context.visits[step.index].previous
    sizes = before.values.get(finding.keys[0], UNKNOWN).grid.size if before and finding.keys else ()
    patch = patch * len(sizes) if len(patch) == 1 else patch
    if not any(lowest(n) < (wanted or 0) for n, wanted in zip(sizes, patch)):
        return finding
    if not (edits := padding_for(run, case, step, patch)):
        return finding
    return replace(finding, fix=worded(edits, run.spelling), edits=tuple(edits))
