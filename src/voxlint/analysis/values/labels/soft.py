"""What steps do to a label of probabilities, which may be interpolated but must stay what it is."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from voxlint.analysis.values.evaluator import each_after
from voxlint.model.event import Event
from voxlint.model.harms import AlteredLabel
from voxlint.model.history import IntensityMap, Operation, UserCode

_PROBABILITIES = (0.0, 0.0, 0.0, 0.0, 0.25, 0.5, 0.75, 1.0)  # mostly background, as labels are
_DRAWS = 4


def soft_harms(ops: Sequence[Operation], with_images: Callable[[int], bool]) -> list[Event]:
    """The harm of each step that treats the probabilities as intensities. One for the label alone is taken as meant."""
    harms = []
    for op in ops:
        if not isinstance(op, IntensityMap | UserCode) or not with_images(op.step):
            continue
        for seed in range(_DRAWS if op.random else 1):
            made = each_after(op, _PROBABILITIES, seed)
            if isinstance(op, UserCode):  # it may move voxels, so that only their range tells
                is_altered = not op.resized and (made.min() < -0.05 or made.max() > 1.05)
            else:
                is_altered = np.abs(made - _PROBABILITIES).max() > 0.01
            if is_altered:
                harm = AlteredLabel("probabilities", _PROBABILITIES[3:], tuple(made[3:].tolist()), with_images=True)
                harms.append(Event(harm, "warning", op.step, (op.key,)))
                break
    return harms
