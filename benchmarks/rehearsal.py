"""``voxlint run`` on a CT program of 600 epochs, beside one real step and one real validation case.

    python benchmarks/rehearsal.py

Each is a whole process. The import of MONAI is taken from both.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from ct import write_pair
from source_code import python

CASES, DISTINCT = 40, 4
PROGRAM = """\
import json, os, sys, monai, torch
from ct import pipeline
from monai.data import DataLoader, Dataset, decollate_batch
from monai.transforms import AsDiscrete, Compose
cases, is_timed = json.load(open("cases.json")), "--one-step" in sys.argv
train = DataLoader(Dataset(cases[:32], pipeline()), batch_size=2, shuffle=True)
validation = DataLoader(Dataset(cases[32:], Compose(pipeline().transforms[:6])))
network = monai.networks.nets.{network}
loss, metric = monai.losses.DiceLoss(to_onehot_y=True, softmax=True), monai.metrics.DiceMetric(include_background=False)
optimiser = torch.optim.Adam(network.parameters())
post_pred, post_label = AsDiscrete(argmax=True, to_onehot=2), AsDiscrete(to_onehot=2)
for epoch in range(600):
    network.train()
    for batch in train:
        optimiser.zero_grad()
        loss(network(batch["image"]), batch["label"]).backward()
        optimiser.step()
        if is_timed:
            break
    if epoch % 2 == 1 or is_timed:
        network.eval()
        with torch.no_grad():
            for batch in validation:
                output = monai.inferers.sliding_window_inference(batch["image"], (96, 96, 96), 4, network)
                metric([*map(post_pred, decollate_batch(output))], [*map(post_label, decollate_batch(batch["label"]))])
                if is_timed:
                    os._exit(0)
        print(f"val dice {{metric.aggregate().item():.4f}}")
        metric.reset()
        torch.save(network.state_dict(), "last.pt")
"""
NETWORKS = ("UNet(3, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2)", "SegResNet(3, 16, 1, 2)")


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        written = [write_pair(folder, number, (512, 512, 90), rng) for number in range(DISTINCT)]
        cases = [{key: f"{folder}/case{number}_{key}.nii.gz" for key in written[0]} for number in range(CASES)]
        for number, case in enumerate(cases):
            for key, path in case.items():
                shutil.copy(written[number % DISTINCT][key], path)
        Path(folder, "cases.json").write_text(json.dumps(cases))
        imported = min(python("-c", "import monai")[0] for _ in range(2))
        print(f"import monai {imported:.1f} s")
        for network in NETWORKS:
            Path(folder, "train.py").write_text(PROGRAM.format(network=network))
            seconds, output = python("-m", "voxlint", "run", "train.py", folder=folder)
            assert '"val dice 1.0000"' in " ".join(output.split()), output
            rehearsed, real = seconds - imported, python("train.py", "--one-step", folder=folder)[0] - imported
            name = network.partition("(")[0]
            print(f"{name:10} real {real:5.1f} s  rehearsal {rehearsed:5.1f} s  {real / rehearsed:4.1f}x sooner")


if __name__ == "__main__":
    main()
