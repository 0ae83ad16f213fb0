"""Finds the form of what a network returns, by running it on the ``meta`` device."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_map_only

from voxlint.runtime.errors import call_out, require_theirs
from voxlint.training.activation import FREE, activation_of
from voxlint.training.devices import CannotRun, tensors_in, weightless
from voxlint.training.feed import Sizes
from voxlint.training.network import MOST_REAL_VOXELS, Output, is_scripted
from voxlint.training.shapes_only import ShapesOnly

MOST_CHOICE = 32  # a whole number below this may choose a task or a head; a larger one counts steps
Arguments = tuple[tuple[object, ...], Mapping[str, object]]


@dataclass(frozen=True)
class Head(Output):
    """Takes the place of a tensor of floats in what a network returns."""

    has_gradient: bool = True


class Unplayable(Exception):
    """No made-up answer can take the place of this network's output."""


class Forms:
    """What one network returns, with a ``Head`` for each tensor of floats."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._known: dict[Hashable, object] = {}
        self._latest: dict[Hashable, tuple[Sizes, object]] = {}  # by all of a call but its sizes
        self._needs_values = is_scripted(module) or any(map(nn.parameter.is_lazy, module.parameters()))

    def of(self, arguments: Arguments, image: torch.Tensor, is_miniature: bool) -> object:
        """Raises what the network would. A miniature is not tried on it, and gets a form in proportion."""
        leaves, shape = tree_flatten(arguments)[0], tuple(image.shape)
        kind = (self._module.training, *map(_kind, leaves))
        key = (kind, *(tuple(leaf.shape) for leaf in leaves if isinstance(leaf, torch.Tensor)))
        if key in self._known:
            return self._known[key]
        seen, form = self._latest.get(kind, ((), None))
        is_smaller_batch = seen[1:] == shape[1:] and not self._module.training
        if len(seen) == len(shape) > 2 and seen[0] > 0 and (is_miniature or (is_smaller_batch and seen[0] > shape[0])):
            return tree_map_only(Head, lambda head: _in_proportion(head, seen, shape), form)
        form = self._known[key] = self._found(arguments)
        self._latest[kind] = shape, form
        return form

    def _found(self, arguments: Arguments) -> object:
        with torch.inference_mode(False):
            if not self._needs_values:
                try:
                    return _form(self._on_meta(arguments))
                except CannotRun:
                    pass
                except Unplayable:
                    raise
                except Exception as error:
                    require_theirs(error)
                    if isinstance(error, RuntimeError | ValueError) and not re.search(r"(?i)\bmeta\b", str(error)):
                        raise
                self._needs_values = True
            return self._for_real(arguments)

    def _on_meta(self, arguments: Arguments) -> object:
        args, kwargs = tree_map_only(torch.Tensor, weightless, arguments)
        with _without_weights(self._module), torch.enable_grad(), torch.device("meta"), ShapesOnly():
            return call_out(self._module, *args, **kwargs)

    def _for_real(self, arguments: Arguments) -> object:
        is_small = sum(tensor.numel() for tensor in tensors_in(arguments)) <= MOST_REAL_VOXELS
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), arguments)
        with torch.set_grad_enabled(is_small):
            returned = call_out(self._module, *args, **kwargs)
        return _form(returned, has_graph=any(tensor.requires_grad for tensor in tensors_in(returned)))


@contextmanager
def _without_weights(module: nn.Module) -> Iterator[None]:
    """Put the module itself on the ``meta`` device for a while. A copy would cost more, and not all can be copied."""
    tables: list[dict[str, Any]] = [table for part in module.modules() for table in (part._parameters, part._buffers)]
    before = [dict(table) for table in tables]
    for table in tables:
        table.update({name: _on_meta(held) for name, held in table.items() if held is not None})
    try:
        yield
    finally:
        for table, own in zip(tables, before):
            table.update(own)
        for table in (*tables, *map(vars, module.modules())):  # what it has kept of this pass, the program may read
            kept = {name: held for name, held in table.items() if isinstance(held, torch.Tensor) and held.is_meta}
            table.update({name: _with_zeros(held) for name, held in kept.items()})


def _on_meta(held: torch.Tensor) -> torch.Tensor:
    """Even a frozen weight gets a gradient, by which the last activation is told."""
    return (
        nn.Parameter(weightless(held), held.is_floating_point()) if isinstance(held, nn.Parameter) else weightless(held)
    )


def _with_zeros(tensor: torch.Tensor) -> torch.Tensor:
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")


def _kind(argument: object) -> Hashable:
    if isinstance(argument, torch.Tensor):
        return argument.dtype, argument.ndim
    if isinstance(argument, str | None) or (isinstance(argument, int) and argument < MOST_CHOICE):
        return argument
    return type(argument).__name__


def _form(returned: object, has_graph: bool = True) -> object:
    if not all(isinstance(leaf, torch.Tensor | Number | str | None) for leaf in tree_flatten(returned)[0]):
        raise Unplayable

    def described(tensor: torch.Tensor) -> object:
        if not tensor.is_floating_point():
            return _with_zeros(tensor) if tensor.is_meta else tensor
        is_free = not has_graph and tensor.numel() > 0 and bool(tensor.min() < 0 < tensor.max())
        activation = FREE if is_free else activation_of(tensor)
        return Head(tuple(tensor.shape), tensor.dtype, activation, tensor.requires_grad or not has_graph)

    return tree_map_only(torch.Tensor, described, returned)


def _in_proportion(head: Head, seen: Sizes, shape: Sizes) -> Head:
    """An output for an input of ``shape``, where ``head`` is one for an input of the shape ``seen``."""
    sizes, rank = list(head.shape), len(shape) - 2
    if sizes and sizes[0] == seen[0]:
        sizes[0] = shape[0]
    if len(sizes) >= len(shape):
        for axis in range(-rank, 0):
            sizes[axis] = max(sizes[axis] * shape[axis] // seen[axis], 1)
    return replace(head, shape=tuple(sizes))
