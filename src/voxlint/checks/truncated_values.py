"""A cast to integers cuts values off.

A cast does not round: a class stored as 0.99 becomes 0, a class above 255 wraps in `uint8`, and an image scaled to
0..1 becomes black.

Bad:
    check_pipeline([load, T.ScaleIntensityd("image"), T.CastToTyped(keys, torch.uint8)], keys, [pair])
Good:
    steps = [load, T.ScaleIntensityd("image"), T.CastToTyped("label", torch.uint8)]
    check_pipeline(steps, keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.harms import TruncatedValues, shown
from voxlint.model.wording import quoted


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(TruncatedValues):
        what, names = group.what, quoted(group.keys)
        message = f"{run.at(group.step)}, casts {names} to {what.dtype}"
        if what.why == "image":
            message, fix = f"{message} when its values are {what.range}", f"keep {names} in a floating-point type"
        elif what.why == "thresholded":
            message, fix = f"{message}, along with a label", f"take {names} out of that step"
        elif what.why == "soft":
            message, fix = (
                f"{message} after it was interpolated, which shaves its edges",
                "threshold it at 0.5 first, or keep it floating-point",
            )
        else:
            message = f"{message}, which turns {shown(what.old)} into {shown(what.new)}"
            fix = "use a wider type, such as int16"
            if any(value % 1 for value in what.old):
                rounding = run.spelling.call("AsDiscrete", list(group.keys), "rounding='torchrounding'")
                fix = f"round first, with {rounding}"
        yield run.finding(group, message, fix)
