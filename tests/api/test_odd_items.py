"""Loaders that make no batches, colour beside grey, and steps that end in a tuple."""

import monai.transforms as T
import numpy as np
import pytest
import torch
from monai.data import DataLoader, Dataset
from monai.data.utils import no_collation
from monai.losses import DiceLoss
from PIL import Image
from pipeline_tools import KEYS, alarms, load

from voxlint import check_dataset, check_training


def test_monais_loader_without_a_batch_size(scans):
    loader = DataLoader(Dataset([scans.pair()], load()), batch_size=None)
    with pytest.raises(KeyError, match="0"):
        next(iter(loader))
    assert [(each.code, each.raises) for each in check_dataset(loader).findings] == [("no-batch", "KeyError: 0")]
    assert not check_dataset(DataLoader(loader.dataset, batch_size=None, collate_fn=no_collation)).findings


def test_patches_are_a_batch_without_a_batch_size(scans):
    steps = T.Compose([load(), T.RandSpatialCropSamplesd(KEYS, 8, 3)])
    loader = DataLoader(Dataset([scans.pair()], steps), batch_size=None)
    assert next(iter(loader))["image"].shape == (3, 1, 8, 8, 8)
    report = check_training(loader, torch.nn.Conv3d(1, 1, 1), DiceLoss(sigmoid=True))
    assert not alarms(report) and "3x1x8x8x8" in str(report)


def test_colour_files_that_validation_merges_to_grey(tmp_path):
    def loader(name, shape, *steps):
        Image.fromarray(np.random.default_rng(0).integers(0, 255, shape, np.uint8)).save(tmp_path / name)
        return DataLoader(Dataset([{"image": str(tmp_path / name)}], T.Compose([load("image"), *steps])))

    merged = loader("colour.png", (16, 16, 3), T.Lambdad("image", lambda x: x.mean(0, keepdim=True)))
    assert not check_training(loader("grey.png", (16, 16)), val_loader=merged).findings


def test_a_last_step_whose_image_depends_on_the_label(scans):
    case = scans.pair() | {"t2": scans.write(scans.image((24, 22, 20)))}
    case["t1"] = case.pop("image")
    steps = [load(["t1", "t2", "label"]), T.ConcatItemsd(["t1", "t2"], "image")]
    steps.append(lambda d: (d["image"] * (1 + 0.01 * d["label"].max()), d["label"]))
    loader = DataLoader(Dataset([case], T.Compose(steps)))
    assert not alarms(check_training(loader, torch.nn.Conv3d(2, 1, 1), DiceLoss(sigmoid=True)))
