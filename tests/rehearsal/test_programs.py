"""Whole programs. Each takes a process of its own, so most hold several loops or faults."""

import json
import socket
import threading

import pytest
import torch
from rehearsal.small_programs import marked

from voxlint import check_program


def test_correct_loops_of_many_kinds_are_quiet(rehearsed):
    report = rehearsed("""
import copy
train, validation = loader(range(4), batch_size=2, shuffle=True), loader([4, 5])
net.load_state_dict({key: held for key, held in unet(norm="batch").state_dict().items() if ".0." in key}, strict=False)
average, steps = copy.deepcopy(net).requires_grad_(False).eval(), 0
optimiser = torch.optim.Adam(list(net.parameters())[2:])
for epoch in range(600):
    net.train()
    for batch in train:
        output, label = net(batch["image"]), batch["label"]
        with torch.no_grad():
            average(batch["image"])
        hot = torch.zeros(output.shape).scatter_(1, label.long(), 1)
        own = -(hot * output.log_softmax(1)).view(2, 2, -1).mean()
        ((own + loss(output, label)) / 2).backward()
        if (steps := steps + 1) % 2 == 0:
            torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
            optimiser.step()
            optimiser.zero_grad(set_to_none=False)
    if epoch % 100 == 99:
        net.eval()
        scores, losses = [], []
        with torch.no_grad():
            for batch in validation:
                image = batch["image"]
                mirrored = sliding_window_inference(image.flip(2), 8, 3, net).flip(2)
                scores.append(dice(net(image) + 3 * mirrored, batch["label"]))
                losses.append(float(loss(mirrored, batch["label"])))
        print(f"val dice {np.mean(scores):.3f}, criterion: dice {np.mean(losses):.3f}")
    torch.save(net.state_dict(), "last.pt")
assert epoch == 599
net.load_state_dict(torch.load("last.pt"))
""")
    assert report.ok and report.complete, report
    assert dict(report.parts)["score"] == 'with a perfect network, this program prints "val dice 1.000"'


def test_faults_of_the_loop(rehearsed):
    report = rehearsed("""
train = loader(range(3))
for batch in train:
    loss(net(batch["image"]), batch["label"]).backward()
    optimiser.step()  # never cleared
first = unet(); cleared = torch.optim.SGD(first.parameters(), 1)
for batch in train:
    loss(first(batch["image"]), batch["label"]).backward()
    cleared.zero_grad()
    cleared.step()  # cleared too soon
second = monai.networks.nets.UNet(3, 1, 2, (2, 4), (2,), dropout=0.2); own = torch.optim.SGD(second.parameters(), 1)
second.model[-1] = torch.nn.ConvTranspose3d(6, 2, 2, 2)
for batch in train:
    second.zero_grad()
    (1 - loss(second(batch["image"]), batch["label"])).backward()  # a score
    own.step()  # an old head
with torch.no_grad():
    scores = [dice(second(b["image"]), b["label"]) for b in loader([4])]  # dropout
print("dice", scores[0])
unet().load_state_dict({"module." + key: held for key, held in first.state_dict().items()}, strict=False)  # prefix
""")
    assert marked(report) == [
        ("a score", "misleading-loss"),
        ("an old head", "untrained-weights"),
        ("cleared too soon", "no-gradient"),
        ("dropout", "wrong-mode"),
        ("never cleared", "stale-gradient"),
        ("prefix", "unloaded-checkpoint"),
    ]


def test_a_later_fold_with_the_old_optimiser_and_a_flip_of_the_image_alone(rehearsed):
    report = rehearsed("""
train = loader(range(4))
for fold in range(2):
    net = unet() if fold else net
    for step, batch in enumerate(train):
        optimiser.zero_grad()
        loss(net(batch["image"].flip(2) if step == 3 else batch["image"]), batch["label"]).backward()  # flipped
        optimiser.step()  # the first fold's
net = unet(); optimiser = torch.optim.SGD(net.parameters(), 1)
for batch in train:
    optimiser.zero_grad()
    loss(net(batch["image"].flip(2)), batch["label"].flip(2)).backward()
    optimiser.step()
ages = DataLoader([(torch.rand(1, 4, 4), age) for age in (31, 45, 62, 78)], batch_size=2)
net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 1))
for epoch in range(3):
    with torch.no_grad():
        print("mae", float(sum((net(image)[:, 0] - age).abs().mean() for image, age in ages)))
""")
    assert marked(report) == [("flipped", "misaligned"), ("the first fold's", "untrained-weights")]


def test_weights_that_stay_random_are_a_note(rehearsed):
    report = rehearsed("fit(net, torch.optim.SGD(list(optimiser.param_groups.pop()['params'])[-2:], 1), loader([0]))")
    assert [(finding.code, finding.severity) for finding in report.findings] == [("untrained-weights", "note")]


def test_a_doubled_softmax_and_a_missing_step(rehearsed):
    report = rehearsed("""
train, criterion = loader(range(2)), monai.losses.DiceCELoss(to_onehot_y=True, softmax=True)
for epoch in range(10_000):
    for batch in train:
        optimiser.zero_grad()
        criterion(net(batch["image"]).softmax(1), batch["label"]).backward()  # both
""")
    assert marked(report) == [("both", "no-gradient"), ("both", "wrong-activation")]


def test_faults_of_scores_in_a_long_program_on_large_scans(rehearsed):
    report = rehearsed(
        """
train, validation, seen = loader([0, 1]), loader([2, 3, 4]), []
metric = monai.metrics.DiceMetric(include_background=False)
hot = T.AsDiscrete(to_onehot=2)
for epoch in range(5000):
    for batch in train:
        optimiser.zero_grad()
        loss(net(batch["image"]), batch["label"]).backward()  # left in evaluation
        optimiser.step()
    net.eval()
    torch.set_grad_enabled(False)
    scores = [dice(net(b["image"]), b["label"]) for b in validation]
    print(f"dice {np.mean(scores) / 2:.3f}")  # halved
    seen += [dice(net(b["image"]), b["label"]) for b in validation]
    if np.mean(seen) == 1:
        print(f"dice {np.mean(seen):.3f}, saved")
    else:
        print(f"dice {np.mean(seen):.3f}")  # never reset
    scores = [dice(net(b["image"]), b["label"]) for b in validation]
    print(f"dice {scores[-1]:.3f}")  # the last
    scores = [dice(net(b["image"]), b["label"]) for b in validation]
    print(f"dice {np.mean(np.cumsum(scores) / np.arange(1, len(scores) + 1)):.3f}")  # running means
    scores = [float(1 - loss(net(b["image"]), b["label"])) for b in validation]
    print(f"dice {np.mean(scores):.3f}")  # probabilities
    scores = [float(((net(b["image"])[:, 1:] > 0) == b["label"]).float().mean()) for b in validation]
    print(f"accuracy {np.mean(scores):.3f}")  # a threshold after a softmax
    torch.set_grad_enabled(True)
""",
        side=44,
    )
    faults = ["a threshold after a softmax", "halved", "never reset", "probabilities", "running means", "the last"]
    assert marked(report) == sorted([("left in evaluation", "wrong-mode"), *((f, "wrong-score") for f in faults)])
    assert dict(report.parts)["loop"].endswith("later epochs were skipped") and report.complete


def test_what_the_cuts_bring_about_is_not_blamed(rehearsed):
    report = rehearsed(
        """
train, validation, means = loader(range(2)), loader(range(2, 22)), []
for epoch in range(150):
    fit(net, optimiser, train)
    means.append(0)
    if epoch < 6:
        net.eval()
        with torch.no_grad():
            print("dice", sum(dice(net(b["image"]), b["label"]) for b in validation) / len(validation))
np.arange(150) + means
""",
        cases=22,
    )
    assert not [finding for finding in report.findings if finding.code in ("program-raises", "wrong-score")], report


def test_what_a_miniature_or_a_missing_gradient_brings_about_is_not_blamed(rehearsed):
    report = rehearsed(
        """
train, outside = loader(range(2)), torch.ones(1, 1, 44, 48, 44)
def epoch():
    for batch in train:
        optimiser.zero_grad()
        loss(net(batch["image"] * outside), batch["label"]).backward()
        next(net.parameters()).grad.norm()
        optimiser.step()
for _ in range(100):
    epoch()
""",
        side=44,
    )
    assert report.ok and report.complete, str(report)


def test_nothing_leaves_over_the_network_after_the_first_answer(rehearsed):
    received = []
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with server.accept()[0] as connection:
                received.append(connection.makefile().read())

        threading.Thread(target=serve, daemon=True).start()
        report = rehearsed(f"""
import socket, subprocess, sys
early = socket.create_connection({server.getsockname()})
early.sendall(b"set-up")
fit(net, optimiser, loader([0]))
child = [sys.executable, "-c", "import socket; socket.create_connection({server.getsockname()})"]
for send in (lambda: early.sendall(b"made up"), lambda: subprocess.check_call(child)):
    try: send()
    except (OSError, subprocess.CalledProcessError): pass
socket.create_connection({server.getsockname()})
""")
        server.settimeout(0)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert received == ["set-up"] and report.ok and "cuts off" in report.gaps[0]


def test_the_timeout_gives_a_partial_report_on_what_was_seen(rehearsed):
    report = rehearsed("loss.softmax = False\nfit(net, optimiser, loader([0]))\nwhile True: pass", timeout=8)
    assert [finding.code for finding in report.findings] == ["wrong-activation"]
    assert "train.py:24 on, as it has run for 8 s" in report.gaps[0]


def test_a_function_changes_no_object_and_what_it_returns_is_a_score(tmp_path):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 3))
    cases = [(torch.rand(1, 4, 4), number % 3) for number in range(9)]
    weights = network[1].weight.clone()

    def train(epochs):
        optimiser, loader = torch.optim.SGD(network.parameters(), 1), torch.utils.data.DataLoader(cases, batch_size=3)
        for _ in range(epochs):
            for image, label in loader:
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(network(image), label).backward()
                optimiser.step()
        (tmp_path / "weights.pt").write_text("trained")
        with torch.no_grad():
            hits = sum(int((network(image).argmax(1) == label).sum()) for image, label in loader)
        return {"accuracy": hits / 27}

    report = check_program(train, 10**6)
    assert [finding.code for finding in report.findings] == ["wrong-score"] and "accuracy 0.3333" in str(report), str(
        report
    )
    assert torch.equal(network[1].weight, weights) and not (tmp_path / "weights.pt").exists()
    shared = json.loads(report.save(tmp_path / "report.json").read_text())
    assert shared["findings"][0]["message"] == "with a perfect network, this program prints 0.3333"


@pytest.mark.parametrize("target, error", [("absent.py", FileNotFoundError), (3, TypeError)])
def test_what_is_no_program(target, error):
    with pytest.raises(error, match=r"does not exist|a function, or the path"):
        check_program(target)
