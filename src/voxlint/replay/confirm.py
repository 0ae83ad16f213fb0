"""Runs the real code on a few of the cases of each error, and shows what it raises."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, NamedTuple

import torch
from torch.utils.data._utils import worker as loader_worker

from voxlint.engine.plan import flatten
from voxlint.engine.real import RealRun
from voxlint.engine.wrappers import ARRAY_KEY
from voxlint.model.finding import Finding
from voxlint.model.layout import Leaf
from voxlint.model.size import show
from voxlint.model.wording import counted, inert
from voxlint.replay.real_run import in_worker, run_case
from voxlint.replay.spec_images import SpecTooLarge, has_spec, specs_in
from voxlint.report.phrases import label
from voxlint.report.report import Report
from voxlint.runtime.calls import user_call
from voxlint.runtime.copies import only_outputs
from voxlint.runtime.errors import obstacle, public_error_text, require_theirs
from voxlint.runtime.incidents import Stalled
from voxlint.runtime.pickling import sendable
from voxlint.runtime.structure import array_kind, leaves
from voxlint.trace.collate import collate_error, style_of

SEEDS = 12
CASES_A_FINDING = 2
MOST_CONFIRMED = 20
_OF_A_LOADER = ("unpicklable", "wrong-sampler", "forgetful-cache", "changed-in-place")
Status = Literal["confirmed", "not reproduced", "not run"]


@dataclass(frozen=True)
class Reproduction:
    """What really happened where one error was predicted."""

    finding: Finding
    status: Status
    remark: str  # how it was run, or why it was not
    exception: BaseException | None = None
    cases: tuple[int, ...] = ()  # those that raised, in the order of the batch
    seed: int | None = None

    @property
    def predicted(self) -> str | None:
        return self.finding.raises

    @property
    def real(self) -> str | None:
        return None if self.exception is None else public_error_text(self.exception)

    def __str__(self) -> str:
        rows = (("predicted", self.predicted), ("real", self.real), (self.status, self.remark))
        lines = [f"{label(self.finding)}  {self.finding.message}"]
        return "\n".join(map(inert, lines + [f"  {name + ':':<16}{text}" for name, text in rows if text]))


@dataclass(frozen=True, repr=False)
class Confirmation:
    """One outcome for each error. True when the real code raised for all of them."""

    outcomes: tuple[Reproduction, ...]

    @property
    def confirmed(self) -> bool:
        return all(outcome.status == "confirmed" for outcome in self.outcomes)

    def __bool__(self) -> bool:
        return self.confirmed

    def __iter__(self) -> Iterator[Reproduction]:
        return iter(self.outcomes)

    def __str__(self) -> str:
        if not self.outcomes:
            return "no errors to confirm"
        count = sum(outcome.status == "confirmed" for outcome in self.outcomes)
        return "\n\n".join([f"{count} of {counted(len(self.outcomes), 'error')} confirmed", *map(str, self.outcomes)])

    __repr__ = __str__


class _Attempt(NamedTuple):
    case: int
    seed: int
    real: RealRun

    @property
    def item(self) -> Any:
        return self.real.item

    @property
    def error(self) -> BaseException | None:
        return self.real.error


def confirm(report: Report) -> Confirmation:
    errors = [finding for finding in report.findings if finding.severity == "error"]
    found = in_worker(_outcomes, report) if errors else []
    beyond = f"only the first {MOST_CONFIRMED} errors are run"
    return Confirmation(
        (
            *(replace(outcome, finding=finding) for outcome, finding in zip(found, errors)),
            *(Reproduction(finding, "not run", beyond) for finding in errors[MOST_CONFIRMED:]),
        )
    )


def _outcomes(report: Report) -> list[Reproduction]:
    outcomes = (_outcome(report, finding) for finding in report.findings if finding.severity == "error")
    return [
        replace(each, exception=each.exception and sendable(each.exception))
        for each in islice(outcomes, MOST_CONFIRMED)
    ]


def _outcome(report: Report, finding: Finding) -> Reproduction:
    if finding.code in _OF_A_LOADER or (finding.code == "wrong-dataset" and finding.step is not None):
        return Reproduction(finding, "not run", "it takes the loader or the data set itself; run two epochs of it")
    if not report.cases:
        return _without_cases(report, finding)
    if why := _why_not_run(report, finding):
        return Reproduction(finding, "not run", why)
    return _reproduce(report, finding)


def _why_not_run(report: Report, finding: Finding) -> str | None:
    if finding.pipeline == "training":
        return "use check_pipeline on the training pipeline"
    transform = report.subject.transform
    if transform is None:
        return None
    if any(None in spec.shape for spec in specs_in(report.subject.samples[0])):
        return "there is no sample of known size to run"
    if finding.step is not None and only_outputs(flatten(transform)[finding.step]):
        return "steps that write files are left out"
    return None


def _reproduce(report: Report, finding: Finding) -> Reproduction:
    """Run a few cases with several seeds, until one raises where the finding says."""
    batched = finding.raises_at == "collate"
    cases = _cases_to_run(report, finding, batched)
    specs = report.subject.transform is not None and any(has_spec(report.subject.samples[case]) for case in cases)
    seeds = _seed_count(report, specs)
    first: _Attempt | None = None
    stray: BaseException | None = None
    for run in (_attempt(report, case, seed) for seed in range(seeds) for case in cases):
        if isinstance(run.error, Stalled) and finding.code == "code-crashes":
            return Reproduction(finding, "confirmed", f"case {run.case} {run.error}", None, (run.case,), run.seed)
        if why := obstacle(run.error) or (isinstance(run.error, SpecTooLarge) and str(run.error)):
            return Reproduction(finding, "not run", why)
        if run.error is not None and _is_predicted(finding, run.real):
            return _confirmed(report, finding, run.error, [run], specs)
        if run.error is not None:
            stray = run.error
            continue
        first = first or run
        if batched or not (isinstance(run.item, Mapping | list) or array_kind(run.item)):
            batches = [[run]] if report.subject.batching.batch_size == 1 else [[first, run], [run, first]]
            for batch in batches:
                if error := _collate(report, finding, [each.item for each in batch]):
                    return _confirmed(report, finding, error, batch, specs)
    if first is None:
        return Reproduction(finding, "not run", "the case raises elsewhere first", stray)
    return _without_exception(report, finding, first.item, seeds * len(cases))


def _seed_count(report: Report, specs: bool) -> int:
    if report.subject.transform is None or any(step.random or step.basis != "rule" for step in report.steps):
        return SEEDS
    return 2 if specs else 1  # for both ends of their ranges


def _without_exception(report: Report, finding: Finding, item: object, runs: int) -> Reproduction:
    """The outcome where no run raised as predicted. ``item`` is the first output."""
    remark = f"no exception in {counted(runs, 'run')}{_shapes(finding, item)}"
    if finding.code == "unexpected-shape":  # nothing raises before the network does
        real = next((leaf.shape for leaf in _entries(item) if leaf.path == finding.keys), None)
        wanted = report.subject.expect[finding.keys[0]]
        fits = real is not None and len(real) == len(wanted) and all(b in (a, None) for a, b in zip(real, wanted))
        return Reproduction(finding, "not reproduced" if fits else "confirmed", remark)
    if report.example and finding.raises_at == "collate":
        why = f"an example has no second case to batch with, so pass a list; {remark}"
        return Reproduction(finding, "not run", why)
    return Reproduction(finding, "not reproduced", remark)


def _cases_to_run(report: Report, finding: Finding, batched: bool) -> list[int]:
    """The first cases of a finding. For a batch, a usual case goes before them, and an unlike one after."""
    odd = list(finding.cases[:CASES_A_FINDING]) or [report.shown_case]
    if not batched:
        return odd
    named = set(finding.cases)
    usual = (index for index, case in enumerate(report.cases) if case.outputs and index not in named)
    unlike = (index for index, case in enumerate(report.cases) if case.outputs != report.cases[odd[0]].outputs)
    return list(dict.fromkeys([*islice(usual, 1), *odd, *islice(unlike, 1)]))


def _attempt(report: Report, case: int, seed: int) -> _Attempt:
    stream = seed + SEEDS * case  # so that two cases do not draw alike
    return _Attempt(case, seed, run_case(report.subject, case, stream, _is_forced(seed), largest=seed % 2 == 1))


def _is_predicted(finding: Finding, run: RealRun) -> bool:
    """Whether the exception comes from where the finding says. A wrong object is noticed by the step after it."""
    site = finding.raises_at
    if not isinstance(site, int):
        return site == "item"
    is_later = run.lazily or finding.code == "wrong-object"
    return site in run.steps or (is_later and all(step > site for step in run.steps))


def _is_forced(seed: int) -> bool:
    """Whether this is one of the last seeds, which make every random step fire, to reach rare draws."""
    return seed >= SEEDS * 2 // 3


def _collate(report: Report, finding: Finding, items: Sequence[object]) -> BaseException | None:
    batching = report.subject.batching
    if style_of(batching.collate_fn) != "custom" and finding.keys:
        items = [_narrowed(item, finding) for item in items]
    else:
        items = [deepcopy(item) for item in items]
    error = collate_error(batching.collate_fn, items)
    if error is None and finding.code == "batch-dtype" and leaves(items[0]) != leaves(items[-1]):
        loader_worker._worker_info = loader_worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=items)  # type: ignore[arg-type]
        error = collate_error(batching.collate_fn, items)  # into a shared buffer, as in a loader's worker
        loader_worker._worker_info = None
    return error


def _narrowed(item: object, finding: Finding) -> Any:
    """A copy with only the finding's keys, so that another fault cannot raise first."""
    if isinstance(item, Mapping):
        return {key: value for key, value in item.items() if key in finding.keys}
    if isinstance(item, list) and all(isinstance(patch, Mapping | list) for patch in item):
        return [_narrowed(patch, finding) for patch in item]
    return deepcopy(item)


def _confirmed(
    report: Report, finding: Finding, error: BaseException, runs: Sequence[_Attempt], specs: bool
) -> Reproduction:
    cases, seed = tuple(run.case for run in runs), max(run.seed for run in runs)
    remark = f"case {cases[0]}" if len(set(cases)) == 1 else f"a batch of cases {cases[0]} and {cases[1]}"
    if any(step.random for step in report.steps):
        remark += f", seed {seed}"
        if _is_forced(seed):
            remark += ", with every random step firing"
    if specs:
        remark += ", on images made from Specs"
    return Reproduction(finding, "confirmed", remark, error, cases, seed)


def _first_patch(item: object) -> Any:
    return _first_patch(item[0]) if isinstance(item, list) and item else item


def _entries(item: object) -> Sequence[Leaf]:
    """The leaves of an item's first patch, under the keys that a report gives them."""
    patch = _first_patch(item)
    return leaves(patch, (ARRAY_KEY,) if array_kind(patch) else ())


def _shapes(finding: Finding, item: object) -> str:
    found = [leaf for leaf in _entries(item) if len(leaf.path) == 1 and leaf.path[0] in finding.keys and leaf.shape]
    return "".join(f"; {leaf.path[0]!r} is really {show(leaf.shape)}" for leaf in found)


def _without_cases(report: Report, finding: Finding) -> Reproduction:
    transform, dataset = report.subject[:2]
    if transform is not None or dataset is None:
        return Reproduction(finding, "not run", "there is no case to run")
    try:
        with user_call("data set"):
            shuffle = not isinstance(dataset, torch.utils.data.IterableDataset)
            next(iter(torch.utils.data.DataLoader(dataset, shuffle=shuffle)), None)
    except Exception as error:
        require_theirs(error)
        if why := obstacle(error):
            return Reproduction(finding, "not run", why)
        return Reproduction(finding, "confirmed", "the first batch of a shuffled DataLoader", error)
    return Reproduction(finding, "not reproduced", "a DataLoader raised nothing")
