"""``voxlint check`` on folders, files and notebooks."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from voxlint.source.check import MANY_FILES

HEAD = """\
import monai.transforms as T
from monai.data import DataLoader, Dataset
keys = ["image", "label"]
load = T.LoadImaged(keys, ensure_channel_first=True)
"""
GOOD = HEAD + 'steps = T.Compose([load, T.Resized(keys, (8, 8, 8), mode=["trilinear", "nearest-exact"])])\n'
BLURRED = HEAD + 'steps = T.Compose([\n    load,\n    T.Resized(keys, (8, 8, 8), mode="trilinear"),\n])\n'


def notebook(*cells):
    made = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return {"cells": [{"cell_type": "markdown", "source": ["# Title"]}, *made], "metadata": {}, "nbformat": 4}


def test_findings_have_their_line_and_the_rest_is_counted(voxlint, project):
    project("a/good.py", GOOD)
    project("b/blurred.py", BLURRED + "open('ran', 'w')\nraise SystemExit")
    project("other.py", "x = 1")
    run = voxlint("check", ".")
    assert run.status == 1 and run.out.startswith("b/blurred.py:7\nwarning[interpolated-label]")
    assert "good.py" not in run.out and "Checked 2 pipelines in 3 files: 1 warning" in run.out
    assert not Path("ran").exists() and "good.py" in voxlint("check", ".", "--verbose").out
    assert "::warning file=b/blurred.py,line=7," in voxlint("check", "--format", "github").out
    assert "good.py" in json.dumps(json.loads(voxlint("check", "--format", "json").out))


@pytest.mark.parametrize("suffix", ["html", "md", "txt", "csv", "json"])
@pytest.mark.parametrize("source", [GOOD, "x = 1"], ids=["clean", "empty"])
def test_a_report_is_written_where_nothing_is_wrong(voxlint, project, suffix, source):
    project("train.py", source)
    assert voxlint("check", "-o", f"report.{suffix}").status == 0 and Path(f"report.{suffix}").read_text("utf-8")


def test_a_notebook_gives_the_cell_and_survives_magics(voxlint, project):
    cells = (
        "!pip install x \\\n  y\n%matplotlib inline\nfiles = !ls",
        "%%bash\nls |",
        "not python",
        "%%time\n" + BLURRED + "use(steps)",
    )
    text = project("train.ipynb", notebook(*cells, "def (")).read_text()
    out = voxlint("check", "train.ipynb").out
    line = next(number for number, each in enumerate(text.splitlines(), 1) if "Resized" in each)
    assert out.startswith(f"train.ipynb:{line} (cell 5, line 8)\n") and "(cell 6, line 1)\nerror[syntax-error]" in out


def test_a_long_location_is_given_once(voxlint, project):
    project(f"{'long_' * 14}name.ipynb", notebook(BLURRED))
    assert voxlint("check").out.count("line 7)") == 1


def test_a_file_that_does_not_parse_is_named(voxlint, project):
    project("old.py", "\nprint 'Compose'")
    project("broken.ipynb", "{")
    project("binary.py", b"\xff\x00")
    assert voxlint("check", "old.py").status == 2
    project("train.py", BLURRED)
    run = voxlint("check", ".")
    assert run.status == 1 and all(name in run.out for name in ("old.py:2 does not", "broken.ipynb", "binary.py"))


def test_a_removed_class_is_replaced_and_the_check_goes_on(voxlint, project):
    project("train.py", BLURRED.replace("    load,", "    T.LoadImaged(keys), T.AddChanneld(keys),"))
    out = voxlint("check", ".").out
    assert "train.py:6\nerror[removed-transform]" in out and "use EnsureChannelFirstd" in out
    assert "interpolated-label" in out


@pytest.mark.parametrize(
    "step, found",
    [
        ("T.Spacingd(keys, args.spacing, mode='bilinear')", "interpolated-label"),
        ("T.Resized(keys, (args.x, args.y, args.z), mode='area')", "interpolated-label"),
        ("T.Spacingd(keys, args.spacing, mode=args.mode)", None),
        ("T.SpatialPadd(keys, args.size), T.RandCropByPosNegLabeld(keys, 'label', args.patch)", None),
        ("T.Resized('image', args.a), T.Resized('label', args.b, mode='nearest-exact')", None),
        ("T.Flipd(keys, spatial_axes=args.axis)", "broken-config"),
        ("T.Lambdad('image', args.function), T.Zoomd('label', 2)", "interpolated-label"),
    ],
)
def test_a_finding_never_hangs_on_an_unknown_argument(voxlint, project, step, found):
    project("train.py", f"{HEAD}def make(args):\n    return T.Compose([load, {step}])")
    run = voxlint("check", ".")
    assert (f"[{found}]" in run.out if found else run.status == 0) and "Checked 1 pipeline" in run.out, run.out


@pytest.mark.parametrize(
    "steps, found",
    [
        ("load, unknown, blur", True),
        ("OwnLoader(keys), T.EnsureChannelFirstd(keys), blur", True),
        ("OwnLoader(keys), blur, T.Lambdad('image', unknown)", True),
        ("OwnLoader(keys), blur, unknown", True),
        ("OwnLoader(keys), blur, T.AsDiscreted('label', threshold=0.5)", False),
    ],
)
def test_a_blurred_label_is_found_past_a_step_that_is_not_analysed(voxlint, project, steps, found):
    loader = "class OwnLoader(T.MapTransform):\n    def __call__(self, data): return data['archive']\n"
    project("train.py", f"{HEAD}{loader}blur = T.Spacingd(keys, (2, 2, 2))\nT.Compose([{steps}])")
    out = voxlint("check").out
    assert out.count("warning[interpolated-label]") == found and "Checked 1 pipeline" in out, out


@pytest.mark.parametrize(
    "choice",
    [
        "step = T.AddChanneld(keys) if hasattr(T, 'AddChanneld') else T.EnsureChannelFirstd(keys)",
        "import monai\nstep = T.EnsureChannelFirstd(keys)\nif monai.__version__ < '1': step = T.AddChanneld(keys)",
        "try: from monai.transforms import AddChanneld as Add\nexcept ImportError: Add = T.EnsureChannelFirstd\n"
        "step = Add(keys)",
    ],
)
def test_a_removed_class_that_serves_only_an_older_monai_is_no_fault(voxlint, project, choice):
    project("train.py", f"{HEAD}{choice}\nT.Compose([T.LoadImaged(keys), step, T.Spacingd(keys, (2, 2, 2))])")
    out = voxlint("check").out
    assert "[interpolated-label]" in out and "[removed-transform]" not in out


def test_the_projects_own_steps_are_checked_and_cannot_write(voxlint, project):
    project("own.py", "import not_installed\nopen('ran', 'w')\ndef halve(x): return x[:, ::2]\n")
    keeper = "class Keep:\n    def __init__(self): open('built', 'w')\n    def __call__(self, data): return data\n"
    steps = "a = T.Compose([load, T.Lambdad('image', halve), T.RandFlipd('label')])\nb = T.Compose([Keep()])"
    project("train.py", f"{HEAD}from own import halve\n{keeper}{steps}")
    run = voxlint("check", "train.py")
    assert "[misaligned]" in run.out and "Checked 1 of 2" in run.out and "train.py:10  Keep: it writes" in run.out
    assert not Path("ran").exists() and not Path("built").exists()


def test_a_spawned_worker_builds_the_same(voxlint, project, monkeypatch):
    monkeypatch.setenv("VOXLINT_WORKER", "portable")
    steps = "T.Compose([load, T.Lambdad('image', halve), T.Zoomd('label', 2), T.Lambdad('image', unknown)])"
    project("train.py", f"{HEAD}def halve(x): return x / 2\n{steps}")
    out = voxlint("check", "--verbose").out
    assert "[interpolated-label]" in out and "(halve" in out and "In 1 of them a step was not analysed" in out


def test_a_definition_that_crashes_costs_only_its_step(voxlint, project):
    project("train.py", BLURRED + "import os\nclass Exit:\n    os._exit(3)\n    __call__ = id\nT.Compose([Exit()])")
    out = voxlint("check", ".").out
    assert "interpolated-label" in out and "Exit: it exits its process" in out


@pytest.mark.parametrize(
    "loader, status",
    [("batch_size=2", 1), ("batch_size=1", 0), ("batch_size=2, collate_fn=monai.data.pad_list_data_collate", 0)],
)
def test_the_loaders_batch_size_and_collate_are_used(voxlint, project, scans, loader, status):
    project("train.py", f"{HEAD}import monai\nsteps = T.Compose([load])\nDataLoader(Dataset(files, steps), {loader})")
    run = voxlint("check", "train.py", "--data", scans)
    assert run.status == status and ("error[batch-size]" in run.out) == bool(status)


def test_the_sections_of_a_data_list_are_held_against_each_other(voxlint, project, scans):
    project("train.py", GOOD)
    cases = json.loads(Path(scans).read_text())["training"]
    for training, overlaps in ((cases, True), (cases[:1], False)):
        project(scans, {"training": training, "validation": cases[1:]})
        assert ("[split-overlap]" in voxlint("check", "--data", scans).out) == overlaps


def test_validation_is_compared_with_training(voxlint, project):
    windows = "".join(
        f"{name}_steps = T.Compose([load, T.ScaleIntensityRanged('image', -100, {top}, 0, 1, True)])\n"
        for name, top in (("train", 200), ("val", 900))
    )
    project("train.py", HEAD + windows)
    assert voxlint("check").out.startswith("train.py:6\nwarning[preprocessing-mismatch]")


@pytest.mark.parametrize(
    "line, comment, status",
    [
        (7, "[interpolated-label]", 0),
        (7, "", 0),
        (5, "[interpolated-label:label]", 0),
        (6, "", 1),
        (7, "[misaligned]", 1),
    ],
)
def test_a_comment_ignores_findings_of_its_line(voxlint, project, line, comment, status):
    lines = BLURRED.split("\n")
    lines[line - 1] += f"  # voxlint: ignore{comment}"
    project("train.py", "\n".join(lines))
    run = voxlint("check")
    assert run.status == status and ("1 ignored" in run.out) != bool(status)


def test_a_misspelt_comment_is_named(voxlint, project):
    project("train.py", BLURRED.replace('"trilinear"),', '"trilinear"),  # voxlint: ignore[interpolated-labels]'))
    assert "train.py:7 has a comment without effect" in voxlint("check").out


def test_what_git_ignores_is_left_out_unless_it_is_named(voxlint, project):
    project(".git/HEAD")
    project(".gitignore", "runs/\n*_old.py\n!keep_old.py\n\\\n")
    project("src/.gitignore", "/scratch.py")
    project("env/pyvenv.cfg")
    for name in ("runs/1/copy.py", "src/train_old.py", "src/scratch.py", "env/lib.py", ".hidden/a.py"):
        project(name, BLURRED)
    project("src/keep_old.py", GOOD)
    assert "Checked 1 pipeline in 1 file" in voxlint("check", ".").out
    assert [voxlint("check", target).status for target in ("src", "runs", "src/scratch.py")] == [0, 1, 1]


def test_targets_come_from_pyproject(voxlint, project, monkeypatch):
    project("pyproject.toml", '[tool.voxlint]\ntargets = ["src"]')
    project("src/train.py", GOOD)
    monkeypatch.chdir(project("drafts/train.py", BLURRED).parent)
    assert (voxlint("check").status, voxlint("check", ".").status) == (0, 1)


def test_a_folder_of_hydra_configs_is_no_bundle(voxlint, project):
    project("configs/train.yaml", "steps: {_target_: monai.transforms.Flipd, keys: '${keys}'}")
    project("models/one/configs/metadata.json", {})
    project("train.py", GOOD)
    run = voxlint("check", ".")
    assert run.status == 0 and "Checked 1 pipeline" in run.out and "left out 1 bundle" in run.err


def test_a_large_project_is_read_beside_the_import_with_the_same_result(voxlint, project):
    own = "def halve(x): return x / 2\nT.Compose([load, T.Lambdad('image', halve), T.Zoomd('label', 2)])"
    for number in range(MANY_FILES):
        project(f"train{number}.py", GOOD if number else HEAD + own)
    run = subprocess.run([sys.executable, "-m", "voxlint", "check"], capture_output=True, text=True)
    assert "[interpolated-label]" in run.stdout and run.stdout == voxlint("check").out


def test_files_without_a_pipeline_need_no_torch(project):
    project("model.py", "import torch\nfrom torchvision.transforms import Compose\nsteps = Compose([])")
    command = [sys.executable, "-X", "importtime", "-m", "voxlint", "check", "."]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.stdout == "No pipeline in 1 file.\n" and not imported & {"torch", "monai"}


def test_a_file_that_imports_monai_must_parse(voxlint, project):
    project("train.py", "import monai\nsteps = [")
    project("old.py", "print 'no pipeline'")
    run = voxlint("check", "--format", "github")
    assert run.status == 1 and run.out.count("::error") == 1 and "::error file=train.py,line=2," in run.out
    assert "old.py:1 does not parse" in run.err


def test_a_link_to_itself_is_passed_over(voxlint, project, tmp_path):
    project("train.py", "import monai.transforms as T, loop\nsteps = T.Compose([T.LoadImaged('image')])")
    for name in ("loop.py", "folder", ".gitignore"):
        (tmp_path / name).symlink_to(name)
    run = voxlint("check")
    assert run.status == 0 and "Checked 1 pipeline in 1 file" in run.out


@pytest.mark.parametrize("form", ["html", "md", "json", "github"])
def test_what_is_saved_of_a_folder_has_the_totals_and_the_gaps(voxlint, project, form):
    start = "import monai.transforms as T, absent\n"
    project("study/a.py", start + "steps = T.Compose([T.LoadImaged('image'), absent.Step('image')])")
    project("study/b.py", start + "steps = T.Compose([absent.Step('image')])")
    shown, saved = voxlint("check").out, voxlint("check", "--format", form).out
    for words in ("PARTIAL", "Checked 1 of 2 pipelines in 2 files", "In 1 of them a step was not analysed", "b.py:2"):
        assert words in shown and words in saved


def test_annotations_start_at_the_workspace(voxlint, project, tmp_path, monkeypatch):
    project("study/train.py", "import monai\nsteps = [")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.chdir(tmp_path / "study")
    assert "::error file=study/train.py,line=2," in voxlint("check", "--format", "github").out


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory")
def test_a_huge_constant_is_not_allocated(voxlint, project):
    step = "T.MaskIntensityd('image', mask_data=np.ones((1, 600, 600, 600)))"
    project(
        "train.py", f"import monai.transforms as T, numpy as np\nsteps = T.Compose([T.LoadImaged('image'), {step}])"
    )
    run = voxlint("check", "--verbose")
    assert run.status == 0 and "MaskIntensityd: " in run.out and "PARTIAL" in run.out, run.out
