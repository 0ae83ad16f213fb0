"""Runs the cases of a report in a worker, for ``confirm`` and ``preview``."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any, TypeVar

from voxlint.analysis.datasets.items import disarm, items_at
from voxlint.engine.real import RealRun, run_pipeline
from voxlint.replay.spec_images import has_spec, made_real
from voxlint.report.content import Subject
from voxlint.report.report import Report
from voxlint.runtime import calls
from voxlint.runtime.errors import root_cause
from voxlint.runtime.pickling import Packed
from voxlint.runtime.pool import isolated
from voxlint.runtime.randomness import Generators
from voxlint.runtime.reach import holds_user_code, parts

Result = TypeVar("Result")


def unpacked(report: Report) -> Report:
    """The report with its pipeline itself, where that was built in a worker and has travelled packed."""
    packed = report.subject.transform
    return replace(report, subject=packed.unpack()) if isinstance(packed, Packed) else report


def in_worker(replay: Callable[[Report], Result], report: Report) -> Result:
    """Run ``replay`` in a worker. As one call covers all steps, it gets twice the time; MONAI's own get no limit."""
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
    """Run a copy of the pipeline on one case, or fetch one item of a plain data set.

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
    sample = subject.samples[case]
    prepare = partial(_with_images, largest) if has_spec(sample) else None
    return run_pipeline(subject.transform, sample, seed, always, prepare, through)


def _with_images(largest: bool, pipeline: object, sample: object) -> Any:
    return made_real(sample, pipeline, largest)
