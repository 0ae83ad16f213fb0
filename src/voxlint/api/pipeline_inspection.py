"""The inspection of a pipeline on its cases."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from threading import get_ident
from typing import Any

from voxlint.analysis.datasets.cache_entries import is_filled
from voxlint.analysis.datasets.second_epoch import Epochs
from voxlint.analysis.examiner import Examined, Examiner, Options
from voxlint.analysis.incidents import Incidents
from voxlint.analysis.run import Run
from voxlint.api import arguments
from voxlint.api.array_pipelines import batching_by_keys, in_zipped_terms
from voxlint.api.inspection import Division
from voxlint.api.order import canonical_order, spread_samples
from voxlint.checks import find_all, load_checks
from voxlint.engine.aliases import identifies
from voxlint.engine.context import Scope
from voxlint.engine.registry import RULES, class_rule
from voxlint.engine.wrappers import ARRAY_KEY
from voxlint.model.case import Case, Sample
from voxlint.model.event import Event
from voxlint.model.finding import Finding
from voxlint.model.layout import Batching, Layout
from voxlint.model.names import KeyRoles
from voxlint.model.observations import UncheckedCase
from voxlint.model.size import Size
from voxlint.model.spelling import Spelling
from voxlint.report.content import Subject
from voxlint.runtime import calls
from voxlint.runtime.pool import Cases
from voxlint.runtime.reach import holds_user_code
from voxlint.runtime.structure import array_kind
from voxlint.runtime.worker import Lost
from voxlint.trace.collate import style_of
from voxlint.trace.dataset_pipeline import DatasetPipeline, takes_arrays
from voxlint.trace.placeholder import placeholder_sample
from voxlint.trace.walk import Trace

# The user's steps are probed anew in each share, so these depend on neither the clock nor the machine.
MOST_SHARES = 16
FEWEST_CASES, FEWEST_WITH_VOXELS = 256, 4


class PipelineInspection:
    """Examines a pipeline by tracing each of its cases."""

    run: Run  # once the results are gathered

    def __init__(
        self,
        transform: object,
        keys: object,
        samples: object,
        batching: Batching,
        *,
        labels: object = None,
        expect: object = None,
        voxels: bool = False,
        no_sample: bool = False,
        arrays: bool | None = None,
        source: DatasetPipeline | None = None,
    ) -> None:
        """The arguments are those of ``check_pipeline``. ``no_sample`` says that ``samples`` is a placeholder.

        ``arrays`` says whether each sample is the one value of an array pipeline. By default the arguments tell.
        ``source`` describes the data set in which the pipeline was found.
        """
        arguments.require_transform(transform)
        arguments.require_count("batch_size", batching.batch_size)
        arguments.require_collate(batching.collate_fn)
        together, label_keys = arguments.key_list(keys), arguments.key_list(labels, "labels")
        no_sample = no_sample or samples is None
        arrays = source.arrays if source else are_arrays(transform, together, samples, arrays)
        self._source = (source or DatasetPipeline(None, ()))._replace(samples=(), seeders=())
        store = self._source.store
        given: Any = samples
        if samples is None:
            given = placeholder_sample([transform], together, arrays, KeyRoles(label_keys))
        is_example = no_sample or (arguments.is_one_value if arrays else arguments.is_one_sample)(given)
        if arrays:
            given = [given[ARRAY_KEY]] if no_sample else [given] if is_example else list(given)
            cases: Sequence[Sample] = [{ARRAY_KEY: value} for value in given]
        else:
            given = cases = [given] if no_sample else arguments.sample_list(given)
        self.subject = Subject(transform, given, batching, None, arguments.expected_shapes(expect))
        self._samples: Any = cases
        self._order, scope = canonical_order(cases), Scope(example=is_example, no_sample=no_sample)
        seen = spread_samples(cases, self._order)
        self.options = Options(
            together,
            label_keys,
            batching.batch_size,
            scope,
            voxels,
            seen,
            arrays,
            store and store._replace(forgets=False),
        )
        self._examiners = {get_ident(): Examiner(transform, self.options)}  # the lead's comes first
        steps = self._examiners[get_ident()].plan.steps
        rules, held = [step.rule for step in steps], [getattr(step.transform, "originals", ()) for step in steps]
        self._probes = not all(rule and rule.name for rule in rules) or holds_user_code([transform, held])
        self.runs_user_code = self._probes or style_of(batching.collate_fn) == "custom" or holds_user_code(cases)
        self._registered = (
            {cls: rule for cls, rule in RULES.items() if rule in rules and not rule.name} if self._probes else {}
        )
        self._first: Trace | None = None
        if self.runs_user_code:
            self._examiners = {}
            load_checks(Run, Incidents, Epochs)  # once, not in every worker

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_examiners": {}, "_first": None}

    def divide(self, on_executor: bool) -> Division:
        order, voxels = self._order, self.options.voxels
        if not self._probes:
            files = (held for sample in self.options.sampled for held in sample.values() if identifies(None, held))
            light = len(order) > 1 and not voxels and all(str(file).endswith((".nii", ".nii.gz")) for file in files)
            return Division([order], fixed=False, heavy=voxels, light=light)
        size = max(-(-len(order) // MOST_SHARES), FEWEST_WITH_VOXELS if voxels else FEWEST_CASES)
        return Division([order[start : start + size] for start in range(0, len(order), size)], fixed=True)

    def examine(self, cases: Cases) -> Iterator[Examined]:
        examiner = self._new_examiner() if self._probes and cases[0] != self._order[0] else self._examiner()
        for case in cases:
            traced = examiner.trace(self._samples[case])
            self._first = traced if case == self._order[0] else self._first
            yield examiner.judge(traced)

    def _examiner(self) -> Examiner:
        """This thread's examiner. A forked worker carries on with the lead's."""
        thread = next(iter(self._examiners), 0) if calls.in_worker() else get_ident()
        return self._examiners.get(thread) or self._examiners.setdefault(thread, self._new_examiner())

    def _new_examiner(self) -> Examiner:
        if not self._registered.keys() <= RULES.keys():
            RULES.update(self._registered)
            class_rule.cache_clear()
        examiner, samples = Examiner(self.subject.transform, self.options), self._samples
        if self.runs_user_code:
            examiner.cache.check = calls.present_check()
            examiner.cache.cases = {id(samples[case]): case for case in reversed(self._order)}
        return examiner

    def narrowed(self, cases: Cases) -> PipelineInspection:
        part = copy(self)
        part.subject = Subject(self.subject.transform, (), Batching())
        part._samples, part._order = {case: self._samples[case] for case in cases}, list(cases)
        return part

    def gather(self, results: Sequence[Examined | Lost]) -> None:
        batching = self.subject.batching
        columns = (ARRAY_KEY,) if self.options.arrays else self._source.columns
        batching = batching_by_keys(batching, columns) if columns else batching
        self.patch_counts: dict[int, Size] = {}
        spelling = Spelling(keyed=not (self.options.arrays or self._source.is_zipped))
        self.run = Run(self._examiner(), self._samples, batching, self.subject.expect, self._order, spelling)
        self._check = calls.present_check()
        if self._first is not None:
            self.run.keep(self._order[0], self._first)
        for case, result in zip(self._order, results):
            if isinstance(result, Lost):
                result = Examined(Case({}, ()), [Event(UncheckedCase(f"it {result.cause}"), "warning")], 0)
            self.run.add(case, self._split(case, result) if self._source.splits else result)
        if not self.options.scope.no_sample:
            self._require_names("keys", self.options.keys)
            self._require_names("labels", self.options.labels)

    def _split(self, case: int, result: Examined) -> Examined:
        """The result with each of the case's patches as an item."""
        outputs = result.case.outputs
        self.patch_counts.update((case, layout.patches[0]) for layout in outputs if layout.patches)
        items = tuple(dict.fromkeys(Layout(layout.leaves, layout.patches[1:]) for layout in outputs))
        return result._replace(case=result.case._replace(outputs=items))

    @property
    def reruns_cases(self) -> bool:
        """Whether a second epoch can only be judged by running MONAI's own steps for real, which takes a worker."""
        if store := self._source.store:
            return is_filled(store) or store.shares or (not store.whole and self._in_memory)
        return self._in_memory

    @property
    def _in_memory(self) -> bool:
        return any(array_kind(held) and held.ndim > 1 for held in self._samples[self._order[0]].values())

    def subjects(self) -> list[object]:
        """What the checks are to judge."""
        incidents = calls.known_incidents(self._check)
        return [self.run, Incidents(incidents, self.run.cases, self.run.steps)] if incidents else [self.run]

    def findings(self, are_kept: bool = True) -> list[Finding]:
        """The findings of all checks. ``are_kept`` says that what an epoch changes in the data is there in the next."""
        self.epochs = Epochs(self.run, self._source.store, are_kept)
        subjects = self.subjects()
        if self._source.store or calls.in_worker():
            subjects.append(self.epochs)
        found = find_all(*subjects)
        if self._source.is_zipped:
            found = [in_zipped_terms(finding, self.run) for finding in found]
        if self.run.spelling.keyed:
            return found
        return [replace(finding, edits=()) for finding in found]  # edits are for dictionary transforms

    def _require_names(self, name: str, keys: Sequence[Hashable] | None) -> None:
        """Raise for a key that nothing knows of. One that a step needs and the sample lacks is a finding instead."""
        run = self.run
        if all(key in run.samples[run.first_case] for key in keys or ()) or run.first.context.unseen_keys:
            return
        known = [key for state in run.first.context.visits.values() for key in state.values]
        known += [key for step in run.steps for key in step.keys] + [key for sample in run.samples for key in sample]
        arguments.require_known(name, keys or (), list(dict.fromkeys(known)))


def are_arrays(transform: object, keys: Sequence[Hashable] | None, samples: object, stated: bool | None = None) -> bool:
    if stated is not None or keys not in (None, (ARRAY_KEY,)):
        return bool(stated)
    if samples is None:
        return bool(takes_arrays(transform))
    return arguments.are_bare(samples) and takes_arrays(transform) is not False
