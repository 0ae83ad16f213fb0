"""Follows a prediction back through ``Invertd``, to the grid on which it is scored and saved."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from monai.transforms import AsDiscreted, Invertd, InvertibleTransform, SaveImaged

from voxlint.analysis.run import Run
from voxlint.engine.plan import Plan, PlanStep
from voxlint.engine.state import State
from voxlint.model.finding import Severity
from voxlint.model.size import Shape
from voxlint.rules import find_rule
from voxlint.rules.sampling import is_nearest
from voxlint.training.devices import tensors_in
from voxlint.training.faults import WrongInversion
from voxlint.training.postprocessing import PostProcessing, is_discrete, keys_of

MOST_CASES = 8  # in which a step must be seen to change the grid

StepIds = Literal["kept", "by class", "of copies"]


class StepTracing(NamedTuple):
    """How MONAI tells that the step which it undoes is the one that was applied."""

    ids: StepIds = "kept"  # "of copies" where a loader's workers run copies of the steps, which never match
    cached: int = 0  # the steps that have run before any worker


def _is_undone(step: PlanStep, key: Hashable) -> bool:
    return step.spatial and key in step.keys and isinstance(step.transform, InvertibleTransform)


def undone_steps(transform: object, key: Hashable) -> list[PlanStep]:
    """The steps of a pipeline whose inverse moves that key's voxels."""
    return [step for step in Plan(transform, find_rule).steps if _is_undone(step, key)]


class Inversion:
    """Judges the steps of a post-processing that undo the pipeline or save.

    ``stages`` hold a made-up prediction after each step of the post-processing.
    """

    def __init__(self, run: Run, post: PostProcessing, stages: Sequence[object], tracing: StepTracing) -> None:
        self._run, self._post, self._stages, self._tracing = run, post, stages, tracing
        self._steps = post.steps["post_pred"]
        # The steps that still stand between each entry and its file.
        self._left = {post.prediction: self._applied(post.image), post.label: self._applied(post.label)}
        self._follows = {post.prediction: post.image, post.label: post.label}

    def _applied(self, key: Hashable) -> list[PlanStep]:
        return [
            step for step in self._run.steps if _is_undone(step, key) and step.index in self._run.first.context.visits
        ]

    def _visits(self, step: PlanStep) -> Iterator[State]:
        for case in self._run.order[:: -(-len(self._run.order) // MOST_CASES)]:
            if (state := self._run.trace(case).context.visits.get(step.index)) and state.previous:
                yield state

    def _moves(self, step: PlanStep, key: Hashable) -> bool:
        pairs = (
            (state.previous.values.get(key), state.values.get(key)) for state in self._visits(step) if state.previous
        )
        return self._run.scope.no_sample or any(old and new and old.grid[:2] != new.grid[:2] for old, new in pairs)

    def faults(self, is_scored: bool) -> Iterator[WrongInversion]:
        key, is_broken = self._post.prediction, False
        for position, step in enumerate(self._steps):
            fault = partial(WrongInversion, part="post_pred", position=position)
            if isinstance(step, Invertd):
                for own, original, nearest in zip(step.keys, step.orig_keys, step.nearest_interp):
                    if own in self._left and (found := self._invert(step, position, own, original, nearest)):
                        is_broken |= found.why != "interpolated"
                        yield found
            elif (
                isinstance(step, SaveImaged)
                and key in step.keys
                and not step.saver.meta_kwargs["resample"]
                and not is_broken
            ):
                moved = [applied for applied in self._left[key] if self._moves(applied, self._follows[key])]
                if moved:
                    yield fault(why="saved", key=key, step=moved[0].index)
        last = max((n for n, step in enumerate(self._steps) if isinstance(step, Invertd)), default=None)
        if is_scored and last is not None and not is_broken and (cases := self._parted()):
            severity: Severity = "warning" if self._run.scope.no_sample else "error"
            yield WrongInversion(
                part="post_pred",
                position=last,
                severity=severity,
                why="other grid",
                key=key,
                other=self._post.label,
                cases=cases,
            )

    def _invert(
        self, step: Invertd, position: int, key: Hashable, original: Hashable, nearest: bool
    ) -> WrongInversion | None:
        fault = partial(WrongInversion, part="post_pred", position=position, key=key, other=original)
        moved = [applied for applied in self._left[key] if self._moves(applied, self._follows[key])]
        if original not in self._run.first.ends[0].values and original != key:
            return fault(why="no such key") if moved else None
        applied = self._applied(original)
        undoing = undone_steps(step.transform, original)
        if not undoing:
            return fault(why="untouched key", step=moved[0].index) if moved else None
        for depth, other in enumerate(reversed(undoing), 1):
            own = applied[-depth] if depth <= len(applied) else None
            error = f"RuntimeError: Error {other.name[:-1]} getting the most recently applied invertible transform"
            by_class = self._tracing.ids == "by class"
            if own is None or (own.name != other.name if by_class else own.transform is not other.transform):
                return fault(why="other steps", severity="error", step=own.index if own else None, error=error)
            if self._tracing.ids == "of copies" and own.index >= self._tracing.cached:
                return fault(why="copied steps", severity="error", step=own.index, error=error)
        undone = applied[len(applied) - len(undoing) :]
        self._left[key], self._follows[key] = applied[: len(applied) - len(undoing)], original
        smooth = [
            s
            for s in undone
            if s.resampler and not is_nearest(s.argument("mode", original)) and self._moves(s, original)
        ]
        if smooth and not nearest and self._is_spoilt_by_blur(position, key):
            return fault(why="interpolated", step=smooth[-1].index)
        return None

    def _is_spoilt_by_blur(self, position: int, key: Hashable) -> bool:
        """Whether interpolation would spoil a prediction.

        Channels of 0 and 1 are only softened, which a later step can undo. Class indices gain classes.
        """
        later = self._steps[position + 1 :]
        discretised = [step for step in later if isinstance(step, AsDiscreted) and key in keys_of(step)]
        is_mended = any(
            step.argmax[n] or step.threshold[n] is not None or step.rounding[n]
            for step in discretised
            for n in [step.keys.index(key)]
        )
        if key != self._post.prediction:
            return not is_mended
        stage = tensors_in(self._stages[position : position + 1])
        return is_discrete(stage) and (not is_mended or float(stage[0].max()) > 1)

    def _size(self, key: Hashable, case: int) -> Shape | None:
        trace, follows = self._run.trace(case), self._follows[key]
        undone = self._applied(follows)[len(self._left[key]) :]
        visit = trace.context.visits.get(undone[0].index) if undone else None
        value = (visit.previous if visit and visit.previous else trace.ends[0]).values.get(follows)
        return value.spatial if value and value.is_image else None

    def _parted(self) -> tuple[int, ...]:
        """Cases whose prediction and label end at different sizes."""
        keys = (self._post.prediction, self._post.label)
        if self._run.scope.no_sample:
            ours, theirs = ([step.index for step in self._left[key]] for key in keys)
            return (
                (0,)
                if ours != theirs and not (ours and theirs) and self._post.label in self._run.first.ends[0].values
                else ()
            )
        cases = self._run.order[:: -(-len(self._run.order) // MOST_CASES)]
        sizes = {case: [self._size(key, case) for key in keys] for case in cases}
        return tuple(sorted(case for case, (ours, theirs) in sizes.items() if ours and theirs and ours != theirs))
