"""Resamplings to a size that no one can mean: beyond any memory, or of a voxel or two."""

from __future__ import annotations

import os
from collections.abc import Hashable
from math import prod

from voxlint.engine.context import Context
from voxlint.engine.traits import Trait
from voxlint.model.affine import spacing
from voxlint.model.grid import Grid
from voxlint.model.harms import Collapsed, HugeResampling
from voxlint.model.size import highest, lowest
from voxlint.model.value import Value

WORKSTATION, ANY_MACHINE = 64e9, 4e12  # bytes
_FEW_VOXELS = 1 << 24
_OUTPUT, _GRID = 4, 8  # bytes for each channel of a voxel, and for each coordinate of its place in the input


def note_huge(context: Context, key: Hashable, value: Value, made: Grid) -> None:
    """Record a resampling beyond the memory, by the least that it holds at once for the least size that it can give."""
    size = tuple(map(lowest, made.size))
    voxels = prod(size)
    if voxels < _FEW_VOXELS:
        return
    grid = 0 if context.step.resampler == "interpolate" else _GRID * len(size)
    needed = voxels * (_OUTPUT * lowest(value.lead or 1) + grid)
    if needed >= ANY_MACHINE or needed > max(WORKSTATION, _installed()):
        huge = HugeResampling(size, needed, spacing(value.grid.affine)[: len(size)])
        if needed >= ANY_MACHINE:
            context.note(huge, "error", key, raises="RuntimeError: DefaultCPUAllocator: can't allocate memory")
        else:
            context.note(huge, "warning", key)


def note_collapse(context: Context, key: Hashable, value: Value, made: Grid) -> None:
    old = value.grid.size
    if (
        made.size[0] in (1, 2)
        and context.step.has(Trait.RESPACES)
        and max(map(highest, made.size)) <= 2
        and max(map(lowest, old)) >= 16
    ):
        context.note(Collapsed(spacing(value.grid.affine)[: len(old)]), "warning", key)


def _installed() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return 0
