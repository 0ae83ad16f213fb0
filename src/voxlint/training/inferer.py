"""Finds the windows that an inferer shows the network, and what it makes of the network's answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from monai.data import MetaTensor

from voxlint.training.answers import BatchSignature, SyntheticBatch
from voxlint.training.calls import Thrown, attempt
from voxlint.training.devices import CannotRun
from voxlint.training.feed import Sizes

Inferer = Callable[[torch.Tensor, torch.nn.Module], object]
MOST_PROBED = 3


class _Shown(BaseException):
    """Ends the inferer at its first window."""


class Window(NamedTuple):
    """What an inferer shows the network at once."""

    shape: Sizes
    dtype: str


def _first_window(inferer: Inferer, image: torch.Tensor) -> torch.Tensor | Thrown:
    shown = []

    def network(window: torch.Tensor, *_: object, **__: object) -> None:
        shown.append(window)
        raise _Shown

    def call() -> None:
        try:
            with torch.no_grad():
                inferer(MetaTensor(image), Predictor(network))
        except _Shown:
            return

    if thrown := attempt("inferer", call):
        return thrown
    if not shown or not isinstance(shown[0], torch.Tensor):
        raise CannotRun("it does not call the network with a tensor")
    return shown[0]


class Predictor(torch.nn.Module):
    """Stands where the inferer expects the network."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__()
        self.forward = function


def windows(inferer: Inferer, volumes: Sequence[Sizes], dtype: str) -> dict[Sizes, Window | Thrown]:
    """The window that the inferer cuts from each volume.

    Of many volumes only the extremes are shown. Each axis of a window is then fixed, or the volume's own.
    """

    def shown(shape: Sizes) -> Window | Thrown:
        window = _first_window(inferer, torch.zeros((), dtype=getattr(torch, dtype)).expand(shape))
        return window if isinstance(window, Thrown) else Window(tuple(window.shape), str(window.dtype)[6:])

    found: dict[Sizes, Window | Thrown] = {}
    for rank in {len(shape) for shape in volumes}:
        alike = [shape for shape in volumes if len(shape) == rank]
        ends = (tuple(map(end, zip(*alike))) for end in (min, max))
        chosen = alike if len(alike) <= MOST_PROBED else ends
        probed = {shape: shown(shape) for shape in chosen}
        seen = {shape: window for shape, window in probed.items() if isinstance(window, Window)}
        sources = _sources(seen) if len(seen) == len(probed) else None
        first = next(iter(probed.values()))
        for shape in alike:
            if shape in probed or (sources is None and seen):
                found[shape] = probed.get(shape) or shown(shape)
            elif isinstance(first, Window) and sources is not None:
                sizes = (size if axis is None else shape[axis] for size, axis in zip(first.shape, sources))
                found[shape] = first._replace(shape=tuple(sizes))
            else:
                found[shape] = first
    return found


def _sources(seen: dict[Sizes, Window]) -> list[int | None] | None:
    """The volume's axis that each axis of the window follows; ``None`` where it follows no such rule."""
    sources: list[int | None] = []
    for position, sizes in enumerate(zip(*(window.shape for window in seen.values()))):
        followed = [axis for axis, own in enumerate(zip(*seen)) if own == sizes]
        followed.sort(key=lambda axis: axis != position)
        if position and len(set(sizes)) > 1 and (not followed or (len(followed) > 1 and position != followed[0])):
            return None
        sources.append(followed[0] if position and len(set(sizes)) > 1 else None)
    return sources


def sliced_axis(inferer: Inferer, volume: Sizes) -> int | None:
    """The spatial axis along which the inferer cuts slices."""
    space = tuple(min(size, 8) for size in volume[2:])
    flat = []
    for axis, size in enumerate(space):
        ramp = torch.arange(1.0, size + 1).reshape([-1 if other == axis else 1 for other in range(len(space))])
        window = _first_window(inferer, ramp.expand(1, volume[1], *space))
        if not isinstance(window, Thrown) and size > 1 and len(window[0][window[0] > 0].unique()) == 1:
            flat.append(axis)
    return flat[0] if len(flat) == 1 else None


def assemble(inferer: Inferer, window: BatchSignature, scores: torch.Tensor) -> object:
    """What the inferer returns where the network answers each window with its part of ``scores``.

    ``window`` has the network's output for one window, and that window's shape as its label. Each voxel of the made-up
    image holds its own number, by which the network looks its answer up.
    """
    table = scores.movedim(1, -1).reshape(-1, scores.shape[1])
    space = scores.shape[2:]
    numbers = torch.arange(len(table), dtype=torch.float32).reshape(len(scores), 1, *space)

    def network(shown: torch.Tensor, *_: object, **__: object) -> object:
        looked_up = torch.as_tensor(shown).as_subclass(torch.Tensor)[:, 0]
        if (looked_up != looked_up.round()).any() or looked_up.min() < 0 or looked_up.max() >= len(table):
            raise CannotRun("it changes the image's values")
        answer = table[looked_up.long()].movedim(-1, 1)
        return SyntheticBatch(window.over(tuple(shown.shape)), [(0.0,)]).returned(answer)

    def call() -> object:
        with torch.no_grad():
            return inferer(MetaTensor(numbers.expand(-1, window.label[1], *space).clone()), Predictor(network))

    return attempt("inferer", call)
