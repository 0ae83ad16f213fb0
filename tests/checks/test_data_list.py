"""Faults in the list of files, and the correct lists that look like them."""

import random

import monai.transforms as T
import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from pipeline_tools import KEYS, MODES, check, load

from voxlint.readers import FileReader

CROP = T.RandCropByPosNegLabeld(KEYS, "label", 4)


@pytest.fixture
def write(tmp_path):
    """Saves a scan or a mask under a name, and gives its path."""

    def saved(name, kind="scan", size=12, dtype=None):
        noise = np.random.default_rng(sum(name.encode())).normal(0, 100, (size,) * 3)
        box = np.pad(np.ones((size - 6,) * 3), 3)
        array = {"scan": noise, "mask": box, "soft": np.abs(noise) / 1000}[kind]
        path = tmp_path / f"{name}.nii.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(array.astype(dtype or ("uint8" if kind == "mask" else "float32")), np.eye(4)), path)
        return str(path)

    return saved


def verdicts(cases, *steps, keys=KEYS):
    """The findings with their cases, which must be the same in any order of the list."""
    found = []
    for order in (range(len(cases)), random.Random(1).sample(range(len(cases)), len(cases))):
        report = check([load(keys), *steps], [cases[n] for n in order], batch_size=1)
        found.append({(f.code, f.severity): sorted(order[case] for case in f.cases) for f in report.findings})
    assert found[0] == found[1] or ("repeated-case", "note") in found[0]
    return found[0]


def zipped(write, image, label, images, labels):
    return [{"image": write(image.format(a)), "label": write(label.format(b), "mask")} for a, b in zip(images, labels)]


LAYOUTS = [
    ("imagesTr/case{}_0000", "labelsTr/case{}"),
    ("volume-{}", "segmentation-{}"),
    ("p{0}/p{0}_t1", "p{0}/p{0}_seg"),
    ("img/{:0>3}", "gt/mask_{}_v2"),
    ("sub-{0}/anat/sub-{0}_T2w", "derivatives/sub-{0}/sub-{0}_dseg"),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "images, labels, wrong",
    [
        ([1, 2, 10, 11], [1, 2, 10, 11], []),
        ([10, 3, 4], [3, 10, 4], [0, 1]),
        ([3, 4, 5, 6, 7], [3, 4, 6, 7, 8], [2, 3, 4]),
        ([3, 4, 5, 6], [4, 5, 6, 7], [0, 1, 2, 3]),
        ([3, 4, 5, 6], [5, 6, 4, 3], [0, 1, 2, 3]),
        ([3, 4, 5, 6], [3, 4, 5, 7], [3]),
        ([3, 4, 5, 6], [3, 4, 4, 6], [2]),
        (["ann", "bob", "cy"], ["bob", "ann", "cy"], [0, 1]),
        ([31, 47, 52], [7, 8, 9], []),
    ],
)
def test_masks_of_other_patients(write, layout, images, labels, wrong):
    expected = {("wrong-pairing", "warning"): wrong} if wrong else {}
    assert verdicts(zipped(write, *layout, images, labels)) == expected


def test_counting_from_zero_and_from_one_is_a_note(write):
    assert list(verdicts(zipped(write, *LAYOUTS[1], range(4), range(1, 5)))) == [("wrong-pairing", "note")]


def test_headers_that_bear_the_pairs_out_overrule_the_names(write):
    sizes = {(1, 2): 10, (2, 3): 12, (3, 1): 14}
    cases = [{"image": write(f"a{a}", size=n), "label": write(f"b{b}", "mask", n)} for (a, b), n in sizes.items()]
    assert not verdicts(cases)


def test_readers_and_sessions_are_no_patients(write):
    pairs = [(3, 1, 2), (3, 2, 2), (4, 1, 1), (5, 1, 1), (6, 2, 2)]
    cases = [{"image": write(f"p{p}/scan{s}"), "label": write(f"p{p}/reader{r}", "mask")} for p, s, r in pairs]
    assert not verdicts(cases)


def test_one_mask_for_several_images(write):
    images, masks = [write(name) for name in "abcd"], [write(name, "mask") for name in "wxyz"]

    def listed(*chosen):
        return verdicts([{"image": image, "label": masks[n]} for image, n in zip(images, chosen)])

    assert listed(0, 0, 0, 0) == {("wrong-pairing", "warning"): [0, 1, 2, 3]}
    assert listed(0, 1, 1, 3) == {("wrong-pairing", "warning"): [1, 2]}
    assert not listed(0, 0, 1, 1)


def test_images_that_need_not_be_one_patient_s(write):
    scans = [write(f"ct{n}") for n in range(5)]
    assert not verdicts([{"fixed": a, "moving": b} for a, b in zip(scans, scans[::-1])], keys=["fixed", "moving"])
    unpaired = [{"ct": scans[n], "mr": write(f"mr{(n + 2) % 5}")} for n in range(5)]
    assert not verdicts(unpaired, keys=["ct", "mr"])
    neighbours = [{"image": [scans[max(n - 1, 0)], scans[n], scans[min(n + 1, 4)]]} for n in range(5)]
    assert not verdicts(neighbours, keys="image")


def test_numbers_in_the_folder_above_all_files_play_no_part(write):
    scans = [write(f"run_0_3/ct{n}") for n in range(5)]
    assert not verdicts([{"image": scans[n : n + 3]} for n in range(3)], keys="image")


@pytest.mark.parametrize("sequences", [("t1", "t1ce", "flair"), ("0000", "0001", "0002")])
@pytest.mark.parametrize(
    "odd, code",
    [
        (None, None),
        ((1, 0, 2), "wrong-column"),
        ((1, 2, 0), "wrong-column"),
        ((0, 0, 2), "wrong-column"),
        (7, "wrong-pairing"),
    ],
)
def test_one_case_s_sequences(write, sequences, odd, code):
    cases = [{"image": [write(f"p{n}/p{n}_{name}") for name in sequences]} for n in (5, 6, 7, 8)]
    if odd == 7:
        cases[1]["image"][2] = cases[2]["image"][2]
    elif odd:
        cases[1]["image"] = [cases[1]["image"][n] for n in odd]
    assert verdicts(cases, keys="image") == ({(code, "warning"): [1]} if code else {})


def test_sequences_under_their_own_keys(write):
    cases = [{key: write(f"p{n}_{key}") for key in ("t1", "t2")} for n in (5, 6, 7)]
    cases[2] = dict(zip(("t2", "t1"), cases[2].values()))
    assert verdicts(cases, keys=["t1", "t2"]) == {("wrong-column", "warning"): [2]}


@pytest.mark.parametrize("names, dtype", [(("ct_{}", "ct_{}_seg"), "float32"), (("a{}", "b{}"), "uint8")])
@pytest.mark.parametrize("swapped", [[2], [0, 1, 2, 3, 4, 5]])
def test_swapped_columns(write, names, dtype, swapped):
    cases = [
        {"image": write(names[0].format(n)), "label": write(names[1].format(n), "mask", dtype=dtype)} for n in range(6)
    ]
    for n in swapped:
        cases[n] = dict(zip(KEYS[::-1], cases[n].values()))
    assert verdicts(cases) == {("wrong-column", "warning"): swapped}


def test_a_pattern_catches_the_masks_among_the_images(write):
    files = [write(f"{name}{n}", kind) for n in range(3) for name, kind in (("ct", "scan"), ("ctMask", "mask"))]
    assert verdicts([{"image": file} for file in files], keys="image") == {("wrong-column", "warning"): [1, 3, 5]}
    assert not verdicts([{"image": write(name)} for name in ("ct", "ct_mask_applied")], keys="image")


def test_the_label_among_the_inputs(write):
    files = [(write(f"t1_{n}"), write(f"prior_{n}", "mask"), write(f"seg_{n}", "mask")) for n in range(2)]
    assert verdicts([{"image": [a, c], "label": c} for a, _, c in files]) == {("wrong-column", "warning"): [0, 1]}
    assert verdicts([dict.fromkeys(KEYS, c) for *_, c in files]) == {("wrong-column", "warning"): [0, 1]}
    assert not verdicts([{"image": [a, b], "label": c} for a, b, c in files])
    assert not verdicts([{"image": [a, b], "mask": b, "label": 1} for a, b, _ in files], keys=["image", "mask"])


def test_a_label_that_holds_no_classes(write):
    twice = [dict.fromkeys(KEYS, write(f"ct{n}")) for n in range(3)]
    others = [{**case, "label": write(f"t2_{n}")} for n, case in enumerate(twice)]
    for cases in (twice, others):
        assert not verdicts(cases)
        assert verdicts(cases, CROP) == {("not-a-label", "warning"): [0, 1, 2]}
        assert not verdicts(cases, T.AsDiscreted("label", threshold=50), CROP)
    assert not verdicts([{**case, "label": write(f"p{n}", "soft")} for n, case in enumerate(twice)], CROP)
    masks = [{**case, "label": write(f"m{n}", "mask")} for n, case in enumerate(twice)]
    assert verdicts([*masks[:2], twice[2]]) == verdicts([*masks[:2], others[2]]) == {("not-a-label", "warning"): [2]}


def test_it_stays_a_label_and_arrays_count_too():
    noise = np.random.default_rng(0).normal(0, 100, (1, 12, 12, 12))
    report = check([T.Resized(KEYS, (8, 8, 8), mode=("trilinear", MODES[1]))], [dict.fromkeys(KEYS, noise)])
    assert [finding.code for finding in report.findings] == ["not-a-label"]
    assert report.roles["label"].name == "label"


def test_repeats(write):
    cases = zipped(write, *LAYOUTS[0], range(3), range(3))
    assert verdicts([*cases, cases[1]]) == {("repeated-case", "note"): [3]}
    assert not verdicts(cases * 2)
    assert not verdicts([{**cases[n], "slice": slice_} for n, slice_ in ((0, 1), (0, 2), (1, 1))])


def test_one_image_with_two_classes(write):
    cases = [{"image": write(f"ct{n}"), "label": label} for n, label in ((0, 0), (1, 0), (2, 1), (1, 1))]
    assert verdicts(cases, keys="image") == {("repeated-case", "warning"): [1, 3]}


def test_slices_that_are_sorted_as_text(write):
    files = [write(f"slice{n}") for n in range(12)]
    assert verdicts([{"image": sorted(files)}], keys="image") == {("wrong-column", "warning"): [0]}
    assert not verdicts([{"image": files}], keys="image")


@pytest.mark.parametrize("count, swapped", [(2, 0), (2, 1), (7, 5)])
def test_one_swapped_pair_of_pictures_whose_names_say_nothing(tmp_path, count, swapped):
    cases = [{key: str(tmp_path / f"{2 * n + m}.png") for m, key in enumerate(KEYS)} for n in range(count)]
    for n, case in enumerate(cases):
        arrays = np.random.default_rng(n).integers(0, 255, (32, 32)), np.pad(np.ones((16, 16)), 8)
        for path, array in zip(case.values(), arrays[:: -1 if n == swapped else 1]):
            Image.fromarray(array.astype(np.uint8)).save(path)
    assert verdicts(cases) == {("wrong-column", "warning"): [swapped]}


def test_a_sound_list_is_judged_without_its_voxels(write, monkeypatch):
    cases = zipped(write, *LAYOUTS[0], range(4), range(4))
    monkeypatch.setattr(FileReader, "voxels", None)
    assert not verdicts(cases, CROP)
