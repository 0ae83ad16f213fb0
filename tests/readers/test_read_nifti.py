import gzip
import struct

import nibabel as nib
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from monai.transforms import LoadImage
from readers.reader_oracle import OBLIQUE, agrees, both_refuse, nifti, ramp, reader_for

from voxlint.model.affine import IDENTITY, from_matrix
from voxlint.model.header import Unreadable
from voxlint.readers import FileReader, NotChecked
from voxlint.readers.nifti_header import quick_header

SHAPES = [(7,), (4, 5), (4, 5, 6), (4, 5, 1), (4, 5, 6, 1), (4, 5, 6, 3), (4, 5, 6, 1, 2)]
OPTIONS = [
    {"channel_dim": 0},
    {"channel_dim": -1},
    {"channel_dim": "no_channel"},
    {"squeeze_non_spatial_dims": True},
    {"as_closest_canonical": True},
    {"simple_keys": True},
    {"prune_meta_pattern": "^q|name$"},
    {"reader": "NibabelReader", "mmap": False},
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("name", ["a.nii", "скан 头 1.2.nii.gz"])
def test_every_rank(tmp_path, shape, kind, name):
    assert agrees(nifti(tmp_path / name, shape, kind=kind)).format == "nifti"


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("shape", [(4, 5, 6), (4, 5, 6, 1), (4, 5, 6, 1, 2)])
def test_reader_options(tmp_path, shape, options):
    first, second = nifti(tmp_path / "a.nii.gz", shape), nifti(tmp_path / "b.nii", shape, "float32")
    agrees(first, **options)
    assert agrees([first, tmp_path / "b.nii", second], **options).dtype == "float32"


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int32", "uint32", "float32", "float64", "complex64"])
def test_stored_dtype_is_kept(tmp_path, dtype):
    assert agrees(nifti(tmp_path / "a.nii.gz", dtype=dtype)).dtype == dtype


def test_ordinary_files_need_no_library(tmp_path):
    for shape in SHAPES[1:]:
        path = nifti(tmp_path / "a.nii.gz", shape, affine=np.diag([2, 3, 4, 1]))
        assert quick_header(path) == FileReader().header(path) == agrees(path)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "A.NII.GZ", "a.nii.bz2"])
def test_scaled_big_endian_with_extension(tmp_path, name):
    image = nib.Nifti1Image(ramp((4, 5, 6)), OBLIQUE, nib.Nifti1Header(endianness=">"), dtype="int16")
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"text"))
    nib.save(image, tmp_path / name)
    assert agrees(tmp_path / name).dtype == "int16"
    image.header.set_slope_inter(2, -1024)
    nib.save(image, tmp_path / name)
    assert agrees(tmp_path / name).dtype == "float64"


def test_big_endian_needs_a_cast(tmp_path):
    header = nib.Nifti1Header(endianness=">")
    nib.save(nib.Nifti1Image(ramp((4, 5, 6)), OBLIQUE, header, dtype="int16"), tmp_path / "a.nii")
    both_refuse(tmp_path / "a.nii", "big-endian", dtype=None)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_no_voxels(tmp_path, name):
    assert 0 in agrees(nifti(tmp_path / name, (0, 5))).shape


def test_colour_records(tmp_path):
    colours = np.zeros((3, 4, 5), [("R", "u1"), ("G", "u1"), ("B", "u1")])
    nib.save(nib.Nifti1Image(colours, OBLIQUE), tmp_path / "a.nii")
    both_refuse(tmp_path / "a.nii", "records of R, G, B")


@pytest.mark.parametrize(
    ("name", "kind", "format"),
    [
        ("a.hdr", nib.AnalyzeImage, "analyze"),
        ("a.img.gz", nib.Spm2AnalyzeImage, "analyze"),
        ("a.img", nib.Nifti1Pair, "nifti"),
        ("a.mgz", nib.MGHImage, "mgh"),
        ("a.mgh", nib.MGHImage, "mgh"),
    ],
)
@pytest.mark.parametrize("shape", [(4, 5, 6), (4, 5, 6, 2)])
def test_other_nibabel_formats(tmp_path, name, kind, format, shape):
    assert agrees(nifti(tmp_path / name, shape, kind=kind), reader="NibabelReader").format == format


def test_pruning_can_fail_or_take_the_affine(tmp_path):
    path = nifti(tmp_path / "a.nii")
    assert agrees(path, prune_meta_pattern="affine").affine == IDENTITY
    with pytest.raises(KeyError):  # the pattern is split at each dot
        LoadImage(prune_meta_pattern="^q.*")(path)
    with pytest.raises(Unreadable, match="prune_meta_pattern"):
        reader_for(prune_meta_pattern="^q.*").header(path)


def test_lists_must_match(tmp_path):
    first = nifti(tmp_path / "a.nii")
    assert both_refuse([first, nifti(tmp_path / "b.nii", (4, 5, 7))], "4x5x7 against 4x5x6").path.endswith("b.nii")
    both_refuse([first, nifti(tmp_path / "c.nii", affine=np.eye(4))], "affines differ")
    both_refuse([first, nifti(tmp_path / "d.nii", (4, 5, 6, 2))], "sizes differ")
    both_refuse([first, str(tmp_path / "b.nii")], "sizes differ", channel_dim=-1)
    assert agrees([tmp_path / "d.nii", nifti(tmp_path / "e.nii", (4, 5, 6, 3))]).shape == (4, 5, 6, 5)
    assert agrees([first]).channel_dim is None


def test_meta_is_shared_by_structure_and_names_no_file(tmp_path):
    reader = FileReader()
    meta = reader.meta(nifti(tmp_path / "a.nii.gz"))
    assert meta is FileReader().meta(nifti(tmp_path / "b.nii", (7, 8, 9), "uint8"))
    assert meta is reader.meta(nifti(tmp_path / "c.nii.bz2"))
    assert meta is not reader.meta(nifti(tmp_path / "d.nii", (7, 8)))
    assert meta["filename_or_obj"] == ""


def test_gzip_that_is_sound_but_unusual(tmp_path):
    raw = (tmp_path / nifti(tmp_path / "a.nii", (40, 50, 60))).read_bytes()
    whole, path = gzip.compress(raw), tmp_path / "b.nii.gz"
    members = gzip.compress(raw[:400]) + gzip.compress(raw[400:])
    for content in (members, gzip.compress(raw + b"more"), whole + bytes(9), whole + b"trailing", whole[:-3]):
        path.write_bytes(content)
        agrees(path)


def test_damage_behind_a_good_header(tmp_path):
    path = tmp_path / "a.nii.gz"
    content = bytearray(gzip.compress((tmp_path / nifti(tmp_path / "a.nii", (40, 50, 6))).read_bytes(), 0))
    content[5000] ^= 0xFF
    path.write_bytes(content)
    assert reader_for().header(path).shape == (40, 50, 6)
    with pytest.raises(Unreadable, match="is damaged"):
        reader_for().voxels(path)


ODD = st.sampled_from([0.0, 1.0, -1.0, 2.0, 0.5, 1.00002, 1e-9, 3e38, float("nan"), float("inf")])
SMALL = st.integers(-1, 8)
FIELDS = {  # the offsets, layout and values of the fields that decide a header's meaning
    "dim": (range(40, 56, 2), "<h", SMALL | st.just(32767)),
    "datatype": ([70], "<h", st.sampled_from([0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 768, 1024, 1280, 77])),
    "bitpix": ([72], "<h", SMALL),
    "pixdim": (range(76, 96, 4), "<f", ODD),
    "offset": ([108], "<f", ODD | st.sampled_from([348.0, 353.5, 368.0])),
    "scaling": ([112, 116], "<f", ODD),
    "codes": ([252, 254], "<h", SMALL),
    "forms": (range(256, 328, 4), "<f", ODD),
    "any": (range(352), "B", st.integers(0, 255)),
}
EDITS = st.one_of([st.tuples(st.sampled_from(at), st.just(layout), values) for at, layout, values in FIELDS.values()])
AFFINES = st.sampled_from([np.eye(4), np.diag([2.0, 1, 0.5, 1]), np.diag([-1.0, -1, 2, 1]), OBLIQUE])
CODES = st.integers(0, 2)
LOADER = LoadImage()


@settings(max_examples=600, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(SHAPES), AFFINES, AFFINES, CODES, CODES, st.lists(EDITS, max_size=3), st.booleans())
def test_fuzzed_headers_agree_with_monai(tmp_path, shape, sform, qform, sform_code, qform_code, edits, zipped):
    image = nib.Nifti1Image(ramp(shape), None)
    image.header.set_qform(qform, qform_code)
    image.header.set_sform(sform, sform_code)
    raw = bytearray(image.to_bytes())
    for offset, layout, value in edits:
        struct.pack_into(layout, raw, offset, value)
    path = tmp_path / ("a.nii.gz" if zipped else "a.nii")
    path.write_bytes(gzip.compress(raw) if zipped else raw)
    try:
        header = FileReader(LOADER).header(path)
    except Unreadable as error:
        assert not isinstance(error, NotChecked)
        if np.prod(struct.unpack_from("<7h", raw, 42), dtype=float) < 1e8:  # nibabel allocates what is claimed
            with pytest.raises(Exception):  # noqa: B017
                LOADER(path)
        return
    real = LOADER(path)
    assert header.shape == tuple(real.shape)
    assert header.dtype == np.asanyarray(nib.load(path).dataobj).dtype.name
    assert (header.channel_dim == -1) == (real.meta["original_channel_dim"] == -1)
    expected = from_matrix(real.affine)
    scale = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max()
    np.testing.assert_allclose(header.affine, expected, rtol=1e-6, atol=1e-9 * scale)
