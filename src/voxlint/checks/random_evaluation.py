"""The evaluation pipeline is random, so scores differ from run to run.

Augmentation that was copied from training also makes the scores worse than the network is.

Bad:
    compare_pipelines([load, T.RandFlipd(keys)], [load, T.RandFlipd(keys)], keys, pair)
Good:
    compare_pipelines([load, T.RandFlipd(keys)], [load], keys, pair)
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from voxlint.checks._run import Run
from voxlint.checks._wording import listed, verb
from voxlint.model.finding import Finding
from voxlint.model.value import Value


def findings(run: Run, images: Sequence[Hashable]) -> Iterator[Finding]:
    visits, ends = run.first.context.visits, run.first.ends[0].values
    names = {*images, *(source.key for key in images if (source := ends[key].source))}
    steps = [
        step
        for step in run.steps
        if step.random and (world := visits.get(step.index)) and world.previous
        and any(key in names and _changes(world.previous.values.get(key), world.values.get(key)) for key in world.writes)
    ]  # fmt: skip
    if steps:
        message = f"evaluation is random at {listed(f'step {step.index} ({step.name})' for step in steps)}"
        fix = f"remove {verb(steps, 'it', 'them')}; for patches, use sliding_window_inference or a central crop"
        finding = run.about_step("random-evaluation", "warning", steps[0], message, fix)
        yield replace(finding, keys=tuple(dict.fromkeys(key for step in steps for key in visits[step.index].writes)))


def _changes(before: Value | None, after: Value | None) -> bool:
    return before is None or after is None or before.grid != after.grid or before.history is not after.history
