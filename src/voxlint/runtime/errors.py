"""Exceptions of the code under test, and their text for reports."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from traceback import walk_tb
from types import CodeType, FrameType
from typing import NoReturn, TypeVar

from voxlint.model.privacy import private
from voxlint.runtime.incidents import Stalled

REFUSAL = "it writes a file or reaches outside the process, which a check never does"
_INSTALLED = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, "<frozen ")
_START = Path(os.path.abspath("."))
_OWN = os.path.join(Path(__file__).parents[1], "")
_OF_THE_WORLD = (OSError, EOFError, MemoryError, StopIteration, SystemExit)  # which no slip in the code raises
_LIBRARIES = frozenset(("monai", "torch", "numpy", "scipy", "builtins", "nibabel", "PIL", "pathlib", "voxlint"))

Result = TypeVar("Result")


class SideEffect(PermissionError):
    """The code needs something that a check does not allow, so its failure says nothing about it."""

    def __init__(self, reason: str = REFUSAL) -> None:
        super().__init__(reason)


@cache
def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


@cache
def is_installed(file: str) -> bool:
    """Whether a source file belongs to Python, to a package or to voxlint, and so not to the user's project."""
    if file.startswith((*_INSTALLED, _OWN)) or "site-packages" in file or "dist-packages" in file:
        return True
    return any(_holds_packages(folder) for folder in Path(file).parents if folder.is_absolute())


@cache
def _holds_packages(folder: Path) -> bool:
    """As after ``pip install --target``, unless the project lies in it."""
    return not _START.is_relative_to(folder) and any(folder.glob("*.dist-info"))


def root_cause(error: BaseException) -> BaseException:
    """The exception under MONAI's "applying transform" wrappers."""
    while error.__cause__ is not None and str(error).startswith("applying transform"):
        error = error.__cause__
    return error


def obstacle(error: BaseException | None) -> str | None:
    """Why a check did not let the code run to its end, if that is what this exception comes from."""
    while error is not None and not isinstance(error, SideEffect | Stalled):
        error = error.__cause__ or error.__context__
    return None if error is None else f"it {error}" if isinstance(error, Stalled) else str(error)


def call_out(function: Callable[..., Result], /, *args: object, **kwargs: object) -> Result:
    """Call code that is not voxlint's. Whatever it raises, even for its arguments, is its own doing."""
    return function(*args, **kwargs)


def throw(error: Exception) -> NoReturn:
    """Raise what a library would raise in this place, so that it is not taken for a slip in voxlint."""
    raise error


def mark_call_out(error: BaseException, frame: FrameType) -> None:
    """Record that ``frame`` did nothing but call such code when this was raised."""
    vars(root_cause(error)).setdefault("voxlint_call_out", frame.f_code.co_name)


def is_own_fault(error: BaseException) -> bool:
    """Whether voxlint itself failed, and not the code or the file that it checks. Only this decides it.

    The fault is voxlint's if its own code raised, and not on a line that only calls out. Where it has called other
    code, the fault is theirs if that is a library, or if it was meant to run the user's code just then.
    """
    cause = root_cause(error)
    codes, caller = [frame.f_code for frame, _ in walk_tb(cause.__traceback__)], vars(cause).get("voxlint_call_out")
    own = [depth for depth, code in enumerate(codes) if code.co_filename.startswith(_OWN)]
    if not own or codes[own[-1]].co_name in (call_out.__name__, throw.__name__, caller):
        return False
    if below := codes[own[-1] + 1 :]:
        return caller is None and not is_installed(below[0].co_filename)
    return type(cause).__module__ == "builtins" and not isinstance(cause, _OF_THE_WORLD)


def require_theirs(error: BaseException) -> None:
    """Raise the exception again if it is voxlint's own fault. A handler that catches everything calls this first."""
    if is_own_fault(error):
        raise error


@contextmanager
def theirs_suppressed() -> Iterator[None]:
    """Like ``suppress(Exception)``, but a fault of voxlint's own passes."""
    try:
        yield
    except Exception as error:
        require_theirs(error)


def user_line(error: BaseException) -> tuple[CodeType, int] | None:
    """The innermost line of the user's own code that the exception passed through."""
    frames = [entry for link in (error, root_cause(error)) for entry in walk_tb(link.__traceback__)]
    lines = [
        (frame.f_code, line)
        for frame, line in frames
        if not is_installed(frame.f_code.co_filename) and not is_library(frame.f_globals.get("__name__"))
    ]
    return lines[-1] if lines else None


def public_error_text(error: BaseException) -> str:
    """For what MONAI or torch raise on made-up arrays alone, which can quote nothing of a case."""
    cause = root_cause(error)
    text = " ".join(str(cause).split())
    return f"{type(cause).__name__}: {text if len(text) <= 300 else text[:300].rpartition(' ')[0] + ' ...'}"


def error_text(error: BaseException) -> str:
    """For any other exception. A shared report has only its type and line."""
    place = user_line(error)
    line = f" at line {place[1]}, in {place[0].co_name}" if place else ""
    return private(public_error_text(error), f"{type(root_cause(error)).__name__}{line}")
