"""The voxels of one case, under ``voxels=True``. Each file is read once, and dropped with the case."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from voxlint.analysis.looks import Look, look_at, voxels_of
from voxlint.data.foreground import Box, foreground_box
from voxlint.model.event import Event
from voxlint.model.header import Unreadable, VoxelSummary
from voxlint.model.value import Source, Value
from voxlint.readers import NotChecked

if TYPE_CHECKING:
    from voxlint.trace.context import Context


class CaseVoxels:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self._read: dict[Hashable, tuple[np.ndarray, Look] | None] = {}

    def _voxels(self, source: Source) -> tuple[np.ndarray, Look] | None:
        name = (source.key, source.step)
        if name not in self._read:
            self._read[name] = None
            try:
                array = voxels_of(source)
                self._read[name] = None if array is None else (array, look_at(array))
            except NotChecked as skipped:
                self.events.append(
                    Event(
                        "not-analysed", "note", source.step, (source.key,), {"why": f"{skipped.path} {skipped.cause}"}
                    )
                )
            except Unreadable as error:
                self.events.append(
                    Event("bad-file", "error", source.step, (source.key,), {"path": error.path, "cause": error.cause})
                )
        return self._read[name]

    def look(self, source: Source) -> Look | None:
        read = self._voxels(source)
        return read and read[1]

    def summary(self, source: Source | None) -> VoxelSummary | None:
        look = source and self.look(source)
        return look.summary if look else None

    def foreground(self, context: Context, value: Value, cropper: Any) -> Box | None:
        """The box that ``CropForegroundd`` will cut, where no draw comes before it."""
        read = value.source and self._voxels(value.source)
        return foreground_box(context, value, read[0], cropper) if read else None
