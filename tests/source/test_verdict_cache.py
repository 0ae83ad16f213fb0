"""The verdict cache spares the import of MONAI, and never changes a verdict."""

import subprocess
import sys

import pytest

from voxlint.source.checking import pipelines

HEAD = """\
import monai.transforms as T
keys = ["image", "label"]
load = T.LoadImaged(keys, ensure_channel_first=True)
"""
PAIR = f"""{HEAD}
train_steps = T.Compose([load, T.ScaleIntensityRanged("image", 0, 100, 0, 1), T.Resized(keys, (8, 8, 8))])
val_steps = T.Compose([load, T.ScaleIntensityRanged("image", 0, 900, 0, 1)])
"""
OWN = HEAD + 'def own(case):\n    return {{**case, "label": case["label"] * {}}}\nsteps = T.Compose([load, own])\n'


@pytest.fixture
def check(voxlint, monkeypatch):
    """Checks with the cache, requires the output to be that without it, and gives the number of new verdicts."""
    counts, real = [], pipelines.verdicts_on
    monkeypatch.setattr(pipelines, "verdicts_on", lambda some, options: counts.append(len(some)) or real(some, options))

    def run(*options):
        expected = voxlint("check", "--format", "json", "--no-redact", "--no-cache", *options)
        counts.clear()
        assert voxlint("check", "--format", "json", "--no-redact", *options) == expected
        return sum(counts)

    return run


def test_an_edit_that_only_moves_the_pipelines_imports_no_torch(voxlint, project):
    project("src/train.py", PAIR)
    command = "import sys; from voxlint.cli import main; main(['check']); print('torch' in sys.modules)"
    first = subprocess.run([sys.executable, "-c", command], capture_output=True, text=True).stdout
    project("src/train.py", f"# A comment\nepochs = 3\n{PAIR}")
    second = subprocess.run([sys.executable, "-c", command], capture_output=True, text=True).stdout
    assert first.endswith("True\n") and "train_steps at train.py:7" in second
    assert second == voxlint("check", "--no-cache").out + "False\n"


def test_all_that_bears_on_a_verdict_is_in_its_key(check, project):
    project("train.py", PAIR.replace("900", "HIGH").replace("keys =", "from config import HIGH\nkeys ="))
    project("config.py", "HIGH = 900")
    assert (check(), check()) == (2, 0)
    project("config.py", "HIGH = 100")
    assert check() == 1
    assert check("--ignore", "interpolated-label") == 2
    project("requirements.txt", "monai==1.0")
    assert check() == 2
    project("train.py", PAIR.replace("8))])", "8))])  # voxlint: ignore"))
    assert check() == 2


def test_own_code_is_in_the_key_and_a_verdict_on_its_line_does_not_move(check, project):
    project("train.py", OWN.format(1))
    assert (check(), check()) == (1, 0)
    project("train.py", OWN.format("nothing()"))
    assert check() == 1
    project("train.py", "\n" + OWN.format("nothing()"))
    check()


@pytest.mark.parametrize("factor", ["float(open('fac' + 'tor').read())", "float(__import__('os').getenv('F', 1))"])
def test_code_that_looks_outside_is_checked_each_time(check, project, factor):
    project("factor", "1")
    project("train.py", OWN.format(factor))
    assert (check(), check()) == (1, 1)


def test_a_damaged_or_unwritable_cache_changes_nothing(check, project, cache_folder, monkeypatch):
    project("train.py", PAIR)
    check()
    first, second = cache_folder.glob("*/*")
    for damage in (b"", first.read_bytes().replace(b"label", b"lapel"), second.read_bytes()):
        first.write_bytes(damage)
        assert check() == 1
    monkeypatch.setenv("VOXLINT_CACHE_DIR", str(project("a file")))
    assert (check(), check()) == (2, 2)
