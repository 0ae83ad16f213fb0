"""The session that watches a program's process, stops the program, and checks what it has built."""

from __future__ import annotations

import builtins
import faulthandler
import os
import pickle
import runpy
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from types import FrameType, ModuleType
from typing import NamedTuple, NoReturn

import torch

from voxlint.checks import internal_error, program_raises, syntax_error
from voxlint.model.finding import Finding, Gap
from voxlint.model.layout import Batching
from voxlint.report.report import Report, Subject
from voxlint.runtime.errors import call_out, error_text, is_own_fault, public_error_text
from voxlint.runtime.patches import Patches
from voxlint.runtime.private_names import gaps_for
from voxlint.source.files import SourceFile
from voxlint.source.running.built import reports_on
from voxlint.source.running.caches import leave_caches_empty
from voxlint.source.running.crashes import FATAL_ERROR, removed_name
from voxlint.source.running.inventory import Inventory
from voxlint.source.running.launch import Program, ProgramEnd, Request, send
from voxlint.source.running.lightning import keep_lightning_on_one_device
from voxlint.source.running.limits import DiskLimits
from voxlint.source.running.named import NamedTargets
from voxlint.source.running.origins import Line, Origins, own_frames
from voxlint.source.running.stops import SetAside, stop_at_first_step
from voxlint.source.running.watch import Watch

Frames = list[tuple[FrameType, Line]]


class _Unparsed(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def _run(program: Program) -> None:
    sys.argv = [program.name, *program.arguments]
    path = Path(program.name).absolute()
    sys.path.insert(0, os.getcwd() if program.is_module else str(path.resolve().parent))
    sys.modules["__main__"] = main_module = ModuleType("__main__")
    if program.is_module:
        call_out(runpy._run_module_as_main, program.name)  # type: ignore[attr-defined]
        return
    file = SourceFile(path)
    if file.tree and file.unparsed and not file.cells:
        raise _Unparsed(syntax_error.finding(*file.unparsed[0]))
    if file.faults and not file.text:
        raise SystemExit(file.faults[0])
    if path.suffix == ".ipynb":
        os.chdir(path.parent)
        vars(builtins).setdefault("display", print)
    else:
        main_module.__file__ = str(path)
    call_out(exec, call_out(compile, file.tree, str(path), "exec", dont_inherit=True), vars(main_module))


class Session:
    """Watches this process. Each of the program's processes has one, and the first to stop does the check."""

    def __init__(self, mailbox: Path, limits: DiskLimits) -> None:
        self._mailbox, self._limits, self._patches = mailbox, limits, Patches()
        self._request: Request = pickle.loads((mailbox / "request").read_bytes())
        self._left, self._targets = list(self._request.targets), NamedTargets(self._request.options)
        self._name = self._request.program.name if self._request.program else self._left[0]
        self._origins, self._set_aside = Origins(self._patches), SetAside(self._patches)
        self._watch = Watch(self._patches, self.stop, self._origins)
        leave_caches_empty(self._patches)
        keep_lightning_on_one_device(self._patches)
        stop_at_first_step(self._patches, self.stop)
        limits.stop = self.stop
        self._patches.callback(setattr, limits, "stop", None)

    def run(self) -> NoReturn:
        faulthandler.enable(os.open(self._mailbox / FATAL_ERROR, os.O_WRONLY | os.O_CREAT), all_threads=False)
        if self._request.program is None:
            self._check_named()
        try:
            _run(self._request.program)
        except BaseException as error:
            self.stop(error)
        self.stop(None)

    def _check_named(self) -> NoReturn:
        try:
            while self._left:
                self._name = self._left.pop(0)
                self._targets.load(self._name)
        except (ValueError, OSError) as error:
            met_limit = self._limits.explain(error.__context__ or error)
            outcome = ProgramEnd(error=ValueError(str(error)), met_limit=met_limit)
            self._finish(lambda: outcome)
        self._finish(lambda: ProgramEnd(self._named_reports()))

    def stop(self, why: str | BaseException | None) -> NoReturn:
        """``why``: what the program was about to do, the exception that it has met, or nothing at its end."""
        frames = own_frames(why if isinstance(why, BaseException) else None)
        self._finish(lambda: self._outcome(why, frames))

    def _finish(self, work: Callable[[], ProgramEnd]) -> NoReturn:
        try:
            (self._mailbox / "stopped").mkdir()
        except FileExistsError:  # another thread or process has come first
            _wait_for_the_end()

        def conclude() -> None:
            try:
                warnings.simplefilter("ignore")
                outcome = work()
                send(replace(outcome, reports=list(map(_plain, outcome.reports))), self._mailbox)
            except Exception as error:
                if os.environ.get("VOXLINT_DEBUG"):
                    traceback.print_exc()
                is_plain = type(error).__module__ == "builtins"
                send(ProgramEnd(error=error if is_plain else RuntimeError(public_error_text(error))), self._mailbox)

        self._patches.close()
        _hold_other_threads()
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        sys.stdout = sys.stderr = open(2, "w", 1, errors="replace", closefd=False)  # noqa: SIM115
        thread = threading.Thread(target=conclude)  # free of the program's no_grad, autocast and the like
        thread.start()
        thread.join()
        os._exit(0)

    def _named_reports(self) -> list[Report]:
        return [self._origins.located(report, [subject]) for report, subject in self._targets.reports()]

    def _outcome(self, why: str | BaseException | None, frames: Frames) -> ProgramEnd:
        self._set_aside.restore(why if isinstance(why, BaseException) else None)
        inventory = Inventory(self._watch.seen, self._origins, [frame for frame, _ in frames])
        reports, others = reports_on(inventory, self._origins, self._request.options)
        end = self._end(why, frames[0][1].location if frames else self._name, reports)
        ending, gaps = end.ending, [*end.gaps, *gaps_for("programs")]
        if since := self._watch.cpu.since:
            ending += f"; it needs a GPU at {since}, for which the CPU has stood in"
        if others:
            ending += f"; {others:,} more of its loaders and data sets showed nothing new"
        if self._request.targets and not reports:
            return ProgramEnd(error=ValueError(f"{ending}; it had built nothing to check"), met_limit=end.met_limit)
        if reports or end.finding:
            first = reports[0] if reports else Report.of([], title=Path(self._name).name)
            gpu = [f"what only a GPU would show, as the CPU stood in for it from {_short(since)} on"] if since else []
            first = replace(first, unchecked=(*gaps, *gpu, *first.unchecked))
            reports[:1] = [first.adding(end.finding) if end.finding else first]
        return ProgramEnd([*self._named_reports(), *reports], ending, self._left, met_limit=end.met_limit)

    def _end(self, why: str | BaseException | None, location: str, reports: list[Report]) -> _End:
        name, rest = self._name, f"what the program does from {_short(location)} on"
        if why is None or (isinstance(why, SystemExit) and not why.code):
            return _End(f"{name} ended without training")
        if isinstance(why, str):
            gaps = [] if why.startswith("its ") else [Gap(f"{rest}, as {why}")]
            return _End(f"stopped {name} at {location}, before {why}", gaps)
        if isinstance(why, _Unparsed):
            return _End(f"{name} does not parse", finding=why.finding)
        text, gap = public_error_text(why), Gap(f"{rest}, where it met {error_text(why)}")
        if self._watch.cpu.explains(why):
            return _End(f"{name} needs a GPU at {location}: {text}", [gap])
        if self._limits.explain(why):
            return _End(f"{name} cannot go on during a check, at {location}: {text}", [gap], met_limit=True)
        if is_own_fault(why):
            return _End(f"voxlint failed at {location}: {text}", finding=internal_error.finding(why, rest))
        if isinstance(why, SystemExit) and not reports:  # as for an argument that is missing
            return _End(f"{name} exits at {location}: {text}")
        finding = removed_name(why) or program_raises.finding(why, [f for each in reports for f in each.findings])
        return _End(f"{name} failed at {location}: {text}", [Gap(rest)], replace(finding, location=location))


class _End(NamedTuple):
    """How a program has ended."""

    ending: str
    gaps: Sequence[Gap] = ()
    finding: Finding | None = None
    met_limit: bool = False


def _short(location: str) -> str:
    return location.rpartition("/")[2]


def _wait_for_the_end() -> NoReturn:
    """The keeper ends this process once the check is done."""
    while True:
        time.sleep(60)


def _hold_other_threads() -> None:
    """Those of the program would train on beside the check."""
    held, process = {thread.ident for thread in threading.enumerate()}, os.getpid()

    def backward(original: Callable[..., None], *args: object, **kwargs: object) -> None:
        if os.getpid() == process and threading.get_ident() in held:
            _wait_for_the_end()
        original(*args, **kwargs)

    Patches().around(torch.autograd, "backward", backward)


def _plain(report: Report) -> Report:
    """Without any object of the program's."""
    content = {field.name: getattr(report, field.name) for field in fields(Report)}
    return replace(Report(**content), subject=Subject(None, (), Batching(report.subject.batching.batch_size)))
