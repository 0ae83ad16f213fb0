"""voxlint itself failed, so a part of the check is missing.

This is a fault in voxlint, and says nothing against your pipeline. The rest of the check has run. Please report it,
with the line that it names and your MONAI version.

Bad:
    check_pipeline([load], keys, [pair])  # where voxlint's own code raises
Good:
    check_pipeline([load], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.observations import InternalError

FIX = "report this fault of voxlint's, and check that part by a real run"


def _message(failure: InternalError, at: str = "") -> str:
    return f"voxlint itself failed{at}, so {failure.unchecked} went unchecked"


def _details(failure: InternalError) -> tuple[str]:
    return (f"{failure.error}, at {failure.place}",)


def finding(error: BaseException, unchecked: str) -> Finding:
    return finding_on(InternalError.of(error, unchecked))


def finding_on(failure: InternalError) -> Finding:
    return Finding(failure.code, "warning", (), None, (), _message(failure), FIX, _details(failure), is_gap=True)


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(InternalError):
        at = "" if group.step is None else f" at {run.at(group.step)}"
        yield run.finding(group, _message(group.what, at), FIX, _details(group.what))
