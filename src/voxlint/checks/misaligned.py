"""Keys that belong together end in different places.

voxlint follows where each voxel lies, and allows about one voxel of difference. Keys part when a spatial step leaves
one out, when each draws its own random move, or when their files disagree: they lie on different grids or in different
places, one has its axes in another order, or one has lost its affine. The file that differs from the rest of the data
is named.

Separate calls with equal geometry agree. So do a target that is smaller than its tile, a latent image, two views of
one image, and the two sides of a registration. A label left at its native size for scoring is a note.

Bad:
    check_pipeline([load, T.RandFlipd("image", prob=0.5)], keys, [pair])
Good:
    check_pipeline([load, T.RandFlipd(keys, prob=0.5)], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from voxlint.analysis.fixes.insertions import lacks_its_affine, onto_one_grid
from voxlint.analysis.fixes.keys import by_hand, joining
from voxlint.analysis.geometry.odd_files import odd_partners
from voxlint.analysis.run import Group, Run
from voxlint.engine.traits import Trait
from voxlint.model.edits import Edit, worded
from voxlint.model.finding import Finding
from voxlint.model.observations import OF_FILES, Misaligned
from voxlint.model.privacy import concealed


def finding(location: str) -> Finding:
    """On a program's own loop."""
    message = "the loop flips, turns or shifts the image before the network, and gives this loss the label as it was"
    return Finding("misaligned", "warning", (), None, (), message, "do the same to the label", location=location)


def find(run: Run) -> Iterator[Finding]:
    warned = {group.step for group in run.groups(Misaligned) if group.severity == "warning"}
    for group in run.groups(Misaligned):
        if group.severity == "warning" or group.step not in warned:
            yield from (_finding(run, part, group) for part in _by_culprit(run, group))


def _by_culprit(run: Run, group: Group[Misaligned]) -> list[Group[Misaligned]]:
    """The group, split so that the first key of each part holds the files that are to be mended."""
    odd = odd_partners(run, group.by_case, *group.first.keys) if group.what.why in OF_FILES else set()
    if not odd:
        return [group]
    parts: dict[bool, Group[Misaligned]] = {}
    for case, event in group.by_case.items():
        if case in odd and isinstance(what := event.what, Misaligned):
            event = replace(
                event, keys=event.keys[::-1], what=replace(what, ends=what.ends[::-1], gaps=what.gaps[::-1])
            )
        parts.setdefault(case in odd, Group([event], dict.fromkeys((*event.keys, *group.keys)))).by_case[case] = event
    return list(parts.values())


def _finding(run: Run, group: Group[Misaligned], whole: Group[Misaligned]) -> Finding:
    (key, other), what, at = group.first.keys, group.what, run.at(group.step)
    case = run.earliest(group.by_case)
    why, skipped = what.why, what.skipped
    edits: list[Edit] = []
    reads_affine = group.step is not None and run.steps[group.step].has(Trait.READS_AFFINE)
    if why in ("alone", "separate") and reads_affine and lacks_its_affine(run, case, key, other):
        why = "grids"
    if why == "skipped" and skipped:
        message = f"'{key}' skips {at}, and no longer lies on '{other}'"
        missed = {keys[0]: each.skipped for each, keys in group.observed()}
        edits = joining(run, case, other, missed)
        fix = worded(edits) or by_hand(missed)
        if group.severity == "note":
            fix, edits = f"nothing, if it is meant to stay so, as for scoring after Invertd; otherwise {fix}", []
    elif why == "elsewhere" and not lacks_its_affine(run, case, key, other):
        message = f"the headers of '{key}' and '{other}' put them in different places, so resampling would empty one"
        fix = f"save '{key}' again with the right affine, or register it; see that both files show one case"
    elif why in OF_FILES:
        message = f"'{key}' and '{other}' lie on different grids, and nothing brings them together"
        if why == "grids":
            is_blank = lacks_its_affine(run, case, key, other)
            cause = f"the affine of '{key}' is blank" if is_blank else "their sizes or headers differ"
            message = f"{at}, parts '{key}' from '{other}', because {cause}"
        fix, edits = onto_one_grid(run, case, key, other)
        if why == "axes":
            message = f"'{key}' has the axes of '{other}' in another order"
        elif key != whole.first.keys[0] and lacks_its_affine(run, case, key, other):
            message = f"the affine of '{key}' is blank, and disagrees with that of '{other}'"
        elif key != whole.first.keys[0]:
            message = f"'{key}' differs from the rest of the data, and does not lie on '{other}'"
            if edits:
                fix = f"save '{key}' again on the grid of '{other}'; or, {onto_one_grid(run, case, other, key)[0]}"
                edits = []
        if what.transposed:
            loader = run.spelling.name("LoadImage")
            fix = f"load the picture in a {loader} of its own, with reverse_indexing=False; or transpose the other key"
    elif why == "separate":
        message = f"'{key}' and '{other}' are moved by separate calls, the first at {at}, and end apart"
        fix = "list both keys in one call, with a mode for each"
    else:
        message = f"{at}, moves '{key}' and '{other}' apart"
        fix = "move both keys alike; if the step is random, draw once for both"
    details = [f"{name} {end}" for name, end in zip((key, other), what.ends) if len(set(what.ends)) > 1]
    if details and len(set(map(concealed, what.ends))) == 1:  # only their origins differ, which are private
        details.append(f"{key} {what.gaps[0]}")
    if what.used_at is not None:
        details.append(f"{run.at(what.used_at)}, uses them voxel by voxel")
    found = run.finding(group, message, fix, details, edits, reason=lambda own: own.gaps[0])
    return replace(found, variant="files" if why in OF_FILES and why != "axes" else why)
