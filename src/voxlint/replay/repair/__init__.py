"""Makes the edits of a report's findings in a copy of its pipeline, and keeps those that a new check bears out."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

from monai.transforms import Compose

from voxlint.model.finding import Finding
from voxlint.replay.real_run import unpacked
from voxlint.replay.repair.copying import working_copy
from voxlint.replay.repair.editing import Draft, identities

if TYPE_CHECKING:
    from voxlint.report.report import Report

MOST_IN_A_ROW = 6  # one edit can bring the next fault to light
MOST_MENDED = 100
_OF_ALL_KEYS = ("batch-size", "unfixed-size")  # a label that joins its image shares these with it


class Repaired(Compose):
    """A ``Compose`` that says what was ``changed`` in it, and which findings are ``left``."""

    changed: tuple[str, ...] = ()
    left: tuple[Finding, ...] = ()

    def __repr__(self) -> str:
        lines = [f"changed: {change}" for change in self.changed] or ["nothing was changed"]
        return "\n".join(
            lines + [f"left: {finding.severity}[{finding.code}] {finding.message}" for finding in self.left]
        )


class _Mark(NamedTuple):
    """What tells a finding from others, however the steps are numbered."""

    code: str
    severity: str
    step: int | None  # the identity of its transform
    key: Hashable


class _Checked(NamedTuple):
    """A draft as it stood at one time."""

    draft: Draft
    findings: list[Finding]

    def marks(self, finding: Finding) -> set[_Mark]:
        step = None if finding.step is None else id(self.draft.steps[finding.step].transform)
        keys = () if finding.code in _OF_ALL_KEYS else finding.keys
        return {_Mark(finding.code, finding.severity, step, key) for key in keys or (None,)}

    def cases(self) -> dict[_Mark, set[int]]:
        found: dict[_Mark, set[int]] = {}
        for finding in self.findings:
            for mark in self.marks(finding):
                found.setdefault(mark, set()).update(finding.cases)
        return found


def repair(report: Report) -> Repaired:
    if report.subject.transform is None:
        raise ValueError("this report is of a data set whose pipeline could not be seen, so there is nothing to repair")
    report = unpacked(report)
    pipeline, again = _as_repaired(working_copy(report.subject.transform)), report.subject.again
    now = _Checked(Draft(pipeline, identities(report.subject.transform)), list(report.findings))
    refused: list[Finding] = []
    for _ in range(MOST_MENDED):
        finding = next((each for each in now.findings if _is_worth_trying(each) and each not in refused), None)
        if finding is None or again is None:
            break
        if mended := _mended(now, finding, again):
            now, refused = mended, []
        else:
            now.draft.restore()
            refused.append(finding)
    pipeline.changed, pipeline.left = now.draft.changed, tuple(f for f in now.findings if f.severity != "note")
    return pipeline


def _is_worth_trying(finding: Finding) -> bool:
    """Whether to make a finding's edits. A note may be about what its author meant, unless something can raise."""
    return bool(finding.edits) and (finding.severity != "note" or finding.raises is not None)


def _as_repaired(transform: object) -> Repaired:
    pipeline = Repaired()  # given steps, it would seed them anew
    if isinstance(transform, Compose) and type(transform).__call__ is Compose.__call__:
        pipeline.__dict__.update(vars(transform))
    else:
        pipeline.transforms = tuple(transform) if isinstance(transform, list | tuple) else (transform,)
        pipeline._lazy = False if isinstance(transform, list | tuple) else None
    return pipeline


def _mended(before: _Checked, finding: Finding, again: Callable[[object], Report]) -> _Checked | None:
    """The draft with the finding's edits, and those of what they bring to light.

    ``None`` unless the finding is then gone and nothing is worse.
    """
    now, known, target, edits = before, before.cases(), before.marks(finding), finding.edits
    for _ in range(MOST_IN_A_ROW):
        if not edits or not now.draft.allows(edits):
            break
        draft = now.draft.edited(edits)
        now = _Checked(draft, list(again(draft.pipeline).findings))
        unmended = [
            each
            for each in now.findings
            if target & now.marks(each)
            or (_is_new(now, each, known, finding) and not _was_hidden(before, finding, now, each))
        ]
        if not unmended:
            return now
        edits = next((each.edits for each in unmended if each.edits not in ((), edits)), ())
    return None


def _is_new(now: _Checked, finding: Finding, known: dict[_Mark, set[int]], mended: Finding) -> bool:
    if finding.severity == "note" and finding.code != "not-analysed":
        return False
    ran_short = set(mended.cases) if isinstance(mended.raises_at, int) else set()
    return any(mark not in known or set(finding.cases) - known[mark] - ran_short for mark in now.marks(finding))


def _was_hidden(before: _Checked, mended: Finding, now: _Checked, finding: Finding) -> bool:
    """Whether it lies beyond the step that raised, in steps that are as the user wrote them."""
    if not isinstance(mended.raises_at, int):
        return False
    if finding.step is None:
        return finding.raises_at == "collate"
    transform = now.draft.steps[finding.step].transform
    beyond = any(step.transform is transform for step in before.draft.steps[mended.raises_at + 1 :])
    return beyond and before.draft.is_unchanged(transform)
