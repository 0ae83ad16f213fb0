"""``voxlint run`` changes no file and leaves no process, with the kernel's private disk and without."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import psutil
import pytest

import voxlint as package

EARLIER = ("train.log", "metrics.csv", "split.json", "scores.npy", "run2/model.h5", "run2/predictions/0.nii.gz")
EARLIER += ("model.safetensors", "best.pth", "features.h5", "old/notes.txt", "mask.nrrd", "kept.log")
PIPELINE = "import monai.transforms as T\nsteps = T.Compose([T.LoadImaged('image')])\n"
WRITES = """\
import json, logging, os, pathlib, shutil, sqlite3, tempfile
import h5py, numpy as np, SimpleITK, torch
from safetensors.torch import load_file, save_file
logging.basicConfig(filename="train.log", filemode="w")
print("epoch", file=open("kept.log", "a"), flush=True)
open("metrics.csv", "w").close()
pathlib.Path("split.json").write_text("[3]")
np.lib.format.open_memmap("scores.npy", "w+", shape=(4,)).flush()
shutil.rmtree("run2")
os.makedirs("run2/new")
os.rename("old", "older")
os.chmod("older/notes.txt", 0o400)
save_file({"w": torch.ones(1)}, "model.safetensors")
torch.save(torch.ones(2), "best.pth")
with h5py.File("features.h5", "w") as file:
    file["mean"] = 2
SimpleITK.WriteImage(SimpleITK.Image(3, 2, 1), "mask.nrrd")
sqlite3.connect("runs.db").execute("create table runs (name)")
with tempfile.NamedTemporaryFile(delete=False) as file:
    file.write(b"moved")
os.replace(file.name, "run2/new/moved")
assert json.load(open("split.json")) == [3] and np.load("scores.npy").shape == (4,)
assert os.listdir("run2") == ["new"] and open("run2/new/moved").read() == "moved"
assert not os.path.exists("old") and open("older/notes.txt").read() == "earlier"
assert load_file("model.safetensors")["w"] == 1 and torch.load("best.pth").sum() == 2
assert h5py.File("features.h5")["mean"][()] == 2 and SimpleITK.ReadImage("mask.nrrd").GetSize() == (3, 2)
assert sqlite3.connect("runs.db").execute("select * from runs").fetchall() == []
"""
TRAINING = """\
import torch, monai
def train():
    net = torch.nn.Conv2d(1, 1, 1)
    optimiser = torch.optim.SGD(net.parameters(), 0.1)
    for image in monai.data.DataLoader([torch.rand(1, 4, 4)] * 2):
        optimiser.zero_grad()
        net(image).sum().backward()
        optimiser.step()
"""
DISKS = {"overlay": {}, "diverted": {"VOXLINT_DISK": "diverted"}, "unlocked": {"VOXLINT_WORKER": "portable"}}


@cache
def has_overlay():
    trial = "import tempfile as t, pathlib as p, os, sys; from voxlint.runtime.disk import layers, overlay as o\n"
    trial += "with t.TemporaryDirectory() as f:\n l = layers.Layers(p.Path(f)); l.mailbox.mkdir(parents=True)\n"
    trial += " o.enter_namespaces(); pid = os.fork()\n if not pid: o.enter_overlay(l, []); os._exit(0)\n"
    trial += " sys.exit(bool(os.wait()[1]))"
    return sys.platform == "linux" and not subprocess.run([sys.executable, "-c", trial], capture_output=True).returncode


def contents(folder):
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.fixture
def earlier_run(project, tmp_path, tmp_path_factory, monkeypatch):
    """Writes a program beside an earlier run's results, and sees to it that nothing changes or is left."""
    temporary, before = tmp_path_factory.mktemp("temporary"), {}
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", None)

    def write(program, **others):
        for name, text in {**dict.fromkeys(EARLIER, "earlier"), "train.py": program, **others}.items():
            project(name if "." in name else f"{name}.py", text)
        before.update(contents(tmp_path))

    yield write
    assert contents(tmp_path) == before
    assert not [path for path in temporary.iterdir() if "torchinductor" not in path.name]


@pytest.fixture(params=DISKS)
def disk(request, monkeypatch):
    if request.param == "overlay" and not has_overlay():
        pytest.skip("the kernel offers no private disk")
    for name, value in DISKS[request.param].items():
        monkeypatch.setenv(name, value)
    return request.param


def test_a_program_sees_its_own_changes_and_the_report_names_the_losses(voxlint, earlier_run, disk):
    earlier_run(WRITES + PIPELINE)
    run = voxlint("run", "--format", "json", "--no-redact", "train.py")
    (note,) = (each for each in json.loads(run.out)["findings"] if each["code"] == "changes-files")
    assert run.status == 0 and note["message"] == (
        "a real run would delete old/, run2/model.h5 and run2/predictions/, and overwrite best.pth, features.h5, "
        "mask.nrrd, metrics.csv, model.safetensors, scores.npy and 2 more"
    )


def test_a_named_target_is_loaded_on_the_same_disk(voxlint, earlier_run, disk):
    earlier_run(WRITES + PIPELINE)
    run = voxlint("check", "--format", "md", "train.py:steps")
    assert run.status == 0 and "a real run would delete 3 existing paths, and overwrite 8 existing paths" in run.out, (
        run.out
    )


def test_a_crash_is_an_error_at_its_line_and_its_clean_up_costs_nothing(voxlint, earlier_run, disk):
    program = "import sys, torch\nfrom safetensors.torch import save_file\nsys.stdout = sys.stderr = object()\n"
    earlier_run(program + "try:\n    {}['epoch']\nfinally:\n    save_file({'w': torch.ones(1)}, 'model.safetensors')")
    run = voxlint("run", "--format", "github", "--no-redact", "train.py")
    assert run.status == 1 and run.out.startswith("::error file=train.py,line=5,") and "KeyError: 'epoch'" in run.out


def test_other_threads_and_processes_change_nothing(voxlint, earlier_run, disk):
    program = """\
import multiprocessing, threading, time
def overwrite(name):
    while True:
        open(name, "w").write("new")
        time.sleep(0.01)
if __name__ == "__main__":
    threading.Thread(target=overwrite, args=["best.pth"]).start()
    multiprocessing.get_context("spawn").Process(target=overwrite, args=["train.log"]).start()
    while {open(name).read() for name in ("best.pth", "train.log")} != {"new"}:
        time.sleep(0.01)
    from training import train
    train()
"""
    earlier_run(program, training=TRAINING)
    run = voxlint("run", "train.py")
    assert run.status == 0 and "train.py ran to its end" in run.err


def test_a_child_process_runs_on_the_private_disk_or_not_at_all(voxlint, earlier_run, disk):
    program = "import os, subprocess, sys\nos.system('rm -rf run2')\nassert not os.path.exists('run2')\n"
    earlier_run(PIPELINE + program + "subprocess.run([sys.executable, 'other.py'])", other=TRAINING + "train()")
    run = voxlint("run", "train.py")
    if disk == "overlay":
        assert "the process that runs its network has ended" in run.err and "would delete run2/" in run.out
    else:
        assert "at train.py:4, as it starts another program" in run.err and run.out.startswith("PARTIAL")
    assert run.status == 0


def test_a_native_library_that_cannot_be_diverted_is_refused_and_not_blamed(voxlint, earlier_run, disk):
    earlier_run(PIPELINE + "import lmdb\nlmdb.open('old')")
    run = voxlint("run", "train.py")
    assert run.status == 0 and run.out.startswith("OK" if disk == "overlay" else "PARTIAL"), run.out + run.err


@pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes by their environment")
@pytest.mark.parametrize("disk", ["overlay", "diverted"], indirect=True)
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
def test_nothing_is_left_when_the_command_is_ended(earlier_run, disk, ending, tmp_path):
    program = (
        "import os, time\nopen('best.pth', 'w')\nif not os.fork():\n    os.setsid()\n    print('ready', flush=True)\n"
    )
    earlier_run(program + "time.sleep(600)")
    command, mark = [sys.executable, "-m", "voxlint", "run", "train.py"], str(tmp_path)

    def left():
        return [each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("MARK") == mark]

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"MARK": mark}) as process:
        assert any(line == "ready\n" for line in process.stderr) and len(left()) >= 4
        process.send_signal(getattr(signal, ending))
        process.wait()
        for _ in range(600 if ending == "SIGKILL" else 0):
            time.sleep(0.1 * bool(left()))
        assert not left()


AS_NOBODY = """\
import os, sys, pathlib, subprocess
spare, *needed = map(pathlib.Path, sys.argv[1:])
closed = {folder for path in needed for folder in (path, *path.parents) if not folder.stat().st_mode & 1}
subprocess.run(["mount", "-t", "tmpfs", "tmpfs", spare], check=True)
os.chdir(spare)
for number, folder in enumerate(sorted(closed)):  # an overlay opens it to others, for this process alone
    if not any(above in closed for above in folder.parents):
        for inner in (each for each in closed if each.is_relative_to(folder)):
            os.makedirs(f"upper{number}/{inner.relative_to(folder)}", 0o755, exist_ok=True)
        os.mkdir(f"work{number}")
        options = f"lowerdir={folder},upperdir=upper{number},workdir=work{number}"
        subprocess.run(["mount", "-t", "overlay", "overlay", "-o", options, folder], check=True)
os.chdir(needed[0])
os.setgroups([]); os.setgid(65534); os.setuid(65534)
os.execv(sys.executable, [sys.executable, "-B", "-m", "voxlint", "run", "train.py"])
"""


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="the other tests are then run as such a user")
@pytest.mark.parametrize("disk", ["overlay", "diverted"], indirect=True)
def test_a_user_who_is_not_root(disk, tmp_path_factory):
    if not has_overlay():
        pytest.skip("the test needs a mount namespace")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        home = Path(name)
        child = "os.system('rm best.pth'); assert not os.path.exists('best.pth')\n" if disk == "overlay" else ""
        for file, text in {**dict.fromkeys(EARLIER, "earlier"), "train.py": WRITES + child + PIPELINE}.items():
            (home / "study" / file).parent.mkdir(parents=True, exist_ok=True)
            (home / "study" / file).write_text(text)
        (home / "tmp").mkdir()
        (home / "spare").mkdir()
        home.chmod(0o755)
        subprocess.run(["chown", "-R", "65534:65534", home / "study", home / "tmp"], check=True)
        before = contents(home)
        needed = [home / "study", sys.prefix, sys.base_prefix, Path(package.__file__).parent]
        done = subprocess.run(
            ["unshare", "--mount", sys.executable, "-c", AS_NOBODY, home / "spare", *needed],
            env=os.environ | {"TMPDIR": str(home / "tmp"), "HOME": str(home / "study")},
            capture_output=True,
            text=True,
        )
        assert done.stdout.startswith("OK") and "a real run would delete" in done.stdout, done.stdout + done.stderr
        assert {path: held for path, held in contents(home).items() if "torchinductor" not in path.name} == before
