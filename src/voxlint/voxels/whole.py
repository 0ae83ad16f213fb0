"""The fields of steps that really run on a whole image, or on the box around a label's objects."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from voxlint.voxels.fields import SMALL, Doubt, Field, Held, Run, in_any_channel, mesh, slices

MOST_WHOLE = 1 << 28  # voxels that a real step is ever given


def on_whole(inputs: Sequence[Field], step: int | None, run: Run, dtype: str, moves: bool = False) -> Held:
    """The field of a step that is run on all voxels of its inputs."""
    doubt = Doubt.NONE
    for field in inputs:
        doubt |= field.doubt
    made: list[tuple[list[np.ndarray], np.ndarray]] = []

    def output(lean: int) -> np.ndarray:
        given = [field.whole(lean) for field in inputs]
        if made and all(map(_alike, given, made[0][0])):
            return made[0][1]
        made.append((given, run(given)))
        return made[-1][1]

    held = Held(output, dtype, step, inputs[0], doubt)
    held.combined, held.rearranged = len(inputs), moves or held.size != inputs[0].size
    return held


def around_objects(label: Field, step: int, run: Run, dtype: str) -> Field | None:
    """The field of a step that tidies a label, which is run only on the box that holds all but the background."""
    if prod(label.size) > MOST_WHOLE:
        return None

    def output(lean: int) -> np.ndarray:
        found = label.everywhere if label.bounds.min() < 0 else label.region(in_any_channel, lean)
        box = [(max(start - 1, 0), min(max(start, end) + 1, n)) for (start, end), n in zip(found, label.size)]
        made = run([label.at(mesh(box), lean)])
        array = np.zeros((len(made), *label.size), made.dtype)
        array[slices(box)] = made
        return array

    held = Held(output, dtype, step, label, label.doubt)
    held.tidies = True
    return held


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether they differ by rounding errors only, of which none lies on a plane of zeros."""
    if first.dtype.kind != "f" or first.size <= SMALL:
        return np.array_equal(first, second)
    is_near = np.abs(first - second).max() <= 1e-6 * np.abs(first).max()
    planes = ((0, 1, 2), (0, 1, 3), (0, 2, 3))
    return is_near and all((first.any(p) == second.any(p)).all() for p in planes)
