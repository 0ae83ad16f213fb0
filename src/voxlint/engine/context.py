"""What a rule sees: one step acting on the dictionary of one case."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from voxlint.engine.cache import Cache
from voxlint.engine.state import State
from voxlint.model.case import Basis, Input, Sample
from voxlint.model.event import Event, Raises, Unsupported, severity_of
from voxlint.model.finding import Severity
from voxlint.model.observations import InternalError, MissingKey, NotAnalysed, NotLoaded, Observation, SkippedKey
from voxlint.model.size import Shape
from voxlint.model.value import ARRAY_KINDS, UNKNOWN, Value

if TYPE_CHECKING:
    from voxlint.engine.plan import Plan, PlanStep
    from voxlint.readers.case_voxels import CaseVoxels


Remembered = TypeVar("Remembered")


class Use(NamedTuple):
    """A record that a step combined two arrays voxel by voxel, or cropped one where the other says."""

    how: str  # "concat", "mask", "guide" or "weight"
    step: int
    helper: Hashable
    target: Hashable
    state: State  # before the step


class Scope(NamedTuple):
    """How far the sample speaks for the data."""

    example: bool = False  # it stands for data not shown
    no_sample: bool = False  # there is no sample: files are of unknown size, and other keys may exist
    any_size: bool = False  # forget the sizes of files, to see which the pipeline fixes


class Context:
    """The trace of one case, as rules see it. The walker points it at one step after another."""

    __slots__ = (
        "bases", "before", "cache", "drawing", "events", "forks", "index", "inputs", "lazy", "patches", "plan", "reads",
        "sample", "scope", "step", "unseen_keys", "uses", "values", "visits", "voxels", "writes",
    )  # fmt: skip

    def __init__(self, plan: Plan, sample: Sample, scope: Scope, voxels: CaseVoxels | None, cache: Cache) -> None:
        self.cache = cache
        self.bases: dict[int, Basis] = {}  # of the steps that no rule described in this case
        self.drawing: set[int] = set()  # steps whose code was seen to draw
        self.plan, self.sample, self.scope, self.voxels = plan, sample, scope, voxels
        self.events: list[Event] = []
        self.uses: list[Use] = []
        self.inputs: dict[Hashable, Input] = {}
        self.visits: dict[int, State] = {}  # the first outcome of each step
        self.unseen_keys = False  # a step that was not traced may have added keys

    def enter(self, step: PlanStep, state: State, lazy: bool) -> None:
        self.step, self.index, self.before, self.lazy = step, step.index, state, lazy
        self.values = state.values.copy()
        self.patches: Shape = state.patches
        self.reads: list[Hashable] = []
        self.writes: list[Hashable] = []
        self.forks: list[dict[Hashable, Value]] = []  # other outcomes, where a draw changes a type

    @property
    def memo(self) -> dict[Hashable, Any]:
        """What the check's cases have worked out about this step."""
        return self.cache.steps[self.index]

    def remembered(self, name: Hashable, make: Callable[[], Remembered]) -> Remembered:
        memo = self.cache.steps[self.index]
        if name not in memo:
            memo[name] = make()
        return memo[name]

    def basis(self, step: PlanStep) -> Basis:
        return self.bases.get(step.index, "rule" if step.rule else "probe")

    def is_random(self, step: PlanStep) -> bool:
        return step.random or step.index in self.drawing

    def note(
        self,
        what: Observation,
        severity: Severity,
        *keys: Hashable,
        raises: str | None = None,
        at: int | None = None,
        origin: int | None = None,
    ) -> None:
        """Record an observation, blamed on this step or on step ``at``."""
        self.events.append(Event(what, severity, self.index if at is None else at, keys, raises, self.index, origin))

    def fail(self, failure: Raises, *spoiled: Hashable) -> None:
        """Record that MONAI raises here. The trace goes on without the ``spoiled`` keys, to find faults in others."""
        self.note(failure.what, "error", *(failure.keys or spoiled), raises=failure.text)
        for key in spoiled:
            self.values[key] = UNKNOWN

    def may_fail(self, origin: int, failure: Raises) -> None:
        """Record that MONAI raises here for some of the sizes in a range of this ``origin``."""
        if severity := severity_of(origin):
            self.note(failure.what, severity, *failure.keys, raises=failure.text, origin=origin)

    def give_up(self, why: str | Observation, *keys: Hashable) -> None:
        """Mark what the step makes of these keys as unknown. It may also have added other keys."""
        self.bases[self.index] = "unknown"
        self.unseen_keys = True
        what = NotAnalysed(why) if isinstance(why, str) else why
        self.note(what, "warning" if isinstance(what, InternalError) else "note", *keys)
        for key in keys:
            self.write(key, UNKNOWN)

    def internal_error(self, error: Exception, *keys: Hashable) -> None:
        """Record that voxlint's own code raised on this step."""
        self.give_up(InternalError.of(error, "that step and what follows from it"), *keys)

    def read(self, key: Hashable, argument: str = "keys") -> Value:
        """The value of a key that the step needs."""
        value = self.values.get(key)
        if value is None:
            value = self.values[key] = UNKNOWN
            if not self.unseen_keys:
                removed = next((w.step for w in self.before.trail() if w.previous and key in w.previous.values), None)
                severity: Severity = "note" if self.scope.no_sample and removed is None else "error"
                missing = MissingKey(tuple(self.before.values), argument, removed)
                self.note(missing, severity, key, raises=f"KeyError: {key!r}")
        self.reads.append(key)
        return value

    def read_array(self, key: Hashable, argument: str = "keys") -> Value:
        value = self.read(key, argument)
        if value.kind != "object":
            return value
        if not value.is_file:
            raise Unsupported
        self.fail(Raises(NotLoaded(), "an error about a path where an array belongs"), key)
        return UNKNOWN

    def write(self, key: Hashable, value: Value) -> None:
        self.values[key] = value
        self.writes.append(key)

    def present(self) -> list[tuple[int, Hashable]]:
        """The step's keys with their positions, less those that ``allow_missing_keys`` lets it skip."""
        keys, values = self.step.keys, self.values
        if not self.step.allows_missing_keys:
            return list(enumerate(keys))
        found = [(position, key) for position, key in enumerate(keys) if key in values]
        if len(found) < len(keys) and not self.unseen_keys:
            self.note(SkippedKey(tuple(values)), "note", *(key for key in keys if key not in values))
        return found

    def arrays(self) -> list[tuple[int, Hashable, Value]]:
        """The step's keys that hold traced arrays."""
        found = []
        for position, key in self.present():
            value = self.values.get(key)
            if value is None or value.kind == "object":
                value = self.read_array(key)
            else:
                self.reads.append(key)
            if value.kind in ARRAY_KINDS:
                found.append((position, key, value))
            else:
                self.writes.append(key)
        return found

    def update(self, change: Callable[[Value], Value]) -> None:
        """Replace each of the step's arrays."""
        for _, key, value in self.arrays():
            try:
                self.write(key, change(value))
            except Raises as failure:
                self.fail(failure, key)

    def use(self, how: str, helper: Hashable, target: Hashable) -> None:
        if helper != target:
            self.uses.append(Use(how, self.index, helper, target, self.before))
