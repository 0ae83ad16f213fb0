"""Environments whose MONAI or torch is too old, and what installing voxlint asks of them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from voxlint.version import too_old

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def record(folder, name, version):
    """What pip leaves of a package, without the package itself."""
    (info := folder / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


@pytest.mark.parametrize(
    ("name", "version", "is_refused"),
    [
        ("monai", "0.9.1", True),
        ("monai", "1.2.0", True),
        ("monai-weekly", "1.2.dev2304", True),
        ("monai", "1.3.0", False),
        ("monai", "1.10.0", False),
        ("monai", "0+unknown", False),
        ("torch", "1.13.1+cu117", True),
        ("torch", "2.0.1", True),
        ("torch", "2.1.0a0+32f93b1", False),
        ("torch", "2.10.0", False),
    ],
)
def test_which_versions_are_too_old(name, version, is_refused, tmp_path, monkeypatch):
    record(tmp_path, name, version)
    too_old()  # imports what it needs
    monkeypatch.setattr(sys, "path", [str(tmp_path), os.path.dirname(os.__file__)])
    assert (version in (too_old() or "")) == is_refused


def test_the_command_and_the_functions_say_what_to_do_before_they_import_torch(tmp_path):
    record(tmp_path, "torch", "1.13.1")
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")

    def run(*arguments):
        settings = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=settings, capture_output=True, text=True)

    advice = "torch 1.13.1 is too old for voxlint, which needs 2.1 or later: upgrade it, or install voxlint in a"
    for command in (["check", "."], ["run", "torch.py"], ["demo"]):
        done = run("-m", "voxlint", *command)
        (line,) = done.stderr.splitlines()
        assert done.returncode == 2 and line.startswith(f"voxlint: {advice}")
    assert run("-c", "from voxlint import check_pipeline").stderr.splitlines()[-1].startswith(f"ImportError: {advice}")
    assert run("-m", "voxlint", "--version").returncode == 0


def test_nothing_that_is_checked_has_a_bound():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    bounded = {each.name for each in map(Requirement, project["dependencies"]) if each.specifier}
    assert bounded.isdisjoint({"monai", "torch", "numpy", "nibabel"})
