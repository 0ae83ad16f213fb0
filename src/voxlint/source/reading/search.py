"""Finds every pipeline of a project, by following as many paths through its programs as that takes."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from voxlint.checks import syntax_error
from voxlint.data.pins import pin_in
from voxlint.model.finding import Finding
from voxlint.source.files import Place, SourceFile, source_paths
from voxlint.source.reading.batches import one_of
from voxlint.source.reading.code_path import CodePath
from voxlint.source.reading.evaluator import MOST_STEPS, Evaluator
from voxlint.source.reading.expressions import OutOfSteps
from voxlint.source.reading.missing_names import finding_on, missing_names
from voxlint.source.reading.partners import with_partners
from voxlint.source.reading.pipelines import SourcePipeline, calls_in, pipelines_of, site_name
from voxlint.source.reading.project import Project
from voxlint.source.reading.recipes import fingerprint
from voxlint.source.reading.sites import Site
from voxlint.source.reading.terms import Bound, Call, Class, Function, Unknown
from voxlint.source.reading.traffic import is_lightning
from voxlint.source.reading.unused import unused_pipelines

MOST_VARIANTS = 8  # of one Compose, beyond those that reach a new step
_FIRST_HOOKS = ("prepare_data", "setup")  # Lightning calls these before it asks for a loader
_LIGHTNING_STEPS = {"train_dataloader": "training_step", "val_dataloader": "validation_step"}


@dataclass
class SourceReading:
    """All that was found by reading a project."""

    files: int
    pipelines: list[SourcePipeline] = field(default_factory=list)
    sites: dict[str, str] = field(default_factory=dict)  # the location of each call of MONAI's Compose
    faults: list[str] = field(default_factory=list)  # files and cells that cannot be read
    unparsed: list[Finding] = field(default_factory=list)  # the same, where they import MONAI
    missing: list[Finding] = field(default_factory=list)  # the names that the installed MONAI lacks
    unused: set[str] = field(default_factory=set)  # the locations of the pipelines that no checked file uses
    has_unread_files: bool = False

    def add_faults_of(self, file: SourceFile) -> None:
        self.faults += file.faults
        self.has_unread_files |= bool(file.faults and not file.text)
        _ = file.tree  # parsing fills ``unparsed``
        for location, cause in file.unparsed:
            if file.imports_monai:
                self.unparsed.append(syntax_error.finding(location, cause))
            else:
                self.faults.append(f"{location} does not parse: {cause}")


def read_sources(targets: Sequence[Path]) -> SourceReading:
    tops = [target if target.is_dir() else target.parent for target in targets]
    project = Project(source_paths(targets), [Path.cwd(), *tops] if any(map(_is_here, tops)) else tops)
    search = _Search(project)
    # Programs first, since they give their modules' functions the real arguments.
    for file in project.users:
        search.follow(file, None)
    for file, sites in project.sites.items():
        for site in sorted(sites, key=lambda site: not site.composes):
            if site.node not in search.reached:
                callers = (search.callers[node] for node in reversed(site.within) if node in search.callers)
                search.follow(next(callers, file), site)
        for site in sites:
            if site.composes and site.node not in search.reached:
                search.reading.sites[site_name(site.node, file)] = file.location(site.node.lineno)
    for file in project.files:
        search.reading.add_faults_of(file)
    _drop_composed_lists(search.reading)
    search.reading.pipelines = with_partners(_in_use(search.reading.pipelines))
    search.find_missing_names()
    search.reading.unused.update(unused_pipelines(project))
    return search.reading


def _drop_composed_lists(reading: SourceReading) -> None:
    """Forget the lists whose steps meet a ``Compose`` on another path."""
    composed = {call.place for each in reading.pipelines if not each.is_list for call in calls_in(each.recipe)} - {None}
    for pipeline in [each for each in reading.pipelines if each.is_list]:
        if any(call.place in composed for call in calls_in(pipeline.recipe)):
            reading.pipelines.remove(pipeline)
        else:
            reading.sites.update(dict.fromkeys(pipeline.sites, pipeline.place.location))


def _in_use(pipelines: list[SourcePipeline]) -> list[SourcePipeline]:
    """The pipelines without idle twins of those that feed a loader.

    A program that only tests may build the training pipeline too, from settings that it would fail on.
    """
    fed: dict[Place, list[SourcePipeline]] = {}
    for each in pipelines:
        if each.loader:
            fed.setdefault(each.place, []).append(each)

    def is_idle(pipeline: SourcePipeline) -> bool:
        used = {call.place for other in fed.get(pipeline.place, ()) for call in calls_in(other.recipe)}
        return not pipeline.loader and all(call.place in used for call in calls_in(pipeline.recipe))

    def as_trained(pipeline: SourcePipeline) -> SourcePipeline:
        if pipeline.training is None or not is_idle(pipeline.training):
            return pipeline
        steps = set(map(fingerprint, calls_in(pipeline.training.recipe)))
        others = fed[pipeline.training.place]
        nearest = max(others, key=lambda other: len(steps & set(map(fingerprint, calls_in(other.recipe)))))
        return replace(pipeline, training=nearest)

    return [as_trained(each) for each in pipelines if not is_idle(each)]


def _is_here(folder: Path) -> bool:
    return folder.resolve().is_relative_to(Path.cwd().resolve())


class _Search:
    def __init__(self, project: Project) -> None:
        self.project, self.reading = project, SourceReading(len(project.files))
        self.reached: set[ast.AST] = set()
        self.callers: dict[ast.AST, SourceFile] = {}  # a program that enters each function
        self._seen: set[str] = set()
        self._variants: Counter[str] = Counter()
        self._pin_in = cache(pin_in)

    def follow(self, program: SourceFile, goal: Site | None) -> None:
        """Take a program's open conditions as true and then, if there were any, as false."""
        for lean in (True, False):
            evaluator = Evaluator(self.project, CodePath(lean, goal))
            evaluator.module(program, "__main__")
            if goal:
                evaluator.module(goal.file)
                for site in (goal, *(each for each in self.project.sites[goal.file] if each.node not in self.reached)):
                    _visit(evaluator, site.within)
                if goal.node not in evaluator.reached and goal.within:  # its callers all choose other ways
                    evaluator.reached.discard(goal.within[-1])
                    _visit(evaluator, goal.within)
            else:
                self.callers.update({node: program for node in evaluator.reached if node not in self.callers})
            _call_hooks(evaluator)
            self._keep(evaluator, goal is not None and lean, program)
            if not (evaluator.path.answers and evaluator.pipelines):
                break

    def _keep(self, evaluator: Evaluator, needed: bool, program: SourceFile) -> None:
        own = {site_name(node, s.file): call for call, node, s in evaluator.pipelines if s.file in self.project.files}
        self.reading.sites.update({name: call.place.location for name, call in own.items() if call.place})
        evaluator.steps_left = MOST_STEPS
        with suppress(OutOfSteps, RecursionError):
            for pipeline in pipelines_of(evaluator):
                training = pipeline.training and pipeline.training.recipe
                identity = fingerprint([pipeline.place, pipeline.recipe, pipeline.loader, training])
                identity += fingerprint([pipeline.flow and vars(pipeline.flow), pipeline.reads])
                location = pipeline.place.location
                has_room = self._variants[location] < MOST_VARIANTS * (4 if needed else 1)
                if identity not in self._seen and has_room and self._is_own(pipeline, evaluator):
                    self._seen.add(identity)
                    self._variants[location] += 1
                    pin = self._pin_in(tuple(self.project.folders(program)))
                    self.reading.pipelines.append(replace(pipeline, pin=pin))
        self.reached |= evaluator.reached

    def find_missing_names(self) -> None:
        calls = (call for pipeline in self.reading.pipelines for call in calls_in(pipeline.recipe) if call.place)
        steps: dict[str, set[str]] = {}  # by file
        for call in calls:
            name = getattr(call.callee, "name", "")
            steps.setdefault(call.place.location.rpartition(":")[0], set()).add(name)  # type: ignore[union-attr]
        for file in self.project.files:
            folders = tuple(self.project.folders(file))
            missing = missing_names(file)
            if missing and not any((folder / "monai" / "__init__.py").is_file() for folder in folders):  # its own copy
                found = (finding_on(each, file, self._pin_in(folders), steps.get(file.name, ())) for each in missing)
                self.reading.missing += filter(None, found)

    def _is_own(self, pipeline: SourcePipeline, evaluator: Evaluator) -> bool:
        """Whether some of it is written in the files that are checked."""
        made = ((node, scope.file) for _, node, scope in evaluator.pipelines if scope.file in self.project.files)
        return any(site_name(node, file) in pipeline.sites for node, file in made)


def _visit(evaluator: Evaluator, within: Sequence[ast.AST]) -> None:
    """Call the functions around a site that the program has not called, with their defaults."""
    evaluator.steps_left = MOST_STEPS
    for node in within:
        defined = evaluator.defined.get(node)
        with suppress(OutOfSteps, RecursionError):
            if isinstance(defined, Class) and _instance(evaluator, defined) is None:
                evaluator.instantiate(defined, Call(defined, [], {}), given=False)
            elif isinstance(defined, Function) and node not in evaluator.reached:
                is_method = defined.owner and not defined.is_decorated("staticmethod")
                receiver = [_instance(evaluator, defined.owner)] if defined.owner and is_method else []
                evaluator.enter(defined, receiver, {}, given=False)


def _instance(evaluator: Evaluator, kind: Class) -> object:
    return next((instance for each, instance in evaluator.instances.items() if kind in each.lineage()), None)


def _call_hooks(evaluator: Evaluator) -> None:
    """Call the methods that a framework would call on the objects that it is given."""
    for kind in list(evaluator.instances):
        members = (member for each in kind.lineage() if isinstance(each, Class) for member in each.scope.names.values())
        methods = {each.name: each for each in reversed(list(members)) if isinstance(each, Function) and each.owner}
        for name in (*_FIRST_HOOKS, *(name for name in methods if name.endswith("_dataloader"))):
            if name in methods:
                _visit(evaluator, [methods[name].node])
    _call_steps(evaluator)


def _call_steps(evaluator: Evaluator) -> None:
    """Hand a Lightning module a batch of its own loaders, or of the one data module's."""
    instances = list(evaluator.instances.values())
    modules = [each for each in instances if is_lightning(each)]
    for module in modules:
        for hook, step in _LIGHTNING_STEPS.items():
            givers = [each for each in instances if isinstance(evaluator.attribute(each, hook), Bound)]
            if module in givers:
                givers = [module]
            elif len(modules) > 1:
                continue
            method = evaluator.attribute(module, step)
            evaluator.steps_left = MOST_STEPS
            with suppress(OutOfSteps, RecursionError):
                if len(givers) == 1 and isinstance(method, Bound):
                    getter = evaluator.attribute(givers[0], hook)
                    if batch := one_of(evaluator.enter(getter.function, [givers[0]], {})):
                        evaluator.enter(method.function, [module, batch, Unknown("batch_idx")], {})
