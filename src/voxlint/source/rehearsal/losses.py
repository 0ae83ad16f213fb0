"""Records the loss that reaches ``backward``, once for each place in the program that calls it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from voxlint.source.rehearsal.answers import Aim
from voxlint.source.rehearsal.batches import Batch
from voxlint.source.rehearsal.loaders import SMALL_BATCH
from voxlint.source.rehearsal.networks import Call, Network
from voxlint.source.rehearsal.tape import RecordedLoss, Tape
from voxlint.source.running.origins import own_location
from voxlint.training.devices import tensors_in

MOST_TAPED = 2**22  # elements of a batch
MOST_TAPES = 24


class Recording(NamedTuple):
    """One training step, as far as the loss is concerned."""

    loss: RecordedLoss
    form: object
    aim: Aim
    outputs: Sequence[torch.Tensor]  # as the program got them
    gradient: torch.Tensor  # of the main one
    size: int  # of the batch


@dataclass(eq=False)
class Objective:
    """What one line of the program trains one network for."""

    network: Network
    location: str
    has_gradient: bool = False  # some pass has brought one that is not zero
    is_informative: bool = False  # some answer was noise, for which no loss is at its lowest
    is_followed: bool = False  # some input of the network was followed from the batch
    recording: Recording | None = None
    moved: Recording | None = None  # of a step in which the loop has flipped, turned or cropped the image


class _Open(NamedTuple):
    batch: Batch
    tape: Tape
    outputs: dict[Call, tuple[list[int], list[torch.Tensor]]]  # their slots, and copies


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.open: deque[_Open] = deque(maxlen=2)  # a loader may be read one batch ahead


class Losses:
    def __init__(self) -> None:
        self.objectives: dict[tuple[Network, str], Objective] = {}
        self._thread, self._finished = _ThreadState(), 0

    @property
    def tapes(self) -> list[Tape]:
        return [each.tape for each in self._thread.open]

    def start(self, batch: Batch) -> None:
        recordings = [objective.recording for objective in list(self.objectives.values())]
        most = SMALL_BATCH if recordings and all(recordings) else MOST_TAPED
        if self._finished >= MOST_TAPES or batch.size > most or not torch.is_grad_enabled():
            self._thread.open.clear()
        else:
            self._thread.open.append(_Open(batch, Tape(batch.entries), {}))

    def note(self, call: Call) -> None:
        """Follow what a network has returned."""
        returned = tensors_in(call.returned)
        for each in list(self._thread.open):
            if (
                each.batch is call.batch
                and call.aim
                and call.aim.is_label
                and any(tensor.requires_grad for tensor in returned)
            ):
                copies = [tensor.detach().as_subclass(torch.Tensor).clone() for tensor in returned]
                each.outputs[call] = list(map(each.tape.add, returned)), copies
            elif (
                each.batch is call.batch
                and not torch.is_grad_enabled()
                and not (each.batch.of and each.batch.of.trains)
            ):
                self._thread.open.remove(each)

    def finish(self, total: object, calls: Sequence[Call]) -> None:
        """After a backward pass from ``total``, which has reached ``calls``."""
        self._finished += 1
        if self._finished > MOST_TAPES:
            return
        location = own_location()
        for call in calls:
            objective = self.objectives.setdefault((call.network, location), Objective(call.network, location))
            objective.is_followed |= call.is_followed
            objective.has_gradient |= any(each is not None and bool(each.any()) for each in call.gradients)
            objective.is_informative |= call.aim is None
            recording, earlier = self._recording(total, call), objective.recording
            if recording and (earlier is None or recording.size < earlier.size > SMALL_BATCH):
                objective.recording = recording
            if recording and objective.moved is None and not recording.aim.is_in_place:
                objective.moved = recording

    def _recording(self, total: object, call: Call) -> Recording | None:
        totals = tensors_in(total)
        taped = next((each for each in self._thread.open if call in each.outputs), None)
        if taped is None or call.aim is None or len(totals) != 1 or totals[0].numel() != 1:
            return None
        slots, outputs = taped.outputs[call]
        gradient = call.main_gradient
        loss = taped.tape.loss(totals[0], slots, call.aim.target.key)
        if loss is None or gradient is None:
            return None
        gradient = gradient.detach().as_subclass(torch.Tensor).clone()
        return Recording(loss, call.form, call.aim, outputs, gradient, taped.batch.size)
