"""The session that watches a program's process, and checks what it has shown when it ends or is stopped."""

from __future__ import annotations

import builtins
import faulthandler
import gc
import linecache
import os
import pickle
import runpy
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from math import inf
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import NoReturn

from voxlint.checks import syntax_error
from voxlint.model.finding import Gap
from voxlint.model.layout import Batching
from voxlint.report.report import Report, Subject
from voxlint.runtime.clock import IdleClock
from voxlint.runtime.errors import call_out, public_error_text
from voxlint.runtime.patches import Patches
from voxlint.runtime.pickling import unpack_job
from voxlint.runtime.private_names import gaps_for
from voxlint.source.files import SourceFile
from voxlint.source.rehearsal.endings import Ending, TimedOut, Unparsed, ending_of, needs_real_weights
from voxlint.source.rehearsal.epochs import cut_loops_of, with_cut_loops
from voxlint.source.rehearsal.rehearsal import Rehearsal, Settings
from voxlint.source.rehearsal.verdict import Verdict
from voxlint.source.running.caches import leave_caches_empty
from voxlint.source.running.crashes import FATAL_ERROR
from voxlint.source.running.holdings import Holdings
from voxlint.source.running.launch import Program, ProgramEnd, Request, send
from voxlint.source.running.limits import DiskLimits
from voxlint.source.running.named import NamedTargets
from voxlint.source.running.origins import Line, Origins, own_frames
from voxlint.source.running.set_aside import SetAside

ANSWERS = "answers"  # in the mailbox: a file for each process that has called a network
TICK = 0.5  # seconds between looks at the clock
Frames = list[tuple[FrameType, Line]]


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
        raise Unparsed(syntax_error.finding(*file.unparsed[0]))
    if file.faults and not file.text:
        raise SystemExit(file.faults[0])
    if path.suffix == ".ipynb":
        os.chdir(path.parent)
        vars(builtins).setdefault("display", print)
    else:
        main_module.__file__ = str(path)
    call_out(exec, with_cut_loops(file.tree, str(path)), vars(main_module))


def _call(program: Program) -> object:
    """Call a program that is a function, and give what it returns."""
    sys.argv = [program.name]
    sys.path.insert(0, os.getcwd())
    for filename, text in program.cells.items():
        linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    function = unpack_job(program.function)
    cut_loops_of(each for each in gc.get_objects() if type(each) is FunctionType)
    return call_out(function)


class Session:
    """Watches this process. Each of the program's processes has one, and the first to stop does the check."""

    def __init__(self, mailbox: Path, limits: DiskLimits) -> None:
        self._mailbox, self._limits, self._patches = mailbox, limits, Patches()
        self._request: Request = pickle.loads((mailbox / "request").read_bytes())
        self._left, self._targets = list(self._request.targets), NamedTargets(self._request.options)
        self._name = self._request.program.name if self._request.program else self._left[0]
        self._seconds = 0.0
        self._origins, request = Origins(self._patches), self._request
        settings = Settings(
            request.options.labels, request.cuts, request.shows_output, bool(request.program), request.needs_weights
        )
        self._rehearsal = Rehearsal(self._patches, self._origins, self.stop, settings, mailbox / ANSWERS)
        self._set_aside = SetAside(self._patches, lambda: bool(self._rehearsal.made_loaders))
        leave_caches_empty(self._patches)
        self._patches.around(BaseProcess, "run", self._run_process)
        threading._register_atexit(lambda: self._end_child(getattr(sys, "last_value", None)))  # type: ignore[attr-defined]
        limits.stop = self.stop
        self._patches.callback(setattr, limits, "stop", None)

    def run(self) -> NoReturn:
        faulthandler.enable(os.open(self._mailbox / FATAL_ERROR, os.O_WRONLY | os.O_CREAT), all_threads=False)
        if self._request.program is None:
            self._check_named()
        if self._request.seconds < inf:
            threading.Thread(target=self._keep_time, daemon=True).start()
        try:
            returned = (_call if self._request.program.function else _run)(self._request.program)
        except BaseException as error:
            self.stop(error)
        self._rehearsal.note_returned(returned if isinstance(returned, Mapping) else {self._name: returned})
        self.stop(None)

    def _run_process(self, original: Callable[[BaseProcess], None], process: BaseProcess) -> None:
        self._rehearsal.latest_call = None  # which a fork has inherited
        try:
            original(process)
        except Exception as error:
            self._end_child(error)
            raise
        self._end_child(None)

    def _end_child(self, error: BaseException | None) -> None:
        """A child process that has called a network does the check at its end, since no other has seen that."""
        if self._rehearsal.latest_call:
            self.stop(error or "the process that runs its network has ended")

    def _keep_time(self) -> None:
        clock = IdleClock(os.getpid())
        while self._seconds < self._request.seconds:
            time.sleep(TICK)
            self._seconds = clock.seconds()
        frames = own_frames(frame=sys._current_frames()[threading.main_thread().ident or 0])
        self._finish(lambda: self._outcome(TimedOut(self._request.seconds), frames))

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

        self._rehearsal.observer.hold_other_threads()
        self._rehearsal.listener.close()
        self._patches.close()
        sys.stdout = sys.stderr = open(2, "w", 1, errors="replace", closefd=False)  # noqa: SIM115
        thread = threading.Thread(target=conclude)  # free of the program's no_grad, autocast and the like
        thread.start()
        thread.join()
        os._exit(0)

    def _named_reports(self) -> list[Report]:
        return [self._origins.located(report, [subject]) for report, subject in self._targets.reports()]

    def _outcome(self, why: str | BaseException | None, frames: Frames) -> ProgramEnd:
        if needs_real_weights(why, self._rehearsal):
            return ProgramEnd(needs_weights=True)
        seconds = self._seconds
        self._set_aside.restore(why if isinstance(why, BaseException) else None)
        if isinstance(why, BaseException) and os.environ.get("VOXLINT_DEBUG"):
            traceback.print_exception(why)
        location = frames[0][1].location if frames else self._name
        holdings = Holdings(self._rehearsal.made_loaders, self._origins, [frame for frame, _ in frames])
        is_over = why is None or (isinstance(why, SystemExit) and not why.code)
        verdict = Verdict(self._rehearsal, holdings, self._origins, self._request.options, is_over)
        end = Ending(f"{self._name} ran to its end")
        if not is_over and why is not None:
            end = ending_of(why, self._name, location, self._rehearsal, self._limits, verdict)
        if verdict.is_empty and self._request.targets:
            return ProgramEnd(error=ValueError(f"{end.text}; it had built nothing to check"), met_limit=end.met_limit)
        reports = self._named_reports()
        gaps = [*end.gaps, *gaps_for("programs")]
        if any(file.name != str(os.getpid()) for file in (self._mailbox / ANSWERS).glob("*")):
            gaps.append(Gap("the networks that the program runs in other processes"))
        if end.finding or not verdict.is_empty or isinstance(why, TimedOut):
            reports += verdict.reports(self._name, gaps, end.finding)
        outcome = ProgramEnd(reports, end.text, self._left, met_limit=end.met_limit, retry_with=end.retry_with)
        return replace(outcome, timed_out=isinstance(why, TimedOut), seconds=seconds)


def _wait_for_the_end() -> NoReturn:
    """The keeper ends this process once the check is done."""
    while True:
        time.sleep(60)


def _plain(report: Report) -> Report:
    """Without any object of the program's."""
    content = {field.name: getattr(report, field.name) for field in fields(Report)}
    return replace(Report(**content), subject=Subject(None, (), Batching(report.subject.batching.batch_size)))
