import json
import sys

import pytest
import yaml
from monai.bundle import ConfigParser
from monai.data import pad_list_data_collate

from voxlint.data.bundle import check_bundle
from voxlint.data.datalist import read_datalist

KEYS = ["image", "label"]


def step(name, keys=KEYS, **arguments):
    return {"_target_": name, "keys": keys, **arguments}


def section(name, transforms, **loader):
    return {
        "preprocessing": {"_target_": "Compose", "transforms": transforms},
        "dataset": {"_target_": "CacheDataset", "data": "$1 / 0", "transform": f"@{name}#preprocessing"},
        "dataloader": {"_target_": "DataLoader", "dataset": f"@{name}#dataset", **loader},
    }


LOAD = step("LoadImaged", ensure_channel_first=True)
RESIZE = step("Resized", spatial_size="@size", mode=["trilinear", "nearest"])


def training(*extra, fixed=(LOAD, RESIZE)):
    return {
        "imports": ["$import not_installed", "$import scripts"],
        "size": [8, 8, 8],
        "batch": 3,
        "net": {"_target_": "BasicUNet"},
        "train": {
            "fixed": list(fixed),
            "extra": list(extra),
            **section("train", "$@train#fixed + @train#extra", batch_size="@batch"),
            "postprocessing": {"_target_": "Compose", "transforms": [step("AsDiscreted", "pred", argmax=True)]},
        },
        "validate": section("validate", "%train#fixed"),
    }


def faults(reports):
    return [(f.code, f.severity) for report in reports for f in report.findings if f.severity != "note"]


def test_finds_pipelines_batch_sizes_and_shapes_as_monai_builds_them(project, scans):
    config = training(
        step("RandFlipd", _disabled_="$@batch > 1"), step("SpatialPadd", spatial_size="$[@size#0 + 2] * 3")
    )
    project("b/configs/train.json", config)
    train, validate = check_bundle("b", read_datalist(scans))
    assert (train.title, validate.title) == ("train.json train#preprocessing", "train.json validate#preprocessing")
    assert [report.subject.batching.batch_size for report in (train, validate)] == [3, 1]
    real = ConfigParser({**config, "imports": []}).get_parsed_content("train#preprocessing")
    assert [s.name for s in train.steps] == [type(t).__name__ for t in real.transforms]
    assert train.shape("image") == real(train.subject.samples[0])["image"].shape == (1, 10, 10, 10)
    assert faults([train, validate]) == []


@pytest.mark.parametrize("name", ["train.json", "train.yaml"])
def test_a_finding_is_located_where_its_step_is_written(project, name):
    config = training(fixed=[LOAD, {**RESIZE, "mode": "trilinear"}])
    path = project(f"b/configs/{name}", config if name.endswith("json") else yaml.safe_dump(config))
    reports = check_bundle("b")
    assert len(reports) == 2
    for report in reports:
        (finding,) = (f for f in report.findings if f.severity == "warning")
        file, _, rest = report.steps[finding.step].location.partition(":")
        line, config_id = rest.split()
        assert (file, config_id) == (f"b/configs/{name}", "(train#fixed#1)")
        assert "Resized" in "".join(path.read_text().splitlines()[int(line) - 1 : int(line) + 1])


def test_the_loaders_collate_counts(project, scans):
    config = training(fixed=[LOAD])
    project("train.json", config)
    assert faults(check_bundle("train.json", read_datalist(scans))) == [("batch-size", "error")]
    project("train.json", {**config, "train#dataloader#collate_fn": "$monai.data.pad_list_data_collate"})
    reports = check_bundle("train.json", read_datalist(scans))
    assert reports[0].subject.transform.unpack().batching.collate_fn is pad_list_data_collate
    assert faults(reports) == []


def test_validation_and_inference_are_compared_with_training(project):
    project("b/configs/train.json", training(step("NormalizeIntensityd", "image")))
    steps = [{**LOAD, "keys": "image"}, step("Resized", "image", spatial_size=[8, 8, 8])]
    project("b/configs/inference.json", {"run": section("run", steps)})
    train, validate, inference = check_bundle("b")
    assert train.ok and faults([validate]) == faults([inference]) != []
    assert faults(check_bundle("b/configs/train.json::validate")) == faults([validate])


def test_overlays_go_on_their_base_and_unchanged_pipelines_are_checked_once(project):
    project("b/configs/train.json", training())
    project("b/configs/multi_gpu_train.json", {"train#dataloader#shuffle": False})
    project("b/configs/dataset_0.json", {"training": [{"image": "a.nii"}]})
    project("b/configs/evaluate.json", {"validate#preprocessing#transforms": "$@train#fixed[:1]"})
    assert [(report.title.split()[0], len(report.steps)) for report in check_bundle("b")] == [
        ("train.json", 2),
        ("train.json", 2),
        ("evaluate.json", 1),
    ]
    for target in ("b/configs/evaluate.json", "b/configs/train.json,b/configs/evaluate.json"):
        assert [len(report.steps) for report in check_bundle(target)] == [2, 1]


@pytest.mark.parametrize(
    "suffix, steps", [("::train", 3), ("#train#dataloader", 3), ("::validate::preprocessing", 2), ("::train#fixed", 2)]
)
def test_sections(project, suffix, steps):
    project("train.json", training(step("RandFlipd")))
    (report,) = check_bundle(f"train.json{suffix}")
    assert len(report.steps) == steps


@pytest.mark.parametrize(
    "old, advice, shape",
    [
        (step("AddChanneld"), "EnsureChannelFirstd with channel_dim='no_channel'", (1, 12, 12, 8)),
        (step("monai.transforms.AsChannelFirstD"), "EnsureChannelFirstd with channel_dim=-1", (8, 12, 12)),
        (step("EnsureChannelFirstd", meta_key_postfix="m"), "remove 'meta_key_postfix'", (1, 12, 12, 8)),
    ],
)
def test_the_check_goes_on_with_the_replacement_of_what_was_removed(scans, old, advice, shape):
    config = training(fixed=[step("LoadImaged"), old])
    with pytest.raises((ModuleNotFoundError, RuntimeError)):
        ConfigParser(old).get_parsed_content()
    report = check_bundle(config, read_datalist(scans))[0]
    (finding,) = (f for f in report.findings if f.code == "removed-transform")
    assert (finding.severity, finding.step, finding.keys) == ("error", 1, tuple(KEYS))
    assert advice in finding.fix
    assert report.shape("image") == shape
    assert all(f.code != finding.code for f in check_bundle(config, ignore=[finding.code])[0].findings)


@pytest.mark.parametrize(
    "wrong, said",
    [
        (step("RandFlippd"), "did you mean 'RandFlipd'"),
        (step("RandFlipd", probb=1), "did you mean 'prob'"),
        (step("Resized"), "spatial_size"),
        (step("Resized", spatial_size="@sizes"), "did you mean '@size'"),
        (step("Resized", spatial_size=8, mode=["area"] * 3), "length"),
        (step("CastToTyped", dtype="$np.flot32"), "flot32"),
        (step("Lambdad", func="$lambda x x"), "SyntaxError"),
    ],
)
def test_a_broken_step_is_one_error(wrong, said):
    with pytest.raises(Exception, match=r"."):
        ConfigParser({"size": 8, "step": wrong}).get_parsed_content("step")
    (finding,) = check_bundle(training(wrong))[0].findings
    assert (finding.code, finding.step) == ("broken-config", 2)
    assert said in f"{finding.fix} {finding.raises}"


@pytest.mark.parametrize(
    "needy, reason",
    [
        (step("not_installed.Thing"), "'not_installed', which is not installed"),
        (step("Lambdad", func="$lambda x: not_installed.f(x)"), "'not_installed', which is not installed"),
        (step("Lambdad", func="@net"), "network"),
        (step("Lambdad", func="$lambda x: @net(x)"), "network"),
        (step("Lambdad", func="$monai.networks.nets.BasicUNet()"), "network"),
        (step("ShiftIntensityd", offset="$len(monai.data.Dataset([]))"), "data set"),
        (step("ShiftIntensityd", offset="$torch.load('mean.pt')"), "unpickles"),
        (step("ShiftIntensityd", offset="$open('made.txt', 'w').write('x')"), "writes a file"),
    ],
)
def test_what_cannot_be_built_is_not_analysed(tmp_path, needy, reason):
    report = check_bundle(training(needy))[0]
    assert report.ok and report.steps[2].basis == "unknown"
    assert any(reason in f"{f.message} {f.details}" for f in report.findings if f.step == 2)
    assert not list(tmp_path.iterdir())


def test_a_gpu_is_not_needed():
    affine = step(
        "RandAffined", spatial_size=[4, 4, 4], mode="nearest", cache_grid=True, device="$torch.device('cuda')"
    )
    assert check_bundle(training(affine))[0].shape("image")[1:] == (4, 4, 4)


def test_each_bundle_has_its_own_scripts_and_they_leave_no_trace(project, tmp_path, scans):
    for name, size in (("a", 2), ("b", 3)):
        project(f"{name}/scripts/__init__.py")
        project(f"{name}/scripts/cut.py", f"def cut(x):\n    return x[:, :{size}]\n")
        project(f"{name}/configs/train.json", training(step("Lambdad", func="$scripts.cut.cut")))
        assert check_bundle(name, read_datalist(scans))[0].shape("image") == (1, size, 8, 8)
    assert "scripts" not in sys.modules and not list(tmp_path.rglob("__pycache__"))


def test_post_processing_is_built_but_not_traced():
    config = training()
    config["train"]["postprocessing"]["transforms"].append(step("SplitChanneld", "pred"))
    *sound, post = check_bundle(config)
    assert all(sound) and faults([post]) == [("removed-transform", "error")]
    assert "train#postprocessing#transforms#1" in post.findings[0].details[0]


def test_batching_is_left_open_where_the_data_set_makes_the_items():
    config = training(
        fixed=[step("ScaleIntensityd", "image"), step("EnsureChannelFirstd", "image", channel_dim="no_channel")]
    )
    config["train"]["dataset"]["_target_"] = "PatchWSIDataset"
    report = check_bundle(config)[0]
    assert report.ok and any("batching" in clause for clause in report.unchecked)


@pytest.mark.parametrize(
    "content, suffix, cause",
    [
        ('{"a": 1,}', "", "cannot read the config.*line 1"),
        ([{"image": "a.nii"}], "", "goes after --data"),
        ({"network": {"_target_": "BasicUNet"}}, "", "holds no pipeline"),
        ({"a": "%b#c"}, "", "macro"),
        ({"a#b": 1}, "", "'a#b' overrides an entry that does not exist"),
        (training(), "::trian", "did you mean 'train'"),
        (training(), "::net", "'net' in train.json holds no pipeline"),
    ],
)
def test_configs_that_cannot_be_checked(project, content, suffix, cause):
    project("train.json", content)
    with pytest.raises(ValueError, match=cause):
        check_bundle(f"train.json{suffix}")


def test_a_reader_that_is_not_installed_does_not_hide_the_pipeline():
    report = check_bundle(training(fixed=[{**LOAD, "reader": "ITKReader"}, RESIZE]))[0]
    assert report.shape("label")[1:] == (8, 8, 8)
    assert all(step.basis == "rule" for step in report.steps)


def test_labels_apply_to_the_pipelines_that_have_them():
    config = training(fixed=[{**LOAD, "keys": ["image", "t2"]}, step("Resized", ["image", "t2"], spatial_size="@size")])
    assert faults(check_bundle(config)) == []
    assert ("interpolated-label", "warning") in faults(check_bundle(config, labels=["t2"]))
    with pytest.raises(ValueError, match="t3"):
        check_bundle(config, labels=["t3"])


@pytest.mark.parametrize(("to_onehot", "severity"), [(3, "note"), (True, "error")])
def test_a_count_of_classes_only_ever_mattered_beside_true(to_onehot, severity, project):
    step = {"_target_": "AsDiscreted", "keys": "label", "to_onehot": to_onehot, "n_classes": 3}
    load = {"_target_": "LoadImaged", "keys": "label", "ensure_channel_first": True}
    config = project("train.json", json.dumps({"preprocessing": {"_target_": "Compose", "transforms": [load, step]}}))
    (report,) = check_bundle(config)
    assert [f.severity for f in report.findings if f.code == "removed-transform"] == [severity]
