"""This MONAI release is newer than those that the rules were compared with.

Rules read their arguments from the live transforms, and unknown classes are probed, so most verdicts hold. Use
`report.confirm()` where one surprises you.

Bad:
    check_pipeline([load], keys, [pair])  # on MONAI 1.7 or later
Good:
    check_pipeline([load], keys, [pair])  # on MONAI 1.3 to 1.6
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.engine import plan
from voxlint.model.finding import Finding

NEWEST_TESTED = (1, 6)


def find(run: Run) -> Iterator[Finding]:
    if plan.MONAI_VERSION > NEWEST_TESTED:
        found, tested = (".".join(map(str, version)) for version in (plan.MONAI_VERSION, NEWEST_TESTED))
        message = f"MONAI {found} is newer than {tested}, the last release that the rules were compared with"
        yield Finding(
            "untested-version", "note", (), None, (), message, "use report.confirm() to see an error in a real run"
        )
