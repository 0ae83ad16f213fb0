"""Follows a training batch through the network and the loss."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod
from typing import cast

import torch

from voxlint.training.answers import BatchSignature, SyntheticBatch, are_classes, strays, with_all_classes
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
from voxlint.training.inputs import Batch, InputCheck, batches_of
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


def signature_of(batch: Batch, returned: object) -> BatchSignature:
    label = batch.label or (batch.image[0], 1, *batch.image[2:])
    return BatchSignature(returned, label, batch.label_dtype, max(len(batch.image) - 2, 0))


def rows_for(feed: Feed, signature: BatchSignature) -> list[Row]:
    known = [row for row in feed.labels.rows if len(row) == signature.label_channels]
    return known or signature.likely_rows()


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
    input_check = followed.input_check = InputCheck(
        network, "training", batches, {batch: batch[:2] for batch in batches}
    )
    followed.add(*input_check.faults(feed.is_guessed))
    signatures: list[tuple[Batch, BatchSignature]] = []
    for batch, shape, dtype in input_check.kinds():
        done = network.run(shape, dtype, training=True, graph=True)
        if done.error and not signatures:
            followed.add(
                NetworkRaises(
                    part="network", error=done.error, given=(shape,), module=done.module, backward=done.backward
                )
            )
        if not done.outputs:
            if not done.error:
                followed.add(NotFollowed(part="loss", why="output"))
            return
        signatures.append((batch, signature_of(batch, done.returned)))
        if len(signatures) == 1:
            followed.shapes["network", 0] = {"image": shape, "pred": signatures[0][1].main.shape}
            if not network.is_real:
                followed.needs(network.weight_bytes + done.held, shape)
    if not signatures:
        followed.add(NotFollowed(part="network", why="input"))
        return
    if feed.text and parts.loss is not None:
        followed.add(*_on_text(parts.loss, signatures[0][1], feed.text[1]))
    if feed.label is None:
        return
    if parts.loss is None:
        followed.add(*unmatched_classes(feed, signatures[0][1], "network"))
        return
    followed.shapes["loss", 0] = {"label": signatures[0][1].label, "pred": signatures[0][1].main.shape}
    followed.add(*_loss_faults(followed, input_check, parts.loss, signatures))
    if input_check.resized:
        batch, works = next(iter(input_check.resized.items()))
        signature = signature_of(batch, network.run(*batch[:2], training=True).returned)
        is_at_fault = any(fault.part == "loss" for fault in followed.of_kind(PartRaises))  # at any size
        if not is_at_fault and isinstance(error := running(parts.loss, signature, signature.likely_rows()), str):
            add_resized(followed, input_check, signature, works, error)


def add_resized(
    followed: Followed, input_check: InputCheck, signature: BatchSignature, works: Sizes | None, error: str
) -> None:
    """Note the sizes that the network rounds. They have one cause with those that it cannot take."""
    batch = next(iter(input_check.resized))
    cases = tuple(sorted({case for failed in input_check.resized for case in input_check.batches[failed]}))
    for position, fault in enumerate(followed.faults):
        if isinstance(fault, NetworkRaises) and fault.remedy == "size":
            followed.faults[position] = replace(fault, cases=tuple(sorted({*fault.cases, *cases})))
            return
    resized = ResizedOutput(
        part="network",
        severity=batch.severity,
        cases=cases,
        given=input_check.shown[batch][0],
        output=signature.main.shape,
        works=works,
        error=error,
    )
    followed.add(resized)


def unmatched_classes(feed: Feed, signature: BatchSignature, part: Part) -> Iterator[ClassWithoutOutput]:
    """The classes without an output, where no loss can say what it makes of them.

    One channel may stand for a number, or for any class.
    """
    lost = [row[0] for row in strays(list(feed.labels.rows), signature.channels) if row[0] not in IGNORED_CLASSES]
    if lost and signature.is_matched and signature.channels > 1:
        yield ClassWithoutOutput(part=part, classes=tuple(lost), channels=signature.channels, cases=holding(feed, lost))


def _loss_faults(
    followed: Followed, input_check: InputCheck, loss: Loss, signatures: list[tuple[Batch, BatchSignature]]
) -> Iterator[TrainingFault]:
    """Run the loss on each kind of batch until it raises, and judge its behaviour on the first."""
    feed = followed.feed
    for position, (batch, signature) in enumerate(signatures):
        rows = rows_for(feed, signature)
        ran = _with_every_row(loss, signature, rows)
        if isinstance(ran, str):
            error, lost = ran, strays(rows, signature.channels)
            rows = [row for row in rows if row not in lost] or signature.likely_rows()
            if lost:
                ran = running(loss, signature, rows)
            if isinstance(ran, str):
                cases = tuple(input_check.batches.get(batch, ())) if position else ()
                given = (signature.main.shape, signature.label)
                fault = PartRaises(part="loss", severity=batch.severity, cases=cases, error=ran, given=given)
                faults, mended = _with_remedies(fault, loss, input_check, batch, signature, rows)
                yield from faults
                if not position:
                    yield from _hidden_faults(followed, mended, rows, lost)
                return
            if not position:
                yield _without_output(feed, lost, signature.channels, error)
        if not position:
            yield from _behaviour(followed, loss, ran, rows)
            yield from _unused_outputs(feed, signature)


def _with_remedies(
    fault: PartRaises, loss: Loss, input_check: InputCheck, batch: Batch, signature: BatchSignature, rows: list[Row]
) -> tuple[list[PartRaises], Mended | None]:
    """One fault for each change that the loss needs in order to run, and the loss after them."""
    if _runs_on_two(loss, input_check.network, batch, rows):
        return [replace(fault, remedy="batch")], None
    if Trial(loss, next(signature.ladder()), rows).is_detached():
        return [replace(fault, remedy="detached")], None
    if (mended := mend(loss, signature, rows)) is None:
        return [fault], None
    faults = []
    if mended.is_resized:
        cases = input_check.cases_with_label_apart() or fault.cases
        faults.append(replace(fault, remedy=batch.size_remedy(signature.main.shape), cases=cases))
        sized = signature.with_label_on_output()
        if isinstance(error := running(loss, sized, rows), str):
            fault = replace(fault, error=error, given=(sized.main.shape, sized.label))
    if mended.remedy:
        faults.append(replace(fault, remedy=mended.remedy, channels=mended.signature.channels))
    return faults, mended


def _hidden_faults(
    followed: Followed, mended: Mended | None, rows: list[Row], lost: list[Row]
) -> Iterator[TrainingFault]:
    """What a loss that raises would still do wrong once it is mended. ``lost`` are the classes without a channel."""
    if mended is None:
        yield NotFollowed(part="loss", why="raises")
        return
    loss, signature = mended.loss, mended.signature
    if lost and mended.remedy != "channels":
        if isinstance(ran := _with_every_row(loss, signature, [*rows, *lost]), str):
            yield _without_output(followed.feed, lost, signature.channels, ran)
        else:
            rows = [*rows, *lost]
    goal = followed.goal
    yield from _behaviour(followed, loss, signature, rows)
    if mended.remedy == "channels":  # validation still meets the network's own channels
        followed.goal = goal


def _without_output(feed: Feed, lost: list[Row], channels: int, error: str) -> ClassWithoutOutput:
    classes = tuple(row[0] for row in lost)
    return ClassWithoutOutput(
        part="loss", severity="error", classes=classes, channels=channels, error=error, cases=holding(feed, classes)
    )


def _behaviour(followed: Followed, loss: Loss, signature: BatchSignature, rows: list[Row]) -> Iterator[TrainingFault]:
    """Judge a loss that runs, and note what it drives the network's output to."""
    judge = LossJudge(loss, signature, rows, followed.feed.may_be_empty)
    fault = judge.fault()
    followed.goal = judge.goal
    if isinstance(fault, ClassWithoutOutput):
        yield replace(fault, cases=holding(followed.feed, fault.classes))
    elif isinstance(fault, NoGradient) and fault.channels == (0,) and _drops_background(followed, signature, rows):
        yield replace(fault, severity="note")
    elif fault:
        yield fault


def _on_text(loss: Loss, signature: BatchSignature, text: str) -> Iterator[PartRaises]:
    synthetic, call = (
        SyntheticBatch(next(signature.ladder()), signature.likely_rows()),
        cast(Callable[..., object], loss),
    )
    thrown = attempt(
        "loss", partial(call, synthetic.returned(synthetic.noise().sigmoid()), [text] * signature.label[0])
    )
    if isinstance(thrown, Thrown):
        yield PartRaises(part="loss", error=thrown.text, given=(signature.main.shape,), remedy="text")


def _drops_background(followed: Followed, signature: BatchSignature, rows: list[Row]) -> bool:
    """Whether the first channel stands for class 0, and the post-processing and the metric do without it."""
    parts, synthetic = followed.parts, SyntheticBatch(signature, with_all_classes(rows, signature))
    if parts.post_pred is None or not synthetic.is_index:
        return False
    post = PostProcessing(parts.post_pred, parts.post_label, followed.feed)
    with suppress(Stopped, CannotRun):
        return not Scoring(post, parts.metric, synthetic, False, SyntheticBatch.returned).reads_background()
    return False


def _runs_on_two(loss: Loss, network: Network, batch: Batch, rows: list[Row]) -> bool:
    """Whether it fails only because the batch is one of one."""
    if batch.image[0] != 1:
        return False
    pair = batch.with_image((2, *batch.image[1:]))
    done = network.run(*pair[:2], training=True, graph=True)
    return bool(done.outputs) and not isinstance(running(loss, signature_of(pair, done.returned), rows), str)


def _with_every_row(loss: Loss, signature: BatchSignature, rows: list[Row]) -> BatchSignature | str:
    """Run the loss so that every class gets a turn, although a batch of scans holds only a few."""
    ran = running(loss, signature, rows)
    is_partial = not isinstance(ran, str) and not signature.space(signature.label) and len(rows) > signature.label[0]
    return running(loss, signature, rows[::-1]) if is_partial else ran


def _unused_outputs(feed: Feed, signature: BatchSignature) -> Iterator[OutputWithoutClass]:
    rows = list(feed.labels.rows)
    is_index = signature.label_channels == 1 < signature.channels and are_classes(rows)
    if feed.labels.complete and is_index and rows and not strays(rows, signature.channels):
        unused = tuple(channel for channel in range(signature.channels) if (channel,) not in rows)
        if unused:
            yield OutputWithoutClass(part="network", unused=unused)
