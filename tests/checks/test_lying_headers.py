"""Files whose headers disagree with their partner's, or with themselves."""

import monai.transforms as T
import nibabel as nib
import numpy as np
import pytest
from monai.data import CacheDataset
from pipeline_tools import KEYS, MODES, alarms, check, load, notes, overlap

SIZE, THICK = (24, 22, 20), (1, 1, 2)
RESPACED = [load(), T.Spacingd(KEYS, 1.0, mode=MODES), T.RandSpatialCropd(KEYS, 18)]
MATCHED = [load(), T.ResampleToMatchd("label", "image", mode="nearest", padding_mode="zeros")]


def at(*origin, spacing=THICK):
    return nib.affines.from_matvec(np.diag(spacing).astype(float), origin)


@pytest.mark.parametrize("steps", [RESPACED, MATCHED, [load()]])
def test_an_image_that_lost_its_affine_is_named_and_mended(scans, steps):
    cases = [scans.pair(SIZE, spacing=THICK) for _ in range(4)]
    cases[2]["image"] = scans.write(scans.image(SIZE))
    report = check(steps, cases)
    (finding,) = report.findings
    assert (finding.code, finding.keys, finding.reasons[2].key) == ("misaligned", ("image", "label"), "image")
    mended = report.repaired()
    made = mended(cases[2])
    assert overlap(made["image"], made["label"]) > 0.8
    assert not alarms(check(mended.transforms, cases))


def test_a_mended_affine_leaves_the_later_steps_cached(scans):
    cases = [scans.pair(SIZE, spacing=THICK) for _ in range(4)]
    cases[2]["image"] = scans.write(scans.image(SIZE))
    cached = CacheDataset(cases, check(RESPACED, cases).repaired(), progress=False)._cache
    assert [case["image"].shape[-1] for case in cached] == [39] * 4


def test_each_odd_file_is_blamed_under_its_own_key(scans):
    cases = [scans.pair(SIZE, affine=at(5, 6, 7)) for _ in range(5)]
    cases[1]["image"] = scans.write(scans.image(SIZE), affine=at(5, 6, 7, spacing=(1, 1, 3)))
    cases[3]["label"] = scans.write(scans.mask(SIZE), affine=at(5, 6, 7, spacing=(1, 1, 3)))
    findings = check(RESPACED, cases).findings
    assert {(each.keys[0], each.cases) for each in findings} == {("image", (1,)), ("label", (3,))}
    assert all(each.fix.endswith(f"save '{each.keys[0]}' again with that affine") for each in findings)


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize(
    "wrong",
    [at(0, 0, 0, spacing=(0.9, 0.9, 2)), at(900, 6, 7, spacing=(0.9, 0.9, 2)), at(90, 6, 7, spacing=(1, 1, 1))],
    ids=["no origin", "far off", "no spacing"],
)
def test_the_odd_file_where_each_case_has_a_grid_of_its_own(scans, key, wrong):
    cases = [scans.pair(SIZE, affine=at(10 * n, 6, 7, spacing=(n / 10, n / 10, 2))) for n in (9, 6, 7, 8, 11)]
    cases[0][key] = scans.write((scans.image if key == "image" else scans.mask)(SIZE), affine=wrong)
    findings = check([*RESPACED[:2], T.ResizeWithPadOrCropd(KEYS, 16)], cases).findings
    assert [(each.code, each.keys[0], each.cases) for each in findings] == [("misaligned", key, (0,))]


def test_a_blank_label_is_named_although_other_cases_are_blank_throughout(scans):
    cases = [scans.pair(SIZE, affine=at(10 * n, 6, 7, spacing=(1, 1, n))) for n in (2, 3, 4)] + [scans.pair(SIZE)]
    cases[0]["label"] = scans.write(scans.mask(SIZE))
    (finding,) = check(RESPACED, cases).findings
    assert finding.keys[0] == "label" and finding.message.endswith("because the affine of 'label' is blank")


def test_a_mask_that_lies_elsewhere_is_not_told_to_crop_wider(scans):
    case = scans.pair(SIZE, affine=at(5, 6, 7)) | {"label": scans.write(scans.mask(SIZE), affine=at(500, 6, 7))}
    assert [code for code, _ in alarms(check(MATCHED, [case], voxels=True))] == ["misaligned"]


@pytest.mark.parametrize("size", [SIZE, (12, 12, 12)])
@pytest.mark.parametrize("origin, is_emptied", [((140, 160, -300), True), ((8, 8, 9), False)])
def test_a_mask_that_lies_elsewhere(scans, size, origin, is_emptied):
    case = scans.pair(SIZE, affine=at(5, 6, 7)) | {"label": scans.write(scans.mask(size), affine=at(*origin))}
    assert (not T.Compose(MATCHED)(case)["label"].any()) == is_emptied
    assert [code for code, _ in alarms(check(MATCHED, [case]))] == ["misaligned"] * is_emptied
    assert ("ResampleToMatchd" in check([load()], [case]).findings[0].fix) != is_emptied


def test_a_scan_that_lies_elsewhere(scans):
    case = {"ct": scans.write(scans.image(SIZE), affine=at(5, 6, 7))}
    case["pet"] = scans.write(scans.image((12, 12, 12)), affine=at(5, 6, 700))
    steps = [load(["ct", "pet"]), T.ResampleToMatchd("pet", "ct")]
    assert [code for code, _ in alarms(check(steps, [case]))] == ["misaligned"]
    assert not alarms(check(steps[:1], [case]))


@pytest.mark.parametrize("size, order", [(SIZE, (2, 1, 0)), (SIZE, (1, 2, 0)), ((24, 24, 20), (2, 1, 0))])
def test_a_label_with_swapped_axes(scans, size, order):
    cases = [scans.pair(size, spacing=THICK) for _ in range(3)]
    cases[1]["label"] = scans.write(scans.mask(size).transpose(order), THICK)
    (finding,) = check([load(), T.RandSpatialCropd(KEYS, 12)], cases).findings
    assert finding.code == "misaligned" and f"transpose{tuple(np.argsort(order).tolist())}" in finding.fix


def with_forms(scans, array, qform, sform, code=2):
    image = nib.Nifti1Image(array, None)
    image.set_qform(qform, 1)
    image.set_sform(sform, code)
    nib.save(image, path := scans.folder / f"{array.dtype}.nii.gz")
    return str(path)


@pytest.mark.parametrize("options", [{}, {"reader": "NibabelReader", "squeeze_non_spatial_dims": True}])
def test_a_label_that_follows_the_qform(scans, options):
    case = scans.pair(SIZE, affine=at(5, 6, 7))
    case["image"] = with_forms(scans, scans.image(SIZE), at(5, 6, 7), at(11, 2, 7))
    made = T.Compose(MATCHED)(case)
    assert overlap(made["image"], made["label"]) < 0.5
    for steps in (MATCHED[1:], []):
        assert alarms(check([load(**options), *steps], [case])) == [("conflicting-forms", None)]


@pytest.mark.parametrize(
    "sform, code, severities",
    [
        (at(5, 6, 7.1), 2, []),
        (at(11, 2, 7), 2, ["note"]),
        (at(11, 2, 7), 4, []),
        (at(5, 6, 7, spacing=(-1, 1, 2)), 2, ["warning"]),
    ],
)
def test_forms_that_disagree_alike_in_both_files(scans, sform, code, severities):
    arrays = (scans.image(SIZE), scans.mask(SIZE))
    case = {key: with_forms(scans, array, at(5, 6, 7), sform, code=code) for key, array in zip(KEYS, arrays)}
    assert [each.severity for each in check([load(), T.Orientationd(KEYS, "RAS")], [case]).findings] == severities
    assert not notes(report := check([load()], [case])) and not alarms(report)


def test_grids_that_differ_only_in_their_origin_read_apart_when_shared(scans):
    case = scans.pair(SIZE, affine=at(5, 6, 7)) | {"label": scans.write(scans.mask(SIZE), affine=at(5, 10, 7))}
    assert "label lies 4 mm from 'image'" in check([load()], [case]).findings[0].shared.details
