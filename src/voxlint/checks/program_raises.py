"""The program ends with an exception, or crashes, in a rehearsal.

It would do the same under `python`. What it had built by then is still checked, and another error in the report may
name the cause. A failure that only a rehearsal's stand-ins or cuts may have brought about is no finding.

Bad:
    run_program("settings = {'epochs': 2}", "print(settings['epoch'])")
Good:
    run_program("import monai.transforms as T", "steps = T.Compose([T.LoadImaged('image')])")
"""

from __future__ import annotations

from collections.abc import Sequence

from voxlint.model.finding import Finding
from voxlint.runtime.errors import error_text, root_cause

CODE = "program-raises"


def finding(error: BaseException, others: Sequence[Finding], remedy: str | None = None) -> Finding:
    """``others`` are the findings on what the program had built. ``remedy`` is the fix, if the cause is known."""
    fix = remedy or "mend that line, or what it is given"
    cause = next((each for each in others if each.severity == "error"), None)
    if cause and not remedy:
        fix = f"mend error[{cause.code}] first, which may be the cause"
    what = "exits with an error" if isinstance(error, SystemExit) else f"raises {type(root_cause(error)).__name__}"
    first = root_cause(error)
    while first.__cause__:  # a bundle wraps what its components raise
        first = first.__cause__
    details = () if first is root_cause(error) else (f"caused by {error_text(first)}",)
    return Finding(CODE, "error", (), None, (), f"the program {what}", fix, details, error_text(error))


def death(how: str, location: str) -> Finding:
    fix = "run it with python -X faulthandler, to see which library crashes"
    return Finding(CODE, "error", (), None, (), f"the program {how}", fix, location=location)
