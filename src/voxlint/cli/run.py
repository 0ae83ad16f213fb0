"""``voxlint run``."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from voxlint.cli import tell
from voxlint.cli.delivery import deliver, passes, require_writable
from voxlint.cli.settings import settings_for
from voxlint.cli.wording import with_flags
from voxlint.report.formats import show
from voxlint.source.running.launch import Program, check_program


def run(arguments: Namespace) -> bool:
    settings = settings_for(arguments)
    words = (arguments.module or []) + arguments.program
    if not (words := words[1:] if words[:1] == ["--"] else words):
        raise ValueError("say what to run: voxlint run SCRIPT.py, FILE.ipynb or -m MODULE, then its own arguments")
    if arguments.module is None and not Path(words[0]).is_file():
        hint = "; leave out 'python'" if words[0].startswith("python") else ""
        raise ValueError(f"{words[0]} {'is not a file' if Path(words[0]).exists() else 'does not exist'}{hint}")
    require_writable(settings, words[:1])
    outcome = check_program(Program(words[0], words[1:], arguments.module is not None), settings.options())
    if not outcome.reports:
        raise ValueError(
            f"{outcome.ending.rstrip('.')}. It had built nothing to check; voxlint check reads it without running it"
        )
    reports = list(map(with_flags, outcome.reports))
    if deliver(reports, settings, explicit=arguments.format is not None):
        show(reports)
    tell(outcome.ending)
    return passes(reports, settings)
