"""Checks each pipeline of a bundle once, and compares evaluation with training."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher, get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import default_collate

from voxlint.analysis.run import Run
from voxlint.analysis.subjects import Comparison
from voxlint.api.arguments import require_known, require_timeout
from voxlint.api.comparison import differences
from voxlint.api.inspection import packed
from voxlint.api.pipeline import report_on
from voxlint.api.pipeline_inspection import PipelineInspection
from voxlint.api.training_report import CheckedLoader, Entries, Follower
from voxlint.checks import load_checks
from voxlint.checks.catalog import Ignored
from voxlint.data.bundle.builder import ComponentBuilder
from voxlint.data.bundle.config import SEPARATOR, Config, Layer, class_name, within, written
from voxlint.data.bundle.engines import Engine, engine_of
from voxlint.data.bundle.files import Bundle, merged, open_bundle, split_target
from voxlint.data.bundle.pipelines import Pipeline, at_section, find_pipelines, loads_files
from voxlint.data.construction import OF_THE_INPUT, Unbuildable, UnbuiltStep, named_keys
from voxlint.data.datalist import DataList
from voxlint.engine.plan import StepTracing, flatten
from voxlint.engine.wrappers import ARRAY_KEY
from voxlint.model.finding import Finding, Gap, PipelineWarning, Unchecked, Why, gravest_first
from voxlint.model.layout import Batching
from voxlint.model.privacy import private
from voxlint.model.wording import quoted
from voxlint.report.report import Report
from voxlint.runtime.drafts import with_drafts
from voxlint.runtime.importing import importable
from voxlint.runtime.incidents import DEFAULT_TIMEOUT
from voxlint.runtime.pool import isolated
from voxlint.trace.dataset_pipeline import takes_arrays
from voxlint.training.loading import Loading
from voxlint.training.parts import Followed

_FILE_LISTS = ("Dataset", "CacheDataset", "PersistentDataset", "SmartCacheDataset", "LMDBDataset", "CacheNTransDataset")


@dataclass(frozen=True)
class Built:
    """One of a config's pipelines, with the transform and the batching that were built for it."""

    pipeline: Pipeline
    builder: ComponentBuilder
    transform: Any
    batching: Batching
    unchecked: tuple[str, ...] = ()
    loads: bool = False  # it starts from files, so a data list applies to it
    traced: bool = True

    @property
    def identity(self) -> tuple[Any, ...]:
        config, loader = self.pipeline.config, self.pipeline.loader
        collate = config.fingerprint(f"{loader}{SEPARATOR}collate_fn")
        training = self.pipeline.purpose == "training"
        return config.fingerprint(self.pipeline.id), self.batching.batch_size > 1, collate, training, self.form

    @property
    def takes_arrays(self) -> bool:
        return bool(takes_arrays(self.transform))

    @property
    def form(self) -> tuple[bool, bool]:
        """What two pipelines must agree in to be compared."""
        return self.takes_arrays, self.pipeline.of_labels

    def samples(self, data: DataList | None) -> list[object] | None:
        if not data or not self.loads:
            return None
        if not self.takes_arrays:
            return list(data.cases(named_keys(self.transform), self.pipeline.purpose))
        key = "label" if self.pipeline.of_labels else "image"
        return [case[key] for case in data.cases([key], self.pipeline.purpose) if key in case] or None

    def known(self, keys: Sequence[Hashable] | None) -> list[Hashable] | None:
        return None if keys is None else [key for key in keys if key in named_keys(self.transform)]

    def labels(self, given: Sequence[Hashable] | None) -> list[Hashable] | None:
        return [ARRAY_KEY] if self.pipeline.of_labels else self.known(given)


def check_bundle(
    target: str | Path | Mapping[str, Any],
    data: DataList | None = None,
    *,
    keys: Sequence[Hashable] | None = None,
    batch_size: int | None = None,
    labels: Sequence[Hashable] | None = None,
    ignore: Iterable[str] = (),
    voxels: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> list[Report]:
    """One report for each distinct pipeline in a bundle's folder, config file, ``config::section`` or config content.

    ``batch_size`` overrides the loaders'. Raises ``ValueError`` where there is nothing to check.
    """
    require_timeout(timeout)
    load_checks(Run, Comparison, Followed)
    job = partial(_reports, target, data, keys, batch_size, labels, tuple(ignore), voxels, timeout)
    return isolated(with_drafts(job), timeout)


def _reports(
    target: str | Path | Mapping[str, Any],
    data: DataList | None,
    keys: Sequence[Hashable] | None,
    batch_size: int | None,
    labels: Sequence[Hashable] | None,
    ignore: Sequence[str],
    voxels: bool,
    timeout: float,
) -> list[Report]:
    if isinstance(target, Mapping):
        name, section, bundle = "the config", "", Bundle(Path.cwd(), [[Layer("", target)]], (), {})
    else:
        name, section = split_target(str(target))
        bundle = open_bundle(name)
    data = data and replace(data, root=data.root.absolute())
    with importable(bundle.root, enter=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", PipelineWarning)
        configs, unreadable = _configs(bundle)
        everything = [built for config in configs for built in _build_all(config, section, batch_size)]
        chosen = [built for built in everything if not section or built.pipeline.is_in(section)]
        known = {key: None for built in chosen for key in named_keys(built.transform)}
        for option, given in (("keys", keys), ("labels", labels)):
            require_known(option, given or (), list(known))
        checker = _Checker(everything, data, keys, labels, Ignored(ignore), voxels, timeout)
        reports: list[Report] = []
        for built in sorted(chosen, key=lambda built: (not built.traced, built.pipeline.purpose != "training")):
            report = checker.report(built, always=bool(section) and not reports)
            if report is not None:
                reports.append(packed(report))
    if not reports:
        raise ValueError(unreadable[0] if unreadable else _nothing_found(name, section, configs))
    reports[0] = replace(
        reports[0],
        unchecked=(*reports[0].unchecked, *(Gap(private(why, "a config that cannot be read")) for why in unreadable)),
    )
    return reports


@dataclass
class _Checker:
    """Checks each pipeline once, and again only for the other parts that follow it in another config."""

    everything: Sequence[Built]
    data: DataList | None
    keys: Sequence[Hashable] | None
    labels: Sequence[Hashable] | None
    ignored: Ignored
    voxels: bool
    timeout: float
    seen: set[Hashable] = field(default_factory=set)  # pipelines, engines and defects
    followers: dict[str, Follower] = field(default_factory=dict)  # by network

    def report(self, built: Built, always: bool) -> Report | None:
        is_fed = built.traced and not built.pipeline.of_labels
        engine = engine_of(built.pipeline) if is_fed else Engine(built.pipeline.config)
        is_new = built.identity not in self.seen
        if not is_new and (not engine.ids or (built.identity, engine.identity) in self.seen):
            return None
        defects = _defects(built, built.pipeline.id)
        if not (built.traced or always or self._unseen(built, defects)):
            return None
        self.seen |= {built.identity, (built.identity, engine.identity)}
        self._unseen(built, defects)
        checked = self._checked(built)
        found = _compared(built, checked.report, self.everything, self.data, self.labels)
        if engine.has_own_ways or (built.pipeline.purpose == "inference" and "metric" not in engine.ids):
            found = [_where_labels_are_unused(finding, checked.report) for finding in found]
        if built.pipeline.is_reworked:  # the draws may make the task, as they make the pairs of a registration
            found = [replace(f, severity="note") if f.code == "random-evaluation" else f for f in found]
        report = _located(checked.report, built, defects, found)
        own = report if is_new else replace(report, findings=[], ignored=0)
        report = self._followed(checked._replace(report=own), built, engine)
        return report if is_new or report.findings or report.ignored else None

    def _unseen(self, built: Built, defects: Sequence[tuple[str, Finding]]) -> list[tuple[str, Finding]]:
        places = {(finding.message, built.pipeline.config.location(at)): (at, finding) for at, finding in defects}
        unseen = [defect for place, defect in places.items() if place not in self.seen]
        self.seen.update(places)
        return unseen

    def _checked(self, built: Built) -> CheckedLoader:
        keys, labels = built.known(self.keys) or None, built.labels(self.labels)
        inspection = PipelineInspection(
            built.transform, keys, built.samples(self.data), built.batching, labels=labels, voxels=self.voxels
        )
        report = report_on(inspection, self.ignored, self.timeout)
        is_on_disk = "Persistent" in class_name(built.pipeline.config.nodes.get(built.pipeline.dataset))
        tracing = StepTracing("by class" if is_on_disk else "kept")
        loading = Loading(report.cases, built.batching, inspection.run, None, tracing, self.voxels, built.takes_arrays)
        return CheckedLoader(report, loading)

    def _followed(self, checked: CheckedLoader, built: Built, engine: Engine) -> Report:
        report, config = checked.report, engine.config
        if engine.ids and not built.loads:
            engine = Engine(config, unchecked=[Gap("the network", Why.UNSUPPORTED, "the data set makes the items")])
        parts = engine.build(built.builder)
        if parts.network is not None:
            follower = self.followers.setdefault(config.fingerprint(engine.ids["network"]), Follower(Entries()))
            report = follower.follow(checked, built.pipeline.split, parts)
        places = [*engine.places(parts, built.builder, built.pipeline.split), *[""] * len(report.steps)]
        known = len(checked.report.steps)
        rows = [replace(step, location=place) for step, place in zip(report.steps[known:], places)]
        defects = self._unseen(
            built, [found for config_id in engine.ids.values() for found in _defects(built, config_id)]
        )
        findings = [*report.findings, *(replace(finding, details=(_place(config, at),)) for at, finding in defects)]
        kept, hidden = self.ignored.sift(lambda: findings, report.cases)
        return replace(
            report,
            steps=[*report.steps[:known], *rows],
            findings=gravest_first(kept),
            ignored=report.ignored + hidden,
            unchecked=(*report.unchecked, *engine.unchecked),
        )


def _place(config: Config, config_id: str) -> str:
    return f"at {private(config.location(config_id), written(config_id))}"


def _configs(bundle: Bundle) -> tuple[list[Config], list[str]]:
    configs, unreadable = [], list(bundle.unreadable)
    for stack in bundle.chosen:
        try:
            configs.append(merged(bundle, stack))
        except ValueError as error:
            if stack is bundle.chosen[0]:
                raise
            unreadable.append(str(error))
    return configs, unreadable


def _build_all(config: Config, section: str, batch_size: int | None) -> list[Built]:
    pipelines = find_pipelines(config)
    if section and not any(pipeline.is_in(section) for pipeline in pipelines):
        chosen = at_section(config, section)
        pipelines += [replace(chosen, dataset=section)] if chosen else []
    builder = ComponentBuilder(config)
    return [built for pipeline in pipelines if (built := _build(pipeline, builder, batch_size))]


def _build(pipeline: Pipeline, builder: ComponentBuilder, batch_size: int | None) -> Built | None:
    nodes, name = pipeline.config.nodes, written(pipeline.id)
    try:
        transform = builder.build(pipeline.id)
    except Unbuildable as error:
        transform = UnbuiltStep(name, str(error))
    if transform is None or transform == []:
        return None
    if not pipeline.traced:
        why = "its input is made by a network or a data set, which a check does not run"
        return Built(pipeline, builder, UnbuiltStep(name, why), Batching(1), traced=False)
    names = [getattr(step, "voxlint_name", type(step).__name__) for step in flatten(transform)]
    items = class_name(nodes.get(pipeline.dataset))
    source = pipeline.config.needs(f"{pipeline.dataset}{SEPARATOR}data")
    lists_files = items in _FILE_LISTS and not any("Dataset" in class_name(nodes[needed]) for needed in source)
    loads = lists_files or any(map(loads_files, names))
    unchecked = ("whether the masks stay aligned with their images",) if pipeline.of_labels else ()
    try:
        if not loads and batch_size is None:
            raise Unbuildable("the keys, axes and sizes of the items are up to the data set")
        return Built(pipeline, builder, transform, _batching(pipeline, builder, batch_size), unchecked, loads)
    except Unbuildable as error:
        unbatched = Unchecked("batching", Why.OBSTACLE, error)
        return Built(pipeline, builder, transform, Batching(1), (*unchecked, unbatched), loads)


def _batching(pipeline: Pipeline, builder: ComponentBuilder, batch_size: int | None) -> Batching:
    loader = pipeline.config.nodes.get(pipeline.loader, {})

    def argument(name: str) -> Any:
        value = builder.build(f"{pipeline.loader}{SEPARATOR}{name}") if name in loader else None
        if isinstance(value, UnbuiltStep):
            raise Unbuildable(f"its {name} was not built")
        return value

    if batch_size is None:
        if not loader or loader.get("batch_sampler"):
            raise Unbuildable("no loader in the config gives its batch size (--batch-size does)")
        batch_size = argument("batch_size") or 1
        if not isinstance(batch_size, int) or batch_size < 1:
            raise Unbuildable(f"its batch size is {batch_size!r}, not a positive number")
    try:
        workers = int(argument("num_workers") or 0) if loader else None
    except (Unbuildable, TypeError, ValueError):
        workers = None
    default = default_collate if str(loader.get("_target_")).startswith("torch.") else None
    return Batching(batch_size, argument("collate_fn") or default, workers)


def _defects(built: Built, entry: str) -> list[tuple[str, Finding]]:
    needed = set(built.pipeline.config.needs(entry))
    return [(config_id, finding) for config_id, finding in built.builder.defects if config_id in needed]


def _compared(
    built: Built,
    own: Report,
    everything: Sequence[Built],
    data: DataList | None,
    labels: Sequence[Hashable] | None,
) -> Sequence[Finding]:
    """How a validation or inference pipeline differs from the training pipeline nearest to it."""
    alike = (other for other in everything if other.loads and other.form == built.form)
    trainers = [other for other in alike if other.pipeline.purpose == "training"]
    if built.pipeline.purpose == "training" or not built.loads or not trainers:
        return ()

    def nearness(other: Built) -> tuple[bool, bool, float]:
        layers, mine = other.pipeline.config.layers, built.pipeline.config.layers
        alike = SequenceMatcher(None, Path(layers[-1].name).stem, Path(mine[-1].name).stem).ratio()
        return layers is mine, Path(layers[-1].name).stem == "train", alike

    train = max(trainers, key=nearness)
    name, sample = _title(train.pipeline), next(iter(train.samples(data) or ()), None)
    return differences(train.transform, built.transform, own, name, sample=sample, labels=train.labels(labels))


def _where_labels_are_unused(finding: Finding, report: Report) -> Finding:
    """The finding, as a note if it is about classes. They may differ from training's where no metric reads them."""
    roles = {report.roles[key].name if key in report.roles else None for key in finding.keys}
    is_of_labels = finding.code == "preprocessing-mismatch" and roles == {"label"}
    return replace(finding, severity="note") if is_of_labels else finding


def _located(
    report: Report, built: Built, defects: Sequence[tuple[str, Finding]], compared: Sequence[Finding]
) -> Report:
    """``report`` with the config's own faults, the comparison's findings, and the config id of each step."""
    pipeline, config = built.pipeline, built.pipeline.config
    ids = [built.builder.id_of(step) or pipeline.id for step in flatten(built.transform)]
    findings = []
    for config_id, finding in defects:
        step = next((index for index, step_id in enumerate(ids) if config_id in config.needs(step_id)), None)
        exact = step is not None and ids[step] != pipeline.id and within(config_id, ids[step])
        findings.append(replace(finding, step=step, details=() if exact else (_place(config, config_id),)))
    faulty = {finding.step for finding in findings}
    findings += [
        finding for finding in report.findings if finding.severity != "note" or finding.step not in faulty - {None}
    ]
    if not built.loads:
        findings = [finding for finding in findings if finding.code not in OF_THE_INPUT]
    findings += compared
    return replace(
        report,
        title=_title(pipeline),
        findings=gravest_first(findings),
        steps=[replace(step, location=config.location(step_id)) for step, step_id in zip(report.steps, ids)],
        unchecked=(*report.unchecked, *built.unchecked, *filter(None, map(built.builder.unchecked.get, ids))),
    )


def _title(pipeline: Pipeline) -> str:
    return f"{Path(pipeline.config.layers[-1].name).name} {written(pipeline.id)}".strip()


def _nothing_found(name: str, section: str, configs: Sequence[Config]) -> str:
    if not section:
        return f"{name} holds no pipeline: no data set has a transform, and no Compose starts by loading files"
    if any(section in config.nodes for config in configs):
        known = list(dict.fromkeys(written(found.id) for config in configs for found in find_pipelines(config)))
        return f"'{written(section)}' in {name} holds no pipeline" + (f"; {quoted(known)} do" if known else "")
    near = get_close_matches(section, [config_id for config in configs for config_id in config.nodes], n=1)
    return f"{name} has no entry '{written(section)}'" + (f"; did you mean '{written(near[0])}'?" if near else "")
