"""The ``voxlint`` command. Its modules import torch and MONAI only once there is something to check."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper

from voxlint.cli.arguments import parser
from voxlint.model.wording import inert
from voxlint.version import too_old

CLEAN, FINDINGS, COULD_NOT_CHECK, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if advice := too_old():
        tell(advice)
        return COULD_NOT_CHECK
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            passed = import_module(f"voxlint.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
        return CLEAN if passed else FINDINGS
    except KeyboardInterrupt:
        tell("interrupted")
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if os.environ.get("VOXLINT_DEBUG"):
            raise
        if isinstance(error, ValueError | TypeError | OSError):
            tell(f"error: {error}")
        else:
            tell(f"internal error: {type(error).__name__}: {error} (VOXLINT_DEBUG=1 shows where)")
    return COULD_NOT_CHECK


def tell(message: str) -> None:
    """One line on stderr. It may quote the user's files, so control characters are escaped."""
    print(f"voxlint: {inert(' '.join(message.split()))}", file=sys.stderr)
