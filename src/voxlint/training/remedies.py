"""Finds a change with which a loss that raises will run, and will then train."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from voxlint.model.header import MAX_CLASSES
from voxlint.runtime.errors import call_out
from voxlint.training.answers import BatchSignature, are_classes
from voxlint.training.devices import tensors_in
from voxlint.training.faults import Broadcast, NoGradient, Remedy
from voxlint.training.feed import Row
from voxlint.training.loss import LossJudge
from voxlint.training.trial import Loss, Trial, running


class Mended(NamedTuple):
    """A loss and its inputs after the changes with which it runs."""

    loss: Loss
    signature: BatchSignature
    remedy: Remedy | None  # beside a new size for the label
    is_resized: bool = False  # the label was given the output's size


def mend(loss: Loss, signature: BatchSignature, rows: Sequence[Row]) -> Mended | None:
    """Try each single change, and then the same on a label of the output's size. ``None`` where none helps."""
    if mended := _with_one_change(loss, signature, rows):
        return mended
    sized = signature.with_label_on_output()
    if sized == signature:
        return None
    if not isinstance(ran := running(loss, sized, rows), str):
        return Mended(loss, ran, None, is_resized=True)
    mended = _with_one_change(loss, sized, rows)
    return mended and mended._replace(is_resized=True)


def _with_one_change(loss: Loss, signature: BatchSignature, rows: Sequence[Row]) -> Mended | None:
    small = next(signature.ladder())
    tried = [Mended(changed, small, remedy) for remedy, changed in _changes(loss, small, rows)]
    for count in _channel_counts(small, rows):
        if count != small.channels and count <= MAX_CLASSES:
            tried.append(Mended(loss, small.with_channels(count), "channels"))
    return next((mended for mended in tried if _trains(mended.loss, mended.signature, rows)), None)


def _channel_counts(signature: BatchSignature, rows: Sequence[Row]) -> list[int]:
    """The numbers of output channels that would suit the label."""
    if signature.label_channels != 1 or not are_classes(rows):
        return [signature.label_channels]
    highest = int(max(rows)[0])
    return [2, 1] if highest <= 1 else [highest + 1]


def _trains(loss: Loss, signature: BatchSignature, rows: Sequence[Row]) -> bool:
    """Whether the loss runs and can train. Some changes end the error only by making it constant, or by a broadcast."""
    if Trial(loss, signature, rows).error():
        return False
    fault = LossJudge(loss, signature, rows, may_be_empty=False).fault()
    return not (isinstance(fault, Broadcast) or (isinstance(fault, NoGradient) and len(fault.channels) == fault.of))


def _changes(loss: Loss, signature: BatchSignature, rows: Sequence[Row]) -> Iterator[tuple[Remedy, Loss]]:
    channels, shape = signature.channels, signature.main.shape
    if signature.returned is not signature.outputs[0]:
        yield "heads" if len(signature.heads) > 1 else "first", lambda out, y: loss(tensors_in(out)[0], y)
    if len(shape) == signature.rank + 3:
        yield "heads", lambda out, y: loss(call_out(torch.select, out, 1, 0), y)
    yield "mean", lambda out, y: call_out(torch.mean, loss(out, y))
    if are_classes(rows):
        yield "long", lambda out, y: loss(out, y.long())
    yield "float", lambda out, y: loss(out, y.float())
    if are_classes(rows):
        yield "squeeze", lambda out, y: loss(out, y.squeeze(1).long())
    yield "channel axis" if signature.label_lacks_channel else "unsqueeze", lambda out, y: loss(out, y[:, None].float())
    yield "sigmoid", lambda out, y: loss(call_out(torch.sigmoid, out), y)
    if signature.label_channels == 1 < channels and are_classes(rows):
        join = torch.stack if len(signature.label) == 1 else torch.cat
        yield "one-hot", lambda out, y: loss(out, join([y == value for value in range(channels)], 1).float())
    if signature.label_channels == channels > 1:
        yield "argmax", lambda out, y: loss(out, y.argmax(1, keepdim=True))
