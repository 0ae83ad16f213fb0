"""The voxels that a network is said to be given, against the real ones."""

import random

import pytest
import torch
from monai.data import MetaTensor
from monai.inferers import SliceInferer, sliding_window_inference
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from voxlint.source.rehearsal.batches import Batch
from voxlint.source.rehearsal.provenance import FILLED, MIXED, Provenance
from voxlint.training.devices import tensors_in

SPACE = (5, 6, 7)
MOVES = [
    lambda x: x.flip(2),
    lambda x: torch.flip(x, dims=(3, 4)),
    lambda x: torch.rot90(x, 1, (2, 3)),
    lambda x: x.permute(0, 1, 4, 2, 3),
    lambda x: x.transpose(2, 4).contiguous(),
    lambda x: x[..., 1:] if x.shape[-1] > 2 else x,
    lambda x: x[:, :, torch.arange(x.shape[2] - 1, -1, -1)],
    lambda x: functional.pad(x, (1, 2, 0, 1), value=FILLED),
    lambda x: functional.interpolate(x, size=(4, 8, 6), mode="nearest-exact"),
    lambda x: torch.cat([x, x.flip(2)]) if len(x) < 4 else x,
    lambda x: torch.stack(list(x)),
    lambda x: x.double().clone().float(),
    lambda x: (x * 2 + 4) / 2 - 2,
    lambda x: x.roll(1, 3).add_(0),
    lambda x: x.as_subclass(torch.Tensor),
]


class Following(TorchFunctionMode):
    def __init__(self, image):
        super().__init__()
        self.provenance = Provenance()
        self.provenance.start(Batch({"image": image}))

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        with torch._C.DisableTorchFunction():
            self.provenance.follow(func, args, kwargs or {}, tensors_in((args, kwargs)), result)
        return result

    def numbers(self, tensor):
        source = self.provenance.source_of(tensor)
        return source and source.numbers(SPACE)


def numbered():
    """An image whose voxels hold their own numbers."""
    return MetaTensor(torch.arange(2 * 5 * 6 * 7.0).reshape(2, 1, *SPACE))


@pytest.mark.parametrize("seed", range(40))
def test_random_moves(seed):
    image = numbered()
    with Following(image) as following:
        for move in random.Random(seed).choices(MOVES, k=5):
            image = move(image)
    assert following.numbers(image).tolist() == image.tolist()


@pytest.mark.parametrize(
    "inferer",
    [
        lambda image, network: sliding_window_inference(image, (4, 8, 4), 3, network, cval=FILLED),
        SliceInferer(roi_size=(4, 4), spatial_dim=1),
    ],
)
def test_an_inferers_windows(inferer):
    image, windows = numbered(), []
    with Following(image) as following:
        inferer(image, lambda window: windows.append(window) or window * 0)
    assert len(windows) > 2 and all(following.numbers(each).tolist() == each.tolist() for each in windows)


def test_nothing_is_claimed_of_voxels_that_are_mixed_or_overwritten():
    image = numbered()
    with Following(image) as following:
        mixed, summed, pasted = 0.5 * image + 0.5 * image.flip(0), image.cumsum(2), image.clone()
        pasted[0] = image[1]
    assert (following.numbers(mixed) == MIXED).all()
    assert following.numbers(summed) is None and following.numbers(pasted) is None
