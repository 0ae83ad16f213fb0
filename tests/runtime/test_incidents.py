"""Code that hangs, exits, crashes or hoards memory."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import h5py
import monai.transforms as T
import numpy as np
import psutil
import pytest
import torch
from monai.data import NibabelReader
from pipeline_tools import KEYS, alarms, check, load

from voxlint import check_dataset
from voxlint.engine import stage
from voxlint.runtime import kernel
from voxlint.runtime.clock import IdleClock
from voxlint.runtime.pool import isolated

ENDINGS = {
    "hang": (lambda: time.sleep(600), "code-hangs", "warning"),
    "hang in C": (lambda: ctypes.PyDLL(None).sleep(600), "code-hangs", "warning"),
    "crash": (lambda: ctypes.string_at(0), "code-crashes", "error"),
    "exit": (lambda: os._exit(0), "code-crashes", "error"),
    "memory": (lambda: np.ones(1 << 50, np.uint8), "code-crashes", "warning"),
}


def found(report):
    return {(f.code, f.severity, f.step, f.cases) for f in report.findings if f.severity != "note"}


@pytest.fixture
def cases(scans):
    return [{**scans.pair((24, 22, 20 - (number == 3))), "id": number} for number in range(4)]


@pytest.mark.parametrize(("reads_image", "odd"), [(False, 0), (True, 0), (True, 2)])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_step_and_its_case_are_named_and_the_rest_is_checked(cases, ending, reads_image, odd, locked):
    end, code, severity = ENDINGS[ending]

    def step(case):
        if case["id"] == odd:
            end()
        return {**case, "image": case["image"] + 1} if reads_image else case

    report = check([load(), step], cases, timeout=3 if code == "code-hangs" else 45)
    assert (code, severity, 1, (odd,)) in found(report)
    assert {(finding[0], finding[3]) for finding in found(report)} == {(code, (odd,)), ("batch-size", (3,))}


def test_the_portable_worker_is_replaced_too(cases, monkeypatch):
    def step(case):
        return time.sleep(600) if case["id"] == 0 else case

    monkeypatch.setenv("VOXLINT_WORKER", "portable")
    assert found(check([step], cases, timeout=3)) == {
        ("code-hangs", "warning", 0, (0,)),
    }


def test_code_that_hangs_only_on_stand_ins_is_tried_on_real_cases(scans, locked):
    def crop(case):
        while not (case["label"] == 4).any():
            pass
        return {key: case[key][:, :8] for key in KEYS}

    report = check([load(), crop], [scans.pair(classes=(4,))] * 2, timeout=9)
    assert report.ok
    assert report.shape("image") == (1, 8, 22, 20)


def test_code_that_always_hangs_is_given_up(scans, locked):
    report = check([load(), lambda case: time.sleep(600)], [scans.pair() for _ in range(8)], timeout=2)
    assert [(f.code, len(f.cases)) for f in report.findings if f.severity != "note"] == [("code-hangs", 3)]


def test_a_data_set_a_reader_and_a_collate(cases, locked):
    class Items(torch.utils.data.Dataset):
        def __len__(self):
            return 50

        def __getitem__(self, index):
            return os.abort() if index in (7, 30) else torch.zeros(1 + (index == 40))

    class Reader(NibabelReader):
        def read(self, data, **options):
            return os.abort() if data[0] == cases[1]["label"] else super().read(data, **options)

    report = check_dataset(Items())
    assert found(report) == {("code-crashes", "error", None, (7, 30)), ("batch-size", "error", None, (40,))}
    assert report.confirm()
    assert found(check([load(reader=Reader())], cases[:3])) == {("code-crashes", "error", None, (1,))}
    assert alarms(check_dataset([torch.zeros(1)] * 2, collate_fn=lambda items: os.abort())) == [("code-crashes", None)]


def test_an_error_is_confirmed_only_by_its_own_step(scans, locked):
    def on_real_voxels_only(image):
        if image.max() > 200:
            raise NotImplementedError
        return image

    crop = T.RandCropByPosNegLabeld(KEYS, "label", (48, 48, 48))
    assert check([load(), crop], [scans.pair()]).confirm()
    (outcome,) = check([load(), T.Lambdad("image", on_real_voxels_only), crop], [scans.pair()]).confirm()
    assert (outcome.finding.code, outcome.status, outcome.real) == (
        "crop-too-large",
        "not run",
        "NotImplementedError: ",
    )


WORK = {
    "a step that hangs": "check_pipeline([lambda case: time.sleep(600)], None, [{'x': 1}], timeout=1e4)",
    "many cases": "check_pipeline([T.RandFlipd('image')] * 200, None, [{'image': Spec((1, 9, 9))}] * 10**5)",
    "threads": "check_pipeline([lambda case: time.sleep(600 * case['x']) or case], None, [{'x': 0}] * 256 + "
    "[{'x': 1}] * 600, timeout=1e4, executor=ThreadPoolExecutor(2))",
}


@pytest.mark.parametrize("work", WORK)
def test_ctrl_c_ends_a_check_and_its_workers(work, locked):
    script = (
        "import monai.transforms as T, psutil, time\nfrom concurrent.futures import ThreadPoolExecutor\n"
        f"from voxlint import Spec, check_pipeline\ntry:\n    {WORK[work]}\n"
        "except KeyboardInterrupt:\n    print('stopped', len(psutil.Process().children(recursive=True)))"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(
        [sys.executable, "-W", "ignore", "-c", script],
        **pipes,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        caller = psutil.Process(process.pid)
        while process.poll() is None and not any(child.name() == caller.name() for child in caller.children()):
            time.sleep(0.05)
        time.sleep(1)
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=60) == ("stopped 0\n", "")


def test_ctrl_c_during_the_fork_is_not_lost(locked):
    pressing, before = [True], psutil.Process().children()
    os.register_at_fork(after_in_parent=lambda: pressing and pressing.pop() and signal.raise_signal(signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            isolated(lambda: 1)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert set(psutil.Process().children()) <= set(before)


def test_a_crash_that_follows_a_refused_write_is_no_fault_of_the_step(cases, tmp_path, locked):
    def store(case):
        if "last" in cache:
            del cache["last"]
        cache["last"] = np.asarray(case["image"])
        return {**case, "image": torch.as_tensor(cache["last"][()]) + case["id"]}

    with h5py.File(tmp_path / "cache.h5", "a") as cache:
        report = check([load(), store], cases[:3])
    assert report.ok and "it writes a file" in report.findings[0].message, report


def test_a_slow_step_is_studied_with_few_calls(scans, monkeypatch, locked):
    def flip(case):
        calls.append(time.sleep(0.02))
        return {**case, "image": case["image"].flip(1)} if np.random.rand() < 0.5 else case

    calls, cases = [], [scans.pair()]
    monkeypatch.setattr(stage, "SLOW_CALL", 0.01)
    found, count = isolated(lambda: (alarms(check([load(), flip], cases)), len(calls)))
    assert found == [("misaligned", 1)] and count <= 15


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="only Linux says how long a thread has waited")
def test_time_spent_waiting_for_a_core_is_not_counted():
    spin = f"import os\nos.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\nprint(flush=True)\nwhile True: pass"
    busy = [subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) for _ in range(4)]
    try:
        for process in busy:
            process.stdout.readline()
        watched = psutil.Process(busy[0].pid)
        clock, before = IdleClock(watched.pid), watched.cpu_times().user
        time.sleep(2)
        assert clock.seconds() == pytest.approx(watched.cpu_times().user - before, abs=0.4)
    finally:
        for process in busy:
            process.kill()
            process.communicate()


def test_a_fork_that_is_refused_gives_way_to_a_new_interpreter(monkeypatch, locked):
    def refuse():
        raise RuntimeError("os.fork is unsafe")

    monkeypatch.setattr(os, "fork", refuse)
    assert isolated(os.getppid) == os.getpid()


def test_a_lock_can_be_made_where_the_kernel_shows_no_refusals(monkeypatch, locked):
    monkeypatch.setattr(kernel, "_filter", lambda cut_off: None)
    assert isolated(lambda: multiprocessing.Lock().acquire())


@pytest.mark.skipif(
    not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"), reason="an older torch"
)
def test_a_loss_is_checked_after_a_backward_pass_beside_an_accelerator(locked):
    script = """\
import monai, torch, voxlint
torch.utils.backend_registration._setup_privateuseone_for_python_backend()
torch.ones(1, requires_grad=True).sum().backward()
items = [{"image": torch.rand(1, 8, 8), "label": torch.eye(8)[None]}]
loss = monai.losses.DiceLoss(to_onehot_y=True)
report = voxlint.check_training(monai.data.DataLoader(items), torch.nn.Conv2d(1, 2, 1), loss)
print(*(finding.code for finding in report.findings if finding.severity != "note"))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "wrong-activation\n"
