"""Arguments in other sequences and mappings than lists, tuples and dictionaries, against real MONAI."""

import os
from collections import UserList, deque
from itertools import pairwise

import monai.transforms as T
import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from monai.data import ArrayDataset
from omegaconf import OmegaConf
from rules.chain_judge import judge
from rules.rule_cases import BOTH, CASES, INPUTS, Axes

from voxlint import check_dataset, check_pipeline


def numbers(entries):
    if np.array(entries).dtype.kind not in "iuf":
        raise ValueError("only numbers are given as arrays")
    return np.array(entries)


def as_range(entries):
    (step,) = {later - earlier for earlier, later in pairwise(entries)}
    return range(entries[0], entries[-1] + step, step)


FORMS = {
    "ListConfig": lambda entries: OmegaConf.create(list(entries)),
    "UserList": UserList,
    "deque": deque,
    "range": as_range,
    "array": numbers,
    "tensor": lambda entries: torch.as_tensor(numbers(entries)),
}


def rebuilt(case, name, form):
    """Its steps with one argument in another form; ``None`` where the form or MONAI's constructor refuses that."""
    given = case.options[name]
    try:
        converted = form(tuple(given) if isinstance(given, Axes) else given)
        return case._replace(options={**case.options, name: converted}).build(3)
    except Exception:
        return None


def codes(report):
    return {finding.code for finding in report.findings}


@pytest.mark.parametrize("form", FORMS)
def test_rules_agree_with_monai_on_any_sequence(form, tmp_path):
    sample, faults, compared = INPUTS["3D oblique"][1](tmp_path), [], 0
    for case in CASES:
        for name in (name for name, given in case.options.items() if isinstance(given, list | tuple)):
            if steps := rebuilt(case, name, FORMS[form]):
                verdict, twin = (judge(T.Compose(each), {**sample, **case.extra(3)}) for each in (steps, case.build(3)))
                faults += [f"{case.name}, {name} of {case.options}: {fault}" for fault in verdict.faults[:1]]
                is_alike = verdict.outcome == twin.outcome and codes(verdict.report) >= codes(twin.report)
                if not (is_alike or verdict.outcome == "error" or form == "tensor"):  # MONAI has other ways for tensors
                    faults.append(f"{case.name}, {name} of {case.options}: {codes(verdict.report)}")
                compared += 1
    assert not faults, "\n".join(faults)
    assert compared > 10


def test_a_pipeline_from_hydra_gets_the_verdict_of_its_plain_twin(scans):
    def step(name, keys=BOTH, **arguments):
        return {"_target_": f"monai.transforms.{name}", "keys": list(keys), **arguments}

    steps = [
        step("LoadImaged", ensure_channel_first=True),
        step("Spacingd", pixdim=[1.5, 1.5, 2.0], mode=["bilinear", "nearest"]),
        step("SpatialPadd", spatial_size=[20, 20, 20]),
        step("RandAffined", ["image"], prob=0.5, rotate_range=[[-30, 30], [0, 0], [0, 0]]),
        step("RandScaleIntensityd", ["image"], factors=[0.9, 1.1]),
        step("RandCropByPosNegLabeld", label_key="label", spatial_size=[8, 8, 8], num_samples=2),
    ]
    overrides = {"label": {"mode": "nearest", "padding_mode": "zeros"}}
    sample = scans.pair()
    for lazy in (False, True):
        config = {"_target_": "monai.transforms.Compose", "transforms": steps, "lazy": lazy, "overrides": overrides}
        given, twin = (instantiate(config, _convert_=conversion) for conversion in ("none", "all"))
        report, expected = (check_pipeline(each, BOTH, [sample], voxels=True) for each in (given, twin))
        assert str(report) == str(expected)
        assert {"misaligned", "angle-in-degrees", "factor-for-offset"} <= codes(report)
        assert {step.basis for step in report.steps} == {"rule"}
        assert OmegaConf.is_list(given.transforms[2].padder.spatial_size)


def test_an_entry_that_is_unset_is_the_steps_error(scans):
    steps = [T.LoadImaged(BOTH, ensure_channel_first=True), T.SpatialPadd(BOTH, OmegaConf.create([8, "???", 8]))]
    (finding,) = check_pipeline(steps, BOTH, [scans.pair()]).findings
    assert (finding.code, finding.step) == ("step-raises", 1)


def test_array_pipelines_with_equal_lists_draw_alike(scans):
    def steps():
        return T.Compose([T.LoadImage(ensure_channel_first=True), T.RandSpatialCrop(OmegaConf.create([8, 8, 8]))])

    pair = scans.pair()
    assert check_dataset(ArrayDataset([pair["image"]], steps(), [pair["label"]], steps())).findings == []


@pytest.mark.parametrize("form", FORMS)
def test_ranges_within_a_sequence_are_judged(form, scans):
    load, ranges = T.LoadImaged("image", ensure_channel_first=True), [FORMS[form]((-30, 30)), 0, 0]
    report = check_pipeline([load, T.RandAffined("image", rotate_range=ranges)], ["image"], [scans.pair()])
    assert codes(report) - {"not-loaded"} == {"angle-in-degrees"}


def test_a_sequence_of_the_users_is_read_only_in_the_worker(scans):
    readers = set()

    class Sizes(UserList):
        def __getitem__(self, index):
            readers.add(os.getpid())
            return self.data[index]

    crops = [T.CenterSpatialCropd(BOTH, Sizes([side] * 3)) for side in (9, 8)]
    steps = [T.LoadImaged(BOTH, ensure_channel_first=True), *crops]
    report = check_pipeline(steps, BOTH, [scans.pair()])
    assert report.shape("image") == (1, 8, 8, 8) and "(8, 8, 8)" in report.steps[2].arguments
    assert not readers
