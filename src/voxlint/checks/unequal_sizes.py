"""A label ends at another size than its image, though it shows the same place.

That is right for a network whose output is coarser than its input, or covers only the centre. With most networks the
loss raises. It is a note, which `check_training` settles, unless the sizes are just one voxel apart.

Bad:
    steps = [load, T.Resized("image", (32, 32, 32)), T.Resized("label", (24, 24, 24), mode="nearest-exact")]
    check_pipeline(steps, keys, [pair])
Good:
    check_pipeline([load, T.Resized(keys, (32, 32, 32), mode=("trilinear", "nearest-exact"))], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.observations import UnequalSizes
from voxlint.model.size import show


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(UnequalSizes):
        (label, image), sizes = group.first.keys, group.what.sizes
        message = f"'{label}' ends at {show(sizes[0])}, and '{image}' at {show(sizes[1])}"
        fix = f"bring both to one size, as {run.spelling.name('ResizeWithPadOrCrop')} on both keys does"
        if group.severity == "note":
            fix = "nothing, if the network's output has the label's size; otherwise bring both to one size in one step"
        yield run.finding(group, message, fix, reason=lambda own: f"ends at {show(own.sizes[0])}")
