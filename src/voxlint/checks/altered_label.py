"""An intensity, fill or padding step invents classes in a label, or overwrites parts of it.

voxlint runs the step on the label's classes to see what comes out, so a fixed scaling that turns a 0/255 mask into 0
and 1 passes. Zeros padded around a one-hot label belong to no class, not even the background.
`ResampleToMatchd` draws a cropped mask out to the image's edge unless it has `padding_mode="zeros"`. A step that only
erases or merges classes is a `lost-class`. A label of probabilities may be interpolated, but not scaled or augmented
along with the image.

Bad:
    check_pipeline([load, T.NormalizeIntensityd(keys)], keys, [pair])
Good:
    check_pipeline([load, T.NormalizeIntensityd("image")], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.fixes.insertions import lacks_its_affine
from voxlint.analysis.fixes.keys import leaving, leaving_by_hand, padded_apart, with_empty_border
from voxlint.analysis.run import Run
from voxlint.model.edits import Edit, worded
from voxlint.model.finding import Finding
from voxlint.model.harms import AlteredLabel, shown
from voxlint.model.wording import quoted


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(AlteredLabel):
        what, step, names = group.what, run.steps[group.step or 0], quoted(group.keys)
        details: list[str] = []
        edits: list[Edit] = []
        fix = leaving_by_hand(step, group.keys)
        if step.rule and (what.why == "holes" or (what.why != "fill" and what.with_images)):
            edits = leaving(step, group.keys)
        if what.why == "no class":
            message = f"{step}, pads the one-hot label {names} with voxels that belong to no class"
            fix = "encode one-hot after the spatial steps"
        elif what.why == "fill":
            message = f"{step}, pads the label {names} with {shown(what.new)}, which is not one of its classes"
            fix = "let the step pad with 0" if step.random else f"pad {names} in a call of its own, with 0"
            edits = padded_apart(step, group.keys) if step.rule else []
        elif what.why == "smear":
            case = run.earliest(group.by_case)
            if lacks_its_affine(run, case, group.first.keys[0], step.option("key_dst")):
                continue  # it is misplaced altogether
            message = f"{step}, repeats the edge of the label {names} across the rest of the new grid"
            fix = f"give {names} padding_mode='zeros'"
            details = ["it covers only part of that grid; a class that touches its edge is drawn out"]
            edits = with_empty_border(run, case, step, group.keys)
        elif what.why == "holes":
            message = f"{step}, overwrites parts of the label {names}"
        else:
            message = f"{step}, changes the {'classes' if what.why == 'values' else what.why} of the label {names}"
            details = [f"{shown(what.old)} become {shown(what.new)}"]
        yield run.finding(group, message, worded(edits) or fix, details, edits)
