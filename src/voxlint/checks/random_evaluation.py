"""The evaluation pipeline is random, so scores differ from run to run.

Augmentation that was copied from training also makes the scores worse than the network is. It is a note where
training has the same steps and they seem to be part of the task: they pick a slice, cut patches that no label scores,
or corrupt a copy of the image.

Bad:
    compare_pipelines([load, T.RandFlipd(keys)], [load, T.RandFlipd(keys)], keys, pair)
Good:
    compare_pipelines([load, T.RandFlipd(keys)], [load], keys, pair)
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace

from voxlint.analysis.comparison.difference import are_alike
from voxlint.analysis.subjects import Comparison
from voxlint.engine.plan import PlanStep
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model.finding import Finding
from voxlint.model.value import UNKNOWN
from voxlint.model.wording import listed, verb

_GRID = "PatchIter"  # it is traced as a crop at any place, but gives all patches in turn


def find(subject: Comparison) -> Iterator[Finding]:
    run, names = subject.evaluation, subject.image_names
    visits = run.first.context.visits
    drawn = [step for step in run.steps if step.random and not step.name.startswith(_GRID)]
    steps = [step for step in drawn if step.index in visits and _changes(visits[step.index], names)]
    if steps:
        message = f"evaluation is random at {listed(f'step {step.index} ({step.name})' for step in steps)}"
        fix = f"remove {verb(steps, 'it', 'them')}; for patches, use sliding_window_inference or a central crop"
        meant = all(_sets_the_task(step, subject) for step in steps)
        finding = run.about_step("random-evaluation", "note" if meant else "warning", steps[0], message, fix)
        yield replace(
            finding,
            pipeline="evaluation",
            keys=tuple(dict.fromkeys(key for step in steps for key in visits[step.index].writes)),
        )


def _sets_the_task(step: PlanStep, subject: Comparison) -> bool:
    if 1 in step.facts.patch and any(own.random and 1 in own.facts.patch for own in subject.training.steps):
        return True  # it picks a slice
    if not any(are_alike(step, own) for own in subject.training.steps):
        return False
    run = subject.evaluation
    state, ends = run.first.context.visits[step.index], run.first.ends[0].values
    if step.has(Trait.CROPS):
        return not any(run.roles.stated(key) == "label" for key in ends)
    sources = {value.source.key for key, value in state.values.items() if value.source and key in state.writes}
    twins = [key for key, value in ends.items() if value.is_image and value.source and value.source.key in sources]
    has_twins = len(twins) > len(sources)  # an input and its target, made from one image
    return has_twins and (step.rule is None or not set(twins) <= set(state.writes))


def _changes(state: State, keys: set[Hashable]) -> bool:
    before, after = state.previous.values if state.previous else {}, state.values
    pairs = ((before.get(key, UNKNOWN), after.get(key, UNKNOWN)) for key in keys.intersection(state.writes))
    return any(old.grid != new.grid or old.history is not new.history for old, new in pairs)
