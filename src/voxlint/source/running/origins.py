"""Where in the user's files a running program has made its steps and loaders."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from monai.transforms import Compose, Transform
from torch.utils.data import DataLoader, Dataset

from voxlint.engine.plan import flatten
from voxlint.report.report import Report
from voxlint.runtime.errors import is_installed
from voxlint.runtime.patches import Patches
from voxlint.source.files import Place, SourceFile

MOST_PARTS = 64  # of a list that may hold data sets
_START = Path.cwd()  # the program may leave it
_located: dict[str, Line] = {}


class Line(NamedTuple):
    filename: str
    number: int
    function: str

    @property
    def file(self) -> SourceFile:
        return _source_file(self.filename)

    @property
    def location(self) -> str:
        location = self.file.location(self.number)
        _located[location] = self
        return location

    @property
    def text(self) -> str:
        return "".join(self.file.text.split("\n")[self.number - 1 : self.number])

    @property
    def assigned(self) -> str:
        """The name that this line assigns to, if any."""
        return match[1] if (match := re.match(r"\s*(?:self\.)?(\w+)\s*=[^=]", self.text)) else ""


@cache
def _source_file(filename: str) -> SourceFile:
    return SourceFile(_START / filename, _START)


def own_frames(error: BaseException | None = None, frame: FrameType | None = None) -> list[tuple[FrameType, Line]]:
    """Those of the user's code, innermost first: where ``error`` was raised, and ``frame`` or this call."""
    raised = reversed(list(traceback.walk_tb(error.__traceback__))) if error else ()
    frames = (*raised, *traceback.walk_stack(frame or sys._getframe()))
    lines = ((frame, Line(frame.f_code.co_filename, number, frame.f_code.co_name)) for frame, number in frames)
    return [(frame, line) for frame, line in lines if _is_own(line.filename)]


def own_location() -> str:
    """That of the innermost line of the user's code that is running; empty if none is."""
    for frame, number in traceback.walk_stack(sys._getframe()):
        if _is_own(frame.f_code.co_filename):
            return Line(frame.f_code.co_filename, number, frame.f_code.co_name).location
    return ""


def source_line(location: str) -> str:
    """The text of the line at a location that this process has named."""
    return _located[location].text.strip() if location in _located else ""


def place_at(location: str) -> Place:
    line = _located.get(location)
    return line.file.place_at(line.number) if line else Place(location)


def held_by(owner: object, depth: int = 4) -> Iterator[object]:
    """What a loader or a data set holds: further data sets, and their transforms."""
    if not (depth and isinstance(owner, Dataset | DataLoader)):
        return
    for held in vars(owner).values():
        for each in held[:MOST_PARTS] if isinstance(held, list | tuple) else [held]:
            yield each
            yield from held_by(each, depth - 1)


def _is_own(filename: str) -> bool:
    return not (filename.startswith("<") or is_installed(filename))


class Origins:
    def __init__(self, patches: Patches) -> None:
        self._lines: dict[int, tuple[object, Line]] = {}
        noting = [True]
        patches.callback(noting.clear)

        def make(kind: type, *_: object, **__: object) -> object:
            made: object = object.__new__(kind)
            if noting:
                self.note(made)
            return made

        Transform.__new__ = staticmethod(make)  # a class cannot be given back its inherited one

    def note(self, made: object) -> None:
        if frames := own_frames():
            self._lines[id(made)] = made, frames[0][1]

    def line_of(self, made: object) -> Line | None:
        return self._lines.get(id(made), (None, None))[1]

    def located(self, report: Report, subjects: Sequence[object]) -> Report:
        """With each step's line, and without what a comment there ignores. ``subjects`` hold the steps, in order."""
        written = [step for subject in subjects for step in _steps_in(subject)]
        places: dict[int, Place] = {}
        for number, step in enumerate(report.steps):
            position = next((n for n, each in enumerate(written) if type(each).__name__ == step.name), None)
            if position is not None and (line := self.line_of(written.pop(position))):
                places[number] = place_at(line.location)
        steps = [replace(s, location=places[n].location) if n in places else s for n, s in enumerate(report.steps)]
        kept = [each for each in report.findings if each.step not in places or not places[each.step].hides(each)]
        return replace(report, steps=steps, findings=kept, ignored=report.ignored + len(report.findings) - len(kept))


def _steps_in(subject: object) -> Iterator[object]:
    if isinstance(subject, Compose | Transform | list | tuple):
        yield from flatten(subject)
    else:
        yield from (step for held in held_by(subject) if isinstance(held, Compose) for step in flatten(held))
