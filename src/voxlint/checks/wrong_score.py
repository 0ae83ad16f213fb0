"""The validation score does not tell a right answer from a wrong one.

The right answer, a hesitant one and wrong ones are put in the place of the network's output, and run through the real
post-processing and metric. The right one must get the score of the label itself, and a mistake in any class must cost
something. A score that the background alone brings near 1 is a note. Steps that look at a voxel's neighbours, such as
`KeepLargestConnectedComponent`, are tried on real labels, which needs `voxels=True`.

In a rehearsal it is the score that the program itself prints or logs. That must also be independent of earlier
validations and of the order of the cases.

Bad:
    post = T.Activations(softmax=True)
    check_training(loader(), unet(), dice, post_pred=post, metric=monai.metrics.DiceMetric())
Good:
    post = T.AsDiscrete(argmax=True, to_onehot=3)
    check_training(loader(), unet(), dice, post_pred=post, metric=monai.metrics.DiceMetric())
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.checks._training import part_name, worded
from voxlint.model.finding import Finding, Severity
from voxlint.training.faults import WrongScore
from voxlint.training.parts import Followed

_DISCRETE = "make the prediction discrete in post_pred, by argmax or by a sigmoid and a threshold"
_OF_PROGRAMS = {
    "not best": (
        "with a perfect network, this program prints {}",
        "check the formula, and that prediction and label reach it discrete and in one form",
    ),
    "blind": (
        "this program prints {} whether the network is right or wrong",
        "check that each batch's score is added to it, and that it is computed from the network's output",
    ),
    "last batch": ("only the last batch counts towards {}", "add up the scores of all batches"),
    "carried over": (
        "with a perfect network, this program prints {} after a worse validation, and {} before it",
        "reset the metric, or empty its list, at the start of each validation",
    ),
    "level": (
        "this program prints {} in place of {} if all logits of a perfect network are raised alike, which the softmax"
        " of its loss allows",
        "take the argmax over the channels, in place of a sigmoid or a threshold",
    ),
    "order": (
        "with one batch wrong, this program prints {} if that comes first, and {} if it comes last",
        "aggregate once after the loop; a mean of running means weighs the first cases most",
    ),
    "soft": (
        "with a right but hesitant network, this program prints {} in place of {}",
        "make the prediction discrete before it is scored, by argmax or by a sigmoid and a threshold of 0.5",
    ),
}


def find(followed: Followed) -> Iterator[Finding]:
    for fault in followed.of_kind(WrongScore):
        yield worded(followed, fault, "wrong-score", *_wording(fault, part_name(followed, fault)))


def finding(why: str, quoted: str, location: str, severity: Severity = "warning", other: str = "") -> Finding:
    """On a score that a program shows. ``other`` is the number that it shows in the pass that it is compared with."""
    message, fix = _OF_PROGRAMS[why]
    return Finding("wrong-score", severity, (), None, (), message.format(quoted, other), fix, location=location)


def _wording(fault: WrongScore, name: str) -> tuple[str, str]:
    scores = [f"{number:.3g}" for number in fault.numbers]
    fix = _DISCRETE if fault.remedy else "give prediction and label one form, and match the activation to the loss's"
    if fault.why == "blind" and fault.part != "metric":
        fix = "use argmax over two channels or more, on axis 0 of a case; for one, a single sigmoid and a cut at 0.5"
        return f"{name} makes the same prediction of the right answer, its opposite and noise", fix
    if fault.why == "blind":
        return f"{name} gives {scores[0]} to the right answer, to its opposite and to noise", fix
    if fault.why == "not best":
        return f"{name} gives the right answer {scores[0]}, where the label itself gets {scores[1]}", fix
    if fault.why == "soft":
        return f"{name} gives a right but hesitant answer {scores[0]} in place of {scores[1]}", fix
    if fault.why == "background":
        message = (
            f"{name} gives {scores[0]} for finding nothing, where {fault.numbers[1]:.0%} of the voxels are foreground"
        )
        return message, "set include_background=False, or use a score of overlap such as Dice"
    if fault.why == "undefined":
        return f"{name} is not a number on the classes that these cases hold", "put every class into validation"
    if fault.why == "ranks":
        return f"{name} ranks probabilities, but is given discrete predictions", "give it the softmax, without argmax"
    if fault.why == "unscored":
        fix = "give it one-hot channels or num_classes, and include_background=True where channel 0 is a class"
        return f"{name} does not score class {fault.channel}: mistakes in it cost nothing", fix
    message = f"{name} erases {fault.numbers[0]:.0%} of class {fault.channel} from the true label itself"
    return message, "keep as many components as the class has, or leave that class out of the step"
