"""Each repair is judged by running real MONAI."""

import pickle
import threading
from collections import Counter
from copy import deepcopy

import monai.transforms as T
import nibabel as nib
import numpy as np
import pytest
import torch
from pipeline_tools import KEYS, MODES, alarms, check, load, notes, overlap
from replay.planted import outcome, write_cases

from voxlint import check_pipeline

INDICES = {"fg_indices_key": "label_fg_indices", "bg_indices_key": "label_bg_indices"}


def classes(label):
    return set(np.unique(label).tolist())


def mended(steps, cases, **options):
    repaired = check(steps, cases, **options).repaired()
    assert repaired.changed
    assert repaired.left == ()
    return repaired


def test_planted_faults_are_repaired(tmp_path):
    files = write_cases(tmp_path)
    results = {seed: outcome(seed, files) for seed in range(30)}
    assert not {seed: each for seed, each in results.items() if each[1] in ("wrong", "missed")}
    repaired = Counter(fault for faults, result in results.values() if result == "repaired" for fault in faults)
    assert len(repaired) >= 7
    assert repaired.total() >= 30


@pytest.mark.parametrize(
    "step",
    [
        T.Resized(KEYS, (9, 9, 9), mode="trilinear"),
        T.Resized("image", (9, 9, 9), mode="trilinear"),
        T.Zoomd(KEYS, 0.4, mode="trilinear", keep_size=False),
        T.RandZoomd("image", 1, 0.4, 0.4, mode="trilinear"),
    ],
)
def test_a_resized_label_is_not_shifted(scans, step):
    def offset(item):
        image, label = (np.asarray(item[key][0]) for key in KEYS)
        return (np.argwhere(image > 110).mean(0) - np.argwhere(label).mean(0)).mean()

    cases = [scans.pair((size,) * 3) for size in range(38, 48)]
    repaired = mended([load(), step], cases, batch_size=1 + isinstance(step, T.Resized))
    assert abs(np.mean([offset(repaired(case)) for case in cases])) < 0.1  # 'nearest' gives 0.5


@pytest.mark.parametrize(
    "step",
    [
        T.Spacingd(KEYS, 1.3, mode=3, padding_mode="mirror"),
        T.Spacingd("image", 1.3, mode=3, padding_mode="mirror"),
        T.RandAffined("image", prob=1, rotate_range=0.4, mode=2, padding_mode="grid-constant"),
        T.Resized(KEYS, (11, 11, 11), mode="trilinear", align_corners=True),
        T.Resized(KEYS, (11, 11, 11), mode=("area", "nearest"), anti_aliasing=True),
        T.RandRotated(KEYS, 0.4, prob=1, dtype=(np.float32, torch.float64)),
        T.RandSmoothDeformd(KEYS, (24, 22, 20), (3, 3, 3), prob=1, def_range=0.1, grid_mode="bilinear"),
        T.SpatialPadd(KEYS, 30, mode="mean"),
    ],
)
def test_the_other_arguments_follow_the_mode(scans, step):
    case = scans.pair(classes=(1, 3))
    item = mended([load(), step], [case])(case)
    assert classes(item["label"]) == {0, 1, 3}
    assert item["label"].shape == item["image"].shape


def test_a_key_leaves_with_its_own_arguments(scans):
    case, keys = scans.pair() | {"t2": scans.pair()["image"]}, ["image", "label", "t2"]
    shift = T.ShiftIntensityd(keys, 0.5, meta_key_postfix=("a", "b", "c"))
    report = check([load(keys), shift], [case])
    assert report.findings[0].fix == "take 'label' out of step 1, and set meta_key_postfix=('a', 'c')"
    assert classes(report.repaired()(case)["label"]) == {0, 1}


@pytest.mark.parametrize(
    "pad",
    [
        T.SpatialPadd("image", 30, value=-1000),
        T.SpatialPadd(KEYS, 30, constant_values=-1000),
        T.ResizeWithPadOrCropd("image", (30, 30, 16), value=-1000),
        T.CropForegroundd("image", "label", margin=12, allow_smaller=False, value=-1000),
        T.Zoomd("image", 0.7, mode="trilinear", padding_mode="constant", value=-1000),
    ],
)
def test_a_label_is_padded_with_background(scans, pad):
    case = scans.pair()
    item = mended([load(), pad, T.RandFlipd(KEYS)], [case], batch_size=1)(case)
    assert item["image"].min() == -1000
    assert classes(item["label"]) == {0, 1}
    assert overlap(item["image"].clip(0), item["label"]) > 0.8


def test_a_random_step_that_would_pad_the_label_wrongly_is_left(scans):
    zoom = T.RandZoomd("image", 1, 0.6, 0.7, padding_mode="constant", value=-1000)
    report = check([load(), zoom], [scans.pair()])
    assert "0 as its padding" in report.findings[0].fix
    assert (report.repaired().changed, report.repaired().left) == ((), (report.findings[0],))


@pytest.mark.parametrize(
    "crop", [T.RandCropByPosNegLabeld(KEYS, "label", (-1, -1, 16)), T.RandSpatialCropd(KEYS, (-1, -1, 16))]
)
def test_a_free_axis_stays_free(scans, crop):
    cases = [scans.pair((24, 22, 9)), scans.pair((24, 22, 20))]
    report = check([load(), crop], cases)
    assert "(-1, -1, 16)" in report.findings[0].fix
    item = T.Compose([report.repaired(), T.SelectItemsd(KEYS)])(scans.pair((12, 14, 9)))
    assert (item[0] if isinstance(item, list) else item)["label"].shape == (1, 12, 14, 16)


@pytest.mark.parametrize("image_key", [None, "image"])
def test_a_pad_comes_before_the_indices(scans, image_key):
    case = scans.pair((24, 22, 12))
    crop = T.RandCropByPosNegLabeld(KEYS, "label", (4, 4, 24), neg=0, num_samples=12, **INDICES)
    steps = [load(), T.FgBgToIndicesd("label", image_key=image_key), T.ShiftIntensityd("image", 1), crop]
    assert all(patch["label"].any() for patch in mended(steps, [case])(case))


@pytest.mark.parametrize("move", [T.SpatialPadd(KEYS, 30), T.RandFlipd(KEYS, 1), T.Rotate90d(KEYS)])
def test_indices_go_stale(scans, move):
    case, indices = scans.pair(), T.FgBgToIndicesd("label")
    crop = T.RandCropByPosNegLabeld(KEYS, "label", 2, neg=0, num_samples=40, **INDICES)
    for steps, is_stale in (([load(), indices, move, crop], True), ([load(), move, indices, crop], False)):
        assert alarms(check(steps, [case])) == [("stale-indices", 2)] * is_stale
        assert any(not patch["label"].any() for patch in T.Compose(steps).set_random_state(0)(case)) == is_stale


def test_a_pad_takes_all_that_the_crop_reads(scans):
    case, keys = scans.pair((24, 22, 9)) | {"body": scans.pair((24, 22, 9))["image"]}, [*KEYS, "body"]
    crop = T.RandCropByPosNegLabeld(KEYS, "label", 16, image_key="body")
    (patch,) = mended([load(keys), crop, T.DeleteItemsd("body")], [case])(case)
    assert overlap(patch["image"], patch["label"]) == 1


def test_a_pad_comes_before_one_hot_encoding(scans):
    case = scans.pair((24, 22, 9))
    steps = [load(), T.AsDiscreted("label", to_onehot=2), T.RandCropByPosNegLabeld(KEYS, "label", 16)]
    (patch,) = mended(steps, [case])(case)
    assert classes(patch["label"].sum(0)) == {1}


@pytest.mark.parametrize("as_example", [True, False])
def test_unlabelled_cases_still_run(scans, as_example):
    cases = [scans.pair(), {"image": scans.pair()["image"]}]
    steps = [load(allow_missing_keys=True), T.RandFlipd("image", 1)]
    repaired = mended(steps, cases[0] if as_example else cases, batch_size=1)
    labelled, unlabelled = map(repaired, cases)
    assert overlap(labelled["image"], labelled["label"]) == 1
    assert list(unlabelled) == ["image"]


@pytest.mark.parametrize("container", [T.Compose, T.OneOf, T.RandomOrder])
def test_the_draws_stay_as_they_were(scans, container):
    case = scans.pair()
    turns = [T.RandRotated(KEYS, 0.5, prob=1), T.RandAffined(KEYS, prob=1, rotate_range=0.5)]
    faulty = T.Compose([load(), T.RandGaussianNoised("image", 1), container(turns)]).set_random_state(7)
    untouched, repaired = deepcopy(faulty), check_pipeline(faulty, KEYS, [case]).repaired()
    assert repaired.changed
    for _ in range(3):
        first, *others = (pipeline(case)["image"] for pipeline in (repaired, faulty, untouched))
        assert all(torch.equal(first, other) for other in others)


def test_a_branch_stays_one_branch_and_keeps_its_seed(scans):
    case = scans.pair((24, 22, 9))
    crops = [T.RandCropByPosNegLabeld(KEYS, "label", (8, 8, 12)).set_random_state(3) for _ in range(2)]
    faulty = T.OneOf(crops)
    expected = [crop.R.get_state()[1].tolist() for crop in crops]
    branches = check_pipeline([load(), faulty], KEYS, [case]).repaired().transforms[1].transforms
    assert [type(branch.transforms[0]) for branch in branches] == [T.SpatialPadd] * 2
    assert [branch.transforms[1].R.get_state()[1].tolist() for branch in branches] == expected


def test_a_step_in_two_places_is_edited_once(scans):
    case, turn = scans.pair(), T.Rotate90d("image")
    item = mended([load(), turn, turn], [case])(case)
    assert overlap(item["image"], item["label"]) == 1
    assert turn.keys == ("image",)


def test_lazy_overrides_are_kept_and_added_to(scans):
    case = scans.pair()
    lazy = T.Compose([load(), T.Spacingd("image", 1.3)], lazy=True, overrides={"image": {"padding_mode": "zeros"}})
    report = check_pipeline(lazy, KEYS, [case])
    assert "merge {'label': {'mode': 'nearest'}} into the Compose's overrides" in report.findings[0].fix
    assert report.repaired().overrides == {"image": {"padding_mode": "zeros"}, "label": {"mode": "nearest"}}
    assert classes(report.repaired()(case)["label"]) == {0, 1}
    assert list(lazy.overrides) == ["image"]


def test_an_edit_that_would_start_a_finding_is_not_made(scans):
    """The label has no channel axis until after the flip, where it gets one by other means."""
    steps = [T.LoadImaged(KEYS), T.EnsureChannelFirstd("image"), T.Flipd("image", 0), T.EnsureChannelFirstd("label")]
    report = check([*steps, T.Resized(KEYS, (11, 11, 11))], [scans.pair()])
    repaired = report.repaired()
    assert all(finding.edits for finding in report.findings)
    assert repaired.changed == ("Resized: in step 4, set mode=('area', 'nearest-exact')",)
    assert [finding.code for finding in repaired.left] == ["misaligned"]
    assert repaired.transforms[2].keys == ("image",)


class Watched(T.MapTransform):
    seen = []  # noqa: RUF012

    def __call__(self, case):
        self.seen.append("call")
        return case

    def __deepcopy__(self, memo):
        self.seen.append("deepcopy")
        return self


def test_none_of_the_users_code_runs_in_the_caller(scans):
    case, own = scans.pair(), Watched("image")
    own.lock = threading.Lock()
    repaired = mended([load(), own, T.RandFlipd("image", 1)], [case])
    assert Watched.seen == []
    assert repaired.transforms[1] is not own


def test_a_step_that_cannot_be_copied_is_not_changed(scans):
    class Closing(T.RandFlipd):
        def __del__(self): ...

    flip = Closing("image", 1)
    repaired = check([load(), flip], [scans.pair()]).repaired()
    assert (flip.keys, repaired.changed, len(repaired.left)) == (("image",), (), 1)


def as_printed(report, after):
    """The step that the first fix spells out."""
    code = report.findings[0].fix.partition("put ")[2].partition(f" after step {after}")[0]
    return eval(code, vars(T).copy())


@pytest.fixture
def thin_mask(scans):
    """Seven of its image's twelve slices, marked up to the last."""
    mask = np.zeros((24, 22, 12), np.uint8)
    mask[4:12, 4:12, 2:7] = 1
    return {"image": scans.write(200.0 * mask + scans.image(mask.shape) % 20), "label": scans.write(mask[..., :7])}


def test_a_thin_mask_is_matched_without_smearing(thin_mask):
    match = as_printed(check([load()], [thin_mask]), after=0)
    item = T.Compose([load(), match])(thin_mask)
    assert overlap(item["image"], item["label"]) == 1
    assert check([load(), match], [thin_mask]).findings == []


@pytest.mark.parametrize("voxels", [False, True])
@pytest.mark.parametrize(("mode", "lazy"), [("nearest", False), (0, False), ("nearest", True)])
def test_a_smeared_mask_does_not_pass(thin_mask, voxels, mode, lazy):
    steps = [load(), T.ResampleToMatchd("label", "image", mode=mode)]
    smearing = T.Compose(steps, lazy=lazy, overrides={"label": {"mode": mode}})
    report = check_pipeline(smearing, KEYS, [thin_mask], voxels=voxels)
    assert alarms(report) == [("altered-label", 1)]
    item = report.repaired()(thin_mask)
    assert overlap(item["image"], item["label"]) == 1
    assert lazy or smearing(thin_mask)["label"][..., 7:].any()


def test_a_mask_with_an_empty_edge_is_not_smeared(scans):
    steps, mask = [load(), T.ResampleToMatchd("label", "image", mode="nearest")], scans.mask((24, 22, 40))
    image = scans.write(scans.image(mask.shape))
    assert check(steps, [{"image": image, "label": scans.write(mask[..., :30])}], voxels=True).findings == []
    nearly_whole = check(steps, [{"image": image, "label": scans.write(mask[..., :38])}])
    assert (alarms(nearly_whole), notes(nearly_whole)) == ([], ["altered-label"])


@pytest.fixture
def blank_mask(scans):
    affine = nib.affines.from_matvec(np.diag([-0.8, -0.8, 2.5]), (40, 50, -20))
    return {"image": scans.write(scans.image((24, 22, 20)), affine=affine), "label": scans.pair()["label"]}


@pytest.mark.parametrize(
    "step",
    [
        T.Orientationd(KEYS, "RAS"),
        T.Spacingd(KEYS, 1.1, mode=MODES),
        T.ResampleToMatchd("label", "image", mode="nearest", padding_mode="zeros"),
    ],
)
def test_a_mask_without_an_affine_gets_its_images(blank_mask, step):
    report = check([load(), step], [blank_mask])
    for fixed in (
        T.Compose([load(), as_printed(report, after=0), step]),
        pickle.loads(pickle.dumps(report.repaired())),
    ):
        item = fixed(blank_mask)
        assert overlap(item["image"], item["label"]) > 0.85
        assert check_pipeline(fixed, KEYS, [blank_mask]).findings == []
        assert not check_pipeline([fixed, T.Flipd("image")], KEYS, [blank_mask])


def test_a_missing_affine_is_found_behind_a_mismatch_of_sizes(blank_mask):
    crop = T.RandCropByPosNegLabeld(KEYS, "label", 8, neg=0, image_key="image")
    pipeline = mended([load(), T.Spacingd(KEYS, 1.1, mode=MODES), crop], [blank_mask])
    patches = [pipeline.set_random_state(seed)(blank_mask)[0] for seed in range(10)]
    assert np.concatenate([patch["image"][patch["label"] > 0] for patch in patches]).mean() > 180


def test_no_affine_is_copied_where_other_masks_have_grids_of_their_own(scans, blank_mask):
    flipped = nib.affines.from_matvec(np.diag([-1.0, 1, 1]), (23, 0, 0))
    sound = scans.pair() | {"label": scans.write(scans.mask((24, 22, 20))[::-1], affine=flipped)}
    report = check([load(), T.Orientationd(KEYS, "RAS")], [blank_mask, sound])
    assert "save it again" in report.findings[0].fix
    assert report.repaired().changed == ()
