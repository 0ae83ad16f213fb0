"""A step fills its border with a mirror image of one key, but not of the other.

Where the image is mirrored and its label is not, the copy of an organ is called background. Where only the label is,
a class lies on nothing. It is a note for a pad that only smaller scans would need.

Bad:
    check_pipeline([load, T.SpatialPadd(keys, 80, mode=("reflect", "constant"))], keys, [pair])
Good:
    check_pipeline([load, T.SpatialPadd(keys, 80, mode="reflect")], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from voxlint.analysis.fixes.per_key import entries_of
from voxlint.analysis.run import Run
from voxlint.engine.plan import PlanStep
from voxlint.engine.traits import Trait
from voxlint.model.finding import Finding, Severity
from voxlint.model.size import highest, lowest
from voxlint.model.value import Value

_COPYING = frozenset(("reflect", "reflection", "symmetric", "mirror", "wrap", "grid-wrap", "circular"))


def find(run: Run) -> Iterator[Finding]:
    for step, given in run.visits:
        if len(step.keys) < 2 or not _makes_a_border(step):
            continue
        argument = "mode" if step.has(Trait.PADS) else "padding_mode"
        if len(_COPYING.intersection(each := step.per_key(argument))) in (0, len(set(each))):
            continue
        modes = {key: entries[argument] for key, entries in entries_of(step).items()}
        images, labels = (
            [key for key in modes if run.role(key, run.first_case) == role] for role in ("image", "label")
        )
        copied = {modes[key] in _COPYING for key in images}
        if images and (odd := [key for key in labels if (modes[key] in _COPYING) not in copied]):
            image, label = images[0], odd[0]
            message = (
                f"{step}, fills the border of '{image}' by '{modes[image]}' and that of '{label}' by "
                f"'{modes[label]}', so they disagree there"
            )
            severity: Severity = "warning" if _surely_acts(run, step, given, image) else "note"
            yield run.about_step("mirrored-border", severity, step, message, f"set {argument}='{modes[image]}'")


def _surely_acts(run: Run, step: PlanStep, given: Value, key: Hashable) -> bool:
    if not step.has(Trait.PADS) or step.has(Trait.ADDS_BORDER):
        return True
    made = run.first.context.visits[step.index].values[key]
    return any(lowest(new) > highest(old) for new, old in zip(made.spatial, given.spatial))


def _makes_a_border(step: PlanStep) -> bool:
    """Whether the step may reach beyond the image. Resampling to another spacing stays within the image."""
    return step.has(Trait.PADS) or step.resampler in ("rotate", "grid", "field")
