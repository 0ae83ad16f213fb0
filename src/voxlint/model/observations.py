"""What an event can say of files, keys, axes and places. ``harms`` has what it can say of values."""

from __future__ import annotations

from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_tb
from typing import ClassVar, Literal

from voxlint.model.header import Unreadable
from voxlint.model.privacy import concealed, private
from voxlint.model.size import Shape

Keys = tuple[Hashable, ...]
WhyApart = Literal["files", "axes", "elsewhere", "code", "grids", "skipped", "separate", "alone"]
OF_FILES = ("files", "axes", "elsewhere", "grids")  # where the files differ, and not what is done to them

_RELAYS = ("errors.py", "observer.py", "devices.py")  # they only pass calls on to a library
_PACKAGE = Path(__file__).parents[1]
FAILURES: ContextVar[list[InternalError]] = ContextVar("failures")  # where set, it collects each one that is made


@dataclass(frozen=True)
class Observation:
    code: ClassVar[str]  # of the check that words it
    of_data: ClassVar[bool] = False  # a fault of the files, even where all cases have it
    is_gap: ClassVar[bool] = False  # something could not be checked

    def variant(self, keys: Keys) -> Hashable:
        """What tells causes of this type apart at one step. By default they are one."""
        return None


@dataclass(frozen=True)
class InternalError(Observation):
    """voxlint's own code raised."""

    code = "internal-error"
    is_gap = True
    unchecked: str  # follows "so ... went unchecked"
    place: str  # the line of voxlint
    error: str

    @classmethod
    def of(cls, error: BaseException, unchecked: str) -> InternalError:
        frames = [(Path(frame.f_code.co_filename), line) for frame, line in walk_tb(error.__traceback__)]
        frames = [(path, line) for path, line in frames if path.name not in _RELAYS] or frames
        own = [f"{p.relative_to(_PACKAGE.parent).as_posix()}:{line}" for p, line in frames if _PACKAGE in p.parents]
        kind = type(error).__name__
        failure = cls(unchecked, own[-1] if own else "an unknown line", private(f"{kind}: {str(error)[:300]}", kind))
        FAILURES.get([]).append(failure)
        return failure

    def variant(self, keys: Keys) -> Hashable:
        return self.place, self.unchecked


@dataclass(frozen=True)
class NotAnalysed(Observation):
    code = "not-analysed"
    is_gap = True
    why: str  # whatever differs from case to case is marked private

    def variant(self, keys: Keys) -> Hashable:
        return concealed(self.why)


@dataclass(frozen=True)
class UncheckedCase(Observation):
    code = "unchecked-case"
    is_gap = True
    of_data = True
    why: str

    def variant(self, keys: Keys) -> Hashable:
        return concealed(self.why)


@dataclass(frozen=True)
class FileFault(Observation):
    of_data = True
    path: str
    cause: str  # follows the path in a sentence
    kind: str  # the same in voxlint's own words, which quote nothing of the file

    def variant(self, keys: Keys) -> Hashable:
        return self.kind

    def sentence(self, key: Hashable) -> str:
        return private(f"{self.path} {self.cause}", f"the file of '{key}' {self.kind}")


@dataclass(frozen=True)
class BadFile(FileFault):
    code = "bad-file"
    fix: str = ""


@dataclass(frozen=True)
class SkippedFile(FileFault):
    """A file that MONAI may well load, but a check does not."""

    code = "not-analysed"
    is_gap = True


@dataclass(frozen=True)
class MissingReader(FileFault):
    code = "missing-reader"
    package: str


def file_fault(error: Unreadable, skipped: bool = False) -> FileFault:
    kind = concealed(error.cause)
    if skipped:
        return SkippedFile(error.path, error.cause, kind)
    if error.package:
        return MissingReader(error.path, error.cause, kind, error.package)
    return BadFile(error.path, error.cause, kind, error.fix)


@dataclass(frozen=True)
class MissingKey(Observation):
    code = "missing-key"
    known: Keys
    argument: str = "keys"  # of the step, that names it; "code" where user code does
    removed: int | None = None  # the step that removed it

    def variant(self, keys: Keys) -> Hashable:
        return self.argument, keys


@dataclass(frozen=True)
class SkippedKey(Observation):
    """A key that is absent, under ``allow_missing_keys``."""

    code = "no-effect"
    known: Keys

    def variant(self, keys: Keys) -> Hashable:
        return keys


InversionFault = Literal["no such key", "untouched key", "plain tensor", "lost history", "other steps", "copied steps"]


@dataclass(frozen=True)
class NotInverted(Observation):
    code = "no-effect"
    original: Hashable  # the key whose steps are to be undone
    why: InversionFault

    def variant(self, keys: Keys) -> Hashable:
        return keys


@dataclass(frozen=True)
class InverseRaises(NotInverted):
    code = "step-raises"
    step: int | None = None  # that it cannot undo


@dataclass(frozen=True)
class NotLoaded(Observation):
    code = "not-loaded"


@dataclass(frozen=True)
class WrongObject(Observation):
    code = "wrong-object"
    why: Literal["class", "value", "array transform", "dictionary transform", "no array", "none", "list", "header"]
    given: str = ""  # the type that stands where an array belongs

    def variant(self, keys: Keys) -> Hashable:
        return self.why


@dataclass(frozen=True)
class StepRaises(Observation):
    code = "step-raises"
    shape: Shape | None = None
    latent: bool = False  # this case passes only because the step has nothing to do
    too_wide: str = ""  # the mode that cannot pad an array by more than its size
    holds: str = ""  # what a loader is given in place of a path


@dataclass(frozen=True)
class CropTooLarge(Observation):
    code = "crop-too-large"
    patch: Shape
    size: Shape


@dataclass(frozen=True)
class SizeMismatch(Observation):
    code = "size-mismatch"
    shapes: tuple[Shape, ...]  # one for each key


@dataclass(frozen=True)
class WrongRank(Observation):
    code = "wrong-rank"
    wanted: int  # spatial axes
    shape: Shape | None = None


@dataclass(frozen=True)
class NoChannel(Observation):
    code = "no-channel"
    shape: Shape
    channel: int | None  # the axis that holds the channels
    at_end: bool = False  # of the pipeline


@dataclass(frozen=True)
class UnstatedChannel(Observation):
    """The step needs metadata to find the channel axis."""

    code = "no-channel"
    lost: int | None  # the step that dropped it


@dataclass(frozen=True)
class ExtraAxis(Observation):
    code = "extra-axis"
    why: Literal["fourth", "resized", "doubled", "moved"]
    shape: Shape
    result: Shape = ()

    def variant(self, keys: Keys) -> Hashable:
        return self.why


@dataclass(frozen=True)
class ScrambledAxes(Observation):
    code = "scrambled-axes"
    before: Shape
    after: Shape


@dataclass(frozen=True)
class SingleChannel(Observation):
    code = "single-channel"
    choice: str  # "argmax" or "softmax"

    def variant(self, keys: Keys) -> Hashable:
        return self.choice


@dataclass(frozen=True)
class LostGeometry(Observation):
    code = "lost-geometry"
    why: Literal["none", "stated", "lost", "stale"]
    needs: str  # "spacing" or "orientation"
    actual: str = ""
    believed: str = ""

    def variant(self, keys: Keys) -> Hashable:
        return self.why


@dataclass(frozen=True)
class UnequalSizes(Observation):
    """A label and the image that it lies on, its two keys, end at different sizes."""

    code = "unequal-sizes"
    sizes: tuple[Shape, ...]


@dataclass(frozen=True)
class InconsistentSpacing(Observation):
    code = "inconsistent-spacing"
    spacing: tuple[float, ...]  # along the patient's axes

    def variant(self, keys: Keys) -> Hashable:
        return self.spacing


@dataclass(frozen=True)
class StaleCoordinates(Observation):
    """The step moves an image, and not its boxes or points."""

    code = "stale-coordinates"


@dataclass(frozen=True)
class StrayCoordinates(Observation):
    code = "stray-coordinates"
    taken: str  # for "voxels", "world" coordinates, "mirrored" ones in LPS, or "corners"
    fits: str  # the frame in which they would lie on their image, if any

    def variant(self, keys: Keys) -> Hashable:
        return self.taken, self.fits, keys


@dataclass(frozen=True)
class Misaligned(Observation):
    """Two keys lie apart. The first is the one that fell behind, and the second its partner."""

    code = "misaligned"
    why: WhyApart
    skipped: tuple[int, ...]  # the partner's steps that the straggler misses
    used_at: int | None  # the step that combines them
    ends: tuple[str, ...]  # where each lies
    gaps: tuple[str, str]  # how each differs from the other
    transposed: bool  # one is a picture that its reader transposes

    def variant(self, keys: Keys) -> Hashable:
        return self.why


@dataclass(frozen=True)
class StaleIndices(Observation):
    """Indices no longer fit their label. It is blamed on the first step that moves the label, and seen at the crop."""

    code = "stale-indices"
    taken_at: int
