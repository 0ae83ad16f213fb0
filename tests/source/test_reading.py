"""What is built from the syntax tree is what running the file builds."""

import runpy
import sys
from pathlib import Path

import monai.transforms as T
import pytest

from voxlint.data.construction import UnbuiltStep
from voxlint.engine.plan import flatten
from voxlint.source.checking.assumptions import Assumptions
from voxlint.source.checking.builder import SourceBuilder
from voxlint.source.reading.search import read_sources

IMPORT = "import monai.transforms as T\n"
HELPERS = {
    "pack/__init__.py": "from .parts import *",
    "pack/parts.py": IMPORT + "KEYS = ('a', 'b')\ndef flips(n): return [T.Flipd(KEYS, axis) for axis in range(n)]",
    "settings.yaml": "crop: {size: [8, 9]}\nkeys: [a]",
}
PROGRAMS = {
    "imports": """
import monai, numpy as np, torch
from monai import transforms as tf
from monai.transforms import Compose as Chain
from monai.transforms import *
made = Chain([monai.transforms.Flipd("a", 1), tf.Rotated("a", np.pi / 4), CastToTyped("a", torch.float16)])""",
    "lists": """
keys = ["a", "b", "c"]
steps = [T.Flipd(keys[:-1], 0)]
steps.append(T.Flipd(keys, 1))
steps += [T.Zoomd(keys, 2, mode=["area"] * 2 + ["nearest"])]
steps.insert(0, T.Identityd(keys[-1]))
for axis, key in enumerate(reversed(keys)):
    steps.extend([T.Flipd(f"{key}_{axis}", axis)])
del steps[1]
made = T.Compose([*steps, T.Identityd("z")] + steps[:1])
steps.clear()""",
    "argparse": """
import argparse
def parse():
    parser = argparse.ArgumentParser()
    group = parser.add_argument_group("sizes")
    group.add_argument("-r", "--roi-x", default="32", type=int)
    parser.add_argument("--no-flip", dest="flip", action="store_false")
    parser.set_defaults(axis=2)
    return parser.parse_args()
def build(args, mode="nearest", **more):
    steps = [T.Resized("a", (args.roi_x, args.roi_x // 2), mode=mode, **more)]
    return T.Compose(steps + [T.Flipd("a", args.axis)] if args.flip else steps)
if __name__ == "__main__":
    made = build(parse(), anti_aliasing=True)""",
    "classes": """
from dataclasses import dataclass
@dataclass
class Config:
    size: int = 4
    axis: int = 0
class Base:
    KEYS = ["a"]
    def __init__(self, config): self.config = config
    @property
    def size(self): return [self.config.size] * 2
    @staticmethod
    def first(): return T.Identityd("a")
class Module(Base):
    def __init__(self, size):
        super().__init__(Config(size, axis=1))
    def steps(self):
        return T.Compose([self.first(), T.SpatialPadd(self.KEYS, self.size), T.Flipd("a", self.config.axis)])
made = Module(7).steps()""",
    "other modules": """
import pack.parts
from pack import KEYS, flips, parts
made = T.Compose(flips(2) + pack.parts.flips(1) + [T.Identityd(KEYS[0]), T.Identityd(parts.KEYS)])""",
    "sys.path and enums": """
import enum, sys
sys.path.append("pack")
from parts import flips
class Key(str, enum.Enum):
    IMAGE = "image"
made = T.Compose([*flips(1), T.Identityd(Key.IMAGE.value)])""",
    "config file": """
import yaml
with open("settings.yaml") as file:
    config = yaml.safe_load(file)
made = T.Compose([T.SpatialPadd(config["keys"], config["crop"]["size"]), T.Flipd("a", config.get("axis", 1))])""",
    "config file beside the code": """
import json, os, pathlib, yaml
text = (pathlib.Path(__file__).resolve().parent / "settings.yaml").read_text()
with open(os.path.join(os.path.dirname(os.path.abspath(__file__)), "settings.yaml")) as file:
    keys = yaml.safe_load(file)["keys"]
size, axis = yaml.safe_load(text)["crop"]["size"], int(os.environ.get("UNSET_AXIS", "1"))
made = T.Compose([T.SpatialPadd(keys, size), T.Flipd("a", axis), T.Flipd("a", json.loads("[0, 1]"))])""",
    "generators": """
from itertools import chain
def flips(count):
    for axis in range(count):
        yield T.Flipd("a", axis)
def steps():
    yield T.Identityd("b")
    yield from flips(2)
made = T.Compose(list(chain(steps(), sum([[T.Identityd("c")], list(flips(1))], []))))""",
    "own steps": """
from functools import partial
FACTOR = 3
def times(x, factor): return x * factor
class Scale(T.MapTransform):
    def __init__(self, keys, offset=1):
        super().__init__(keys)
        self.amount = times(offset, FACTOR)
    def __call__(self, data): return data
flip = partial(T.Flipd, "a")
made = T.Compose([Scale("a", offset=2), flip(1), T.OneOf([flip(0), T.Compose([flip(2)])], weights=[1, 3])])""",
    "reuse": """
first = T.Compose([T.Flipd("a", 0)]).set_random_state(0)
options = {"train": dict(keys="b", spatial_axis=1), "val": {}}
match "train":
    case "val": extra = None
    case _: extra = T.Flipd(**options["train"])
made = T.Compose(list(first.transforms) + [extra]).flatten()""",
}


def settings(step, depth=2):
    plain = (int, float, str, tuple, list, type(None))
    return type(step).__name__, {
        name: settings(held, depth - 1) if isinstance(held, T.Transform) else repr(held)
        for name, held in vars(step).items()
        if depth and isinstance(held, (*plain, T.Transform))
    }


def read(project, source):
    project("train.py", IMPORT + source)
    return read_sources([Path(".")])


def built(pipeline):
    return flatten(SourceBuilder(Assumptions(second=False)).step(pipeline.recipe))


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_builds_what_python_builds(project, monkeypatch, tmp_path, name):
    for path, text in HELPERS.items():
        project(path, text)
    pipeline = next(each for each in read(project, PROGRAMS[name]).pipelines if each.name == "made")
    monkeypatch.setattr(sys, "argv", ["train.py"])
    monkeypatch.syspath_prepend(tmp_path)
    real = flatten(runpy.run_path("train.py", run_name="__main__")["made"])
    assert list(map(settings, built(pipeline))) == list(map(settings, real))


def test_every_branch_and_uncalled_function_is_reached_with_settings_that_agree(project):
    reading = read(
        project,
        """
def get(args, task="liver", augment=False):
    if args.missing is None:
        raise ValueError
    if task == "liver":
        return T.Compose([T.Flipd("liver", 0)])
    elif task in ("brain", "head"):
        steps = [T.Flipd(task, 1)]
    else:
        return T.Compose([T.Identityd("other")])
    if task == "brain":
        steps.append(T.Identityd("skull"))
    return T.Compose(steps)

class Data:
    def __init__(self, size=5): self.size = size
    def setup(self): self.steps = T.Compose([T.SpatialPadd(f"size{self.size}", self.size)])
""",
    )
    found = {tuple(step.keys[0] for step in built(pipeline)) for pipeline in reading.pipelines}
    assert {("liver",), ("brain", "skull"), ("other",), ("size5",)} <= found and len(reading.sites) == 4


@pytest.mark.parametrize(
    "dataset, size",
    [
        ("CacheDataset(files, steps)", 3),
        ("torch.utils.data.Subset(Dataset(data=files, transform=steps), [0])", 3),
        ("Plain(steps)", 3),
        ("Editing(steps)", None),
        ("PatchDataset(Dataset(files, steps), crop)", None),
    ],
)
def test_a_loader_counts_where_it_gets_the_pipelines_own_output(project, dataset, size):
    source = f"""
import torch
from monai.data import *
class Plain:
    def __init__(self, transform): self.transform = transform
    def __getitem__(self, index): return self.transform(self.cases[index])
class Editing(Plain):
    def __getitem__(self, index):
        item = super().__getitem__(index)
        item["a"] = item["a"][:, :4]
        return item
steps = T.Compose([T.LoadImaged("a")])
loader = DataLoader({dataset}, batch_size=3)"""
    (pipeline,) = read(project, source).pipelines
    assert (pipeline.loader and pipeline.loader.batch_size) == size


@pytest.mark.parametrize(
    "source",
    [
        "BY_NAME = {'flip': lambda axis=2: T.Compose([T.Flipd('a', axis)])}",
        "import click\n@click.command()\n@click.option('--axis', default=2)\n"
        "def main(axis): T.Compose([T.Flipd('a', axis)])\nmain()",
    ],
)
def test_functions_that_a_library_or_a_table_calls_get_their_defaults(project, source):
    (pipeline,) = read(project, source).pipelines
    assert built(pipeline)[0].flipper.spatial_axis == 2


def test_an_unknown_step_stands_among_the_others(project):
    (pipeline,) = read(project, "def f(more): return T.Compose([T.Flipd('a')] + more + [T.Identityd('a')])").pipelines
    assert list(map(type, built(pipeline))) == [T.Flipd, UnbuiltStep, T.Identityd]


def test_other_libraries_compose_is_no_pipeline(project):
    assert not read(project, "from torchvision import transforms\nmade = transforms.Compose([])").sites


@pytest.mark.parametrize(
    "source",
    [
        "while True: pass",
        "def f(): return f() + f()\nf()",
        "x = 10 ** 10 ** 10 + len('a' * 10 ** 12) + sum(range(10 ** 12))",
        "x = [0]\nfor _ in range(100): x = x + x",
        "x = []\nx.append(x)\nT.Compose(x)",
        "for a in range(99):\n for b in range(99):\n  for c in range(99):\n   for d in range(99): x = a + d",
        "x = {[1]: 2}; y = {[k]: 1 for k in 'ab'}; a, *b, c = [1]; del x[3]; z = x[1:2]; q = 1 / 0; w = -'a'",
        "class A(A): pass\nclass B(A):\n def __init__(s): super().__init__(); s.b = B()\nT.Compose([B(), B])",
        "from train import loop\nfrom . import nothing\nfrom ..... import up\nloop(nothing, up)",
    ],
)
def test_wild_code_does_not_keep_it_from_a_pipeline(project, source):
    assert "made" in [each.name for each in read(project, f"{source}\nmade = T.Compose([T.Flipd('a')])").pipelines]
