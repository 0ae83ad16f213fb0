"""Programs that train or predict on a few small scans."""

import nibabel
import numpy as np
import pytest

from voxlint import check_program

SET_UP = """\
import os, numpy as np, nibabel, torch, monai, monai.transforms as T
from monai.data import DataLoader, Dataset, decollate_batch
from monai.inferers import sliding_window_inference
keys = ["image", "label"]
def loader(numbers, *steps, **options):
    cases = [{key: f"{key}{n}.nii" for key in keys} for n in numbers]
    return DataLoader(Dataset(cases, T.Compose([T.LoadImaged(keys, ensure_channel_first=True), *steps])), **options)
def unet(**options):
    return monai.networks.nets.UNet(3, 1, 2, (2, 4), (2,), **options)
def dice(found, label):
    found, label = found.argmax(1) == 1, label[:, 0] == 1
    return float(2 * (found & label).sum() / (found.sum() + label.sum()))
def fit(net, optimiser, batches):
    net.train()
    for batch in batches:
        optimiser.zero_grad()
        loss(net(batch["image"]), batch["label"]).backward()
        optimiser.step()
loss = monai.losses.DiceLoss(to_onehot_y=True, softmax=True)
net = unet(norm="batch")
optimiser = torch.optim.Adam(net.parameters())
"""


@pytest.fixture
def rehearsed(project):
    def run(text, side=12, cases=6, **options):
        for number in range(cases):
            label = np.zeros((side, side + 4, side), np.uint8)
            label[1 : side // 2, 2 + number % 5 : side, 3 : side - 2] = 1
            image = np.random.default_rng(number).normal(100 * label, 9).astype(np.float32)
            for key, voxels in (("image", image), ("label", label)):
                nibabel.save(nibabel.Nifti1Image(voxels, np.diag([-1, 1, 2, 1])), f"{key}{number}.nii")
        return check_program(project("train.py", SET_UP + text), **options)

    return run


def marked(report):
    """Each error and warning, with the comment on its line."""
    return sorted((f.source.partition("# ")[2], f.code) for f in report.findings if f.severity != "note")
