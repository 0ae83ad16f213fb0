"""Keys that belong together end in different places.

voxlint follows where each voxel lies, and allows about one voxel of difference. Keys part when a spatial step leaves
one out, when each draws its own random move, or when their files lie on different grids.

Separate calls with equal geometry agree. So do a target that is smaller than its tile, a latent image, two views of
one image, and the two sides of a registration. A label left at its native size for scoring is a note.

Bad:
    check_pipeline([load, T.RandFlipd("image", prob=0.5)], keys, [pair])
Good:
    check_pipeline([load, T.RandFlipd(keys, prob=0.5)], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.fixes.insertions import lacks_its_affine, onto_one_grid
from voxlint.analysis.fixes.keys import by_hand, joining
from voxlint.analysis.run import Group, Run
from voxlint.engine.traits import Trait
from voxlint.model.edits import Edit, worded
from voxlint.model.finding import Finding
from voxlint.model.observations import Misaligned


def finding(location: str) -> Finding:
    """On a program's own loop."""
    message = "the loop flips, turns or shifts the image before the network, and gives this loss the label as it was"
    return Finding("misaligned", "warning", (), None, (), message, "do the same to the label", location=location)


def find(run: Run) -> Iterator[Finding]:
    warned = {group.step for group in run.groups(Misaligned) if group.severity == "warning"}
    for group in run.groups(Misaligned):
        if group.severity == "warning" or group.step not in warned:
            yield _finding(run, group)


def _finding(run: Run, group: Group[Misaligned]) -> Finding:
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
    elif why in ("files", "grids"):
        message = f"'{key}' and '{other}' lie on different grids, and nothing brings them together"
        if why == "grids":
            message = f"{at}, parts '{key}' from '{other}', because their sizes or headers differ"
        fix, edits = onto_one_grid(run, case, key, other)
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
    if what.used_at is not None:
        details.append(f"{run.at(what.used_at)}, uses them voxel by voxel")
    return run.finding(group, message, fix, details, edits, reason=lambda own: own.gap)
