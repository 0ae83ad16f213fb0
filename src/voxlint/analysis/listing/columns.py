"""The files of all cases, in one column for each key and for each place in a key's list."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix

from voxlint.analysis.run import Run
from voxlint.model.header import Header
from voxlint.model.value import Value

MOST_CHANNELS_LISTED = 16  # a longer list is one of slices or frames


@dataclass(frozen=True, eq=False)
class Column:
    """The files of all cases under one key, or at one place of a key's list."""

    key: Hashable
    channel: int | None  # its place, where the key holds a list
    is_label: bool
    is_helper: bool  # it marks a region for a step to use
    is_registration_side: bool
    value: Value  # the key at its last step, in a case that stands for all
    files: dict[int, str]  # by case, in the run's order
    headers: dict[int, Header]

    def __str__(self) -> str:
        return f"'{self.key}'" if self.channel is None else f"channel {self.channel} of '{self.key}'"

    @cached_property
    def affixes(self) -> tuple[str, str]:
        """What all its paths start with, and what they end with, backwards. Neither cuts a number or a word."""
        paths = list(self.files.values())
        return _common_start(paths), _common_start([path[::-1] for path in paths])

    @cached_property
    def middles(self) -> dict[int, str]:
        """The part of each path that differs between the cases."""
        start, end = map(len, self.affixes)
        return {case: path[start : len(path) - end] for case, path in self.files.items()}

    def is_named_unlike(self, other: Column) -> bool:
        """Whether every one of its paths starts or ends as none of the other's does."""
        return any(not (a.startswith(b) or b.startswith(a)) for a, b in zip(self.affixes, other.affixes))


def columns_of(run: Run) -> list[Column]:
    """The columns of a data list, images first. Files that cannot be read are left out."""
    roles, columns = run.roles, []
    for key, value in run.loaded.items():
        is_label = roles.is_meant_as_label(key)
        if not value.is_image or not (is_label or roles.guess(key, value).name in ("image", "label")):
            continue
        inputs = {case: given for case in run.order if (given := run.cases[case].inputs.get(key)) and given.header}
        headers = {case: given.header for case, given in inputs.items() if given.header}
        count = max((len(given.files) for given in inputs.values()), default=0)
        for channel in range(count if count <= MOST_CHANNELS_LISTED else 0):
            files = {case: given.files[channel] for case, given in inputs.items() if channel < len(given.files)}
            place = channel if count > 1 else None
            is_helper, is_side = roles.is_helper(key), roles.is_registration_side(key)
            columns.append(Column(key, place, is_label, is_helper, is_side, value, files, headers))
    return sorted(columns, key=lambda column: column.is_label)


def _common_start(paths: list[str]) -> str:
    """The prefix that all paths share, without cutting a word or number: ``case1`` is not the start of ``case10``."""
    affix = commonprefix(paths)  # noqa: RUF071 - by characters, as meant
    for is_of_kind in (str.isdigit, str.isalpha):
        if is_of_kind(affix[-1:]) and any(is_of_kind(path[len(affix) : len(affix) + 1]) for path in paths):
            while is_of_kind(affix[-1:]):
                affix = affix[:-1]
            break
    return affix
