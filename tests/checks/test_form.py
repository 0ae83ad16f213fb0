"""What holds for every check: it may fail alone, and its findings are typed data."""

from functools import partial
from importlib import import_module
from itertools import permutations

import monai.transforms as T
import numpy as np
import pytest
import torch
from monai.data import MetaTensor, pad_list_data_collate

from voxlint import Spec, check_dataset, check_pipeline, checks
from voxlint.analysis import examiner
from voxlint.analysis.alignment import Alignment

KEYS = ["image", "label"]
PAIR = {"image": Spec((24, 24, 16)), "label": Spec((24, 24, 16), classes=(0, 1, 2))}
LOAD = T.LoadImaged(KEYS, ensure_channel_first=True)
BLUR = T.Resized(KEYS, (8, 8, 8))


def broken(*given):
    raise AttributeError("SMITH_JOHN")


def only(report, code):
    (finding,) = (finding for finding in report.findings if finding.code == code)
    return finding


@pytest.mark.parametrize("code", checks.codes())
def test_a_check_says_what_it_judges(code):
    check = import_module(f"voxlint.checks.{code.replace('-', '_')}")
    if hasattr(check, "find"):
        assert check.find.__code__.co_argcount == 1
        assert not isinstance(object(), checks.subject_of(check.find))
    else:  # a front end makes its findings
        assert callable(check.finding)


@pytest.mark.internal_error
@pytest.mark.parametrize(
    ("target", "unchecked"),
    [((Alignment, "events"), "alignment"), (("voxlint.checks.no_effect._undone",), "'no-effect'")],
)
def test_a_failure_is_said_and_the_rest_goes_on(monkeypatch, target, unchecked):
    monkeypatch.setattr(*target, broken)
    report = check_pipeline([LOAD, BLUR], KEYS, [PAIR] * 3)
    failure = only(report, "internal-error")
    assert (failure.severity, failure.message) == ("warning", f"voxlint itself failed, so {unchecked} went unchecked")
    assert "AttributeError: SMITH_JOHN, at voxlint/" in failure.details[0]
    assert "SMITH" not in str(failure.shared)
    assert only(report, "interpolated-label")


def test_a_finding_says_where_it_raises():
    crop = T.RandCropByPosNegLabeld(KEYS, "label", (32, 32, 32))
    assert only(check_pipeline([LOAD, crop], KEYS, [PAIR]), "crop-too-large").raises_at == 1
    skipping = [LOAD, T.Resized("image", (8, 8, 8))]
    assert only(check_pipeline(skipping, KEYS, PAIR), "skipped-resize").raises_at == "collate"
    assert only(check_pipeline([LOAD, BLUR], KEYS, PAIR), "interpolated-label").raises_at is None


def test_a_fault_of_the_pipeline_singles_out_no_case():
    report = check_pipeline([LOAD, BLUR], KEYS, [{**PAIR, "label": "SMITH_JOHN/label.nii"}, PAIR, PAIR])
    blurred, missing = only(report, "interpolated-label"), only(report, "bad-file")
    assert (blurred.of_pipeline, blurred.reasons, blurred.details) == (True, {}, ())
    assert (missing.of_pipeline, missing.reasons) == (False, {0: ("label", "does not exist")})
    assert missing.shared.message == "the file of 'label' does not exist"


def test_every_odd_case_has_its_own_reason():
    cases = [PAIR] * 10 + [{key: Spec((24, 24, depth)) for key in KEYS} for depth in range(2, 10)]
    reasons = only(check_pipeline([LOAD], KEYS, cases), "batch-size").reasons
    assert reasons == {8 + depth: ("image", f"ends at 1x24x24x{depth}") for depth in range(2, 10)}


def test_what_a_sample_holds_is_not_shared():
    nested = only(check_dataset([{"visits": {"SMITH": 1}}, {"visits": {}}, {"visits": {}}]), "batch-structure")
    assert "SMITH" in nested.message
    assert "SMITH" not in str(nested.shared)
    encoding = [T.AsDiscreted("label", to_onehot=3)]
    stray = only(check_pipeline(encoding, None, [{"label": torch.tensor([n])} for n in (1, 4711)]), "unexpected-class")
    assert "4711" in stray.message
    assert "4711" not in str(stray.shared)


@pytest.mark.parametrize("method", ["symmetric", "end"])
@pytest.mark.parametrize("mode", ["constant", "reflect", "circular", "edge"])
@pytest.mark.parametrize("depth", [3, 7, 9, 12])
def test_a_padding_collate_raises_as_its_mode_does(mode, method, depth):
    collate = partial(pad_list_data_collate, mode=mode, method=method)
    cases = [{"image": MetaTensor(torch.rand(1, 6, 6, size))} for size in (depth, 20, 18)]
    raises = False
    for batch in permutations(cases, 2):
        try:
            collate([dict(case) for case in batch])
        except (ValueError, RuntimeError):
            raises = True
    report = check_pipeline([], None, cases, collate_fn=collate)
    assert [(f.code, f.cases, f.raises_at) for f in report.findings] == [("batch-size", (0,), "collate")] * raises


@pytest.mark.internal_error
def test_a_failure_on_one_case_leaves_the_others_checked(monkeypatch):
    trace, odd = examiner.trace, {**PAIR, "id": 1}
    monkeypatch.setattr(
        examiner, "trace", lambda plan, case, *rest: trace(plan, case, *rest) if len(case) == 2 else broken()
    )
    report = check_pipeline([LOAD, BLUR], KEYS, [PAIR, odd, PAIR], batch_size=1)
    assert only(report, "internal-error").cases == (1,)
    assert only(report, "interpolated-label").cases == (0, 2)


def test_a_bad_file_is_shared_without_any_name(scans, tmp_path):
    folder = tmp_path / "SMITH"
    folder.mkdir()
    (folder / "link.nii").symlink_to(folder / "SMITH.nii")
    np.savez(folder / "SMITH.npz", SMITH=np.zeros((4, 4)))
    (folder / "SMITH.npy").write_text("SMITH")
    stacks = [[scans.pair((8, 8, depth))["image"] for depth in (8, other)] for other in (9, 10)]
    cases = [{"image": given} for given in (folder / "link.nii", folder / "SMITH.npz", folder / "SMITH.npy", *stacks)]
    report = check_pipeline([T.LoadImaged("image", npz_keys="scan")], None, cases)
    assert sorted(finding.cases for finding in report.findings) == [(0,), (1,), (2,), (3, 4)]
    for finding in report.findings:
        assert "the file of 'image'" in finding.shared.message
        assert "SMITH" not in str(finding.shared)
        assert tmp_path.name not in str(finding.shared)


def test_a_misaligned_case_is_told_how_it_differs(scans):
    mask, shifted = scans.mask((24, 22, 20)), np.diag([2.0, 2, 2, 1])
    shifted[0, 3] = 27
    labels = (scans.write(mask, affine=shifted), scans.write(mask, (2, 2, 3)), scans.write(mask, (2, 2, 2)))
    cases = [{**scans.pair(spacing=(2, 2, 2)), "label": label} for label in labels]
    assert only(check_pipeline([LOAD], KEYS, cases), "misaligned").reasons == {
        0: ("label", "lies 27 mm from 'image'"),
        1: ("label", "is 2x2x3 mm, and 'image' is 2x2x2 mm"),
    }
