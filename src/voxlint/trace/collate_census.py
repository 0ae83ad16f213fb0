"""Which cases hold what at each place of an item, in time linear in the number of cases."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from math import prod
from typing import TypeAlias, TypeVar

from voxlint.model.layout import Layout, Leaf
from voxlint.model.size import typical
from voxlint.runtime.structure import MOST_UNLIKE, SHORT_LIST

Place: TypeAlias = tuple[Hashable, ...]
Trait = TypeVar("Trait", bound=Hashable)


class Census:
    """An index of the cases by the layout of their items. Distinct layouts are numbered, and answers are numbers."""

    def __init__(self, outputs: Iterable[tuple[int, Sequence[Layout]]]) -> None:
        members: dict[Layout, list[int]] = {}
        self.total = 0
        last: Layout | None = None
        cases: list[int] = []
        for index, layouts in outputs:
            self.total += bool(layouts)
            for layout in layouts:
                if layout is not last:
                    last, cases = layout, members.setdefault(layout, [])
                cases.append(index)
        self.layouts, self._members = list(members), list(members.values())
        holders: dict[Leaf, list[int]] = {}
        root = Leaf((), "dict", "dict")
        for number, layout in enumerate(self.layouts):
            if not layout.leaves or layout.leaves[0].path:
                holders.setdefault(root, []).append(number)
            for leaf in layout.leaves:
                holders.setdefault(leaf, []).append(number)
        self.places: dict[Place, dict[Leaf, list[int]]] = {}
        for leaf, numbers in holders.items():
            self.places.setdefault(leaf.path, {})[leaf] = numbers
        if len(self.layouts) > 1:
            for place in list(islice(self._unlike_elements(), MOST_UNLIKE)):
                self._spell_out(place)

    def cases(self, numbers: Iterable[int]) -> tuple[int, ...]:
        return tuple(sorted({case for number in numbers for case in self._members[number]}))

    def count(self, numbers: Sequence[int]) -> int:
        members = self._members
        return len(members[numbers[0]]) if len(numbers) == 1 else sum(len(members[number]) for number in numbers)

    def holders(self, place: Place) -> list[int]:
        return [number for numbers in self.places[place].values() for number in numbers]

    def split(self, place: Place, trait: Callable[[Leaf], Trait | None]) -> dict[Trait, list[int]]:
        """The layouts at a place by a trait of their leaf, without those for which it is ``None``."""
        groups: dict[Trait, list[int]] = {}
        for leaf, numbers in self.places[place].items():
            if (value := trait(leaf)) is not None:
                groups.setdefault(value, []).extend(numbers)
        return groups

    def ranked(self, groups: dict[Trait, list[int]]) -> list[Trait]:
        """The traits, commonest first. Ties go by the trait itself, so that the order of the cases has no say."""
        return sorted(groups, key=lambda trait: (-self.count(groups[trait]), repr(trait)))

    def chance_of_mixing(self, groups: Iterable[Sequence[int]], batch_size: int) -> float:
        """The chance that a batch drawn without replacement holds cases of more than one group."""
        counts = [self.count(numbers) for numbers in groups]
        total = sum(counts)
        drawn = min(batch_size, total)
        return 1 - sum(prod((count - i) / (total - i) for i in range(drawn)) for count in counts if count >= drawn)

    def in_metadata(self, place: Place) -> int:
        """The length of the path to the ``MetaTensor`` whose metadata holds this place, plus one; else 0."""
        for depth in range(len(place)):
            kinds = {leaf.kind for leaf in islice(self.places.get(place[:depth], ()), 16)}
            if "meta" in kinds and kinds.isdisjoint(("dict", "list")):
                return depth + 1
        return 0

    def _unlike_elements(self) -> Iterator[Place]:
        for place in self.places:
            parents = self.places.get(place[:-1], {}) if place and place[-1] != 0 else {}
            if len(parents) == 1:
                (parent,) = parents
                if parent.kind == "list" and parent.shape and typical(parent.shape[0]) > SHORT_LIST:
                    yield place

    def _spell_out(self, place: Place) -> None:
        """Add back an element that a long list omits for being like its first, where another case lists it."""
        first = (*place[:-1], 0)
        for number in sorted(set(self.holders(place[:-1])) - set(self.holders(place))):
            for leaf in self.layouts[number].leaves:
                if leaf.path[: len(first)] == first:
                    moved = leaf._replace(path=place + leaf.path[len(first) :])
                    self.places.setdefault(moved.path, {}).setdefault(moved, []).append(number)
