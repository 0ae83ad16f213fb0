import monai
import monai.transforms as T
import numpy as np
import pytest
import torch
from PIL import Image
from pipeline_tools import KEYS, MODES, alarms, load, notes

from voxlint import Spec, check_training, compare_pipelines


def shared(codes="RAS", pixdim=(1.5, 1.5, 2), window=(-100, 300)):
    return [
        load(),
        T.Orientationd(KEYS, codes),
        T.Spacingd(KEYS, pixdim, mode=MODES),
        T.ScaleIntensityRanged("image", *window, 0, 1),
    ]


TRAIN = [
    *shared(),
    T.RandSpatialCropd(KEYS, 8),
    T.RandRotate90d(KEYS, prob=1),
    T.RandScaleIntensityd("image", 0.3, prob=1),
]


@pytest.mark.parametrize(
    ("evaluation", "what", "step"),
    [
        (shared(codes="LPS"), "orientation", 1),
        (shared(pixdim=(1, 1, 2)), "spacing", 2),
        (shared(window=(-160, 240)), "intensity scaling", 3),
        (shared()[:3], "intensity scaling", None),
        ([*shared(), T.RepeatChanneld("image", 3)], "channels", None),
    ],
)
def test_differences_are_named(scans, evaluation, what, step):
    (finding,) = compare_pipelines(TRAIN, evaluation, KEYS, [scans.pair(spacing=(1, 1, 2))]).findings
    assert (finding.code, finding.keys, finding.step) == ("preprocessing-mismatch", ("image",), step)
    assert finding.message.endswith(what)


def test_equal_effects_agree_whatever_the_classes(scans):
    by_hand = [load(), T.Lambdad("image", lambda x: (x + 100) / 400), T.Spacingd(KEYS, (1.5, 1.5, 2), mode=MODES)]
    assert not compare_pipelines(TRAIN, by_hand, KEYS, [scans.pair()]).findings
    assert not compare_pipelines(TRAIN, shared(), KEYS, None).findings


def test_an_example_does_not_hide_a_missing_orientation(scans):
    without = [step for step in shared() if not isinstance(step, T.Orientationd)]
    assert alarms(compare_pipelines(TRAIN, without, KEYS, scans.pair())) == [("preprocessing-mismatch", None)]


def test_random_evaluation_and_leaks(scans):
    assert alarms(compare_pipelines(TRAIN, TRAIN, KEYS, scans.pair())) == [("random-evaluation", 4)]
    leaking = [*shared(), T.CropForegroundd(KEYS, "label")]
    assert alarms(compare_pipelines(TRAIN, leaking, KEYS, scans.pair())) == [("label-leak", 4)]


def test_a_pipeline_that_raises_is_not_called_equal(scans):
    (finding,) = compare_pipelines([load(), T.ScaleIntensityd("img")], [load()], KEYS, scans.pair()).findings
    assert (finding.code, finding.message[:11]) == ("missing-key", "in training")


def window(low, high, top=1, clip=True):
    return T.ScaleIntensityRanged("image", low, high, 0, top, clip=clip)


def by_hand(function, key="image"):
    return T.Lambdad(key, function)


def ct_case(channels=1, classes=3):
    rng = np.random.default_rng(0)
    image = rng.uniform(-1000, 1500, (channels, 12, 12, 12)) * np.arange(1, channels + 1)[:, None, None, None]
    image[:, :3] = 0
    label = np.arange(12).repeat(144).reshape(1, 12, 12, 12) * classes // 12
    return {"image": torch.tensor(image, dtype=torch.float32), "label": torch.tensor(label, dtype=torch.float32)}


def really_differ(train, evaluation, case, key):
    one, other = (torch.as_tensor(T.Compose(steps)(case)[key]).float() for steps in (train, evaluation))
    return bool((one - other).abs().max() > 0.01 * one.abs().max())


def percentiles(low, high):
    return T.ScaleIntensityRangePercentilesd("image", low, high, 0, 1, clip=True)


NORMALISE = T.NormalizeIntensityd("image")
MERGE = T.MapLabelValued("label", [2], [1])


@pytest.mark.parametrize(
    ("train", "evaluation", "key", "named"),
    [
        ([window(0, 80)], [window(20, 60)], "image", "a_min=20, a_max=60"),
        ([window(1000, 1020)], [window(1005, 1020)], "image", "a_min=1005"),
        ([window(-175, 250)], [window(-175, 250, clip=False)], "image", "clip=False"),
        ([NORMALISE], [T.NormalizeIntensityd("image", channel_wise=True)], "image", "channel_wise=True"),
        ([NORMALISE], [T.NormalizeIntensityd("image", nonzero=True)], "image", "nonzero=True"),
        ([percentiles(0.5, 99.5)], [percentiles(5, 95)], "image", "lower=5, upper=95"),
        ([window(0, 80), NORMALISE], [NORMALISE, window(0, 80)], "image", "then step 1, ScaleIntensityRanged"),
        ([window(0, 80)], [window(0, 80), by_hand(lambda x: 1 - x)], "image", "step 1, Lambdad"),
        ([by_hand(lambda x: x.clip(0, 80))], [by_hand(lambda x: x.clip(0, 60))], "image", "step 0, Lambdad"),
        ([MERGE], [T.Identityd("label")], "label", "class 2 becomes 2"),
        ([MERGE], [T.MapLabelValued("label", [1], [2])], "label", "orig_labels=(1,)"),
        ([T.MapLabelValued("label", [1, 2], [2, 1])], [T.Identityd("label")], "label", "class 1 becomes 1"),
        ([T.Identityd("label")], [by_hand(lambda y: (y > 0).float(), "label")], "label", "class 2 becomes 1"),
    ],
)
def test_values_that_really_differ_are_reported_with_their_arguments(train, evaluation, key, named):
    case = ct_case(channels=2)
    assert really_differ(train, evaluation, case, key)
    (finding,) = compare_pipelines(train, evaluation, KEYS, [case]).findings
    assert (finding.severity, finding.keys) == ("warning", (key,))
    assert named in finding.details[1]


@pytest.mark.parametrize(
    ("train", "evaluation"),
    [
        ([window(0, 80)], [by_hand(lambda x: x.clip(0, 80) / 80)]),
        ([window(0, 80, 2)], [window(0, 80), T.ScaleIntensityd("image", None, None, factor=1)]),
        ([NORMALISE], [by_hand(lambda x: (x - x.mean()) / (x.std() + 1e-8))]),
        ([NORMALISE], [T.ScaleIntensityd("image"), NORMALISE]),
        ([NORMALISE], [T.NormalizeIntensityd("image", channel_wise=True)]),
        ([T.RandSpatialCropd(KEYS, (8, 6, 4)), percentiles(1, 99)], [percentiles(1, 99)]),
        ([window(0, 80), T.RandAdjustContrastd("image", 1), T.RandGaussianSmoothd("image", prob=1)], [window(0, 80)]),
        ([window(0, 80), by_hand(lambda x: x * np.random.uniform(0.5, 1.5))], [window(0, 80)]),
        ([by_hand(lambda x: x.clip(0, (top := np.random.uniform(70, 90))) / top)], [window(0, 80)]),
        ([T.OneOf([window(-100, 300), window(0, 80)])], [window(0, 80)]),
        ([MERGE], [by_hand(lambda y: y.clip(0, 1), "label")]),
        ([T.AsDiscreted("label", to_onehot=3)], [T.CastToTyped("label", torch.uint8)]),
        ([T.AsDiscreted("label", to_onehot=3), by_hand(lambda y: 0.9 * y + 0.03, "label")], [T.Identityd("label")]),
        ([T.FillHolesd("label")], [T.Identityd("label")]),
    ],
)
def test_other_spellings_and_augmentation_agree(train, evaluation):
    assert not compare_pipelines(train, evaluation, KEYS, [ct_case()]).findings


def test_a_difference_beyond_the_values_of_the_files_is_a_note():
    case = ct_case(classes=2)
    case["image"] = case["image"].clip(0, 200)
    report = compare_pipelines([window(0, 200), MERGE], [window(0, 200, clip=False)], KEYS, [case])
    assert (alarms(report), notes(report)) == ([], ["preprocessing-mismatch"] * 2)


def test_a_spacing_is_for_the_axes_as_they_then_lie():
    steps = [T.Orientationd(KEYS, "RAS"), T.Spacingd(KEYS, (1, 1, 3), mode=MODES)]
    train, evaluation = [load(), *steps], [load(), *steps[::-1]]
    (finding,) = compare_pipelines(train, evaluation, KEYS, [dict.fromkeys(KEYS, Spec((24,) * 3, 1, "PIR"))]).findings
    assert finding.fix == "put the steps in the order of training: Orientationd, Spacingd"
    assert not compare_pipelines(train, evaluation, KEYS, [dict.fromkeys(KEYS, Spec((24,) * 3, 1, "LPS"))]).findings
    assert notes(compare_pipelines(train, evaluation)) == ["preprocessing-mismatch"]


def test_with_no_sample_what_needs_several_channels_is_a_note():
    report = compare_pipelines([load(), NORMALISE], [load(), T.NormalizeIntensityd("image", channel_wise=True)])
    assert (alarms(report), notes(report)) == ([], ["preprocessing-mismatch"])


def test_joined_images_are_compared_one_by_one():
    names, case = ["ct", "pet"], dict.fromkeys(["ct", "pet"], Spec((12, 12, 12)))

    def joined(order=names, top=10):
        return [load(names), T.ScaleIntensityRanged("pet", 0, top, 0, 1), T.ConcatItemsd(order, "image")]

    assert not compare_pipelines(joined(), joined(), None, [case]).findings
    (finding,) = compare_pipelines(joined(), joined(top=15), None, [case]).findings
    assert "in channel 1, by step 1, ScaleIntensityRanged(a_max=15)" in finding.details[1]
    assert "channel order" in compare_pipelines(joined(), joined(names[::-1]), None, [case]).findings[0].message


@pytest.mark.parametrize(
    "steps",
    [
        [load("image"), T.RandSpatialCropSamplesd("image", 8, 4)],
        [load(), T.RandSpatialCropd(KEYS, (8, 8, 1))],
        [load("image"), T.CopyItemsd("image", names="noisy_image"), T.RandGaussianNoised("noisy_image", 1)],
        [load(), T.MaskIntensityd("image", mask_key="label")],
    ],
)
def test_what_may_be_the_task_itself_is_a_note(steps):
    report = compare_pipelines(steps, steps)
    assert not alarms(report)
    assert len(notes(report)) == 1
    assert alarms(compare_pipelines(steps[:-1], steps))


def test_a_label_that_evaluation_never_loads_is_not_compared():
    assert not compare_pipelines([load(), MERGE], [load("image")]).findings
    assert alarms(compare_pipelines([load(), MERGE], [load()])) == [("preprocessing-mismatch", None)]


def test_own_code_may_make_a_noisy_input_beside_its_target():
    steps = [load("image"), T.Lambda(lambda d: {"clean": d["image"], "noisy": d["image"] + torch.rand(1)})]
    assert notes(compare_pipelines(steps, steps)) == ["random-evaluation"]


def test_a_random_slice_sets_the_task_whatever_its_other_arguments():
    case = {key: Spec((16, 16, 8)) for key in KEYS}
    sides = ([load(), T.RandSpatialCropSamplesd(KEYS, (16, 16, 1), count)] for count in (4, 2))
    assert not alarms(compare_pipelines(*sides, KEYS, [case]))


def test_slices_agree_with_the_volumes_that_they_are_cut_from():
    case = dict.fromkeys(KEYS, Spec((16, 16, 16)))
    slices = [load(), T.RandSpatialCropd(KEYS, (16, 16, 1)), T.SqueezeDimd(KEYS, -1)]
    assert not compare_pipelines(slices, [load()], KEYS, [case]).findings
    assert alarms(compare_pipelines(slices, [load(), T.Flipd(KEYS, 0)], KEYS, [case])) == [
        ("preprocessing-mismatch", 1)
    ]


def test_a_window_may_come_before_or_after_own_code_joins_the_images():
    names = ["arterial", "venous"]
    case, join = (
        dict.fromkeys(names, Spec((12, 12, 12))),
        T.Lambda(lambda d: {"image": torch.cat([d[n] for n in names])}),
    )
    train = [load(names), T.ScaleIntensityRanged(names, 0, 80, 0, 1, clip=True), join]
    assert not compare_pipelines(train, [load(names), join, window(0, 80)], None, [case]).findings
    assert alarms(compare_pipelines(train, [load(names), join, window(0, 40)], None, [case]))


def test_channels_that_only_training_repeats_are_noted_with_no_sample():
    load = T.LoadImaged("image", ensure_channel_first=True)
    repeats = [load, T.RepeatChanneld("image", 3)]
    (finding,) = compare_pipelines(repeats, [load], "image", None).findings
    assert "different channels" in finding.message
    assert not compare_pipelines(repeats, repeats, "image", None).findings


def test_pictures_that_are_read_crosswise(tmp_path):
    Image.fromarray(np.arange(144, dtype=np.uint8).reshape(12, 12)).save(tmp_path / "a.png")
    case, usual = {"image": tmp_path / "a.png"}, T.LoadImaged("image", ensure_channel_first=True)
    crosswise = T.LoadImaged("image", ensure_channel_first=True, reverse_indexing=False)
    for other in ([crosswise], [crosswise, T.Transposed("image", (0, 2, 1))]):
        agree = np.array_equal(usual(case)["image"], T.Compose(other)(case)["image"])
        assert compare_pipelines([usual], other, "image", [case]).ok == agree


@pytest.mark.parametrize("odd", range(3))
def test_one_case_of_another_orientation_among_many(odd):
    cases = [{"image": Spec((8, 8, 8 + n), axcodes="LPS" if n == odd else "RAS")} for n in range(120)]
    assert not compare_pipelines([load("image"), T.Orientationd("image", "RAS")], [load("image")], "image", cases).ok


def test_a_grid_of_patches_is_no_random_evaluation(scans):
    def patches():
        volumes = monai.data.Dataset([scans.pair()], load())
        return monai.data.DataLoader(monai.data.GridPatchDataset(volumes, monai.data.PatchIterd(KEYS, (4, 4, 4))))

    assert "random-evaluation" not in [each.code for each in check_training(patches(), val_loader=patches()).findings]
