"""Fixes of a size that the network cannot take, and what the table shows of it."""

import monai.transforms as T
import pytest
from monai.data import DataLoader, Dataset
from monai.networks.nets import UNet
from pipeline_tools import KEYS, MODES, alarms, load

from voxlint import check_training


def checked(cases, *steps):
    loader = DataLoader(Dataset(cases, T.Compose([load(), *steps])))
    return check_training(loader, UNet(3, 1, 2, (4, 8, 16, 32), (2, 2, 2)))


def fixes(report):
    return {finding.code: finding.fix for finding in report.findings}


def test_the_pad_and_the_patch_agree(scans):
    cases = [scans.pair((32, 32, depth)) for depth in (24, 20, 16)]
    report = checked(cases, T.RandCropByPosNegLabeld(KEYS, "label", 20))
    pad = "put SpatialPadd(['image', 'label'], (24, 24, 24)) before step 1"
    assert fixes(report)["network-raises"].startswith("in step 1, set spatial_size=(24, 24, 24)")
    assert pad in fixes(report)["network-raises"] and pad in fixes(report)["crop-too-large"]
    assert report.shown_case == 2 and report.steps[2].shapes["pred"] is None
    assert not alarms(checked(cases, T.SpatialPadd(KEYS, 24), T.RandCropByPosNegLabeld(KEYS, "label", 24)))


@pytest.mark.parametrize(
    "step, start",
    [
        (
            T.Resized(KEYS, (30, 30, 14), mode=MODES),
            "in step 1, set spatial_size=(32, 32, 16), the nearest size that works;",
        ),
        (T.CenterSpatialCropd(KEYS, 14), "in step 1, set roi_size=(16, 16, 16), the nearest size that works;"),
        (T.RandFlipd(KEYS), "after step 1, crop, pad or resize to 24x24x24"),
    ],
)
def test_the_fix_names_its_step(scans, step, start):
    assert fixes(checked([scans.pair()], step))["network-raises"].startswith(start)


@pytest.mark.parametrize("patch", [24, 20])
def test_a_short_scan_is_padded_before_its_crop_for_batch_and_network_alike(scans, patch):
    cases = [scans.pair((32, 32, depth)) for depth in (28, 18)]
    loader = DataLoader(Dataset(cases, T.Compose([load(), T.RandSpatialCropd(KEYS, patch)])), batch_size=2)
    found = fixes(check_training(loader, UNet(3, 1, 2, (4, 8, 16, 32), (2, 2, 2))))
    assert "batch-size" in found
    assert all("put SpatialPadd(['image', 'label'], (24, 24, 24)) before step 1" in fix for fix in found.values())


def test_the_network_fails_on_a_short_scan_alone(scans):
    cases = [scans.pair((32, 32, depth)) for depth in (28, 20)]
    fix = fixes(checked(cases, T.RandSpatialCropd(KEYS, 24)))["network-raises"]
    assert fix.startswith("put SpatialPadd(['image', 'label'], (24, 24, 24)) before step 1")


def test_a_step_that_pads_and_crops_is_given_the_size_itself(scans):
    fix = fixes(checked([scans.pair((32, 32, 16))], T.ResizeWithPadOrCropd(KEYS, 20)))["network-raises"]
    assert fix.startswith("in step 1, set spatial_size=(24, 24, 24)") and "SpatialPadd" not in fix
