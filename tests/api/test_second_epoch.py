"""Caches and data lists in the second epoch. Two real epochs are the judge."""

import os
import pickle
from copy import deepcopy
from inspect import signature

import monai.transforms as T
import nibabel as nib
import numpy as np
import pytest
import torch
from monai import data
from pipeline_tools import KEYS, MODES, alarms, load

from voxlint import check_dataset, check_pipeline
from voxlint.engine.plan import MONAI_VERSION

KEEPING = (
    {"track_meta": True, "weights_only": False} if "track_meta" in signature(data.PersistentDataset).parameters else {}
)
reads_its_cache = pytest.mark.skipif(
    MONAI_VERSION < (1, 5) and torch.__version__ >= "2.6", reason="it pickles what a recent torch will not load"
)


def codes(given):
    return [code for code, _ in alarms(check_dataset(given))]


def images(dataset):
    return [torch.as_tensor(dataset[index]["image"]).numpy().copy() for index in range(len(dataset))]


def same(first, second):
    return all(np.array_equal(one, other) for one, other in zip(first, second))


def never():
    """A random step that ends the cached ones, and changes nothing."""
    return T.RandShiftIntensityd("image", 0.0, prob=0.5)


@pytest.fixture
def cases(scans):
    return [scans.pair((10, 10, 6), spacing=(1, 1, 2)) for _ in range(4)]


CHANGES = {
    "none": [T.ScaleIntensityRanged("image", 0, 200, 0, 1)],
    "a window": [T.ScaleIntensityRanged("image", 0, 100, 0, 1)],
    "a size": [T.ScaleIntensityRanged("image", 0, 200, 0, 1), T.CenterSpatialCropd(KEYS, 4)],
    "a flip": [T.ScaleIntensityRanged("image", 0, 200, 0, 1), T.Flipd(KEYS)],
}


@pytest.mark.parametrize("options", [{}, KEEPING, {"hash_transform": data.pickle_hashing}])
@pytest.mark.parametrize("change", CHANGES)
@reads_its_cache
def test_a_folder_that_other_steps_filled(cases, tmp_path, change, options):
    folder, steps = tmp_path / "cache", [load(), *CHANGES[change], never()]
    images(data.PersistentDataset(cases, [load(), *CHANGES["none"]], folder, **options))
    dataset = data.PersistentDataset(cases, steps, folder, **options)
    before = {file: file.stat().st_mtime_ns for file in folder.iterdir()}
    found = codes(dataset)
    assert {file: file.stat().st_mtime_ns for file in folder.iterdir()} == before
    assert found == ([] if same(images(dataset), images(data.Dataset(cases, steps))) else ["stale-cache"])


@reads_its_cache
def test_a_scan_that_changed_after_it_was_cached(cases, tmp_path):
    dataset = data.PersistentDataset(cases, load(), tmp_path / "cache")
    images(dataset)
    nib.save(
        nib.Nifti1Image(np.eye(10, dtype=np.uint8)[..., None].repeat(6, 2), np.diag([1, 1, 2, 1])), cases[2]["label"]
    )
    os.utime(cases[2]["label"], (2**32, 2**32))
    (finding,) = check_dataset(dataset).findings
    assert (finding.code, finding.keys, finding.fix) == ("stale-cache", ("label",), "empty cache_dir")


class Payload:
    def __reduce__(self):
        return os._exit, (3,)


def test_a_cache_file_is_never_unpickled(cases, tmp_path):
    dataset = data.PersistentDataset(cases[:1], load(), tmp_path / "cache", **KEEPING)
    images(dataset)
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(pickle.dumps(Payload()))
    report = check_dataset(dataset)
    assert report.findings == []
    assert any("could not be read safely" in clause for clause in report.unchecked)


LATER = {
    "nothing": lambda: [never()],
    "spacing": lambda: [never(), T.Spacingd(KEYS, 1.0, mode=MODES)],
    "spacing, cached": lambda: [T.Spacingd(KEYS, 1.0, mode=MODES), never()],
    "a flip": lambda: [never(), T.Flipd(KEYS)],
}


@pytest.mark.parametrize("options", [{}, KEEPING], ids=str)
@pytest.mark.parametrize("later", LATER)
@reads_its_cache
def test_a_cache_that_forgets_the_affine(cases, tmp_path, later, options):
    dataset = data.PersistentDataset(cases, [load(), *LATER[later]()], tmp_path / "cache", **options)
    found = codes(dataset)
    assert found == ([] if same(images(dataset), images(dataset)) else ["forgetful-cache"])


@reads_its_cache
def test_a_step_that_raises_without_metadata(cases, tmp_path):
    dataset = data.CacheNTransDataset(cases, [T.LoadImaged(KEYS), T.EnsureChannelFirstd(KEYS)], 1, tmp_path / "cache")
    report = check_dataset(dataset)
    images(dataset)
    try:
        images(dataset)
    except RuntimeError:
        assert [(f.code, f.severity, f.step) for f in report.findings] == [("forgetful-cache", "error", 1)]
    else:
        assert report.ok


@pytest.mark.parametrize("later", [[], [T.RandFlipd(KEYS)]], ids=len)
@pytest.mark.parametrize("cached", [(1,), (0, 1), (0, 1, 2, 3)], ids=str)
@reads_its_cache
def test_a_half_filled_cache(cases, tmp_path, cached, later):
    loader = data.DataLoader(data.PersistentDataset(cases, [load(), *later], tmp_path / "cache"), batch_size=2)
    for index in cached:
        loader.dataset[index]
    found = codes(loader)
    try:
        list(loader)
    except AttributeError:
        assert found == ["forgetful-cache"]
    else:
        assert found == []


def halve_in_place(item):
    item["image"] /= 2
    return item


def halve_entry(item):
    item["image"] = item["image"] / 2
    return item


def clamp_in_place(item):
    item["image"].clamp_(0, 0.5)
    return item


def halve_copy(item):
    return {**item, "image": item["image"] / 2}


CACHES = {
    "none": data.Dataset,
    "copies": lambda *given: data.CacheDataset(*given, progress=False),
    "shares": lambda *given: data.CacheDataset(*given, progress=False, copy_cache=False),
    "half": lambda *given: data.CacheDataset(*given, progress=False, cache_rate=0.5),
}


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize(
    "step",
    [
        halve_in_place,
        halve_entry,
        clamp_in_place,
        halve_copy,
        T.RandCoarseDropoutd("image", 1, 2, fill_value=0, prob=1),
        T.RandGaussianNoised("image", prob=1),
    ],
    ids=lambda step: getattr(step, "__name__", type(step).__name__),
)
def test_changes_in_place(step, cache):
    dataset = CACHES[cache]([{"image": torch.linspace(0.1, 1, 144).reshape(1, 12, 12)} for _ in range(2)], [step])
    found, epochs = codes(dataset), []
    for seed in (1, 2, 1):
        dataset.transform.set_random_state(seed)
        epochs.append(images(dataset))
    assert found == ([] if same(epochs[0], epochs[2]) else ["changed-in-place"])


def test_workers_that_end_with_the_epoch_keep_no_change():
    dataset = data.Dataset([{"image": torch.ones(1, 8, 8)}], halve_entry)
    for persistent in (False, True):
        loader = data.DataLoader(dataset, num_workers=1, persistent_workers=persistent)
        found, (first, second) = codes(loader), ([batch["image"] for batch in loader] for _ in range(2))
        assert found == ([] if same(first, second) else ["changed-in-place"])


def test_a_path_that_grows_each_epoch(cases):
    def rooted(case):
        case["image"] += ".gz"
        return case

    samples = [{"image": case["image"].removesuffix(".gz")} for case in cases]
    (finding,) = check_pipeline([rooted, load("image")], None, samples).findings
    assert (finding.code, finding.severity, finding.step) == ("changed-in-place", "error", 0)
    assert samples[0]["image"].endswith(".nii")


@pytest.mark.parametrize("contiguous", [False, True])
def test_a_cache_makes_arrays_contiguous(cases, contiguous):
    steps = [load("image"), T.ToNumpyd("image"), T.Lambdad("image", lambda x: np.flip(x, 1), track_meta=False)]
    samples = [{"image": case["image"]} for case in cases]
    loader = data.DataLoader(data.CacheDataset(samples, steps, progress=False, as_contiguous=contiguous), batch_size=2)
    found = codes(loader)
    try:
        list(loader)
    except ValueError:
        assert found == ["batch-structure"]
    else:
        assert (found, contiguous) == ([], True)


@pytest.mark.parametrize("later", ["nothing", "spacing"])
@pytest.mark.parametrize("change", ["none", "a window"])
@reads_its_cache
def test_a_database(cases, tmp_path, change, later):
    pytest.importorskip("lmdb")
    options = {"cache_dir": tmp_path / "cache", "progress": False, "lmdb_kwargs": {"map_size": 2**22}}
    data.LMDBDataset(cases, [load(), *CHANGES["none"]], **deepcopy(options))
    steps = [load(), *CHANGES[change], *LATER[later]()]
    dataset = data.LMDBDataset(cases, steps, **options)
    found = codes(dataset)
    assert ("stale-cache" in found) is (change != "none")
    assert bool(found) is not same(images(dataset), images(data.Dataset(cases, steps)))
