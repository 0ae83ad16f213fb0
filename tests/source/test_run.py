"""``voxlint run``. Each program takes a process of its own, so each test covers several things."""

import ast
import json
from pathlib import Path

import pytest
import torch

from voxlint.source.running.unseen_calls import is_fed_unchanged

SET_UP = """\
import atexit, sys, torch, monai
import monai.transforms as T
from monai.data import CacheDataset, DataLoader, PersistentDataset
from monai.inferers import sliding_window_inference
keys = ["image", "label"]
cases = [{key: f"data/{key}s/{number}.nii.gz" for key in keys} for number in (0, 1)]
load = T.LoadImaged(keys, ensure_channel_first=True)
train_steps = T.Compose([
    load,
    T.Resized(keys, (8, 8, 8), mode=["trilinear", MODE]),
])
val_steps = T.Compose([load])
train_loader = DataLoader(PersistentDataset(cases[:1], train_steps, "cache"), shuffle=True, num_workers=2)
val_loader = DataLoader(CacheDataset(cases[1:], val_steps, progress=False))
net = monai.networks.nets.UNet(3, CHANNELS, 2, (2, 4), (2,))
loss = monai.losses.DiceLoss(to_onehot_y=True, softmax=SOFTMAX)
optimiser = torch.optim.SGD(net.parameters(), 0.1)
atexit.register(torch.save, {}, "at_exit.bin")
assert val_loader.dataset._cache == [None]
"""
LOOP = """\
try:
    for batch in train_loader:
        loss(net(batch["image"]), batch["label"]).backward()
        optimiser.step()
        open("stepped", "w")
    window = (4, 4, 4)
    for batch in val_loader:
        sliding_window_inference(batch["image"], window, 2, net)
finally:
    open("finally", "w")
"""


def program(tail=LOOP, mode="nearest-exact", channels=1, softmax=True):
    text = SET_UP.replace("MODE", repr(mode)).replace("CHANNELS", str(channels)).replace("SOFTMAX", str(softmax))
    return text + tail


@pytest.fixture(autouse=True)
def nothing_is_written(project, scans, tmp_path):
    project("best.pth", "weights")
    yield
    left = {path.name for path in tmp_path.rglob("*") if path.is_file() and "data" not in path.parts}
    assert {name for name in left if not name.endswith((".py", ".ipynb"))} == {"best.pth"}
    assert (tmp_path / "best.pth").read_text() == "weights"


def test_a_plain_loop_gets_its_arguments_and_is_followed_to_the_loss(voxlint, project):
    project("train.py", program("assert sys.argv[1:] == ['--format', 'own']\n" + LOOP, "trilinear", softmax=False))
    run = voxlint("run", "--ignore", "preprocessing-mismatch", "train.py", "--format", "own")
    assert run.status == 1 and "stopped train.py at train.py:23, before its first backward pass" in run.err
    assert all(text in run.out for text in ("interpolated-label", "train.py:10", "activation", "SlidingWindowInferer"))


def test_what_the_program_does_between_the_parts_is_no_fault(voxlint, project):
    project("study/train.py", program(LOOP.replace('"image"]), ', '"image"]).softmax(1), '), softmax=False))
    run = voxlint("run", "--ignore", "preprocessing-mismatch", "-m", "study.train")
    assert run.status == 0 and "DiceLoss, which gets something else" in run.out, run.out


def test_conversions_on_the_way_are_followed_and_each_loss_is_checked(voxlint, project):
    tail = """\
with torch.no_grad(): net(torch.rand(1, 1, 8, 8, 8))
train_steps.transforms += (T.CastToTyped("image", torch.float64),)
entropy = torch.nn.CrossEntropyLoss()
for batch in train_loader:
    output, label = net(batch["image"].float()), batch["label"]
    (entropy(output, label[:, 0].long()) + loss(output, label)).backward()
"""
    project("train.py", program(tail, softmax=False))
    out = voxlint("run", "--ignore", "preprocessing-mismatch", "train.py").out
    assert "CrossEntropyLoss" in out and "warning[wrong-activation]" in out and "error[" not in out, out


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize("size, deed", [(8, "its first backward pass"), (96, "its network runs")])
def test_the_cpu_stands_in_for_a_gpu(voxlint, project, size, deed):
    tail = "torch.cuda.set_device(0); net.to('cuda:0'); torch.ones(1, device='cuda').to(0)\n"
    tail += "@torch.jit.script\ndef scripted(x): return x + torch.zeros(1)\n"
    text = program(tail + LOOP.replace('"image"]), ', '"image"].cuda()), '), softmax=False)
    project("train.py", text.replace("(8, 8, 8)", str((size,) * 3)))
    run = voxlint("run", "train.py")
    assert "[wrong-activation]" in run.out and f"before {deed}; it needs a GPU at train.py:20" in run.err, run.err


def test_the_steps_are_checked_where_the_data_is_missing(voxlint, project):
    project("train.py", program(mode="trilinear").replace("data/", "absent/"))
    out = voxlint("run", "train.py").out
    assert "error[bad-file]" in out and "warning[interpolated-label]" in out


def test_a_part_that_has_not_run_is_left_out_where_its_input_is_changed(voxlint, project):
    project("train.py", program("1 / 0\n" + LOOP.replace('"image"]), ', '"image"]).softmax(1), '), softmax=False))
    out = voxlint("run", "train.py").out
    assert "UNet" in out and "loss, whose input the program changes" in out and "[wrong-activation]" not in out


@pytest.mark.parametrize(
    "code, unchanged",
    [
        ("out = model(x.float())\nouts = [post(each) for each in decollate_batch(out.cpu())]", True),
        ("x, y = batch['image'].to(device), batch['label'].long()\npost(x)", True),
        ("x, y = batch['image'].to(device), batch['label'].long()\npost(y)", False),
        ("out = torch.sigmoid(model(x))\nout = [self.post(each) for each in decollate_batch(out)]", False),
        ("out = model(x)\npost(out)\nout = out.argmax(1)", True),
        ("device = torch.device('cuda')\npost(model(x).to(device))", True),
        ("post(out[:, 0])", False),
        ("post(y=out > 0)", False),
    ],
)
def test_the_source_tells_whether_a_part_is_fed_unchanged(code, unchanged):
    assert is_fed_unchanged("post", [ast.parse(code)]) == unchanged


def test_a_package_in_a_folder_of_its_own_is_not_the_users_code(voxlint, project, tmp_path_factory, monkeypatch):
    packages = tmp_path_factory.mktemp("packages")
    (packages / "trainer-1.0.dist-info").mkdir()
    (packages / "trainer.py").write_text("def fit(optimiser): optimiser.step()")
    monkeypatch.syspath_prepend(packages)
    project("train.py", program("import trainer; trainer.fit(optimiser)"))
    assert "at train.py:20, before" in voxlint("run", "train.py").err


def test_a_crash_in_the_network_is_a_finding(voxlint, project):
    cells = [program("", channels=2), "%matplotlib inline\n" + LOOP]
    project("train.ipynb", {"cells": [{"cell_type": "code", "source": cell} for cell in cells]})
    run = voxlint("run", "train.ipynb")
    assert (
        run.status == 1
        and "error[" in run.out
        and "failed at train.ipynb:" in run.err
        and "(cell 2, line 4)" in run.err
    )


def test_what_was_built_is_checked_where_the_program_fails_first(voxlint, project):
    project("train.py", program("raise AssertionError('Torch not compiled with CUDA enabled')", channels=2))
    run = voxlint("run", "train.py")
    assert run.status == 1 and "error[" in run.out and "needs a GPU at train.py:20" in run.err


def test_a_failure_is_an_error_at_its_line(voxlint, project):
    project("train.py", program("1 / 0"))
    run = voxlint("run", "--format", "json", "train.py")
    report = json.loads(run.out)
    assert run.status == 1 and (report["ok"], report["status"]) == (False, "FAIL, PARTIAL")
    crash = report["findings"][0]
    assert (crash["code"], crash["location"]) == ("program-raises", "train.py:20") and "ZeroDivision" in crash["raises"]


def test_a_crash_in_native_code_is_an_error_at_its_line(voxlint, project):
    project("train.py", "import ctypes\nctypes.string_at(0)")
    run = voxlint("run", "train.py")
    assert run.status == 1 and "error[program-raises]" in run.out and "at: train.py:2" in run.out


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize("line", ["assert torch.cuda.is_available()", "import os; os.environ['LOCAL_RANK']"])
def test_the_want_of_a_gpu_is_no_fault(voxlint, project, line):
    project("train.py", program(line))
    run = voxlint("run", "--ignore", "preprocessing-mismatch", "train.py")
    assert run.status == 0 and run.out.startswith("PARTIAL"), run.out


def test_parts_that_the_program_has_are_never_called_not_given(voxlint, project):
    project("train.py", program(LOOP.replace('net(batch["image"])', 'net(batch["image"] * 2 - 1)')))
    text = " ".join(voxlint("run", "--ignore", "preprocessing-mismatch", "train.py").out.split())
    assert text.startswith("PARTIAL") and "could not check: the network, the loss and the metric, which" in text
    assert "not given" not in text


def test_a_trackers_own_arguments_give_way(voxlint, project, tmp_path_factory, monkeypatch):
    packages = tmp_path_factory.mktemp("packages")
    (packages / "wandb.py").write_text("def init(project=None, mode=None): return project, mode")
    monkeypatch.syspath_prepend(packages)
    checks = (
        "import os, wandb\nassert wandb.init('ct', 'online') == ('ct', os.environ['WANDB_MODE']) == ('ct', 'disabled')"
    )
    project("train.py", program(checks))
    assert "ended without training" in voxlint("run", "train.py").err


@pytest.mark.parametrize("clean_up", ["open('history.json', 'w')", "import os; os.remove('history.json')"])
def test_the_clean_up_after_a_failure_leaves_earlier_results(voxlint, project, tmp_path, clean_up):
    project("history.json", "[1, 2]")
    project("train.py", program(f"try:\n    next(iter(train_loader))['img']\nfinally:\n    {clean_up}"))
    assert "train.py:21: KeyError" in voxlint("run", "--ignore", "preprocessing-mismatch", "train.py").err
    assert (tmp_path / "history.json").read_text() == "[1, 2]"
    (tmp_path / "history.json").unlink()


def test_a_removed_class_is_a_finding(voxlint, project):
    project("train.py", "\nfrom monai.transforms import AddChanneld")
    assert "::error file=train.py,line=2," in voxlint("run", "--format", "github", "train.py").out


@pytest.mark.parametrize(
    "tail, deed",
    [
        ("with torch.no_grad(): net(torch.arange(512.0).reshape(1, 1, 8, 8, 8))", "first prediction"),
        ("optimiser.step()", "optimiser step"),
        ("with torch.no_grad(): T.SaveImage('out')(net(next(iter(val_loader))['image'])[0])", "first prediction"),
    ],
)
def test_it_stops_before_it_trains_or_predicts(voxlint, project, tail, deed):
    project("train.py", program(tail))
    assert deed in voxlint("run", "train.py").err


def test_a_spawned_process_is_stopped_too(voxlint, project):
    body = "".join(f"    {line}\n" for line in program(mode="trilinear").splitlines())
    project(
        "train.py",
        f"def work(rank):\n{body}if __name__ == '__main__':\n    import torch\n    torch.multiprocessing.spawn(work)",
    )
    assert "interpolated-label" in voxlint("run", "train.py").out


def test_a_named_function_that_trains_is_stopped(voxlint, project):
    project("train.py", "def main():\n" + "".join(f"    {line}\n" for line in program(mode="area").splitlines()))
    run = voxlint("check", "train.py:main")
    assert "interpolated-label" in run.out and "before its first backward pass" in run.err


def test_monais_trainer(voxlint, project):
    project(
        "train.py",
        program("monai.engines.SupervisedTrainer('cpu', 1, train_loader, net, optimiser, loss).run()", softmax=False),
    )
    assert "activation" in voxlint("run", "train.py").out


def test_ignites_trainer(voxlint, project):
    tail = """\
from ignite.engine import Events, create_supervised_trainer
from ignite.handlers import ModelCheckpoint
trainer = create_supervised_trainer(net, optimiser, loss, prepare_batch=lambda b, **_: (b["image"], b["label"]))
trainer.add_event_handler(Events.EXCEPTION_RAISED | Events.COMPLETED, ModelCheckpoint("runs"), {"net": net})
trainer.run(train_loader)
"""
    project("train.py", program(tail, softmax=False))
    assert "[wrong-activation]" in voxlint("run", "train.py").out


def test_lightning(voxlint, project):
    module = """\
import pytorch_lightning as pl
class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.loss = net, loss
    def forward(self, x): return self.net(x)
    def training_step(self, batch): return self.loss(self(batch["image"]), batch["label"])
    def validation_step(self, batch): return sliding_window_inference(batch["image"], 4, 2, self)
    def configure_optimizers(self): return optimiser
pl.Trainer(accelerator="gpu", devices=2, strategy="ddp", logger=False).fit(Module(), train_loader, val_loader)
"""
    project("train.py", program(module, softmax=False))
    assert "activation" in voxlint("run", "train.py").out


@pytest.mark.parametrize(
    "arguments, cause", [("", "say what to run"), ("absent.py", "does not exist"), ("python x.py", "leave out")]
)
def test_what_cannot_be_run(voxlint, arguments, cause):
    run = voxlint("run", *arguments.split())
    assert run.status == 2 and cause in run.err and not Path("cache").exists()


def test_data_in_a_temporary_folder_outlives_a_failure_but_not_the_check(voxlint, project, tmp_path):
    start = f"import os, shutil, tempfile\nwith tempfile.TemporaryDirectory(dir={str(tmp_path)!r}) as t:\n"
    start += "    shutil.copytree('data', t + '/data'); os.chdir(t)\n"
    project("train.py", start + "".join(f"    {line}\n" for line in program("1 / 0").splitlines()))
    run = voxlint("run", "--ignore", "preprocessing-mismatch", "train.py")
    assert "train.py:23: ZeroDivisionError" in run.err and "bad-file" not in run.out
    assert not list(tmp_path.glob("tmp*"))
