"""Runs a copy of the network: without weights where it can, else on a small real input."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import torch
from monai.data import MetaTensor
from torch import nn
from torch.utils._pytree import tree_flatten, tree_map_only

from voxlint.runtime.errors import throw
from voxlint.training.activation import Activation, activation_of
from voxlint.training.calls import Thrown, attempt
from voxlint.training.compiler import defer_compiler
from voxlint.training.devices import CannotRun, accelerator_of, copy_with, held_tensors, tensors_in, weightless
from voxlint.training.feed import Sizes
from voxlint.training.shapes_only import ShapesOnly, bytes_in

MOST_REAL_VOXELS = 2**19  # of one item in a real pass
MOST_REAL_PASSES = 48
MOST_COLOURS = 4
REMAINDER = 32  # a size that is made small keeps its remainder by this


@dataclass(frozen=True)
class Output:
    """Takes the place of a tensor in what the network returns."""

    shape: Sizes
    dtype: torch.dtype
    activation: Activation


class Pass(NamedTuple):
    """One forward pass."""

    returned: object = None  # with an ``Output`` for each tensor
    error: str | None = None
    module: str = ""  # that raised
    backward: bool = False  # that is where it raised
    held: int = 0  # bytes that it needs at the least, beside the weights
    smallest: Sizes = ()  # the least size of a feature map on each axis

    @property
    def outputs(self) -> list[Output]:
        return [leaf for leaf in tree_flatten(self.returned)[0] if isinstance(leaf, Output)]


def unwrapped(model: nn.Module) -> nn.Module:
    """Without what spreads it over GPUs or compiles it."""
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = model._orig_mod if hasattr(model, "_orig_mod") else model.module  # type: ignore[assignment]
    return model


class Network:
    """``model`` is on the CPU or has no weights, and is never run itself."""

    def __init__(self, model: nn.Module) -> None:
        defer_compiler()
        self._model, self._mode = model, ShapesOnly()
        self._passes: dict[tuple[Sizes, str, bool, bool], Pass] = {}
        self._copy: nn.Module | None = None
        self._entered: list[str] = []
        self._maps: list[torch.Size] = []
        self._wrap: Callable[[torch.Tensor], torch.Tensor] = lambda image: image
        tensors = list(held_tensors(model))
        self.is_real = any(map(nn.parameter.is_lazy, tensors)) or is_scripted(model)
        self.was_shrunk = self._was_overwritten = False
        ready = [tensor for tensor in tensors if not nn.parameter.is_lazy(tensor)]
        self.weight_bytes = sum(tensor.numel() * tensor.element_size() for tensor in ready)
        self._gradient_bytes = sum(tensor.numel() * tensor.element_size() for tensor in ready if tensor.requires_grad)
        self.dtype = next((str(t.dtype)[6:] for t in model.parameters() if t.is_floating_point()), "float32")
        kernels = (weight for weight in model.parameters() if not nn.parameter.is_lazy(weight) and weight.ndim > 2)
        self.first_kernel = tuple(next((weight.shape for weight in kernels if weight.shape[0] > 1), ()))

    def run(self, shape: Sizes, dtype: str, training: bool, graph: bool = False) -> Pass:
        """``graph`` tells each output's activation, and in training runs backwards too. Raises ``CannotRun``."""
        key = (shape, dtype, training, graph)
        if not graph and (whole := self._passes.get((shape, dtype, training, True))):
            return whole._replace(error=None, backward=False) if whole.backward else whole
        if key not in self._passes:
            try:
                self._passes[key] = self._run(*key)
            except CannotRun:
                if self.is_real:
                    raise
                self.is_real, self._copy, self._passes = True, None, {}
                self._passes[key] = self._run(*key)
        return self._passes[key]

    def misses_channel(self, shape: Sizes) -> bool:
        """Whether it is one axis short of the first convolution, with a spatial size where its one channel belongs."""
        return self.first_kernel[1:2] == (1,) and len(shape) + 1 == len(self.first_kernel) and shape[1] > MOST_COLOURS

    @property
    def working(self) -> list[Sizes]:
        """The inputs that it has taken so far."""
        return [key[0] for key, done in self._passes.items() if done.error is None]

    def _run(self, shape: Sizes, dtype: str, training: bool, graph: bool) -> Pass:
        if not self.is_real:
            return self._forward(torch.empty(shape, dtype=getattr(torch, dtype), device="meta"), training, graph)
        if len(self._passes) >= MOST_REAL_PASSES:
            raise CannotRun("too many sizes to try for real")
        small = (min(shape[0], 2), *shape[1:2], *_small(shape[2:]))[: len(shape)]
        done = self._forward(torch.rand(small).to(getattr(torch, dtype)), training, graph)._replace(held=0)
        if small[2:] != shape[2:]:
            self.was_shrunk = True
            whole = torch.rand(*small[:2], *(size + -size % REMAINDER for size in small[2:]))
            if done.error and self._forward(whole, training, False).error:
                raise CannotRun("it fails on a small input, which may be only because that is small")
        return done._replace(returned=tree_map_only(Output, partial(_grown, small, shape), done.returned))

    def _forward(self, image: torch.Tensor, training: bool, graph: bool) -> Pass:
        saved: list[tuple[torch.Tensor, int]] = []
        returned: list[object] = []

        def keep(tensor: torch.Tensor) -> tuple[torch.Tensor, int]:
            saved.append((tensor, tensor._version))
            return saved[-1]

        def forward() -> None:
            with ExitStack() as stack:
                stack.enter_context(torch.inference_mode(False))
                stack.enter_context(torch.set_grad_enabled(graph))
                stack.enter_context(torch.device(image.device))
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(keep, self._unchanged))
                network.train(training)
                returned.append(network(self._wrap(image)))

        network = self._network()
        self._entered.clear()
        self._maps.clear()
        self._mode.widest = 0
        thrown = attempt("network", forward, None if self.is_real else self._mode)
        if thrown and thrown.wants_metadata and self._wrap is not MetaTensor:
            self._wrap = MetaTensor
            return self._forward(image, training, graph)
        if thrown and not self.is_real and re.search(r"\bmeta\b", thrown.text):
            raise CannotRun("it does not run on the meta device")  # as checkpoints do not in older releases of torch
        if thrown:
            return Pass(error=thrown.text, module=self._entered[-1] if self._entered else "")
        described = tree_map_only(
            torch.Tensor, lambda t: Output(tuple(t.shape), t.dtype, activation_of(t)), returned[0]
        )
        outputs = tensors_in(returned)
        is_doubtful = any(tensor._version != version for tensor, version in saved) or not any(
            o.requires_grad for o in outputs
        )
        if graph and training and outputs and is_doubtful and (thrown := self._backward(outputs)):
            return Pass(described, thrown.text, backward=True)
        weights = list(network.parameters())
        kept = (
            max(bytes_in([tensor for tensor, _ in saved] + weights) - bytes_in(weights), self._gradient_bytes)
            if training
            else 0
        )
        maps = [shape[2:] for shape in self._maps if len(shape) == image.ndim and shape[0] == len(image)]
        widest = self._mode.widest - max((bytes_in([weight]) for weight in weights), default=0)
        return Pass(described, held=max(kept, widest), smallest=tuple(map(min, zip(*maps))))

    def _backward(self, outputs: list[torch.Tensor]) -> Thrown | None:
        trained = [output for output in outputs if output.requires_grad]

        def backward() -> None:
            with torch.enable_grad():
                torch.autograd.backward([output.sum() for output in trained or outputs[:1]])

        self._was_overwritten = False
        thrown = attempt("network", backward)
        return thrown if self.is_real or self._was_overwritten or not trained else None

    def _unchanged(self, saved: tuple[torch.Tensor, int]) -> torch.Tensor:
        """Autograd skips this test for tensors that a hook has kept."""
        if saved[0]._version != saved[1]:
            self._was_overwritten = True
            throw(RuntimeError("a variable needed for gradient computation has been modified by an inplace operation"))
        return saved[0]

    def _network(self) -> nn.Module:
        if self._copy is None:
            if self.is_real and is_scripted(self._model) and accelerator_of(self._model):
                raise CannotRun("it is TorchScript on a GPU")
            copy = attempt("network", partial(copy_with, self._model, _with_values if self.is_real else weightless))
            if isinstance(copy, Thrown):
                raise CannotRun(f"copying it raises {copy.text}")
            for name, module in copy.named_modules():
                with suppress(RuntimeError):  # TorchScript takes no hooks
                    module.register_forward_pre_hook(partial(self._enter, name))
                    module.register_forward_hook(self._leave)
            self._copy = copy
        return self._copy

    def _enter(self, name: str, module: nn.Module, given: object) -> None:
        self._entered.append(f"{name} ({type(module).__name__})" if name else "")

    def _leave(self, module: nn.Module, given: object, output: object) -> None:
        self._entered.pop()
        if isinstance(output, torch.Tensor) and hasattr(module, "stride") and not hasattr(module, "output_size"):
            self._maps.append(output.shape)


def is_scripted(model: nn.Module) -> bool:
    return any(isinstance(module, torch.jit.ScriptModule) for module in model.modules())


def _with_values(tensor: torch.Tensor) -> torch.Tensor:
    """Its own values, or made-up ones where it has none."""
    if not tensor.is_meta:
        return tensor.detach().clone()
    made = torch.rand(tensor.shape) / max(prod(tensor.shape[1:]), 1) if tensor.is_floating_point() else None
    return torch.zeros(tensor.shape, dtype=tensor.dtype) if made is None else made.to(tensor.dtype)


def _small(sizes: Sizes) -> Sizes:
    if prod(sizes) <= MOST_REAL_VOXELS:
        return sizes
    return tuple(min(size, 2 * REMAINDER + size % REMAINDER) for size in sizes)


def _grown(small: Sizes, shape: Sizes, output: Output) -> Output:
    """What an output for the ``small`` input would be for one of ``shape``."""
    sizes, rank = list(output.shape), len(shape) - 2
    if sizes and sizes[0] == small[0]:
        sizes[0] = shape[0]
    for axis in range(-rank, 0) if len(sizes) > max(rank, 2) else ():
        sizes[axis] += (shape[axis] - small[axis]) * sizes[axis] // small[axis]
    return Output(tuple(sizes), output.dtype, output.activation)
