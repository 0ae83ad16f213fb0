"""Follows a training batch through the network and the loss."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod
from typing import cast

import torch

from voxlint.training.answers import Matchup, Scene, are_classes, strays, with_all_classes
from voxlint.training.calls import Thrown, attempt
from voxlint.training.devices import CannotRun
from voxlint.training.faults import (
    ClassWithoutOutput,
    NetworkRaises,
    NoGradient,
    NotFollowed,
    OutputWithoutClass,
    Part,
    PartRaises,
    ResizedOutput,
    TrainingFault,
)
from voxlint.training.feed import Feed, Row, Sizes
from voxlint.training.inputs import Admission, Batch, batches_of
from voxlint.training.loss import LossJudge
from voxlint.training.network import Network
from voxlint.training.parts import Followed, Parts
from voxlint.training.postprocessing import PostProcessing, Stopped
from voxlint.training.remedies import Mended, mend
from voxlint.training.scoring import Scoring
from voxlint.training.trial import Loss, Trial, running

IGNORED_CLASSES = (255.0, -1.0, -100.0)  # by custom, where no loss says so


def bytes_of(shape: Sizes, dtype: str) -> int:
    return prod(shape) * getattr(torch, dtype).itemsize


def matchup_of(batch: Batch, returned: object) -> Matchup:
    label = batch.label or (batch.image[0], 1, *batch.image[2:])
    return Matchup(returned, label, batch.label_dtype, max(len(batch.image) - 2, 0))


def rows_for(feed: Feed, matchup: Matchup) -> list[Row]:
    known = [row for row in feed.labels.rows if len(row) == matchup.label_channels]
    return known or matchup.likely_rows()


def holding(feed: Feed, classes: Sequence[float]) -> tuple[int, ...]:
    return tuple(sorted({case for value in classes for case in feed.labels.rows.get((value,), ())}))


def follow_training(followed: Followed, network: Network) -> None:
    try:
        _train(followed, network, followed.feed, followed.parts)
    except CannotRun as reason:
        part: Part = "loss" if ("network", 0) in followed.shapes else "network"
        followed.add(NotFollowed(part=part, why="cannot run", error=str(reason)))


def _train(followed: Followed, network: Network, feed: Feed, parts: Parts) -> None:
    batches = batches_of(feed, network)
    admission = followed.admission = Admission(network, "training", batches, {batch: batch[:2] for batch in batches})
    followed.add(*admission.faults(feed.is_guessed))
    matchups: list[tuple[Batch, Matchup]] = []
    for batch, shape, dtype in admission.kinds():
        done = network.run(shape, dtype, training=True, graph=True)
        if done.error and not matchups:
            followed.add(
                NetworkRaises(
                    part="network", error=done.error, given=(shape,), module=done.module, backward=done.backward
                )
            )
        if not done.outputs:
            if not done.error:
                followed.add(NotFollowed(part="loss", why="output"))
            return
        matchups.append((batch, matchup_of(batch, done.returned)))
        if len(matchups) == 1:
            followed.shapes["network", 0] = {"image": shape, "pred": matchups[0][1].main.shape}
            if not network.is_real:
                followed.needs(network.weight_bytes + done.held, shape)
    if not matchups:
        followed.add(NotFollowed(part="network", why="input"))
        return
    if feed.text and parts.loss is not None:
        followed.add(*_on_text(parts.loss, matchups[0][1], feed.text[1]))
    if feed.label is None:
        return
    if parts.loss is None:
        followed.add(*unmatched_classes(feed, matchups[0][1], "network"))
        return
    followed.shapes["loss", 0] = {"label": matchups[0][1].label, "pred": matchups[0][1].main.shape}
    followed.add(*_loss_faults(followed, admission, parts.loss, matchups))
    if admission.resized:
        batch, works = next(iter(admission.resized.items()))
        matchup = matchup_of(batch, network.run(*batch[:2], training=True).returned)
        is_at_fault = any(fault.part == "loss" for fault in followed.of_kind(PartRaises))  # at any size
        if not is_at_fault and isinstance(error := running(parts.loss, matchup, matchup.likely_rows()), str):
            add_resized(followed, admission, matchup, works, error)


def add_resized(followed: Followed, admission: Admission, matchup: Matchup, works: Sizes | None, error: str) -> None:
    """Note the sizes that the network rounds. They have one cause with those that it cannot take."""
    batch = next(iter(admission.resized))
    cases = tuple(sorted({case for failed in admission.resized for case in admission.batches[failed]}))
    for position, fault in enumerate(followed.faults):
        if isinstance(fault, NetworkRaises) and fault.remedy == "size":
            followed.faults[position] = replace(fault, cases=tuple(sorted({*fault.cases, *cases})))
            return
    resized = ResizedOutput(
        part="network",
        severity=batch.severity,
        cases=cases,
        given=admission.shown[batch][0],
        output=matchup.main.shape,
        works=works,
        error=error,
    )
    followed.add(resized)


def unmatched_classes(feed: Feed, matchup: Matchup, part: Part) -> Iterator[ClassWithoutOutput]:
    """The classes without an output, where no loss can say what it makes of them.

    One channel may stand for a number, or for any class.
    """
    lost = [row[0] for row in strays(list(feed.labels.rows), matchup.channels) if row[0] not in IGNORED_CLASSES]
    if lost and matchup.is_matched and matchup.channels > 1:
        yield ClassWithoutOutput(part=part, classes=tuple(lost), channels=matchup.channels, cases=holding(feed, lost))


def _loss_faults(
    followed: Followed, admission: Admission, loss: Loss, matchups: list[tuple[Batch, Matchup]]
) -> Iterator[TrainingFault]:
    """Run the loss on each kind of batch until it raises, and judge its behaviour on the first."""
    feed = followed.feed
    for position, (batch, matchup) in enumerate(matchups):
        rows = rows_for(feed, matchup)
        ran = _with_every_row(loss, matchup, rows)
        if isinstance(ran, str):
            error, lost = ran, strays(rows, matchup.channels)
            rows = [row for row in rows if row not in lost] or matchup.likely_rows()
            if lost:
                ran = running(loss, matchup, rows)
            if isinstance(ran, str):
                cases = tuple(admission.batches.get(batch, ())) if position else ()
                given = (matchup.main.shape, matchup.label)
                fault = PartRaises(part="loss", severity=batch.severity, cases=cases, error=ran, given=given)
                faults, mended = _with_remedies(fault, loss, admission, batch, matchup, rows)
                yield from faults
                if not position:
                    yield from _hidden_faults(followed, mended, rows, lost)
                return
            if not position:
                yield _without_output(feed, lost, matchup.channels, error)
        if not position:
            yield from _behaviour(followed, loss, ran, rows)
            yield from _unused_outputs(feed, matchup)


def _with_remedies(
    fault: PartRaises, loss: Loss, admission: Admission, batch: Batch, matchup: Matchup, rows: list[Row]
) -> tuple[list[PartRaises], Mended | None]:
    """One fault for each change that the loss needs in order to run, and the loss after them."""
    if _runs_on_two(loss, admission.network, batch, rows):
        return [replace(fault, remedy="batch")], None
    if Trial(loss, next(matchup.ladder()), rows).is_detached():
        return [replace(fault, remedy="detached")], None
    if (mended := mend(loss, matchup, rows)) is None:
        return [fault], None
    faults = []
    if mended.is_resized:
        cases = admission.cases_with_label_apart() or fault.cases
        faults.append(replace(fault, remedy=batch.size_remedy(matchup.main.shape), cases=cases))
        sized = matchup.with_label_on_output()
        if isinstance(error := running(loss, sized, rows), str):
            fault = replace(fault, error=error, given=(sized.main.shape, sized.label))
    if mended.remedy:
        faults.append(replace(fault, remedy=mended.remedy, channels=mended.matchup.channels))
    return faults, mended


def _hidden_faults(
    followed: Followed, mended: Mended | None, rows: list[Row], lost: list[Row]
) -> Iterator[TrainingFault]:
    """What a loss that raises would still do wrong once it is mended. ``lost`` are the classes without a channel."""
    if mended is None:
        yield NotFollowed(part="loss", why="raises")
        return
    loss, matchup = mended.loss, mended.matchup
    if lost and mended.remedy != "channels":
        if isinstance(ran := _with_every_row(loss, matchup, [*rows, *lost]), str):
            yield _without_output(followed.feed, lost, matchup.channels, ran)
        else:
            rows = [*rows, *lost]
    goal = followed.goal
    yield from _behaviour(followed, loss, matchup, rows)
    if mended.remedy == "channels":  # validation still meets the network's own channels
        followed.goal = goal


def _without_output(feed: Feed, lost: list[Row], channels: int, error: str) -> ClassWithoutOutput:
    classes = tuple(row[0] for row in lost)
    return ClassWithoutOutput(
        part="loss", severity="error", classes=classes, channels=channels, error=error, cases=holding(feed, classes)
    )


def _behaviour(followed: Followed, loss: Loss, matchup: Matchup, rows: list[Row]) -> Iterator[TrainingFault]:
    """Judge a loss that runs, and note what it drives the network's output to."""
    judge = LossJudge(loss, matchup, rows, followed.feed.may_be_empty)
    fault = judge.fault()
    followed.goal = judge.goal
    if isinstance(fault, ClassWithoutOutput):
        yield replace(fault, cases=holding(followed.feed, fault.classes))
    elif isinstance(fault, NoGradient) and fault.channels == (0,) and _drops_background(followed, matchup, rows):
        yield replace(fault, severity="note")
    elif fault:
        yield fault


def _on_text(loss: Loss, matchup: Matchup, text: str) -> Iterator[PartRaises]:
    scene, call = Scene(next(matchup.ladder()), matchup.likely_rows()), cast(Callable[..., object], loss)
    thrown = attempt("loss", partial(call, scene.returned(scene.noise().sigmoid()), [text] * matchup.label[0]))
    if isinstance(thrown, Thrown):
        yield PartRaises(part="loss", error=thrown.text, given=(matchup.main.shape,), remedy="text")


def _drops_background(followed: Followed, matchup: Matchup, rows: list[Row]) -> bool:
    """Whether the first channel stands for class 0, and the post-processing and the metric do without it."""
    parts, scene = followed.parts, Scene(matchup, with_all_classes(rows, matchup))
    if parts.post_pred is None or not scene.is_index:
        return False
    post = PostProcessing(parts.post_pred, parts.post_label, followed.feed)
    with suppress(Stopped, CannotRun):
        return not Scoring(post, parts.metric, scene, False, Scene.returned).reads_background()
    return False


def _runs_on_two(loss: Loss, network: Network, batch: Batch, rows: list[Row]) -> bool:
    """Whether it fails only because the batch is one of one."""
    if batch.image[0] != 1:
        return False
    pair = batch.with_image((2, *batch.image[1:]))
    done = network.run(*pair[:2], training=True, graph=True)
    return bool(done.outputs) and not isinstance(running(loss, matchup_of(pair, done.returned), rows), str)


def _with_every_row(loss: Loss, matchup: Matchup, rows: list[Row]) -> Matchup | str:
    """Run the loss so that every class gets a turn, although a batch of scans holds only a few."""
    ran = running(loss, matchup, rows)
    is_partial = not isinstance(ran, str) and not matchup.space(matchup.label) and len(rows) > matchup.label[0]
    return running(loss, matchup, rows[::-1]) if is_partial else ran


def _unused_outputs(feed: Feed, matchup: Matchup) -> Iterator[OutputWithoutClass]:
    rows = list(feed.labels.rows)
    is_index = matchup.label_channels == 1 < matchup.channels and are_classes(rows)
    if feed.labels.complete and is_index and rows and not strays(rows, matchup.channels):
        unused = tuple(channel for channel in range(matchup.channels) if (channel,) not in rows)
        if unused:
            yield OutputWithoutClass(part="network", unused=unused)
