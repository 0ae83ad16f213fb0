"""The one way in which a report's whole pipeline is really run. For workers only."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from math import inf
from traceback import walk_tb
from typing import Any, NamedTuple, TypeVar

from monai.transforms import Compose

from voxlint.analysis.datasets.items import disarm, items_at
from voxlint.engine.plan import flatten
from voxlint.replay.spec_images import has_spec, made_real
from voxlint.report.content import Subject
from voxlint.report.report import Report
from voxlint.runtime import calls
from voxlint.runtime.copies import only_outputs, parts, runnable_copy
from voxlint.runtime.crew import isolated
from voxlint.runtime.errors import require_theirs, root_cause
from voxlint.runtime.parcel import Packed
from voxlint.runtime.randomness import Generators
from voxlint.runtime.reach import holds_user_code

Result = TypeVar("Result")


class RealRun(NamedTuple):
    item: Any
    error: BaseException | None = None  # without MONAI's wrappers
    steps: tuple[int, ...] = ()  # where it came from: several if one transform stands at several places
    lazily: bool = False  # it came from moves that earlier steps had left pending


def unpacked(report: Report) -> Report:
    """With the pipeline itself, where it was built in a worker and has travelled packed."""
    packed = report.subject.transform
    return replace(report, subject=packed.unpack()) if isinstance(packed, Packed) else report


def in_worker(replay: Callable[[Report], Result], report: Report) -> Result:
    """One call covers all the steps, so it gets twice the time; MONAI's own steps get all that they need."""
    subject = report.subject
    is_own = subject.transform is not None and not holds_user_code(
        [*parts(subject.transform), subject.batching.collate_fn]
    )
    limit = inf if is_own and not isinstance(subject.transform, Packed) else 2 * subject.timeout
    slim = replace(report, subject=subject._replace(again=None))
    return isolated(partial(_replayed, replay, slim), limit)


def _replayed(replay: Callable[[Report], Result], report: Report) -> Result:
    return replay(unpacked(report))


def run_case(
    subject: Subject, case: int, seed: int, always: bool = False, largest: bool = False, through: Any = None
) -> RealRun:
    """A copy of the pipeline on one case, or one item of a plain data set.

    Args:
        always: make every random step fire.
        largest: make each ``Spec`` at the upper end of its range.
        through: called with the pipeline and the sample, in place of the pipeline itself.
    """
    Generators(subject.samples if subject.transform is None else subject.transform).seed(seed)
    if subject.transform is None:
        disarm(subject.samples)
        item, error = next(items_at(subject.samples, [case]), (None, LookupError("the data set ended early")))
        return RealRun(item, error and root_cause(error))
    calls.at_case(case)
    given, steps = subject.transform, []
    try:
        with calls.user_call("pipeline"):
            whole = Compose(deepcopy(given)) if isinstance(given, list | tuple) else given  # which seeds its steps
            pipeline, sample = runnable_copy(whole, seed, always), subject.samples[case]
            steps = flatten(pipeline)
            sample = made_real(sample, pipeline, largest) if has_spec(sample) else deepcopy(sample)
            return RealRun(through(pipeline, sample) if through else pipeline(sample))
    except (Exception, SystemExit) as error:
        require_theirs(error)
        numbers = [number for number, step in enumerate(flatten(given)) if not only_outputs(step)]
        return _failed(error, list(zip(numbers, steps)))


def _failed(error: BaseException, steps: list[tuple[int, object]]) -> RealRun:
    link: BaseException | None = error
    frames = []
    while link is not None:
        frames += [frame for frame, _ in walk_tb(link.__traceback__)]
        link = link.__cause__
    called = {id(frame.f_locals.get(name)) for frame in frames for name in ("transform", "pipeline")}
    lazily = any(frame.f_code.co_name == "apply_pending" for frame in frames)
    return RealRun(None, root_cause(error), tuple(number for number, step in steps if id(step) in called), lazily)
