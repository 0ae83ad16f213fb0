"""A saved prediction does not lie on the scan that it came from.

In a rehearsal, each image that the program writes after a prediction is read again, and held against the scan's own
file: its shape, its affine and its content. Viewers and scoring scripts need the scan's grid, so another one is a fault
even with a right affine, unless the image is saved on it too. Plots, coloured overlays and cached arrays are left
alone. The lines that the finding shows have been run on one of the cases, and have put its prediction on the scan.

Bad:
    def predict():
        steps = T.Compose([T.LoadImaged("image", ensure_channel_first=True), T.Resized("image", (8, 8, 8))])
        network, save = unet().eval(), T.SaveImage("out")
        for batch in monai.data.DataLoader(monai.data.Dataset([{"image": scan("ct")}], steps)):
            save(network(batch["image"])[0].argmax(0, keepdim=True))
    check_program(predict)
Good:
    def predict():
        steps = T.Compose([T.LoadImaged("image", ensure_channel_first=True), T.Resized("image", (8, 8, 8))])
        network, save = unet().eval(), T.SaveImage("out")
        for batch in monai.data.DataLoader(monai.data.Dataset([{"image": scan("ct")}], steps)):
            batch["pred"] = network(batch["image"]).argmax(1, keepdim=True).float()
            save(T.Invertd("pred", steps, "image")(monai.data.decollate_batch(batch)[0])["pred"])
    check_program(predict)
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from voxlint.model.finding import Finding
from voxlint.model.privacy import private

_INVERT = "undo each resampling, crop and reorientation before it is saved, as Invertd does for a Compose"
_WORDINGS = {
    "not undone": ("is {}, as the pipeline leaves it, and its scan is {}", _INVERT),
    "other shape": ("is {}, and its scan is {}", _INVERT),
    "swapped": (
        "is {}, and its scan is {}: its axes are in another order",
        "undo any reorientation; SimpleITK, Pillow and OpenCV take arrays with the axes reversed",
    ),
    "no affine": ("has an identity affine, and not that of its scan", "save it with the scan's own affine"),
    "other affine": (
        "has the shape of its scan, but another {}",
        "undo any reorientation, and save it with the scan's whole affine, as SimpleITK's CopyInformation does",
    ),
    "header": (
        "is back on its scan's voxels, but has another {}",
        "save it with the affine that the prediction has after Invertd, not with that of the batch's image",
    ),
    "fractions": (
        "holds values between its classes, since Invertd has interpolated them",
        "make it discrete after Invertd, or set nearest_interp=True",
    ),
    "one-hot": (
        "has {} one-hot channels, so a viewer shows the background first",
        "save the argmax, without to_onehot",
    ),
    "empty": (
        "is empty, although the network has found something",
        "make it discrete before it is cast to integers, by argmax or by a threshold",
    ),
    "mirrored": (
        "has its scan's grid, but lies on the scan only if {}",
        "undo the pipeline's reorientations, flips and turns; resizing it and copying the header does not",
    ),
    "elsewhere": (
        "has its scan's grid, but lies elsewhere than what the network has found",
        "undo the pipeline's crops and padding too; resizing it and copying the header does not",
    ),
    "one path": (
        "is written again for another case, so only the last one is kept",
        "give each case a name of its own, as SaveImage does with data_root_dir",
    ),
}


def finding(why: str, location: str, path: str, *shown: str) -> Finding:
    message, fix = _WORDINGS[why]
    message = f"the saved prediction{private(f' {os.path.basename(path)}')} {message.format(*shown)}"
    return Finding("misplaced-prediction", "warning", (), None, (), message, fix, location=location)


def explained(found: Finding, inverse: tuple[str, str] | None, lines: Sequence[str]) -> Finding:
    """A finding with the cause and the fix of an inverse that has failed, and the lines that are known to work."""
    details, fix = list(found.details), found.fix
    if inverse:
        cause, fix = inverse
        details.append(cause)
    if lines:
        details += ["these lines were tried, and put the network's output on its scan:", *(f"  {n}" for n in lines)]
        fix = fix if inverse else "save it by the lines above"
    return replace(found, details=tuple(details), fix=fix)
