"""Projects that pin an older MONAI than the one that checks them."""

import json

import pytest

from voxlint.data.pins import pin_in

OLD = """\
import monai.transforms as T
from monai.transforms import AddChanneld
keys = ["image", "label"]
steps = T.Compose([T.LoadImaged(keys), AddChanneld(keys), {}])
"""
CROP = "T.CenterSpatialCropd(keys, 6)"
BLURS = 'T.Resized(keys, (8, 8, 8), mode="trilinear")'


@pytest.mark.parametrize(
    ("name", "content", "newest"),
    [
        ("requirements.txt", "numpy\nmonai==0.9.1\n", "0.9.1"),
        ("requirements.txt", "MONAI[nibabel, tqdm] >= 0.8, < 1.0  # for now\n", "0.9.1"),
        ("requirements.txt", "# monai==0.9.1\nmonai==1.2.0 \\\n  --hash=sha256:00\n", "1.2.0"),
        ("requirements.txt", "monai==0.9.1\r\n".encode("utf-16"), "0.9.1"),
        ("requirements.txt", "monai==0.8.1; python_version<'3.8'\nmonai~=1.1.0; python_version>='3.8'", "1.1.0"),
        ("requirements.txt", "monai-weekly==1.2.dev2304", "1.2.dev2304"),
        ("requirements.txt", "monai==0.9.1+12.g1a2b3c", "0.9.1"),
        ("requirements.txt", "monai @ git+https://github.com/Project-MONAI/MONAI.git@0.8.1#egg=monai", "0.8.1"),
        ("requirements.txt", "monai>=0.9", "999"),
        ("requirements-dev.txt", "monai==1.0.*", "1.0.1"),
        ("requirements/base.txt", "monai<=0.7", "0.7.0"),
        ("pyproject.toml", '[project]\ndependencies = ["monai[all]==1.1.0", "torch==1.13"]', "1.1.0"),
        ("pyproject.toml", '[project]\ndependencies = ["monai (>=1.0,<1.3)"]', "1.2.0"),
        ("pyproject.toml", '[tool.poetry.dependencies]\nmonai = "^0.9.0"', "0.9.1"),
        ("pyproject.toml", '[tool.poetry.dependencies]\nmonai = {extras = ["itk"], version = "~1.0"}', "1.0.1"),
        ("setup.py", "setup(install_requires=['monai==0.9.1', '2to3'])", "0.9.1"),
        ("setup.cfg", "[options]\ninstall_requires =\n    monai <1.2\n", "1.1.0"),
        ("environment.yml", "dependencies:\n  - monai=0.9.1=pyhd8ed1ab_0\n", "0.9.1"),
        ("environment.yml", "dependencies:\n  - conda-forge::monai=1.0\n", "1.0.1"),
        ("environment.yaml", "dependencies:\n  - monai 0.8.*\n", "0.8.1"),
        ("environment.yml", "dependencies:\n  - pip:\n    - monai==0.6.0\n", "0.6.0"),
        ("Pipfile", '[packages]\nmonai = "==0.9.1"', "0.9.1"),
        ("Pipfile.lock", {"default": {"monai": {"hashes": ["sha256:00"], "version": "==0.9.1"}}}, "0.9.1"),
        ("poetry.lock", '[[package]]\nname = "monai"\nversion = "1.2.0"\n', "1.2.0"),
        ("conda-lock.yml", "package:\n- name: monai\n  version: 1.1.0\n", "1.1.0"),
        ("Dockerfile", "FROM projectmonai/monai:0.9.1\n", "0.9.1"),
        ("configs/metadata.json", {"version": "0.1.0", "monai_version": "1.2.0rc5"}, "1.2.0rc5"),
        ("requirements.txt", "monai\n2to3\nmonai-generative==0.2.3\nmonailabel==0.4\nmy-monai==0.1", None),
        ("requirements.txt", "monai==latest\nmonai==1.x\nmonai>2,<1", None),
        ("requirements.txt", b"\xff\x00\x80", None),
        ("requirements.txt/file", "monai==0.9.1", None),
        ("Pipfile", '[packages]\nmonai = "*"', None),
    ],
    ids=lambda given: ascii(given)[:40],
)
def test_a_pin_is_read(name, content, newest, project, tmp_path):
    project(name, content)
    pin = pin_in([tmp_path])
    assert (pin and str(pin.newest)) == newest


def test_which_file_counts(project, tmp_path):
    folders = [tmp_path / "paper", tmp_path]
    for name, content, wording in (
        ("paper/metadata.json", {"monai_version": "0.7.0"}, "metadata.json pins MONAI 0.7.0"),
        ("requirements.txt", "monai==0.8.1", "requirements.txt pins MONAI 0.8.1"),
        ("paper/setup.py", "'monai>=0.9'", "setup.py pins MONAI >=0.9"),
        ("paper/uv.lock", 'name = "monai"\nversion = "1.0.1"', "uv.lock pins MONAI 1.0.1"),
    ):
        project(name, content)
        assert pin_in(folders).wording == wording


def findings(voxlint, target=".", *options):
    """The code and severity of each, without the notes on other matters."""
    every = json.loads(voxlint("check", target, *options, "--format", "json").out)["findings"]
    return {(f["code"], f["severity"]) for f in every if f["severity"] != "note" or f["code"] == "removed-transform"}


NOTE, ERROR = ("removed-transform", "note"), ("removed-transform", "error")


@pytest.mark.parametrize(("pin", "verdict"), [("==0.9.1", NOTE), ("<1.3", NOTE), ("==1.3.0", ERROR), (">=0.9", ERROR)])
def test_what_the_pinned_release_has_is_a_note_and_the_rest_is_checked(pin, verdict, voxlint, project):
    project("requirements.txt", f"monai{pin}")
    project("src/train.py", OLD.format(BLURS))
    assert findings(voxlint) == findings(voxlint, "src/train.py") == {verdict, ("interpolated-label", "warning")}


def test_a_sound_old_project_passes_and_is_told_how_to_port(voxlint, project):
    project("requirements.txt", "monai==0.9.1")
    project("train.py", OLD.format('T.Spacingd(keys, 2.0, mode=("bilinear", "nearest"), meta_key_postfix="meta_dict")'))
    run = voxlint("check", ".", "--verbose")
    text = " ".join(run.out.split())
    assert run.status == 0 and "not analysed" not in text
    assert "AddChanneld was removed in MONAI 1.3; requirements.txt pins MONAI 0.9.1" in text
    assert "when you upgrade, use EnsureChannelFirstd" in text
    assert "the argument 'meta_key_postfix' of Spacingd was removed in MONAI 1.2" in text


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ('T.AsDiscreted("label", to_onehot=True, n_classes=3)', set()),
        ("T.AsDiscreted(keys, to_onehot=(False, False), argmax=(True, False))", set()),
        ('T.AsDiscreted("image", threshold_values=True)', set()),
        ('T.AddCoordinateChannelsd("image", spatial_channels=(1, 2))', set()),
        ('T.LoadNiftid("other", allow_missing_keys=True)', {ERROR}),  # it was gone by then
        ("T.Flipd(keys, spatial_axes=0)", {("broken-config", "error")}),
        ("T.Flippd(keys)", {("broken-config", "error")}),
    ],
)
def test_only_what_never_worked_in_the_pinned_release_is_an_error(step, expected, voxlint, project):
    project("requirements.txt", "monai==0.8.1")
    project("train.py", OLD.format(step))
    assert findings(voxlint) == {NOTE, *expected}


@pytest.mark.parametrize(
    ("step", "pin", "code"),
    [
        ("T.RandSpatialCropd(keys, 6)", "1.2.0", "batch-size"),  # random_size=True
        ("T.RandSpatialCropd(keys, 6)", "1.3.0", None),
        ("T.RandSpatialCropd(keys, 6, random_size=False)", "1.2.0", None),
        (f'{CROP}, T.CopyItemsd("image_meta_dict", names="header")', "1.2.0", None),  # image_only=False
        (f'{CROP}, T.CopyItemsd("image_meta_dict", names="header")', "1.3.0", "missing-key"),
    ],
)
def test_steps_get_the_defaults_of_the_pinned_release(step, pin, code, voxlint, project, scans):
    project("train.py", OLD.format(step).replace("AddChanneld", "EnsureChannelFirstd"))
    project("requirements.txt", f"monai=={pin}")
    found = findings(voxlint, ".", "--data", scans, "--batch-size", "2")
    assert found == ({(code, "error")} if code else set())


def test_each_project_in_a_folder_has_its_own_pin(voxlint, project):
    for name, pin in (("old", "0.9.1"), ("new", "1.4.0")):
        project(f"{name}/requirements.txt", f"monai=={pin}")
        project(f"{name}/train.py", OLD.format(""))
    run = voxlint("check", ".")
    assert run.status == 1 and "new/train.py" in run.out and "old/train.py" not in run.out


def test_a_bundle_is_pinned_by_its_metadata_unless_its_repository_says_otherwise(voxlint, project):
    steps = [{"_target_": name, "keys": "image"} for name in ("LoadImaged", "AddChanneld")]
    project("spleen/configs/inference.json", {"preprocessing": {"_target_": "Compose", "transforms": steps}})
    assert findings(voxlint, "spleen") == {ERROR}
    project("spleen/configs/metadata.json", {"monai_version": "0.9.0"})
    assert findings(voxlint, "spleen") == findings(voxlint, "spleen/configs/inference.json") == {NOTE}
    project(".git/HEAD")
    project("requirements.txt", "monai==1.4.0")
    assert findings(voxlint, "spleen") == {ERROR}
