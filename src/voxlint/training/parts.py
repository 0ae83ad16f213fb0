"""The parts that come after the loader, and what was found on the way through them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from torch import nn

from voxlint.analysis.run import Run
from voxlint.model.case import Case
from voxlint.model.spelling import KEYED, Spelling
from voxlint.training.answers import Goal
from voxlint.training.faults import BeyondMemory, NetworkRaises, Part, ResizedOutput, Split, TrainingFault
from voxlint.training.feed import Feed, Sizes
from voxlint.training.inferer import Inferer
from voxlint.training.inputs import InputCheck
from voxlint.training.postprocessing import Metric, steps_of
from voxlint.training.trial import Loss

Fault = TypeVar("Fault", bound=TrainingFault)
Place = tuple[Part, int]  # a part, and the position among its steps


@dataclass(frozen=True)
class Parts:
    """The network and the other parts after the loader. None of them holds a tensor on a GPU."""

    network: nn.Module | None = None
    loss: Loss | None = None
    inferer: Inferer | None = None
    post_pred: object = None
    post_label: object = None
    metric: Metric | None = None
    gpu_bytes: int | None = None  # of the GPU that the network is on

    def places(self, split: Split) -> dict[Place, object]:
        """What stands at each, in the order in which a batch meets them."""
        order: tuple[Part, ...] = ("network", "loss")
        if split == "validation":
            order = ("inferer", "network", "post_pred", "post_label", "metric")
        found: dict[Place, object] = {}
        for part in order:
            held = getattr(self, part)
            if part.startswith("post"):
                found.update({(part, position): step for position, step in enumerate(steps_of(held))})
            elif held is not None:
                found[part, 0] = held
        return found


@dataclass
class Followed:
    """One split, from its batch onwards."""

    split: Split
    feed: Feed
    parts: Parts
    cases: Sequence[Case] = ()
    first_step: int = 0  # the number of steps in the loader's pipeline
    faults: list[TrainingFault] = field(default_factory=list)
    shapes: dict[Place, dict[str, Sizes]] = field(default_factory=dict)  # of what each place was seen to make
    input_check: InputCheck | None = None
    least_bytes: int | None = None
    goal: Goal = field(default_factory=Goal)
    patch: Sizes = ()  # the one spatial size that was trained on, where validation has others and no inferer
    meets_label: bool = False  # the prediction is inverted onto the label's grid, wherever the image lies
    converts_label: bool = False  # post-processing gives the label the regions that it has in training
    spelling: Spelling = KEYED  # of the loader's transforms
    run: Run | None = None  # the loader's pipeline, where it was traced

    @cached_property
    def places(self) -> dict[Place, object]:
        return self.parts.places(self.split)

    def step_of(self, fault: TrainingFault) -> int | None:
        places, place = list(self.places), (fault.part, fault.position)
        return self.first_step + places.index(place) if place in places else None

    def of_kind(self, kind: type[Fault]) -> Iterator[Fault]:
        return (fault for fault in self.faults if isinstance(fault, kind))

    def add(self, *faults: TrainingFault) -> None:
        self.faults += faults

    def add_resized(self, input_check: InputCheck, output: Sizes, works: Sizes | None, error: str) -> None:
        """Add the sizes that the network rounds. They have one cause with those that it cannot take."""
        batch = next(iter(input_check.resized))
        cases = tuple(sorted({case for failed in input_check.resized for case in input_check.batches[failed]}))
        for position, fault in enumerate(self.faults):
            if isinstance(fault, NetworkRaises) and fault.remedy == "size":
                self.faults[position] = replace(fault, cases=tuple(sorted({*fault.cases, *cases})))
                return
        given, _ = input_check.shown[batch]
        self.add(
            ResizedOutput(
                part="network",
                severity=batch.severity,
                cases=cases,
                given=given,
                output=output,
                works=works,
                error=error,
            )
        )

    def drop_repeats(self, training: Followed) -> None:
        """Forget the faults that training has met already, where one change mends both splits."""
        known = {fault.shared_cause for fault in training.faults} - {None}
        self.faults = [fault for fault in self.faults if fault.shared_cause not in known]

    def needs(self, count: int, given: Sizes) -> None:
        self.least_bytes = count
        if self.parts.gpu_bytes and count > self.parts.gpu_bytes:
            self.add(BeyondMemory(part="network", needed=count, available=self.parts.gpu_bytes, given=given))


def name_of(part: object) -> str:
    part = getattr(part, "func", part) if type(part).__name__ == "partial" else part
    return str(getattr(part, "__name__", type(part).__name__))
