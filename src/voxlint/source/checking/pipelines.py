"""Has workers check the pipelines that were read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from voxlint.analysis.run import Run
from voxlint.analysis.subjects import Comparison
from voxlint.checks import load_checks
from voxlint.runtime.pool import WorkerPool
from voxlint.runtime.progress import Progress
from voxlint.runtime.worker import Lost
from voxlint.source.checking.verdict import verdict_on
from voxlint.source.options import CheckOptions
from voxlint.source.reading.pipelines import SourcePipeline
from voxlint.source.verdicts import Verdict
from voxlint.training.parts import Followed

PIPELINES_A_CHUNK = 12

_Job = tuple[Sequence[SourcePipeline], CheckOptions]


def verdicts_on(pipelines: Sequence[SourcePipeline], options: CheckOptions) -> Iterator[Verdict]:
    load_checks(Run, Comparison, *([Followed] if any(each.flow for each in pipelines) else []))
    numbers = range(len(pipelines))
    chunks = [numbers[start : start + PIPELINES_A_CHUNK] for start in numbers[::PIPELINES_A_CHUNK]]
    with (
        WorkerPool((pipelines, options), isolate=True, timeout=options.timeout) as pool,
        Progress(len(numbers)) as progress,
    ):
        for pipeline, result in zip(pipelines, pool.on_cores(_check, (), chunks)):
            progress.advance()
            if isinstance(result, Lost):
                result = Verdict(None, [(pipeline.place.location, f"its check {result.cause}")], False, True)
            yield result._replace(is_disturbed=True) if pool.incidents else result


def _check(job: _Job, numbers: Sequence[int]) -> Iterator[Verdict]:
    pipelines, options = job
    return (verdict_on(pipelines[number], options) for number in numbers)
