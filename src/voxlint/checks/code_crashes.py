"""Your own code ends its process on a real case, or exhausts the memory.

A `DataLoader` then says only that a worker "exited unexpectedly" or "is killed by signal". Memory is a warning, since
training may have more than this machine.

Bad:
    import os

    def encode(case):
        return os.abort() if case["grade"] > 3 else case

    check_pipeline([encode], None, [{"grade": 1}, {"grade": 4}])
Good:
    check_pipeline([lambda case: case], None, [{"grade": 1}, {"grade": 4}])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.incidents import Incidents
from voxlint.model.finding import Finding


def find(subject: Incidents) -> Iterator[Finding]:
    yield from subject.findings("crash", "code-crashes", "error", "run it on that case with python -X faulthandler")
    yield from subject.findings(
        "memory", "code-crashes", "warning", "look for a size or a loop that this case blows up"
    )
