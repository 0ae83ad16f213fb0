"""None of a case's boxes or points lies on its image.

They are in voxels and are converted as if in millimetres, or the other way round; they are in LPS and the affine is in
RAS; or they are centres and sizes, and are taken for corners. `ClipBoxToImaged` then drops them without a word. They
are held against the whole file, so a crop that misses them is no finding.

Bad:
    case = {"image": Spec((1, 64, 64, 32)), "points": np.array([[[-80.0, 20.0, 300.0]]])}
    check_pipeline([], None, [case])
Good:
    case = {"image": Spec((1, 64, 64, 32)), "points": np.array([[[8.0, 20.0, 30.0]]])}
    check_pipeline([], None, [case])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.observations import StrayCoordinates
from voxlint.model.wording import quoted

_FRAMES = {"voxels": "voxel indices", "world": "world coordinates", "mirrored": "world coordinates in LPS"}


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(StrayCoordinates):
        taken, fits, names = group.what.taken, group.what.fits, quoted(group.keys)
        if taken == "corners":
            message = f"{run.at(group.step)}, takes {names} for two corners, and some boxes end before they start"
            yield run.finding(group, message, "give ConvertBoxToStandardModed their mode, such as 'cccwhd', before it")
            continue
        message = f"as {_FRAMES[taken]}, none of {names} lies on its image"
        if group.step is not None:
            message = f"{run.at(group.step)}, takes {names} for {_FRAMES[taken]}, and then none lies on its image"
        if not fits:
            fix = "check the order of their axes, their unit, and that they are this scan's"
        elif fits == "voxels":
            fix = f"remove step {group.step}, and move them with the image from the start"
        elif taken == "voxels":
            option = " and affine_lps_to_ras=True" if fits == "mirrored" else ""
            fix = f"convert them first, with AffineBoxToImageCoordinated or ApplyTransformToPointsd{option}"
        else:
            fix = f"pass affine_lps_to_ras={fits == 'mirrored'} to step {group.step}"
        yield run.finding(group, message, fix, [f"as {_FRAMES[fits]} they would"] if fits else [])
