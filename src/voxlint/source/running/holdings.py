"""Finds the data sets and pipelines that a stopped program holds outside its loaders, and the names of all."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType

from monai.transforms import Compose
from torch.utils.data import DataLoader, Dataset

from voxlint.source.running.origins import Origins, held_by


class Holdings:
    """``frames`` are the program's own, innermost first."""

    def __init__(self, loaders: Sequence[DataLoader], origins: Origins, frames: Sequence[FrameType]) -> None:
        self.loaders, self._origins = loaders, origins
        spaces = [vars(sys.modules["__main__"])]
        spaces += [space for frame in reversed(frames) for space in (frame.f_globals, frame.f_locals)]
        self._variables = {name: held for space in spaces for name, held in list(space.items())}

    def name_of(self, held: object) -> str:
        line = self._origins.line_of(held)
        names = (name for name, value in self._variables.items() if value is held)
        return (line and line.assigned) or next(names, line.function if line else type(held).__name__)

    @property
    def loose_datasets(self) -> list[Dataset]:
        """Those that no loader or other data set holds."""
        datasets = {id(each): each for each in self._variables.values() if issubclass(type(each), Dataset)}
        held = {id(each) for owner in (*self.loaders, *datasets.values()) for each in held_by(owner)}
        return [each for key, each in datasets.items() if key not in held]

    @property
    def pipelines(self) -> list[Compose]:
        return list({id(each): each for each in self._variables.values() if issubclass(type(each), Compose)}.values())
