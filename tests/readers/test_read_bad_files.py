import gzip
import os
import pickle
import struct
import tracemalloc
from functools import partial

import numpy as np
import pytest
from monai.data import NumpyReader
from PIL import Image
from readers.reader_oracle import agrees, both_refuse, dicom, needs_itk, nifti, ramp, reader_for, refused

from voxlint.model.header import Unreadable
from voxlint.readers import FileReader, Pickled, TooLarge, limits
from voxlint.runtime.pool import isolated

NOISE = np.random.default_rng(0).integers(0, 255, (40, 50, 3), dtype="uint8")


def write(path):
    if ".nii" in path.name:
        nifti(path, (40, 50, 30))
    elif path.suffix == ".npy":
        np.save(path, NOISE)
    elif path.suffix == ".npz":
        np.savez(path, NOISE)
    elif path.suffix == ".nrrd":
        fields = {"space directions": np.eye(3), "space origin": np.zeros(3), "encoding": path.stem}
        pytest.importorskip("nrrd").write(str(path), NOISE, fields)
    elif path.suffix == ".dcm":
        dicom(path, pixels=NOISE)
    else:
        Image.fromarray(NOISE).save(path)
    return path


NAMES = ["a.nii", "a.nii.gz", "a.npy", "a.npz", "raw.nrrd", "gzip.nrrd", "a.png", "a.jpg", "a.bmp", "a.tif", "a.dcm"]


def options_for(name):
    return {"a.tif": {"reader": "PILReader"}, "a.dcm": {"reader": "PydicomReader"}}.get(name, {})


@pytest.mark.parametrize("name", NAMES)
def test_missing_empty_and_truncated(tmp_path, name):
    path, options = tmp_path / name, options_for(name)
    assert both_refuse(path, "does not exist", **options).path == str(path)
    path.touch()
    both_refuse(path, "is empty", **options)
    content = write(path).read_bytes()
    path.write_bytes(content[: len(content) * 3 // 4])
    both_refuse(path, "truncated", **options)


@pytest.mark.parametrize("name", [name for name in NAMES if not options_for(name)])
def test_mangled_files_raise_nothing_else_and_only_where_monai_does(tmp_path, name):
    path, random = write(tmp_path / name), np.random.default_rng(1)
    content, reader = path.read_bytes(), reader_for()
    for _ in range(25):
        mangled = bytearray(content)
        mangled[random.integers(200)] = random.integers(256)
        path.write_bytes(mangled)
        try:
            shape = reader.header(path).shape
        except Unreadable as error:
            if "claims" not in error.cause:  # MONAI would allocate what is claimed
                both_refuse(path, error.cause[:10])
            continue
        try:
            assert reader.voxels(path).shape == shape
        except Unreadable as error:
            assert error.path == str(path)


@needs_itk
def test_truncated_tiff_through_itk(tmp_path):
    path = write(tmp_path / "a.tif")
    path.write_bytes(path.read_bytes()[:3000])
    both_refuse(path, "ITKReader")


def test_what_is_not_a_file(tmp_path):
    (tmp_path / "link.nii").symlink_to("gone.nii")
    both_refuse(tmp_path / "link.nii", "is a broken link to gone.nii")
    (tmp_path / "folder.nii.gz").mkdir()
    both_refuse(tmp_path / "folder.nii.gz", "is a folder")
    pytest.importorskip("pydicom")
    (tmp_path / "nothing").mkdir()
    both_refuse(tmp_path / "nothing", "no DICOM files")
    both_refuse([], "empty list")
    both_refuse(None, "is not a path")
    both_refuse("a\0.nii", "cannot be opened")
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.nii")
        refused(tmp_path / "pipe.nii", "not a regular file")


@pytest.mark.parametrize(
    ("name", "wrong", "cause"),
    [
        ("a.nii", "b.nii.gz", "wrong extension: it is not compressed"),
        ("a.nii.gz", "b.nii", "wrong extension: it is compressed"),
        ("a.png", "b.nii.gz", "wrong extension: it holds PNG"),
        ("a.nii.gz", "b.npy", "wrong extension: it holds NIfTI data (.nii.gz)"),
        ("a.npy", "b.nrrd", "wrong extension: it holds NumPy"),
        ("a.npy", "b.npz", "wrong extension: it holds NumPy"),
    ],
)
def test_wrong_extension(tmp_path, name, wrong, cause):
    both_refuse(write(tmp_path / name).rename(tmp_path / wrong), cause)


def test_text_in_place_of_an_image(tmp_path):
    path = tmp_path / "a.nii.gz"
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    both_refuse(path, "Git LFS pointer")
    path.write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X" + bytes(4000))
    both_refuse(path, "side file")
    path.write_bytes(gzip.compress(b"text " * 100))
    both_refuse(path, "is not a NIfTI file")


def test_huge_claims_take_no_memory(tmp_path):
    raw = bytearray(write(tmp_path / "a.nii").read_bytes())
    struct.pack_into("<3h", raw, 42, 10_000, 10_000, 10_000)
    (tmp_path / "a.nii").write_bytes(raw)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(raw))
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10_000,) * 3})
    nrrd = write(tmp_path / "gzip.nrrd")
    nrrd.write_bytes(nrrd.read_bytes().replace(b"sizes: 40 50 3", b"sizes: 10000 10000 10000"))
    tracemalloc.start()
    try:
        for name in ("a.nii", "a.nii.gz", "a.npy", "gzip.nrrd"):
            refused(tmp_path / name, "claims 10000x10000x10000 voxels")
        refused(tmp_path / "a.npy", "claims", reader=OwnNumpyReader)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("value", [np.nan, 0.0])
def test_bad_affines_load_as_in_monai(tmp_path, value):
    raw = bytearray(write(tmp_path / "a.nii").read_bytes())
    struct.pack_into("<12f", raw, 280, *[value] * 12)
    struct.pack_into("<3f", raw, 80, 1, 1, 1)
    struct.pack_into("<3f", raw, 256, 0, 0, 0)
    (tmp_path / "a.nii").write_bytes(raw)
    agrees(tmp_path / "a.nii")


def test_voxels_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VOXEL_BYTES", 1000)
    for name in ("a.nii.gz", "a.npy"):
        assert FileReader().header(write(tmp_path / name)).shape[:2] == (40, 50)
        with pytest.raises(TooLarge, match="the limit is"):
            FileReader().voxels(tmp_path / name)


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


class OwnNumpyReader(NumpyReader):
    pass


class PickleReader(NumpyReader):
    def read(self, data):
        with open(data[0], "rb") as file:
            return pickle.load(file)


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Tripwire()])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", ramp((3, 4)), objects)
    (tmp_path / "b.npy").write_bytes(pickle.dumps(objects))
    (tmp_path / "c.npy").write_bytes(pickle.dumps(objects, protocol=0))
    allow = {"allow_pickle": True} if hasattr(NumpyReader(), "allow_pickle") else {}  # older releases always do
    for name in ("a.npy", "a.npz", "b.npy"):
        by_default = refused(tmp_path / name, "pickled")
        assert isinstance(by_default, Pickled) == (not allow)
        for reader in (NumpyReader(**allow), OwnNumpyReader(**allow)):
            error = isolated(partial(refused, tmp_path / name, "not checked, because it is pickled", reader=reader))
            assert isinstance(error, Pickled) and error.package is None
    for reader in (OwnNumpyReader(**allow), PickleReader()):
        assert isinstance(isolated(partial(refused, tmp_path / "c.npy", "pickled", reader=reader)), Pickled)
    assert agrees(tmp_path / "a.npz", npz_keys="arr_0").shape == (3, 4)
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)
