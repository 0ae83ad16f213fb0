"""Pictures a scan with the saved mask on it, beside where the mask should lie."""

from __future__ import annotations

import numpy as np
import torch
from monai.data import MetaTensor

from voxlint.replay.overlay import Preview, fullest_slice, panel
from voxlint.source.rehearsal.predictions.images import Image


def picture(saved: Image, scan: Image, label: Image | None) -> bytes:
    """A PNG file of the slice that holds most of the right answer."""
    wanted = np.asarray(label.voxels.any(-1)) if label and label.space == scan.space else scan.bright_parts()
    index = (fullest_slice(wanted, 2),) if wanted.ndim == 3 else ()
    plane = MetaTensor(torch.from_numpy(scan.voxels[(..., *index, 0)].astype(np.float32))[None])
    if scan.affine is not None:
        plane.affine = torch.from_numpy(scan.affine)
    masks = {"as it is saved": _as_viewed(saved, scan, index), "where it should lie": wanted[(..., *index)]}
    panels = [panel(title, {"scan": plane, "mask": mask[None]}, "scan", "mask", True) for title, mask in masks.items()]
    caption = [f"slice {number} on axis 2" for number in index]
    panels = [each._replace(caption=caption if each.shows_label else ["no mask on this slice"]) for each in panels]
    return Preview("prediction", [panels])._repr_png_()


def _as_viewed(saved: Image, scan: Image, index: tuple[int, ...]) -> np.ndarray:
    """The mask on one slice of the scan: placed by the affines as a viewer does, or else stretched over it."""
    size, rank = np.array(saved.space)[:, None], len(scan.space)
    places = np.indices(scan.space[:2]).reshape(2, -1)
    places = np.vstack([places, *(np.full(places.shape[1], number) for number in index)])
    if saved.affine is None or scan.affine is None:
        places = ((places + 0.5) * size / np.array(scan.space)[:, None]).astype(int)
    else:
        move = np.linalg.pinv(saved.affine) @ scan.affine
        places = np.rint(move[:rank, :rank] @ places + move[:rank, 3:]).astype(int)
    is_inside = ((places >= 0) & (places < size)).all(0)
    return (saved.mask()[tuple(places * is_inside)] & is_inside).reshape(scan.space[:2])
