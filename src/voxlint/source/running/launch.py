"""Starts a program on a private disk, and takes its outcome. This side needs no torch."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Literal, NamedTuple

from voxlint.checks import changes_files
from voxlint.report.report import Report
from voxlint.runtime.disk.layers import Layers
from voxlint.source.options import CheckOptions
from voxlint.source.running.crashes import FATAL_ERROR, finding_on_death
from voxlint.source.running.keeper import NO_OVERLAY
from voxlint.source.running.startup import DiskKind

_START = "import sys; sys.path[:] = sys.argv[4:]; from voxlint.source.running.keeper import main; main(*sys.argv[1:4])"

PROGRAM_TIMEOUT = 300.0  # seconds
SECOND_RUN_TIMEOUT = 40.0  # for the run that is to show whether a failure came from the cuts
Cuts = Literal["all", "no miniatures", "none"]  # what a rehearsal may leave out


class Program(NamedTuple):
    name: str  # of a file or a module
    arguments: Sequence[str] = ()
    is_module: bool = False
    function: bytes = b""  # packed with its arguments, where the program is one
    cells: Mapping[str, str] = {}  # the source that it has in no file


@dataclass(frozen=True)
class Request:
    """To run a program, or else to load named objects."""

    options: CheckOptions
    program: Program | None = None
    targets: Sequence[str] = ()
    seconds: float = inf  # after which the program is stopped
    cuts: Cuts = "all"
    shows_output: bool = False  # what the program prints of made-up answers
    needs_weights: bool = True  # or else a weights file that is missing gets a stand-in


@dataclass(frozen=True)
class ProgramEnd:
    reports: Sequence[Report] = ()
    ending: str = ""  # where the program stopped, and why
    left: Sequence[str] = ()  # the targets that it did not come to
    error: BaseException | None = None  # why nothing could be checked
    met_limit: bool = False  # it has failed for something that this private disk cannot do
    retry_with: Cuts | None = None  # it has failed in a way that its cuts may explain
    needs_weights: bool = False  # it is to be run again, with no stand-in for a missing file
    timed_out: bool = False
    seconds: float = 0.0  # that the program has run


def rehearse(program: Program, options: CheckOptions, seconds: float, shows_output: bool = False) -> ProgramEnd:
    """Raises ``ValueError`` where there was nothing to check."""
    request = Request(options, program, seconds=seconds, shows_output=shows_output, needs_weights=False)
    outcome = _outcome_of(request)
    if outcome.needs_weights:
        request = replace(request, needs_weights=True)
        outcome = _outcome_of(request)
    while outcome.retry_with and (seconds := seconds - outcome.seconds) > 0:
        again = _outcome_of(replace(request, cuts=outcome.retry_with, seconds=min(seconds, SECOND_RUN_TIMEOUT)))
        if again.timed_out or again.needs_weights:
            break
        outcome = again
    if not outcome.reports:
        advice = "It had built nothing to check; voxlint check reads it without running it"
        raise ValueError(f"{outcome.ending.rstrip('.')}. {advice}")
    return outcome


def check_named(targets: Sequence[str], options: CheckOptions) -> Iterator[ProgramEnd]:
    """Those of one folder share a process, unless one of them starts to train."""
    for folder in dict.fromkeys(map(_folder, targets)):
        left: Sequence[str] = [target for target in targets if _folder(target) == folder]
        while left:
            yield (outcome := _outcome_of(Request(options, targets=left)))
            left = outcome.left


def _folder(target: str) -> Path:
    return Path(target.rpartition(":")[0]).parent


def send(outcome: ProgramEnd, mailbox: Path) -> None:
    (mailbox / "draft").write_bytes(pickle.dumps(outcome))
    (mailbox / "draft").rename(mailbox / "outcome")


def _disk_kinds() -> Sequence[DiskKind]:
    """Those to try, in turn."""
    if os.environ.get("VOXLINT_WORKER") == "portable":
        return ["unlocked"]
    if sys.platform != "linux" or os.environ.get("VOXLINT_DISK") == "diverted":
        return ["diverted"]
    return ["overlay", "diverted"]


def _outcome_of(request: Request) -> ProgramEnd:
    for kind in _disk_kinds():
        if not (outcome := _outcome_on(kind, request)).met_limit:
            break
    if outcome.error:
        raise outcome.error
    return outcome


def _outcome_on(kind: DiskKind, request: Request) -> ProgramEnd:
    with _exit_on_signals(), ExitStack() as exits:
        layers = Layers(Path(tempfile.mkdtemp(prefix="voxlint-")).resolve())
        exits.callback(layers.remove)
        layers.mailbox.mkdir(parents=True)
        (layers.mailbox / "request").write_bytes(pickle.dumps(request))
        status = _kept(layers, kind)
        if (layers.mailbox / NO_OVERLAY).exists():
            return ProgramEnd(met_limit=True)
        if (layers.mailbox / "outcome").exists():
            outcome: ProgramEnd = pickle.loads((layers.mailbox / "outcome").read_bytes())
        else:
            outcome = _outcome_of_death(request, status, layers.mailbox / FATAL_ERROR)
        if outcome.reports and (note := changes_files.finding(layers.losses())):
            return replace(outcome, reports=[outcome.reports[0].adding(note), *outcome.reports[1:]])
        return outcome


def _kept(layers: Layers, kind: DiskKind) -> int:
    """Run the keeper to its end, and give its exit status."""
    folders = [folder for folder in sys.path if folder not in ("", os.getcwd())]
    command = [sys.executable, "-B", "-c", _START, str(layers.folder), kind, str(os.getpid()), *folders]
    keeper = subprocess.Popen(command, stdout=sys.__stderr__, start_new_session=True)
    try:
        return keeper.wait()
    finally:
        if sys.platform == "win32":
            (layers.mailbox / "outcome").touch()  # it has no signal that can be handled
        else:
            keeper.terminate()
        keeper.wait()


def _outcome_of_death(request: Request, status: int, trace: Path) -> ProgramEnd:
    what = request.program.name if request.program else request.targets[0]
    how = f"is ended by signal {status - 128}" if 128 < status < 160 else f"exits with status {status}"
    if request.program and (finding := finding_on_death(trace, how)):
        return ProgramEnd([Report.of([finding], title=what)], f"{what} {how} at {finding.location}")
    raise ValueError(f"the process that runs {what} {how} before anything can be checked")


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Let a request to end unwind, so that the private disk is gone by the time that this process is."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    with ExitStack() as exits:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: sys.exit(128 + received))
                exits.callback(signal.signal, number, signal.SIG_DFL)
        yield
