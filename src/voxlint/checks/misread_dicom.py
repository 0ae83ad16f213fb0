"""A DICOM file or series loads without an error, but not as it was scanned.

Both of MONAI's readers spread the slices evenly, so a missing one shifts the anatomy. Of several series in a folder,
`ITKReader` takes the first and `PydicomReader` stacks them all. `PydicomReader` also sorts by InstanceNumber, leaves
MONOCHROME1 inverted, takes 1 mm for a file without position tags, ignores the rescaling of an enhanced file, and swaps
the frames of a cine loop or a multi-frame volume with its rows. `ITKReader` drops the tilt of a gantry. What a step of
your own may put right is a note, and so is what no step depends on.

Bad:
    check_pipeline([T.LoadImaged("image")], None, [{"image": series("ct", heights=(0, 2, 4, 10, 12))}])
Good:
    check_pipeline([T.LoadImaged("image")], None, [{"image": series("ct", heights=(0, 2, 4, 6, 8))}])
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from voxlint.analysis.run import Run
from voxlint.analysis.values.evaluator import each_after
from voxlint.engine.traits import Trait
from voxlint.model.finding import Finding
from voxlint.model.history import IntensityMap, UserCode
from voxlint.model.value import UNKNOWN, Value

_ONE_SERIES = "keep each series in a folder of its own"
_CHOOSE = f"{_ONE_SERIES}, or pass series_name= with reader='ITKReader'"
_USE_ITK = "pass reader='ITKReader'"
_WORDING = {  # what follows the key, and the fix
    "gaps": ("has slices that are not evenly spaced", "fetch the missing slices, or resample it from their positions"),
    "repeats": ("has several slices at one position", "keep one phase or echo in each folder"),
    "order": ("is stacked out of order", f"{_USE_ITK}, which sorts by position"),
    "merged": ("is stacked from several series", _ONE_SERIES),
    "chosen": ("is one of several series, whichever comes first", _CHOOSE),
    "largest": ("is one of several series, and happens to be the longest", _CHOOSE),
    "inverted": ("arrives with black and white inverted", f"{_USE_ITK}, which inverts it and adds a depth of 1"),
    "unplaced": ("is given a spacing of 1 mm that it does not have", f"{_USE_ITK}, or set the affine after loading"),
    "tilt": (
        "arrives sheared",
        "pass reader='PydicomReader', whose affine keeps the tilt, or convert it with dcm2niix",
    ),
    "unscaled": ("arrives as stored, without its rescaling", f"{_USE_ITK}, which applies it"),
    "frames": ("has its frames swapped with its rows", f"pass swap_ij=False to keep the frames first, or {_USE_ITK}"),
}


def find(run: Run) -> Iterator[Finding]:
    flawed: dict[tuple[Hashable, str], dict[int, str]] = {}
    for case in run.order:
        for key, given in run.cases[case].inputs.items():
            if given.header is None:
                continue
            for flaw in given.header.flaws:
                flawed.setdefault((key, flaw.kind), {}).setdefault(case, flaw.evidence)
    for (key, kind), reasons in flawed.items():
        what, fix = _WORDING[kind]
        message = f"'{key}' {what}: {next(iter(reasons.values()))}"
        harms = _harms(run, key, kind, len(reasons) == len(run.cases))
        yield run.about_cases("misread-dicom", "warning" if harms else "note", [key], reasons, message, fix)


def _is_inverted(value: Value) -> bool:
    """Whether the pipeline's maps of intensities invert the image."""
    ramp = np.concatenate([np.linspace(0, 1, 5), np.geomspace(2, 65535, 30)])
    outputs = (each_after(op, ramp) for op in value.history.ops() if isinstance(op, IntensityMap))
    return sum(bool(output[0] > output[-1]) for output in outputs) % 2 == 1


def _harms(run: Run, key: Hashable, kind: str, in_all: bool) -> bool:
    if kind not in ("inverted", "unplaced", "frames", "tilt", "unscaled"):
        return kind != "largest"
    steps = [step for step in run.steps if key in step.keys or not step.keys]
    value = run.loaded.get(key, UNKNOWN)
    if any(step.rule is None for step in steps) or any(isinstance(op, UserCode) for op in value.history.ops()):
        return False
    if kind == "inverted":
        return not in_all or not _is_inverted(value)
    if kind == "unplaced":
        return any(step.has(Trait.RESPACES) or step.has(Trait.REORIENTS) for step in steps)
    if kind == "tilt":
        return any(step.has(Trait.READS_AFFINE) for step in run.steps)
    if kind == "unscaled":  # scaling by an image's own statistics undoes it
        scalings = [step.facts.intensity for step in steps if step.facts.intensity.rescales]
        cuts = any(step.has(Trait.MAPS_VALUES) for step in steps)
        return cuts or any(each.window for each in scalings) or not (in_all or scalings)
    takes_frames = any(step.argument("channel_dim", key) == 1 for step in steps)
    is_channel = value.source is not None and value.source.header.channel_dim == 1
    return value.grid.stale is None and not takes_frames and not is_channel
