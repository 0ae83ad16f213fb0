"""The items of caches that older releases of MONAI wrote."""

import os
import pickle
from io import BytesIO

import monai.transforms as T
import pytest
import torch

from voxlint.readers.pickled_items import unpickled

KEYS = ("image", "label")


def saved(item, **options):
    torch.save(item, stream := BytesIO(), **options)
    return stream.getvalue()


WRITERS = pytest.mark.parametrize("write", [saved, pickle.dumps])


@WRITERS
def test_an_item_comes_back_with_its_metadata(write, scans):
    steps = [
        T.LoadImaged(KEYS, ensure_channel_first=True, image_only=False),
        T.Orientationd(KEYS, "LPS"),
        T.Spacingd(KEYS, 1.5, mode=("bilinear", "nearest")),
        T.CropForegroundd(KEYS, "label", allow_smaller=True),
        T.Resized(KEYS, (8, 8, 8)),
        T.SpatialPadd(KEYS, 10),
        T.ToNumpyd("label"),
    ]
    item = T.Compose(steps)(scans.pair())
    back = unpickled(write(item))
    assert back.keys() == item.keys() and (back["label"] == item["label"]).all()
    assert torch.equal(back["image"], item["image"]) and torch.equal(back["image"].affine, item["image"].affine)


class Call:
    def __init__(self, function, *arguments):
        self._call = function, arguments

    def __reduce__(self):
        return self._call


@WRITERS
def test_no_code_runs(write, tmp_path):
    direct = Call(os.mkdir, str(tmp_path / "made"))
    nested = Call(torch.storage._load_from_bytes, saved(direct, _use_new_zipfile_serialization=False))
    for item in (direct, nested):
        with pytest.raises(pickle.UnpicklingError):
            unpickled(write({"image": item}))
    assert not (tmp_path / "made").exists()
