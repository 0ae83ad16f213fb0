"""Finds the pipelines in a config, with the data sets and loaders that run them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from voxlint.data.bundle.config import SEPARATOR, Config, class_name, references, within
from voxlint.data.datalist import Purpose, purpose_of
from voxlint.training.faults import Split

_CONTAINERS = ("Compose", "OneOf", "SomeOf", "RandomOrder")


@dataclass(frozen=True)
class Pipeline:
    """A pipeline in a config, by its id and by those of its data set and its loader."""

    config: Config
    id: str
    dataset: str = ""
    loader: str = ""
    traced: bool = True  # False for post-processing, whose input only a network can show
    of_labels: bool = False  # it is the array pipeline of a data set's masks

    @property
    def purpose(self) -> Purpose:
        names = (self.loader, self.dataset, self.id, PurePath(self.config.layers[-1].name).stem)
        return next(filter(None, map(purpose_of, names)), "training")

    @property
    def split(self) -> Split:
        return "training" if self.purpose == "training" else "validation"

    @property
    def is_reworked(self) -> bool:
        """Whether its items reach a loader only through other code, such as one that pairs them."""
        loaders = (config_id for config_id, node in self.config.nodes.items() if _is_loader(node))
        return not self.loader and any(self.id in self.config.needs(loader) for loader in loaders)

    def is_in(self, section: str) -> bool:
        return any(within(config_id, section) for config_id in (self.id, self.dataset, self.loader) if config_id)


def loads_files(name: str) -> bool:
    """Whether a step's class name says that it opens files."""
    return name.startswith(("Load", "Read"))


def find_pipelines(config: Config) -> list[Pipeline]:
    nodes = config.nodes
    datasets = {
        config_id: config.follow(f"{config_id}{SEPARATOR}{argument}")
        for config_id, node in nodes.items()
        for argument in ("img_transform", "transform")
        if class_name(node) and node.get(argument) and _is_dataset(node)
    }
    found = [
        Pipeline(config, datasets[dataset], dataset, loader)
        for loader, node in nodes.items()
        if _is_loader(node)
        for dataset in _sources(config, f"{loader}{SEPARATOR}dataset", datasets, set())
    ]
    for dataset, transform in datasets.items():
        feeds_another = any(dataset in config.needs(f"{other}{SEPARATOR}data") for other in datasets)
        if all(pipeline.id != transform for pipeline in found):
            found.append(Pipeline(config, transform, dataset, traced=not feeds_another))
    for dataset, loader in dict.fromkeys((pipeline.dataset, pipeline.loader) for pipeline in found):
        if nodes[dataset].get("seg_transform"):
            masks = config.follow(f"{dataset}{SEPARATOR}seg_transform")
            found.append(Pipeline(config, masks, dataset, loader, of_labels=True))
    used = {needed for pipeline in found for needed in config.needs(pipeline.id)}
    loose = [config_id for config_id in nodes if config_id not in used and _is_pipeline(config, config_id)]
    parts = {needed for config_id in loose if _loads(config, config_id) for needed in config.needs(config_id)[1:]}
    for config_id in loose:
        if config_id not in parts and not any(within(config_id, other) for other in loose if other != config_id):
            found.append(Pipeline(config, config_id, traced=_loads(config, config_id)))
    return found


def at_section(config: Config, section: str) -> Pipeline | None:
    """The transform or list of transforms at an id that the user chose."""
    config_id = config.follow(section)
    steps = [config.nodes[needed] for needed in config.needs(config_id) if class_name(config.nodes[needed])]
    node = config.nodes.get(config_id)
    if not steps or (isinstance(node, dict) and class_name(node) not in _CONTAINERS and "keys" not in node):
        return None
    return Pipeline(config, config_id, traced="post" not in section)


def _is_loader(node: object) -> bool:
    name = class_name(node)
    if not isinstance(node, dict) or not name:
        return False
    return "dataset" in node and ("Loader" in name or "batch_size" in node)


def _is_dataset(node: dict[str, object]) -> bool:
    return class_name(node).lower().endswith("dataset") or "data" in node


def _sources(config: Config, config_id: str, datasets: dict[str, str], seen: set[str]) -> Iterator[str]:
    """The data sets whose items reach a loader as they are: through aliases, choices, subsets and concatenation."""
    node = config.nodes.get(config_id)
    if config_id in seen:
        return
    seen.add(config_id)
    if config_id in datasets:
        yield config_id
        return
    inner = []
    if isinstance(node, str) and "lambda" not in node and "zip(" not in node:
        inner = references(node)
    elif isinstance(node, list):
        inner = [f"{config_id}{SEPARATOR}{position}" for position in range(len(node))]
    elif class_name(node) in ("Subset", "ConcatDataset", "ChainDataset", "ShuffleBuffer"):
        inner = [f"{config_id}{SEPARATOR}{name}" for name in ("data", "dataset", "datasets")]
    for inner_id in inner:
        yield from _sources(config, inner_id, datasets, seen)


def _is_pipeline(config: Config, config_id: str) -> bool:
    node = config.nodes[config_id]
    if isinstance(node, str):
        return node.startswith("$") and "Compose(" in node and "lambda" not in node.partition("Compose(")[0]
    if isinstance(node, list):
        return bool(node) and class_name(node[0]).startswith("LoadImage")
    return class_name(node) in _CONTAINERS


def _loads(config: Config, config_id: str) -> bool:
    """Whether a pipeline starts by loading files. Post-processing only refers to one that does."""
    for needed in config.needs(config_id):
        name = class_name(config.nodes[needed])
        if name and name not in _CONTAINERS:
            return loads_files(name) and "post" not in config_id
    return "LoadImage" in str(config.nodes[config_id])
