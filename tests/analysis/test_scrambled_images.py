"""Photographs that ship with scikit-image, in the right order and reshaped."""

import numpy as np
import pytest
import torch
from skimage import data

from voxlint import check_dataset
from voxlint.analysis.datasets.scramble import unscrambled_shape

PHOTOS = ["astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry", "retina", "logo", "camera"]


def photo(name, side):
    image = getattr(data, name)()
    image = image if image.ndim == 3 else np.stack([image] * 3, axis=-1)
    step = min(image.shape[:2]) // side
    return np.ascontiguousarray(image[::step, ::step])


@pytest.mark.parametrize("side", [64, 224])
@pytest.mark.parametrize("name", PHOTOS)
def test_reshape_is_told_from_transpose(name, side):
    image = photo(name, side)
    assert unscrambled_shape(image.reshape(-1, *image.shape[:2])) == image.shape
    assert unscrambled_shape(image.transpose(2, 0, 1)) is None
    assert unscrambled_shape(image) is None


@pytest.mark.parametrize("name", PHOTOS[:3])
def test_reshape_to_channels_last_is_seen(name):
    image = photo(name, 224)
    first = image.transpose(2, 0, 1)
    assert unscrambled_shape(first.reshape(image.shape)) == first.shape


def test_noise_and_patterns_raise_no_alarm():
    rng = np.random.default_rng(0)
    for channels in (3, 4):
        for side in (8, 9, 12, 16, 33, 48):
            rows, columns = np.indices((side, side))
            planes = [rows, columns, rows + columns, rows * 0]
            planes += [
                wave % period for period in (2, 3, 4) for wave in (rows, columns, rows + columns, rows * columns)
            ]
            images = [
                np.stack([plane * (1 + gain * c) for c in range(channels)]) for plane in planes for gain in (0, 1)
            ]
            noise = rng.random((20, channels, side, side))
            images += [*noise, *(noise > 0.9), *(noise + np.arange(channels)[:, None, None])]
            for image in images:
                assert unscrambled_shape(image) is None
                assert unscrambled_shape(np.moveaxis(image, 0, -1)) is None


def test_a_data_set_of_reshaped_photos_is_a_warning():
    images = [torch.from_numpy(photo(name, 64)[:64, :64].copy()) for name in PHOTOS[:3]]
    (finding,) = check_dataset([{"image": image.view(3, 64, 64)} for image in images]).findings
    assert (finding.code, finding.severity, finding.keys) == ("scrambled-axes", "warning", ("image",))
    assert "permute(2, 0, 1)" in finding.fix
    assert check_dataset([{"image": image.permute(2, 0, 1)} for image in images]).ok
