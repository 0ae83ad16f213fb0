"""A step combines keys of different sizes.

`ConcatItemsd`, masks, shared noise and crops guided by `image_key` work voxel by voxel. Bring the keys onto one grid
first, with `ResampleToMatchd` where the files differ.

Bad:
    check_pipeline([load, T.Resized("image", (32, 32, 16)), T.ConcatItemsd(keys, "both")], keys, [pair])
Good:
    check_pipeline([load, T.ConcatItemsd(keys, "both")], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from voxlint.analysis.fixes.insertions import lacks_its_affine, onto_one_grid
from voxlint.analysis.fixes.keys import by_hand, joining
from voxlint.analysis.geometry.pair import Pair
from voxlint.analysis.run import Run
from voxlint.model.edits import Edit, worded
from voxlint.model.finding import Finding
from voxlint.model.observations import SizeMismatch
from voxlint.model.size import show
from voxlint.model.value import UNKNOWN
from voxlint.model.wording import quoted


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(SizeMismatch):
        keys, step = group.first.keys, group.step
        sure = group.severity == "error"
        message = f"{run.at(step)}, combines {quoted(group.keys)}, whose sizes {'differ' if sure else 'may differ'}"
        details = [f"{key} is {show(shape)}" for key, shape in zip(keys, group.what.shapes)]
        moved, kept = sorted(keys[:2], key=lambda key: run.roles.stated(key) != "label")
        case = run.earliest(group.by_case)
        fix, edits = _fix(run, case, step, moved, kept)
        yield run.finding(
            group,
            message,
            fix,
            details,
            edits if sure else (),
            reason=lambda own: f"is {' against '.join(map(show, own.shapes))}",
        )


def _fix(run: Run, case: int, step: int | None, moved: Hashable, kept: Hashable) -> tuple[str, list[Edit]]:
    state = None if step is None else run.trace(case).context.visits.get(step)
    before = state and state.previous
    if before and all(before.values.get(key, UNKNOWN).source for key in (moved, kept)):
        pair = Pair(run.examiner.plan, before, moved, kept)
        if len({value.source and value.source.size for value in pair.values}) > 1:
            return onto_one_grid(run, case, moved, kept)
        for each in (pair, pair.swapped):
            if (missed := each.skipped_steps()) and not each.has_own_steps():
                edits = joining(run, case, each.partner, {each.key: missed})
                return worded(edits) or by_hand({each.key: missed}), edits
        for blank, sound in ((moved, kept), (kept, moved)):
            if lacks_its_affine(run, case, blank, sound):
                return onto_one_grid(run, case, blank, sound)
    return "give them the same spatial steps", []
