"""Each row of docs/errors.md: real MONAI raises that text, and voxlint gives that code."""

import traceback
from pathlib import Path
from typing import NamedTuple

import monai.transforms as T
import nibabel
import numpy as np
import pytest
from docs.doc_pages import ROOT, targets, tokens
from monai.data import DataLoader, Dataset

from voxlint import check_dataset

KEYS = ["image", "label"]
WIDE, NARROW = ({key: f"{key}{width}.nii.gz" for key in KEYS} for width in (24, 20))
LOAD, BARE = T.LoadImaged(KEYS, ensure_channel_first=True), T.LoadImaged(KEYS)
ONE_HOT = T.AsDiscreted("label", to_onehot=3)


class Fault(NamedTuple):
    steps: list
    data: tuple = (WIDE, WIDE)
    workers: int = 0
    voxels: bool = False


def beside(**entries):
    """Two cases with a further entry, or another file, each."""
    return tuple({**WIDE, **{key: pair[case] for key, pair in entries.items()}} for case in (0, 1))


# By a part of the row's text, in the order of the row's codes.
FAULTS = {
    "stack expects": [Fault([LOAD], (WIDE, NARROW)), Fault([LOAD, T.Resized("image", (8, 8, 8))], (WIDE, NARROW))],
    "resize storage": [Fault([LOAD], (WIDE, NARROW), workers=1)],
    "each element": [Fault([LOAD], beside(visits=([1, 2], [1])))],
    "found <class 'NoneType'>": [Fault([LOAD], beside(age=(None, None)))],
    "PosixPath": [Fault([LOAD], beside(folder=(Path("a"), Path("b"))))],
    "KeyError": [Fault([LOAD], ({**WIDE, "age": 60}, WIDE))],
    "can't be cast": [Fault([LOAD], beside(flags=(np.zeros(3, np.uint8), np.zeros(3, np.float32))), workers=1)],
    "allow_missing_keys": [Fault([LOAD, T.ScaleIntensityd("img")])],
    "crop ROI": [Fault([LOAD, T.RandCropByPosNegLabeld(KEYS, "label", (20, 20, 20))])],
    "length 2, got 3": [Fault([BARE, T.CenterSpatialCropd(KEYS, (8, 8, 8))])],
    "length 3, got 2": [Fault([LOAD, T.RandSpatialCropd(KEYS, (8, 8))])],
    "length 4, got 3": [Fault([LOAD, T.EnsureChannelFirstd(KEYS), T.CenterSpatialCropd(KEYS, (8, 8, 8))])],
    "len(spatial_size)": [Fault([LOAD, T.Resized(KEYS, (8, 8), mode="nearest")])],
    "Metadata not available": [
        Fault([T.EnsureChannelFirstd("image")], ({"image": np.ones((8, 8, 8))},) * 2),
        Fault([T.EnsureChannelFirstd(KEYS)]),
    ],
    "'str' object": [Fault([T.LoadImaged("image", ensure_channel_first=True), T.Spacingd(KEYS, 2, mode="nearest")])],
    "Unsupported output": [Fault([LOAD, T.ScaleIntensity()])],
    "not iterable": [Fault([LOAD, lambda case: None, T.ToTensord(KEYS)])],
    "Sizes of tensors": [Fault([LOAD, T.ConcatItemsd(KEYS, "both")], beside(label=(NARROW["label"],) * 2))],
    "labels should have": [Fault([BARE, ONE_HOT]), Fault([LOAD, ONE_HOT, ONE_HOT])],
    "align_corners": [Fault([LOAD, T.Resized(KEYS, (8, 8, 8), mode=("trilinear", "nearest"), align_corners=True)])],
    "out of bounds": [Fault([LOAD, T.AsDiscreted("label", to_onehot=2)], voxels=True)],
    "greater than 0": [
        Fault(
            [LOAD, T.CropForegroundd(KEYS, "label"), T.Resized(KEYS, (8, 8, 8), mode="nearest")],
            beside(label=(WIDE["label"], "empty.nii.gz")),
            voxels=True,
        )
    ],
    "No such file": [Fault([LOAD], beside(image=(WIDE["image"], "absent.nii.gz")))],
    "end-of-stream": [Fault([LOAD], beside(image=(WIDE["image"], "cut.nii.gz")))],
    "not a gzip": [Fault([LOAD], beside(image=(WIDE["image"], "renamed.nii.gz")))],
}


def rows():
    """The text and the codes of each row that starts with an error's text."""
    parsed = tokens(ROOT / "docs" / "errors.md")
    for start in (index for index, token in enumerate(parsed) if token.type == "tr_open"):
        text, _, findings = parsed[start + 2 : start + 9 : 3]
        if text.children[0].type == "code_inline":
            yield text.children[0].content, [target.partition("#")[2] for target in targets(findings)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("errors"), np.random.default_rng(0)

    def save(voxels, name):
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), folder / name)

    for case, shape in ((WIDE, (24, 24, 16)), (NARROW, (20, 20, 16))):
        save(random.random(shape, np.float32), case["image"])
        save(random.integers(0, 3, shape, np.uint8), case["label"])
    for name in ("empty.nii.gz", "renamed.nii"):
        save(np.zeros((24, 24, 16), np.uint8), name)
    (folder / "renamed.nii").rename(folder / "renamed.nii.gz")
    (folder / "cut.nii.gz").write_bytes((folder / WIDE["image"]).read_bytes()[:9000])
    return folder


def test_every_fault_has_a_row():
    assert [part for text, _ in rows() for part in FAULTS if part in text] == list(FAULTS)


@pytest.mark.parametrize(
    ("text", "codes"), list(rows()), ids=lambda given: given[:40] if isinstance(given, str) else ""
)
def test_monai_raises_the_text_and_voxlint_gives_the_code(text, codes, files, monkeypatch):
    monkeypatch.chdir(files)
    (faults,) = (faults for part, faults in FAULTS.items() if part in text)
    for fault, code in zip(faults, codes, strict=True):
        loader = DataLoader(Dataset(fault.data, T.Compose(fault.steps)), batch_size=2, num_workers=fault.workers)
        with pytest.raises((RuntimeError, TypeError, KeyError)) as raised:
            list(loader)
        assert text in "".join(traceback.format_exception(raised.value))
        findings = check_dataset(loader, voxels=fault.voxels).findings
        assert [finding.code for finding in findings if finding.severity == "error"] == [code]
