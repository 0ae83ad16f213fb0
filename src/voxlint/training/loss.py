"""Judges a loss by what it does with right and wrong answers, so that it need not be known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import isclose, isfinite

import torch

from voxlint.training.answers import CONFIDENT, BatchSignature, Goal, Reading, are_classes, strays, with_all_classes
from voxlint.training.calls import Thrown
from voxlint.training.faults import (
    ActivationFlaw,
    Broadcast,
    ClassWithoutOutput,
    MisleadingLoss,
    NoGradient,
    NotFollowed,
    TrainingFault,
    WrongActivation,
)
from voxlint.training.feed import Row
from voxlint.training.pairing import balanced_axis, is_scrambled
from voxlint.training.softmaxes import Softmax
from voxlint.training.trial import Loss, Trial

MARGINS = (CONFIDENT, 4.0, 2.0, 1.0)  # under label smoothing the best answer is not the most confident
CLEARLY = 0.03  # as a share of the gap between the right answer's loss and a wrong one's
BARELY = 1e-5  # a logit
_UNTOLD = NotFollowed(part="loss", why="behaviour")


def _same(first: float, second: float) -> bool:
    return isclose(first, second, rel_tol=1e-4, abs_tol=1e-5)


class LossJudge:
    """Finds the first fault in a loss that runs. ``signature`` is one on which the loss runs with ``rows``."""

    def __init__(self, loss: Loss, signature: BatchSignature, rows: Sequence[Row], may_be_empty: bool) -> None:
        self._loss, self._rows, self._may_be_empty, self._given = loss, list(rows), may_be_empty, signature
        is_dense, classes = signature.space(signature.label), len(with_all_classes(rows, signature))
        batch = min(signature.label[0], 2) if is_dense else 2 * classes + 1
        options = (signature.resized(batch=batch, level=True), signature.resized(batch=batch))
        self._signature = next((p for p in options if p.is_matched and not Trial(loss, p, rows).error()), signature)
        self._activation, self._channels = signature.main.activation, signature.channels
        self.goal = Goal()

    def fault(self) -> TrainingFault | None:
        """The first that is found, since each test rests on those before it."""
        if not self._signature.is_matched:
            return self._narrow_output() or _UNTOLD
        fault = self._first_fault()
        if isinstance(fault, MisleadingLoss) and fault.why in ("reversed", "endless") and self._is_swapped():
            return replace(fault, why="swapped")
        return fault

    def _first_fault(self) -> TrainingFault | None:
        tests = (
            self._scrambled, self._softmax, self._broadcast, self._regression, self._strays, self._gradient,
            self._classes, self._jump, self._finite, self._idle_cases,
        )  # fmt: skip
        return next(filter(None, (test() for test in tests)), None)

    def _is_swapped(self) -> bool:
        def swapped(output: torch.Tensor, label: torch.Tensor) -> object:
            return self._loss(label, output)

        runs = not Trial(swapped, self._signature, self._rows).error()
        return runs and not LossJudge(swapped, self._signature, self._rows, False)._first_fault()

    def _narrow_output(self) -> TrainingFault | None:
        """Test for an output of one channel, where the loss would take one for each of the label's channels."""
        wide = self._given.with_channels(self._given.label_channels)
        if self._channels > 1 or not wide.is_matched or Trial(self._loss, wide, self._rows).error():
            return None
        judge, trial = LossJudge(self._loss, wide, self._rows, False), Trial(self._loss, self._given, self._rows)
        noise = trial.synthetic.noise()
        spread = Trial(self._loss, wide, self._rows).value(noise.repeat_interleave(wide.channels, 1))
        if judge._regression() or judge.goal.reading != "values" or not _same(trial.value(noise), spread):
            return None
        return Broadcast(part="loss", over="label", holds_classes=False)

    def _scrambled(self) -> TrainingFault | None:
        return MisleadingLoss(part="loss", why="scrambled") if is_scrambled(self._trial(self._rows)) else None

    def _trial(self, rows: Sequence[Row]) -> Trial:
        return Trial(self._loss, self._signature, rows, self.goal.wanted)

    def _wrong(self, why: ActivationFlaw, *numbers: float) -> WrongActivation:
        name = self._activation.name
        return WrongActivation(
            part="network" if name else "loss", why=why, activation=name, channels=self._channels, numbers=numbers
        )

    def _softmax(self) -> TrainingFault | None:
        """Test for a softmax over other numbers than a voxel's channels, and for one activation after another."""
        own, trial = self._activation, self._trial(self._rows)
        if "softmax" in own.name and (self._channels == 1 or own.axis != 1):
            return replace(self._wrong("one channel" if own.axis == 1 else "axis"), axis=own.axis)
        synthetic = trial.synthetic
        space = {axis for axis, size in enumerate(synthetic.index.shape[1:], 2) if size > 1}
        is_exclusive = synthetic.is_index or (self._channels > 1 and bool((synthetic.rows.sum(1) == 1).all()))
        found = trial.softmaxes()
        if space and is_exclusive and (balanced := balanced_axis(trial)) is not None:
            found.append(Softmax(0, (balanced,)))
        for size, axes in found:
            if size == 1 == self._channels:
                return NoGradient(part="loss", why="one channel", channels=self._dead(trial), of=1)
            is_heat_map = set(axes) == space and not is_exclusive
            if axes and 1 not in axes and are_classes(self._rows) and not is_heat_map:
                return WrongActivation(part="loss", why="axis", activation="", channels=self._channels, axis=axes[0])
        if stacked := trial.stacked_activation():
            return WrongActivation(part="loss", why="stacked", activation=stacked, channels=self._channels)
        return None

    def _broadcast(self) -> TrainingFault | None:
        """Whether scores can change places, among the cases or the channels, and leave the loss as it was."""
        trial = self._trial(self._rows if len(self._rows) > 1 else self._signature.likely_rows())
        synthetic = trial.synthetic
        is_large = not synthetic.is_index and synthetic.rows.abs().max() > 1
        answers = (
            synthetic.spread(synthetic.rows) if is_large else 0.1 + 0.8 * synthetic.hot,
            synthetic.noise().sigmoid(),
        )
        losses = [trial.value(answer) for answer in answers]
        flat = synthetic.label.flatten()[0].expand_as(synthetic.label)
        if not all(map(isfinite, losses)) or _same(losses[0], trial.value(answers[0], flat)):
            return None
        holds_classes = are_classes(self._rows) and not strays(self._rows, self._channels)
        for axis in (0, 1):
            applies = synthetic.is_index if axis else min(self._given.label[0], len(synthetic.index)) > 1
            if applies and all(_same(loss, trial.value(own.roll(1, axis))) for loss, own in zip(losses, answers)):
                return Broadcast(part="loss", over="channels" if axis else "batch", holds_classes=holds_classes)
        return None

    def _regression(self) -> TrainingFault | None:
        """Test whether the label's own values are the best output, and whether the network can reach them."""
        trial = self._trial(self._rows)
        if trial.synthetic.is_index:
            return None
        values = trial.synthetic.spread(trial.synthetic.rows)
        low, high = float(values.min()), float(values.max())
        step, right = 0.05 * (high - low or abs(high) or 1), trial.value(values)
        nudges = (step, -step, step * (values >= values.mean()), -step * (values <= values.mean()))
        if not all(right < trial.value(values + nudge) for nudge in nudges):
            return None
        self.goal, own = Goal("values"), self._activation
        return self._wrong("range", low, high) if own.low - low > step or high - own.high > step else None

    def _strays(self) -> TrainingFault | None:
        """Test for classes beyond the channels. One is fine where the loss ignores it, or gives it a channel itself."""
        if self.goal.reading:
            return None
        if not are_classes(self._rows) or (self._signature.label_channels > 1 and max(map(max, self._rows)) > 1):
            return self._beyond_probabilities()
        if not (beyond := strays(self._rows, self._channels)):
            return None
        trial = self._trial(self._rows)
        synthetic = trial.synthetic
        gradient = trial.gradient(torch.full_like(synthetic.hot, 0.5), activate=False)
        if isinstance(gradient, Thrown) or len(synthetic.index.unique()) < len(self._rows):
            return _UNTOLD
        pulls = {row: -gradient.movedim(1, -1)[synthetic.index == n].mean(0) for n, row in enumerate(self._rows)}
        if not (counted := [row for row in beyond if pulls[row].any()]):
            return None
        rises = [float(pull.max()) for row, pull in pulls.items() if row not in beyond and pull.max() > 0]
        least = min(rises, default=0.0) / 4 if synthetic.is_index else 0.0
        wanted = {row: tuple((pull > least).float().tolist()) for row, pull in pulls.items() if pull.any()}
        self.goal = Goal(wanted=wanted)
        lost = [row for row in counted if not any(wanted[row])] if synthetic.is_index else counted * self._overshoots()
        if not lost:
            return None
        self.goal = Goal()
        return ClassWithoutOutput(part="loss", classes=tuple(row[0] for row in lost), channels=self._channels)

    def _overshoots(self) -> bool:
        """Whether a label beyond 0 and 1 takes the loss lower than a perfect answer to a binary one does."""
        trial = self._trial(self._rows)
        synthetic = trial.synthetic
        answer = synthetic.hot if synthetic.activation.name else synthetic.logits()
        binary = trial.value(answer, synthetic.hot.reshape(synthetic.label.shape).to(synthetic.label.dtype))
        return not trial.value(answer) > min(binary, 0) - 0.01

    def _beyond_probabilities(self) -> TrainingFault | None:
        trial = self._trial(self._rows)
        rows = trial.synthetic.rows
        if trial.synthetic.is_index or (rows.min() >= 0 and rows.max() <= 1):
            return None
        if _falls_without_end(trial):
            return MisleadingLoss(part="loss", why="unbounded", numbers=(float(rows.min()), float(rows.max())))
        return _UNTOLD

    def _gradient(self) -> TrainingFault | None:
        dead = self._dead(self._trial(self._rows if self.goal.reading else self._class_rows()))
        return NoGradient(part="loss", channels=dead, of=self._channels) if dead else None

    def _dead(self, trial: Trial) -> tuple[int, ...]:
        noise = trial.synthetic.noise()
        found = [trial.gradient(scores) for scores in (noise, noise.sigmoid())]
        if not (gradients := [gradient for gradient in found if not isinstance(gradient, Thrown)]):
            return ()
        moved = torch.cat(gradients).abs().movedim(1, 0).flatten(1).amax(1)
        return tuple(channel for channel in range(self._channels) if moved[channel] < 1e-12)

    def _jump(self) -> TrainingFault | None:
        """Test for a term on hard decisions.

        It leaps between barely right and barely wrong, unknown to the gradient.
        """
        if self.goal.reading in (None, "values"):
            return None
        trial = self._trial(self._class_rows())
        sides = [trial.synthetic.logits(margin) for margin in (BARELY, -BARELY)]
        right, wrong = (trial.value(self._activation(side)) for side in sides)
        if not wrong - right > 100 * BARELY * max(abs(right), 1):
            return None
        first, second = map(trial.gradient, sides)
        if isinstance(first, Thrown) or isinstance(second, Thrown) or (first - second).norm() > 0.01 * first.norm():
            return None  # the decisions only weigh what has a gradient
        return NoGradient(part="loss", why="jumps", channels=(), of=self._channels)

    def _class_rows(self) -> list[Row]:
        rounded = [tuple(float(round(value)) for value in row) for row in self._rows]
        return self.goal.trained_rows(rounded, self._signature)

    def _classes(self) -> TrainingFault | None:
        if self.goal.reading and not (are_classes(self._rows) and max(map(max, self._rows)) == 1):
            return None
        trial = self._trial(self._class_rows())
        hot, own = trial.synthetic.hot, self._activation
        right, wrong = trial.value(0.01 + 0.98 * hot), trial.value(0.99 - 0.98 * hot)
        if wrong < right > trial.value(trial.synthetic.noise().sigmoid()):
            return MisleadingLoss(part="loss", why="reversed", numbers=(right, wrong))
        if not wrong > right:
            return _UNTOLD
        clearly, noise = CLEARLY * (wrong - right), trial.synthetic.noise()
        is_exclusive = self._channels > 1 and _same(trial.value(noise), trial.value(noise + noise[:, :1].flip(0) + 1))
        reading = self.goal.reading or ("logits" if is_exclusive else _reading(trial, clearly))
        self.goal = self.goal._replace(reading=reading, is_exclusive=is_exclusive)
        if own.name == "unknown":
            return NotFollowed(part="network", why="activation")
        if reading == "log-probabilities" and own.name not in ("log_softmax", "logsigmoid"):
            return self._wrong("not log")
        if reading in ("probabilities", "mixed") and (own.low, own.high) != (0, 1):
            return self._wrong("missing")
        if reading == "logits" and not own.name and _falls_without_end(trial):
            return MisleadingLoss(part="loss", why="endless")
        reached = _lowest(trial, activate=True)
        if reading == "mixed" or (reading == "logits" and reached > _lowest(trial, activate=False) + clearly):
            return self._wrong("doubled", reached)
        if reading == "values" and not own.name and _is_bounded(trial):
            return replace(self._wrong("missing"), severity="note")
        return self._exclusion(trial, reached, clearly)

    def _exclusion(self, trial: Trial, reached: float, clearly: float) -> TrainingFault | None:
        """Whether a softmax meets a label whose channels do not exclude each other."""
        sums = trial.synthetic.table.sum(1)
        if trial.synthetic.is_index or self._channels == 1 or bool((sums == 1).all()) or not are_classes(self._rows):
            return None
        is_softmax = self.goal.is_exclusive or "softmax" in self._activation.name
        if is_softmax or reached > _lowest(self._trial(self._signature.likely_rows()), activate=True) + clearly:
            return self._wrong("overlap" if sums.max() > 1 else "no background")
        return None

    def _finite(self) -> TrainingFault | None:
        def is_not_finite(rows: Sequence[Row]) -> bool:
            trial = self._trial(rows)
            return not isfinite(trial.value(self._activation(trial.synthetic.noise()))) and not trial.error()

        if is_not_finite(self._rows):
            return MisleadingLoss(part="loss", why="not finite")
        may_be_empty = self._may_be_empty and self._signature.space(self._signature.label)
        if may_be_empty and is_not_finite([min(self._rows, key=_foreground)]):
            return MisleadingLoss(part="loss", why="empty")
        return None

    def _idle_cases(self) -> TrainingFault | None:
        """Test for cases that get no gradient.

        A loop over the batch may keep only its last turn, but half a batch may also be unlabelled on purpose.
        """
        trial = self._trial(self._rows)
        if trial.synthetic.index.ndim == 1 or isinstance(gradient := trial.gradient(trial.synthetic.noise()), Thrown):
            return None
        is_idle = not gradient.flatten(1).any(1).all()
        return (
            NoGradient(part="loss", severity="note", why="cases", channels=(), of=self._channels) if is_idle else None
        )


def _reading(trial: Trial, clearly: float) -> Reading:
    synthetic = trial.synthetic
    hot, perfect = synthetic.hot, trial.value(synthetic.hot)
    far = [trial.value(synthetic.logits(a * CONFIDENT, -b * CONFIDENT)) for a, b in ((1, 1), (1, 2), (2, 1))]
    if max(far) - min(far) < clearly / 10 and far[0] < perfect - clearly:
        return "logits"
    if perfect < 0 and _same(3 * perfect, trial.value(3 * hot)) and _same(-perfect, trial.value(-hot)):
        return "log-probabilities"
    # Ever surer of the background: a ratio of sums passes through a pole, and a logarithm fails.
    ray = [trial.value(synthetic.logits(1, -0.002 * 1.6**power)) for power in range(22)]
    changes = [after - before for before, after in pairwise(ray)]
    risen = next((position for position, change in enumerate(changes) if change > clearly), len(changes))
    outside = trial.gradient(-synthetic.logits(3), activate=False)
    is_clamped = isinstance(outside, Thrown) or not outside.any()
    if is_clamped or not all(map(isfinite, ray)) or any(change < -clearly for change in changes[risen:]):
        wrongs = [trial.value(-synthetic.logits(scale * CONFIDENT)) for scale in (1, 2)]
        return "mixed" if perfect > clearly and wrongs[1] > 1.5 * wrongs[0] > 3 else "probabilities"
    if min(ray) >= perfect - clearly / 10 and trial.value(1.1 * hot) >= perfect:
        return "values"
    return "mixed" if _is_bounded(trial) and far[0] > min(ray) + clearly else "logits"


def _foreground(row: Row) -> tuple[float, float]:
    return sum(map(abs, row[1:])), abs(row[0])


def _lowest(trial: Trial, activate: bool) -> float:
    """The loss of the right answer at its best confidence."""
    synthetic = trial.synthetic
    answers = (
        synthetic.activation(synthetic.logits(margin)) if activate else synthetic.logits(margin) for margin in MARGINS
    )
    return min(
        filter(isfinite, map(trial.value, (*answers, synthetic.activation(synthetic.hot)))), default=float("nan")
    )


def _falls_without_end(trial: Trial) -> bool:
    losses = [trial.value(trial.synthetic.logits(scale * CONFIDENT)) for scale in (1, 2, 4)]
    return losses[0] > losses[1] + 0.1 > losses[2] + 0.2


def _is_bounded(trial: Trial) -> bool:
    """Whether the loss levels off for large outputs, as a ratio does and a distance does not."""
    near, far = (trial.value(trial.synthetic.logits(scale * CONFIDENT)) for scale in (5, 10))
    return abs(far - near) < 0.05 * abs(near) + 0.01
