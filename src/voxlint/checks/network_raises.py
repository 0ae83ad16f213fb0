"""The network cannot take a batch that the loader gives.

A copy without weights is run on every kind of batch: each case's size and type, the ends and awkward middles of a
range, the last short batch, and the inferer's window. The finding names the module that raises, and the nearest input
that it was seen to take.

Bad:
    check_training(loader(T.CenterSpatialCropd(keys, 30)), unet())
Good:
    check_training(loader(T.CenterSpatialCropd(keys, 32)), unet())
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.checks._training import NAMED_SQUEEZE, adding_channel, part_name, worded
from voxlint.model.edits import Insert
from voxlint.model.edits import worded as worded_edits
from voxlint.model.finding import Finding
from voxlint.model.size import show
from voxlint.model.wording import counted, quoted
from voxlint.training.faults import NetworkRaises, ResizedOutput
from voxlint.training.parts import Followed
from voxlint.training.resizing import resizing


def find(followed: Followed) -> Iterator[Finding]:
    for fault in followed.of_kind(NetworkRaises):
        details = [f"in {fault.module}"] if fault.module else []
        message, fix = _wording(followed, fault)
        yield worded(followed, fault, "network-raises", message, fix, details, fault.error)
    for resized in followed.of_kind(ResizedOutput):
        message = (
            f"{part_name(followed, resized)} turns {show(resized.given)} into {show(resized.output)}, "
            "which the label no longer fits"
        )
        fix = f"pad or crop to {show(resized.works[2:])}" if resized.works else "pad to a multiple of its strides"
        yield worded(followed, resized, "network-raises", message, _or_windows(followed, fix), (), resized.error)


def _or_windows(followed: Followed, fix: str) -> str:
    if not followed.patch:
        return fix
    return f"validate through SlidingWindowInferer(roi_size={followed.patch}), the size in training; or {fix}"


def _wording(followed: Followed, fault: NetworkRaises) -> tuple[str, str]:
    name, shape, works = part_name(followed, fault), fault.given[0], fault.works or ()
    given = f"{'the window' if fault.is_window else quoted([followed.feed.image])}"
    if fault.backward:
        return (
            f"{name} raises in the backward pass",
            "keep its output differentiable, and change no saved tensor in place",
        )
    if fault.remedy == "dtype":
        cast = followed.spelling.call("EnsureType", followed.feed.image, "dtype=torch.float32")
        fix = f"add {cast}, or the type of its weights"
        return f"{name} cannot take {given} as {fault.dtype}", fix
    if fault.remedy == "batch":
        fix = "set drop_last=True, or use a batch of two or more" if followed.split == "training" else NAMED_SQUEEZE
        return f"{name} cannot take a batch of one at {show(shape[2:])}", fix
    if fault.remedy == "channels":
        message = f"{name} takes {counted(works[1], 'channel')}, but {given} is {show(shape)}, with {shape[1]}"
        return message, f"set in_channels={shape[1]}, or give it {counted(works[1], 'channel')}, channels first"
    if fault.remedy == "channel axis":
        return f"{name} needs a channel axis, but {given} is {show(shape)}", adding_channel(followed, fault)
    if fault.remedy == "rank":
        message = f"{name} takes batches of {len(works)} axes, but {given} is {show(shape)}"
        if len(followed.patch) == 2 == len(shape) - 3:
            return message, f"validate through SliceInferer(roi_size={followed.patch}), along the axis of training"
        return message, "match its spatial_dims to the data, with one channel axis before the spatial ones"
    if fault.remedy != "size":
        return f"{name} raises on {given} at {show(shape)}", "check its arguments against this shape"
    message = f"{name} cannot take {given} at {show(shape[2:])}"
    steps = fault.multiple[0] if len(set(fault.multiple)) == 1 else fault.multiple
    is_odd = any(size % step for size, step in zip(shape[2:], fault.multiple))
    multiples = f"; sizes must be multiples of {steps}" if is_odd else ""
    edits = resizing(followed, fault)
    if edits and isinstance(edits[0], Insert):
        return message, _or_windows(followed, worded_edits(edits, followed.spelling) + multiples)
    if edits:
        pad = f", and {worded_edits(edits[1:], followed.spelling)}" if edits[1:] else ""
        return message, _or_windows(followed, f"{edits[0]}, the nearest size that works{pad}{multiples}")
    place = f"after step {followed.first_step - 1}, " if followed.run and followed.first_step else ""
    change = "set roi_size" if fault.is_window else f"{place}crop, pad or resize"
    fix = f"{change} to {show(works[2:])}, the nearest size that works"
    if fault.smaller:
        fix = f"{change} to {show(fault.smaller[2:])} or {show(works[2:])}, the nearest sizes that work"
    if is_odd and not fault.is_window:
        multiples += f", as {followed.spelling.name('DivisiblePad')}(k={steps}) gives"
    return message, _or_windows(followed, fix + multiples)
