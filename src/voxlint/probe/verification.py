"""Tries user code on real cases where it runs on stand-ins, but not in every draw or for all values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from traceback import clear_frames
from typing import NamedTuple

from voxlint.engine.context import Context
from voxlint.engine.real import can_run
from voxlint.engine.stage import Outcome
from voxlint.model.history import Cast, Expect, Fill
from voxlint.model.observations import NotAnalysed, StepRaises
from voxlint.model.size import DRAW
from voxlint.model.value import Value
from voxlint.probe.experiment import gave_item, is_fault, sizes_in
from voxlint.probe.on_real import callee_of, fail, real_data
from voxlint.probe.sizes import Place
from voxlint.probe.study import Study
from voxlint.readers.case_voxels import CaseVoxels
from voxlint.readers.profiles import stated_classes
from voxlint.runtime.errors import error_text, root_cause
from voxlint.runtime.structure import array_kind

MOST_DRAWS = 4  # of those that failed on stand-ins
MOST_LOOKS = 8
MOST_CLASS_SETS = 256

Classes = Mapping[Hashable, tuple[float, ...]]


class Painted(NamedTuple):
    """What the code does on stand-ins that hold a case's classes."""

    failure: Outcome | None
    sizes: Mapping[Place, int]


def known_classes(context: Context, study: Study, values: Mapping[Hashable, Value]) -> Classes:
    """The values in the files that the code reads, where they are few.

    Without ``voxels=True`` or a ``Spec`` that states them, they are read for a few cases, if the code heeds them.
    """
    voxels, looks = context.voxels, context.memo.get("looks", 0)
    heeds = study.counted_places or study.seen.needs_binary
    if voxels is None and heeds and looks < MOST_LOOKS and not context.scope.any_size:
        context.memo["looks"], voxels = looks + 1, CaseVoxels()
    found = {}
    for key in study.seen.reads:
        if (source := values[key].source) and values[key].is_image and _keeps_classes(values[key]):
            may_be_label = context.plan.roles.stated(key) != "image"
            summary = voxels.summary(source) if voxels and (context.voxels or may_be_label) else None
            classes = tuple(summary.counts or ()) if summary else stated_classes(source)
            if classes:
                found[key] = classes
    return found


def _keeps_classes(value: Value) -> bool:
    return all(isinstance(op, Cast | Expect | Fill) for op in value.history.ops())


def run_on_classes(study: Study, classes: Classes) -> Painted | None:
    runs = study.on_classes
    name = tuple(classes.items())
    if classes and name not in runs and len(runs) < MOST_CLASS_SETS:
        outcome = study.seen.run_on_classes(classes)
        ran = gave_item(outcome)
        runs[name] = Painted(None if ran else _bare(outcome), sizes_in(outcome.item, study.seen.writes) if ran else {})
    return runs.get(name)


def fails_on_real(context: Context, study: Study, classes: Classes) -> bool:
    """Whether the step raises on this case in every draw. After a failure in some draws, the trace goes on."""
    seen, painted = study.seen, run_on_classes(study, classes)
    refusal = painted.failure if painted else None
    if refusal is None and not seen.failed_draws:
        return False
    memo, name = context.memo, (study, "real", refusal and tuple(classes.items()))
    if name not in memo and (data := real_data(context)) is not None:
        draws = seen.failed_draws[:MOST_DRAWS]
        if refusal is not None:
            draws.insert(0, seen.stage.draw)
        failure = next(filter(is_fault, (callee_of(context).call(data, draw, real=True) for draw in draws)), None)
        memo[name] = failure and _bare(failure)
    # The usual stand-ins differ from these only in lacking their higher classes.
    is_proof = not can_run(context) and max(map(max, classes.values()), default=0) > (1 if seen.needs_binary else 2)
    failure = memo.get(name, refusal if is_proof else None)
    keys = [key for key in context.step.keys or seen.reads if key in context.values]
    if failure is None:
        if name not in memo and not context.scope.any_size:
            tried = "was tried on some real cases only" if can_run(context) else "no real case is at hand"
            context.note(NotAnalysed(f"it fails on some stand-ins, and {tried}"), "note", *keys)
    elif refusal is None:
        text = error_text(failure.error) if failure.error else "TypeError about a 'NoneType' object"
        context.note(StepRaises(), "error", *keys, raises=text, origin=DRAW)
    else:
        fail(context, failure, keys)
    return failure is not None and refusal is not None


def _bare(failure: Outcome) -> Outcome:
    """The failure without its voxels, which it would keep in memory."""
    if failure.error:
        clear_frames(failure.error.__traceback__)
        clear_frames(root_cause(failure.error).__traceback__)
    return failure._replace(inputs={key: held for key, held in failure.inputs.items() if not array_kind(held)})
