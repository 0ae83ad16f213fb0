"""Watches the backward passes and the optimisers' steps. A step changes no weight."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from voxlint.runtime.errors import call_out
from voxlint.runtime.patches import Patches
from voxlint.source.rehearsal.networks import Call, Network
from voxlint.source.running.origins import own_location

WATCHED_UPDATES, WATCHED_PASSES = 3, 200  # of one network; after either, its weights get no more gradients


@dataclass(eq=False)
class Use:
    """What one optimiser does with the gradients of one network."""

    weight: torch.Tensor  # one that both have
    location: str  # of the step
    passes_before: int = 0  # the network's backward passes, at the latest step
    updates: int = 0  # steps that had a new gradient
    holds_old: bool = False  # the gradient of the latest step has not been cleared
    reuses: bool = False  # a step had the gradient of an earlier one
    misses: bool = False  # a step came after a backward pass, and found the gradient cleared


@dataclass(eq=False)
class Steps:
    """``arrived`` is told of each backward pass, with the loss and the calls that it has reached."""

    arrived: Callable[[object, Sequence[Call]], None]
    count: int = 0  # of backward passes
    optimisers: list[Optimizer] = field(default_factory=list)
    stepped: dict[Optimizer, str] = field(default_factory=dict)  # with the location of the first step
    uses: dict[tuple[Optimizer, Network], Use | None] = field(default_factory=dict)
    passes: Counter[Network] = field(default_factory=Counter)  # that gave its weights a gradient
    unheld: dict[Network, str] = field(default_factory=dict)  # trained alone before a step, here, that had no gradient
    location: str = ""  # of the first backward pass
    withholds: bool = True  # whether weights may go without gradients once they have been watched
    _thread: threading.local = field(default_factory=threading.local)

    def watch(self, patches: Patches) -> None:
        patches.around(torch.autograd, "backward", self._backward)
        patches.around(Optimizer, "__init__", self._note_optimiser)
        patches.enter_context(register_optimizer_step_pre_hook(self._before_step))
        patches.enter_context(register_optimizer_step_post_hook(self._after_step))

    def reached(self, call: Call) -> None:
        if (calls := getattr(self._thread, "calls", None)) is not None:
            calls.append(call)

    def is_optimised(self, module: torch.nn.Module) -> bool:
        held = {id(weight) for optimiser in self.optimisers for weight in weights_of(optimiser)}
        return any(id(weight) in held for weight in module.parameters())

    def _note_optimiser(self, original: Callable[..., None], this: Optimizer, *args: Any, **kwargs: Any) -> None:
        original(this, *args, **kwargs)
        self.optimisers.append(this)

    def _backward(self, original: Callable[..., None], tensors: object, *args: object, **kwargs: object) -> None:
        if getattr(self._thread, "calls", None) is not None:
            return original(tensors, *args, **kwargs)
        for (_, network), use in list(self.uses.items()):
            if use and use.holds_old and network.gets_gradients and _is_clear(use.weight):
                use.holds_old = False
        self._thread.calls = calls = list[Call]()
        try:
            original(tensors, *args, **kwargs)
        finally:
            self._thread.calls = None
        self.count, self.location = self.count + 1, self.location or own_location()
        self.passes.update({call.network for call in calls if call.has_gradients})
        self._thread.reached = {call.network for call in calls if call.has_gradients}
        return self.arrived(tensors, calls)

    def _before_step(self, optimiser: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if getattr(self._thread, "optimiser", None) not in (None, optimiser):  # it is wrapped in another
            return None
        self._thread.optimiser, self._thread.hidden = optimiser, getattr(self._thread, "hidden", [])
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            self._step(optimiser)
            return None

        def watched_closure() -> object:  # Lightning and L-BFGS compute the loss inside the step
            loss = call_out(closure)
            self._step(optimiser)
            return loss

        if "closure" in kwargs:
            return args, {**kwargs, "closure": watched_closure}
        return (args[0], watched_closure, *args[2:]), kwargs

    def _step(self, optimiser: Optimizer) -> None:
        if self._thread.hidden:  # as in the step of a subclass that calls its parent's
            return
        if optimiser not in self.stepped:
            self.stepped[optimiser] = own_location()
        reached: set[Network] = vars(self._thread).pop("reached", set()) - self.unheld.keys()
        is_unheld = reached and not any(self.is_optimised(each.module) for each in reached)
        if is_unheld and all(map(_is_clear, weights_of(optimiser))):
            self.unheld.update(dict.fromkeys(reached, own_location()))
        for network in [each for each in list(self.passes) if each.gets_gradients]:
            if use := self._use(optimiser, network):
                self._judge(use, network)
                self._thread.hidden += [(weight, weight.grad) for weight in network.weights if weight.grad is not None]
        for weight, _ in self._thread.hidden:
            weight.grad = None

    def _after_step(self, optimiser: Optimizer, *_: object) -> None:
        if getattr(self._thread, "optimiser", None) is not optimiser:
            return
        for weight, gradient in self._thread.hidden:
            weight.grad = gradient
        self._thread.optimiser, self._thread.hidden = None, []
        for network in [each for each in list(self.passes) if each.gets_gradients and self.withholds]:
            updates = [use.updates for (_, of), use in list(self.uses.items()) if use and of is network]
            if min(updates, default=0) >= WATCHED_UPDATES or self.passes[network] >= WATCHED_PASSES:
                network.gets_gradients = False
                network.module.zero_grad(set_to_none=True)

    def _use(self, optimiser: Optimizer, network: Network) -> Use | None:
        if (optimiser, network) not in self.uses:
            held = {id(weight) for weight in weights_of(optimiser)}
            shared = [weight for weight in network.weights if weight.requires_grad and id(weight) in held]
            self.uses[optimiser, network] = Use(shared[-1], own_location()) if shared else None
        return self.uses[optimiser, network]

    def _judge(self, use: Use, network: Network) -> None:
        is_clear = _is_clear(use.weight)
        if self.passes[network] > use.passes_before:
            use.misses |= is_clear
            use.reuses |= use.holds_old and not is_clear
            use.updates += not is_clear
        use.passes_before, use.holds_old = self.passes[network], not is_clear


def weights_of(optimiser: Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimiser.param_groups for weight in group["params"]]


def _is_clear(weight: torch.Tensor) -> bool:
    return weight.grad is None or not weight.grad.any()
