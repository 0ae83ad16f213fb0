"""Of two files that disagree, finds the one that differs from the rest of the data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence

from voxlint.analysis.geometry.placement import is_blank
from voxlint.analysis.run import Run
from voxlint.model.affine import axcodes, spacing
from voxlint.model.header import Header

_DEFAULTS = {("voxel", (1, 1, 1)), ("origin", (0, 0, 0))}  # what a script leaves that does not pass them on


def odd_partners(run: Run, cases: Collection[int], key: Hashable, partner: Hashable) -> set[int]:
    """Those of ``cases`` in which the partner's header is the less usual one.

    Where the other cases do not tell, a blank affine beside a real one does.
    """
    pairs = {
        number: (mine.header, theirs.header)
        for number, case in enumerate(run.cases)
        if (mine := case.inputs.get(key)) and mine.header and (theirs := case.inputs.get(partner)) and theirs.header
    }
    sound = [pair for number, pair in pairs.items() if number not in cases]
    usual = [_Usual([pair[side] for pair in sound]) for side in (0, 1)]
    found = set()
    for number in pairs.keys() & cases:
        own, other = pairs[number]
        if not (own.located and other.located):
            continue
        lead = usual[1].oddness(other) - usual[0].oddness(own)
        lost = is_blank(other.affine) and not is_blank(own.affine) and own.shape[:3] == other.shape[:3]
        if lead > 0 or (lead == 0 and lost):
            found.add(number)
    return found


class _Usual:
    """What the sound files under one key have in common."""

    def __init__(self, headers: Sequence[Header]) -> None:
        self._count, self._seen = len(headers), Counter(trait for header in headers for trait in _traits(header))
        self._box = [(min(axis), max(axis)) for axis in zip(*(header.affine[3::4] for header in headers))]

    def oddness(self, header: Header) -> int:
        """The number of ways in which a header stands out. A default is odd even where some other files have it."""
        if not self._count:
            return 0
        traits, origin = _traits(header), header.affine[3::4]
        unseen = sum(trait not in self._seen for trait in traits)
        defaults = sum(2 * self._seen[trait] <= self._count for trait in traits & _DEFAULTS)
        reach = max(high - low for low, high in self._box) + 1
        return (
            unseen + defaults + any(not low - reach < at < high + reach for at, (low, high) in zip(origin, self._box))
        )


def _traits(header: Header) -> set[Hashable]:
    """What the files of one data set tend to share."""
    return {
        ("blank", is_blank(header.affine)),
        ("axes", axcodes(header.affine)),
        ("voxel", tuple(round(length, 2) for length in spacing(header.affine))),
        ("origin", tuple(round(at) for at in header.affine[3::4] if abs(at) < 1e9)),
        ("plane", header.shape[:2]),
        ("depth", header.shape[2:]),
    }
