"""What MONAI's readers get wrong in DICOM without raising."""

import monai.transforms as T
import nibabel as nib
import numpy as np
import pytest
from monai.data import list_data_collate
from PIL import Image
from pipeline_tools import alarms, check, load, notes
from readers.reader_oracle import agrees, both_refuse, dicom, needs_itk, ramp, reader_for

READERS = ["PydicomReader", pytest.param("ITKReader", marks=needs_itk)]
MISREAD = [("misread-dicom", None)]


def stack(folder, heights, name="a", **tags):
    for number, height in enumerate(heights):
        dicom(folder / f"{name}{number}.dcm", number + 1, ImagePositionPatient=[3, 4, height], **tags)
    return str(folder)


def kinds(files, **options):
    return [flaw.kind for flaw in agrees(files, **options).flaws]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "heights, evidence",
    [
        ([0, 2, 4, 6], None),
        ([6, 4, 2, 0], None),
        ([round(0.625 * n, 1) for n in range(12)], None),
        ([0, 2, 8, 10], "lacks 2 slices of 2 mm"),
        *[([n for n in range(40) if n != lost], "lacks 1 slice of") for lost in (1, 17, 38)],
        ([0, 2, 4, 7, 10], "2 to 3 mm apart"),
        ([0, 0, 2, 2, 4, 4], "6 slices lie at only 3 positions"),
    ],
)
def test_the_spacing_of_slices(tmp_path, reader, heights, evidence):
    report = check([load("image", reader=reader)], [{"image": stack(tmp_path / "s", heights)}])
    assert alarms(report) == (MISREAD if evidence else [])
    assert not evidence or evidence in report.findings[0].message


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "tags, found",
    [
        ({"PixelSpacing": [0.501, 0.5]}, []),
        ({"PixelSpacing": [0.9, 0.9]}, ["merged"]),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, ["merged"]),
    ],
)
def test_a_slice_from_another_plane(tmp_path, reader, tags, found):
    usual = {"PixelSpacing": [0.5, 0.5], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    folder = stack(tmp_path / "s", [0, 2, 4], **usual)
    dicom(tmp_path / "s" / "b.dcm", 4, ImagePositionPatient=[3, 4, 6], **usual | tags)
    assert kinds(folder, reader=reader) == found


@pytest.mark.parametrize("reader", READERS)
def test_a_series_without_a_pixel_spacing(tmp_path, reader):
    case, step = {"image": stack(tmp_path / "s", [0, 2, 4], PixelSpacing=None)}, load("image", reader=reader)
    assert step(case)["image"].pixdim[0] == 1
    assert alarms(check([step, T.Spacingd("image", (1, 1, 1))], [case])) == MISREAD


@needs_itk
def test_only_pydicom_sorts_by_instance_number(tmp_path):
    folder = stack(tmp_path / "s", [0, 4, 2, 6])
    assert (kinds(folder, reader="PydicomReader"), kinds(folder, reader="ITKReader")) == (["order"], [])


@needs_itk
@pytest.mark.parametrize("uid, taken, kind", [("1.2.3.1", 2, "chosen"), ("1.2.3.9", 6, "largest")])
def test_several_series(tmp_path, uid, taken, kind):
    stack(tmp_path / "s", range(6))
    folder = stack(tmp_path / "s", range(2), "scout", SeriesInstanceUID=uid)
    assert (agrees(folder).shape[-1], kinds(folder)) == (taken, [kind])
    assert (agrees(folder, reader="PydicomReader").shape[-1], kinds(folder, reader="PydicomReader")) == (8, ["merged"])
    assert bool(check([load("image")], [{"image": folder}])) == (kind == "largest")
    assert [flaw.kind for flaw in reader_for(series_meta=True, reader="ITKReader").header(folder).flaws] == [kind]
    assert "series_name" in both_refuse(folder, "no series", reader="ITKReader", series_name="4", pixel_type=None).fix


def test_monochrome1_unless_the_pipeline_inverts_it(tmp_path):
    plain, inverted = (
        {"image": dicom(tmp_path / f"{n}.dcm", PhotometricInterpretation=f"MONOCHROME{n}")} for n in (2, 1)
    )
    step = load("image", reader="PydicomReader")
    assert np.array_equal(step(plain)["image"], step(inverted)["image"])
    assert [finding.cases for finding in check([step], [plain, inverted]).findings if finding.severity != "note"] == [
        (1,)
    ]
    assert alarms(check([step, T.ScaleIntensityd("image")], [inverted])) == MISREAD
    assert notes(check([step, T.ScaleIntensityRanged("image", 0, 255, 1, 0)], [inverted])) == ["misread-dicom"]


def test_a_missing_position_matters_to_a_step_that_resamples(tmp_path):
    case, step = {"image": dicom(tmp_path / "a.dcm", ImagePositionPatient=None)}, load("image", reader="PydicomReader")
    assert step(case)["image"].pixdim[0] == 1
    assert alarms(check([step, T.Spacingd("image", (1, 1))], [case])) == MISREAD
    assert check([step, T.Resized("image", (8, 8))], [case])


def test_the_frames_of_a_cine_loop(tmp_path):
    case = {"image": dicom(tmp_path / "a.dcm", pixels=ramp((5, 8, 10)))}
    step = load("image", reader="PydicomReader")
    assert step(case)["image"].shape == (1, 8, 5, 10)
    assert alarms(check([step], [case])) == MISREAD
    assert check([step, T.Transposed("image", (0, 2, 1, 3))], [case])
    assert not check([load("image", reader="PydicomReader", swap_ij=False)], [case]).findings


@pytest.mark.parametrize("reader", READERS)
def test_the_patient_is_kept_as_a_digest(tmp_path, reader):
    ids = ["P17", "P17", "P18", "Anonymous"]
    found = [agrees(dicom(tmp_path / f"{n}.dcm", PatientID=name), reader=reader).patient for n, name in enumerate(ids)]
    assert found[0] == found[1] != found[2] and "P17" not in found[0] and not found[3]


@needs_itk
def test_a_file_for_which_monai_changes_the_reader(tmp_path):
    cases = [{"image": str(tmp_path / f"{name}.nii")} for name in "ab"]
    for case, shear in zip(cases, (0, 0.05)):
        nib.save(nib.Nifti1Image(ramp((6, 6, 6)), np.eye(4) + np.diag([0, shear, 0], 1)), case["image"])
    step = load("image", reader="ITKReader")
    with pytest.raises((TypeError, RuntimeError)):
        for order in (cases, cases[::-1]):
            list_data_collate([step(case) for case in order])
    for batch_size, severity in ((2, "error"), (1, "warning")):
        (finding,) = check([step], cases, batch_size=batch_size).findings
        assert (finding.code, finding.severity, finding.cases) == ("changed-reader", severity, (1,))


def test_a_gif_is_told_its_reader(tmp_path):
    Image.new("L", (8, 8)).save(path := tmp_path / "a.gif")
    assert "reader='PILReader'" in both_refuse(path, "is GIF").fix
    assert agrees(path, reader="PILReader").shape == (8, 8)


@pytest.mark.parametrize("reader", READERS)
def test_a_tilted_gantry(tmp_path, reader):
    folder = stack(tmp_path / "s", range(0, 24, 3), ImageOrientationPatient=[1, 0, 0, 0, 0.939693, -0.34202])
    step = load("image", reader=reader)
    drops_it = abs(float(step({"image": folder})["image"].affine[1, 2])) > 0.5
    assert drops_it == (reader == "ITKReader")
    assert alarms(check([step, T.Spacingd("image", 1.0)], [{"image": folder}])) == (MISREAD if drops_it else [])
    assert notes(check([step], [{"image": folder}])) == ["misread-dicom"] * drops_it


@pytest.mark.parametrize("group", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_the_rescaling_of_an_enhanced_file(tmp_path, group):
    pydicom = pytest.importorskip("pydicom")
    rescaling, functions = pydicom.Dataset(), pydicom.Dataset()
    rescaling.RescaleSlope, rescaling.RescaleIntercept = 1, -1024
    functions.PixelValueTransformationSequence = [rescaling]
    case = {"image": dicom(tmp_path / "ct.dcm", pixels=np.full((4, 6), 1000, np.uint16), **{group: [functions]})}
    step = load("image", reader="PydicomReader")
    assert step(case)["image"].max() == 1000
    assert alarms(check([step, T.ScaleIntensityRanged("image", -160, 240, 0, 1, clip=True)], [case])) == MISREAD
    assert not alarms(check([step, T.NormalizeIntensityd("image")], [case]))


@pytest.mark.parametrize("reader", READERS)
def test_slices_that_are_listed_as_channels(tmp_path, reader):
    stack(tmp_path / "s", [0, 2, 4])
    (finding,) = check([load("image", reader=reader)], [{"image": sorted((tmp_path / "s").iterdir())}]).findings
    assert finding.code == "bad-file" and "give its folder" in finding.fix
