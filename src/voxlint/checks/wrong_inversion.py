"""The prediction does not get back to the scan's own grid intact.

`Invertd` undoes the steps of `transform` that name `orig_keys`. With another key it does nothing, in silence, and with
another `Compose` it raises, as it does after workers that a fork server starts, the default from Python 3.14. It must
come before the argmax, or use nearest neighbours. Without it, `SaveImaged` writes the resampled grid.

Bad:
    scans = loader(T.Spacingd(keys, 2.0, mode=("bilinear", "nearest")))
    undo = T.Invertd("pred", scans.dataset.transform, "image", nearest_interp=False)
    check_training(scans, unet(), post_pred=T.Compose([T.AsDiscreted("pred", argmax=True), undo]))
Good:
    scans = loader(T.Spacingd(keys, 2.0, mode=("bilinear", "nearest")))
    undo = T.Invertd("pred", scans.dataset.transform, "image", nearest_interp=False)
    check_training(scans, unet(), post_pred=T.Compose([undo, T.AsDiscreted("pred", argmax=True)]))
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from voxlint.checks._training import worded
from voxlint.model.finding import Finding
from voxlint.model.wording import quoted
from voxlint.training.faults import WrongInversion
from voxlint.training.parts import Followed

_WORDING = {
    "no such key": ("Invertd leaves {key} as it is, since the batch has no {other}", "set orig_keys={image}"),
    "untouched key": (
        "Invertd leaves {key} as it is, since no step of its transform moves {other}",
        "set orig_keys={image}, and transform to the validation data set's own Compose",
    ),
    "plain tensor": (
        "Invertd leaves {key} as it is, since that is a plain tensor or array",
        "keep the network's output a MetaTensor, or wrap it in one: MetaTensor(output)",
    ),
    "lost history": (
        "Invertd finds no record of the steps on {other}, which ToTensord, ToNumpyd and track_meta=False remove",
        "take that step out of the pipeline, and batch with MONAI's DataLoader",
    ),
    "batch": ("Invertd is given a batch, and not one item of it", "give it each item of decollate_batch(batch)"),
    "other steps": (
        "Invertd is given other steps than those that {other} went through",
        "pass the very Compose object that the validation data set holds",
    ),
    "copied steps": (
        "Invertd does not know the steps that {other} went through, since the loader's workers ran copies of them",
        "give the validation loader num_workers=0, or call torch.multiprocessing.set_start_method('spawn')",
    ),
    "interpolated": (
        "Invertd interpolates {key} after it was made discrete, which invents values between its classes",
        "put AsDiscreted after Invertd, or set nearest_interp=True",
    ),
    "saved": (
        "SaveImaged writes {key} on the grid that the pipeline made, not on the scan's own",
        "undo the pipeline first: Invertd({key}, transform, orig_keys={image})",
    ),
    "other grid": (
        "after Invertd, {key} and {other} lie on different grids, so the metric cannot compare them",
        "invert both, or leave {other} out of the pipeline's spatial steps",
    ),
}


def explained(why: str, key: Hashable, other: Hashable, image: Hashable) -> tuple[str, str]:
    """The message and the fix. ``key`` is to follow ``other`` back, and ``image`` is what the network was given."""
    message, fix = _WORDING[why]
    names = {"key": quoted([key]), "other": quoted([other]), "image": quoted([image])}
    return message.format(**names), fix.format(**names)


def find(followed: Followed) -> Iterator[Finding]:
    for fault in followed.of_kind(WrongInversion):
        message, fix = explained(fault.why, fault.key, fault.other, followed.feed.image)
        details = [] if fault.step is None else [f"see step {fault.step} of the pipeline"]
        yield worded(followed, fault, "wrong-inversion", message, fix, details, fault.error)
