"""What is meant, guessed or made up is no fault of the source."""

from pathlib import Path

import pytest

from voxlint.data.bundle import check_bundle
from voxlint.source.check import check_sources
from voxlint.source.options import CheckOptions

HEAD = """\
import numpy as np, torch, monai.transforms as T
from monai.data import ImageReader
keys = ["image", "label"]
load = T.LoadImaged(keys, ensure_channel_first=True)
patches = T.RandCropByPosNegLabeld(keys, "label", (8, 8, 8))
class Stacks(ImageReader):
    def verify_suffix(self, name): return True
    def read(self, data): return np.load(data[0])
    def get_data(self, voxels): return voxels, {"original_channel_dim": "no_channel"}
class Regions(T.MapTransform):
    def __call__(self, data):
        return {**data, "label": torch.stack([data["label"] > 0, data["label"] == 2]).float()}
"""
ORIENTED = """load = T.LoadImaged(keys, {}, ensure_channel_first=True)
train, val = T.Compose([load, T.Orientationd(keys, 'RAS')]), T.Compose([load])"""
STACKED = """steps = T.Compose([T.LoadImaged(keys), T.EnsureChannelFirstd('image'), Regions('label'),
T.RandSpatialCropd({}, (8, 8, 8)), T.Flipd(keys, {})])"""
PAIR = "train = T.Compose([load, patches, T.RandFlipd(keys)])\nval = T.Compose([load, patches, {}])"
CHOSEN = """def steps(split, keys=keys):
    chosen = [T.LoadImaged(keys, ensure_channel_first=True)]
    if split == "train":
        chosen.append(T.Zoomd(keys, 2.0, mode={}))
    return T.Compose(chosen)
steps("test", ["image"])"""
GUIDED = """keys = ["image", "prior_mask", "label"]
steps = T.Compose([T.LoadImaged(keys, ensure_channel_first=True), T.RandGaussianNoised(["image", "{}"]),
T.ConcatItemsd({}, "joined"), T.EnsureTyped(keys)])"""
READY = """from monai.data import DataLoader, Dataset
steps = T.Compose([{}, T.Resized("image", (8, 8, 8)), T.EnsureTyped(keys)])
DataLoader(Dataset(files, steps), batch_size=4)"""
SPACED = """train = T.Compose([load, T.Spacingd(keys, (1, 1, 1), mode={})])
val = T.Compose([load, T.Spacingd(keys, (1, 1, 1), mode=("bilinear", "nearest"))])"""
SOFT = "steps = T.Compose([load, T.Spacingd(keys, (1, 1, 1), mode={}), T.Rand3DElasticd(keys, (3, 5), (25, 35))])"
MADE = """class Extra(T.MapTransform):
    def __init__(self, count): super().__init__(keys)
    def __call__(self, data): return {{**data, "extra": data["image"] * 2}}
steps = T.Compose([{}, T.Orientationd(keys, "LPS"), patches, Extra(np.random.randint(9)),
T.RandFlipd([*keys, "extra"])])"""
SOURCES = {
    SOFT.format((2, 1)): [],
    SOFT.format(("bilinear", "nearest")): ["interpolated-label"],
    MADE.format("load"): [],
    MADE.format("T.LoadImaged([*keys, 'extra'], ensure_channel_first=True)"): ["misaligned"],
    "size = 8\n" + "size = np.abs(size)\n" * 30 + "steps = T.Compose([load, T.SpatialPadd(keys, size)])": [],
    "# %%\n%load_ext autoreload\nsteps = T.Compose([load, T.Resized(keys, (8, 8, 8))])": ["interpolated-label"],
    GUIDED.format("prior_mask", ["image", "prior_mask"]): [],
    GUIDED.format("prior_mask", ["image"]): ["altered-label"],
    GUIDED.format("label", ["image", "prior_mask"]): ["altered-label"],
    READY.format("T.LoadImaged(keys)"): [],
    READY.format("load"): ["skipped-resize"],
    SPACED.format(("bilinear", "nearest", "nearest")): ["broken-config"],
    ORIENTED.format("reader=Stacks()"): [],
    ORIENTED.format("reader='NumpyReader'"): [],
    ORIENTED.format("reader='NibabelReader'"): ["preprocessing-mismatch"],
    STACKED.format("keys", 2): [],
    STACKED.format("'image'", 2): ["misaligned"],
    STACKED.format("keys", 3): ["wrong-rank"],
    "steps = T.Compose([load, T.Flipd(keys, 3)])": [],
    "steps = T.Compose([load, T.Resized(keys, settings.size)])": ["interpolated-label"],
    CHOSEN.format("('area', 'nearest-exact')"): [],
    CHOSEN.format("'area'"): ["interpolated-label"],
    PAIR.format(""): [],
    PAIR.format("T.RandFlipd(keys)"): ["label-leak", "random-evaluation"],
    "steps = T.Compose([load, T.Spacingd(keys, (1, 1, 1), mode=(2, 1))])": [],
    "steps = T.Compose([load, T.Spacingd(keys, (1, 1, 1), mode=(1, 1))])": ["interpolated-label"],
    "steps = T.Compose([load, T.AsDiscreted('label', to_onehot=True)])": ["removed-transform"],
}


def findings_of(project, source):
    project("train.py", HEAD + source)
    return [each for report in check_sources([Path()], CheckOptions()).reports for each in report.findings]


@pytest.mark.parametrize(("source", "codes"), SOURCES.items(), ids=range(len(SOURCES)))
def test_errors_and_warnings(project, source, codes):
    assert sorted(each.code for each in findings_of(project, source) if each.severity != "note") == codes


def test_a_made_up_value_is_never_quoted(project):
    assert not findings_of(project, "steps = T.Compose([load, T.RandAdjustContrastd('image', gamma=settings.gamma)])")
    (note,) = findings_of(project, "steps = T.Compose([load, T.RandZoomd(keys, mode=[a.b] * 3)])")
    assert note.message.endswith("it needs arguments that only a run would give")


def test_a_place_in_a_template_is_no_step():
    steps = [{"_target_": "LoadImaged", "keys": "image"}, "PLACEHOLDER_INTENSITY_NORMALIZATION"]
    (report,) = check_bundle({"preprocessing": {"_target_": "Compose", "transforms": steps}})
    assert report.ok and not report.complete


def test_copies_are_shown_once_and_unused_pipelines_last(voxlint, project):
    blurred = "steps = T.Compose([load, {}T.Resized(keys, (8, 8, 8))])\nuse(steps)"
    project("a.py", HEAD + "spare = T.Compose([load, T.Zoomd(keys, 2.0)])")
    project("b.py", HEAD + blurred.format(""))
    project("c.py", HEAD + blurred.format("T.Identityd(keys), "))
    out = voxlint("check").out
    assert out.count("warning[interpolated-label]") == 2 and "3 warnings" in out
    positions = [out.index(text) for text in ("b.py:", "also at c.py:", "a.py:", "no checked file uses")]
    assert positions == sorted(positions)


def test_a_one_hot_switch_raises_beside_its_old_count_too(project):
    finding, *_ = findings_of(project, "post = T.Compose([T.AsDiscreted('label', to_onehot=True, n_classes=2)])")
    assert finding.severity == "error" and finding.raises.startswith("ValueError")


def test_a_key_that_the_project_takes_out_of_its_config(voxlint, project):
    step = "{_target_: monai.transforms.Flipd, keys: [image], _requires_: [folder]}"
    project("post.yaml", f"_target_: monai.transforms.Compose\ntransforms: [{step}]")
    run = voxlint("check")
    assert run.status == 0 and "Checked 1 pipeline" in run.out
