import monai
import nibabel as nib
import numpy as np
import pytest
from monai.data import NrrdReader, NumpyReader, PILReader
from PIL import Image
from readers.reader_oracle import HAS_ITK, agrees, both_refuse, dicom, needs_itk, nifti, ramp, series, without_itk

from voxlint.engine.plan import MONAI_VERSION
from voxlint.readers import real_loader

pytestmark = pytest.mark.usefixtures("headers_only")
IS_1_3_0 = monai.__version__ == "1.3.0"
PYDICOM = {"reader": "PydicomReader"}
SPACE = {"space directions": [[0, 2, 0], [1.5, 0, 0], [0, 0, 3]], "space origin": [1, 2, 3]}


@pytest.fixture
def headers_only(monkeypatch):
    """None of these files may take the slow way, by which the two sides would agree trivially."""
    monkeypatch.setattr(real_loader, "load", lambda *_: pytest.fail("the file was loaded"))


def picture(path, mode="L", size=(6, 4)):
    image = Image.fromarray(ramp((size[1], size[0], 3), "uint8"))
    (image.convert("L") if mode[0] in "IF" else image).convert(mode).save(path)
    return str(path)


def nrrd_file(path, shape=(4, 5, 6), dtype="int16", **fields):
    pytest.importorskip("nrrd").write(str(path), ramp(shape, dtype), SPACE | fields)
    return str(path)


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("png", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")]
    + [("jpg", "L"), ("JPEG", "RGB"), ("jpg", "CMYK"), ("bmp", "1"), ("bmp", "P"), ("bmp", "RGB")],
)
def test_pictures(tmp_path, suffix, mode):
    path = picture(tmp_path / f"صورة 1.{suffix}", mode)
    header = agrees(path)
    assert (header.shape[:2], header.transposed, header.located) == ((6, 4), True, False)
    assert not agrees(path, reader=PILReader(reverse_indexing=False)).transposed
    agrees([path, path])


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "I;16", "F"])
def test_tiff(tmp_path, mode):
    path = picture(tmp_path / "a.tif", mode)
    assert agrees(path, reader="PILReader").format == "tiff"
    if HAS_ITK:
        assert agrees(path)[4:7] == ("tiff", False, True)
    else:
        assert both_refuse(path, "reader='PILReader'").package == "itk"


def test_picture_oddities(tmp_path):
    path = tmp_path / picture(tmp_path / "a.png")
    both_refuse(path, "channel_dim", channel_dim=0)  # MONAI hands the option to ``Image.open``
    both_refuse([path, picture(tmp_path / "b.png", "RGB")], "sizes differ")
    both_refuse([path, nifti(tmp_path / "a.nii")], "sizes differ" if HAS_ITK else "is NIfTI in a list with PNG")
    path.write_bytes(path.read_bytes() + b"trailing")
    agrees(path)
    assert agrees(path.rename(tmp_path / "a.jpg")).format == "png"


@pytest.mark.parametrize("options", [{}, {"channel_dim": 0}, {"channel_dim": -1}, {"channel_dim": "no_channel"}])
@pytest.mark.parametrize("dtype", ["bool", "uint16", "float16", ">f4"])
def test_numpy(tmp_path, dtype, options):
    array = ramp((2, 3, 4), dtype)
    np.save(tmp_path / "a.npy", np.asfortranarray(array))
    np.savez_compressed(tmp_path / "b.npz", array, array)
    assert not agrees(tmp_path / "a.npy", **options).located
    agrees([tmp_path / "a.npy", tmp_path / "b.npz"], **options)


def test_npz_keys(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, image=ramp((3, 4)), label=ramp((3, 4), "float32"), spacing=np.ones(2))
    assert agrees(path, npz_keys="image").shape == (3, 4)
    assert agrees(path, reader=NumpyReader(["image", "label"])).shape == (2, 3, 4)
    both_refuse(path, "has no array 'arr_0'" if IS_1_3_0 else "sizes differ")
    both_refuse(path, "has no array 'mask'", npz_keys="mask")
    np.savez(path, first=ramp((3, 4)), second=ramp((3, 4)))
    if IS_1_3_0:
        both_refuse(path, "has no array 'arr_0'")
    else:
        assert agrees(path).shape == (2, 3, 4)


def test_numpy_without_an_image(tmp_path):
    np.save(tmp_path / "text.npy", np.array(["a", "b"]))
    both_refuse(tmp_path / "text.npy", "text")
    np.save(tmp_path / "none.npy", np.zeros((0, 3)))
    assert agrees(tmp_path / "none.npy").shape == (0, 3)


@pytest.mark.parametrize("space", [{}, {"space": "left-posterior-superior"}, {"space": "right-anterior-superior"}])
@pytest.mark.parametrize("encoding", ["raw", "gzip"])
@pytest.mark.parametrize("options", [{}, {"index_order": "C"}, {"affine_lps_to_ras": False, "channel_dim": 0}], ids=str)
def test_nrrd(tmp_path, space, encoding, options):
    path = nrrd_file(tmp_path / "a.seg.nrrd", encoding=encoding, **space)
    assert agrees(path, **options).dtype == "float32"
    agrees([path, path], **options)


def test_nrrd_oddities(tmp_path):
    assert agrees(nrrd_file(tmp_path / "a.nhdr"), reader=NrrdReader(dtype="int16")).dtype == "int16"
    flat = {"space directions": [[2, 0], [0, 3]], "space origin": [1, 2]}
    assert agrees(nrrd_file(tmp_path / "b.nrrd", (4, 5), **flat)).shape == (4, 5)
    listed = {"space directions": [[np.nan] * 3, *SPACE["space directions"]], "kinds": ["list"] + ["domain"] * 3}
    channels = nrrd_file(tmp_path / "c.nrrd", (2, 4, 5, 6), **listed)
    if MONAI_VERSION >= (1, 4):
        both_refuse(channels, "4 axes in a space of 3")
    else:
        assert np.isnan(agrees(channels).affine).any()
    pytest.importorskip("nrrd").write(str(tmp_path / "d.nrrd"), ramp((4, 5, 6)))
    both_refuse(tmp_path / "d.nrrd", "lacks the field 'space directions'")


DICOM_OPTIONS = [
    {},
    PYDICOM,
    PYDICOM | {"swap_ij": False, "affine_lps_to_ras": False},
    PYDICOM | {"prune_metadata": False, "channel_dim": -1},
]


@pytest.mark.parametrize("options", DICOM_OPTIONS, ids=str)
@pytest.mark.parametrize("tags", [{}, {"RescaleSlope": 2, "RescaleIntercept": -1024}, {"ImagePositionPatient": None}])
def test_dicom(tmp_path, tags, options):
    path = dicom(tmp_path / "no suffix", **tags)
    assert agrees(path, **options).format == "dicom"
    agrees([path, path], **options)
    folder = series(tmp_path / "série 1", **tags)
    assert agrees(folder, **options).shape[2] == 3
    agrees([folder, folder], **options)
    agrees(series(tmp_path / "single", 1, **tags), **options)


@pytest.mark.parametrize("shape", [(40, 50, 3), (5, 40, 60), (2, 4, 5, 3)])
def test_dicom_colours_and_frames(tmp_path, shape):
    path = dicom(tmp_path / "a.dcm", pixels=ramp(shape, "uint8"))
    agrees(path)
    agrees(path, **PYDICOM)


def test_compressed_dicom(tmp_path):
    pydicom = pytest.importorskip("pydicom")
    data = pydicom.dcmread(dicom(tmp_path / "a.dcm", pixels=ramp((40, 50))))
    data.compress(pydicom.uid.RLELossless)
    data.save_as(tmp_path / "a.dcm")
    assert agrees(tmp_path / "a.dcm", **PYDICOM).shape == (50, 40)
    if not pydicom.pixels.get_decoder(pydicom.uid.JPEGLosslessSV1).is_available:
        data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
        data.save_as(tmp_path / "a.dcm")
        assert both_refuse(tmp_path / "a.dcm", "JPEG Lossless", **PYDICOM).package == "pylibjpeg[all]"
        data.file_meta.TransferSyntaxUID, data.BitsStored = pydicom.uid.JPEGExtended12Bit, 12
        data.save_as(tmp_path / "a.dcm")
        assert both_refuse(tmp_path / "a.dcm", "JPEG Extended", **PYDICOM).package == "pylibjpeg[all]"


def test_odd_series(tmp_path):
    folder = series(tmp_path / "a")
    (tmp_path / "a" / "notes.txt").write_text("not a slice")
    if IS_1_3_0:
        both_refuse(folder, "InvalidDicomError", **PYDICOM)
        (tmp_path / "a" / "notes.txt").unlink()
    dicom(tmp_path / "a" / "unnumbered.dcm", InstanceNumber=None)
    assert agrees(folder, **PYDICOM).shape == (6, 4, 3)
    dicom(tmp_path / "a" / "scout.dcm", 9, ramp((8, 6)))
    both_refuse(folder, "scout.dcm is 8x6", **PYDICOM)
    both_refuse(series(tmp_path / "b", InstanceNumber=None), "InstanceNumber", **PYDICOM)


def test_a_given_reader_falls_through(tmp_path):
    assert agrees(picture(tmp_path / "a.png"), reader="NibabelReader").format == "png"
    assert agrees(nifti(tmp_path / "a.mgz", kind=nib.MGHImage), reader="NumpyReader").format == "mgh"
    assert agrees(dicom(tmp_path / "a.dcm"), reader="PILReader").format == "dicom"
    assert "reader='NibabelReader'" in both_refuse(tmp_path / "a.mgz", "is MGH").fix


@without_itk
def test_formats_that_need_itk(tmp_path):
    (tmp_path / "a.mha").write_text("ObjectType = Image\n")
    for path in (tmp_path / "a.mha", nifti(tmp_path / "a.hdr", kind=nib.AnalyzeImage), nrrd_file(tmp_path / "a.nhdr")):
        assert both_refuse(path, "needs the package itk").package == "itk"


def metaimage(path, shape=(4, 5, 6), dtype="int16", vector=False, compression=False):
    import itk

    image = itk.image_from_array(ramp(shape, dtype), is_vector=vector)
    image.SetSpacing([0.5, 2, 3, 4][: image.GetImageDimension()])
    image.SetOrigin([1, 2, 3, 4][: image.GetImageDimension()])
    itk.imwrite(image, str(path), compression=compression)
    return str(path)


@needs_itk
@pytest.mark.parametrize("options", [{}, {"reverse_indexing": True, "affine_lps_to_ras": False}, {"channel_dim": 0}])
@pytest.mark.parametrize(
    ("name", "shape", "dtype", "vector"),
    [
        ("a.mha", (4, 5, 6), "int16", False),
        ("снимок 1.mhd", (4, 5), "uint8", False),
        ("a.mha", (2, 4, 5, 6), "float32", False),
        ("a.mha", (4, 5, 6, 2), "float32", True),
        ("a.mha", (4, 5, 3), "float32", True),
    ],
)
def test_metaimage(tmp_path, name, shape, dtype, vector, options):
    path = metaimage(tmp_path / name, shape, dtype, vector, compression=bool(options))
    assert agrees(path, **options).format == "metaimage"
    agrees([path, path], **options)


@needs_itk
def test_itk_reads_the_other_formats(tmp_path):
    agrees(nifti(tmp_path / "a.hdr", kind=nib.AnalyzeImage))
    listed = {"space directions": [[np.nan] * 3, *SPACE["space directions"]], "kinds": ["list"] + ["domain"] * 3}
    for path in (
        nifti(tmp_path / "a.nii.gz"),
        nifti(tmp_path / "b.nii", (4, 5, 6, 2), "float32"),
        picture(tmp_path / "a.png", "RGB"),
        nrrd_file(tmp_path / "a.nrrd", (2, 4, 5, 6), "float32", space="left-posterior-superior", **listed),
    ):
        agrees(path, reader="ITKReader")


@needs_itk
def test_metaimage_without_its_voxels(tmp_path):
    path = tmp_path / metaimage(tmp_path / "a.mha")
    path.write_bytes(path.read_bytes()[:-9])
    both_refuse(path, "truncated")
    both_refuse(metaimage(tmp_path / "c.mha", (4, 5, 3), "uint8", vector=True), "not wrapped")
    metaimage(tmp_path / "b.mhd")
    (tmp_path / "b.raw").unlink()
    both_refuse(tmp_path / "b.mhd", "b.raw, which does not exist")
