"""``Invertd`` after a loader's workers, against a real run."""

import monai.transforms as T
import pytest
import torch
from monai.data import CacheDataset, DataLoader, Dataset, decollate_batch
from pipeline_tools import KEYS, load

from voxlint import check_training


@pytest.mark.parametrize(("start", "kind"), [("fork", Dataset), ("forkserver", Dataset), ("forkserver", CacheDataset)])
def test_workers_that_start_afresh_run_copies_that_invertd_does_not_know(scans, start, kind):
    if start not in torch.multiprocessing.get_all_start_methods():
        pytest.skip("this system lacks it")
    pipeline = T.Compose([load(), T.Spacingd(KEYS, 2.0, mode=("bilinear", "nearest"))])
    loader = DataLoader(kind([scans.pair()], pipeline), num_workers=1, multiprocessing_context=start)
    undo = T.Invertd("pred", pipeline, "image")
    report = check_training(loader, torch.nn.Conv3d(1, 2, 1), post_pred=undo)
    (item,) = decollate_batch(next(iter(loader)))
    try:
        undo({**item, "pred": item["image"].clone()})
        expected = []
    except RuntimeError:
        expected = ["wrong-inversion"]
    assert [finding.code for finding in report.findings if finding.severity == "error"] == expected
    assert bool(expected) == (start == "forkserver" and kind is Dataset)
