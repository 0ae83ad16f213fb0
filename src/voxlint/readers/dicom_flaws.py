"""Holds the tags of a DICOM series against the even stack of slices that every reader makes of it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from voxlint.model.header import Flaw
from voxlint.model.wording import counted

SLACK = 0.2  # of the distance between slices; scanners round their positions
LEAST_TILT = 0.02  # in radians; the cosines of an orientation are rounded too
_ALIKE = 0.02
NO_SPACING = Flaw("unplaced", "its slices have no PixelSpacing")
_NOBODY = re.compile(r"anon[a-z]*|unknown|none|null|n/?a|removed|(de-?identified|patient ?_?(id)?)|0*|x+", re.I)


class Tags(NamedTuple):
    """What a header takes from DICOM's tags beside the geometry."""

    flaws: tuple[Flaw, ...] = ()
    patient: str = ""


def patient_digest(patient_id: object) -> str:
    """A hash of a patient's id; empty for what anonymisers write in place of one."""
    text = str(patient_id or "").strip(" \0")
    return "" if _NOBODY.fullmatch(text) else blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()


def numbers(value: object, count: int) -> tuple[float, ...] | None:
    """The first ``count`` of a tag's values, from pydicom or from ITK's text; ``None`` where it has no such."""
    values = value.split("\\") if isinstance(value, str) else value
    if not isinstance(values, Iterable):
        return None
    try:
        found = tuple(map(float, values))[:count]
    except (TypeError, ValueError):
        return None
    return found if len(found) == count and np.isfinite(found).all() else None


def lies_evenly(indices: Sequence[int], positions: Iterable[object]) -> bool:
    """Whether a few slices, from the first to the last, lie where even spacing would put them."""
    points = _points(positions)
    if points is None:
        return False
    step = (points[-1] - points[0]) / (indices[-1] - indices[0])
    off = points - points[0] - np.outer(np.subtract(indices, indices[0]), step)
    return bool(np.linalg.norm(off, axis=1).max() < SLACK / 2 * np.linalg.norm(step))


def mixed_planes(orientations: Iterable[object], spacings: Iterable[object]) -> tuple[Flaw, ...]:
    """A flaw if slices differ in ImageOrientationPatient or PixelSpacing. A reader takes the first one's for all."""
    for name, values, count in (("orientation", orientations, 6), ("pixel spacing", spacings, 2)):
        found = np.array([each for value in values if (each := numbers(value, count))])
        if len(found) and np.abs(found - found[0]).max() > _ALIKE * np.abs(found).max():
            return (Flaw("merged", f"its slices differ in their {name}"),)
    return ()


def stacking_flaws(positions: Sequence[object]) -> tuple[Flaw, ...]:
    """The flaws in each slice's ImagePositionPatient, given in the order in which the reader stacks them."""
    if len(positions) < 2:
        return ()
    points = _points(positions)
    if points is None:
        return (Flaw("unplaced", "its slices have no ImagePositionPatient"),)
    offsets = points - points[0]
    reach = np.linalg.norm(offsets, axis=1)
    if reach.max() < 1e-3:
        return ()  # a series in time
    heights = offsets @ offsets[reach.argmax()] / reach.max()
    steps = np.diff(np.sort(heights))
    repeats = int((steps < 1e-2 * steps.max()).sum()) if steps.min() < 1e-2 else 0
    if repeats:
        return (Flaw("repeats", f"its {len(points)} slices lie at only {len(points) - repeats} positions"),)
    if abs(np.sign(np.diff(heights)).sum()) < len(steps):
        return (Flaw("order", "its InstanceNumbers do not follow the positions of its slices"),)
    usual = float(np.sort(steps)[(len(steps) - 1) // 2])
    multiples = steps / usual
    if np.abs(multiples - 1).max() <= SLACK:
        return ()
    even = f"and the reader puts all {steps.mean():.3g} mm apart"
    if multiples.min() > 1 - SLACK and np.abs(multiples - multiples.round()).max() <= SLACK:
        missing = counted(int(multiples.round().sum()) - len(steps), "slice")
        return (Flaw("gaps", f"it lacks {missing} of {usual:.3g} mm, {even}"),)
    return (Flaw("gaps", f"its slices lie {steps.min():.3g} to {steps.max():.3g} mm apart, {even}"),)


def dropped_tilt(positions: Sequence[object], orientation: object, pixel: object) -> tuple[Flaw, ...]:
    """A flaw if the slices do not run along their normal, where ITK stacks them."""
    points, cosines = _points(positions), numbers(orientation, 6)
    if points is None or cosines is None:
        return ()
    run = points[-1] - points[0]
    aside, reach = np.linalg.norm(np.reshape(cosines, (2, 3)) @ run), np.linalg.norm(run)
    if aside <= max(*(numbers(pixel, 2) or (1.0,)), LEAST_TILT * reach):
        return ()
    tilt = np.degrees(np.arcsin(min(float(aside / reach), 1.0)))
    return (Flaw("tilt", f"its gantry was tilted by {tilt:.2g} degrees, so its last slice lands {aside:.3g} mm aside"),)


def _points(positions: Iterable[object]) -> np.ndarray | None:
    found = [numbers(position, 3) for position in positions]
    return None if None in found else np.array(found)
