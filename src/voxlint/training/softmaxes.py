"""The softmaxes inside a loss, read from the graph that autograd keeps of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch.autograd.graph import Node

from voxlint.training.activation import function_name, softmax_input

MOST_SOFTMAXES = 8
_TAKE_LOGITS = ("Softmax", "LogSoftmax", "Sigmoid", "LogSigmoid", "BinaryCrossEntropyWithLogits")
_KEEPS_VALUES = re.compile("(Unsafe)?View|Alias|Clone|ToCopy|Permute|Transpose|Squeeze|Unsqueeze|Slice|Select|Unbind")


class Softmax(NamedTuple):
    """One softmax inside a loss."""

    size: int  # how many numbers it brings to a sum of 1
    axes: tuple[int, ...]  # of the scores, along which those lie; empty where they are not the scores themselves


def softmaxes_in(total: torch.Tensor, scores: torch.Tensor) -> list[Softmax]:
    """The softmaxes between the scores and the loss.

    A gradient is planted on the numbers that one softmax shares out, and traced back through any reshaping.
    """

    def gradient() -> torch.Tensor:
        return torch.autograd.grad(total, scores, retain_graph=True)[0].nan_to_num()

    def traced(node: Node) -> Softmax:
        shape, dim = softmax_input(node)
        planted = torch.zeros(shape)
        planted.movedim(dim, -1)[(0,) * (len(shape) - 1)] = 1
        plain = gradient()
        with node.register_hook(lambda passed, _: (passed[0] + planted.to(passed[0].dtype),)):
            reached = (gradient() != plain).nonzero()
        axes = tuple(axis for axis in range(scores.ndim) if len(reached[:, axis].unique()) > 1)
        if shape[dim] == 1 and shape == scores.shape:
            axes = (dim,)
        return Softmax(shape[dim], axes if len(reached) == shape[dim] else ())

    found = (node for node in _nodes(total) if function_name(node) in ("Softmax", "LogSoftmax"))
    return [traced(node) for node in islice(found, MOST_SOFTMAXES) if softmax_input(node)[0]]


def stacked_in(total: torch.Tensor) -> str:
    """The name of a softmax or a sigmoid whose result goes straight into another, as if it were logits."""
    for node in _nodes(total):
        if function_name(node) not in _TAKE_LOGITS:
            continue
        earlier = node.next_functions[0][0]
        while earlier is not None and _KEEPS_VALUES.fullmatch(function_name(earlier)):
            earlier = earlier.next_functions[0][0]
        if earlier is not None and function_name(earlier) in ("Softmax", "Sigmoid"):
            return function_name(earlier).lower()
    return ""


def _nodes(total: torch.Tensor) -> Iterator[Node]:
    seen, pending = set(), [total.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            yield node
