"""A class that a label's file holds does not reach the network.

A fixed crop misses the organ, a resize steps over a small lesion, a clean-up removes it, or a threshold, a window, a
filter or a converter was written for other class numbers. Random crops are not judged. It needs `voxels=True`, unless
the step erases the class by its value alone.

Bad:
    case = {"image": torch.rand(1, 32, 32), "label": torch.zeros(1, 32, 32)}
    case["label"][0, 2:6, 2:6] = 1
    check_pipeline([T.CenterSpatialCropd(keys, 16)], keys, [case], voxels=True)
Good:
    case = {"image": torch.rand(1, 32, 32), "label": torch.zeros(1, 32, 32)}
    case["label"][0, 2:6, 2:6] = 1
    check_pipeline([T.CenterSpatialCropd(keys, 28)], keys, [case], voxels=True)
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from voxlint.analysis.fixes.keys import leaving, leaving_by_hand
from voxlint.analysis.run import Group, Run
from voxlint.model.edits import Edit, worded
from voxlint.model.finding import Finding
from voxlint.model.harms import ErasedClass, LostClass, shown
from voxlint.model.wording import quoted, verb

_WIDER = "crop wider, or around the anatomy, as {crop} does"
_WORDS = {
    "crop": ("cuts away", _WIDER),
    "most": ("cuts away most of", _WIDER),
    "resampling": ("leaves no voxel of", "resample to a finer grid, and take patches if that is too large"),
    "converter": ("puts into no channel", "write the step for the class numbers that the files hold"),
    "filter": ("erases", "let the step treat each class apart, or spare small and enclosed ones"),
    "selection": ("leaves only background of", "select classes that the files hold"),
}


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(ErasedClass):
        yield _erased_by_value(run, group)
    for finding in _lost_voxels(run):
        yield replace(finding, variant="voxels")


def _erased_by_value(run: Run, group: Group[ErasedClass]) -> Finding:
    what, step, names = group.what, run.steps[group.step or 0], quoted(group.keys)
    old, new = shown(what.old), shown(what.new)
    edits: list[Edit] = []
    if what.why == "threshold":
        message = f"{step}, turns all classes of the label {names} ({old}) into {new}"
        fix = "put the threshold between the background and the first class; a value equal to it counts as 1"
    elif what.why == "wiped":
        message = f"{step}, turns the mask {names} from {old} into {new}"
        fix = f"write it for a mask of {old}; x > 0 suits any"
    elif what.why == "filtered":
        does, fix = _WORDS["selection"]
        message = f"{step}, {does} {names}"
    else:
        message = f"{step}, turns the classes of the label {names} ({old}) into {new}"
        if step.rule and what.with_images:
            edits = leaving(step, group.keys)
        fix = worded(edits) or leaving_by_hand(step, group.keys)
    finding = run.finding(group, message, fix, edits=edits, reason=lambda own: f"is left with {shown(own.new)}")
    return replace(finding, variant="emptied" if what.new == (0,) else "merged")


def _lost_voxels(run: Run) -> Iterator[Finding]:
    for group in run.groups(LostClass):
        does, fix = _WORDS[group.what.why]
        if fix == _WIDER and run.steps[group.step or 0].option("source_key") is not None:
            fix = "give it a select_fn that takes in all the anatomy, or crop where only the background is 0 or less"
        fix = fix.format(crop=run.spelling.name("CropForeground"))
        classes = sorted({name for event in group.by_case.values() for name in event.what.classes})  # type: ignore[attr-defined]
        message = f"{run.at(group.step)}, {does} {_named(classes)} of {quoted(group.keys)}"
        finding = run.finding(group, message, fix, reason=lambda own: f"loses {_named(list(own.classes))}")
        if group.what.why != "selection":
            yield finding
        elif not any(_holds_classes(run, case, key) for case in range(len(run.cases)) for key in group.keys):
            yield replace(finding, severity="note" if run.scope.example else "warning")


def _named(classes: list[float]) -> str:
    return f"{verb(classes, 'class', 'classes')} {shown(classes)}"


def _holds_classes(run: Run, case: int, key: object) -> bool:
    """Whether the case ends with any class. If one case does, the others merely lack the class that is selected."""
    ends = (each for given in run.cases[case].inputs.values() for each in given.delivered if each.key == key)
    return any(after for each in ends for _, after in each.shares.values())
