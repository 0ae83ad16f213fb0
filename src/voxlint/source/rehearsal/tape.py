"""Records how a loop computes its loss, so that the same can be computed of other outputs and labels."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from voxlint.runtime.errors import call_out
from voxlint.source.rehearsal.provenance import Layout, storage_id
from voxlint.training.devices import tensors_in

MOST_CALLS = 5000
_Identity = tuple[int, Layout, torch.dtype, bool]  # equal for a tensor and its alias, as a MetaTensor and its data


@dataclass(frozen=True)
class _Slot:
    """Stands for a tensor in a recorded call."""

    number: int


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: Any  # the positional and the named ones, with a slot for each tensor
    given: list[int]
    results: list[int]
    with_gradient: bool
    decision: bool | None  # where the loop has branched on a tensor


class Diverged(Exception):
    """With these tensors the loop would have taken another branch than the recorded one."""


class Tape:
    """Every call of torch's that depends on one batch or on the network's output for it."""

    def __init__(self, entries: Mapping[Hashable, torch.Tensor]) -> None:
        self._slots: dict[_Identity, int] = {}
        self._tensors: list[torch.Tensor] = []  # by slot; they keep their storages' addresses from being used again
        self._constants: dict[int, torch.Tensor] = {}  # as each was when it was first used
        self._calls: list[_Call] = []
        self._entries = {key: self.add(entry) for key, entry in entries.items()}
        self._constants.update({self._entries[key]: _copy(entry) for key, entry in entries.items()})

    def add(self, tensor: torch.Tensor) -> int:
        """Follow a tensor from now on, and give its slot."""
        self._slots[_identity(tensor)] = len(self._tensors)
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def arguments(self, args: object, kwargs: object, tensors: Sequence[torch.Tensor]) -> object:
        """Those of a call that is about to be made, or ``None`` if it need not be recorded."""
        followed = (self._slots.get(_identity(tensor)) for tensor in tensors)
        if len(self._calls) >= MOST_CALLS or all(slot is None for slot in followed):
            return None
        return tree_map_only(torch.Tensor, self._slot, (tuple(args), dict(kwargs)))  # type: ignore[arg-type, call-overload]

    def record(self, function: Callable[..., object], arguments: object, result: object) -> None:
        name, made = getattr(function, "__name__", ""), tensors_in(result)
        if not made and name not in ("__bool__", "__setitem__"):
            return
        given: list[int] = []
        tree_map_only(_Slot, lambda slot: given.append(slot.number), arguments)
        decision = bool(result) if name == "__bool__" else None
        self._calls.append(_Call(function, arguments, given, [*map(self.add, made)], torch.is_grad_enabled(), decision))

    def loss(self, total: torch.Tensor, outputs: Sequence[int], label: Hashable) -> RecordedLoss | None:
        """The part that leads to ``total``. ``outputs`` are the slots of what the network returned."""
        if (last := self._slots.get(_identity(total))) is None:
            return None
        needed, calls, is_reduced = {storage_id(total)}, [], True
        for call in reversed(self._calls):
            touched = [*call.results, *call.given[:1] * (call.function.__name__ == "__setitem__")]
            is_needed = any(storage_id(self._tensors[slot]) in needed for slot in touched)
            if is_needed or (call.decision is not None and not is_reduced):
                calls.append(call)
                needed.update(storage_id(self._tensors[slot]) for slot in call.given)
                is_reduced = is_reduced and all(self._tensors[slot].numel() == 1 for slot in call.given)
        used = {slot for call in calls for slot in call.given}
        constants = {slot: tensor for slot, tensor in self._constants.items() if slot in used}
        made = {slot for call in calls for slot in call.results}
        others = {slot: _copy(self._tensors[slot]) for slot in used - made - {*constants, *outputs}}
        return RecordedLoss(calls[::-1], constants | others, outputs, self._entries.get(label, -1), last)

    def _slot(self, tensor: torch.Tensor) -> _Slot:
        if (slot := self._slots.get(_identity(tensor))) is None:
            slot = self.add(tensor)
            self._constants[slot] = _copy(tensor)
        return _Slot(slot)


@dataclass
class RecordedLoss:
    """A loop's loss as a function of the network's output and the label, for tensors of the recorded shapes."""

    calls: Sequence[_Call]
    constants: Mapping[int, torch.Tensor]
    outputs: Sequence[int]
    label: int
    total: int

    @property
    def real_label(self) -> torch.Tensor | None:
        """``None`` where the loss does not depend on the label."""
        return self.constants.get(self.label)

    @property
    def has_other_images(self) -> bool:
        """Whether it depends on further images, such as a map of weights, which would not suit another label."""
        others = (tensor for slot, tensor in self.constants.items() if slot != self.label)
        return any(sum(size > 1 for size in each.shape) > 1 and each.unique().numel() > 1 for each in others)

    def __call__(self, returned: object, label: torch.Tensor) -> torch.Tensor:
        held = {slot: tensor.clone() for slot, tensor in self.constants.items()}
        held.update(zip(self.outputs, tensors_in(returned)))
        held[self.label] = label
        for call in self.calls:
            args, kwargs = tree_map_only(_Slot, lambda slot: held[slot.number], call.arguments)
            with torch.set_grad_enabled(call.with_gradient):
                result = call_out(call.function, *args, **kwargs)
            if call.decision is not None and result != call.decision:
                raise Diverged
            held.update(zip(call.results, tensors_in(result)))
        return held[self.total]


def _identity(tensor: torch.Tensor) -> _Identity:
    layout = Layout.of(tensor) if tensor.layout is torch.strided else Layout((), (), id(tensor))
    return storage_id(tensor), layout, tensor.dtype, tensor.requires_grad


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().as_subclass(torch.Tensor).clone()
