"""Bundles, from their loaders on, and configs that MONAI cannot build."""

import nibabel as nib
import numpy as np
import pytest
from monai.bundle import ConfigParser
from monai.utils import CompInitMode

from voxlint.data.bundle import check_bundle
from voxlint.data.datalist import read_datalist

KEYS = ["image", "label"]
HANDLER = {"_target_": "MeanDice", "output_transform": "$monai.handlers.from_engine(['pred', 'label'])"}
ARGMAX = {"_target_": "AsDiscreted", "keys": ["pred", "label"], "argmax": [True, False], "to_onehot": 3}
UNDO = {
    "_target_": "Invertd",
    "keys": "pred",
    "transform": "@validate#steps",
    "orig_keys": "image",
    "nearest_interp": False,
}
SAVE = {"_target_": "SaveImaged", "keys": "pred"}


def section(name, *steps):
    load = {"_target_": "LoadImaged", "keys": KEYS, "ensure_channel_first": True}
    respace = {"_target_": "Spacingd", "keys": KEYS, "pixdim": [2, 2, 2], "mode": ["bilinear", "nearest"]}
    return {
        "steps": {"_target_": "Compose", "transforms": [load, respace, *steps]},
        "dataset": {"_target_": "Dataset", "data": [], "transform": f"@{name}#steps"},
        "loader": {"_target_": "DataLoader", "dataset": f"@{name}#dataset"},
    }


def bundle(patch=16, window=16, post=(ARGMAX,), network=None, softmax=True, engines=True, **trainer):
    unet = {"_target_": "UNet", "spatial_dims": 3, "in_channels": 1, "out_channels": 3, "channels": [4, 8, 16]}
    train = section("train", {"_target_": "ResizeWithPadOrCropd", "keys": KEYS, "spatial_size": [patch] * 3})
    validate = section("validate") | {
        "inferer": {"_target_": "SlidingWindowInferer", "roi_size": [window] * 3},
        "postprocessing": {"_target_": "Compose", "transforms": list(post)},
        "key_metric": {"dice": HANDLER},
    }
    if engines:
        train["trainer"] = {
            "_target_": "SupervisedTrainer", "train_data_loader": "@train#loader", "network": "@network",
            "loss_function": "@loss", **trainer,
        }  # fmt: skip
        validate["evaluator"] = {
            "_target_": "SupervisedEvaluator", "val_data_loader": "@validate#loader", "network": "@network",
            "inferer": "@validate#inferer", "postprocessing": "@validate#postprocessing",
            "key_val_metric": "@validate#key_metric",
        }  # fmt: skip
    return {
        "network_def": network or unet | {"strides": [2, 2]},
        "network": "$@network_def.to(torch.device('cuda:0'))",
        "loss": {"_target_": "DiceLoss", "to_onehot_y": True, "softmax": softmax},
        "train": train,
        "validate": validate,
    }


def faults(config):
    return [f.code for report in check_bundle(config) for f in report.findings if f.severity != "note"]


@pytest.mark.parametrize("engines", [True, False])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"patch": 18}, ["network-raises"]),
        ({"window": 18}, ["network-raises"]),
        ({"softmax": False}, ["wrong-activation"]),
        ({"post": [{"_target_": "Activationsd", "keys": "pred", "softmax": True}]}, ["wrong-score"]),
        ({"post": [UNDO | {"keys": ["pred", "label"], "nearest_interp": [False, True]}, ARGMAX, SAVE]}, []),
        ({"post": [ARGMAX, UNDO | {"keys": ["pred", "label"], "nearest_interp": [False, True]}]}, ["wrong-inversion"]),
        ({"post": [ARGMAX, SAVE]}, ["wrong-inversion"]),
    ],
)
def test_the_parts_after_the_loaders_are_checked(change, expected, engines):
    assert faults(bundle(**change, engines=engines)) == expected


def test_each_row_says_where_it_is_written():
    train, validate = check_bundle(bundle())
    assert [step.location for step in train.steps[-2:]] == ["network_def", "loss"]
    assert [step.name for step in validate.steps[2:]] == ["SlidingWindowInferer", "UNet", "AsDiscreted", "DiceMetric"]


def test_no_weights_are_fetched():
    network = {"_target_": "DenseNet121", "spatial_dims": 2, "in_channels": 3, "out_channels": 3, "pretrained": True}
    config = bundle(network=network)
    assert "DenseNet121" in [step.name for step in check_bundle(config)[0].steps]


def test_an_engine_that_prepares_its_own_batch_is_not_followed():
    train, _ = check_bundle(bundle(patch=18, prepare_batch="$lambda batch: batch"))
    assert train.ok and any("in its own way" in clause for clause in train.unchecked)


def test_a_network_that_cannot_be_built_is_reported_once():
    assert faults(bundle(network={"_target_": "UNet", "depth": 4})) == ["broken-config"]


HAS_CALLABLE = hasattr(CompInitMode, "CALLABLE")


@pytest.mark.parametrize(
    ("entries", "builds"),
    [
        ({"imports": ["$from math import floor, ceil"], "offset": "$floor(1.5)"}, True),
        ({"imports": ["$from math import floor, ceil"], "offset": "$ceil(1.5)"}, False),
        ({"imports": ["$import math, operator"], "offset": "$operator.neg(1)"}, False),
        ({"offset": "@other", "other": "$@offset + 1"}, False),
        ({"offset": "@given_nowhere"}, False),
        ({"offset": "$@make()", "make": {"_target_": "builtins.int", "_mode_": "callable"}}, HAS_CALLABLE),
        ({"offset": "$@make()", "make": {"_target_": "builtins.int", "_mode_": "partial"}}, not HAS_CALLABLE),
    ],
)
def test_a_config_is_broken_where_monai_cannot_build_it(entries, builds):
    steps = [
        {"_target_": "LoadImaged", "keys": "image"},
        {"_target_": "ShiftIntensityd", "keys": "image", "offset": "@offset"},
    ]
    config = {**entries, "preprocessing": {"_target_": "Compose", "transforms": steps}}
    assert faults(config) == ([] if builds else ["broken-config"])
    if builds:
        ConfigParser(config).get_parsed_content("preprocessing")
    else:
        with pytest.raises((ValueError, RuntimeError)):
            ConfigParser(config).get_parsed_content("preprocessing")


def arrays(mask_mode="nearest", scaling="ScaleIntensity", size=16):
    load = {"_target_": "LoadImage", "ensure_channel_first": True}
    resize = {"_target_": "Resize", "spatial_size": [size] * 3}

    def part(name, scale):
        steps = {
            "img_transform": [load, resize, {"_target_": scale}],
            "seg_transform": [load, resize | {"mode": mask_mode}],
        }
        steps = {argument: {"_target_": "Compose", "transforms": own} for argument, own in steps.items()}
        dataset = {"_target_": "ArrayDataset", "img": [], "seg": [], **steps}
        return {"dataset": dataset, "loader": {"_target_": "DataLoader", "dataset": f"@{name}#dataset"}}

    network = bundle()["network_def"]
    return {"network": network, "train": part("train", "ScaleIntensity"), "validate": part("validate", scaling)}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, set()),
        ({"mask_mode": "trilinear"}, {"interpolated-label"}),
        ({"scaling": "NormalizeIntensity"}, {"preprocessing-mismatch"}),
        ({"size": 18}, {"network-raises"}),
    ],
)
def test_array_pipelines_are_checked(change, expected):
    assert set(faults(arrays(**change))) == expected


def test_an_array_pipeline_takes_its_entry_of_the_data_list(tmp_path):
    for name in ("scan", "mask"):
        nib.save(nib.Nifti1Image(np.ones((8, 8, 8 + (name == "mask")), "uint8"), np.eye(4)), tmp_path / f"{name}.nii")
    (tmp_path / "list.json").write_text('{"training": [{"image": "scan.nii", "label": "mask.nii"}]}')
    images, masks, *_ = check_bundle(arrays(), read_datalist(tmp_path / "list.json"))
    assert [report.steps[0].shapes["image"][-1] for report in (images, masks)] == [8, 9]


@pytest.mark.parametrize(
    "config",
    [
        arrays(scaling="NormalizeIntensity"),
        arrays("trilinear"),
        bundle(softmax=False),
        bundle(network={"_target_": "UNt"}),
    ],
)
def test_ignored_findings_are_counted(config):
    found = faults(config)
    reports = check_bundle(config, ignore=found)
    assert all(reports) and sum(report.ignored for report in reports) == len(found) > 0


@pytest.mark.parametrize(("change", "severity"), [({}, "warning"), ({"prepare_batch": "$lambda batch: batch"}, "note")])
def test_other_classes_in_validation_are_a_note_where_the_engine_has_its_own_ways(change, severity):
    config = bundle()
    merge = {"_target_": "MapLabelValued", "keys": "label", "orig_labels": [2], "target_labels": [1]}
    config["validate"]["steps"]["transforms"].append(merge)
    config["validate"]["evaluator"] |= change
    assert [f.severity for f in check_bundle(config)[1].findings if f.code == "preprocessing-mismatch"] == [severity]


@pytest.mark.parametrize(
    ("dataset", "severity"), [("@validate#dataset", "warning"), ("$zip(@validate#dataset, @train#dataset)", "note")]
)
def test_random_evaluation_is_a_note_where_other_code_makes_the_items(dataset, severity):
    config = {"train": section("train"), "validate": section("validate", {"_target_": "RandFlipd", "keys": KEYS})}
    config["validate"]["loader"]["dataset"] = dataset
    findings = [finding for report in check_bundle(config) for finding in report.findings]
    assert [finding.severity for finding in findings if finding.code == "random-evaluation"] == [severity]
