"""Why a prediction does not get back to its scan, in words."""

from __future__ import annotations

from collections.abc import Hashable

from voxlint.model.wording import quoted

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
