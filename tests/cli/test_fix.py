"""``voxlint check --fix`` and ``--diff``."""

import json
import random
import runpy
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pytest

from voxlint.cli import fixing

HEAD = """\
import monai.transforms as T
keys = ["image", "label"]
load = T.LoadImaged(keys, ensure_channel_first=True)
"""
BLURRED = HEAD + "steps = T.Compose([load, T.Resized(keys, (8, 8, 8))])\n"
MENDED = BLURRED.replace("8))", '8), mode=("area", "nearest-exact"))')


def sides(marked):
    """The text before and after, from one whose lines may start with - or +."""
    lines = marked.splitlines(keepends=True)
    return ["".join(line[line[0] in "-+" :] for line in lines if line[0] != other) for other in "+-"]


def steps(old, new, above=""):
    return f"{HEAD}{above}-steps = T.Compose([load, {old}])\n+steps = T.Compose([load, {new}])\n"


PYTHON = {
    "by position": steps(
        'T.Resized(keys, (8, 8, 8), "all", "trilinear")',
        'T.Resized(keys, (8, 8, 8), "all", ("trilinear", "nearest-exact"))',
    ),
    "a variable": steps(
        "T.Spacingd(keys, 2, mode=MODE)", 'T.Spacingd(keys, 2, mode=(MODE, "nearest"))', 'MODE = "bilinear"\n'
    ),
    "a variable with a list": steps(
        "T.Spacingd(keys, 2, mode=M)", 'T.Spacingd(keys, 2, mode=(M[0], "nearest"))', 'M = ["bilinear"] * 2\n'
    ),
    "an enum": steps(
        "T.Spacingd(keys, 2, mode=[GridSampleMode.NEAREST, GridSampleMode.BILINEAR])",
        "T.Spacingd(keys, 2, mode=[GridSampleMode.BILINEAR, GridSampleMode.NEAREST])",
        "from monai.utils import GridSampleMode\n",
    ),
    "two on a line": steps(
        "T.Zoomd(keys, 2), T.Zoomd(keys, 3)",
        'T.Zoomd(keys, 2, mode=("area", "nearest-exact")), T.Zoomd(keys, 3, mode=("area", "nearest-exact"))',
    ),
    "a key too many": steps('T.RandGaussianNoised(("label", "image"))', 'T.RandGaussianNoised(("image",))'),
    "a key too many in a variable": steps(
        "T.RandGaussianNoised(keys)", 'T.RandGaussianNoised([key for key in keys if key != "label"])'
    ),
    "a key too few": steps('T.RandFlipd("image", 0.5)', 'T.RandFlipd(["image", "label"], 0.5)'),
    "a key too few in a variable": steps("T.RandFlipd(k, 0.5)", 'T.RandFlipd([*k, "label"], 0.5)', 'k = ["image"]\n'),
    "a pad": steps(
        'T.RandCropByPosNegLabeld(keys, "label", ROI)',
        'T.SpatialPadd(keys, spatial_size=ROI), T.RandCropByPosNegLabeld(keys, "label", ROI)',
        "ROI = (14, 14, 8)\n",
    ),
    "a twin": steps(
        "T.SpatialPadd(keys, 20, value=-9)",
        'T.SpatialPadd([key for key in keys if key != "image"], 20), '
        'T.SpatialPadd([key for key in keys if key != "label"], 20, value=-9)',
    ),
    "a loss": HEAD
    + """\
import monai
steps = T.Compose([load, T.ResizeWithPadOrCropd(keys, (16, 16, 16))])
-model, loss = monai.networks.nets.UNet(3, 1, 1, (4, 8), (2,)), monai.losses.DiceLoss()
+model, loss = monai.networks.nets.UNet(3, 1, 1, (4, 8), (2,)), monai.losses.DiceLoss(sigmoid=True)
for batch in monai.data.DataLoader(monai.data.Dataset(files, steps), batch_size=2):
    loss(model(batch["image"]), batch["label"]).backward()
""",
    "names that have moved or gone": """\
import monai
-from monai.transforms import AddChanneld, Compose, decollate_batch as split, LoadImaged  # many
+from monai.transforms import Compose, LoadImaged  # many
+from monai.data import decollate_batch as split
-from monai.transforms import SplitChanneld
steps = Compose([LoadImaged("image")])
-collate = monai.transforms.list_data_collate
+collate = monai.data.list_data_collate
""",
    "old switches": steps(
        'T.AsDiscreted("label", to_onehot=True, n_classes=N)', 'T.AsDiscreted("label", to_onehot=N)', "N = 3\n"
    ),
    "lazy": HEAD
    + """\
steps = T.Compose(
    [load, T.Spacingd(keys, 2, mode=("bilinear", "nearest"))],
-    lazy=True  # für größere Scans
+    lazy=True,  # für größere Scans
+    overrides={"label": {"mode": "nearest"}}
)
""",
    "a missing step": """\
from monai.transforms import (
    Compose,
+    EnsureChannelFirstd,
    LoadImaged,  # reads
    Resized,
)
def make(é='image', label='label'):
    return Compose([
        LoadImaged(keys=[é, label]),  # first
+        EnsureChannelFirstd(keys=[é, label]),
        Resized([é, label], (8, 8, 8), mode=('area', 'nearest-exact'))
    ])
""",
    "a removed class and argument": """\
-from monai.transforms import AddChanneld, Compose, LoadImaged, Orientationd
+from monai.transforms import Compose, EnsureChannelFirstd, LoadImaged, Orientationd
-train = Compose([LoadImaged("image"), AddChanneld(keys="image")])
+train = Compose([LoadImaged("image"), EnsureChannelFirstd(keys="image", channel_dim="no_channel")])
other = Compose([
    LoadImaged("image"),
-    AddChanneld("image"),
+    EnsureChannelFirstd("image", channel_dim="no_channel"),
    Orientationd(
        "image",
-        meta_keys="meta",  # of old
+        # of old
        axcodes="RAS",
    ),
])
""",
    "a removed class from its own module": """\
import monai
-from monai.transforms.utility.dictionary import AddChanneld
+from monai.transforms import EnsureChannelFirstd
steps = [monai.transforms.LoadImaged("image")]
-steps.append(AddChanneld("image"))
+steps.append(EnsureChannelFirstd("image", channel_dim="no_channel"))
pipeline = monai.transforms.Compose(steps)
""",
}
CONFIGS = {
    "bundle/configs/train.json": """\
{
\t"keys": ["image", "label"],
\t"preprocessing": {"_target_": "Compose", "transforms": [
\t\t{
\t\t\t"_target_": "LoadImaged",
\t\t\t"keys": "@keys"
\t\t},
+\t\t{
+\t\t\t"_target_": "EnsureChannelFirstd",
+\t\t\t"keys": "@keys"
+\t\t},
\t\t{
\t\t\t"_target_": "Resized",
\t\t\t"keys": "@keys",
-\t\t\t"spatial_size": [8, 8, 8],
-\t\t\t"mode": "area"
+\t\t\t"spatial_size": [8, 8, 8],
+\t\t\t"mode": ["area", "nearest-exact"]
\t\t},
\t\t{
\t\t\t"_target_": "Orientationd",
\t\t\t"keys": "@keys",
-\t\t\t"axcodes": "RAS",
-\t\t\t"meta_keys": null
+\t\t\t"axcodes": "RAS"
\t\t}
\t]}
}
""",
    "bundle/configs/train.yaml": """\
preprocessing:
  _target_: Compose
  transforms:
  - {_target_: LoadImaged, keys: &keys [image, label]}
-  - _target_: AddChanneld  # old
+  - _target_: EnsureChannelFirstd  # old
    keys: *keys
+    channel_dim: no_channel
  - _target_: RandGaussianNoised
    keys:
    - image
-    - label
  - _target_: Spacingd
    keys: *keys
    pixdim: 2
    mode:
      - bilinear  # the image
-      - bilinear
+      - nearest
""",
    "conf/transforms.yaml": """\
size: [8, 8, 8]
keys: [image, label]
train:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: monai.transforms.LoadImaged
      keys: ${keys}
+    - _target_: monai.transforms.EnsureChannelFirstd
+      keys: ${keys}
    # then
    - _target_: monai.transforms.Resized
      keys: [image, label]
      spatial_size: ${size}
+      mode: [area, nearest-exact]
""",
}
NEED_DATA = ("a missing step", "a pad", "a twin", "bundle/configs/train.json", "conf/transforms.yaml")


@pytest.mark.parametrize("name", [*PYTHON, *CONFIGS])
def test_an_edit_is_what_the_author_would_write(voxlint, project, scans, name):
    before, after = sides({**PYTHON, **CONFIGS}[name])
    file = project(name if name in CONFIGS else "train.py", before)
    data = ["--data", scans] if name in NEED_DATA else []
    run = voxlint("check", "--fix", name.partition("/")[0] if name in CONFIGS else ".", *data)
    assert file.read_text("utf-8") == after, run.out
    assert run.status == 0 and " in 1 file." in run.out


def test_a_bundles_loss_gets_its_activation(voxlint, project):
    load = {"_target_": "LoadImaged", "keys": ["image", "label"], "ensure_channel_first": True}
    crop = {"_target_": "ResizeWithPadOrCropd", "keys": ["image", "label"], "spatial_size": [16, 16, 16]}
    unet = {"spatial_dims": 3, "in_channels": 1, "out_channels": 1, "channels": [4, 8], "strides": [2]}
    config = {
        "network": {"_target_": "UNet", **unet},
        "loss": {"_target_": "DiceLoss"},
        "dataset": {
            "_target_": "Dataset",
            "data": [],
            "transform": {"_target_": "Compose", "transforms": [load, crop]},
        },
        "loader": {"_target_": "DataLoader", "dataset": "@dataset", "batch_size": 2},
    }
    file = project("train.json", config)
    assert voxlint("check", "--fix", "train.json").status == 0
    assert json.loads(file.read_text()) == config | {"loss": {"_target_": "DiceLoss", "sigmoid": True}}


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("latin-1", "\n")])
def test_encoding_line_ends_permissions_and_links_stay(voxlint, project, encoding, end):
    top = "# coding: latin-1\n" if encoding == "latin-1" else "# é\n"
    before, after = ((top + text).replace("\n", end).encode(encoding) for text in sides(PYTHON["lazy"]))
    file = project("real.py", before)
    file.chmod(0o750)
    Path("link.py").symlink_to(file)
    voxlint("check", "--fix", "link.py")
    assert file.read_bytes() == after and file.stat().st_mode & 0o777 == 0o750
    assert Path("link.py").is_symlink() and len(list(Path().iterdir())) == 2


@pytest.mark.parametrize("form", [{"indent": 1, "ensure_ascii": False}, {}], ids=["lines", "one line"])
def test_a_notebook_keeps_its_outputs_and_magics(voxlint, project, scans, form):
    def document(text):
        imports, _, rest = text.partition("def ")
        output = {"output_type": "stream", "source": "]", "text": ['"source": ["é"]']}
        sources = [f"%matplotlib inline\n{imports}", f"!ls\ndef {rest.rstrip()}"]
        lines = (source.splitlines(keepends=True) if form else source for source in sources)
        return json.dumps({"cells": [{"cell_type": "code", "outputs": [output], "source": s} for s in lines]}, **form)

    before, after = map(document, sides(PYTHON["a missing step"]))
    file = project("train.ipynb", before)
    assert voxlint("check", "--fix", "--data", scans).status == 0 and file.read_text("utf-8") == after


def test_the_diff_is_the_fix_and_the_summary_offers_it(voxlint, project):
    file = project("src/train.py", BLURRED.rstrip())
    assert "Up to 1 can be fixed with --fix" in voxlint("check").out
    run = voxlint("check", "--diff")
    assert run.status == 1 and "1 finding in 1 file" in run.err and file.read_text() == BLURRED.rstrip()
    subprocess.run(["git", "apply"], input=run.out, text=True, check=True)
    assert file.read_text() == MENDED.rstrip() and voxlint("check", "--diff")[:2] == (0, "")


SHARED = """\
import monai.transforms as T
def make(keys):
    return T.Compose([T.LoadImaged(keys, ensure_channel_first=True), T.Resized(keys, (8, 8, 8))])
train = make(["image", "label"])
"""


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"train.py": SHARED, "app/infer.py": "from train import make\nsteps = make(['image'])"}, "would bring error"),
        ({"train.py": SHARED, "infer.py": "import sys, train\nsteps = train.make(eval(sys.argv[1]))"}, "only a run"),
        ({"train.py": "from base import *\nx = T.Compose(steps.transforms)", "base.py": BLURRED}, "not among"),
        ({"train.py": "from monai.transforms import AddChannel\nprint(AddChannel)"}, "is used"),
        ({"train.py": BLURRED.replace("8))", "8), **dict(mode='area'))")}, "unpacks"),
        ({"train.py": HEAD + "x = T.Compose([load, T.RandScaleIntensityd('image', (0.9, 1.1))])"}, "what was meant"),
        ({"train.py": HEAD + "x = T.Compose([T.AsDiscrete(threshold_values=0.5)])"}, "what was meant"),
    ],
)
def test_where_no_edit_is_safe_it_says_why(voxlint, project, files, why):
    paths = {project(name, text): text for name, text in files.items()}
    run = voxlint("check", "--fix", "train.py")
    assert all(path.read_text() == text for path, text in paths.items())
    assert run.status == 1 and why in " ".join(run.out.split()) and "Fixed 0 findings" in run.out


@pytest.mark.parametrize("source", ["import monai\nmonai.config.be_quick()", "from monai.data.gone import be_quick"])
def test_no_edit_is_offered_for_a_name_without_a_home(voxlint, project, source):
    project("train.py", source)
    run = voxlint("check", "train.py")
    assert "missing-name" in run.out and "--fix" not in run.out


def test_what_is_ignored_or_pinned_is_left(voxlint, project):
    texts = [BLURRED.rstrip() + "  # voxlint: ignore", sides(PYTHON["a removed class from its own module"])[0]]
    files = [project(f"{number}.py", text) for number, text in enumerate(texts)] + [project("other.py", BLURRED)]
    project("requirements.txt", "monai==1.0.1")
    voxlint("check", "--fix", "--fail-on", "note")
    assert [file.read_text() for file in files] == [*texts, MENDED]


def test_a_file_that_has_changed_meanwhile_is_not_replaced(voxlint, project, monkeypatch):
    file, mended = project("train.py", BLURRED), fixing.mended

    def while_an_editor_saves(*arguments):
        mender = mended(*arguments)
        file.write_text(BLURRED + "# saved")
        return mender

    monkeypatch.setattr(fixing, "mended", while_an_editor_saves)
    run = voxlint("check", "--fix")
    assert run.status == 2 and "changed meanwhile" in run.err and file.read_text() == BLURRED + "# saved"


FAULTY_STEPS = [
    "Resized({keys}, (40, 36, 32))",
    "Spacingd({keys}, pixdim=(1.3, 0.9, 1.2), mode='bilinear')",
    "RandRotated({keys}, range_x=0.3, prob=1, padding_mode='zeros')",
    "RandZoomd({keys}, prob=1, min_zoom=1.1, max_zoom=1.2, mode=['trilinear', 'trilinear'])",
    "RandAffined({image}, prob=1, rotate_range=0.2, padding_mode='zeros')",
    "Flipd({image}, spatial_axis=0)",
    "RandGaussianNoised({keys}, prob=1, std=0.01)",
]


def test_fixed_files_really_give_whole_labels_that_lie_on_their_images(voxlint, project):
    label = np.zeros((48, 44, 40), np.float32)
    label[6:22, 10:28, 8:26] = 2
    case = {key: str(project(f"{key}.nii")) for key in ("image", "label")}
    for path in case.values():
        nibabel.save(nibabel.Nifti1Image(label, np.eye(4)), path)
    draw, files = random.Random(0), []
    for number in range(8):
        keys = draw.choice(["keys", "keys=keys", "['image', 'label']", "keys=('label', 'image')"])
        first = draw.choice(
            [["LoadImaged(keys, ensure_channel_first=True)"], ["LoadImaged(keys)", "AddChanneld(keys)"]]
        )
        later = [
            each.format(keys=keys, image=draw.choice(["'image'", "['image']"])) for each in draw.sample(FAULTY_STEPS, 3)
        ]
        later = [each.replace("keys=", "", 1) if ", (" in each else each for each in later]
        names = sorted({"Compose", *(each.partition("(")[0] for each in first + later)})
        listed = draw.choice([", ", ",  # next\n    "]).join(first + later)
        text = f"from monai.transforms import {', '.join(names)}\nkeys = ['image', 'label']\n"
        files.append(project(f"train{number}.py", f"{text}steps = Compose([\n    {listed}\n])\n"))

    def is_right(file):
        try:
            pipeline = runpy.run_path(file)["steps"].set_random_state(0)
        except ImportError:
            return False
        item = pipeline(case)
        image, mask = item["image"].numpy() > 1, item["label"].numpy()
        is_whole = image.shape == mask.shape and set(np.unique(mask)) == {0, 2}
        return is_whole and (image & (mask > 0)).sum() / (image | (mask > 0)).sum() > 0.75

    assert not any(map(is_right, files))
    run = voxlint("check", "--fix")
    assert all(map(is_right, files)) and run.status == 0, run.out
    texts = [file.read_text() for file in files]
    assert voxlint("check", "--fix").status == 0 and [file.read_text() for file in files] == texts
