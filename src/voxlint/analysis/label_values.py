"""Replays what was done to a label on its classes, to see whether they survive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from voxlint.analysis.roles import makes_classes, own_argument
from voxlint.model.event import Event
from voxlint.model.finding import Severity
from voxlint.model.history import History, Op
from voxlint.trace.plan import PlanStep

Classes = tuple[float, ...]

# Where no file can be looked at, only harm that comes under all of these is reported.
LIKELY_CLASSES: tuple[Classes, ...] = ((0.0, 1.0, 2.0), (0.0, 1.0), (0.0, 255.0))
MOST_REPLAYED = 48
DRAWS = 12

_KEEP_CLASSES = (
    "FillHolesd",
    "KeepLargestConnectedComponentd",
    "LabelFilterd",
    "RemoveSmallObjectsd",
    "MaskIntensityd",
)
_MEANT_FOR_LABELS = ("MixUpd", "CutMixd", "SignalFillEmptyd", "MedianSmoothd")


class State(NamedTuple):
    classes: Classes | None  # None where the values are not classes
    stacked: bool = False  # one channel of 0 and 1 for each class, which interpolation only softens
    exclusive: bool = False  # one of those channels is set in every voxel
    blurs: tuple[Event, ...] = ()  # that a threshold may yet undo
    harms: tuple[Event, ...] = ()
    soft: bool = False


def shown(classes: Sequence[float]) -> str:
    texts = [
        f"{value:.4g}" if abs(value - round(value)) > 1e-4 or value == round(value) else f"{value:.9g}"
        for value in classes
    ]
    return ", ".join(texts if len(texts) <= 6 else [*texts[:4], "...", texts[-1]])


class Replay:
    """``exact`` says that the classes are this very case's, and ``with_images`` that a step also acts on an image."""

    def __init__(self, steps: Sequence[PlanStep], exact: bool, with_images: Callable[[int], bool]) -> None:
        self._steps, self._exact, self._with_images = steps, exact, with_images

    def harms(self, history: History, classes: Classes | None, stacked: bool) -> list[Event]:
        end = history.fold(State(classes, stacked), self._apply, _merged)
        return [*end.harms, *end.blurs]

    def _event(self, code: str, severity: Severity, op: Op, raises: str | None = None, **facts: Any) -> Event:
        return Event(code, severity, op.step, (op.key,), facts, raises)

    def _harmed(self, state: State, event: Event) -> State:
        return state._replace(harms=(*state.harms, event))

    def _apply(self, state: State, op: Op) -> State:
        if op.kind == "relabel":
            return self._relabelled(state, op, self._steps[op.step])
        if op.kind == "mix":
            return state._replace(classes=None) if len(op.detail) > 1 else state
        if state.classes is None:
            return state
        return getattr(self, f"_{op.kind}")(state, op, state.classes)

    def _blend(self, state: State, op: Op, classes: Classes) -> State:
        if state.stacked:
            return state._replace(soft=True)
        mode, why = op.detail
        return state._replace(
            blurs=(*state.blurs, self._event("interpolated-label", "warning", op, mode=mode, why=why))
        )

    def _fill(self, state: State, op: Op, classes: Classes) -> State:
        fill, sure = op.detail
        if state.exclusive and fill == 0:
            return self._harmed(state, self._event("altered-label", "warning" if sure else "note", op, why="no class"))
        if fill == 0 or fill in classes or not isinstance(fill, int | float):
            return state
        if self._with_images(op.step):
            state = self._harmed(state, self._event("altered-label", "warning", op, why="fill", fill=fill))
        return state._replace(classes=tuple(sorted((*classes, float(fill))))) if sure else state

    def _expect(self, state: State, op: Op, classes: Classes) -> State:
        strays = [value for value in classes if value not in op.detail]
        if not strays or not self._exact or state.blurs or state.stacked:
            return state
        event = self._event(
            "unexpected-class", "warning", op, why="ignored", found=shown(strays), expected=shown(op.detail)
        )
        return self._harmed(state, event)

    def _cast(self, state: State, op: Op, classes: Classes) -> State:
        dtype = op.detail[1]
        if dtype == "bool":
            return state._replace(classes=tuple(sorted({float(value != 0) for value in classes})))
        if "int" not in dtype:
            return state
        after = np.array(classes).astype("int64").astype(dtype).astype(float).tolist()
        lost = [(old, new) for old, new in zip(classes, after) if round(old) != new]
        if state.soft:
            state = self._harmed(state, self._event("truncated-values", "warning", op, why="soft", dtype=dtype))
        elif lost and not state.harms:
            old, new = (shown(side) for side in zip(*lost))
            state = self._harmed(
                state, self._event("truncated-values", "warning", op, why="classes", dtype=dtype, old=old, new=new)
            )
        # A cast cuts blurred edges off; no later threshold brings them back.
        return State(tuple(sorted(set(after))), state.stacked, state.exclusive, (), state.harms + state.blurs)

    def _intensity(self, state: State, op: Op, classes: Classes) -> State:
        name, shared = self._steps[op.step].known_as, self._with_images(op.step)
        after = _outcome(op, classes)
        if after is None or name in _KEEP_CLASSES + _MEANT_FOR_LABELS:
            return state
        if name in ("RandCoarseShuffled", "RandCoarseDropoutd", "CutOutd") and set(after) <= {0, *classes}:
            severity: Severity = "warning" if name == "RandCoarseShuffled" else "note"
            return self._harmed(state, self._event("altered-label", severity, op, why="holes"))
        if after == classes:
            return state
        whole = all(value.is_integer() for value in after)
        binary = len(classes) == len(after) == 2 and after in ((0, 1), (-1, 1))
        if whole and not op.random and (binary or (not shared and 1 < len(after) <= len(classes))):
            return state._replace(classes=after)
        smoothing = name in ("GaussianSmoothd", "ImageFilterd", "SavitzkyGolaySmoothd") and not shared
        event = self._event(
            "altered-label", "warning", op, why="values", old=shown(classes), new=shown(after), shared=shared
        )
        if smoothing:
            return state._replace(blurs=(*state.blurs, event._replace(severity="note")))
        return self._harmed(state, event)

    def _code(self, state: State, op: Op, classes: Classes) -> State:
        after = _outcome(op, classes)
        if after is None:
            return state._replace(classes=None, blurs=())
        if state.blurs and _thresholds(op, classes):
            return state._replace(classes=after, blurs=())
        if all(value.is_integer() for value in after) and len(after) <= len(classes) + 1:
            output = op.run(classes) if op.run and set(after) <= {0, 1} else None
            grew = (
                output is not None
                and output.ndim > 2
                and op.detail.channels_before == 1 < min(output.shape[0], 5 * len(classes))
            )
            stacked = state.stacked or (grew and not op.detail.resized)
            return state._replace(
                classes=classes if set(after) <= set(classes) and op.detail.resized else after, stacked=stacked
            )
        if (
            op.detail.resized
            and len(after) > len(classes)
            and classes[0] <= after[0]
            and after[-1] <= 1.3 * classes[-1]
        ):
            return self._blend(state, op._replace(detail=("a smooth mode", "code")), classes)
        if self._with_images(op.step) and not (len(classes) == len(after) == 2 and after[-1] >= 1):
            event = self._event(
                "altered-label", "warning", op, why="values", old=shown(classes), new=shown(after), shared=True
            )
            return self._harmed(state, event)
        return State(None, harms=state.harms + state.blurs)  # made into something else on purpose

    def _relabelled(self, state: State, op: Op, step: PlanStep) -> State:
        if step.known_as == "AsDiscreted":
            return self._discretised(state, op, step)
        if state.classes is None:
            return state._replace(classes=(0.0, 1.0)) if makes_classes(step, op.key) else state
        if step.known_as in ("LabelFilterd", "LabelToMaskd") and not state.stacked:
            kept = step.transform.converter
            if not set(state.classes) & set(getattr(kept, "applied_labels", None) or kept.select_labels):
                state = self._harmed(state, self._event("empty-label", "warning", op, why="filtered"))
        if step.known_as in _KEEP_CLASSES or state.classes is None:
            return state
        settled = State(None, harms=state.harms + state.blurs)
        if step.known_as == "MapLabelValued":
            targets = dict(step.transform.mapper.pair)
            return settled._replace(
                classes=tuple(sorted({float(targets.get(value, value)) for value in state.classes}))
            )
        if step.known_as in ("ConvertToMultiChannelBasedOnBratsClassesd", "LabelToMaskd", "LabelToContourd"):
            return settled._replace(classes=(0.0, 1.0), stacked=state.stacked or step.known_as.startswith("Convert"))
        return settled

    def _discretised(self, state: State, op: Op, step: PlanStep) -> State:
        width, threshold = own_argument(step, "to_onehot", op.key), own_argument(step, "threshold", op.key)
        exact = self._exact
        if own_argument(step, "argmax", op.key):
            count, exact = op.detail.channels_before, op.detail.channels_before > 1
            state = State(tuple(map(float, range(max(count, 2)))), harms=state.harms)
        if width is not None:
            strays = [value for value in state.classes or () if not -1 < value < width]
            if strays and exact:
                text = f"RuntimeError: index {int(strays[0])} is out of bounds for dimension 0 with size {width}"
                event = self._event(
                    "unexpected-class", "error", op, text, why="one-hot", found=shown(strays), width=width
                )
                state = self._harmed(state, event)
            elif state.classes and exact:
                state = self._cast(state, op._replace(detail=(None, "int64")), state.classes)
            state = State((0.0, 1.0), True, True, (), state.harms + state.blurs)
        if threshold is not None:
            after = sorted({float(value >= threshold) for value in state.classes or (-np.inf, np.inf)})
            if (
                len(after) == 1
                and state.classes
                and len(state.classes) > 1
                and (exact or after == [1.0] or state.stacked)
            ):
                event = self._event(
                    "altered-label", "warning", op, why="threshold", old=shown(state.classes), new=shown(after)
                )
                state = self._harmed(state, event)
            state = state._replace(
                classes=(0.0, 1.0), blurs=(), soft=False, stacked=state.stacked or op.detail.channels_before > 1
            )
        if own_argument(step, "rounding", op.key) and state.classes:
            rounded = tuple(sorted({float(round(value)) for value in state.classes}))
            state = state._replace(
                classes=rounded, blurs=() if rounded[-1] - rounded[0] <= 1 else state.blurs, soft=False
            )
        return state


def _merged(first: State, second: State) -> State:
    blurs = first.blurs + tuple(event for event in second.blurs if event not in first.blurs)
    harms = first.harms + tuple(event for event in second.harms if event not in first.harms)
    return first._replace(blurs=blurs, harms=harms, soft=first.soft or second.soft)


def _outcome(op: Op, classes: Sequence[float]) -> Classes | None:
    """The values that come out; for a random step, of the first draw that makes new ones."""
    few = classes if len(classes) <= MOST_REPLAYED else (*classes[: MOST_REPLAYED - 1], classes[-1])
    after = None
    for seed in range(DRAWS if op.random else 1):
        output = op.run((few[0], few[0], *few), seed) if op.run else None  # mostly background, as labels are
        if output is not None and output.size:
            after = tuple(np.unique(output.astype(float)).tolist())
            if not set(after) <= set(few):
                break
    return tuple(classes) if after == tuple(few) else after


def _thresholds(op: Op, classes: Classes) -> bool:
    """Whether it gives two values, and counts a nearly full voxel as full, which a cast or ``==`` does not."""
    clean = _outcome(op, (classes[0], classes[-1]))
    graded = _outcome(op, np.linspace(classes[0], classes[-1], 9).tolist())
    nearly_full = _outcome(op, (classes[0], classes[0] + 0.9 * (classes[-1] - classes[0])))
    return clean is not None and len(clean) == 2 and clean == graded == nearly_full
