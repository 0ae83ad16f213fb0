"""An output channel gets no gradient from the loss, or one term of the loss gives none.

A softmax over one channel is constant, which is what remains of two when the background is dropped before it. A
sigmoid with `include_background=False` leaves the first channel untrained, and an argmax then reads noise. It is a
note where the post-processing and the metric never read that channel. A Dice term on an argmax changes the number
that is logged, and trains nothing. A rehearsal also finds a gradient that is zero, never computed, never used, or
cleared before the step.

Bad:
    check_training(loader(), unet(), monai.losses.DiceLoss(False, to_onehot_y=True, sigmoid=True))
Good:
    check_training(loader(), unet(), monai.losses.DiceLoss(False, to_onehot_y=True, softmax=True))
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.checks._training import SOFT_SCORES, numbers, part_name, worded
from voxlint.model.finding import Finding
from voxlint.model.wording import verb
from voxlint.training.faults import NoGradient
from voxlint.training.parts import Followed

_OF_PROGRAMS = {
    "zero": (
        "the gradient that this loss gives {} is zero everywhere, so nothing is learnt",
        "remove what has no slope between output and loss, such as rounding or nearest-neighbour sampling",
    ),
    "detached": ("this backward pass does not reach {}, so nothing is learnt", SOFT_SCORES),
    "cleared": (
        "the gradients of {} are cleared between the backward pass and this step, so nothing is learnt",
        "call zero_grad() before the backward pass, or after the step",
    ),
    "no step": (
        "no optimiser's step follows this backward pass, so {} learns nothing",
        "call step() on the optimiser",
    ),
    "no backward": (
        "this step comes after no backward pass, so {} learns nothing",
        "call backward() on the loss before the step",
    ),
}


def finding(network: str, location: str, why: str = "zero") -> Finding:
    """On a program's own loop."""
    message, fix = _OF_PROGRAMS[why]
    return Finding("no-gradient", "warning", (), None, (), message.format(network), fix, location=location)


def find(followed: Followed) -> Iterator[Finding]:
    for fault in followed.of_kind(NoGradient):
        yield worded(followed, fault, "no-gradient", *_wording(fault, part_name(followed, fault)))


def _wording(fault: NoGradient, name: str) -> tuple[str, str]:
    if fault.why == "one channel":
        effect = "it gives no gradient" if fault.channels else "that term of it gives no gradient"
        return (
            f"{name} takes a softmax or a cross entropy over one channel, so {effect}",
            "use a sigmoid or BCEWithLogitsLoss in its place, or set out_channels=2 and give it class indices",
        )
    if fault.why == "jumps":
        return f"a term of {name} counts hard decisions, and gives no gradient", SOFT_SCORES
    if fault.why == "cases":
        return f"{name} gives no gradient to some cases of a batch", "sum it over all cases, unless some have no label"
    if len(fault.channels) == fault.of:
        fix = f"{SOFT_SCORES}; take a softmax before the background is dropped"
        return f"{name} gives the network's output no gradient at all", fix
    channels = f"{verb(fault.channels, 'channel', 'channels')} {numbers(fault.channels)}"
    fix = "set include_background=True, or take a softmax over all channels first"
    return f"{name} gives no gradient to output {channels} of {fault.of}", fix
