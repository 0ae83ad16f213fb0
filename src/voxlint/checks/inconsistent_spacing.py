"""An uneven `pixdim` is applied before orientation, to files whose axes differ.

`pixdim` counts the file's axes, not the patient's. Before `Orientationd`, the coarse axis is head to foot in an axial
scan and left to right in a sagittal one.

Bad:
    scans = [{"image": Spec((40, 40, 40), axcodes=codes)} for codes in ("RAS", "ASR")]
    steps = [T.Spacingd("image", (1, 1, 2)), T.Orientationd("image", "RAS")]
    check_pipeline([T.LoadImaged("image", ensure_channel_first=True), *steps], None, scans, batch_size=1)
Good:
    scans = [{"image": Spec((40, 40, 40), axcodes=codes)} for codes in ("RAS", "ASR")]
    steps = [T.Orientationd("image", "RAS"), T.Spacingd("image", (1, 1, 2))]
    check_pipeline([T.LoadImaged("image", ensure_channel_first=True), *steps], None, scans, batch_size=1)
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Group, Run
from voxlint.model.finding import Finding
from voxlint.model.observations import InconsistentSpacing
from voxlint.model.wording import share


def find(run: Run) -> Iterator[Finding]:
    by_step: dict[int | None, list[Group[InconsistentSpacing]]] = {}
    for group in run.groups(InconsistentSpacing):
        by_step.setdefault(group.step, []).append(group)
    for step, groups in by_step.items():
        groups.sort(key=lambda group: -len(group.cases))
        if len(groups) > 1:
            others = {case: event for group in groups[1:] for case, event in group.by_case.items()}
            odd = Group[InconsistentSpacing](groups[1].events, groups[0].keys, others)
            found = [(group.what.spacing, group.cases) for group in groups]
            details = [
                f"{'x'.join(f'{n:g}' for n in size)} mm along RAS in {share(len(cases), len(run.cases))}"
                for size, cases in found
            ]
            orientation = run.spelling.name("Orientation")
            message = f"{run.at(step)}, comes before {orientation}, so cases end with different voxel sizes"
            yield run.finding(odd, message, f"put {orientation} before step {step}", details)
