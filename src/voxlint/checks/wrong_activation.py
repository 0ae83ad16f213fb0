"""The network and the loss together apply the wrong activation, none, or two.

The network's last function is read from its graph. What the loss takes its input for (logits, probabilities or the
label's own values) is found by running it on right and wrong answers, so your own losses are judged too. A softmax
must run over the channels, and needs two or more, and a label that sets exactly one of them in every voxel.

Bad:
    check_training(loader(), unet(), monai.losses.DiceLoss(to_onehot_y=True))
Good:
    check_training(loader(), unet(), monai.losses.DiceLoss(to_onehot_y=True, softmax=True))
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from voxlint.checks._training import worded
from voxlint.model.edits import Rewrite
from voxlint.model.finding import Finding
from voxlint.model.privacy import private
from voxlint.model.wording import quoted
from voxlint.training.faults import WrongActivation
from voxlint.training.parts import Followed


def find(followed: Followed) -> Iterator[Finding]:
    for fault in followed.of_kind(WrongActivation):
        finding = worded(followed, fault, "wrong-activation", *_wording(fault, quoted([followed.feed.label])))
        loss = type(followed.places.get((fault.part, fault.position)))
        if fault.why == "missing" and fault.part == "loss" and loss.__module__.startswith("monai."):
            activation = "sigmoid" if fault.channels == 1 else "softmax"
            finding = replace(finding, rewrite=Rewrite(loss.__name__, arguments=((activation, True),)))
        yield finding


def _wording(fault: WrongActivation, label: str) -> tuple[str, str]:
    own, suited = fault.activation, "sigmoid" if fault.channels == 1 else "softmax"
    gives = f"the network ends in a {own}" if own else "the network gives raw logits"
    if fault.why == "missing":
        where = "end the network in nothing, and " if own else ""
        return (
            f"the loss takes probabilities, but {gives}",
            f"{where}apply a {suited} in the loss, as with {suited}=True",
        )
    if fault.why == "doubled":
        message = f"{gives}, and the loss applies an activation again, so it cannot fall below {fault.numbers[0]:.2f}"
        return message, "let the network give logits, and leave the activation to the loss"
    if fault.why == "stacked":
        message = f"the output goes through a {own}, and then into a part of the loss that takes logits"
        return message, f"remove that {own}, and leave the activation to the loss"
    if fault.why == "not log":
        return (
            f"the loss takes log-probabilities, but {gives}",
            "give it logits and use CrossEntropyLoss, or end in log_softmax",
        )
    if fault.why == "range":
        low, high = fault.numbers
        message = f"{gives}, which cannot reach the values of {label}" + private(f", {low:.3g} to {high:.3g}")
        return message, f"remove the {own}, or scale the target into its range"
    if fault.why == "one channel":
        return f"{gives} over one channel, which is the same whatever it is given", "use a sigmoid, or two channels"
    if fault.why == "axis":
        takes = gives if own else "the loss takes a softmax"
        fix = "set dim=1" if fault.channels > 1 else "use a sigmoid, since there is one channel"
        return f"{takes} over {'a spatial axis' if fault.axis else 'the batch'}, not over the channels", fix
    held = "overlap" if fault.why == "overlap" else "leave the background without a channel"
    fix = "use a sigmoid for each channel (sigmoid=True), with no cross entropy across them"
    return f"a softmax gives each voxel to exactly one channel, but the channels of {label} {held}", fix
