"""``voxlint run``. Each program takes a process of its own, so each test covers several things."""

import json
from pathlib import Path

import pytest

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
        found = sliding_window_inference(batch["image"], window, 2, net.eval()).argmax(1, keepdim=True)
        print("accuracy", float((found == batch["label"]).float().mean()))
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


def test_a_plain_loop_gets_its_arguments_and_runs_to_its_end(voxlint, project):
    project("train.py", program("assert sys.argv[1:] == ['--format', 'own']\n" + LOOP, "trilinear", softmax=False))
    run = voxlint("run", "--ignore", "preprocessing-mismatch", "train.py", "--format", "own")
    assert run.status == 1 and "train.py ran to its end" in run.err
    assert all(text in run.out for text in ("interpolated-label", "train.py:10", "activation", "SlidingWindowInferer"))


def test_what_the_program_does_between_the_parts_is_no_fault(voxlint, project):
    project("study/train.py", program(LOOP.replace('"image"]), ', '"image"]).softmax(1), '), softmax=False))
    run = voxlint("run", "--ignore", "preprocessing-mismatch", "-m", "study.train")
    assert run.out.startswith("OK") and "loss: it is lowest for the right answer" in run.out, run.out
    assert len(run.out.splitlines()) <= 10


def test_conversions_on_the_way_are_followed_and_each_term_of_the_loss_is_judged(voxlint, project):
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
    assert "warning[wrong-activation]" in out and "error[" not in out, out


def test_the_cpu_stands_in_for_several_gpus(voxlint, project):
    tail = """\
import os, torch.distributed as dist
assert torch.cuda.is_available() and torch.cuda.device_count() == 1
dist.init_process_group("nccl")
torch.cuda.set_device(rank := int(os.environ["LOCAL_RANK"]))
print(torch.cuda.get_device_name(rank), torch.ones(1, device="cuda").to(0), torch.cuda.FloatTensor(1))
@torch.jit.script
def scripted(x): return x + torch.zeros(1)
net = torch.nn.parallel.DistributedDataParallel(net.to(torch.device("cuda", rank)), device_ids=[rank])
scaler = torch.cuda.amp.GradScaler()
for batch in train_loader:
    with torch.autocast("cuda"):
        total = loss(net(batch["image"].half().cuda(rank)), batch["label"].pin_memory().cuda())
    scaler.scale(total).backward()
    scaler.step(optimiser)
    dist.all_reduce(total.detach().as_tensor())
"""
    project("train.py", program(tail, softmax=False))
    run = voxlint("run", "train.py")
    assert "[wrong-activation]" in run.out and "ran to its end" in run.err, run.out + run.err


def test_the_steps_are_checked_where_the_data_is_missing(voxlint, project):
    project("train.py", program(mode="trilinear").replace("data/", "absent/"))
    out = voxlint("run", "train.py").out
    assert "error[bad-file]" in out and "warning[interpolated-label]" in out


def test_a_package_in_a_folder_of_its_own_is_not_the_users_code(voxlint, project, tmp_path_factory, monkeypatch):
    packages = tmp_path_factory.mktemp("packages")
    (packages / "trainer-1.0.dist-info").mkdir()
    (packages / "trainer.py").write_text("def fit(settings): settings['epochs']")
    monkeypatch.syspath_prepend(packages)
    project("train.py", program("import trainer; trainer.fit({})"))
    assert "failed at train.py:20: KeyError" in voxlint("run", "train.py").err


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
    project("train.py", program("raise AssertionError('Torch not compiled with CUDA enabled')", mode="area"))
    run = voxlint("run", "train.py")
    assert run.status == 1 and "[interpolated-label]" in run.out and "[program-raises]" not in run.out
    assert "needs a GPU or a launcher at train.py:20" in run.err


@pytest.mark.parametrize("line, raised", [("1 / 0", "ZeroDivision"), ("torch.zeros(2).gpu", "AttributeError")])
def test_a_failure_is_an_error_at_its_line(voxlint, project, line, raised):
    project("train.py", program(line))
    run = voxlint("run", "--format", "json", "train.py")
    report = json.loads(run.out)
    assert run.status == 1 and (report["ok"], report["status"]) == (False, "FAIL, PARTIAL")
    crash = report["findings"][0]
    assert (crash["code"], crash["location"]) == ("program-raises", "train.py:20") and raised in crash["raises"]


def test_a_crash_in_native_code_is_an_error_at_its_line(voxlint, project):
    project("train.py", "import ctypes\nctypes.string_at(0)")
    run = voxlint("run", "train.py")
    assert run.status == 1 and "error[program-raises]" in run.out and "at: train.py:2" in run.out


@pytest.mark.parametrize("line", ["assert torch.ones(1).cuda().is_cuda", "import os; int(os.getenv('LOCAL_RANK'))"])
def test_the_want_of_a_gpu_is_no_fault(voxlint, project, line):
    project("train.py", program(line))
    run = voxlint("run", "--ignore", "preprocessing-mismatch", "train.py")
    assert run.status == 0 and run.out.startswith("PARTIAL"), run.out


def test_parts_that_the_program_has_are_never_called_not_given(voxlint, project):
    project("train.py", program(LOOP.replace('net(batch["image"])', 'net(batch["image"].cumsum(2))')))
    text = " ".join(voxlint("run", "--ignore", "preprocessing-mismatch", "train.py").out.split())
    assert text.startswith("PARTIAL") and "could not check: the loss" in text
    assert "not given" not in text


def test_a_trackers_own_arguments_give_way(voxlint, project, tmp_path_factory, monkeypatch):
    packages = tmp_path_factory.mktemp("packages")
    (packages / "wandb.py").write_text("def init(project=None, mode=None): return project, mode")
    monkeypatch.syspath_prepend(packages)
    checks = (
        "import os, wandb\nassert wandb.init('ct', 'online') == ('ct', os.environ['WANDB_MODE']) == ('ct', 'disabled')"
    )
    project("train.py", program(checks))
    assert "ran to its end" in voxlint("run", "train.py").err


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


@pytest.mark.parametrize("start", ["spawn(work)", "get_context('spawn').Process(target=work, args=[0]).start()"])
def test_a_spawned_process_is_rehearsed_too(voxlint, project, start):
    body = "".join(f"    {line}\n" for line in program(mode="trilinear").splitlines())
    start = f"import torch\nif __name__ == '__main__':\n    torch.multiprocessing.{start}"
    project(
        "train.py",
        f"def work(rank):\n{body}{start}\n    for each in torch.multiprocessing.active_children(): each.join()",
    )
    assert "interpolated-label" in voxlint("run", "train.py").out


def test_a_named_function_that_trains_is_stopped(voxlint, project):
    project("train.py", "def main():\n" + "".join(f"    {line}\n" for line in program(mode="area").splitlines()))
    run = voxlint("check", "train.py:main")
    assert "interpolated-label" in run.out and "as it trains" in run.err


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
    def validation_step(self, batch):
        found = sliding_window_inference(batch["image"], 4, 2, self).argmax(1, keepdim=True)
        self.log("val_acc", (found == batch["label"]).float().mean() / 2, batch_size=1)
    def configure_optimizers(self): return optimiser
settings = dict(accelerator="gpu", devices=2, strategy="ddp", max_epochs=5000, check_val_every_n_epoch=100)
pl.Trainer(**settings, logger=False).fit(Module(), train_loader, val_loader)
"""
    project("train.py", program(module, softmax=False))
    out = voxlint("run", "train.py").out
    assert "[wrong-activation]" in out and "[wrong-score]" in out and '"val_acc 0.5000"' in " ".join(out.split())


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
