"""A step leaves an image constant, or nearly all of it on one value.

A CT window on an MR scan, on a CT that was saved without its offset of -1024, or a threshold that keeps the wrong side
raises nothing, and the network sees a silhouette. So does a min-max scaling after one stray voxel. These need
`voxels=True`. Headers show a scan that is resampled to a voxel or two, as when its spacing is in metres.

Bad:
    scan = {"image": 500 + 800 * torch.rand(1, 16, 16)}
    check_pipeline([T.ScaleIntensityRanged("image", -175, 250, 0, 1, clip=True)], "image", [scan], voxels=True)
Good:
    scan = {"image": 500 + 800 * torch.rand(1, 16, 16)}
    check_pipeline([T.NormalizeIntensityd("image")], "image", [scan], voxels=True)
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.engine.plan import PlanStep
from voxlint.model.finding import Finding
from voxlint.model.harms import Collapsed, FlatImage
from voxlint.model.privacy import private
from voxlint.model.spelling import Spelling
from voxlint.model.wording import quoted


def find(run: Run) -> Iterator[Finding]:
    for shrunk in run.groups(Collapsed):
        message = f"{run.at(shrunk.step)}, resamples {quoted(shrunk.keys)} to no more than two voxels along any axis"
        fix = "give pixdim and the files' spacings in one unit, such as millimetres"
        yield run.finding(shrunk, message, fix, [f"it {_spacing(shrunk.what)}"], reason=_spacing)
    for group in run.groups(FlatImage):
        what, names = group.what, quoted(group.keys)
        subject = names if what.channel is None else f"channel {what.channel} of {names}"
        message = f"{run.at(group.step)}, {_does(what, subject)}"
        details = [] if what.why == "cropped" else [private(f"it is given values of {what.given}")]
        fix = _fix(what, run.steps[group.step or 0], run.spelling)
        yield run.finding(group, message, fix, details, reason=lambda own: f"the step {_does(own, 'it')}")


def _spacing(what: Collapsed) -> str:
    return f"has a spacing of {'x'.join(f'{each:.4g}' for each in what.spacing)}"


def _does(what: FlatImage, subject: str) -> str:
    if what.why in ("constant", "cropped"):
        return f"leaves {subject} with one value throughout"
    if what.why == "outlier":
        return f"scales {subject} by a few stray voxels, which leaves the rest nearly constant"
    return f"clips {what.share:.1%} of {subject}, its background aside"


def _fix(what: FlatImage, step: PlanStep, spelling: Spelling) -> str:
    does = step.facts.intensity
    if what.why == "cropped":
        return f"crop where the anatomy is, as {spelling.name('CropForeground')} does"
    if what.why == "outlier":
        scaling = spelling.call("ScaleIntensityRangePercentiles", list(step.keys), "0.5, 99.5, 0, 1, clip=True")
        return f"scale by percentiles, with {scaling}"
    if what.why == "unshifted":
        normalise = spelling.name("NormalizeIntensity")
        return f"the window is for Hounsfield units: use {normalise} on MR, and restore a CT's offset"
    if does.keeps_above is not None or does.keeps_below is not None:
        return "above=True keeps the values above the threshold, and above=False those below: check the side"
    return "write the step for the values that it is given"
