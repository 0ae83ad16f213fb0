"""What can be wrong between the batch and the score."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from voxlint.model.finding import Severity
from voxlint.model.observations import InversionFault
from voxlint.training.feed import Sizes

Part = Literal["network", "loss", "inferer", "post_pred", "post_label", "metric"]
TITLES: dict[Part, str] = {
    "network": "network",
    "loss": "loss",
    "inferer": "inferer",
    "post_pred": "post-processing",
    "post_label": "post-processing of the label",
    "metric": "metric",
}
Split = Literal["training", "validation"]
ActivationFlaw = Literal[
    "missing", "doubled", "stacked", "not log", "overlap", "no background", "one channel", "axis", "range"
]
# A change with which the part was seen to run. "resize" gives the label the size of an output that is unlike the
# image's; "label size" gives it the image's size, which the output has too.
Remedy = Literal[
    "size", "channels", "rank", "dtype", "batch", "classes", "long", "float", "squeeze", "unsqueeze", "one-hot",
    "argmax", "first", "heads", "sigmoid", "mean", "resize", "label size", "discrete", "channel axis", "detached",
    "text",
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class TrainingFault:
    part: Part
    severity: Severity = "warning"
    cases: tuple[int, ...] = ()  # of its split; none where no case is more at fault than another
    position: int = 0  # among the steps of a post-processing

    @property
    def shared_cause(self) -> Hashable:
        """A value that is equal for faults of both splits which one change mends, and ``None`` for any other."""
        return None


@dataclass(frozen=True, kw_only=True)
class PartRaises(TrainingFault):
    severity: Severity = "error"
    error: str
    given: tuple[Sizes, ...]  # the shapes of what it was given
    remedy: Remedy | None = None
    channels: int = 0  # of the output, with which a loss was seen to run

    @property
    def shared_cause(self) -> Hashable:
        if self.remedy == "batch":
            return "squeeze"
        return self.remedy if self.remedy == "channel axis" else None


@dataclass(frozen=True, kw_only=True)
class NetworkRaises(PartRaises):
    module: str = ""  # the innermost one, as "model.1.submodule (SkipConnection)"
    dtype: str = "float32"
    works: Sizes | None = None  # the nearest input that does, not smaller where there is a choice
    smaller: Sizes | None = None  # the nearest below, where that is nearer still
    multiple: Sizes = ()  # what each axis must be a multiple of, where that is the rule
    is_window: bool = False
    backward: bool = False

    @property
    def shared_cause(self) -> Hashable:
        if self.remedy in ("size", None):
            return self.remedy, self.module, self.given[0][1:]
        return self.remedy


@dataclass(frozen=True, kw_only=True)
class ResizedOutput(TrainingFault):
    """For some sizes the output is not as large as the input, and the label no longer fits it."""

    severity: Severity = "error"
    given: Sizes
    output: Sizes
    works: Sizes | None
    error: str


@dataclass(frozen=True, kw_only=True)
class ClassWithoutOutput(TrainingFault):
    classes: tuple[float, ...]
    channels: int
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class OutputWithoutClass(TrainingFault):
    severity: Severity = "note"
    unused: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class WrongActivation(TrainingFault):
    why: ActivationFlaw
    activation: str  # the network's own; empty where it has none
    channels: int
    numbers: tuple[float, ...] = ()  # the lowest loss that it allows; or the range of the targets
    axis: int = 1  # that a softmax runs along


@dataclass(frozen=True, kw_only=True)
class NoGradient(TrainingFault):
    why: Literal["dead", "one channel", "jumps", "cases"] = "dead"
    channels: tuple[int, ...]  # none where only one term of the loss gives no gradient
    of: int


@dataclass(frozen=True, kw_only=True)
class Broadcast(TrainingFault):
    over: Literal["batch", "channels", "label"]
    holds_classes: bool  # one for each channel


@dataclass(frozen=True, kw_only=True)
class MisleadingLoss(TrainingFault):
    why: Literal["reversed", "swapped", "scrambled", "endless", "unbounded", "not finite", "empty"]
    numbers: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class OtherPlanes(TrainingFault):
    cut: int  # the axis of the volume that the inferer slices
    trained: int


@dataclass(frozen=True, kw_only=True)
class WrongScore(TrainingFault):
    why: Literal["blind", "not best", "soft", "unscored", "ranks", "erased", "undefined", "background"]
    numbers: tuple[float, ...] = ()  # the right answer's score and the best one; or the share of a class that is erased
    channel: int = 0
    remedy: Remedy | None = None


@dataclass(frozen=True, kw_only=True)
class MisplacedThreshold(TrainingFault):
    why: Literal["logits", "doubled", "offset"]
    threshold: float = 0.0


@dataclass(frozen=True, kw_only=True)
class WrongInversion(TrainingFault):
    why: InversionFault | Literal["interpolated", "saved", "other grid"]
    key: Hashable
    other: Hashable = None
    step: int | None = None  # of the validation pipeline
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class BeyondMemory(TrainingFault):
    needed: int
    available: int
    given: Sizes


@dataclass(frozen=True, kw_only=True)
class NotFollowed(TrainingFault):
    """What could not be checked."""

    severity: Severity = "note"
    why: Literal[
        "cannot run", "output", "behaviour", "real labels",
        "inversion", "activation", "input", "raises", "stopped",
    ]  # fmt: skip
    error: str = ""
