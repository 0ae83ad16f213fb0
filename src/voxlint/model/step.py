"""One row of a report."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from voxlint.model.case import Basis
from voxlint.model.size import Exact, Shape, Span


@dataclass(frozen=True)
class Step:
    """One transform, as it acts on the case that the report shows."""

    index: int
    name: str
    reads: tuple[Hashable, ...]
    writes: tuple[Hashable, ...]  # includes what it creates
    shapes: Mapping[Hashable, tuple[Exact | Span, ...] | None]  # of each array after it; None where unknown
    basis: Basis
    creates: tuple[Hashable, ...] = ()
    removes: tuple[Hashable, ...] = ()
    patches: Shape = ()  # the lengths of the lists around the dictionary after it
    within: str = ""  # the random container that holds it, such as "OneOf"
    location: str = ""  # where it is written, such as a bundle's config id
    random: bool = False  # it draws random numbers
    arguments: str = ""  # those that tell it from other steps of its name, such as "spatial_axis=0"
    split: str = ""  # such as "training", where a report covers several pipelines
    named: tuple[Hashable, ...] = ()  # the keys that its arguments give, or that its rule makes of those
    part: str = ""  # such as "network" or "loss", where it comes after the loader and is no step of a pipeline
    keys: tuple[Hashable, ...] = ()  # its argument of that name
    singles: tuple[str, ...] = ()  # the arguments that its source is known to give one value, and no list
