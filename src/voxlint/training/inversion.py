"""Traces a prediction from the network through the post-processing, to the grid on which it is scored and saved."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from monai.transforms import AsDiscreted, SaveImaged

from voxlint.analysis.run import Run
from voxlint.engine.plan import Plan, PlanStep, StepTracing
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model.grid import Grid
from voxlint.model.history import Blend, History
from voxlint.model.observations import InverseRaises, NotInverted
from voxlint.model.value import UNKNOWN
from voxlint.rules import find_rule
from voxlint.rules.inversion import applied_to
from voxlint.trace.walk import Trace, trace_on
from voxlint.training.devices import tensors_in
from voxlint.training.faults import WrongInversion
from voxlint.training.postprocessing import PostProcessing, is_discrete, keys_of


class Inversion:
    """Traces each case on from the end of its pipeline. The network writes ``channels`` scores on the image's grid.

    Only MONAI's dictionary transforms are traced; other steps are taken to keep the grid. ``stages`` hold a made-up
    prediction after each step of the post-processing.
    """

    def __init__(
        self, run: Run, post: PostProcessing, channels: int, stages: Sequence[object], tracing: StepTracing
    ) -> None:
        self._run, self._post, self._channels, self._stages = run, post, channels, stages
        self._steps = post.steps["post_pred"]
        traced = {n: step for n, step in enumerate(self._steps) if keys_of(step) and find_rule(step)}
        own = run.examiner.plan
        self._plan = Plan([*(step.transform for step in own.steps), *traced.values()], find_rule, roles=own.roles)
        self._plan.step_tracing = tracing
        self._positions = dict(zip(self._plan.steps[len(own.steps) :], traced))
        self._inverses = [step for step in self._positions if step.has(Trait.INVERTS)]
        self.meets_label = False  # every prediction ends on its label's grid

    def faults(self, is_scored: bool) -> list[WrongInversion]:
        saves = any(isinstance(step.transform, SaveImaged) for step in self._positions)
        if self._run.examiner.plan.arrays or not (saves or self._inverses):
            return []
        found: dict[Hashable, WrongInversion] = {}
        meetings = []
        for case in self._run.order:
            if (traced := self._trace(case)) is None:
                continue
            faults = list(self._faults(traced))
            prediction, label = (traced.ends[0].values.get(key, UNKNOWN) for key in self._keys)
            if prediction.is_image and label.is_image and self._inverses:
                meetings.append(prediction.grid.placement == label.grid.placement)
                is_broken = any(fault.why != "interpolated" for fault in faults)
                if is_scored and not is_broken and prediction.spatial != label.spatial:
                    faults.append(self._parted(case))
            for fault in faults:
                first = found.setdefault((fault.why, fault.position), fault)
                found[fault.why, fault.position] = replace(first, cases=tuple(sorted({*first.cases, *fault.cases})))
        self.meets_label = bool(meetings) and all(meetings)
        return list(found.values())

    @property
    def _keys(self) -> tuple[Hashable, Hashable]:
        return self._post.prediction, self._post.label

    def _trace(self, case: int) -> Trace | None:
        before = self._run.examiner.trace(self._run.samples[case], voxels=False)
        end = before.ends[0]
        if not (image := end.values.get(self._post.image, UNKNOWN)).is_image or image.channel != 0:
            return None
        scores = image._replace(lead=self._channels, dtype="float32", history=History(), batched=())
        predicted = State({**end.values, self._post.prediction: scores}, previous=end, writes=[self._post.prediction])
        return trace_on(before, predicted, self._plan, list(self._positions))

    def _faults(self, traced: Trace) -> Iterator[WrongInversion]:
        key, context = self._post.prediction, traced.context
        for step, position in self._positions.items():
            after, fault = context.visits[step.index], partial(WrongInversion, part="post_pred", position=position)
            assert after.previous is not None
            moved = self._first_move(traced, after.previous)
            for event in context.events:
                what = event.what
                if event.step == step.index and isinstance(what, NotInverted) and event.keys[0] in self._keys:
                    fault = partial(fault, why=what.why, key=event.keys[0], other=what.original)
                    if isinstance(what, InverseRaises):
                        yield fault(severity="error", step=what.step, error=event.raises)
                    elif moved is not None:
                        yield fault(step=moved if what.why == "untouched key" else None)
                    else:
                        continue
                    return
            if step in self._inverses:
                yield from self._blurred(step, after)
            elif moved is not None and _saves_as_it_is(step, key):
                yield fault(why="saved", key=key, step=moved)

    def _first_move(self, traced: Trace, state: State) -> int | None:
        """The first step that has taken the image off its file's grid, if the prediction is off it too."""
        image, prediction = self._post.image, state.values.get(self._post.prediction, UNKNOWN)

        def grid_before(applied: State) -> Grid:
            return (applied.previous or applied).values.get(image, UNKNOWN).grid

        def differ(first: Grid, second: Grid) -> bool:
            return first is not second if traced.context.scope.no_sample else first[:2] != second[:2]

        applied = applied_to(image, state, self._plan)[::-1]
        if not (applied and prediction.is_image and differ(grid_before(applied[0]), prediction.grid)):
            return None
        return next((each.step for each in applied if differ(grid_before(each), each.values[image].grid)), None)

    def _blurred(self, step: PlanStep, after: State) -> Iterator[WrongInversion]:
        assert after.previous is not None
        position = self._positions[step]
        for key in (key for key in self._keys if key in step.keys and key in after.values):
            old, new = after.previous.values[key], after.values[key]
            blends = any(isinstance(op, Blend) and op.step == step.index for op in new.history.ops())
            resamples = self._run.scope.no_sample or old.grid[:2] != new.grid[:2]
            if blends and resamples and self._is_spoilt_by_blur(position, key):
                original = step.transform.orig_keys[step.keys.index(key)] or key
                applied = (state.step for state in applied_to(original, after.previous, self._plan))
                smooth = next((n for n in applied if n is not None and self._plan.steps[n].resampler), None)
                yield WrongInversion(part="post_pred", position=position, why="interpolated", key=key, step=smooth)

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

    def _parted(self, case: int) -> WrongInversion:
        return WrongInversion(
            part="post_pred",
            position=self._positions[self._inverses[-1]],
            severity="warning" if self._run.scope.no_sample else "error",
            why="other grid",
            key=self._post.prediction,
            other=self._post.label,
            cases=(case,),
        )


def _saves_as_it_is(step: PlanStep, key: Hashable) -> bool:
    saver = step.transform
    return isinstance(saver, SaveImaged) and key in step.keys and not saver.saver.meta_kwargs["resample"]
