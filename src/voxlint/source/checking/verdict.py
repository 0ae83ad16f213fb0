"""Builds and checks one pipeline that was read. All of it happens in a worker."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from monai.transforms import Compose, EnsureChannelFirstd, Identityd, LoadImaged
from monai.utils import ensure_tuple

from voxlint.api.comparison import differences
from voxlint.api.pipeline import report_on, run_check
from voxlint.api.pipeline_inspection import PipelineInspection
from voxlint.api.training_report import CheckedLoader, Entries, Follower
from voxlint.checks import internal_error
from voxlint.checks.catalog import Ignored
from voxlint.checks.wrong_rank import GUESSED
from voxlint.data.construction import OF_THE_INPUT, Unbuildable, UnbuiltStep, named_keys, planned_steps
from voxlint.engine.plan import PlanStep
from voxlint.model.finding import Finding, gravest_first
from voxlint.model.layout import Batching
from voxlint.model.spec import Spec
from voxlint.model.wording import listed
from voxlint.report.report import Report, Subject
from voxlint.source.checking.after_loader import as_guessed, missing_keys
from voxlint.source.checking.assumptions import Assumptions
from voxlint.source.checking.builder import SourceBuilder
from voxlint.source.checking.doubts import as_meant, may_be_class, needs_geometry, needs_unbuilt, precedes_its_key
from voxlint.source.checking.parts import PartsBuilder
from voxlint.source.files import Place
from voxlint.source.options import CheckOptions
from voxlint.source.reading.flows import Flow
from voxlint.source.reading.pipelines import SourcePipeline
from voxlint.source.verdicts import Verdict
from voxlint.trace.placeholder import placeholder_sample
from voxlint.training.faults import Split
from voxlint.training.loading import Loading
from voxlint.training.parts import Parts

RANKS = (2, 3, 4)  # of the spatial axes that a file may have


def verdict_on(pipeline: SourcePipeline, options: CheckOptions) -> Verdict:
    try:
        return _verdict_on(pipeline, options)
    except Exception as error:  # the other pipelines are still checked
        finding, location = internal_error.finding(error, "this pipeline"), pipeline.place.location
        report = Report.of([finding], location, location)
        return Verdict(report, [(location, "voxlint failed on it")], False)


def _verdict_on(pipeline: SourcePipeline, options: CheckOptions) -> Verdict:
    first = _Try(pipeline, options, Assumptions(second=False))
    findings = first.findings
    if first.is_assumed and findings:
        again = {_gist(finding) for finding in _Try(pipeline, options, Assumptions(second=True)).findings}
        findings = [finding for finding in findings if _gist(finding) in again]
    return first.verdict(findings)


def _gist(finding: Finding) -> Hashable:
    return finding.code, finding.severity, finding.step, finding.message, finding.details


class _Try:
    """One check of a pipeline, with one set of made-up values."""

    def __init__(self, pipeline: SourcePipeline, options: CheckOptions, assumptions: Assumptions) -> None:
        self._pipeline, self._options, self._builder = pipeline, options, SourceBuilder(assumptions, pipeline.pin)
        self._transform = self._builder.step(pipeline.recipe)
        self._steps = planned_steps(self._transform)
        self._places = [self._builder.place_of(step.original) or pipeline.place for step in self._steps]
        self._loads = any(step.loads for step in self._steps)
        self._unchecked = list(self._builder.unchecked)
        faults = [self._at_step(*fault) for fault in self._builder.faults]
        self._is_batched = self._knows_batch_size = False
        checked = self._checked(self._transform, pipeline, self._batching())
        self._report = checked.report
        own = [self._at_any_rank(each) for each in self._report.findings if self._holds(each)]
        if not options.data:
            own = [each for each in own if each.code != "misaligned" or not precedes_its_key(each, self._steps)]
            own = [replace(each, severity="note") if may_be_class(each, self._steps) else each for each in own]
        found = [*own, *self._past_gaps(), *self._compared()]
        self.findings = [*faults, *(as_meant(finding, self._steps, pipeline.purpose) for finding in found)]
        self.findings += missing_keys(pipeline.reads, self._report) if self._loads else ()
        if pipeline.flow and self._is_batched:
            self._follow(pipeline.flow, checked)
        self.is_assumed = bool(self._builder.assumed)

    def _checked(self, transform: object, pipeline: SourcePipeline, batching: Batching) -> CheckedLoader:
        options, voxels = self._options, self._options.voxels and self._loads
        keys, labels = self._among(options.keys) or None, self._among(options.labels)
        samples = self._samples(transform, pipeline)
        inspection = PipelineInspection(transform, keys, samples, batching, labels=labels, voxels=voxels)
        report = report_on(inspection, Ignored(options.ignore), options.timeout)
        return CheckedLoader(report, Loading(report.cases, batching, getattr(inspection, "run", None), voxels=voxels))

    def _follow(self, flow: Flow, checked: CheckedLoader) -> None:
        """Add the rows and findings of the parts that the batches go through."""
        is_training = flow.loss is not None and self._pipeline.purpose in ("training", None)
        split: Split = "training" if is_training or self._pipeline.purpose == "training" else "validation"
        if flow.inferer and flow.inferer.kind != "SimpleInferer" and split == "training":
            split = "validation"  # in which the network gets the inferer's windows, and not the whole image
            self._unchecked += ["the loss, since it follows a sliding window"] if flow.loss else []
        builder, known = PartsBuilder(self._builder), len(self._builder.faults)
        parts = builder.parts(flow, split)
        self.findings += [self._at_step(*fault) for fault in self._builder.faults[known:]]
        self._unchecked += builder.unchecked
        if parts.network is None or flow.image not in checked.loading.entries:
            return
        runner = builder.runner(flow, parts.network)
        if flow.label and flow.label not in checked.loading.entries:  # such as a class, which the data list gives
            self._unchecked.append(f"what follows the network, since only the data shows what '{flow.label}' holds")
            flow, parts = replace(flow, label=None), Parts(parts.network, inferer=parts.inferer)
        follower = Follower(Entries(flow.image, flow.label), runner)
        training = self._pipeline.training
        if (
            split == "validation"
            and flow.label
            and training
            and training.flow
            and training.flow.network is flow.network
        ):
            trained = self._checked(self._builder.step(training.recipe), training, Batching(2))  # what its loss teaches
            follower.follow(trained, "training", PartsBuilder(self._builder).parts(training.flow, "training"))
        if not self._knows_batch_size:  # a batch of one fails in ways of its own
            checked = checked._replace(
                loading=replace(checked.loading, batching=replace(checked.loading.batching, batch_size=2))
            )
        self._report = follower.follow(checked, split, parts)
        self._places += [builder.place_of(part) or self._pipeline.place for part in parts.places(split).values()]
        feed = checked.loading.feed(flow.image, flow.label)
        is_half = feed is not None and any(form.image_dtype.endswith("float16") for form in feed.forms)
        is_cast = flow.is_cast or is_half  # autocast sees to the latter
        for finding in self._report.findings:
            is_later = finding.step >= len(self._steps) if finding.step else finding.code == "internal-error"
            if is_later and finding not in self.findings and not (is_cast and finding.variant == "dtype"):
                self.findings.append(as_guessed(finding, feed))

    def _among(self, keys: Sequence[Hashable] | None) -> list[Hashable] | None:
        return None if keys is None else [key for key in keys if key in named_keys(self._transform)]

    def _samples(self, transform: object, pipeline: SourcePipeline) -> Sequence[Mapping[str, object]] | None:
        data, named = self._options.data, named_keys(transform)
        return data.cases(named, pipeline.purpose or "training") if data and self._loads and named else None

    def _batching(self) -> Batching:
        loader, given = self._pipeline.loader, self._options.batch_size
        try:
            if not self._loads:
                raise Unbuildable("its input is not read from files")
            if loader is None and given is None:
                raise Unbuildable("no loader is seen to take its output (--batch-size gives one)")
            collate = loader and self._builder.value(loader.collate_fn)
            self._is_batched = (collate is None or callable(collate)) and (not loader or loader.batch_size is not None)
            size = given or (loader and self._builder.value(loader.batch_size))
            self._knows_batch_size = True
            if not (isinstance(size, int) and size > 0 and (collate is None or callable(collate))):
                raise Unbuildable("its loader makes no ordinary batches")
            return Batching(size, collate, loader.workers if loader and isinstance(loader.workers, int) else None)
        except Unbuildable as error:
            self._unchecked.append(f"batching, as {error}")
            return Batching(1, collate if self._is_batched else None)

    def _at_step(self, finding: Finding, place: Place) -> Finding:
        step = self._places.index(place) if place in self._places else None
        keys = self._steps[step].keys if step is not None else ()
        raises = None if "Cannot locate" in (finding.raises or "") else finding.raises  # that is a config's error
        return replace(finding, step=step, keys=keys, raises=raises, location=place.location if step is None else "")

    def _holds(self, finding: Finding) -> bool:
        """Whether a finding stands. If no file is loaded the input is a guess, which a key's first step may reject."""
        if finding.raises_at == "collate" and not self._is_batched:
            return False
        earlier = {key for step in self._steps[: finding.step] for key in step.keys}
        rejects_input = finding.code == "step-raises" and (not finding.step or not earlier >= set(finding.keys))
        return self._loads or not (finding.code in OF_THE_INPUT or rejects_input)

    def _at_any_rank(self, finding: Finding) -> Finding:
        """A note that guesses at the number of the files' axes, as an error if its key fails with any number."""
        if (finding.code, finding.severity) != ("wrong-rank", "note") or not self._loads or self._builder.assumed:
            return finding
        keys = list(placeholder_sample([self._transform], None))
        for rank in RANKS:
            sample = dict.fromkeys(keys, Spec((None,) * (1 + rank), spacing=(1.0,) * min(rank, 3)))
            report = run_check(
                self._transform, None, sample, Batching(1), no_sample=True, timeout=self._options.timeout
            )
            if not any(each.raises and set(each.keys) & set(finding.keys) for each in report.findings):
                return finding
        sure = finding.reworded(lambda text: text._replace(message=text.message.removeprefix(GUESSED)))
        return replace(sure, severity="error")

    def _past_gaps(self) -> list[Finding]:
        """The interpolated labels after a step that was not analysed, though nothing else is known of a key there."""
        gaps = [step for step, shown in zip(self._steps, self._report.steps) if shown.basis == "unknown"]
        keys = named_keys(self._transform)
        later = self._steps[gaps[0].index + 1 :] if gaps else []
        if not any(map(self._may_blend_label, later)) or getattr(self._transform, "overrides", None):
            return []
        steps = [Identityd(keys) if any(step is gap for gap in gaps) else step.original for step in self._steps]
        if not self._loads and gaps[0].index == 0:  # the project's own loader
            has_channel_step = any(isinstance(step, EnsureChannelFirstd) for step in steps)
            steps[0] = LoadImaged(keys, ensure_channel_first=not has_channel_step)
        labels, timeout = self._among(self._options.labels), self._options.timeout
        known = {(finding.code, finding.step) for finding in self._report.findings}
        return [
            finding
            for finding in run_check(Compose(steps), None, None, Batching(1), labels=labels, timeout=timeout).findings
            if finding.code == "interpolated-label" and (finding.code, finding.step) not in known
        ]

    def _may_blend_label(self, step: PlanStep) -> bool:
        modes = zip(step.keys, ensure_tuple(getattr(step.original, "mode", ())))
        roles = (self._report.roles.get(key) for key, mode in modes if not str(mode).startswith("nearest"))
        return any(role and role.name == "label" for role in roles)

    def _compared(self) -> list[Finding]:
        training = self._pipeline.training
        if training is None or not (self._loads and named_keys(self._transform)):
            return []
        transform = self._builder.step(training.recipe)
        if not (named_keys(transform) and any(step.loads for step in planned_steps(transform))):
            return []
        sample = next(iter(self._samples(transform, training) or ()), None)
        name = f"{training.name} at {training.place.location.rpartition('/')[2]}"
        labels = self._among(self._options.labels)
        found = differences(transform, self._transform, self._report, name, sample=sample, labels=labels)
        both = [*planned_steps(transform), *self._steps]
        found = [finding for finding in found if not needs_unbuilt(finding, both)]
        return [finding for finding in found if sample or not needs_geometry(finding, self._steps)]

    def verdict(self, findings: Sequence[Finding]) -> Verdict:
        pipeline, report = self._pipeline, self._report
        kept = [finding for finding in findings if not self._is_ignored(finding)]
        assumed = [
            f"the values of {listed(names)} in step {step.index}, {step.name}, for which made-up ones stand"
            for step in self._steps
            if (names := self._builder.assumed.get(id(step.original)))
        ]
        obstacles = [
            (place.location, f"{step.name}: {step.original.voxlint_unknown}")
            for step, place in zip(self._steps, self._places)
            if isinstance(step.original, UnbuiltStep)
        ]
        singles = {step.index: self._builder.singles.get(id(step.original), ()) for step in self._steps}
        report = replace(
            report,
            title=f"{pipeline.place.location} {pipeline.name}".strip(),
            location=pipeline.place.location,
            findings=gravest_first(kept),
            steps=[
                replace(step, location=place.location, singles=singles.get(step.index, ()))
                for step, place in zip(report.steps, self._places)
            ],
            subject=Subject(None, (), Batching(report.subject.batching.batch_size)),
            unchecked=(*report.unchecked, *self._unchecked, *assumed),
            ignored=report.ignored + len(findings) - len(kept),
        )
        traced = not self._steps or any(step.basis != "unknown" for step in report.steps)
        return Verdict(report, obstacles, traced)

    def _is_ignored(self, finding: Finding) -> bool:
        places = [self._pipeline.place]
        places += [place for _, place in self._builder.faults if place.location == finding.location]
        if finding.step is not None:
            places.append(self._places[finding.step])
        return Ignored(self._options.ignore).covers(finding) or any(place.hides(finding) for place in places)
