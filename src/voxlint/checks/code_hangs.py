"""Your own code does not return on a real case.

A loop that redraws until a patch holds a class never ends on a case without that class, and training would stop there
without a word. voxlint ends the call and checks the rest. For code that is only slow, raise `timeout`.

Bad:
    def until_marked(label):
        while not label.any():
            label = label.flip(-1)
        return label

    check_pipeline([T.Lambdad("label", until_marked)], None, [{"label": torch.zeros(4)}], timeout=2)
Good:
    check_pipeline([T.Lambdad("label", lambda label: label.flip(-1))], None, [{"label": torch.zeros(4)}])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.incidents import Incidents
from voxlint.model.finding import Finding


def find(subject: Incidents) -> Iterator[Finding]:
    fix = "give its loops an end that every case reaches; or, if it is only slow, raise timeout"
    return subject.findings("hang", "code-hangs", "warning", fix)
