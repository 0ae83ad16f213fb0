"""Tells which of the objects that a stopped program holds are the parts of its training."""

from __future__ import annotations

import gc
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from types import FrameType, ModuleType
from typing import Any, TypeVar

import torch
from monai.engines import Evaluator
from monai.metrics import IterationMetric
from monai.transforms import Compose
from torch.utils.data import DataLoader, Dataset, SequentialSampler

from voxlint.data.datalist import purpose_of
from voxlint.model.finding import Gap
from voxlint.model.wording import listed
from voxlint.source.running.inferers import inferer_of
from voxlint.source.running.origins import Origins, own_trees
from voxlint.source.running.unseen_calls import is_fed_unchanged
from voxlint.source.running.values import BatchEntry, entries_giving, held_by, same_voxels
from voxlint.source.running.watch import ModuleCall, Sightings, is_loss, is_network
from voxlint.training.network import unwrapped

_Kind = TypeVar("_Kind")
_TITLES = {"model": "the network", "loss": "the loss", "val_loader": "the validation data", "metric": "the metric"}


@dataclass
class Training:
    """The arguments of ``check_training``."""

    loader: DataLoader
    parts: dict[str, Any] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)
    further_losses: list[dict[str, Any]] = field(default_factory=list)  # the parts with which to check each


class Inventory:
    def __init__(self, seen: Sightings, origins: Origins, frames: Sequence[FrameType]) -> None:
        self._seen, self._origins, self._trees = seen, origins, own_trees(frames)
        self._alive, self.loaders = gc.get_objects(), seen.loaders
        self.variables = dict(_variables(frames, self.alive(torch.nn.Module)))

    def alive(self, kind: type[_Kind]) -> list[_Kind]:
        return [each for each in self._alive if issubclass(type(each), kind)]

    def name_of(self, held: object) -> str:
        line = self._origins.line_of(held)
        names = (name for name, value in self.variables.items() if value is held)
        return (line and line.assigned) or next(names, line.function if line else type(held).__name__)

    def _purpose(self, loader: DataLoader) -> str | None:
        line = self._origins.line_of(loader)
        names = (self.name_of(loader), line.function if line and "loader" in line.function else "")
        return next(filter(None, map(purpose_of, (*names, self.name_of(loader.dataset)))), None)

    @property
    def loose_datasets(self) -> list[Dataset]:
        """Those that no loader or other data set holds."""
        datasets = self.alive(Dataset)
        held = {id(each) for owner in (*self._seen.loaders, *datasets) for each in held_by(owner)}
        return [each for each in datasets if id(each) not in held and any(each is v for v in self.variables.values())]

    @property
    def pipelines(self) -> list[Compose]:
        return list({id(each): each for each in self.variables.values() if isinstance(each, Compose)}.values())

    def training(self) -> Training | None:
        calls, loaders = self._seen.networks, self._seen.loaders
        if not loaders:
            return None
        call = max(calls, key=self._rank, default=None)
        if call and call.batch is None and not (self._seen.batches and call.trains):
            call = None
        fed = [c.loader for c in calls if c.loader is not None and (c.trains or not self._seen.optimisers)]
        named = [loader for loader in loaders if self._purpose(loader) == "training"]
        shuffled = [loader for loader in loaders if not isinstance(loader.sampler, SequentialSampler)]
        training = Training((fed or named or shuffled or loaders)[-1])
        others = [loader for loader in loaders if loader.dataset is not training.loader.dataset]
        if validating := [loader for loader in others if self._purpose(loader) == "validation"]:
            training.parts["val_loader"] = validating[-1]
        if call is None:
            self._add_unused(training)
        elif call.batch is None:
            training.unchecked.append(
                Gap("the network, which the program gives something else than an entry of the batch")
            )
        elif len(call.inputs) > 1 or not isinstance(call.inputs[0], torch.Tensor):
            training.unchecked.append(Gap("the network, which takes more than the image"))
        else:
            self._add_followed(training, call)
        if "model" in training.parts and "val_loader" in training.parts:
            self._add_validation(training, call)
        return training

    def missed(self, training: Training | None) -> Iterator[str]:
        """Clauses for the parts that are not among those of ``training``."""
        seen, parts = self._seen, training.parts if training else {}
        validates = len({id(loader.dataset) for loader in seen.loaders}) > 1
        is_there = {
            "model": bool(seen.networks or seen.optimisers or any(map(is_network, self.alive(torch.nn.Module)))),
            "loss": bool(seen.losses or seen.optimisers),
            "val_loader": validates,
            "metric": validates or bool(self.alive(IterationMetric)),
        }
        if missed := [_TITLES[part] for part in is_there if is_there[part] and part not in parts]:
            yield Gap(f"{listed(missed)}, which voxlint could not follow in this program")
        if training and (absent := [_TITLES[part] for part in is_there if not is_there[part] and part not in parts]):
            yield f"{listed(absent)}, of which the program had shown no sign when it was stopped"

    def _rank(self, call: ModuleCall) -> tuple[bool, ...]:
        """A network may be tried on a made-up tensor first, or follow one that is not trained."""
        return self._seen.is_optimised(call.module), call.batch is not None, call.trains

    def _add_followed(self, training: Training, call: ModuleCall) -> None:
        """The network and the losses, where the first batch went through them with only a conversion in between."""
        image = entries_giving(call.inputs[0], call.batch)[0]
        training.parts.update(model=_converting(call.module, image), image=image.key)
        if not self._seen.losses and (call.output is None or not call.trains):
            self._add_unused_loss(training)
        followed: dict[int, dict[str, Any]] = {}
        for loss in self._seen.losses:
            labels = entries_giving(loss.inputs[-1], call.batch) if len(loss.inputs) == 2 else []
            if not (labels and same_voxels(loss.inputs[0], call.output)):
                name = type(loss.module).__name__
                training.unchecked.append(
                    Gap(f"{name}, which gets something else than the network's output and the label")
                )
            elif id(loss.module) not in followed:
                label = min(labels, key=lambda entry: entry.key == image.key)
                followed[id(loss.module)] = {"loss": _converting(loss.module, label), "label": label.key}
        first, *further = list(followed.values()) or [{}]
        training.further_losses = [{"model": call.module, "image": image.key, **parts} for parts in further]
        training.parts.update(first)

    def _add_unused(self, training: Training) -> None:
        """The program has not come to use them, so they are taken only where there is no choice."""
        networks = list(filter(is_network, self.variables.values()))
        networks = networks or list(filter(is_network, self.alive(torch.nn.Module)))
        networks = [each for each in networks if not hasattr(each, "training_step")]
        inner = {id(part) for each in networks for part in each.modules() if part is not each}
        networks = [each for each in networks if id(each) not in inner]
        if self._add_only(training, "model", [each for each in networks if self._seen.is_optimised(each)] or networks):
            self._add_unused_loss(training)
            training.unchecked.append("what the program does to a batch between the loader, the network and the loss")

    def _add_unused_loss(self, training: Training) -> None:
        self._add_only(training, "loss", list(filter(is_loss, self.variables.values())))

    def _add_validation(self, training: Training, call: ModuleCall | None) -> None:
        given = call.inputs[0] if call else None
        patch = tuple(given.shape[2:]) if isinstance(given, torch.Tensor) else None
        inferer, is_sure = inferer_of(self._trees, self.variables, self.alive(Evaluator), patch)
        if inferer is not None:
            training.parts["inferer"] = inferer
        if not is_sure:
            training.unchecked.append("the inferer's own arguments, for which a window of the training size stands")
        if call and any(each.batch is None and each.trains for each in self._after(call)):
            training.unchecked.append(Gap("the score, as the batch goes through further networks"))
            return
        steps = {name: held for name, held in self.variables.items() if _is_post_processing(name, held)}
        labels = [held for name, held in steps.items() if re.search("label|target|gt", name)]
        predictions = [held for name, held in steps.items() if not re.search("label|target|gt", name)]
        has_predictions = self._add_only(training, "post_pred", predictions)
        if has_predictions and (not labels or self._add_only(training, "post_label", labels)):
            metrics = self.alive(IterationMetric)
            if metrics:
                self._add_only(training, "metric", [min(metrics, key=lambda each: len(self.name_of(each)))])

    def _after(self, call: ModuleCall) -> list[ModuleCall]:
        return list(takewhile(lambda each: each is not call, reversed(self._seen.networks)))

    def _add_only(self, training: Training, part: str, candidates: Sequence[object]) -> bool:
        """A part that has not run, unless there are several or the source shows that its input is changed first."""
        if len(set(map(id, candidates))) != 1:
            return False
        names = [name for name, held in self.variables.items() if held is candidates[0]]
        if changed := [name for name in names if not is_fed_unchanged(name, self._trees)]:
            training.unchecked.append(Gap(f"{changed[0]}, whose input the program changes on its way there"))
            return False
        training.parts[part] = candidates[0]
        return True


def _converting(module: torch.nn.Module, entry: BatchEntry) -> torch.nn.Module:
    """The program has been stopped for good, so its module may be changed."""
    if any(entry.conversion):
        unwrapped(module).register_forward_pre_hook(entry.conversion.hook)
    return module


def _variables(frames: Sequence[FrameType], modules: Sequence[object]) -> Iterator[tuple[str, object]]:
    """Inner frames come last. The attributes of a running method's object and of a Lightning module count too."""
    owners = [each for each in modules if hasattr(type(each), "training_step")]
    owners += [frame.f_locals["self"] for frame in frames if "self" in frame.f_locals]
    spaces = [frame.f_globals for frame in frames[::-1]] or [vars(sys.modules["__main__"])]
    spaces += [frame.f_locals for frame in frames[::-1]]
    for owner in owners:
        if not isinstance(owner, Dataset) and (hasattr(owner, "training_step") or not is_network(owner)):
            spaces += [getattr(owner, "__dict__", {}), getattr(owner, "_modules", {})]
    for space in spaces:
        yield from ((name, held) for name, held in list(space.items()) if not isinstance(held, ModuleType | type))


def _is_post_processing(name: str, held: object) -> bool:
    """Dictionary steps belong to an engine's own output, which is not a batch of the loader's."""
    steps = held.transforms if isinstance(held, Compose) else [held]
    from_monai = type(held).__module__.startswith("monai.transforms")
    return "post" in name.lower() and from_monai and not any(hasattr(step, "keys") for step in steps)
