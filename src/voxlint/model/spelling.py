"""How a fix names MONAI's transforms: in their dictionary form, or in their array form."""

from __future__ import annotations

from typing import NamedTuple


class Spelling(NamedTuple):
    """The form of the transforms that the user's pipeline is made of. Names are given in the array form."""

    keyed: bool

    def name(self, transform: str) -> str:
        return f"{transform}d" if self.keyed else transform

    def call(self, transform: str, keys: object, *arguments: object) -> str:
        """The code that makes the transform, such as ``AsDiscreted(['label'], threshold=0.5)``."""
        given = [repr(keys), *arguments] if self.keyed else arguments
        return f"{self.name(transform)}({', '.join(map(str, given))})"


KEYED, ARRAYS = Spelling(keyed=True), Spelling(keyed=False)
