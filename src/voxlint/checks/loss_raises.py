"""The loss raises on the network's output and the label.

The real loss is run on small tensors with the label's own axes, type and classes, forwards and backwards. It is called
as `loss(output, label)`. If your loop changes either first, pass a function that does the same. The fix is a change
with which the loss was seen to run and to give a gradient. The loss is then judged with that change, so that its other
faults show at once. Where a step of the pipeline has left the label at another size, that step is reported instead.

Bad:
    check_training(loader(), unet(), monai.losses.DiceLoss(softmax=True))
Good:
    check_training(loader(), unet(), monai.losses.DiceLoss(to_onehot_y=True, softmax=True))
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from voxlint.checks._training import NAMED_SQUEEZE, SOFT_SCORES, adding_channel, part_name, worded
from voxlint.model.finding import Finding
from voxlint.model.size import show
from voxlint.model.wording import quoted
from voxlint.training.faults import PartRaises
from voxlint.training.parts import Followed

_FIXES = {
    "first": "the network returns several things; hand the loss the first",
    "heads": "the network returns several heads; wrap the loss in DeepSupervisionLoss, or sum it over them",
    "mean": "reduce the loss to one number, as with reduction='mean'",
    "long": "cast the label to torch.long",
    "float": "cast the label to torch.float32",
    "squeeze": "drop the label's channel axis and cast it to torch.long: label.squeeze(1).long()",
    "unsqueeze": "give the label a channel axis, as floats: label.unsqueeze(1).float()",
    "sigmoid": "it takes probabilities; use the form that takes logits, such as BCEWithLogitsLoss",
    "argmax": "the label is one-hot already; set to_onehot_y=False, or give it class indices",
    "resize": "give the label the size of the output",
    "label size": "give the label the size of the image",
    "batch": f"it runs on a batch of two: {NAMED_SQUEEZE}",
    "detached": f"no gradient gets through it; {SOFT_SCORES}",
}


def find(followed: Followed) -> Iterator[Finding]:
    for fault in followed.of_kind(PartRaises):
        if fault.remedy == "text" and (text := followed.feed.text):
            message = f"{part_name(followed, fault)} raises on {quoted(text[:1])}, which is text and so no tensor"
            fix = "make each label a number in the data list, as with int(), or load it if it is a path"
            yield replace(worded(followed, fault, "loss-raises", message, fix, (), fault.error), keys=text[:1])
        elif fault.part == "loss":
            output, label = map(show, fault.given)
            message = f"{part_name(followed, fault)} raises on an output of {output} and a label of {label}"
            yield worded(followed, fault, "loss-raises", message, _fix(followed, fault), (), fault.error)


def _fix(followed: Followed, fault: PartRaises) -> str:
    if fault.remedy == "channel axis":
        return adding_channel(followed, fault)
    if fault.remedy == "one-hot":
        step = followed.spelling.name("AsDiscrete")
        return f"make the label one-hot, with to_onehot_y=True in MONAI's losses or else with {step}"
    if fault.remedy == "channels":
        return f"set out_channels={fault.channels}, with which it runs on this label"
    return _FIXES.get(fault.remedy or "", "match the network's out_channels and the loss's arguments to the label")
