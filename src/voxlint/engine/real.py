"""Runs copies of the real pipeline on a real sample: all of it, or the steps that a trace has passed so far."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from traceback import walk_tb
from typing import Any, NamedTuple

from monai.transforms import Compose

from voxlint.engine.context import Context
from voxlint.engine.plan import PlanStep, flatten
from voxlint.engine.stage import Callee
from voxlint.model.spec import Spec
from voxlint.runtime.calls import user_call
from voxlint.runtime.copies import copied, only_outputs, runnable_copy
from voxlint.runtime.errors import require_theirs, root_cause
from voxlint.runtime.incidents import Part
from voxlint.runtime.quiet import quiet


class RealRun(NamedTuple):
    """What a pipeline returned or raised on one case."""

    item: Any
    error: BaseException | None = None  # without MONAI's wrappers
    steps: tuple[int, ...] = ()  # where it came from: several if one transform stands at several places
    lazily: bool = False  # it came from moves that earlier steps had left pending


def run_pipeline(
    transform: Any,
    sample: Any,
    seed: int = 0,
    always: bool = False,
    prepare: Callable[[Any, Any], Any] | None = None,
    through: Callable[[Any, Any], Any] | None = None,
    part: Part = "pipeline",
) -> RealRun:
    """Run a copy of a whole pipeline on a copy of one sample. Steps that only write or print are left out.

    Args:
        always: make every random step fire.
        prepare: called with both copies beforehand. It may change the pipeline, and returns what that is given.
        through: called with the pipeline and the sample, in place of the pipeline itself.
        part: the name under which a hang or a crash is reported.
    """
    steps = []
    try:
        with quiet(), user_call(part):
            is_list = isinstance(transform, list | tuple)
            whole = Compose(copied(transform)) if is_list else transform  # which seeds its steps
            pipeline, given = runnable_copy(whole, seed, always), deepcopy(sample)
            steps = flatten(pipeline)
            if prepare:
                given = prepare(pipeline, given)
            return RealRun(through(pipeline, given) if through else pipeline(given))
    except (Exception, SystemExit) as error:
        require_theirs(error)
        numbers = [number for number, step in enumerate(flatten(transform)) if not only_outputs(step)]
        return _failed(error, list(zip(numbers, steps)))


def _failed(error: BaseException, steps: list[tuple[int, object]]) -> RealRun:
    """Find the steps that raised, by the variables that hold them in MONAI's frames and in ``run_pipeline``."""
    link: BaseException | None = error
    frames = []
    while link is not None:
        frames += [frame for frame, _ in walk_tb(link.__traceback__)]
        link = link.__cause__
    called = {id(frame.f_locals.get(name)) for frame in frames for name in ("transform", "pipeline")}
    lazily = any(frame.f_code.co_name == "apply_pending" for frame in frames)
    return RealRun(None, root_cause(error), tuple(number for number, step in steps if id(step) in called), lazily)


def _earlier_steps(context: Context) -> list[PlanStep]:
    steps = [context.plan.steps[state.step] for state in context.before.trail() if state.step is not None]
    return [step for step in reversed(steps) if not only_outputs(step.transform)]


def can_run(context: Context) -> bool:
    """Whether there is a real sample, and no step so far unpickles or has a registered rule, which is never run."""
    if context.scope.no_sample or any(isinstance(held, Spec) for held in context.sample.values()):
        return False
    return not any(_unpickles(step) or (step.rule and not step.rule.name) for step in _earlier_steps(context))


def data_before(context: Context) -> dict[Hashable, Any] | None:
    """The dictionary that the current step would be given, or ``None`` where it cannot be had."""
    if not can_run(context):
        return None
    data = dict(context.sample)
    for step in _earlier_steps(context):
        item = Callee(step.transform, step.index).call(data, (0, None), real=True).item
        if not isinstance(item, Mapping):
            return None
        data = dict(item)
    return data


def _unpickles(step: PlanStep) -> bool:
    readers = getattr(getattr(step.original, "_loader", step.original), "readers", ()) if step.loads else ()
    return any(getattr(reader, "allow_pickle", False) for reader in readers)
