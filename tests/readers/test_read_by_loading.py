"""Readers for which no header will do, and the promise that reading leaves nothing changed."""

import logging
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
from monai.data import ImageReader, NibabelReader, PILReader
from monai.transforms import LoadImage
from PIL import Image
from readers.reader_oracle import agrees, both_refuse, dicom, nifti, ramp, refused

from voxlint.readers import FileReader, NotChecked
from voxlint.runtime.pool import isolated


class TextReader(ImageReader):
    calls = 0

    def verify_suffix(self, filename):
        return str(filename[0]).endswith(".txt")

    def read(self, data):
        self.calls += 1
        np.random.rand()
        return np.loadtxt(data[0])

    def get_data(self, img):
        return img, {"original_channel_dim": 0}


class FirstSlice(NibabelReader):
    def get_data(self, img):
        array, meta = super().get_data(img)
        return array[..., :1], meta


class CachingReader(TextReader):
    def read(self, data):
        np.save(f"{data[0]}.npy", np.zeros(1))


def test_own_reader_runs_on_a_copy(tmp_path):
    np.savetxt(tmp_path / "a.txt", ramp((2, 3)))
    loader, reader = LoadImage(), TextReader()
    loader.register(reader)
    assert FileReader(loader).header(tmp_path / "a.txt").shape == (2, 3)
    assert FileReader(loader).header(nifti(tmp_path / "a.nii")).format == "nifti"
    assert reader.calls == 0
    assert agrees(tmp_path / "a.txt", reader=reader).channel_dim == 0
    assert agrees(tmp_path / "a.nii", reader=reader).format == "nifti"
    both_refuse(tmp_path / "gone.txt", "does not exist", reader=reader)


def test_a_reader_without_metadata_is_at_fault(tmp_path):
    class Bare(TextReader):
        def get_data(self, img):
            return img, None

    np.savetxt(tmp_path / "a.txt", ramp((2, 3)))
    refused(tmp_path / "a.txt", "must return a dictionary of metadata", reader=Bare)


def test_subclass_and_converter(tmp_path):
    assert agrees(nifti(tmp_path / "a.nii"), reader=FirstSlice).shape == (4, 5, 1)
    Image.fromarray(ramp((4, 6, 3), "uint8")).save(tmp_path / "a.png")
    header = agrees(tmp_path / "a.png", reader=PILReader(converter=lambda image: image.convert("L")))
    assert (header.shape, header.transposed) == ((6, 4), True)


def test_a_reader_may_not_write(tmp_path):
    np.savetxt(tmp_path / "a.txt", ramp((2, 3)))
    assert isolated(lambda: isinstance(refused(tmp_path / "a.txt", "writes a file", reader=CachingReader), NotChecked))
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


@pytest.mark.parametrize("encoding", ["bzip2", "ascii"])
def test_nrrd_of_unknown_length(tmp_path, encoding):
    fields = {"space directions": np.eye(3), "space origin": np.zeros(3), "encoding": encoding}
    pytest.importorskip("nrrd").write(str(tmp_path / "a.nrrd"), ramp((2, 3, 4)), fields)
    assert agrees(tmp_path / "a.nrrd").shape == (2, 3, 4)


def test_dicom_segmentation(tmp_path):
    dataset = pytest.importorskip("pydicom").Dataset

    def item(**tags):
        made = dataset()
        made.update(tags)
        return made

    frames = [item(SegmentIdentificationSequence=[item(ReferencedSegmentNumber=n)]) for n in (1, 1, 1, 2, 2, 2)]
    segments = [item(SegmentNumber=n, SegmentLabel=f"organ {n}") for n in (1, 2)]
    tags = {"SegmentSequence": segments, "PerFrameFunctionalGroupsSequence": frames}
    path = dicom(tmp_path / "a.dcm", pixels=ramp((6, 4, 5), "uint8"), **tags)
    assert agrees(path, reader="PydicomReader").shape == (5, 4, 3, 2)


def test_reading_is_silent_and_changes_nothing(tmp_path, caplog):
    raw = bytearray((tmp_path / nifti(tmp_path / "a.nii")).read_bytes())
    struct.pack_into("<h", raw, 252, 9)  # nibabel logs that it mends this code
    (tmp_path / "a.nii").write_bytes(raw)
    paths = [tmp_path / "a.nii", dicom(tmp_path / "a.dcm", ImagePositionPatient=None)]  # and MONAI warns of this
    loader = LoadImage("PydicomReader")
    reader, before = FileReader(loader), cloudpickle.dumps(loader)
    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(4) as pool:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        shapes = [voxels.shape for voxels in pool.map(reader.voxels, paths * 10)]
        assert warnings.filters == filters
    assert shapes == [(4, 5, 6), (6, 4)] * 10
    assert not caught and not caplog.records and not logging.getLogger("nibabel.global").filters
    assert cloudpickle.dumps(loader) == before
    assert cloudpickle.loads(cloudpickle.dumps(reader)).header(paths[0]).shape == (4, 5, 6)


def test_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    nifti(tmp_path / "a.nii")
    assert FileReader().header("~/a.nii").shape == tuple(LoadImage()("~/a.nii").shape)
