"""A label's file holds nothing but background.

A foreground crop of an empty label has size 0, and later steps raise on it. Healthy cases may be empty on purpose:
then ignore this code. It needs `voxels=True`. A label that a step empties is a `lost-class`.

Bad:
    image, label = torch.rand(1, 16, 16), torch.zeros(1, 16, 16)
    check_pipeline([], keys, [{"image": image, "label": label}], voxels=True)
Good:
    image, label = torch.rand(1, 16, 16), torch.eye(16)[None]
    check_pipeline([], keys, [{"image": image, "label": label}], voxels=True)
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.harms import EmptyLabel
from voxlint.model.wording import case_names, quoted, share


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(EmptyLabel):
        message = f"{quoted(group.keys)} is empty in {share(len(group.cases), len(run.cases))}"
        fix = "leave these cases out; or, if they are negatives and no step raises on them, ignore 'empty-label'"
        yield run.finding(
            group,
            message,
            fix,
            [case_names(run.cases, group.cases, group.first.keys[0])],
            named=False,
            reason=lambda _: "is empty",
        )
