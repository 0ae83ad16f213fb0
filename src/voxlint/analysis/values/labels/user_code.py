"""What user code makes of a label. What it does to a label alone is taken as meant, unless it spoils its classes."""

from __future__ import annotations

import numpy as np

from voxlint.analysis.values.labels.state import BINARY, LabelState, are_whole, distinct, outcome
from voxlint.model.harms import AlteredLabel, Classes, ErasedClass, InterpolatedLabel, changed_classes
from voxlint.model.history import (
    UserCode,
)

_SMALL_CLASSES = distinct(range(16))


def through_code(state: LabelState, op: UserCode, classes: Classes, with_images: bool) -> LabelState:
    after = outcome(op, classes)
    if after is None:
        return state._replace(classes=None, blurs=())
    if op.channels_before > 1 == op.channels_after and after != classes:
        # An argmax, or a palette of colours: stand-ins, whose channels are alike, cannot show which classes it gives.
        return LabelState(BINARY, harms=state.harms + state.blurs)
    if (state.blurs or state.soft) and _thresholds(op, classes):
        return state._replace(classes=after, blurs=(), soft=False)
    if not op.resized and _wipes_out(op, classes, after):
        return state.harmed(op, ErasedClass("wiped", classes, after))
    if are_whole(after) and len(after) <= len(classes) + 1:
        if op.channels_before == 1 < op.channels_after and set(after) <= {0, 1}:
            return state.settled(BINARY)._replace(stacked=True)
        return state if op.resized and set(after) <= set(classes) else state._replace(classes=after)
    if op.resized and len(after) > len(classes) and classes[0] <= after[0] and after[-1] <= 1.3 * classes[-1]:
        if state.stacked:
            return state._replace(soft=True)
        return state.blurred(op, InterpolatedLabel("code"))
    if with_images and not (len(classes) == len(after) == 2 and after[-1] >= 1):
        return state.harmed(op, changed_classes(classes, after, with_images=True))
    if len(after) == len(classes) and after[0] == 0 and not (op.resized or op.random or state.blurs or state.stacked):
        # Scaled classes may condition a generator, but not if all are near 0, as after a stray division by 255.
        state = state.harmed(op, AlteredLabel("values", classes, after), "warning" if after[-1] < 0.1 else "note")
    return state.settled(None)


def _thresholds(op: UserCode, classes: Classes) -> bool:
    """Whether it gives two values, and counts a nearly full voxel as full, which a cast or ``==`` does not."""
    low, high = classes[0], classes[-1]
    clean = outcome(op, (low, high))
    graded, nearly_full = outcome(op, np.linspace(low, high, 9).tolist()), outcome(op, (low, low + 0.9 * (high - low)))
    return clean is not None and len(clean) == 2 and clean == graded == nearly_full


def _wipes_out(op: UserCode, classes: Classes, after: Classes) -> bool:
    """Whether it was written for a mask of 0 and 255 and is given one of 0 and 1, or the other way round."""
    if classes not in (BINARY, (0, 255)) or after[0] != 0 or after[-1] > 0.01:
        return False
    if classes == BINARY and len(outcome(op, _SMALL_CLASSES) or ()) == 2:
        return False  # it picks a class that this case lacks
    return outcome(op, (0, 255) if classes == BINARY else BINARY) == BINARY
