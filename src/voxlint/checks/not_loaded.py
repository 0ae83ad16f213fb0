"""A key still holds a path where an array is needed.

The key is missing from `LoadImaged`, or the step comes before it. A path that no step touches reaches the batch as a
string; that is a warning where you named the key in `keys`.

Bad:
    steps = [T.LoadImaged("image"), T.EnsureChannelFirstd(keys)]
    check_pipeline(steps, keys, [{**pair, "label": "label.nii.gz"}])
Good:
    check_pipeline([T.LoadImaged(keys), T.EnsureChannelFirstd(keys)], keys, [pair])
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.engine.traits import Trait
from voxlint.model.finding import Finding, Severity
from voxlint.model.observations import NotLoaded
from voxlint.model.wording import quoted, verb

_IMAGE_FILE = re.compile(r"\.(nii|nrrd|mh[ad]|dcm|png|jpe?g|bmp|tiff?|np[yz]|mgz|hdr)(\.gz)?$", re.IGNORECASE)


def find(run: Run) -> Iterator[Finding]:
    loader = run.spelling.name("LoadImage")
    for group in run.groups(NotLoaded):
        message = f"{run.at(group.step)}, is given {quoted(group.keys)} as a path that was never loaded"
        yield run.finding(group, message, f"list {quoted(group.keys)} in a {loader} before step {group.step}")
    read = {
        key
        for state in run.first.context.visits.values()
        if not run.steps[state.step or 0].has(Trait.SELECTS_KEYS)
        for key in state.reads
    }
    idle = [
        key
        for key, value in run.first.ends[0].values.items()
        if value.is_file
        and key not in read
        and run.roles.stated(key) in ("image", "label")
        and _IMAGE_FILE.search(str(value.literal).rstrip("']"))
    ]
    if idle and not run.first.context.unseen_keys:
        severity: Severity = "warning" if run.keys and set(idle) & set(run.keys) else "note"
        message = f"{quoted(idle)} {verb(idle, 'is', 'are')} never loaded, and will reach the batch as text"
        step = next((step.index for step in run.steps if step.has(Trait.LOADS)), None)
        yield Finding(
            "not-loaded",
            severity,
            tuple(idle),
            step,
            tuple(range(len(run.cases))),
            message,
            f"add {quoted(idle)} to {loader}",
            of_pipeline=True,
        )
