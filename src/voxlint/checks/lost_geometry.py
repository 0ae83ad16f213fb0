"""A step reads an affine that was lost, or that no longer describes the voxels.

`ToNumpyd`, `track_meta=False` and code that returns a plain array drop the affine, and MONAI then assumes 1 mm in
RAS. `Transposed` and most user code move voxels and leave the affine as it was. Pictures and array files never had
one.

Bad:
    ct = {"image": Spec((64, 64, 32), spacing=(0.7, 0.7, 3))}
    load = T.LoadImaged("image", ensure_channel_first=True)
    check_pipeline([load, T.ToNumpyd("image"), T.Spacingd("image", 2.0)], None, [ct])
Good:
    ct = {"image": Spec((64, 64, 32), spacing=(0.7, 0.7, 3))}
    load = T.LoadImaged("image", ensure_channel_first=True)
    check_pipeline([load, T.Spacingd("image", 2.0), T.ToNumpyd("image")], None, [ct])
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.observations import LostGeometry
from voxlint.model.wording import quoted


def find(run: Run) -> Iterator[Finding]:
    seen: set[tuple[Hashable, str]] = set()
    for group in sorted(run.groups(LostGeometry), key=lambda group: group.severity == "note"):
        what, names = group.what, quoted(group.keys)
        why, reader, at = what.why, run.at(group.first.seen_at), run.at(group.step)
        if seen >= (causes := {(key, why) for key in group.keys}):
            continue
        seen |= causes
        later = group.first.seen_at
        needs = f"{reader}, needs the {what.needs} of {names}"
        message, fix = {
            "none": (
                f"{needs}, which has no affine, and assumes 1 mm in RAS",
                f"make it a MetaTensor with its affine, or size it with {run.spelling.name('Resize')}",
            ),
            "stated": (
                f"{needs}, which stands in its metadata but not in its affine",
                "pass affine= when you make the MetaTensor",
            ),
            "lost": (
                f"{at}, drops the affine of {names}, which {reader}, needs",
                f"move step {group.step} after step {later}, or return a MetaTensor with the right affine",
            ),
            "stale": (
                f"{at}, moves the voxels of {names} but not the affine that {reader}, reads",
                f"reorder axes with {run.spelling.name('Orientation')}, or move step {group.step} after step {later}",
            ),
        }[why]
        details = [f"MONAI takes {what.believed} for {what.actual}"] if what.believed != what.actual else []
        yield run.finding(group, message, fix, details)
