"""What a check says of one pipeline that was read. It needs no MONAI, so that it can come from the cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from voxlint.report.report import Report


class Verdict(NamedTuple):
    """The result of checking one pipeline."""

    report: Report | None
    obstacles: Sequence[tuple[str, str]]  # the location of each step that was not analysed, and why
    traced: bool  # some step was analysed
    is_disturbed: bool = False  # code hung or crashed in its run, which it may not do again
