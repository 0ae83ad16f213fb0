"""The label holds a class for which the network has no output channel.

One-hot encoding and cross entropy raise on it, but only when such a case is drawn. Other losses train on it wrongly. A
class that the loss ignores or maps to a channel is fine. The classes come from a `Spec`, from one file, or with
`voxels=True` from every file. A channel whose class is in no case is a note.

Bad:
    check_training(loader(), unet(out_channels=2), dice)
Good:
    check_training(loader(), unet(out_channels=3), dice)
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.checks._training import numbers, worded
from voxlint.model.finding import Finding
from voxlint.model.wording import counted, quoted, verb
from voxlint.training.faults import ClassWithoutOutput, OutputWithoutClass
from voxlint.training.parts import Followed

MOST_SPELT = 8  # classes in a fix


def find(followed: Followed) -> Iterator[Finding]:
    label = quoted([followed.feed.label])
    for fault in followed.of_kind(ClassWithoutOutput):
        classes = f"{verb(fault.classes, 'class', 'classes')} {numbers(fault.classes)}"
        message = f"{label} holds {classes}, but the network has {counted(fault.channels, 'output channel')}"
        yield worded(followed, fault, "class-without-output", message, _fix(followed, fault), (), fault.error)
    for unused in followed.of_kind(OutputWithoutClass):
        classes = f"{verb(unused.unused, 'class', 'classes')} {numbers(unused.unused)}"
        message = f"no case holds {classes}, for which the network has an output"
        yield worded(followed, unused, "class-without-output", message, "check out_channels against the data")


def _fix(followed: Followed, fault: ClassWithoutOutput) -> str:
    feed, spelling = followed.feed, followed.spelling
    held = sorted({int(row[0]) for row in feed.labels.rows} | set(map(int, fault.classes)))
    room, is_map = max(fault.channels, 2), any(len(form.label or ()) > 2 for form in feed.forms)
    widen, by_mapping = f"set out_channels={held[-1] + 1}", ""
    if is_map:
        widen += ", which counts the background"
        by_mapping = f" with {spelling.name('MapLabelValue')}"
    may_widen = held[0] >= 0 and held[-1] < 255
    if len(held) > room:
        lost = [int(value) for value in fault.classes]
        merge = f"map {numbers(lost)} to a class that has a channel{by_mapping}"
        return f"{widen}, or {merge}" if may_widen else f"{merge}, or have the loss ignore {verb(lost, 'it', 'them')}"
    moved = {old: new for new, old in enumerate(held) if old != new}
    if is_map and len(moved) <= MOST_SPELT:
        renumber = f"add {spelling.call('MapLabelValue', feed.label, list(moved), list(moved.values()))} after loading"
    elif held == list(range(1, len(held) + 1)):
        renumber = "subtract 1 from each label"
    else:
        renumber = f"renumber the classes as 0 to {len(held) - 1}{by_mapping}"
    if len(held) == room and (feed.labels.complete or held[0] == 1):
        return f"the classes must run from 0 to {room - 1}: {renumber}"
    return f"{widen}, or {renumber}" if may_widen else renumber
