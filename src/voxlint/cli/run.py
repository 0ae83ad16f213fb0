"""``voxlint run``."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from voxlint.cli import tell
from voxlint.cli.delivery import deliver, passes, require_writable
from voxlint.cli.settings import settings_for
from voxlint.cli.targets import project_roots
from voxlint.cli.wording import with_flags
from voxlint.report.content import Overview
from voxlint.report.formats import show
from voxlint.report.merge import merged
from voxlint.source.running.launch import PROGRAM_TIMEOUT, Program, rehearse


def run(arguments: Namespace) -> bool:
    settings = settings_for(arguments)
    words = (arguments.module or []) + arguments.program
    if not (words := words[1:] if words[:1] == ["--"] else words):
        raise ValueError("say what to run: voxlint run SCRIPT.py, FILE.ipynb or -m MODULE, then its own arguments")
    if arguments.module is None and not Path(words[0]).is_file():
        hint = "; leave out 'python'" if words[0].startswith("python") else ""
        raise ValueError(f"{words[0]} {'is not a file' if Path(words[0]).exists() else 'does not exist'}{hint}")
    require_writable(settings, words[:1])
    program = Program(words[0], words[1:], arguments.module is not None)
    outcome = rehearse(program, settings.options(), settings.timeout or PROGRAM_TIMEOUT, settings.verbose)
    reports = list(map(with_flags, outcome.reports))
    if deliver(reports, settings, arguments.format is not None, Overview(roots=project_roots(words[:1]))):
        show([merged(reports)])
        if settings.verbose:
            print()
            show([replace(report, parts=()) for report in reports])
    tell(outcome.ending)
    return passes(reports, settings)
