"""User code that runs on stand-ins, but not in every draw or for all values, is tried on real cases."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from voxlint.analysis.looks import stated_classes
from voxlint.data.scan import CaseVoxels
from voxlint.model.size import DRAW
from voxlint.model.value import Value
from voxlint.trace.context import Context
from voxlint.trace.probe.on_real import MAX_REAL_RUNS, fail, is_fault, real_data
from voxlint.trace.probe.study import Study, gave_item
from voxlint.trace.real import can_run
from voxlint.trace.sandbox import error_text
from voxlint.trace.stage import Draw, Outcome, call

MOST_DRAWS = 4  # of those that failed on stand-ins
MOST_LOOKS = 8
MOST_CLASS_SETS = 256

Classes = Mapping[Hashable, tuple[float, ...]]


def known_classes(context: Context, study: Study, values: Mapping[Hashable, Value]) -> Classes:
    """The values in the files that the code reads, where they are few.

    Without ``voxels=True`` or a ``Spec`` that states them, they are read for a few cases, if the code heeds them.
    """
    voxels, looks = context.voxels, context.step.memo.get("looks", 0)
    heeds = study.counted_places or study.needs_binary
    if voxels is None and heeds and looks < MOST_LOOKS and not context.outlook.general:
        context.step.memo["looks"], voxels = looks + 1, CaseVoxels()
    found = {}
    for key in study.reads:
        if (source := values[key].source) and values[key].is_image and _keeps_classes(values[key]):
            summary = voxels and voxels.summary(source)
            if classes := tuple(summary.counts or ()) if summary else stated_classes(source):
                found[key] = classes
    return found


def _keeps_classes(value: Value) -> bool:
    return all(op.kind in ("cast", "expect", "fill") for op in value.history.ops())


def run_on_classes(study: Study, classes: Classes) -> Outcome | None:
    runs = study.step.remembered((study, "classes"), dict)
    name = tuple(classes.items())
    if classes and name not in runs and len(runs) < MOST_CLASS_SETS:
        runs[name] = study.run_on_classes(classes)
    return runs.get(name)


def fails_on_real(context: Context, study: Study, classes: Classes) -> bool:
    """Whether the step raises on this case in every draw. After a failure in some draws, the trace goes on."""
    painted = run_on_classes(study, classes)
    refused = painted is not None and not gave_item(painted)
    if not refused and not study.failed_draws:
        return False
    memo, name = context.step.memo, (study, "real", refused and tuple(classes.items()))
    if name not in memo and (data := real_data(context)) is not None:
        memo[name] = _failure(study, data, [study.stage.draw] * refused + study.failed_draws[:MOST_DRAWS])
    keys = [key for key in context.step.keys or study.reads if key in context.values]
    if name in memo:
        outcome = memo[name]
    elif (
        refused
        and not can_run(context)
        and any(max(found) > (1 if study.needs_binary else 2) for found in classes.values())
    ):
        outcome = painted
    else:
        if not context.outlook.general:
            tried = (
                f"was tried on {MAX_REAL_RUNS} real cases only"
                if can_run(context)
                else "has no real case to be tried on"
            )
            why = f"it fails on some stand-ins, and {tried}"
            context.note("not-analysed", "note", *keys, why=why)
        return False
    if outcome is None:
        return False
    if not refused:
        text = error_text(outcome.error) if outcome.error else "TypeError about a 'NoneType' object"
        context.note("step-raises", "error", *keys, raises=text, origin=DRAW)
        return False
    fail(context, outcome, keys)
    return True


def _failure(study: Study, data: dict[Hashable, object], draws: Sequence[Draw]) -> Outcome | None:
    """Without the real voxels, which it would keep in memory."""
    outcome = next(filter(is_fault, (call(study.step.transform, data, *draw) for draw in draws)), None)
    if outcome and outcome.error:
        outcome.error.__traceback__ = None
    return outcome and outcome._replace(inputs={key: held for key, held in data.items() if isinstance(held, str | int)})
