"""Which parts of the output a loss holds against which parts of the label, as its gradient shows."""

from __future__ import annotations

import torch

from voxlint.training.calls import Thrown
from voxlint.training.trial import Trial

_SPOTS = ((0.15, 0.55, 0.85), (0.85, 0.3, 0.6))  # as shares of each axis, off every diagonal and middle


def is_scrambled(trial: Trial) -> bool:
    """Whether a change in one voxel of the label moves the gradient at a few other places, and not at its own."""
    synthetic, noise = trial.synthetic, trial.synthetic.noise()
    space = synthetic.index.shape[1:]
    if not 0 < len(space) <= 3 or len(synthetic.rows) < 2 or isinstance(plain := trial.gradient(noise), Thrown):
        return False
    for spot in _SPOTS:
        voxel = tuple(int(share * size) for share, size in zip(spot, space))
        index = synthetic.index.clone()
        index[0][voxel] = (index[0][voxel] + 1) % len(synthetic.rows)
        if isinstance(changed := trial.gradient(noise, label=synthetic.label_of(index)), Thrown):
            return False
        moved = (changed - plain).abs().amax(1)
        near = moved[0][tuple(slice(max(place - 1, 0), place + 2) for place in voxel)]
        if not near.max() < moved.max() / 10 or (moved > moved.max() / 3).sum() > 2 * noise.shape[1]:
            return False
    return True


def balanced_axis(trial: Trial) -> int | None:
    """An axis other than the channels along which the gradient sums to nothing, as behind a hand-made softmax."""
    synthetic = trial.synthetic
    speckled = torch.randint(len(synthetic.rows), synthetic.index.shape, generator=torch.Generator().manual_seed(0))
    if isinstance(gradient := trial.gradient(synthetic.noise(), False, synthetic.label_of(speckled)), Thrown):
        return None
    axes = (axis for axis, size in enumerate(gradient.shape) if axis != 1 and size > 1)
    return next((axis for axis in axes if gradient.sum(axis).abs().sum() < 1e-4 * gradient.abs().sum()), None)
