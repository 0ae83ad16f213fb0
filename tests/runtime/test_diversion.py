"""Diverted file calls against the real ones: the same answers, and no change to the real files."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """\
import glob, os, pathlib, random, shutil, sys, tempfile
from voxlint.runtime.disk.diversion import Diversion
from voxlint.runtime.disk.layers import Layers
if sys.argv[1:]:
    (layers := Layers(pathlib.Path(sys.argv[1]))).mailbox.mkdir(parents=True)
    Diversion(layers)
NAMES = ["a", "b", "d", "e", "link", "d/a", "d/d", "d/d/a", "e/a", "link/a", "link/b"]
def write(mode):
    def call(path, _):
        with open(path, mode) as file:
            return file.write("new")
    return call
def inside(path, _):
    start = os.getcwd()
    os.chdir(path)
    try:
        return os.path.relpath(os.getcwd(), start), sorted(os.listdir()), pathlib.Path("a").write_text("inside")
    finally:
        os.chdir(start)
CALLS = [write("w"), write("a"), write("x"), write("r+"), os.rename, os.replace, shutil.copy2, shutil.move, inside]
CALLS += [lambda p, _, call=call: call(p) for call in (os.remove, os.rmdir, os.mkdir, os.makedirs, shutil.rmtree)]
CALLS += [os.symlink, lambda p, _: os.truncate(p, 2), lambda p, _: pathlib.Path(p).touch()]
CALLS += [lambda p, _: tempfile.NamedTemporaryFile(dir=p).close()]
def state():
    paths = sorted(pathlib.Path(folder, name) for folder, *names in os.walk(".") for name in sum(names, []))
    return sorted(glob.glob("*/*")), [(str(p), p.is_symlink(), os.path.isfile(p) and p.read_text()) for p in paths]
top = os.getcwd()
for seed in sorted(os.listdir()):
    os.chdir(os.path.join(top, seed))
    draw = random.Random(seed)
    for _ in range(12):
        number, paths = draw.randrange(len(CALLS)), draw.sample(NAMES, 2)
        try:
            answer = CALLS[number](*paths)
        except OSError:
            answer = "raises"
        print(seed, number, paths, answer, state())
"""


def tree(top):
    for seed in range(120):
        (top / str(seed) / "d" / "d").mkdir(parents=True)
        (top / str(seed) / "link").symlink_to("d")
        for name in ("a", "d/a", "d/d/a"):
            (top / str(seed) / name).write_text(f"old {name}")
    return top


def contents(top):
    return {path: path.is_file() and path.read_text() for path in Path(top).rglob("*")}


def test_random_calls_give_what_they_would_on_the_real_disk(tmp_path):
    def answers(folder, *arguments):
        done = subprocess.run([sys.executable, "-c", SCRIPT, *arguments], cwd=folder, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done.stdout.splitlines()

    before = contents(tree(tmp_path / "diverted"))
    diverted, real = answers(tmp_path / "diverted", tmp_path / "layers"), answers(tree(tmp_path / "real"))
    assert len(real) == len(diverted) == 120 * 12
    assert next(((ours, theirs) for ours, theirs in zip(diverted, real) if ours != theirs), None) is None
    assert contents(tmp_path / "diverted") == before
