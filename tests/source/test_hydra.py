"""Hydra's configs, and lists of steps that meet no ``Compose``."""

import subprocess
from pathlib import Path

import pytest

from voxlint.engine.plan import flatten
from voxlint.source.checking.assumptions import Assumptions
from voxlint.source.checking.builder import SourceBuilder
from voxlint.source.files import source_paths
from voxlint.source.reading.search import read_sources

CONFIGS = {
    "conf/config.yaml": """\
defaults: [{data: ct}, {data/aug@aug: flips}, _self_]
edge: 8
names: {image: ct}
data: {axis: 2}
""",
    "conf/data/aug/flips.yaml": """\
flip:
  _target_: monai.transforms.Flipd
  keys: ${names.image}
  spatial_axis: ${data.axis}
""",
    "conf/data/base.yaml": "size: ['${edge}', 4]\naxis: 0",
    "conf/data/ct.yaml": """\
defaults: [base, _self_]
keys: ['${names.image}', '${names.image}_label']
shared: &shared {keys: '${data.keys}'}
train:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: monai.transforms.SpatialPadd, <<: *shared, spatial_size: '${....size}'}
    - ${aug.flip}
    - _target_: monai.transforms.ShiftIntensityd
      _args_: ['${data.keys[1]}', 1e-3]
""",
}


def described(transform):
    def settings(step):
        parts = (step, *(each for each in vars(step).values() if type(each).__module__.startswith("monai.transforms")))
        names = ("keys", "spatial_size", "spatial_axis", "offset")
        return {name: str(getattr(part, name)) for part in parts for name in names if hasattr(part, name)}

    return [(type(step).__name__, settings(step)) for step in flatten(transform)]


def test_a_config_builds_what_hydra_builds(project):
    hydra = pytest.importorskip("hydra")
    for name, text in CONFIGS.items():
        project(name, text)
    with hydra.initialize_config_dir(str(Path("conf").resolve()), version_base=None):
        real = hydra.utils.instantiate(hydra.compose("config").data.train, _convert_="all")
    (pipeline,) = read_sources([Path()]).pipelines
    assert described(SourceBuilder(Assumptions(False)).step(pipeline.recipe)) == described(real)
    places = [step.place.location for step in pipeline.recipe.kwargs["transforms"]]
    assert places == ["conf/data/ct.yaml:7", "conf/data/aug/flips.yaml:2", "conf/data/ct.yaml:9"]
    assert pipeline.purpose == "training"


LIST = """\
steps:
  - {_target_: monai.transforms.LoadImaged, keys: [image, label], ensure_channel_first: true}
  - _target_: monai.transforms.Resized
    keys: [image, label]
    spatial_size: ${oc.env:SIZE}
"""


@pytest.mark.parametrize("target", [".", "steps.yaml"])
def test_a_finding_in_a_config_has_the_line_of_its_step(voxlint, project, target):
    project("steps.yaml", LIST)
    out = voxlint("check", target, "--format", "github").out
    assert "::warning file=steps.yaml,line=3," in out and "interpolated-label" in out
    project("steps.yaml", LIST.replace("Resized", "Resized  # voxlint: ignore"))
    assert voxlint("check", target).status == 0


@pytest.mark.parametrize(
    "rest",
    [
        "a: ${b}\nb: ${a}",
        "a: &a [*a]",
        "a: ['${a}']",
        "a: [",
        "a: !unknown 1",
        "defaults: [steps, 3, {a: [b]}]",
        "a: x${a}${a}",
    ],
)
def test_an_unsound_config_ends_no_check(project, rest):
    project("conf/steps.yaml", LIST + rest)
    reading = read_sources([Path()])
    assert len(reading.pipelines) + len(reading.faults) == 1


def test_only_lists_that_are_whole_and_meet_no_compose_are_pipelines(project):
    project(
        "task.py",
        """\
import monai.transforms as T
keys = ["image", "label"]
class Task(Framework):
    def train_pre_transforms(self, context):
        steps = [T.LoadImaged(keys), T.EnsureChannelFirstd(keys)]
        steps.append(T.Resized(keys, (8, 8, 8)))
        return steps + [T.Identityd(keys)]
def flips(): return [T.Flipd(keys, 0), T.Flipd(keys, 1)]
def composed(): return T.Compose(flips())
for shown in [T.Flip(0), T.Flip(1)]: pass
""",
    )
    reading = read_sources([Path()])
    found = {each.place.location: len(each.recipe.args[0]) for each in reading.pipelines}
    assert found == {"task.py:7": 4, "task.py:9": 2} and sorted(reading.sites.values()) == sorted(found)


def test_what_git_tracks_is_read_although_it_is_ignored(project):
    for name in ("data/steps.py", "data/deep/more.py", "data/made.py", "local.py", "kept.py"):
        project(name)
    project(".gitignore", "data/\nlocal.py\nkept.py")
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", "-f", "data/steps.py", "data/deep/more.py", "kept.py"], check=True)
    assert [path.name for path in source_paths([Path()])] == ["more.py", "steps.py", "kept.py"]


PROGRAM = """\
import hydra, monai, monai.transforms as T
@hydra.main(config_path="conf", config_name="config")
def main(cfg):
    steps = T.Compose([hydra.utils.instantiate(cfg.load), T.ResizeWithPadOrCropd(cfg["keys"], cfg.size)])
    net, loss = hydra.utils.instantiate(cfg.net, out_channels=1), hydra.utils.instantiate(cfg.loss)
    for batch in monai.data.DataLoader(monai.data.Dataset(files, steps)):
        loss(net(batch["image"]), batch["label"]).backward()
main()
"""
SETTINGS = """\
defaults: [{loss: dice}]
keys: [image, label]
size: [18, 16, 16]
load: {_target_: monai.transforms.LoadImaged, keys: '${keys}', ensure_channel_first: true}
net: {_target_: monai.networks.nets.UNet, spatial_dims: 3, in_channels: 1, channels: [4, 8, 16], strides: [2, 2]}
"""


def test_a_program_gets_its_config_and_findings_point_into_it(voxlint, project):
    project("train.py", PROGRAM)
    project("conf/config.yaml", SETTINGS)
    project("conf/loss/dice.yaml", "_target_: monai.losses.DiceLoss")
    out = voxlint("check", "--format", "github").out
    assert "::error file=conf/config.yaml,line=5," in out and "::warning file=conf/loss/dice.yaml,line=1," in out
