"""The edits that give the network a size that it takes, and pads that agree with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from monai.utils import ensure_tuple

from voxlint.analysis.batches.blame import blame
from voxlint.analysis.fixes.insertions import padding_for
from voxlint.analysis.subjects import spread
from voxlint.engine.arguments import arguments_of
from voxlint.engine.traits import Trait
from voxlint.model.edits import Change, Edit, worded
from voxlint.model.finding import Finding
from voxlint.model.size import lowest
from voxlint.training.faults import NetworkRaises
from voxlint.training.parts import Followed


def resizing(followed: Followed, fault: NetworkRaises) -> list[Edit]:
    """A new size for the step that sets the failing one, and a pad before a crop that would then outgrow a scan."""
    run, key = followed.run, followed.feed.image
    if run is None or fault.remedy != "size" or fault.is_window or not fault.works:
        return []
    if (index := blame(run, key)) is None or not (step := run.steps[index]).rule:
        return []
    size, works = fault.given[0][2:], fault.works[2:]
    stated = [name for name in ("spatial_size", "roi_size") if name in arguments_of(step.original)]
    sizer = getattr(step.array_transform, "padder", step.array_transform)
    given = step.facts.patch or ensure_tuple(getattr(sizer, "spatial_size", None))
    is_asked = size in (given, given * len(size))  # else a crop may ask for the right size, and a scan fall short
    if not stated or not (is_asked or works in (given, given * len(size))):
        return []
    edits: list[Edit] = [Change(index, ((stated[0], works),))] if is_asked else []
    for case in spread(run) if step.has(Trait.CROPS) and not step.has(Trait.PADS) else ():
        after = run.trace(case).context.visits.get(index)
        before = after and after.previous and after.previous.values.get(key)
        if before and any(lowest(own) < needed for own, needed in zip(before.spatial, works)):
            return edits + padding_for(run, case, step, works)
    return edits


def with_agreeing_pads(findings: Sequence[Finding], followed: Followed) -> list[Finding]:
    """The pipeline's findings, in which a pad before a crop is for the patch that the network needs."""
    mended = list(findings)
    for fault in followed.of_kind(NetworkRaises):
        edits = resizing(followed, fault)
        if not (pads := edits[1:]):
            continue
        for position, finding in enumerate(mended):
            if finding.code in ("crop-too-large", "batch-size") and finding.step == edits[0].step:
                fix = f"{worded(pads, followed.spelling)}, for the larger patch that the network needs"
                finding = finding.reworded(lambda wording, fix=fix: wording._replace(fix=fix))  # type: ignore[misc]
                mended[position] = replace(finding, edits=tuple(pads))
    return mended
