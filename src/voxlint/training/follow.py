"""Follows a training batch through the network and the loss."""

from __future__ import annotations

from voxlint.training.classes import unmatched_classes
from voxlint.training.devices import CannotRun
from voxlint.training.faults import NetworkRaises, NotFollowed, Part, PartRaises
from voxlint.training.inputs import InputCheck, batches_of
from voxlint.training.loss_check import LossCheck, Passed, on_text_label
from voxlint.training.network import Network
from voxlint.training.parts import Followed
from voxlint.training.trial import Loss, running


def follow_training(followed: Followed, network: Network) -> None:
    """Add the faults of a training step to ``followed``, with the shapes that its parts give."""
    feed = followed.feed
    try:
        batches = batches_of(feed, network)
        whole = {batch: (batch.image, batch.image_dtype) for batch in batches}  # there is no inferer to cut windows
        input_check = followed.input_check = InputCheck(network, "training", batches, whole)
        followed.add(*input_check.faults(feed.is_guessed))
        if passed := _through_network(followed, input_check):
            _through_loss(followed, input_check, passed)
    except CannotRun as reason:
        part: Part = "loss" if ("network", 0) in followed.shapes else "network"
        followed.add(NotFollowed(part=part, why="cannot run", error=str(reason)))


def _through_network(followed: Followed, input_check: InputCheck) -> list[Passed]:
    """Run the network forwards and backwards on each kind of batch that it takes. Empty where it gives no tensor."""
    network = input_check.network
    passed: list[Passed] = []
    for batch, shape, dtype in input_check.kinds():
        done, is_first = network.run(shape, dtype, training=True, graph=True), not passed
        if done.error and is_first:
            followed.add(
                NetworkRaises(
                    part="network", error=done.error, given=(shape,), module=done.module, backward=done.backward
                )
            )
        if not done.outputs:
            if not done.error:
                followed.add(NotFollowed(part="loss", why="output"))
            return []
        signature = batch.signature(done.returned)
        passed.append(Passed(batch, signature))
        if is_first:
            followed.shapes["network", 0] = {"image": shape, "pred": signature.main.shape}
            if not network.is_real:
                followed.needs(network.weight_bytes + done.held, shape)
    if not passed:
        followed.add(NotFollowed(part="network", why="input"))
    return passed


def _through_loss(followed: Followed, input_check: InputCheck, passed: list[Passed]) -> None:
    feed, loss, first = followed.feed, followed.parts.loss, passed[0].signature
    if feed.text and loss is not None:
        followed.add(*on_text_label(loss, first, feed.text[1]))
    if feed.label is None:
        return
    if loss is None:
        followed.add(*unmatched_classes(feed, first))
        return
    followed.shapes["loss", 0] = {"label": first.label, "pred": first.main.shape}
    followed.add(*LossCheck(loss, followed, input_check).faults(passed))
    raises_at_any_size = any(fault.part == "loss" for fault in followed.of_kind(PartRaises))
    if input_check.resized and not raises_at_any_size:
        _try_resized_output(followed, input_check, loss)


def _try_resized_output(followed: Followed, input_check: InputCheck, loss: Loss) -> None:
    """Try the loss on a batch whose size the network rounds, so that the label may no longer fit the output."""
    batch, works = next(iter(input_check.resized.items()))
    signature = batch.signature(input_check.network.run(batch.image, batch.image_dtype, training=True).returned)
    if isinstance(error := running(loss, signature, signature.likely_rows()), str):
        followed.add_resized(input_check, signature.main.shape, works, error)
