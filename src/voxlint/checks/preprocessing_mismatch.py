"""Training and evaluation hand the network different orientation, spacing, channels, intensities or classes.

Effects are compared, not class names. Both pipelines are traced without their random steps, and their real steps are
run on the same made-up voxels. Patches in training and whole volumes in evaluation agree, as do class numbers and
their one-hot form. A difference that shows only for values that the files do not hold is a note.

Bad:
    window = T.ScaleIntensityRanged("image", -160, 240, 0, 1, clip=True)
    compare_pipelines([load, window], [load, T.ScaleIntensityd("image")], keys, pair)
Good:
    window = T.ScaleIntensityRanged("image", -160, 240, 0, 1, clip=True)
    compare_pipelines([load, window, T.RandFlipd(keys)], [load, window], keys, pair)
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from voxlint.analysis.comparison.cases import Differences
from voxlint.analysis.comparison.difference import Difference, Side, unshared
from voxlint.analysis.subjects import Comparison
from voxlint.engine.plan import PlanStep
from voxlint.model.finding import SEVERITIES, Finding
from voxlint.model.wording import listed, quoted

Own = Sequence[tuple[PlanStep, list[str]]]  # the steps that one side has alone, with the arguments that differ


def find(subject: Comparison) -> Iterator[Finding]:
    by_kind: dict[str, list[tuple[Hashable, int, Difference]]] = {}
    for key, case, difference in Differences(subject):
        by_kind.setdefault(difference.what, []).append((key, case, difference))
    for found in by_kind.values():
        gravest = min((each for _, _, each in found), key=lambda each: SEVERITIES.index(each.severity))
        keys, cases = zip(*((key, case) for key, case, each in found if each.severity == gravest.severity))
        yield _finding(gravest, tuple(dict.fromkeys(keys)), tuple(sorted(set(cases))))


def _finding(difference: Difference, keys: tuple[Hashable, ...], cases: tuple[int, ...]) -> Finding:
    trained, evaluated = difference.trained, difference.evaluated
    ours, theirs = unshared(trained.steps, evaluated.steps)
    fix = "build both pipelines from one list of the steps that are not random"
    if ours and not theirs:
        fix = f"add the {listed(step.name for step, _ in ours)} of training to evaluation"
    elif theirs and not ours:
        fix = f"remove the {listed(step.name for step, _ in theirs)} of evaluation, or do the same in training"
    elif not ours and [step.name for step in trained.steps] != [step.name for step in evaluated.steps]:
        ours, theirs = ([(step, list[str]()) for step in side.steps] for side in (trained, evaluated))
        fix = f"put the steps in the order of training: {', '.join(step.name for step in trained.steps)}"
    elif len(ours) == len(theirs) == 1 and ours[0][1]:
        fix = f"give step {theirs[0][0].index} the arguments of training: {', '.join(ours[0][1])}"
    message = f"training and evaluation give {quoted(keys)} different {difference.what}"
    details = (_line("training", trained, ours), _line("evaluation", evaluated, theirs))
    return Finding(
        "preprocessing-mismatch",
        difference.severity,
        keys,
        theirs[0][0].index if theirs else None,
        cases,
        f"{message}, {difference.doubt}" if difference.doubt else message,
        fix,
        details,
        of_pipeline=True,
        variant=difference.what,
    )


def _line(name: str, side: Side, own: Own) -> str:
    steps = [str(step) + (f"({', '.join(arguments)})" if arguments else "") for step, arguments in own]
    return f"{name:<10}  {side.gives}{', by ' if steps else ''}{', then '.join(steps)}"
