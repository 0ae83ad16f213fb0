import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from monai.data import Dataset, list_data_collate

from voxlint.checks.catalog import codes
from voxlint.cli import demo
from voxlint.source.options import CheckOptions
from voxlint.source.running.named import NamedTargets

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
    "options, failing, passing",
    [
        ("", "blurred both[1] dataset in_pairs", "good both[0] one_by_one"),
        ("--data data/list.json --voxels", "ragged make in_pairs", "good one_by_one"),
        ("--data data/list.json --batch-size 1", "", "ragged in_pairs"),
        ("--batch-size 1", "", "dataset"),
        ("--data data/list.json --ignore batch-size", "", "ragged"),
    ],
)
def test_named_objects(voxlint, scans, options, failing, passing):
    names = dict.fromkeys(name.partition("[")[0] for name in f"{failing} {passing}".split())
    run = voxlint("check", *(f"train.py:{name}" for name in names), *options.split())
    verdicts = dict(pair[::-1] for pair in re.findall(r"^(OK|WARN|FAIL)  train.py:(\S+):", run.out, re.MULTILINE))
    assert run.status == bool(failing), run.out + run.err
    assert [name for name in f"{failing} {passing}".split() if verdicts[name] == "OK"] == passing.split()


def test_training_and_validation_targets_are_compared(voxlint, project):
    turned = 'train_steps = T.Compose([load, T.Orientationd(keys, "RAS")])\nval_steps = T.Compose([load])'
    project("train.py", SOURCE + turned)
    out = voxlint("check", "train:val_steps", "train:train_steps").out
    assert "warning[preprocessing-mismatch]" in out and "compared with train:train_steps" in out


@pytest.mark.parametrize(
    "target, cause",
    [
        ("train.py:god", "has no 'god'; it defines 'good', 'blurred'"),
        ("train.py:keys", "not a pipeline"),
        ("train.py:needs", "missing a required argument: 'size'"),
        ("absent.py:good", "absent.py does not exist"),
        ("absent:good", "No module named 'absent'"),
        ("some/bundle", "does not exist"),
        ("old.py:x", "old.py:1: AddChanneld has been removed from MONAI; use EnsureChannelFirstd"),
        ("exits.py:x", "__main__"),
    ],
)
def test_a_name_that_cannot_be_loaded_says_why(project, monkeypatch, target, cause):
    monkeypatch.setattr(sys, "path", list(sys.path))
    project("old.py", "from monai.transforms import AddChanneld")
    project("exits.py", "raise SystemExit(0)")
    with pytest.raises(ValueError, match=re.escape(cause)):
        NamedTargets(CheckOptions()).load(target)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("raises.py:x", r"raises.py:2: KeyError: '\x1b[2J'"),
        ("absent.py", "absent.py does not exist"),
        ("train.py:good --data absent.csv", "absent.csv does not exist"),
        ("train.py:good --ignore batch-sise", "did you mean 'batch-size'"),
        ("train.py:good --batch-size 0", "at least 1"),
        ("train.py:good --timeout 0", "above 0"),
        ("train.py:good --format xml", "one of text"),
        ("train.py:good --output no/report.html", "no such folder"),
        ("train.py:good --output report.pdf", "end its name with"),
        ("train.py:good --data data/list.json --output data/list.json", "would overwrite"),
        ("train.py:good --format text --output train.py", "would overwrite"),
        (". --format text --output train.py", "would overwrite"),
    ],
)
def test_what_cannot_be_checked_exits_2_and_says_why(voxlint, project, scans, arguments, cause):
    project("raises.py", "\n{}['\\x1b[2J']")
    run = voxlint("check", *arguments.split())
    assert (run.status, run.out) == (2, "")
    assert cause in run.err and "Traceback" not in run.err


def test_loading_a_name_changes_no_file(voxlint, project, tmp_path):
    writes = """
import logging, os, shutil, sqlite3, sys
os.makedirs("runs/1")
logging.basicConfig(filename="runs/1/train.log")
open("old.log", "w").write("new")
os.remove("kept/a")
shutil.rmtree("kept")
try:
    sqlite3.connect("cache.db" if sys.platform == "linux" else ":memory:").execute("create table t (x)")
except sqlite3.Error:
    pass
if sys.platform == "linux":
    import contextlib, h5py, SimpleITK
    with contextlib.suppress(RuntimeError):
        SimpleITK.WriteImage(SimpleITK.Image(2, 2, 1), "new.nrrd")
    with contextlib.suppress(OSError):
        h5py.File("old.log", "w")
"""
    files = [project("train.py", SOURCE + writes), project("old.log", "old"), project("kept/a")]
    run = voxlint("check", "train.py:good")
    assert run.status == 0 and "a real run would delete kept/" in run.out and files[1].read_text() == "old"
    assert set(tmp_path.rglob("*")) == {*files, tmp_path / "kept"}


def test_redaction_can_be_turned_off(voxlint, scans):
    Path("data/labels/1.nii.gz").write_text("")
    for option, shown in (("--redact", False), ("--no-redact", True)):
        voxlint("check", "train.py", "--data", scans, "--output", "report.md", option)
        assert ("1.nii.gz" in Path("report.md").read_text(encoding="utf-8")) == shown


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
    assert "warning[" in voxlint("check", "train.py", "--output", "report.html").out
    assert "<html" in Path("report.html").read_text(encoding="utf-8")
    voxlint("check", "train.py", "--format", "json", "--output", "report.out")
    assert json.loads(Path("report.out").read_text(encoding="utf-8"))


def test_the_command_line_overrides_pyproject(voxlint, project, scans, monkeypatch):
    project("pyproject.toml", '[tool.voxlint]\nfail-on = "error"\ndata = "data/list.json"\nformat = "json"')
    project("blurred.py", SOURCE.partition("ragged")[0])
    monkeypatch.chdir("data")
    run = voxlint("check", "../blurred.py")
    assert run.status == 0 and json.loads(run.out)
    assert voxlint("check", "../blurred.py", "--fail-on", "warning").status == 1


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


@pytest.mark.parametrize(
    "arguments", ["--help", "--version", "check --help", "run --help", "explain", "explain removed-transform"]
)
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


def test_a_projects_own_monai_folder_is_not_run(project):
    project("monai/__init__.py", "raise SystemExit(7)")
    project("steps.py", "import monai.transforms as T\nsteps = T.Compose([T.LoadImaged('image')])")
    assert subprocess.run([sys.executable, "-m", "voxlint", "check", "steps.py"], capture_output=True).returncode == 0
