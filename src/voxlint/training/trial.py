"""Runs the real loss on made-up tensors, and finds what makes it raise."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import nan
from typing import Any, TypeVar

import torch
from monai.data import MetaTensor

from voxlint.training.answers import BatchSignature, SyntheticBatch
from voxlint.training.calls import Thrown, attempt
from voxlint.training.devices import tensors_in
from voxlint.training.feed import Row
from voxlint.training.softmaxes import Softmax, softmaxes_in, stacked_in

Loss = Callable[[Any, torch.Tensor], Any]
Result = TypeVar("Result")


class Trial:
    """The loss on one made-up label. It is given scores as they leave the network."""

    def __init__(
        self, loss: Loss, signature: BatchSignature, rows: Sequence[Row], wanted: Mapping[Row, Row] | None = None
    ) -> None:
        self.loss, self.synthetic = loss, SyntheticBatch(signature, rows, wanted)
        self._wrap = False

    def _call(
        self, scores: torch.Tensor, label: torch.Tensor | None, use: Callable[[torch.Tensor], Result]
    ) -> Result | Thrown:
        target = (self.synthetic.label if label is None else label).clone()
        returned = self.synthetic.returned(scores, self._wrap)

        def call() -> Result:
            result = self.loss(returned, MetaTensor(target) if self._wrap else target)
            return use(next(iter(tensors_in(result)), result))  # a loss may return its terms too

        result = attempt("loss", call)
        if isinstance(result, Thrown) and result.wants_metadata and not self._wrap:
            self._wrap = True
            return self._call(scores, label, use)
        return result

    def value(self, scores: torch.Tensor, label: torch.Tensor | None = None) -> float:
        """The loss, or NaN where it raises."""
        result = self._call(scores, label, lambda total: float(torch.as_tensor(total).detach().double().mean()))
        return nan if isinstance(result, Thrown) else result

    def gradient(
        self, free: torch.Tensor, activate: bool = True, label: torch.Tensor | None = None
    ) -> torch.Tensor | Thrown:
        with torch.enable_grad():
            free = free.clone().requires_grad_()
            thrown = self._call(
                self.synthetic.activation(free) if activate else free, label, lambda total: total.backward()
            )
        return thrown or (torch.zeros_like(free) if free.grad is None else free.grad)

    def error(self) -> str | None:
        """What the first step of training raises."""
        noise = self.synthetic.noise()
        result = self.gradient(noise.sigmoid() if self.synthetic.activation.name == "unknown" else noise)
        return result.text if isinstance(result, Thrown) else None

    def softmaxes(self) -> list[Softmax]:
        with torch.enable_grad():
            scores = self.synthetic.noise().sigmoid().requires_grad_()
            found = self._call(scores, None, lambda total: softmaxes_in(total, scores))
        return [] if isinstance(found, Thrown) else found

    def stacked_activation(self) -> str:
        """The name of an activation that the loss applies before another; empty if there is none."""
        with torch.enable_grad():
            found = self._call(self.synthetic.noise().sigmoid().requires_grad_(), None, stacked_in)
        return "" if isinstance(found, Thrown) else found

    def is_detached(self) -> bool:
        """Whether it gives a number that autograd cannot follow back to the output."""
        with torch.enable_grad():
            scores = self.synthetic.noise().sigmoid().requires_grad_()
            return self._call(scores, None, lambda total: not torch.as_tensor(total).requires_grad) is True


def running(loss: Loss, signature: BatchSignature, rows: Sequence[Row]) -> BatchSignature | str:
    """The smallest signature on which the loss runs, or its error on the truest."""
    error = ""
    for rung in signature.ladder():
        if not (error := Trial(loss, rung, rows).error() or ""):
            return rung
    return error
