"""Erasing a label's classes is one code, whichever step does it."""

import monai.transforms as T
import pytest
from pipeline_tools import KEYS, alarms, check, load

ERASING = {
    "threshold": T.AsDiscreted("label", threshold=5),
    "threshold for 255": T.Lambdad("label", lambda x: x > 127),
    "filter": T.LabelFilterd("label", [7]),
    "mapping": T.MapLabelValued("label", [1], [0]),
    "selection": T.LabelToMaskd("label", [7]),
    "the image's window": T.ScaleIntensityRanged(KEYS, 5, 250, 0, 1, clip=True),
    "the image's threshold": T.ThresholdIntensityd(KEYS, 5),
    "product": T.Lambdad("label", lambda x: x * 0),
    "crop": T.SpatialCropd(KEYS, roi_start=(16, 16, 16), roi_end=(24, 22, 20)),
}


@pytest.mark.parametrize("name", ERASING)
def test_an_erased_class_is_a_lost_class(name, scans):
    assert alarms(check([load(), ERASING[name]], [scans.pair()], voxels=True)) == [("lost-class", 1)]


def test_a_step_meant_for_the_image_is_taken_off_the_label(scans):
    report = check([load(), T.ThresholdIntensityd(KEYS, 1)], [scans.pair(classes=(1, 2))])
    assert alarms(report) == [("lost-class", 1)]
    assert report.findings[0].fix == "take 'label' out of step 1"
    assert report.repaired().left == ()


def test_what_an_emptied_label_makes_later_steps_raise_is_its_symptom(scans):
    steps = [load(), ERASING["filter"], T.CropForegroundd(KEYS, "label"), T.Resized(KEYS, (8, 8, 8), mode="nearest")]
    (finding,) = check(steps, [scans.pair()], voxels=True).findings
    assert (finding.code, finding.severity, finding.step) == ("lost-class", "error", 1)
