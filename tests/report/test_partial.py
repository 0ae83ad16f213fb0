"""OK is a claim: a report that could not check something says so at its head, in every format."""

import json
import pickle

import monai.transforms as T
import pytest
import torch
from monai.data import DataLoader, Dataset
from pipeline_tools import KEYS, alarms, check, load
from report.report_makers import built, case
from training_tools import unet

from voxlint import PipelineWarning, assert_pipeline, check_training
from voxlint.model.finding import Gap, Why
from voxlint.model.privacy import private
from voxlint.report.formats import FORMATS, render


@pytest.fixture
def logs(tmp_path):
    def log(case):
        with open(tmp_path / "cases.log", "a") as file:
            file.write("seen\n")
        return case

    return log


def test_every_format_says_partial_and_what_is_missing(scans, logs):
    report = check([load(), logs], [scans.pair(), scans.pair()])
    assert report.ok and not report.complete and report.gaps == ["step 1 (log)"]
    assert str(report).splitlines()[:3] == [
        "PARTIAL  no errors or warnings, 1 note; 2 steps (1 not analysed), 2 cases",
        "  checked: 1 of 2 steps and the data list",
        "  could not check: step 1 (log)",
    ]
    texts = {name: render([report], name) for name in FORMATS} | {"notebook": report._repr_html_()}
    assert [row.split(",")[1] for row in texts.pop("csv").splitlines()[1:]] == ["partial"] * 2
    assert all("PARTIAL" in text and "step 1 (log)" in text and ">OK<" not in text for text in texts.values())
    assert json.loads(texts["json"])["complete"] is False and "PARTIAL" in repr(report)


def test_what_was_not_asked_for_leaves_a_report_complete(scans):
    loader = DataLoader(Dataset([scans.pair()], T.Compose([load(), T.ResizeWithPadOrCropd(KEYS, 16)])))
    for report in (check([load()], [scans.pair()]), check_training(loader), check_training(loader, unet(2))):
        assert report.unchecked and report.complete and str(report).startswith("OK")


def test_a_part_that_cannot_be_run_makes_it_partial(scans):
    loader = DataLoader(Dataset([scans.pair()], T.Compose([load(), T.ResizeWithPadOrCropd(KEYS, 16)])))
    report = check_training(loader, unet(2), lambda output, label: torch.load("absent.pt"))
    assert report.ok and str(report).startswith("PARTIAL") and report.gaps[0].startswith("the loss")


def test_an_assertion_that_passes_in_part_warns(scans, logs):
    with pytest.warns(PipelineWarning, match=r"PARTIAL: could not check step 1 \(log\)"):
        assert_pipeline([load(), logs], KEYS, [scans.pair()])


@pytest.mark.parametrize(
    ("fault", "code"), [(T.Resized(KEYS, (8, 8, 8)), "interpolated-label"), (T.Flipd("image", 0), "misaligned")]
)
def test_a_step_that_is_not_analysed_takes_nothing_back(scans, logs, fault, code):
    assert alarms(check([load(), fault, logs], [scans.pair()])) == [(code, 1)]


@pytest.mark.parametrize("name", ["SMITH_JOHN", "John Smith", "smith", "smith_label"])
@pytest.mark.parametrize("steps", [[], [T.ScaleIntensityd("absent")], [T.ToTensord("smit", allow_missing_keys=True)]])
@pytest.mark.parametrize("held", [1, torch.ones(1, 24, 22, 20), {"Smith Jane": 3}])
def test_a_key_that_no_step_names_stays_out_of_what_is_shared(scans, name, steps, held):
    for cases in ([{**scans.pair(), name: held}], [{**scans.pair(), name: held}, {**scans.pair(), "DOE": held}]):
        report = check([load(), *steps], cases)
        for form in FORMATS:
            text = render([report], form, redact=True)
            assert "smith" not in text.lower() and "DOE" not in text, text


def test_a_clause_keeps_its_reason_and_no_private_text():
    gap = Gap("the loss", Why.OBSTACLE, private("Doe_Jane.pt is missing", "a file is missing"))
    report = pickle.loads(pickle.dumps(built([], [case("/a.nii")], [], unchecked=[gap])))
    assert report.gaps == ["the loss, as Doe_Jane.pt is missing"]
    (shared,) = report.retold(lambda text: report.shared_texts.get(text, text)).unchecked
    assert (shared, type(shared), vars(shared)) == ("the loss, as a file is missing", Gap, {"why": Why.OBSTACLE})
