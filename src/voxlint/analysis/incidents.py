"""Calls of the user's code that hung or ended their worker on a real case."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from voxlint.engine.plan import PlanStep
from voxlint.model.case import Case
from voxlint.model.finding import Finding, Reason, Severity
from voxlint.model.wording import case_names
from voxlint.runtime.incidents import NO_CASE, Incident, Part


@dataclass(frozen=True)
class Incidents:
    """The hangs and crashes of the user's code in one check, with the cases and steps that they refer to."""

    incidents: Sequence[Incident]
    cases: Sequence[Case] = ()
    steps: Sequence[PlanStep] = ()

    def findings(self, kind: str, code: str, severity: Severity, fix: str) -> Iterator[Finding]:
        """One finding for each part of the code. What happens only on stand-ins is no fault of it."""
        by_part: dict[Part | None, dict[int, str]] = {}
        for site, found, cause in self.incidents:
            if found == kind and site.real:
                by_part.setdefault(site.part, {}).setdefault(site.case, cause)
        for part, causes in by_part.items():
            step = self.steps[part] if isinstance(part, int) and part < len(self.steps) else None
            cases = tuple(sorted(case for case in causes if case != NO_CASE and case < len(self.cases)))
            name = f"{step}," if step else f"step {part}" if isinstance(part, int) else f"the {part}"
            message = f"{name} {next(iter(causes.values()))}"
            message += f" on {case_names(self.cases, cases)}" if cases else ""
            reasons = {case: Reason(None, causes[case]) for case in cases}
            yield Finding(
                code,
                severity,
                step.keys if step else (),
                step.index if step else None,
                cases,
                message,
                fix,
                reasons=reasons,
                is_gap=severity != "error",
            )
