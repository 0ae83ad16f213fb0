"""What the batching checks share: what they are given, and what they find at one place of an item."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from voxlint.engine.plan import PlanStep
from voxlint.engine.traits import Trait
from voxlint.model.case import Case
from voxlint.model.finding import Severity
from voxlint.model.layout import Batching, Layout
from voxlint.model.privacy import private
from voxlint.model.spelling import Spelling
from voxlint.model.wording import case_names, share
from voxlint.runtime.structure import SHORT_LIST
from voxlint.trace.collate import Style
from voxlint.trace.collate_census import Census, Place

MOST_GROUPS = 4  # named in a finding, or tried on a collate


class Fault(NamedTuple):
    """What keeps one place of the items from being batched.

    Faults with one reason, and the same step or cases, become one finding.
    """

    code: str
    severity: Severity
    reason: str
    place: Place
    cases: tuple[int, ...]
    step: int | None
    message: str  # "<>" stands for the names of the places, and "<is|are>" agrees with them
    fix: str
    details: tuple[str, ...]
    raises: str | None
    examples: tuple[tuple[Layout, Layout], ...]  # usual and odd items that would fail together
    refused: bool = False  # the default collates take no such value
    by_luck: bool = False  # as for a finding
    consequence: str = ""  # ends the message, once for all faults of a finding
    alternative: str = ""  # ends the fix, whichever that turns out to be


@dataclass(frozen=True)
class Batches:
    """The items of all cases and the way in which they are batched."""

    census: Census
    cases: Sequence[Case]
    batching: Batching
    style: Style
    example: bool
    blame: Callable[[Hashable], int | None]
    steps: Sequence[PlanStep]  # none where the items were really read
    spelling: Spelling

    @cached_property
    def meetings(self) -> set[frozenset[tuple[Layout, ...]]] | None:
        """The outputs that share each batch of several items; ``None`` where any can meet."""
        cases, planned = self.cases, self.batching.batches(len(self.cases))
        if planned is None:
            return None
        shared = (batch for batch in planned if len(batch) > 1)
        return {frozenset(cases[case].outputs for case in batch if case < len(cases)) for batch in shared}

    def cause(self, place: Place) -> int | None:
        return self.blame(place[0] if place else None)

    def step_name(self, index: int | None) -> str:
        if index is None or index >= len(self.steps):
            return "a step"
        step = self.steps[index]
        return f"{step} in a {step.within}" if step.within else str(step)

    def crops(self, index: int | None) -> bool:
        return any(step.index == index and step.has(Trait.CROPS) for step in self.steps)

    def advice(self, index: int | None) -> str:
        """How to stop that step from varying a size."""
        if index is None or index >= len(self.steps):
            return ""
        branches = "make every branch give <> one size, or fix the size after the container"
        return branches if self.steps[index].within else self.steps[index].facts.size_advice

    def some(self, cases: Sequence[int]) -> str:
        """How many cases these are, as in ``3 of 10,000 cases``.

        It is ``some draws`` where there are no other cases to differ from.
        """
        if len(cases) < self.census.total:
            return share(len(cases), len(self.cases))
        return "some patches" if self.batching.batch_size == 1 else "some draws"

    def evidence(self, place: Place, groups: Sequence[tuple[str, Sequence[int]]], more: int = 0) -> tuple[str, ...]:
        """A line for each group of layouts: what it holds, and its cases by name."""
        if self.example:
            return ()
        lines = []
        for what, numbers in groups:
            cases = self.census.cases(numbers)
            lines.append(f"{what}: {case_names(self.cases, cases, place[0] if place else None)}")
        return (*lines, f"and {more:,} more") if more > 0 else tuple(lines)

    def chance(self, groups: Sequence[Sequence[int]]) -> tuple[str, ...]:
        size = self.batching.batch_size
        if size < 2 or sum(map(self.census.count, groups)) > self.census.total:  # draws are at play
            return ()
        chance = self.census.chance_of_mixing(groups, size)
        if chance == 1:
            return ("every shuffled batch fails",)
        percent = "over 99" if chance > 0.99 else f"{100 * chance:.2g}"
        return (f"a shuffled batch of {size} fails {percent}% of the time",)

    def pairs(self, usual: int, odd: Sequence[Sequence[int]]) -> tuple[tuple[Layout, Layout], ...]:
        layouts = self.census.layouts
        return tuple((layouts[usual], layouts[numbers[0]]) for numbers in odd[:MOST_GROUPS])


def place_name(place: Place, metadata: int = 0) -> str:
    """The name of a place, such as ``'image'`` or ``item['target']['boxes']``.

    ``metadata`` is as ``Census.in_metadata`` gives it.
    """
    if len(place) == 1 and isinstance(place[0], str) and not metadata:
        return repr(str(place[0]))
    steps = []
    for depth, key in enumerate(place, 1):
        if depth == metadata:
            steps.append(".meta")
        steps.append(f"[{key_name(key, depth > 1)}]")
    return "item" + "".join(steps) if place else "the item"


def key_name(key: Hashable, nested: bool) -> str:
    """The keys of a sample's own dictionaries are data, and may be names or dates."""
    return private(repr(key), "...") if nested and key not in range(SHORT_LIST) else repr(key)
