"""The order in which a data set of the user's own stacks DICOM slices."""

from pathlib import Path

import monai.transforms as T
import nibabel as nib
import numpy as np
import pytest
import torch
from pipeline_tools import alarms
from readers.reader_oracle import dicom

from voxlint import check_dataset

pydicom = pytest.importorskip("pydicom")
RISING = list(range(12))


def by_name(files):
    return [pydicom.dcmread(file).pixel_array for file in files]


def by_position(files):
    slices = sorted(map(pydicom.dcmread, files), key=lambda each: each.ImagePositionPatient[2])
    return [each.pixel_array for each in slices]


def by_number_afterwards(files):
    pixels = dict(zip((int(file.stem) for file in files), by_name(files)))
    return [pixels[number] for number in sorted(pixels)]


class Scans(torch.utils.data.Dataset):
    def __init__(self, folder, orders, stack, mask=None):
        self.folders, self.stack, self.mask = [folder / f"case{n}" for n in range(len(orders))], stack, mask
        self.steps = T.Compose([T.NormalizeIntensity(), T.Resize((10, 10, 16)), T.RandFlip(0.5, 0)])
        noise = np.random.default_rng(0)
        for own, order in zip(self.folders, orders):
            for number, height in enumerate(order):
                pixels = noise.integers(0, 900, (12, 12), np.int16)
                dicom(own / f"{number}.dcm", number, pixels, ImagePositionPatient=[0, 0, 2 * height])

    def __len__(self):
        return len(self.folders)

    def __getitem__(self, index):
        volume = np.stack(self.stack(sorted(Path(self.folders[index]).iterdir())), -1).astype(np.float32)[None]
        if self.mask:
            return {"image": volume, "label": nib.load(self.mask).get_fdata()[None]}
        return self.steps(volume)


@pytest.mark.parametrize("stack, is_wrong", [(by_name, True), (by_position, False), (by_number_afterwards, False)])
def test_names_that_sort_as_text(tmp_path, stack, is_wrong):
    report = check_dataset(Scans(tmp_path, [RISING] * 2, stack))
    assert alarms(report) == [("slice-order", None)] * is_wrong


@pytest.mark.parametrize("stack, cases", [(by_number_afterwards, []), (by_position, []), (by_name, [(1,)])])
def test_one_series_runs_the_other_way(tmp_path, stack, cases):
    orders = [RISING[:10], RISING[9::-1] if stack is not by_number_afterwards else RISING[:10], RISING[:10]]
    assert [finding.cases for finding in check_dataset(Scans(tmp_path, orders, stack)).findings] == cases


@pytest.mark.parametrize("slab, is_wrong", [(2, True), (-2, False)])
def test_slices_against_their_mask(tmp_path, scans, slab, is_wrong):
    mask = scans.write(scans.mask((12, 12, 10)), (0.5, 0.75, slab))
    report = check_dataset(Scans(tmp_path, [RISING[9::-1]] * 2, by_name, mask))
    assert alarms(report) == [("slice-order", None)] * is_wrong


def test_a_scout_hides_no_later_series(tmp_path):
    report = check_dataset(Scans(tmp_path, [RISING[:3], RISING], by_name))
    assert [(finding.code, finding.cases) for finding in report.findings] == [("slice-order", (1,))]


@pytest.mark.parametrize("way, is_wrong", [("each", True), ("list", True), ("sorted", False), ("series", False)])
def test_slices_that_simpleitk_reads(tmp_path, way, is_wrong):
    sitk = pytest.importorskip("SimpleITK")

    def stack(files):
        names = list(map(str, files))
        if way in ("list", "series"):
            names = names if way == "list" else sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(files[0].parent))
            return list(sitk.GetArrayFromImage(sitk.ReadImage(names)))
        slices = [sitk.ReadImage(name) for name in names]
        if way == "sorted":
            slices.sort(key=lambda each: int(each.GetMetaData("0020|0013")))
        return [sitk.GetArrayFromImage(each)[0] for each in slices]

    assert alarms(check_dataset(Scans(tmp_path, [RISING] * 2, stack))) == [("slice-order", None)] * is_wrong
