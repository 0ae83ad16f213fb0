"""``voxlint check`` on a repository beside ``import monai``.

    python benchmarks/source_code.py REPOSITORY

Each is a whole process, start-up included.
"""

import os
import subprocess
import sys
from pathlib import Path

from ct import timed


def python(*arguments, folder=None):
    paths = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
    environment = {**os.environ, "PYTHONPATH": paths}
    command = [sys.executable, *arguments]
    seconds, done = timed(lambda: subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True))
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
    return seconds, done.stdout


def check(repository):
    imported = min(python("-c", "import monai")[0] for _ in range(2))
    seconds, output = python("-m", "voxlint", "check", ".", folder=repository)
    print(next(line for line in output.splitlines() if line.startswith(("Checked", "No pipeline"))))
    print(f"import monai     {imported:7.1f} s\nvoxlint check .  {seconds:7.1f} s  {seconds / imported:5.1f}x as long")


if __name__ == "__main__":
    check(sys.argv[1])
