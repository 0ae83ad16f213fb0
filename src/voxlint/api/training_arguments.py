"""Checks the parts that ``check_training`` is given, and says plainly which is out of place."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from inspect import signature
from typing import Any

import torch
from monai.inferers import Inferer
from monai.metrics import Metric
from monai.transforms import Transform
from torch import nn
from torch.utils.data import DataLoader, Dataset

from voxlint.training.devices import accelerator_of, copy_with, on_cpu, weightless
from voxlint.training.network import is_scripted, unwrapped
from voxlint.training.parts import Parts, name_of

_ORDER = "the order is (loader, model, loss), and the other parts are given by name"
# The first that fits says what an object is, and where it may go.
_KINDS: tuple[tuple[Any, str, tuple[str, ...]], ...] = (
    (DataLoader | Dataset, "data", ("loader", "val_loader")),
    (nn.modules.loss._Loss, "a loss", ("loss", "metric")),
    (torch.optim.Optimizer, "an optimizer", ()),
    (Inferer, "an inferer", ("inferer",)),
    (Metric, "a metric", ("metric",)),
    (Transform, "a transform", ("post_pred", "post_label")),
)
_CALLS = {
    "loss": ("output", "label"),
    "inferer": ("image", "network"),
    "post_pred": ("prediction",),
    "post_label": ("label",),
    "metric": ("predictions", "labels"),
}


def require_in_place(name: str, given: Any) -> None:
    if isinstance(given, type) and name not in ("loader", "val_loader"):
        raise TypeError(f"{name} is the class {given.__name__}; pass an instance, as in {given.__name__}(...)")
    what, places = next(((what, places) for kind, what, places in _KINDS if isinstance(given, kind)), ("", (name,)))
    if name not in places:
        belongs = f"pass it as {places[0]}" if places else "the check needs none"
        raise TypeError(f"{name} is {what} ({name_of(given)}); {belongs}: {_ORDER}")
    if name in ("loader", "val_loader") and isinstance(given, nn.Module):
        raise TypeError(f"{name} is a network ({name_of(given)}); {_ORDER}")
    if name == "model" and not isinstance(given, nn.Module):
        hint = "load a state dict into the network first" if isinstance(given, Mapping) else _ORDER
        raise TypeError(f"model must be a torch.nn.Module, not a {type(given).__name__}; {hint}")
    if name.startswith("post") and isinstance(given, list | tuple):
        for step in given:
            _require_call(name, step)
    elif name in _CALLS:
        _require_call(name, given)


def _require_call(name: str, part: Any) -> None:
    call = f"{name}({', '.join(_CALLS[name])})"
    if isinstance(part, type):
        raise TypeError(f"{name} holds the class {part.__name__}; pass an instance, as in {part.__name__}(...)")
    if not callable(part):
        raise TypeError(f"{name} is called as {call}, but it is a {type(part).__name__}")
    try:
        parameters = signature(part.forward if isinstance(part, nn.Module) else part)
    except (TypeError, ValueError):  # a built-in
        return
    try:
        parameters.bind(*_CALLS[name])
    except TypeError as error:
        is_network = isinstance(part, nn.Module) and next(part.parameters(), None) is not None
        hint = _ORDER if is_network else "wrap it in a function that does"
        raise TypeError(f"{name} is called as {call}, which {name_of(part)} does not take ({error}); {hint}") from None


def require_key(name: str, key: Any) -> None:
    if not isinstance(key, Hashable) or callable(key) or isinstance(key, torch.Tensor):
        raise TypeError(f"{name} must be the name or position of one entry of the batch, not a {type(key).__name__}")


def gpu_bytes(model: nn.Module) -> int | None:
    """The memory of the one GPU that holds the whole network and takes the whole batch."""
    devices = {weight.device for weight in model.parameters()}
    if len(devices) != 1 or isinstance(model, nn.DataParallel) or (device := devices.pop()).type != "cuda":
        return None
    return int(torch.cuda.get_device_properties(device).total_memory)


def parts_off_gpu(model: nn.Module | None, **others: Any) -> Parts:
    """The parts, fit for a worker.

    A worker cannot use the GPU, so what lives there is copied first: the network without its weights.
    """
    parts = Parts(**{name: on_cpu(part) for name, part in others.items()})
    if model is None:
        return parts
    network = unwrapped(model)
    if accelerator_of(network) and not is_scripted(network):
        network = copy_with(network, weightless)
    return replace(parts, network=network, gpu_bytes=gpu_bytes(model))
