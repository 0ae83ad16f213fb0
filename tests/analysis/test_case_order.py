"""A verdict depends on neither the order of the cases, nor the workers, nor the cases that came before."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import monai.transforms as T
import numpy as np
import pytest
import torch

from voxlint import check_dataset, check_pipeline
from voxlint.analysis import sampled_cases
from voxlint.analysis.examiner import Examiner, Options
from voxlint.engine.context import Scope

KEYS = ["image", "label"]
SHAPE = (24, 22, 20)
LOAD = T.LoadImaged(KEYS, ensure_channel_first=True)
RESIZE = T.Resized(KEYS, (16, 16, 16), mode="trilinear")
PIPELINES = {
    "blurred": [LOAD, RESIZE],
    "one-hot": [LOAD, T.AsDiscreted("label", to_onehot=2)],
    "cropped": [LOAD, T.RandSpatialCropd(KEYS, 20)],
    "flipped": [LOAD, T.RandFlipd("image"), T.NormalizeIntensityd(KEYS)],
    "stored types": [T.LoadImaged(KEYS, ensure_channel_first=True, dtype=None), T.RandShiftIntensityd("image", 25)],
}
WITH_USER_CODE = [LOAD, T.Lambdad("label", lambda label: label * 2), RESIZE]


def soft(scans):
    return {**scans.pair(), "label": scans.write(scans.image(SHAPE) / 220)}


def mixed_cases(scans):
    """With a tie between two sizes, and one case of each odd kind."""
    return [
        soft(scans),
        scans.pair(classes=(1, 2)),
        scans.pair(classes=()),
        {**scans.pair(), "image": scans.write(scans.image(SHAPE).astype(np.uint8))},
        {**scans.pair(), "label": "missing.nii.gz"},
        *(scans.pair((24, 22, 12), classes=(1, 2)) for _ in range(4)),
    ]


def verdict(report, numbers):
    """With each case under the number that it had before the shuffle."""
    return report.roles, [
        (f.code, f.severity, f.step, f.keys, f.message, f.fix, sorted(numbers[case] for case in f.cases))
        for f in report.findings
    ]


@pytest.mark.parametrize("voxels", [False, True])
@pytest.mark.parametrize("steps", [*PIPELINES.values(), WITH_USER_CODE], ids=[*PIPELINES, "user code"])
def test_shuffles_and_workers_change_no_finding(scans, steps, voxels):
    cases, draws = mixed_cases(scans), random.Random(0)
    numbers = list(range(len(cases)))
    expected = verdict(check_pipeline(steps, KEYS, cases, voxels=voxels), numbers)
    assert len(expected[1]) > 1
    for workers in (1, 2, 5):
        draws.shuffle(numbers)
        with ThreadPoolExecutor(workers) as pool:
            report = check_pipeline(steps, KEYS, [cases[n] for n in numbers], voxels=voxels, executor=pool)
        assert verdict(report, numbers) == expected


@pytest.mark.parametrize("voxels", [False, True])
@pytest.mark.parametrize("name", PIPELINES)
def test_a_case_is_judged_alike_by_a_fresh_examiner(scans, name, voxels):
    cases = mixed_cases(scans)
    options = Options(KEYS, None, 2, Scope(), voxels, cases[::2])
    seasoned = Examiner(PIPELINES[name], options)
    for case in reversed(cases):
        fresh = Examiner(PIPELINES[name], options).examine(dict(case))
        assert pickle.loads(pickle.dumps(fresh.events)) == seasoned.examine(case).events


@pytest.mark.parametrize("voxels", [False, True])
@pytest.mark.parametrize("place", [0, 4, 9])
def test_one_soft_label_hides_no_interpolation(scans, place, voxels):
    cases = [soft(scans) if number == place else scans.pair(classes=(1, 2)) for number in range(10)]
    report = check_pipeline([LOAD, RESIZE], KEYS, cases, voxels=voxels)
    (blurred,) = (finding for finding in report.findings if finding.code == "interpolated-label")
    assert set(blurred.cases) >= set(range(10)) - {place}


def test_labels_that_are_all_soft_may_be_interpolated(scans):
    report = check_pipeline([LOAD, RESIZE], KEYS, [soft(scans) for _ in range(6)])
    assert report
    assert report.roles["label"].name == "soft label"


@pytest.mark.parametrize(("mode", "reads"), [("nearest", 0), ("trilinear", 1)])
def test_voxels_are_read_only_where_a_verdict_hangs_on_them(scans, monkeypatch, mode, reads):
    read, voxels_of = [], sampled_cases.voxels_of
    monkeypatch.setattr(sampled_cases, "voxels_of", lambda source: read.append(source) or voxels_of(source))
    steps = [LOAD, T.ScaleIntensityRanged("image", 0, 200, 0, 1), T.Resized(KEYS, (8, 8, 8), mode=("area", mode))]
    check_pipeline(steps, KEYS, [scans.pair() for _ in range(6)])
    assert len(read) == reads


@pytest.mark.parametrize(
    "pair", [(torch.zeros(1, 4, 6), torch.zeros(1, 6, 4)), (torch.zeros(2), torch.zeros(2).long()), ([1], [1, 2])]
)
def test_a_tie_among_items_is_broken_by_their_content(pair):
    first, second = (check_dataset([{"x": held} for held in order]).findings[0] for order in (pair, pair[::-1]))
    assert first.message == second.message
    assert first.cases == tuple(1 - case for case in second.cases)


@pytest.mark.parametrize("number", [int, "case_{}".format])
def test_an_entry_that_counts_the_cases_plays_no_part(number, scans):
    pairs = [scans.pair((12, 12, 12), classes=(1, 6) if n == 3 else (1,)) for n in range(10)]
    steps = [T.LoadImaged(list(pairs[0]), ensure_channel_first=True), T.AsDiscreted("label", to_onehot=4)]
    lists = ([{"id": number(n), **pair} for n, pair in enumerate(pairs[turn:] + pairs[:turn])] for turn in range(4))
    assert len({check_pipeline(steps, None, cases).ok for cases in lists}) == 1
