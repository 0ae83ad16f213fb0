"""The function that a network ends in, read from the graph that autograd keeps of its output."""

from __future__ import annotations

import re
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import Node
from torch.nn import functional

# By autograd's name: the user's name for it, its range, and the function.
_ELEMENTWISE: dict[str, tuple[str, float, float, Callable[[torch.Tensor], torch.Tensor]]] = {
    "Sigmoid": ("sigmoid", 0, 1, torch.sigmoid),
    "Hardsigmoid": ("hardsigmoid", 0, 1, functional.hardsigmoid),
    "LogSigmoid": ("logsigmoid", -inf, 0, functional.logsigmoid),
    "Tanh": ("tanh", -1, 1, torch.tanh),
    "Relu": ("relu", 0, inf, torch.relu),
    "Softplus": ("softplus", 0, inf, functional.softplus),
}
_MOVES = re.compile(
    "(Unsafe)?View|Reshape.*|Alias|Clone|ToCopy|Permute|T|Transpose|Squeeze|Unsqueeze|Expand|Slice|Select|Cat|Stack"
    "|Upsample.*|.*Pool.*|Mean|Flip|ConstantPadNd|AsStrided|Unbind|Split.*"
)
_ARITHMETIC = re.compile("Add|Sub|Mul|Div|Sum|Neg")
_UNBOUNDED = re.compile(".*Conv.*|Addmm|Mm|Bmm|Linear|.*Norm.*|Prelu.*|LeakyRelu|AccumulateGrad")
MOST_DEPTH = 12


class Activation(NamedTuple):
    """The function that a network ends in, and its range."""

    name: str = ""  # empty where the output is free; "unknown" where it cannot be told
    low: float = -inf
    high: float = inf
    axis: int = 1  # of a softmax

    def __call__(self, logits: torch.Tensor) -> torch.Tensor:
        """Apply it to ``logits``, which have a batch axis and a channel axis."""
        if self.name in ("softmax", "log_softmax"):
            return getattr(torch, self.name)(logits, min(self.axis, logits.ndim - 1))
        known = (function for name, _, _, function in _ELEMENTWISE.values() if name == self.name)
        return next(known, lambda free: free.clamp(self.low, self.high))(logits)


FREE, UNKNOWN = Activation(), Activation("unknown")


def activation_of(output: torch.Tensor) -> Activation:
    return _behind(output.grad_fn, tuple(output.shape), 0) if output.grad_fn else UNKNOWN


def function_name(node: Node) -> str:
    return re.sub(r"Backward\d*$", "", type(node).__name__)


def softmax_input(node: Node) -> tuple[tuple[int, ...], int]:
    """The shape of a softmax's input, and the axis that it runs along."""
    shape, dim = _result_shape(node), node._saved_dim  # type: ignore[attr-defined]
    return shape, (dim - (dim >> 63 << 64)) % max(len(shape), 1)  # it is saved unsigned


def _result_shape(softmax: Any) -> tuple[int, ...]:
    """The shape of a softmax's result, or an empty one where it cannot be told."""
    if hasattr(softmax, "_input_metadata"):
        return tuple(softmax._input_metadata[0].shape)
    try:
        return tuple(softmax._saved_result.shape)  # all that older releases of torch keep
    except RuntimeError:  # it was overwritten in place
        return ()


def _behind(node: Node, shape: tuple[int, ...], depth: int) -> Activation:
    name = function_name(node)
    if name in _ELEMENTWISE:
        return Activation(*_ELEMENTWISE[name][:3])
    if name in ("Softmax", "LogSoftmax"):
        own, axis = softmax_input(node)
        if own != shape:
            if own and own[axis] > 1 and own[axis] not in shape:  # as over all the voxels of a heat map
                return UNKNOWN
            axis = 1
        return Activation("softmax", 0, 1, axis) if name == "Softmax" else Activation("log_softmax", -inf, 0, axis)
    if _UNBOUNDED.fullmatch(name):
        return FREE
    moves = _MOVES.fullmatch(name)
    if depth == MOST_DEPTH or not (moves or _ARITHMETIC.fullmatch(name)):
        return UNKNOWN
    found = {_behind(earlier, shape, depth + 1) for earlier, _ in node.next_functions if earlier is not None}
    if moves:
        return found.pop() if len(found) == 1 else UNKNOWN
    return FREE if FREE in found else UNKNOWN
