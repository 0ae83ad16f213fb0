"""The commands and their options."""

from __future__ import annotations

from argparse import REMAINDER, ArgumentParser, BooleanOptionalAction, RawDescriptionHelpFormatter

from voxlint.model.finding import SEVERITIES
from voxlint.version import __version__

_CHECK = """\
Check pipelines against your data, or on their own.

TARGET is one of
  . or src              a folder, a Python file or a notebook. It is read and
  train.py                not run; only the transforms that it defines are,
  train.ipynb             in a process that cannot write
  train.py:name         a pipeline, data set or loader, or a function that
  package.module:name     returns one. Loading it runs its code
  my_bundle             a MONAI bundle's folder,
  configs/train.json      one of its configs,
  train.json::validate    or one section

With none, the targets are those of [tool.voxlint], or else this folder."""
_RUN = """\
Rehearse a whole program: run its own loop to the end, on a few real cases,
with the right answer in the place of its network's output. Every case of its
loaders is traced, and its loss, its loop and the score it prints are judged.

This runs its code, with no GPU and on a private disk: whatever it writes or
deletes is thrown away. Downloads work until the first made-up answer,
experiment trackers are switched off, and no cache is filled.

voxlint's options go before the program, and the program's own after it."""
_CHECK_END = """\
Defaults come from [tool.voxlint] in the nearest pyproject.toml.
Exit status: 0 clean, 1 findings at or above --fail-on, 2 could not check."""


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def parser() -> ArgumentParser:
    main = ArgumentParser(
        prog="voxlint",
        description="Find what will break in a MONAI pipeline, where, and how to fix it.",
        epilog="Start with: voxlint check . (Naming an object or running a program runs its code.)",
    )
    main.add_argument("--version", action="version", version=f"voxlint {__version__}")
    commands = main.add_subparsers(dest="command", required=True)

    check = commands.add_parser(
        "check",
        help="check a folder, a file, a notebook, a named object or a bundle",
        description=_CHECK,
        epilog=_CHECK_END,
        formatter_class=RawDescriptionHelpFormatter,
    )
    add = check.add_argument
    add("targets", nargs="*", metavar="TARGET")
    add("--data", help="a JSON, YAML or CSV data list, or an nnU-Net raw folder; DATA::section picks one section")
    add("--data-root", metavar="FOLDER", help="where the data list's paths start (default: its own folder)")
    add("--batch-size", type=int, metavar="N", help="default: the loader's, or else 2")
    add("--keys", type=_names, metavar="A,B", help="the keys that belong together (default: all)")
    add("--verbose", "-v", action="store_true", default=None, help="show the whole report of each pipeline in a file")
    edit = check.add_mutually_exclusive_group().add_argument
    edit("--fix", action="store_true", help="make the edits that a new check bears out, in the files")
    edit("--diff", action="store_true", help="show those edits as a patch, and change nothing")
    add("--cache", action=BooleanOptionalAction, help="reuse the verdicts on unchanged pipelines (default: yes)")
    _add_common(check)

    run = commands.add_parser(
        "run",
        help="rehearse a whole program, from its files to the score that it prints",
        usage="%(prog)s [OPTIONS] SCRIPT.py | FILE.ipynb | -m MODULE [ITS ARGUMENTS]",
        description=_RUN,
        epilog=_CHECK_END,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    run.add_argument("-m", dest="module", nargs=REMAINDER, help="run a module, as python -m does")
    run.add_argument("program", nargs=REMAINDER, help="a script or notebook, and its arguments")
    run.add_argument("--verbose", "-v", action="store_true", default=None, help="show its output, and every table")
    _add_common(run)

    explain = commands.add_parser("explain", help="explain a finding code, or list them all")
    explain.add_argument("code", nargs="?", metavar="CODE")
    commands.add_parser("demo", help="check a faulty pipeline on made-up scans, then its repair")
    return main


def _add_common(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--labels", type=_names, metavar="A,B", help="the keys that are label maps (default: inferred)")
    add("--voxels", action=BooleanOptionalAction, help="also read every case's voxels")
    add("--ignore", type=_names, action="extend", metavar="CODE", help="leave out findings, or CODE:KEY:step=N:case=N")
    add("--fail-on", choices=SEVERITIES, help="the least severity that exits with 1 (default: warning)")
    add("--format", help="text, json, github, sarif, html, md or csv (default: text, or by the suffix of --output)")
    add("--output", "-o", metavar="FILE", help="also write the report to a file")
    add("--redact", action=BooleanOptionalAction, help="keep names and values out of what is shared (default: yes)")
    add("--timeout", type=float, metavar="SECONDS", help="the most that a step which hangs, or a program, may take")
