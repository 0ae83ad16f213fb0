"""What steps do to a label of probabilities, which may be interpolated but must stay what it is."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from voxlint.analysis.values.evaluator import each_after
from voxlint.engine.plan import Plan
from voxlint.model.event import Event
from voxlint.model.harms import AlteredLabel, TruncatedValues
from voxlint.model.history import Computed, IntensityMap, Operation, Relabel, UserCode

_PROBABILITIES = (0.0, 0.0, 0.0, 0.0, 0.25, 0.5, 0.75, 1.0)  # mostly background, as labels are
_DRAWS = 4


def soft_harms(plan: Plan, ops: Sequence[Operation], with_images: Callable[[int], bool]) -> list[Event]:
    """The harm of each step that treats the probabilities as intensities or as classes.

    A step for the label alone is taken as meant, unless it centres them on their mean.
    """
    harms = one_hot_harms(plan, ops)
    for op in ops:
        if not isinstance(op, IntensityMap | UserCode):
            continue
        is_shared = with_images(op.step)
        for seed in range(_DRAWS if op.random else 1):
            made = each_after(op, _PROBABILITIES, seed)
            if not is_shared:
                is_altered = abs(made.mean()) < 0.01 and abs(made.std() - 1) < 0.1
            elif isinstance(op, UserCode):  # it may move voxels, so that only their range tells
                is_altered = not op.resized and (made.min() < -0.05 or made.max() > 1.05)
            else:
                is_altered = np.abs(made - _PROBABILITIES).max() > 0.01
            if is_altered:
                harm = AlteredLabel(
                    "probabilities", _PROBABILITIES[3:], tuple(made[3:].tolist()), with_images=is_shared
                )
                harms.append(Event(harm, "warning", op.step, (op.key,)))
                break
    return harms


def one_hot_harms(plan: Plan, ops: Sequence[Operation]) -> list[Event]:
    """The harm of encoding the stored probabilities one-hot, which comes before a threshold of the same step."""
    first = next((op for op in reversed(ops) if isinstance(op, Computed)), None)
    if not isinstance(first, Relabel):
        return []
    step = plan.steps[first.step]
    if not step.argument("to_onehot", first.key) or step.argument("argmax", first.key):
        return []
    cut = TruncatedValues("classes", "int64", old=_PROBABILITIES[4:7], new=(0.0, 0.0, 0.0))
    return [Event(cut, "warning", first.step, (first.key,))]
