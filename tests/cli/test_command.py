import json
import subprocess
import sys
from pathlib import Path

import pytest
from monai.data import Dataset, list_data_collate

from voxlint.checks.catalog import codes
from voxlint.cli import demo

SOURCE = """\
import argparse
import monai.transforms as T
from monai.data import DataLoader, Dataset

argparse.ArgumentParser().parse_args()
print("chatter")
keys = ["image", "label"]
load = T.LoadImaged(keys, ensure_channel_first=True)
good = T.Compose([load, T.Resized(keys, (8, 8, 8), mode=["trilinear", "nearest"])])
blurred = T.Compose([
    load,
    T.Resized(keys, (8, 8, 8), mode="trilinear"),
])
ragged = T.Compose([load])
cases = [{key: f"data/{key}s/{number}.nii.gz" for key in keys} for number in (0, 1)]
dataset = Dataset(cases, ragged)
one_by_one = DataLoader(dataset, batch_size=1)
in_pairs = DataLoader(dataset, batch_size=2)

def make():
    return [load]

def both():
    return good, blurred

def needs(size):
    return good
"""


@pytest.fixture(autouse=True)
def source(project):
    project("train.py", SOURCE)


@pytest.mark.parametrize(
    "arguments, status",
    [
        ("train.py:good --data data/list.json", 0),
        ("train.py:good --data data/list.json --voxels", 0),
        ("train:good", 0),
        ("train.py:blurred", 1),
        ("train.py:both", 1),
        ("train.py:good train.py:blurred", 1),
        ("train.py:blurred --fail-on error", 0),
        ("train.py:ragged --data data/list.json --fail-on error", 1),
        ("train.py:make --data data/list.json --fail-on error", 1),
        ("train.py:ragged --data data/list.json --batch-size 1", 0),
        ("train.py:ragged --data data/list.json --ignore batch-size", 0),
        ("train.py:dataset", 1),
        ("train.py:dataset --batch-size 1", 0),
        ("train.py:in_pairs", 1),
        ("train.py:one_by_one", 0),
        ("train.py:in_pairs --data data/list.json", 1),
        ("train.py:one_by_one --data data/list.json", 0),
    ],
)
def test_exit_status(voxlint, scans, arguments, status):
    run = voxlint("check", *arguments.split())
    assert run.status == status, run.out + run.err


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("train.py", "it defines 'good', 'blurred'"),
        ("train.py:god", "has no 'god'"),
        ("train.py:keys", "not a pipeline"),
        ("train.py:needs", "missing a required argument: 'size'"),
        ("absent.py:good", "absent.py does not exist"),
        ("absent:good", "No module named 'absent'"),
        ("some/bundle", "does not exist"),
        ("old.py:x", "old.py:1: AddChanneld has been removed from MONAI; use EnsureChannelFirstd"),
        ("exits.py:x", "__main__"),
        ("raises.py:x", r"raises.py:2: KeyError: '\x1b[2J'"),
        ("train.py:good --data absent.csv", "absent.csv does not exist"),
        ("train.py:good --ignore batch-sise", "did you mean 'batch-size'"),
        ("train.py:good --batch-size 0", "at least 1"),
        ("train.py:good --format xml", "one of text"),
        ("train.py:good --output no/report.html", "no such folder"),
        ("train.py:good --output report.pdf", "end its name with"),
        ("train.py:good --data data/list.json --output data/list.json", "would overwrite"),
        ("train.py:good --format text --output train.py", "would overwrite"),
    ],
)
def test_what_cannot_be_checked_exits_2_and_says_why(voxlint, project, scans, arguments, cause):
    project("old.py", "from monai.transforms import AddChanneld")
    project("exits.py", "raise SystemExit(0)")
    project("raises.py", "\n{}['\\x1b[2J']")
    run = voxlint("check", *arguments.split())
    assert (run.status, run.out) == (2, "")
    assert cause in run.err and "Traceback" not in run.err


def test_a_file_in_a_package_may_import_relatively(voxlint, project, tmp_path):
    project("src/study/__init__.py")
    project("src/study/base.py", SOURCE)
    project("src/study/main.py", "from .base import good")
    assert voxlint("check", "src/study/main.py:good").status == 0
    assert not list(tmp_path.rglob("__pycache__"))


def test_json_holds_nothing_that_the_target_prints(voxlint):
    run = voxlint("check", "train.py:blurred", "--format", "json")
    assert json.loads(run.out) and "chatter" in run.err


def test_github_annotations_point_at_the_step(voxlint, project):
    assert "::warning file=train.py,line=12," in voxlint("check", "train.py:blurred", "--format", "github").out
    project("train.yaml", "steps:\n- {_target_: LoadImaged, keys: image}\n- {_target_: AddChanneld, keys: image}")
    out = voxlint("check", "train.yaml", "--format", "github").out
    assert "::error file=train.yaml,line=3," in out and "steps#1" in out


def test_output_takes_its_format_from_the_option_or_the_suffix(voxlint):
    assert "warning[" in voxlint("check", "train.py:blurred", "--output", "report.html").out
    assert "<html" in Path("report.html").read_text(encoding="utf-8")
    voxlint("check", "train.py:blurred", "--format", "json", "--output", "report.out")
    assert json.loads(Path("report.out").read_text(encoding="utf-8"))


def test_the_command_line_overrides_pyproject(voxlint, project, scans, monkeypatch):
    project("pyproject.toml", '[tool.voxlint]\nfail-on = "error"\ndata = "data/list.json"\nformat = "json"')
    monkeypatch.chdir("data")
    assert voxlint("check", "../train.py:ragged").status == 1
    run = voxlint("check", "../train.py:blurred")
    assert run.status == 0 and json.loads(run.out)
    assert voxlint("check", "../train.py:blurred", "--fail-on", "warning").status == 1


@pytest.mark.parametrize(
    "line, cause",
    [("failon = 1", "not a setting"), ('voxels = "no"', "true or false"), ("ignore = [", "pyproject.toml")],
)
def test_bad_settings(voxlint, project, line, cause):
    project("pyproject.toml", f"[tool.voxlint]\n{line}")
    run = voxlint("check", "train.py:good")
    assert run.status == 2 and cause in run.err


def test_explain(voxlint):
    listing = voxlint("explain").out
    for code in codes():
        run = voxlint("explain", f"error[{code}]")
        assert code in listing and run.status == 0 and run.out.startswith(code) and "Good:" in run.out
    assert voxlint("explain", "nonsense").status == 2


@pytest.mark.parametrize("arguments", ["--help", "--version", "check --help", "explain", "explain removed-transform"])
def test_quick_commands_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "voxlint", *arguments.split()]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "voxlint.cli" in imported and not imported & {"torch", "monai"}
    assert "--help" not in arguments or "runs its code" in " ".join(run.stdout.split())


def test_the_demo_finds_the_fault_and_leaves_no_file(voxlint, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run = voxlint("demo")
    faulty, _, repaired = run.out.partition("The repair")
    assert run.status == 0 and "error[skipped-resize]" in faulty and "error[" not in repaired
    assert "--voxels" in run.out and not list(tmp_path.glob("voxlint-demo-*"))


def test_the_demo_tells_the_truth(tmp_path):
    cases = demo.write_cases(tmp_path)
    with pytest.raises(RuntimeError, match="stack expects each tensor to be equal size"):
        list_data_collate(list(Dataset(cases, demo.pipeline(repaired=False))))
    batch = list_data_collate(list(Dataset(cases, demo.pipeline(repaired=True))))
    assert batch["tumor"].shape == (3, 1, 64, 64) and batch["tumor"].unique().tolist() == [0, 1]
