"""The right answer does not minimise the loss, or the loss is not a number.

The loss is run on the right answer and on wrong ones. A score used as a loss rewards the wrong ones. Cross entropy on
targets outside 0 to 1 falls without end. Weights taken from class counts are infinite on a patch without foreground.
A `reshape` in place of a `permute` pairs the wrong voxels, and swapped arguments seldom raise.

Bad:
    check_training(loader(), unet(), lambda output, label: 1 - dice(output, label))
Good:
    check_training(loader(), unet(), lambda output, label: dice(output, label))
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.checks._training import part_name, worded
from voxlint.model.finding import Finding
from voxlint.model.privacy import private
from voxlint.model.wording import quoted
from voxlint.training.faults import MisleadingLoss
from voxlint.training.parts import Followed


def find(followed: Followed) -> Iterator[Finding]:
    for fault in followed.of_kind(MisleadingLoss):
        name, values = part_name(followed, fault), [f"{number:.3g}" for number in fault.numbers]
        if fault.why == "reversed":
            message = f"{name} is {values[0]} for the right answer and lower, {values[1]}, for its opposite"
            fix = "minimise 1 minus the score, or its negative"
        elif fault.why == "swapped":
            message = f"{name} has the output and the label in each other's place"
            fix = "give it the output first, and the label second"
        elif fault.why == "scrambled":
            message = f"{name} holds each voxel of the label against another place in the output"
            fix = "move axes with permute or movedim, never with view or reshape, and keep both in one order"
        elif fault.why == "endless":
            message = f"{name} falls without end as the logits grow"
            fix = "apply a sigmoid or a softmax in the loss"
        elif fault.why == "unbounded":
            reach = private(f"runs from {' to '.join(values)}", "leaves 0 to 1")
            message = f"{name} falls without end, since {quoted([followed.feed.label])} {reach}"
            fix = "bring the label into 0 to 1, or use a loss for regression"
        else:
            message = f"{name} is not finite"
            if fault.why == "empty":
                message += " on a batch that holds only background"
            fix = "add a small constant under each division and logarithm"
        yield worded(followed, fault, "misleading-loss", message, fix)
