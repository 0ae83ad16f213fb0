"""Keeps a check off the GPU: copies without its tensors, and a mode that sends new ones elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from voxlint.runtime.errors import call_out

Held = TypeVar("Held")
HOST = ("cpu", "meta")
_ACCELERATORS = ("cuda", "mps", "xpu")


class CannotRun(BaseException):
    """Raised where code is not at fault, but needs what the check withholds.

    It passes the user's ``except Exception``.
    """


def tensors_in(value: object) -> list[torch.Tensor]:
    """The tensors in nested lists, tuples and dictionaries."""
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [tensor for item in items for tensor in tensors_in(item)]


def held_tensors(root: object) -> Iterator[torch.Tensor]:
    """Parameters, buffers and plain attributes, at any depth."""
    seen, pending = set(), [root]
    while pending:
        item = pending.pop()
        if isinstance(item, str | int | float | type | ModuleType | None) or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, torch.Tensor):
            yield item
        elif isinstance(item, torch.jit.ScriptModule):
            yield from item.state_dict(keep_vars=True).values()
        elif isinstance(item, list | tuple | dict):
            pending.extend(item.values() if isinstance(item, dict) else item)
        elif isinstance(item, partial):
            pending += [item.func, item.args, item.keywords]
        elif callable(item):
            pending.extend([*getattr(item, "__dict__", {}).values(), getattr(item, "__self__", None)])


def copy_with(root: Held, replace: Callable[[torch.Tensor], torch.Tensor]) -> Held:
    """A deep copy in which each tensor is replaced, and none is read unless ``replace`` does so."""
    memo: dict[int, object] = {}
    for tensor in held_tensors(root):
        if not nn.parameter.is_lazy(tensor):
            new = replace(tensor)
            memo[id(tensor)] = nn.Parameter(new, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else new
    return deepcopy(root, memo)


def weightless(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def accelerator_of(root: object) -> torch.device | None:
    return next((tensor.device for tensor in held_tensors(root) if tensor.device.type not in HOST), None)


def on_cpu(part: Held) -> Held:
    """``part``, or a copy of it where it holds tensors on a GPU, such as class weights."""
    return copy_with(part, lambda tensor: tensor.detach().cpu()) if accelerator_of(part) else part


class Redirect(TorchFunctionMode):
    """A torch mode in which whatever asks for a GPU gets ``device``."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda or func is torch.Tensor.cpu:
            func, args, kwargs = torch.Tensor.to, (args[0], self._device), None
        elif func is torch.Tensor.to:
            args = [self._here(argument) for argument in args]
        if kwargs and "device" in kwargs:
            kwargs = {**kwargs, "device": self._here(kwargs["device"])}
        if getattr(func, "__name__", "") == "__get__":
            return call_out(func, *args)
        tensors = tensors_in((args, kwargs))
        if any(not (tensor.is_meta or tensor.is_cpu) for tensor in tensors):
            raise CannotRun("it reaches a tensor on the GPU")
        return self.call(func, args, kwargs or {}, tensors)

    def call(
        self,
        func: Callable[..., object],
        args: Sequence[object],
        kwargs: dict[str, object],
        tensors: list[torch.Tensor],
    ) -> object:
        return call_out(func, *args, **kwargs)

    def _here(self, argument: object) -> object:
        is_device = isinstance(argument, str | torch.device) and str(argument).startswith(_ACCELERATORS)
        return self._device if is_device or type(argument) is int else argument
