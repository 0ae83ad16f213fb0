"""``voxlint check`` on a repository beside ``import monai``, with an empty cache and then a full one.

    python benchmarks/source_code.py REPOSITORY [TARGET ...]

Each is a whole process, start-up included.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ct import timed


def python(*arguments, folder=None):
    paths = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
    environment = {**os.environ, "PYTHONPATH": paths}
    command = [sys.executable, *arguments]
    seconds, done = timed(lambda: subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True))
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
    return seconds, done.stdout


def check(repository, *targets):
    imported = min(python("-c", "import monai")[0] for _ in range(2))
    print(f"import monai  {imported:7.2f} s")
    with tempfile.TemporaryDirectory() as os.environ["VOXLINT_CACHE_DIR"]:
        for name in ("first check", "again"):
            seconds, output = python("-m", "voxlint", "check", *targets, folder=repository)
            print(f"{name:<12}  {seconds:7.2f} s  {seconds / imported:5.2f}x as long")
    print(next(line for line in output.splitlines() if "Checked" in line or line.startswith("No pipeline")))


if __name__ == "__main__":
    check(*sys.argv[1:])
