"""Finds and builds what follows a bundle's loader: the network, loss, inferer, post-processing and metric."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from monai import metrics

from voxlint.data.bundle.builder import ComponentBuilder, Unbuildable, UnbuiltStep
from voxlint.data.bundle.config import SEPARATOR, Config, class_name
from voxlint.data.bundle.pipelines import Pipeline
from voxlint.model.finding import Gap, Why
from voxlint.training.devices import Redirect
from voxlint.training.faults import TITLES, Part, Split
from voxlint.training.network import unwrapped
from voxlint.training.parts import Parts

_LOADERS = ("train_data_loader", "val_data_loader")
_PLAIN_ENGINES = ("SupervisedTrainer", "SupervisedEvaluator")
_OWN_WAYS = ("prepare_batch", "iteration_update")
# The engines' argument for each part, and the ids that it has by custom where no engine names it.
_IDS: dict[Part, tuple[str, ...]] = {
    "network": ("network", "network_def"),
    "loss": ("loss_function", "loss"),
    "inferer": ("inferer",),
    "post_pred": ("postprocessing",),
    "metric": ("key_val_metric", "key_metric", "metric"),
}
_WANTED: dict[Split, tuple[Part, ...]] = {
    "training": ("network", "loss", "post_pred"),  # the last tells which channels are read
    "validation": ("network", "inferer", "post_pred", "metric"),
}
# The metric inside each of MONAI's handlers, which need ignite.
_METRICS = {
    "MeanDice": metrics.DiceMetric,
    "MeanIoUHandler": metrics.MeanIoU,
    "ROCAUC": metrics.ROCAUCMetric,
    "HausdorffDistance": metrics.HausdorffDistanceMetric,
    "SurfaceDistance": metrics.SurfaceDistanceMetric,
    "ConfusionMatrix": metrics.ConfusionMatrixMetric,
    "MeanSquaredError": metrics.MSEMetric,
    "MeanAbsoluteError": metrics.MAEMetric,
    "RootMeanSquaredError": metrics.RMSEMetric,
    "PeakSignalToNoiseRatio": metrics.PSNRMetric,
}
_OF_HANDLERS = ("_target_", "output_transform", "save_details")
_PLAIN_OUTPUT = re.compile(r"""from_engine\(\s*[\[(]\s*['"]pred['"]\s*,\s*['"]label['"]\s*[\])]\s*\)""")
_MOVED = re.compile(r"\$\s*@([\w:]+)\.(?:to|cuda)\([^()]*(?:\([^()]*\))?\)\s*")


@dataclass
class Engine:
    """The ids of the parts that follow one pipeline's loader."""

    config: Config
    ids: dict[Part, str] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)
    has_own_ways: bool = False  # of feeding the network and of scoring

    @property
    def identity(self) -> tuple[str, ...]:
        return tuple(map(self.config.fingerprint, self.ids.values()))

    def build(self, builder: ComponentBuilder) -> Parts:
        """Build the parts. One that cannot be built is left out, and so is all that it would feed."""
        built: dict[str, Any] = {}
        for part, config_id in self.ids.items():
            try:
                with Redirect("cpu"):
                    build = {"network": _network, "metric": _metric}.get(part, _part)
                    built[part] = build(builder, config_id)
            except Unbuildable as reason:
                rest = "" if part in ("loss", "metric") else " and what follows it"
                self.unchecked.append(Gap(f"the {TITLES[part]}{rest}", Why.OBSTACLE, reason))
                break
        return Parts(**built)

    def places(self, parts: Parts, builder: ComponentBuilder, split: Split) -> list[str]:
        """Where each row of the report is written."""
        held = parts.places(split).items()
        return [
            self.config.location((part == "post_pred" and builder.id_of(step)) or self.ids[part])
            for (part, _), step in held
        ]


def engine_of(pipeline: Pipeline) -> Engine:
    config, nodes = pipeline.config, pipeline.config.nodes
    engines = [config_id for config_id, node in nodes.items() if class_name(node) and any(map(node.get, _LOADERS))]
    sections = [pipeline.loader.rpartition(SEPARATOR)[0], ""]
    if engines:
        sections = [engine for engine in engines if pipeline.loader in _loaders_of(config, engine)][:1]
        node = nodes[sections[0]] if sections else {}
        if node and (class_name(node) not in _PLAIN_ENGINES or any(map(node.get, _OWN_WAYS))):
            gap = Gap("the network", Why.UNSUPPORTED, f"this {class_name(node)} feeds it in its own way")
            return Engine(config, unchecked=[gap], has_own_ways=True)
    if not pipeline.loader:
        return Engine(config)
    found: dict[Part, str] = {}
    for part in _WANTED[pipeline.split]:
        ids = (f"{section}{SEPARATOR}{name}".removeprefix(SEPARATOR) for section in sections for name in _IDS[part])
        if config_id := next((config_id for config_id in ids if nodes.get(config_id)), None):
            found[part] = _unmoved(config, config.follow(config_id))
    return Engine(config, found if "network" in found else {})


def _loaders_of(config: Config, engine: str) -> list[str]:
    return [config.follow(f"{engine}{SEPARATOR}{name}") for name in _LOADERS]


def _part(builder: ComponentBuilder, config_id: str, networks: bool = False) -> Any:
    part = builder.build(config_id, networks)
    if isinstance(part, UnbuiltStep):
        raise Unbuildable(part.voxlint_unknown)
    if part is not None and not callable(part) and not isinstance(part, list):
        raise Unbuildable("it cannot be called")
    return part


def _unmoved(config: Config, config_id: str) -> str:
    """The network's entry, without what moves it to GPUs."""
    seen = set()
    while config_id not in seen:
        seen.add(config_id)
        node = config.nodes.get(config_id)
        if class_name(node).endswith("DataParallel") and f"{config_id}{SEPARATOR}module" in config.nodes:
            config_id = config.follow(f"{config_id}{SEPARATOR}module")
        elif isinstance(node, str) and (moved := _MOVED.fullmatch(node)) and moved[1] in config.nodes:
            config_id = config.follow(moved[1])
    return config_id


def _network(builder: ComponentBuilder, config_id: str) -> torch.nn.Module:
    """Build a network. It gets no weights, unless its constructor computes with tensors."""
    network = None
    with suppress(Unbuildable), torch.device("meta"):
        network = _part(ComponentBuilder(builder.config), config_id, networks=True)
    network = _part(builder, config_id, networks=True) if network is None else network
    if not isinstance(network, torch.nn.Module):
        raise Unbuildable("it is no torch module")
    return unwrapped(network)


def _metric(builder: ComponentBuilder, config_id: str) -> Any:
    nodes = builder.config.nodes
    if isinstance(nodes[config_id], dict) and not class_name(nodes[config_id]):  # by name; the first is the key metric
        config_id = builder.config.follow(f"{config_id}{SEPARATOR}{next(iter(nodes[config_id]))}")
    node = nodes[config_id]
    if not class_name(node) or "output_transform" not in node:
        return _part(builder, config_id)
    is_monai = str(node["_target_"]).startswith(("monai.", class_name(node)))
    if not is_monai or class_name(node) not in _METRICS or not _PLAIN_OUTPUT.search(str(node["output_transform"])):
        raise Unbuildable("it is not one of MONAI's handlers on 'pred' and 'label'")
    arguments = {name: builder.build(f"{config_id}{SEPARATOR}{name}") for name in node if name not in _OF_HANDLERS}
    try:
        return _METRICS[class_name(node)](**arguments)
    except (TypeError, ValueError):
        raise Unbuildable("its handler takes other arguments than the metric") from None
