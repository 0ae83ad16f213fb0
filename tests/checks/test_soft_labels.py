"""Labels of probabilities, and labels that are masked or turned into regions."""

import monai.transforms as T
import numpy as np
import pytest
from pipeline_tools import KEYS, alarms, check, load
from scipy.ndimage import gaussian_filter

from voxlint import compare_pipelines

SIZE = (24, 22, 20)


def soft(scans, kind):
    mask = scans.mask(SIZE).astype(np.float32)
    peak = np.zeros(SIZE, np.float32)
    peak[8, 9, 10] = 1
    peak = gaussian_filter(peak, 1.5)
    made = {
        "smoothed": gaussian_filter(mask, 1),
        "votes": (mask + np.roll(mask, 2, 0)) / 2,
        "heat map": peak / peak.max(),
    }
    return [{"image": scans.write(scans.image(SIZE)), "label": scans.write(made[kind])}]


@pytest.mark.parametrize("voxels", [False, True])
@pytest.mark.parametrize("kind", ["smoothed", "votes", "heat map"])
def test_probabilities_are_no_intensities(scans, kind, voxels):
    cases = soft(scans, kind)
    for step in (T.NormalizeIntensityd(KEYS), T.RandGaussianNoised(KEYS), T.RandAdjustContrastd(KEYS)):
        report = check([load(), step], cases, voxels=voxels)
        assert ("altered-label", 1) in alarms(report) and "label: soft label" in str(report)
    steps = [load(), T.Resized(KEYS, (12, 12, 12)), T.ScaleIntensityd(KEYS), T.GaussianSmoothd("label", 1)]
    assert not {"altered-label", "interpolated-label"} & {
        code for code, _ in alarms(check(steps, cases, voxels=voxels))
    }


def test_probabilities_that_are_normalised_in_a_call_of_their_own(scans):
    cases = soft(scans, "smoothed")
    assert alarms(check([load(), T.NormalizeIntensityd("label")], cases)) == [("altered-label", 1)]
    assert not alarms(check([load(), T.NormalizeIntensityd("label", 0.5, 0.5)], cases))


@pytest.mark.parametrize(
    "steps, is_cut",
    [
        ([T.AsDiscreted("label", to_onehot=2)], True),
        ([T.AsDiscreted("label", to_onehot=2, threshold=0.5)], True),
        ([T.AsDiscreted("label", threshold=0.5), T.AsDiscreted("label", to_onehot=2)], False),
        ([T.AsDiscreted("label", rounding="torchrounding"), T.AsDiscreted("label", to_onehot=2)], False),
        ([T.Lambdad("label", lambda x: x > 0.5), T.AsDiscreted("label", to_onehot=2)], False),
    ],
)
def test_probabilities_that_are_encoded_one_hot(scans, steps, is_cut):
    cases = soft(scans, "smoothed")
    assert (T.Compose([load(), *steps])(cases[0])["label"][1].sum() < scans.mask(SIZE).sum() / 2) == is_cut
    assert alarms(check([load(), *steps], cases)) == [("truncated-values", 1)] * is_cut


def test_a_scan_between_0_and_1_may_be_a_target(scans):
    head = np.pad(np.random.default_rng(0).beta(4, 5, (14, 12, 10)), 5).astype(np.float32)
    cases = [{"image": scans.write(head * 0.9), "label": scans.write(head / head.max())}]
    assert not alarms(check([load(), T.NormalizeIntensityd(KEYS)], cases))


@pytest.mark.parametrize("voxels", [False, True])
def test_a_label_that_is_masked_to_one_class(scans, voxels):
    steps = [load(), T.MaskIntensityd("label", mask_key="label", select_fn=lambda x: x == 1)]
    steps.append(T.AsDiscreted("label", to_onehot=2))
    case = scans.pair(classes=(1, 2, 3))
    assert T.Compose(steps)(case)["label"].shape[0] == 2
    assert not alarms(check(steps, [case], voxels=voxels))


def test_regions_in_one_pipeline_alone(scans):
    plain, cases = [load()], [scans.pair(classes=(2, 1, 4))]
    regions = [*plain, T.ConvertToMultiChannelBasedOnBratsClassesd("label")]
    assert alarms(compare_pipelines(regions, plain, KEYS, cases)) == [("preprocessing-mismatch", None)]
    assert not alarms(compare_pipelines(plain, regions, KEYS, cases))
