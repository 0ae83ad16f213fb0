"""Of two files that disagree, finds the one that differs from the rest of the data."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from voxlint.analysis.geometry.placement import is_blank
from voxlint.analysis.run import Run
from voxlint.model.affine import axcodes, spacing
from voxlint.model.header import Header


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
    usual = [set().union(*(_traits(pair[side]) for pair in sound)) for side in (0, 1)]
    found = set()
    for number in pairs.keys() & cases:
        own, other = pairs[number]
        if not (own.located and other.located):
            continue
        lead = len(_traits(other) - usual[1]) - len(_traits(own) - usual[0])
        lost = is_blank(other.affine) and not is_blank(own.affine) and own.shape[:3] == other.shape[:3]
        if lead > 0 or (lead == 0 and lost):
            found.add(number)
    return found


def _traits(header: Header) -> set[Hashable]:
    """What the files of one data set tend to share."""
    voxel = tuple(round(length, 2) for length in spacing(header.affine))
    origin = tuple(round(at) for at in header.affine[3::4] if abs(at) < 1e9)
    traits = (is_blank(header.affine), axcodes(header.affine), voxel, origin, header.shape[:2], header.shape[2:])
    return set(enumerate(traits))
