"""The pipelines that one path through a program has made, each with its loader and what it is for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from voxlint.data.datalist import Purpose, purpose_of
from voxlint.data.pins import Pin
from voxlint.source.files import Place, SourceFile, Written
from voxlint.source.reading.batches import drawn_from, is_decollated, is_loader
from voxlint.source.reading.evaluator import Evaluator
from voxlint.source.reading.flows import Flow, flow_of
from voxlint.source.reading.recipes import Recipes, fingerprint
from voxlint.source.reading.step_lists import loose_lists
from voxlint.source.reading.terms import Bindings, Bound, Call, Imported, Instance, Term, Unknown

_CONTAINERS = ("Compose", "OneOf", "SomeOf", "RandomOrder")
# Data sets that give a loader their transform's output as it is, and those that only pass on other data sets' items.
_DATASETS = (
    *("Dataset", "CacheDataset", "PersistentDataset", "SmartCacheDataset", "LMDBDataset", "CacheNTransDataset"),
    *("GDSDataset", "DecathlonDataset", "MedNISTDataset", "TciaDataset", "CSVDataset", "IterableDataset"),
)
_VIEWS = ("Subset", "ConcatDataset", "ChainDataset", "ShuffleBuffer", "random_split", "getitem")


class LoaderRecipe(NamedTuple):
    batch_size: Term
    collate_fn: Term  # None is MONAI's
    workers: Term


class KeyRead(NamedTuple):
    """A key that the code reads from a pipeline's output."""

    key: str
    place: Place


@dataclass(frozen=True, eq=False)
class SourcePipeline:
    """A pipeline as it was read from source, with all that is needed to build and check it."""

    recipe: Call
    place: Place
    name: str
    sites: frozenset[str]  # the calls of Compose that it is made of
    purpose: Purpose | None = None
    loader: LoaderRecipe | None = None
    training: SourcePipeline | None = None  # what it is to be compared with
    pin: Pin | None = None  # the MONAI that its project asks for
    is_list: bool = False  # no Compose of the project's holds its steps
    flow: Flow | None = None  # of its loader's batches
    reads: tuple[KeyRead, ...] = ()


def site_name(node: Written, file: SourceFile) -> str:
    return f"{file.path}:{node.lineno}:{node.col_offset}"


def pipelines_of(evaluator: Evaluator) -> list[SourcePipeline]:
    recipes, found = Recipes(evaluator), []
    composed = set(calls_in([call for call, _, _ in evaluator.pipelines]))
    evaluator.pipelines += loose_lists(evaluator, composed)
    made = {call: (node, scope) for call, node, scope in evaluator.pipelines}
    loaders: dict[Call, list[tuple[Call, list[str]]]] = {}
    for loader in list(evaluator.loaders):
        for call, names in _fed(evaluator, loader.argument(0, "dataset"), loader.names, 0):
            loaders.setdefault(call, []).append((loader, names))
    reads = _reads(evaluator)
    parts = {call: set(calls_in(call)) & made.keys() for call in made}
    nested = {part for call in made for part in parts[call] - {call}}
    for call, (_, scope) in made.items():
        if call.place is None or (call in nested and call not in loaders):
            continue
        sites = frozenset(site_name(made[part][0], made[part][1].file) for part in parts[call])
        name = next(iter(call.names), scope.function.name if scope.function else "")
        bare = SourcePipeline(recipes.of(call), call.place, name, sites, is_list=call not in composed)
        bare = replace(bare, reads=tuple(dict.fromkeys(reads.get(call, ()))))
        for loader, names in loaders.get(call, ()):
            batching = LoaderRecipe(*recipes.of(_batching(loader)))
            flow = flow_of(loader, evaluator.on_batches)
            flow = flow and Flow(**{name: recipes.of(part) for name, part in vars(flow).items()})
            found.append(replace(bare, purpose=_purpose(call, names, scope), loader=batching, flow=flow))
        if call not in loaders:
            found.append(replace(bare, purpose=_purpose(call, [], scope)))
    steps = {each: set(map(fingerprint, list(calls_in(each.recipe))[1:])) for each in found}
    return [replace(each, training=_training(each, found, steps)) for each in found]


def calls_in(term: Term) -> Iterator[Call]:
    """The calls that make a pipeline's containers and steps."""
    term = term.base if isinstance(term, Instance) else term
    if isinstance(term, list | tuple):
        for each in term:
            yield from calls_in(each)
    elif isinstance(term, Call):
        yield term
        if term.kind in _CONTAINERS:
            yield from calls_in(term.argument(0, "transforms"))


def _fed(evaluator: Evaluator, dataset: Term, names: list[str], depth: int) -> Iterator[tuple[Call, list[str]]]:
    """The pipelines whose output reaches a loader unchanged, with the names of the variables on the way."""
    if depth > 6:
        return
    if isinstance(dataset, list | tuple):
        for each in dataset:
            yield from _fed(evaluator, each, names, depth + 1)
    elif isinstance(dataset, Instance) and dataset.call:
        names = names + dataset.call.names
        getter = evaluator.attribute(dataset, "__getitem__")
        if isinstance(getter, Bound):
            item = evaluator.enter(getter.function, [dataset, Unknown("index")], {})
            if isinstance(item, Call) and isinstance(item.callee, Call) and not item.edited:
                yield item.callee, names
        elif not isinstance(evaluator.attribute(dataset, "_transform"), Bound):
            yield from _fed(evaluator, dataset.base, names, depth + 1)
    elif isinstance(dataset, Call) and dataset.kind in _VIEWS:
        inner = [*dataset.args, *dataset.kwargs.values()][:1]
        yield from _fed(evaluator, inner, names + dataset.names, depth + 1)
    elif isinstance(dataset, Call) and dataset.kind in _DATASETS:
        given = [dataset.kwargs.get("transform"), *dataset.args[1:]]
        for transform in (each.base if isinstance(each, Instance) else each for each in given):
            if isinstance(transform, Call) and transform.kind == "Compose":
                yield transform, names + dataset.names
                return


def _reads(evaluator: Evaluator) -> dict[Call, list[KeyRead]]:
    """The keys that are read from each pipeline's output: from a batch, an item of a data set, or its own result."""
    found: dict[Call, list[KeyRead]] = {}
    for owner, key, node, file in list(evaluator.reads):
        container = drawn_from(owner) or (owner.args[0] if owner.kind == "getitem" else None)
        if is_decollated(container) and not container.args[0].items.keys() & {key}:  # type: ignore[union-attr]
            container = drawn_from(container.args[0])  # type: ignore[union-attr]
        if isinstance(container, Call) and is_loader(container):
            is_plain_collate = isinstance(container.kwargs.get("collate_fn"), Imported | None)
            container = container.argument(0, "dataset") if is_plain_collate else None
        pipelines = [call for call, _ in _fed(evaluator, container, [], 0)] if container else [owner.callee]
        if len(pipelines) == 1 and isinstance(pipelines[0], Call):
            found.setdefault(pipelines[0], []).append(KeyRead(key, file.place(node)))
    return found


def _batching(loader: Call) -> list[Term]:
    from_torch = loader.callee.name.startswith("torch.")
    size = loader.argument(1 if from_torch else len(loader.args), "batch_size", 1)
    collate = loader.kwargs.get("collate_fn") or (Imported("torch.utils.data.default_collate") if from_torch else None)
    sampled = loader.kwargs.get("batch_sampler") is not None
    return [Unknown("batch_sampler") if sampled else size, collate, loader.kwargs.get("num_workers", 0)]


def _purpose(call: Call, names: list[str], scope: Bindings) -> Purpose | None:
    """What a pipeline is for, by the names around it. Its own name says most, unless it serves both purposes."""
    functions = [each.function.name for each in scope.chain() if each.function]
    for group in (call.names, names, [name for name in functions if "transform" in name.lower()]):
        if said := set(filter(None, map(purpose_of, group))):
            return None if "training" in said and len(said) > 1 else max(said)
    return None


def _training(
    pipeline: SourcePipeline, found: list[SourcePipeline], steps: Mapping[SourcePipeline, set[str]]
) -> SourcePipeline | None:
    """The training pipeline to compare with: that of the same file with most steps in common.

    Of several, it is the last one before this pipeline, or else the first one after.
    """
    if pipeline.purpose not in ("validation", "inference"):
        return None
    position, file = found.index(pipeline), pipeline.place.location.rpartition(":")[0]
    candidates = (each for each in (*reversed(found[:position]), *found[position:]) if "post" not in each.name)
    trainers = [each for each in candidates if each.purpose == "training" and each.place.location.startswith(file)]
    return max(trainers, key=lambda each: len(steps[pipeline] & steps[each]), default=None)
