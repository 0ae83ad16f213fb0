"""Names that the installed MONAI lacks are told from its source, and agree with importing it."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest

from voxlint.source.reading import installed
from voxlint.source.reading.search import read_sources

PACKAGES = "data transforms transforms.utils losses metrics networks networks.nets inferers utils apps engines handlers"


@pytest.mark.parametrize("package", ["monai", *(f"monai.{each}" for each in PACKAGES.split())])
def test_a_package_has_the_names_that_importing_it_gives(package):
    module = import_module(package)
    assert [name for name in vars(module) if installed.lacks(package, name)] == []
    assert installed.lacks(package, "Absent")
    for name in ("decollate_batch", "Compose", "UNet", "LoadImageD"):
        assert installed.lacks(package, name) != hasattr(module, name)
        assert not isinstance(getattr(import_module(installed.home_of(name)), name), ModuleType)


MISSING = {
    "from monai.transforms import decollate_batch": "take it from monai.data",
    "from monai.transforms.gone import Compose": "take it from monai.transforms",
    "import monai.gone.away": "remove it",
    "from monai.transforms import AddChanneld": "use EnsureChannelFirstd",
    "from monai.metrics import DiceMetrik": "did you mean 'DiceMetric'",
    "import monai\nmonai.networks.UNet(), monai.networks.UNet": "take it from monai.networks.nets",
    "from monai import data as d\nd.Compose": "take it from monai.transforms",
}
QUIET = [
    "import monai\nmonai.networks.nets.UNet.anything, monai.__version__",
    "try:\n    from monai.data import NiftiSaver\nexcept:\n    pass",
    "import monai\nif hasattr(monai.data, 'NiftiSaver'): monai.data.NiftiSaver",
    "from monai import data\nfor data in loader: data.shape",
    "import monai\nmonai.transforms.Mine = 1\nmonai.transforms.Mine",
    "from monai.data import NiftiSaver  # voxlint: ignore[missing-name]",
    "from monai.transforms import AddChanneld, Compose\nCompose([AddChanneld('image')])",  # that is a removed-transform
]


@pytest.mark.parametrize(("source", "fix"), MISSING.items())
def test_a_missing_name_raises_as_foretold(project, source, fix):
    project("train.py", source)
    (finding,) = read_sources([Path()]).missing
    with pytest.raises((ImportError, AttributeError)) as raised:
        exec(source, {})
    assert f"{raised.typename}: {raised.value}".startswith(finding.raises)
    assert fix in finding.fix and (finding.severity, finding.location) == (
        "error",
        f"train.py:{len(source.splitlines())}",
    )


@pytest.mark.parametrize("source", QUIET)
def test_code_that_is_ready_for_it_is_left_alone(project, source):
    project("train.py", source)
    assert not read_sources([Path()]).missing


def test_it_is_a_note_where_an_older_release_is_pinned(project):
    project("train.py", "from monai.data import NiftiSaver")
    project("requirements.txt", "monai==0.8.1")
    assert [each.severity for each in read_sources([Path()]).missing] == ["note"]


def test_a_target_in_a_config_is_a_name_too(project):
    project("model.yaml", "size: 1\nnet: {_target_: monai.networks.UNet}\nloss: {_target_: monai.loses.DiceLoss}")
    found = {each.location: each.fix for each in read_sources([Path()]).missing}
    assert found == {"model.yaml:2": "take it from monai.networks.nets", "model.yaml:3": "did you mean 'losses'?"}
