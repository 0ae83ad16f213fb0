"""Silent faults with the step at fault, and the correct idioms that resemble them."""

import monai.transforms as T
import nibabel as nib
import numpy as np
import pandas
import pytest
import torch
from monai.data import list_data_collate
from PIL import Image
from pipeline_tools import KEYS, MODES, alarms, check, load, notes
from scipy.ndimage import find_objects

from voxlint import Spec, check_pipeline

SIZE = (16, 16, 16)
SCALE = T.ScaleIntensityd("image")
WINDOW = T.ScaleIntensityRanged("image", -160, 240, 0, 1)
GAIN = T.RandScaleIntensityd("image", 0.1, prob=0.5)
SHIFT = T.RandShiftIntensityd("image", 10, prob=0.5)
ONE_HOT = T.AsDiscreted("label", to_onehot=3)
THRESHOLD = T.AsDiscreted("label", threshold=0.5)
ROUND = T.AsDiscreted("label", rounding="torchrounding")
RESIZE = T.Resized(KEYS, SIZE, mode="trilinear")

# The classes in the label, the steps after loading, and the finding with its step.
FAULTS = {
    "modes in the wrong order": ((1, 2), [T.Resized(KEYS, SIZE, mode=MODES[::-1])], "interpolated-label", 1),
    "rounding between classes": ((1, 2), [RESIZE, ROUND], "interpolated-label", 1),
    "anti-aliasing": ((1,), [T.Resized(KEYS, SIZE, mode=MODES, anti_aliasing=True)], "interpolated-label", 1),
    "soft label cast": ((1, 2), [ONE_HOT, RESIZE, T.CastToTyped("label", torch.uint8)], "truncated-values", 3),
    "zeros around one-hot": ((1, 2), [ONE_HOT, T.SpatialPadd(KEYS, 30)], "altered-label", 2),
    "padded with air": ((1,), [T.SpatialPadd(KEYS, 30, value=-1000)], "altered-label", 1),
    "threshold for 255": ((1,), [T.Lambdad("label", lambda x: x > 127)], "lost-class", 1),
    "equal to 1 in 255": ((255,), [T.Lambdad("label", lambda x: x == 1)], "lost-class", 1),
    "classes scaled": ((1, 2), [T.ScaleIntensityd(KEYS)], "altered-label", 1),
    "mapped beyond one-hot": ((1, 2), [T.MapLabelValued("label", [2], [4]), ONE_HOT], "unexpected-class", 2),
    "window after scaling": ((1,), [SCALE, WINDOW], "double-scaling", 2),
    "divided after scaling": ((1,), [SCALE, T.Lambdad("image", lambda x: x / 255)], "double-scaling", 2),
    "noise in Hounsfield units": ((1,), [SCALE, T.RandGaussianNoised("image", std=25)], "double-scaling", 2),
    "image cast with its label": ((1,), [SCALE, T.Lambdad(KEYS, lambda x: x.long())], "truncated-values", 2),
    "separate draws": ((1,), [T.RandFlipd(key, 0.5) for key in KEYS], "misaligned", 1),
    "one branch forgets the label": ((1,), [T.OneOf([T.Flipd(KEYS, 0), T.Flipd("image", 1)])], "misaligned", 2),
    "foreground of each key": (
        (1,),
        [*(T.CropForegroundd(k, k) for k in KEYS), T.Resized(KEYS, SIZE, mode=MODES)],
        "misaligned",
        1,
    ),
    "flip undone": ((1,), [T.RandFlipd(KEYS, 0.5), T.Orientationd(KEYS, "RAS")], "no-effect", 1),
    "a mirrored image": (
        (1,),
        [T.RandAffined(KEYS, rotate_range=0.5, mode="nearest", padding_mode=("reflection", "zeros"))],
        "mirrored-border",
        1,
    ),
    "a mirrored label": ((1,), [T.BorderPadd(KEYS, 4, mode=("edge", "symmetric"))], "mirrored-border", 1),
    "gain undone": ((1,), [GAIN, T.NormalizeIntensityd("image")], "no-effect", 1),
    "shift undone": ((1,), [SHIFT, SCALE], "no-effect", 1),
    "swallowed argument": ((1,), [T.AsDiscreted("label", to_one_hot=2)], "no-effect", 1),
}
IDIOMS = {
    "a border of its own": ((1,), [T.RandRotated(KEYS, 0.5, mode="nearest", padding_mode=("border", "zeros"))]),
    "a mirror that resampling never reaches": (
        (1,),
        [T.Spacingd(KEYS, 2, mode="nearest", padding_mode=("reflection", "zeros"))],
    ),
    "a gain before a window": ((1,), [GAIN, WINDOW]),
    "a shift before a window above 1": ((1,), [SHIFT, T.ScaleIntensityRanged("image", 20, 240, 0, 1, clip=True)]),
    "binary, then thresholded": ((1,), [RESIZE, THRESHOLD]),
    "binary, then rounded": ((1,), [RESIZE, ROUND]),
    "soft labels": ((1, 2), [ONE_HOT, RESIZE]),
    "soft labels and an argmax": ((1, 2), [ONE_HOT, RESIZE, T.Lambdad("label", lambda x: x.argmax(0)[None].byte())]),
    "a mask of 255 scaled": ((255,), [T.ScaleIntensityd(KEYS)]),
    "grey codes scaled and rounded": ((128, 255), [T.ScaleIntensityRanged("label", 0, 255, 0, 2), ROUND, ONE_HOT]),
    "a class that this case lacks": ((1,), [T.Lambdad("label", lambda x: x == 2)]),
    "padded with the ignored class": ((1,), [T.SpatialPadd("image", 30), T.SpatialPadd("label", 30, value=255)]),
    "a wide clip": (
        (1,),
        [T.NormalizeIntensityd("image"), T.ScaleIntensityRanged("image", -500, 500, -500, 500, True)],
    ),
    "an offset before the window": ((1,), [T.NormalizeIntensityd("image", 1024.0, 1.0), WINDOW]),
    "a target smaller than its tile": ((1,), [T.CenterSpatialCropd("label", 12)]),
    "deep supervision": ((1,), [T.CopyItemsd("label", names="small"), T.Resized("small", (6, 6, 6), mode="nearest")]),
    "one foreground, two calls": (
        (1,),
        [*(T.CropForegroundd(k, "label") for k in KEYS), T.Resized(KEYS, SIZE, mode=MODES)],
    ),
    "two views": ((1,), [T.CopyItemsd("image", names="view"), T.RandFlipd("view", 0.5)]),
    "matched after a random move": (
        (1,),
        [T.RandFlipd("image", 0.5), T.ResampleToMatchd("label", "image", mode="nearest")],
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_at_its_step(scans, name):
    classes, steps, code, step = FAULTS[name]
    assert alarms(check([load(), *steps], [scans.pair(classes=classes)])) == [(code, step)]


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_is_left_alone(scans, name):
    classes, steps = IDIOMS[name]
    assert alarms(check([load(), *steps], [scans.pair(classes=classes)])) == []


@pytest.mark.parametrize(
    "names", [("flair", "tumor"), ("x", "y"), ("flair_img", "lesion_img"), ("ct", "soft_tissue_mask")]
)
def test_a_label_is_known_by_its_values_whatever_its_name(scans, names):
    report = check([load(names), T.Resized(names, SIZE)], [scans.pair(classes=(1, 2), names=names)])
    assert [(finding.code, finding.keys) for finding in report.findings] == [("interpolated-label", names[1:])]
    assert [report.roles[name].name for name in names] == ["image", "label"]


def test_a_label_that_is_an_image_and_the_override(scans):
    case = {key: scans.write(scans.image((24, 22, 20))) for key in KEYS}
    assert check([load(), RESIZE], [case]).roles["label"] == ("image", "its values are not classes")
    assert alarms(check([load(), RESIZE], [case], labels=["label"])) == [
        ("interpolated-label", 1),
        ("not-a-label", None),
    ]
    assert check([load(), RESIZE], [scans.pair()], labels=[])


def test_a_label_left_for_scoring_is_a_note(scans):
    steps = [load(), T.Spacingd("image", 1.4)]
    report = check(steps, [scans.pair()], batch_size=1)
    assert (alarms(report), notes(report)) == ([], ["misaligned"])
    assert alarms(check(steps, [scans.pair()])) == [("misaligned", 1)]


def test_headers_decide_unless_the_label_has_none(scans):
    shape, placed = (24, 22, 20), np.array([[-1.0, 0, 0, 40], [0, -1, 0, 7], [0, 0, 2, -9], [0, 0, 0, 1]])
    image, shifted = scans.write(scans.image(shape), affine=placed), placed + np.outer([1, 0, 0, 0], [0, 0, 0, 4])
    assert alarms(check([load()], [{"image": image, "label": scans.write(scans.mask(shape), affine=shifted)}])) == [
        ("misaligned", 0)
    ]
    bare = [{"image": image, "label": scans.write(scans.mask(shape))}]
    assert check([load()], bare)
    assert alarms(check([load(), T.Orientationd(KEYS, "RAS")], bare)) == [("misaligned", 1)]


def test_each_side_of_a_registration_keeps_its_own_label():
    keys = [f"{side}_{kind}" for side in ("fixed", "moving") for kind in KEYS]
    sample = [{key: Spec((20, 20, 20)) for key in keys}]
    assert check([load(keys), T.RandFlipd(keys[2:], 0.5)], sample)
    (finding,) = check([load(keys), T.RandFlipd("moving_image", 0.5)], sample).findings
    assert finding.keys == ("moving_label", "moving_image")


def test_a_helper_mask_need_only_be_in_place_when_it_is_used():
    keys = [*KEYS, "brain_mask"]
    sample, mask, flip = (
        [{key: Spec((20, 20, 20)) for key in keys}],
        T.MaskIntensityd("image", mask_key="brain_mask"),
        T.RandFlipd(KEYS, 0.5),
    )
    assert check([load(keys), mask, flip], sample)
    assert alarms(check([load(keys), flip, mask], sample)) == [("misaligned", 1)]


def test_inverting_classes_smoothly(scans):
    def steps(*post):
        before = T.Compose([load("image"), T.Spacingd("image", 1.4)])
        return [before, T.CopyItemsd("image", names="pred"), *(make(before) for make in post)]

    def invert(before):
        return T.Invertd("pred", before, "image", nearest_interp=False)

    def discretise(_):
        return T.AsDiscreted("pred", threshold=100)

    case = [{"image": scans.pair()["image"]}]
    assert check(steps(invert, discretise), case)
    assert alarms(check(steps(discretise, invert), case)) == [("interpolated-label", 4)]


def test_a_step_that_raises_hides_no_earlier_harm(scans):
    report = check([load(), RESIZE, T.CenterSpatialCropd(KEYS, (8, 8))], [scans.pair()])
    assert alarms(report) == [("wrong-rank", 2), ("interpolated-label", 1)]


@pytest.mark.parametrize(
    ("steps", "options", "expected"),
    [
        ([load(["image", "lable"]), T.RandFlipd(KEYS)], {}, ("missing-key", 0)),
        ([load(), T.Resized("image", SIZE)], {"expect": {"label": (1, *SIZE)}}, ("skipped-resize", 1)),
        (
            [T.LoadImaged(KEYS), T.Spacingd(KEYS, (2, 2, 2), mode=MODES), T.SpatialPadd(KEYS, SIZE)],
            {},
            ("no-channel", 1),
        ),
    ],
)
def test_one_cause_gives_one_finding(scans, steps, options, expected):
    report = check(steps, [scans.pair(), scans.pair((20, 20, 20))], **options)
    assert alarms(report) == [expected]
    assert report.findings[0].severity == "error"


def test_a_stack_of_slices_may_be_made_a_volume_but_colours_may_not(scans):
    def verdict(planes):
        slices = [scans.write(scans.image((12, 12))) for _ in range(planes)]
        return alarms(
            check(
                [T.LoadImaged("image"), T.EnsureChannelFirstd("image", channel_dim="no_channel")], [{"image": slices}]
            )
        )

    assert (verdict(8), verdict(3)) == ([], [("extra-axis", 1)])


def test_a_nan_offset_is_a_bad_file(scans):
    path, affine = scans.folder / "nan.nii", np.eye(4)
    affine[0, 3] = np.nan
    image = nib.Nifti1Image(scans.image((4, 4, 4)), None)
    image.header.set_sform(affine, 1)
    nib.save(image, path)
    assert alarms(check([load("image")], [{"image": path}])) == [("bad-file", 0)]


def test_a_size_drawn_for_each_patch_of_nested_lists():
    crops = [T.RandSpatialCropSamplesd("image", 4, 2, random_size=True), T.RandSpatialCropSamplesd("image", -1, 1)]
    report = check(crops, [{"image": Spec((1, 9, 9))}], batch_size=1)
    assert alarms(report) == [("batch-size", 0)]
    assert report.confirm()


def test_confirming_a_step_that_stacks_and_one_that_writes(scans, tmp_path):
    votes = {"a": np.zeros((1, 8, 8)), "b": np.zeros((1, 8, 9))}
    assert [outcome.status for outcome in check([T.VoteEnsembled(["a", "b"], "c")], [votes]).confirm()] == ["confirmed"]
    report = check([load(), T.SaveImaged("pred", output_dir=tmp_path)], [scans.pair()])
    assert [outcome.status for outcome in report.confirm()] == ["not run"]


@pytest.mark.parametrize(
    "steps",
    [
        [load(), T.RandSpatialCropd(KEYS, SIZE)],
        [load(), T.RandSpatialCropSamplesd(KEYS, 16, 2)],
        [load(), T.RandCropByPosNegLabeld(KEYS, "label", SIZE)],
        [T.LoadImaged(KEYS), T.ResizeWithPadOrCropd(KEYS, SIZE)],
        [load(), T.NormalizeIntensityd(KEYS), T.OneOf([RESIZE, T.Resized(KEYS, SIZE)])],
    ],
)
def test_a_repair_really_runs(scans, steps):
    cases = [scans.pair(), scans.pair((24, 22, 9))]
    repaired = check(steps, cases).repaired()
    assert repaired.changed
    assert repaired.left == ()
    batch = list_data_collate([repaired(case) for case in cases])
    assert batch["label"].shape[1:] == (1, *SIZE)
    assert set(np.unique(batch["label"])) <= {0, 1}


def test_a_lazy_repair_sets_overrides(scans):
    lazy, case = T.Compose([load(), T.Spacingd(KEYS, 1.3, mode=MODES)], lazy=True), scans.pair()
    assert set(np.unique(check_pipeline(lazy, KEYS, [case]).repaired()(case)["label"])) == {0, 1}
    assert lazy.overrides is None


@pytest.mark.parametrize("voxels", [False, True])
def test_a_mask_that_was_saved_as_jpeg(voxels, scans, tmp_path):
    mask = scans.mask((96, 96))
    case = {"image": tmp_path / "photo.png", "label": tmp_path / "mask.jpg"}
    Image.fromarray(scans.image((96, 96)).astype(np.uint8)).save(case["image"])
    Image.fromarray(255 * mask).save(case["label"])
    (finding,) = check_pipeline([load()], KEYS, [case], voxels=voxels).findings
    assert finding.code == "label-encoding" and "threshold=128" in finding.fix
    mended = T.Compose([load(), T.AsDiscreted("label", threshold=128)])
    assert not check_pipeline(mended, KEYS, [case], voxels=voxels).findings
    assert np.array_equal(mended(case)["label"][0].T, mask)


def test_a_class_that_is_an_empty_cell():
    table = pandas.DataFrame({"image": [Spec((8, 8))] * 3, "label": [1, None, 0], "age": [None, 50, 60]})
    report = check_pipeline([load("image")], None, table)
    assert ([finding.code for finding in report.findings], report.bad_cases) == (["not-a-label"], [1])


def test_a_collate_that_fails_on_stand_ins_is_tried_on_a_real_case(scans):
    cases = [scans.pair(), scans.pair()]
    (finding,) = check_pipeline([load()], KEYS, cases, collate_fn=T.Compose([T.PadListDataCollate()])).findings
    assert (finding.code, finding.severity) == ("batch-structure", "error")
    with pytest.raises(RuntimeError):
        T.Compose([T.PadListDataCollate()])([load()(case) for case in cases])


@pytest.mark.parametrize("threshold", [-900, -500, 0])
def test_own_code_that_crops_to_the_body_gives_sizes_that_vary(threshold):
    def to_body(case):
        box = (slice(None), *find_objects((np.asarray(case["image"][0]) > threshold).astype(int))[0])
        return {key: case[key][box] for key in KEYS}

    pair = {"image": Spec((128, 128, 60)), "label": Spec((128, 128, 60), classes=(0, 1))}
    assert alarms(check_pipeline([load(), to_body], KEYS, [pair] * 2)) == [("batch-size", 1)]
    assert check_pipeline([load(), to_body, T.Resized(KEYS, SIZE, mode=MODES)], KEYS, [pair] * 2).ok


def test_with_no_sample_a_mask_that_no_spatial_step_names():
    def steps(key):
        return [SCALE, T.RandFlipd("image", 1), T.EnsureTyped(["image", key])]

    assert alarms(check_pipeline(steps("mask"))) == [("misaligned", 1)]
    report = check_pipeline(steps("label"))
    assert report.ok and any("a class or a mask" in clause for clause in report.unchecked)
    assert alarms(check_pipeline(steps("label"), KEYS)) == [("misaligned", 1)]


def test_a_mirrored_pad_that_only_other_scans_would_need_is_a_note(scans):
    steps = [load(), T.SpatialPadd(KEYS, 16, mode=("reflect", "constant"))]
    for sample, severity in ((None, "note"), ([scans.pair()], "note"), ([scans.pair((16, 16, 12))], "warning")):
        findings = check_pipeline(steps, KEYS, sample, batch_size=1).findings
        assert [finding.severity for finding in findings if finding.code == "mirrored-border"] == [severity]


def test_with_no_sample_slices_are_followed():
    slices = T.SplitDimd(KEYS, dim=3, list_output=True, keepdim=False)
    assert alarms(check_pipeline([load(), slices, T.Resized(KEYS, (9, 9))])) == [("interpolated-label", 2)]


@pytest.mark.parametrize("later", [[], [T.Flipd("image", 0)]])
def test_a_label_that_skips_a_transposition_is_repaired(later, scans):
    case = scans.pair((24, 24, 20))
    mended = check_pipeline([load(), T.Transposed("image", (0, 2, 1, 3)), *later], KEYS, [case]).repaired()(case)
    assert np.array_equal(mended["image"] > 100, mended["label"] > 0)


def test_an_empty_cell_in_place_of_a_file_is_one_finding(scans):
    table = pandas.DataFrame([scans.pair(), {"image": scans.pair()["image"]}])
    (finding,) = check_pipeline([load()], None, table).findings
    assert "an empty cell" in finding.message
