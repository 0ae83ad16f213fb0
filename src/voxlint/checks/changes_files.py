"""A real run of the program would delete or overwrite files that are there now.

The check itself has changed none of them. The note covers the program as far as it was run, and leaves out files that
it only adds to. Look for an earlier run's results among them.

Bad:
    open("metrics.csv", "w").write("0.91")
    run_program("from monai.transforms import *", "steps = Compose(LoadImage())", "open('metrics.csv', 'w')")
Good:
    open("metrics.csv", "w").write("0.91")
    run_program("from monai.transforms import *", "steps = Compose(LoadImage())", "open('metrics.csv', 'a')")
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from voxlint.model.finding import Finding
from voxlint.model.privacy import private
from voxlint.model.wording import counted, listed
from voxlint.runtime.disk.layers import Losses

MOST_NAMED = 6


def finding(losses: Losses) -> Finding | None:
    deeds = [f"{verb} {_named(paths)}" for verb, paths in zip(("delete", "overwrite"), losses) if paths]
    if not deeds:
        return None
    fix = "if they are an earlier run's results, give this run a folder of its own"
    return Finding("changes-files", "note", (), None, (), f"a real run would {', and '.join(deeds)}", fix)


def _named(paths: Sequence[str]) -> str:
    names = []
    for path in map(Path, paths[:MOST_NAMED]):
        name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        names.append(f"{name.as_posix()}/" if path.is_dir() and not path.is_symlink() else name.as_posix())
    if len(paths) > MOST_NAMED:
        names.append(f"{len(paths) - MOST_NAMED:,} more")
    return private(listed(names), counted(len(paths), "existing path"))
