"""A step raises on its input or its arguments.

For MONAI's own steps the exception comes from running MONAI on a tiny stand-in. For your own code it comes from a
real case. Code that fails only on stand-ins gets a `not-analysed` note instead, unless the stand-ins that it fails on
differ from the others only by a `Spec`'s higher classes. It is a warning where the example passes only because it
needs no resampling.

Bad:
    check_pipeline([load, T.Resized(keys, (32, 32, 16), mode=("bicubic", "nearest"))], keys, [pair])
Good:
    check_pipeline([load, T.Resized(keys, (32, 32, 16), mode=("trilinear", "nearest"))], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.checks._inversion import explained
from voxlint.model.finding import Finding
from voxlint.model.observations import InverseRaises, StepRaises
from voxlint.model.size import show
from voxlint.model.wording import quoted

_ADVICE = {
    "align_corners": "give align_corners for each key, with None for those in a nearest or area mode",
    "arguments for mode": "remove or correct that argument: the step passes those that it does not know to the padding",
    "Unsupported option": "correct the spelling, to one of the options that the error lists",
    "unexpected keyword": "correct the argument that the error names",
    "length equal to one": "give it a label with one channel; this one is already one-hot, or has no channel axis",
    "lazy 2D pipeline": "set lazy=False: this MONAI release cannot mix fired and skipped random steps in 2D",
    "could not be broadcast": "give the keys one size before this step, or a call each",
    "is negative": "call .copy() on the array after flipping or rotating it with NumPy",
    "bicubic": "write 'bilinear' in place of 'bicubic', which is for 2D only",
    "already exists": "choose another name, or delete the key first",
    "same type": "convert the keys alike, with EnsureTyped, before joining them",
}


def find(run: Run) -> Iterator[Finding]:
    for inverse in run.groups(InverseRaises):
        cause, fix = explained(inverse.what.why, inverse.first.keys[0], inverse.what.original, "image")
        yield run.finding(inverse, f"{run.at(inverse.step)}, raises on {quoted(inverse.keys)}", fix, [cause])
    for group in run.groups(StepRaises):
        what, step, raises = group.what, group.step, group.first.raises or ""
        at, on = run.at(step), f" on {quoted(group.keys)}" if group.keys else ""
        message = f"{at}, {'raises' if group.first.origin is None else 'may raise'}{on}"
        fix = next(
            (advice for text, advice in _ADVICE.items() if text in raises),
            "correct the argument or the input that the error names",
        )
        if what.latent:
            message = f"{at}, will raise{on} as soon as a file needs it to act"
        elif what.too_wide:
            message = f"{at}, pads {quoted(group.keys)} by more than its own size, which mode '{what.too_wide}' cannot"
            fix = "use mode 'constant' or 'edge'"
        elif what.holds:
            message, fix = (
                f"{at}, is given {what.holds}{on.replace(' on ', ' in ', 1)}",
                "load each key once, from a path",
            )
        details = [f"its shape there is {show(what.shape)}"] if what.shape else []
        yield run.finding(group, message, fix, details)
