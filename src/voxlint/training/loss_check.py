"""Runs the loss on each kind of batch. One that raises gets a remedy, and one that runs goes to ``LossJudge``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

from voxlint.training.answers import BatchSignature, SyntheticBatch, strays, with_all_classes
from voxlint.training.calls import Thrown, attempt
from voxlint.training.classes import rows_for, unused_outputs
from voxlint.training.devices import CannotRun
from voxlint.training.faults import ClassWithoutOutput, NoGradient, NotFollowed, PartRaises, TrainingFault
from voxlint.training.feed import Row
from voxlint.training.inputs import Batch, InputCheck
from voxlint.training.loss import LossJudge
from voxlint.training.parts import Followed
from voxlint.training.postprocessing import PostProcessing, Stopped
from voxlint.training.remedies import Mended, mend
from voxlint.training.scoring import Scoring
from voxlint.training.trial import Loss, Trial, running


class Passed(NamedTuple):
    """A batch that has passed through the network, and what the loss is given of it."""

    batch: Batch
    signature: BatchSignature


class _Outcome(NamedTuple):
    """The loss on one kind of batch. If it raised, it was tried again without the classes that have no channel."""

    result: BatchSignature | str  # the smallest signature on which it runs, or its error
    rows: list[Row]  # of the label that gave this result
    left_out: Sequence[Row] = ()  # the classes without a channel
    first_error: str = ""  # what it raised with them


class LossCheck:
    """Finds the faults of the loss in a training step."""

    def __init__(self, loss: Loss, followed: Followed, input_check: InputCheck) -> None:
        self._loss, self._followed, self._feed, self._input_check = loss, followed, followed.feed, input_check

    def faults(self, passed: Sequence[Passed]) -> Iterator[TrainingFault]:
        """Judge the loss on the first kind of batch. On the others it only has to run."""
        first, *others = passed
        outcome = self._outcome(first.signature)
        if isinstance(outcome.result, str):
            faults, mended = self._remedies(first, outcome.rows, outcome.result, cases=())
            yield from faults
            yield from self._once_mended(mended, outcome)
            return
        if outcome.left_out:
            yield self._without_output(outcome.left_out, first.signature.channels, outcome.first_error)
        yield from self._behaviour(self._loss, outcome.result, outcome.rows)
        yield from unused_outputs(self._feed, first.signature)
        for other in others:
            outcome = self._outcome(other.signature)
            if isinstance(outcome.result, str):
                cases = tuple(self._input_check.batches.get(other.batch, ()))
                faults, _ = self._remedies(other, outcome.rows, outcome.result, cases)
                yield from faults
                return

    def _outcome(self, signature: BatchSignature) -> _Outcome:
        rows = rows_for(self._feed, signature)
        result = _with_every_row(self._loss, signature, rows)
        if not isinstance(result, str) or not (left_out := strays(rows, signature.channels)):
            return _Outcome(result, rows)
        rows = [row for row in rows if row not in left_out] or signature.likely_rows()
        return _Outcome(running(self._loss, signature, rows), rows, left_out, result)

    def _remedies(
        self, passed: Passed, rows: list[Row], error: str, cases: tuple[int, ...]
    ) -> tuple[list[PartRaises], Mended | None]:
        """One fault for each change that the loss needs in order to run, and the loss after them."""
        batch, signature = passed
        given = (signature.main.shape, signature.label)
        fault = PartRaises(part="loss", severity=batch.severity, cases=cases, error=error, given=given)
        if self._runs_on_two(batch, rows):
            return [replace(fault, remedy="batch")], None
        if Trial(self._loss, next(signature.ladder()), rows).is_detached():
            return [replace(fault, remedy="detached")], None
        if (mended := mend(self._loss, signature, rows)) is None:
            return [fault], None
        faults = []
        if mended.is_resized:
            apart = self._input_check.cases_with_label_apart() or cases
            faults.append(replace(fault, remedy=batch.size_remedy(signature.main.shape), cases=apart))
            sized = signature.with_label_on_output()
            if isinstance(next_error := running(self._loss, sized, rows), str):
                fault = replace(fault, error=next_error, given=(sized.main.shape, sized.label))
        if mended.remedy:
            faults.append(replace(fault, remedy=mended.remedy, channels=mended.signature.channels))
        return faults, mended

    def _runs_on_two(self, batch: Batch, rows: list[Row]) -> bool:
        """Whether the loss fails only because the batch is one of one."""
        if batch.image[0] != 1:
            return False
        pair = batch.with_image((2, *batch.image[1:]))
        done = self._input_check.network.run(pair.image, pair.image_dtype, training=True, graph=True)
        return bool(done.outputs) and not isinstance(running(self._loss, pair.signature(done.returned), rows), str)

    def _once_mended(self, mended: Mended | None, outcome: _Outcome) -> Iterator[TrainingFault]:
        """What a loss that raises would still do wrong after its remedies."""
        if mended is None:
            yield NotFollowed(part="loss", why="raises")
            return
        rows = outcome.rows
        if outcome.left_out and mended.remedy != "channels":
            all_rows = [*rows, *outcome.left_out]
            if isinstance(error := _with_every_row(mended.loss, mended.signature, all_rows), str):
                yield self._without_output(outcome.left_out, mended.signature.channels, error)
            else:
                rows = all_rows
        goal = self._followed.goal
        yield from self._behaviour(mended.loss, mended.signature, rows)
        if mended.remedy == "channels":  # validation still meets the network's own channels
            self._followed.goal = goal

    def _without_output(self, rows: Sequence[Row], channels: int, error: str) -> ClassWithoutOutput:
        classes = tuple(row[0] for row in rows)
        cases = self._feed.holding(classes)
        return ClassWithoutOutput(
            part="loss", severity="error", classes=classes, channels=channels, error=error, cases=cases
        )

    def _behaviour(self, loss: Loss, signature: BatchSignature, rows: list[Row]) -> Iterator[TrainingFault]:
        """Judge a loss that runs, and note what it drives the network's output to."""
        judge = LossJudge(loss, signature, rows, self._feed.may_be_empty)
        fault = judge.fault()
        self._followed.goal = judge.goal
        if isinstance(fault, ClassWithoutOutput):
            yield replace(fault, cases=self._feed.holding(fault.classes))
        elif isinstance(fault, NoGradient) and fault.channels == (0,) and self._drops_background(signature, rows):
            yield replace(fault, severity="note")
        elif fault:
            yield fault

    def _drops_background(self, signature: BatchSignature, rows: list[Row]) -> bool:
        """Whether the first channel stands for class 0, and the post-processing and the metric do without it."""
        parts, synthetic = self._followed.parts, SyntheticBatch(signature, with_all_classes(rows, signature))
        if parts.post_pred is None or not synthetic.is_index:
            return False
        post = PostProcessing(parts.post_pred, parts.post_label, self._feed)
        with suppress(Stopped, CannotRun):
            return not Scoring(post, parts.metric, synthetic, False, SyntheticBatch.returned).reads_background()
        return False


def on_text_label(loss: Loss, signature: BatchSignature, text: str) -> Iterator[PartRaises]:
    """The error of a loss that is given a list of strings for a label."""
    synthetic = SyntheticBatch(next(signature.ladder()), signature.likely_rows())
    output, labels = synthetic.returned(synthetic.noise().sigmoid()), [text] * signature.label[0]
    thrown = attempt("loss", partial(cast(Callable[..., object], loss), output, labels))
    if isinstance(thrown, Thrown):
        yield PartRaises(part="loss", error=thrown.text, given=(signature.main.shape,), remedy="text")


def _with_every_row(loss: Loss, signature: BatchSignature, rows: list[Row]) -> BatchSignature | str:
    """As ``running``. A classifier's batch may hold fewer scans than there are classes, so it is run from both ends."""
    result = running(loss, signature, rows)
    misses_rows = not signature.space(signature.label) and len(rows) > signature.label[0]
    return running(loss, signature, rows[::-1]) if misses_rows and not isinstance(result, str) else result
