"""Judges the recorded losses, by the same tests as ``check_training``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_flatten

from voxlint.checks import find_all, misaligned, no_gradient
from voxlint.model.finding import Finding
from voxlint.source.rehearsal.forms import Head
from voxlint.source.rehearsal.losses import Objective, Recording
from voxlint.training.answers import BatchSignature
from voxlint.training.calls import Thrown, attempt
from voxlint.training.devices import CannotRun
from voxlint.training.faults import NotFollowed
from voxlint.training.feed import Feed, Row
from voxlint.training.loss import LossJudge
from voxlint.training.parts import Followed, Parts
from voxlint.training.trial import Trial

MOST_ROWS = 32
MOST_OPPOSED = 0.05  # of the foreground, for the label still to be what the loss wants


class LossVerdict(NamedTuple):
    findings: list[Finding]
    said: str  # what was checked, or why not
    is_gap: bool = False
    wants_label: bool | None = None  # whether the label, as it is, is the right answer; None where that is not known


class _RecordedBatchSignature(BatchSignature):
    """A recorded loss has its shapes written into it, so no other size can be tried."""

    def resized(self, side: int | None = None, batch: int | None = None, level: bool = False) -> BatchSignature:
        return self

    def ladder(self) -> Iterator[BatchSignature]:
        yield self


def verdict_on(objective: Objective, has_label: bool) -> LossVerdict:
    """``has_label``: some network of the program was given the label, so that others are only its helpers."""
    name = type(objective.network.module).__name__
    if objective.is_informative and not objective.has_gradient:
        return LossVerdict([no_gradient.finding(name, objective.location)], "it gives no gradient")
    if not (objective.is_followed or has_label):
        return LossVerdict([], "the network's input could not be followed from the batch", is_gap=True)
    recording = objective.recording
    if objective.is_informative and recording is None:
        return LossVerdict([], "it gives a gradient; its target is not a label of the batch", wants_label=False)
    if recording is not None and recording.loss.real_label is None:
        return LossVerdict([], "it was run; its target is not a label of the batch", wants_label=False)
    try:
        if recording is None or not _is_faithful(recording):
            return LossVerdict([], "it is computed in a way that voxlint cannot repeat", is_gap=True)
        if objective.moved and _leaves_label_behind(objective.moved):
            return LossVerdict([misaligned.finding(objective.location)], "it was tried on the right answer")
        return _judged(objective, recording)
    except CannotRun as reason:
        return LossVerdict([], str(reason), is_gap=True)


def _judged(objective: Objective, recording: Recording) -> LossVerdict:
    aim, loss, label = recording.aim, recording.loss, recording.loss.real_label
    assert label is not None
    wants_label = _wants_label(recording)
    if loss.has_other_images or not aim.is_in_place:
        if wants_label:
            return LossVerdict([], "its gradient leads to the label; it depends on more than that", wants_label=True)
        return LossVerdict([], "it depends on more than the output and the label", True, False)
    signature = _RecordedBatchSignature(recording.form, tuple(label.shape), str(label.dtype)[6:], aim.numbers.ndim - 1)
    rows = _rows(recording, signature)
    if Trial(loss, signature, rows).error():
        return LossVerdict([], "it does not run on other labels than the real one", True, wants_label)
    fault = LossJudge(loss, signature, rows, may_be_empty=False).fault()
    if isinstance(fault, NotFollowed):
        return LossVerdict([], "what it makes of a right answer could not be told", True, wants_label)
    if fault is None:
        return LossVerdict(
            [], "it is lowest for the right answer, and its gradient leads there", wants_label=wants_label
        )
    followed = Followed("training", Feed("image", aim.target.key, {}), Parts(), faults=[fault])
    findings = [replace(finding, step=None, location=objective.location) for finding in find_all(followed)]
    return LossVerdict(findings, "it was tried on right and wrong answers", wants_label=wants_label)


def _gradient(recording: Recording, main: torch.Tensor, activates: bool) -> torch.Tensor | None:
    """That of the recorded loss for the real label, with ``main`` in the place of the main output."""
    head, label, free = recording.aim.head, recording.loss.real_label, main.clone().requires_grad_()
    assert label is not None
    leaves = [leaf for leaf in tree_flatten(recording.form)[0] if isinstance(leaf, Head | torch.Tensor)]

    def run() -> torch.Tensor:
        assert label is not None
        given = head.activation(free) if activates else free
        outputs = [given.clone() if leaf is head else own.clone() for leaf, own in zip(leaves, recording.outputs)]
        return torch.autograd.grad(recording.loss(outputs, label.clone()), free)[0]

    with torch.enable_grad():
        gradient = attempt("loss", run)
    return None if isinstance(gradient, Thrown) else gradient


def _main_output(recording: Recording) -> torch.Tensor:
    leaves = [leaf for leaf in tree_flatten(recording.form)[0] if isinstance(leaf, Head | torch.Tensor)]
    return next(output for leaf, output in zip(leaves, recording.outputs) if leaf is recording.aim.head)


def _is_faithful(recording: Recording) -> bool:
    """Whether the recording gives the gradient that the program itself has given."""
    gradient = _gradient(recording, _main_output(recording), activates=False)
    if gradient is None:
        return False
    tolerance = 1e-3 * float(recording.gradient.nan_to_num().abs().max())
    return torch.allclose(gradient, recording.gradient, atol=tolerance, equal_nan=True)


def _leaves_label_behind(recording: Recording) -> bool:
    """Whether the loss wants the label where it lay in the batch, although the loop has moved the image."""
    aim, (items, _, voxels) = recording.aim, recording.aim.target.voxels.shape
    if aim.numbers.numel() != items * voxels or recording.loss.real_label is None or not _is_faithful(recording):
        return False
    unmoved = torch.arange(items * voxels, dtype=aim.numbers.dtype).view(aim.numbers.shape)
    return not _wants_label(recording) and _wants_label(recording._replace(aim=aim._replace(numbers=unmoved)))


def _wants_label(recording: Recording) -> bool:
    """Whether the gradient at an undecided output leads to the answer that the network was made to give."""
    aim, right = recording.aim, _main_output(recording)
    gradient = _gradient(recording, torch.zeros_like(right), activates=True)
    if gradient is None:
        return False
    wanted = aim.target.at(aim.numbers)
    pull = -gradient.sum(1) if gradient.ndim > wanted.ndim > 2 else -gradient.reshape(wanted.shape)
    if not aim.target.holds_classes:
        return bool((pull * wanted).sum() > 0)
    strongest = torch.where(wanted, pull, 0).amax(1, keepdim=True)
    opposed = torch.where(wanted, pull < 0, pull > strongest).any(1)
    foreground = wanted[:, 1:] if aim.target.is_index and aim.target.space else wanted
    return bool(opposed.sum() <= MOST_OPPOSED * foreground.any(1).sum())


def _rows(recording: Recording, signature: BatchSignature) -> list[Row]:
    """What the label holds at a voxel. A batch shows only some of the classes, so those of the output are added."""
    target = recording.aim.target
    columns = target.voxels.movedim(1, -1).flatten(0, 1).float()
    found = (columns.round() if target.holds_classes else columns).unique(dim=0)
    if len(found) > MOST_ROWS:
        found = found[torch.linspace(0, len(found) - 1, MOST_ROWS).long()]
    rows = {tuple(row) for row in found.tolist()}
    if target.holds_classes and target.voxels.shape[1] == 1 and (target.is_plain or len(rows) == 1):
        rows.update(signature.likely_rows())
    return sorted(rows)
