"""``check_pipeline`` and ``assert_pipeline``."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from inspect import signature
from os import PathLike
from typing import Any, Literal

from voxlint.api.inspection import inspect
from voxlint.api.pipeline_inspection import PipelineInspection
from voxlint.checks.catalog import Ignored
from voxlint.model.case import Sample
from voxlint.model.finding import PipelineWarning
from voxlint.model.layout import Batching
from voxlint.model.spec import Spec
from voxlint.model.wording import inert
from voxlint.report.assemble import assemble
from voxlint.report.content import Subject
from voxlint.report.report import Report
from voxlint.runtime.incidents import DEFAULT_TIMEOUT

Keys = Hashable | Sequence[Hashable] | None
Samples = Sample | Iterable[Any] | PathLike[str] | Spec | None
Shapes = Mapping[Any, Sequence[int | None]]


def check_pipeline(
    transform: object,
    keys: Keys = None,
    sample: Samples = None,
    *,
    batch_size: int = 2,
    collate_fn: Callable[..., object] | None = None,
    labels: Keys = None,
    expect: Shapes | None = None,
    ignore: str | Iterable[str] = (),
    voxels: bool = False,
    executor: Executor | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    """Say what will break in a pipeline of dictionary or array transforms, where, and how to fix it.

    MONAI's steps are simulated from file headers. Your own code is run in a worker process, which cannot write.

    Args:
        transform: a ``Compose``, a list of transforms, or one transform.
        keys: the keys of a case that belong together; ``None`` means all.
        sample: one dictionary, as an example of data whose sizes may vary; or a list of them, as the data itself;
            or ``None``, for files of unknown size. Array transforms take a path, an array or a ``Spec`` in place of a
            dictionary, and the report calls it "image".
        batch_size: how many cases the loader puts together.
        collate_fn: the loader's collate function; ``None`` is MONAI's.
        labels: the keys that are label maps, where voxlint infers them wrongly.
        expect: the shapes that the network needs, such as ``{"image": (1, 96, 96, None)}``.
        ignore: finding codes, each of which may be narrowed as in ``"code:key:step=3:case=17"``.
        voxels: also read every voxel of every sample.
        executor: examines the cases, in place of this machine's cores.
        timeout: the seconds that code of yours which hangs may cost. One call on a real case gets four ninths.

    Returns:
        The report, which is false if it holds an error or a warning. One ``PipelineWarning`` is then emitted.
    """
    options: dict[str, Any] = {
        "labels": labels,
        "expect": expect,
        "ignore": ignore,
        "voxels": voxels,
        "executor": executor,
        "timeout": timeout,
    }
    return announce(run_check(transform, keys, sample, Batching(batch_size, collate_fn), **options))


def assert_pipeline(
    transform: Any,
    keys: Keys = None,
    sample: Samples = None,
    *,
    fail_on: Literal["warning", "error"] = "warning",
    batch_size: int = 2,
    collate_fn: Callable[..., Any] | None = None,
    **options: Any,
) -> Report:
    """``check_pipeline`` for tests: raises ``AssertionError`` with the report if a finding reaches ``fail_on``.

    Where it passes although something could not be checked, it emits a ``PipelineWarning``.
    """
    __tracebackhide__ = True
    if fail_on not in ("warning", "error"):
        raise ValueError(f"fail_on must be 'warning' or 'error', not {fail_on!r}")
    if unknown := options.keys() - signature(check_pipeline).parameters:
        raise TypeError(
            f"assert_pipeline has no option {min(unknown)!r}; it takes those of check_pipeline, and fail_on"
        )
    report = run_check(transform, keys, sample, Batching(batch_size, collate_fn), **options)
    if any(finding.severity in ("error", fail_on) for finding in report.findings):
        raise AssertionError(f"\n{report}")
    if not report.complete:
        warnings.warn(inert(f"PARTIAL: could not check {'; '.join(report.gaps)}"), PipelineWarning, stacklevel=2)
    return report


def run_check(
    transform: Any,
    keys: Keys,
    samples: Samples,
    batching: Batching,
    *,
    ignore: str | Iterable[str] = (),
    executor: Executor | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    **options: Any,
) -> Report:
    """The check itself, without the warning."""
    ignored = Ignored(ignore)
    return report_on(PipelineInspection(transform, keys, samples, batching, **options), ignored, timeout, executor)


def report_on(
    inspection: PipelineInspection, ignored: Ignored, timeout: float, executor: Executor | None = None
) -> Report:
    """Examine the cases of one pipeline, and report on them."""
    subject = repairable(inspection, ignored, timeout)
    return inspect([inspection], partial(_report, inspection, ignored), subject, executor=executor, timeout=timeout)


def _report(inspection: PipelineInspection, ignored: Ignored) -> Report:
    kept, hidden = ignored.sift(inspection.findings, inspection.run.cases, inspection.run)
    return assemble(inspection.run, kept, ignored=hidden)


def repairable(inspection: PipelineInspection, ignored: Ignored, timeout: float) -> Subject:
    """The inspection's subject, with the way to check another pipeline on the same data."""
    subject, options = inspection.subject, inspection.options
    samples = None if options.scope.no_sample else subject.samples[0] if options.scope.example else subject.samples
    same: dict[str, Any] = {
        "labels": options.labels,
        "expect": subject.expect,
        "voxels": options.voxels,
        "arrays": options.arrays,
        "timeout": timeout,
    }
    return subject._replace(
        again=partial(
            run_check, keys=options.keys, samples=samples, batching=subject.batching, ignore=ignored.entries, **same
        )
    )


def announce(report: Report) -> Report:
    """Warn at the line that called the public function, so that a bare call in a script is never silent."""
    if not report.ok:
        first, *others = (finding for finding in report.findings if finding.severity != "note")
        more = f" (and {len(others)} more; print the report)" if others else ""
        warnings.warn(inert(f"{first.severity}[{first.code}] {first.message}{more}"), PipelineWarning, stacklevel=3)
    return report
