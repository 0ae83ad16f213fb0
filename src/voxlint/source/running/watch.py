"""Watches a running program: the loaders that it makes, and what its first batch goes through."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import NoReturn, TypeGuard, TypeVar

import torch
from monai.data import MetaTensor
from monai.transforms import Compose
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from voxlint.runtime.errors import require_theirs
from voxlint.runtime.patches import Patches
from voxlint.source.running.gpu import CpuStandIn
from voxlint.source.running.origins import Origins
from voxlint.source.running.values import entries_giving, is_picture, tensors_in

MOST_BATCHES = 4  # that are kept; a loader with a thread reads ahead
MOST_VOXELS_ON_CPU = 2**19  # of a batch that was meant for a GPU; a larger one may take minutes and all memory

_Made = TypeVar("_Made")


@dataclass
class ModuleCall:
    """A call of a network or a loss by the program itself."""

    module: torch.nn.Module
    inputs: tuple[object, ...]
    trains: bool  # gradients are on, and an optimiser exists
    output: object = None
    loader: DataLoader | None = None  # whose batch it was given, if that is known
    batch: object = None


@dataclass
class Sightings:
    loaders: list[DataLoader] = field(default_factory=list)
    optimisers: list[torch.optim.Optimizer] = field(default_factory=list)
    networks: list[ModuleCall] = field(default_factory=list)
    losses: list[ModuleCall] = field(default_factory=list)
    batches: deque[tuple[DataLoader | None, object]] = field(default_factory=lambda: deque(maxlen=MOST_BATCHES))

    @property
    def has_predicted(self) -> bool:
        return any(call.output is not None for call in self.networks)

    def is_optimised(self, module: torch.nn.Module) -> bool:
        groups = (group for optimiser in self.optimisers for group in optimiser.param_groups)
        trained = {id(parameter) for group in groups for parameter in group["params"]}
        return any(id(parameter) in trained for parameter in module.parameters())


class Watch:
    """``stop`` gets what the program was about to do, or the exception that it has met."""

    def __init__(self, patches: Patches, stop: Callable[[str | BaseException], NoReturn], origins: Origins) -> None:
        self._origins, self.cpu = origins, CpuStandIn(patches)
        self.seen, self._stop, self._thread = Sightings(), stop, threading.local()
        patches.around(DataLoader, "__init__", self._recorder(self.seen.loaders))
        patches.around(torch.optim.Optimizer, "__init__", self._recorder(self.seen.optimisers))
        patches.around(DataLoader, "_get_iterator", self._iterate)
        patches.around(_BaseDataLoaderIter, "__next__", self._fetch)
        patches.around(Compose, "__call__", self._transform)
        patches.around(torch.nn.Module, "_call_impl", self._call)
        patches.around(torch, "compile", lambda _, model=None, **__: (lambda later: later) if model is None else model)

    def _recorder(self, made: list[_Made]) -> Callable[..., None]:
        def record(original: Callable[..., None], this: _Made, *args: object, **kwargs: object) -> None:
            original(this, *args, **kwargs)
            made.append(this)
            self._origins.note(this)

        return record

    @contextmanager
    def _inside(self) -> Iterator[bool]:
        """Gives whether this is the outermost watched call."""
        was_inside, self._thread.inside = getattr(self._thread, "inside", False), True
        try:
            yield not was_inside and torch.utils.data.get_worker_info() is None
        finally:
            self._thread.inside = was_inside

    def _iterate(self, original: Callable[[DataLoader], object], loader: DataLoader) -> object:
        """Workers would read many batches ahead, and one is enough."""
        alone = copy(loader)
        start = getattr(loader.worker_init_fn, "func", loader.worker_init_fn)
        only_seeds = start is None or str(getattr(start, "__module__", "")).startswith(("monai.", "lightning"))
        if only_seeds and not isinstance(loader.dataset, IterableDataset):
            vars(alone).update(num_workers=0, timeout=0, prefetch_factor=None, persistent_workers=False)
        iterator = original(alone)
        vars(iterator)["voxlint_loader"] = loader
        return iterator

    def _fetch(self, original: Callable[[object], object], iterator: object) -> object:
        with self._inside() as outermost, self._stopping_at_faults(outermost):
            batch = original(iterator)
        self.seen.batches.append((getattr(iterator, "voxlint_loader", None), batch))
        return batch

    def _transform(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        with self._inside():  # a transform may be made of modules
            return original(*args, **kwargs)

    @contextmanager
    def _stopping_at_faults(self, outermost: bool) -> Iterator[None]:
        """The program's clean-up may remove the data, or save a checkpoint."""
        try:
            yield
        except StopIteration:
            raise
        except Exception as error:
            require_theirs(error)
            if outermost:
                self._stop(error)
            raise

    def _call(
        self, original: Callable[..., object], module: torch.nn.Module, *args: object, **kwargs: object
    ) -> object:
        with self._inside() as outermost:
            if not outermost:
                return original(module, *args, **kwargs)
            trains = torch.is_grad_enabled() and bool(self.seen.optimisers)
            call = ModuleCall(module, (*args, *kwargs.values()), trains)
            if is_loss(module):
                self.seen.losses.append(call)
            elif is_network(module):
                self._note_network(call)
            with self._stopping_at_faults(call.loader is not None or is_loss(module)):
                call.output = original(module, *args, **kwargs)
            return call.output

    def _note_network(self, call: ModuleCall) -> None:
        given = next(tensors_in(call.inputs), (None, None))[1]
        for loader, batch in self.seen.batches:
            if entries_giving(given, batch):
                call.loader, call.batch = loader, batch
        self.seen.networks.append(call)
        is_data = call.loader is not None or isinstance(given, MetaTensor) or is_picture(given)
        # A network that no optimiser trains may be a teacher or an encoder, on the way to the one that is trained.
        if is_data and not call.trains and (not self.seen.optimisers or self.seen.is_optimised(call.module)):
            self._stop("its network's first prediction")
        if is_data and self.cpu.since and given is not None and given.numel() > MOST_VOXELS_ON_CPU:
            self._stop("its network runs")


def is_loss(module: object) -> TypeGuard[torch.nn.Module]:
    name = type(module).__name__.lower()
    return isinstance(module, torch.nn.Module) and (isinstance(module, torch.nn.modules.loss._Loss) or "loss" in name)


def is_network(module: object) -> TypeGuard[torch.nn.Module]:
    if not isinstance(module, torch.nn.Module) or is_loss(module):
        return False
    return not type(module).__module__.startswith("monai.networks.layers") and any(True for _ in module.parameters())
