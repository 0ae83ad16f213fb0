"""Made-up values for arguments that only a run would give.

A pipeline that needs any is checked with two sets of them, and only what is found both times is reported. In the first
set all unknowns of a kind are equal, and in the second they differ.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from inspect import Parameter
from typing import TypeVar

from voxlint.data.construction import Unbuildable
from voxlint.model.privacy import private

_Values = TypeVar("_Values")

LEFT_OUT = Parameter.empty  # in place of a value: the default will do

# By the parameter's name: the first value, the second, and what is added to the second for each further unknown.
_NUMBERS: dict[str, tuple[float, float, float]] = {
    r"prob": (0.5, 0.75, 0),
    r"pixdim|spacing": (1.0, 1.5, 0.25),
    r"size|roi|shape|border|margin": (96, 48, 16),
    r"^k$|num_|^n_|to_onehot|times|holes|classes": (4, 3, 1),
    r"lower": (1.0, 5.0, 0),
    r"upper": (99.0, 95.0, 0),
    r"min_zoom": (0.9, 0.8, 0),
    r"max_zoom": (1.1, 1.3, 0),
    r"a_min": (-200.0, 0.0, -1),
    r"a_max": (250.0, 1000.0, 1),
    r"min": (0.0, -1.0, 0),
    r"max|pos|neg|ratios": (1.0, 2.0, 0),
    r"gamma": (1.5, 2.0, 0.01),
    r"range|std|sigma|factor|offset|threshold|scale": (0.1, 0.6, 0.01),
    r"axis|axes|dim$": (0, 1, 0),
}
_CHOICES = {r"^(padding|pad)_mode$": (LEFT_OUT, LEFT_OUT), r"^mode$": ("nearest", LEFT_OUT), r"axcodes": ("RAS", "LPS")}
# These bear on no verdict that can be given without data.
_IMMATERIAL = r"dir|folder|path|postfix|_ext$|^reader$|^writer$|log|seed|^lazy$|^orig_meta|^meta_key|dtype"


class Assumptions:
    """One of the two sets of made-up values."""

    def __init__(self, second: bool) -> None:
        self._second = second
        self._order: dict[str, int] = {}

    def value(self, unknown: str, parameter: Parameter, whole: bool) -> object:
        """A value for the unknown of that name, as the ``whole`` argument or as an item. Raises ``Unbuildable``."""
        name, annotation = parameter.name, str(parameter.annotation)
        optional = whole and parameter.default is not Parameter.empty
        if optional and re.search(_IMMATERIAL, name):
            return LEFT_OUT
        if re.search(r"keys?$", name):
            last = (re.findall(r"[A-Za-z_]\w*", unknown) or [""])[-1]
            if not unknown.startswith("*") and re.search(r"(?i)(key|image|img|label|mask|seg)$", last):
                return last
        elif "bool" in annotation or isinstance(parameter.default, bool):
            return bool(parameter.default is True) != self._second
        elif choices := _matching(_CHOICES, name):
            if optional or LEFT_OUT not in choices:
                return choices[self._second]
            if name == "mode":
                return "bilinear" if self._second else "nearest"
        elif values := _matching(_NUMBERS, name) or _like(parameter):
            first, second, step = values
            return second + step * self._order.setdefault(unknown, len(self._order)) if self._second else first
        raise Unbuildable(f"its argument {name} is {unknown_value(unknown)}")


def unknown_value(name: str) -> str:
    """The phrase for an unknown. Its name is private, since it may quote a path."""
    return f"{private(name.lstrip('*')[:60], 'a value')}, which only a run would give"


def _matching(table: Mapping[str, _Values], name: str) -> _Values | None:
    return next((values for pattern, values in table.items() if re.search(pattern, name)), None)


def _like(parameter: Parameter) -> tuple[float, float, float] | None:
    if type(parameter.default) in (int, float):
        return parameter.default, parameter.default + 1, 0
    annotation = str(parameter.annotation)
    if "float" in annotation:
        return 0.5, 1.0, 0
    return (1, 2, 0) if "int" in annotation else None
