"""``check_program``: a rehearsal of a whole program, from Python."""

from __future__ import annotations

import linecache
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from voxlint.api.arguments import key_list, require_timeout
from voxlint.api.pipeline import Keys, announce
from voxlint.checks.catalog import Ignored
from voxlint.report.merge import merged
from voxlint.report.report import Report
from voxlint.runtime.errors import is_installed
from voxlint.runtime.incidents import DEFAULT_TIMEOUT
from voxlint.runtime.pickling import pack_job
from voxlint.source.options import CheckOptions
from voxlint.source.running.launch import PROGRAM_TIMEOUT, Program, rehearse


def check_program(
    target: Callable[..., object] | str | os.PathLike[str],
    *arguments: object,
    labels: Keys = None,
    ignore: str | Iterable[str] = (),
    voxels: bool = False,
    timeout: float = PROGRAM_TIMEOUT,
) -> Report:
    """Run a whole program on a few cases, with a known answer in the place of its network's output.

    It runs in a process of its own, with no GPU and on a private disk, so that no file and no object is changed.

    Args:
        target: a function, or the path of a script or a notebook.
        arguments: those of the function, or of the script's command line.
        labels, ignore, voxels: as for ``check_pipeline``.
        timeout: the seconds after which the program is stopped. The report is then partial.
    """
    require_timeout(timeout)
    if callable(target):
        name = getattr(getattr(target, "func", target), "__name__", type(target).__name__)
        program = Program(name, function=pack_job(partial(target, *arguments)), cells=_cells())
    elif not isinstance(target, str | os.PathLike):
        raise TypeError(f"target is a function, or the path of a script or a notebook; got {type(target).__name__}")
    elif Path(target).is_file():
        program = Program(os.fspath(target), list(map(str, arguments)))
    else:
        raise FileNotFoundError(f"{target} {'is not a file' if Path(target).exists() else 'does not exist'}")
    options = CheckOptions(
        labels=key_list(labels, "labels"),
        ignore=sorted(Ignored(ignore).entries),
        voxels=voxels,
        timeout=min(timeout, DEFAULT_TIMEOUT),
    )
    return announce(merged(rehearse(program, options, timeout).reports))


def _cells() -> dict[str, str]:
    """The text of the code that has no file, as a notebook's cells, by the name that it was compiled under."""
    entries = ((name, entry) for name, entry in list(linecache.cache.items()) if len(entry) == 4)
    return {name: "".join(entry[2]) for name, entry in entries if entry[1] is None and not is_installed(name)}
