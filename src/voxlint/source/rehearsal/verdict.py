"""Joins what a rehearsal has shown into reports, with a line for each part of the program."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from torch import nn

from voxlint.checks import missing_weights
from voxlint.checks.catalog import Ignored
from voxlint.model.finding import Finding, Gap, gravest_first
from voxlint.model.wording import counted, listed, verb
from voxlint.report.report import Report
from voxlint.source.options import CheckOptions
from voxlint.source.rehearsal import loop_verdict, loss_verdict, score_verdict
from voxlint.source.rehearsal.all_cases import AllCases
from voxlint.source.rehearsal.predictions import verdict as saved_verdict
from voxlint.source.rehearsal.predictions.way_back import way_back
from voxlint.source.rehearsal.rehearsal import Rehearsal
from voxlint.source.running.holdings import Holdings
from voxlint.source.running.origins import Origins, place_at, source_line

_NOT_REACHED = "not reached"


class Verdict:
    """``is_over`` says that the program has run to its end, so that a part which has not shown is not there."""

    def __init__(
        self, rehearsal: Rehearsal, holdings: Holdings, origins: Origins, options: CheckOptions, is_over: bool
    ) -> None:
        self._rehearsal, self._ignored, self._is_over = rehearsal, Ignored(options.ignore), is_over
        self._holdings = holdings
        self._findings: list[Finding] = []
        self._gaps: list[str] = []
        self._refuted: set[tuple[nn.Module, Hashable]] = set()  # labels that a network is not trained to give
        cases = AllCases(rehearsal, holdings, origins, options)
        self.data_reports = cases.reports()
        self._parts = [
            ("data", self._data(cases)),
            ("network", self._network(cases)),
            ("loss", self._loss()),
            ("loop", self._loop()),
            ("score", self._score()),
        ]
        if rehearsal.writes.all:
            self._parts.append(("saved files", self._saved()))
        self._findings += [missing_weights.finding(*file) for file in rehearsal.missing_weights.files[:1]]

    @property
    def is_empty(self) -> bool:
        return not (
            self.data_reports or self._findings or self._rehearsal.latest_call or self._rehearsal.checkpoints.loads
        )

    @property
    def data_findings(self) -> list[Finding]:
        return [finding for report in self.data_reports for finding in report.findings]

    @property
    def has_list_items(self) -> bool:
        """Whether a data set gives a list of patches for each case."""
        cases = (case for report in self.data_reports for case in report.cases[:1])
        return any(layout.patches for case in cases for layout in case.outputs)

    def way_back(self) -> list[str]:
        """The lines that would save the latest prediction on its scan, if any are found."""
        prediction = self._rehearsal.writes.latest_prediction
        found = prediction and way_back(prediction, self._holdings.name_of(prediction.reading.pipeline))
        return found.lines if found else []

    def reports(self, title: str, gaps: Sequence[str], last: Finding | None) -> list[Report]:
        """The first holds what the run has shown. ``gaps`` and ``last`` are on how the program has ended."""
        first, *others = self.data_reports or [Report.of([])]
        found = list({(f.code, f.location, f.message): f for f in [*self._findings, last] if f}.values())
        kept = [f for f in found if not (self._ignored.covers(f) or place_at(f.location).hides(f))]
        first = replace(
            first,
            title=Path(title).name,
            findings=gravest_first([*first.findings, *kept]),
            ignored=first.ignored + len(found) - len(kept),
            unchecked=[*gaps, *self._gaps, *first.unchecked],
            parts=self._parts,
        )
        return [_with_source(report) for report in (first, *others)]

    def _data(self, cases: AllCases) -> str:
        if not cases.dataset_count:
            return "the pipelines were traced without data" if self.data_reports else self._absent("no data set")
        return f"every case and draw of {counted(cases.dataset_count, 'data set')} was traced"

    def _absent(self, said: str) -> str:
        return said if self._is_over else _NOT_REACHED

    def _network(self, cases: AllCases) -> str:
        networks = self._rehearsal.networks.all
        fed = [network for network in networks if network.feedings] or networks
        if not fed:
            return self._absent("none was called")
        kinds = list(dict.fromkeys(type(network.module).__name__ for network in fed))
        names, was = listed(kinds), verb(kinds, "was", "were")
        if not all(network.is_played for network in fed):
            self._gaps.append(Gap(f"what follows {names}, whose output cannot be made up"))
            return f"{names} {was} really run"
        if cases.untried:
            loaders = listed(list(dict.fromkeys(cases.untried)))
            self._gaps.append(Gap(f"the network on the other cases of {loaders}, as its input cannot be foreseen"))
        if cases.untried or not any(network.feedings for network in fed):
            return f"{names} {was} tried on the batches that were run"
        return f"{names} {was} tried on every case"

    def _loss(self) -> str:
        objectives = list(self._rehearsal.losses.objectives.values())
        if not objectives:
            if self._rehearsal.steps.count:
                self._gaps.append(Gap("the loss, whose gradient reaches no made-up answer"))
                return "not checked"
            return self._absent("the program does not train")
        has_label = any(objective.recording for objective in objectives)
        verdicts = [loss_verdict.verdict_on(objective, has_label) for objective in objectives]
        for objective, verdict in zip(objectives, verdicts):
            self._findings += verdict.findings
            if verdict.is_gap:
                self._gaps.append(Gap(f"the loss at {objective.location}, as {verdict.said}"))
            if verdict.wants_label is False and objective.recording:
                self._refuted.add((objective.network.module, objective.recording.aim.target.key))
        shown = min(verdicts, key=lambda verdict: (not verdict.findings, not verdict.wants_label, not verdict.is_gap))
        return f"not checked: {shown.said}" if shown.is_gap else shown.said

    def _loop(self) -> str:
        self._findings += loop_verdict.findings_on(self._rehearsal, self._is_over)
        steps = self._rehearsal.steps
        if not steps.count:
            return self._absent("modes and checkpoints were watched")
        watched = f"gradients, weights, modes and checkpoints were watched for {counted(steps.count, 'step')}"
        return f"{watched}; later epochs were skipped" if self._rehearsal.has_skipped else watched

    def _score(self) -> str:
        loops = self._rehearsal.loaders.loops
        verdicts = [score_verdict.verdict_on(loop, self._refuted) for loop in loops if not loop.trains]
        if not any(verdicts):
            verdicts = [score_verdict.verdict_on(loop, self._refuted) for loop in loops]
        judged = [verdict for verdict in verdicts if verdict]
        self._findings += [finding for verdict in judged for finding in verdict.findings]
        if doubt := next((verdict.doubt for verdict in judged if verdict.doubt), None):
            self._gaps.append(Gap(f"the score, as {doubt}"))
        if quote := next((verdict.quote for verdict in judged if verdict.quote), None):
            return f"with a perfect network, this program prints {quote.quoted}"
        if judged:
            return f"not checked: {doubt}" if doubt else "it was tried on right and wrong answers"
        if self._rehearsal.awaits_validation and self._rehearsal.has_cut and self._is_over:
            self._gaps.append(Gap("the score, as the rehearsal came to no validation"))
            return _NOT_REACHED
        firsts = [loop.passes[0] for loop in loops if not loop.trains]
        if self._is_over and any(each.targets and not (each.shows_loss or each.saves) for each in firsts):
            self._gaps.append(Gap("the score, as the program validates but prints none under a name such as dice"))
            return "not checked"
        return self._absent("the program shows none")

    def _saved(self) -> str:
        verdict = saved_verdict.verdict_on(self._rehearsal.writes.all, self._holdings.name_of)
        self._findings += verdict.findings
        self._gaps += [
            Gap(f"the images saved at {line}, which no scan could be found for") for line in verdict.unjudged
        ]
        if verdict.judged:
            return f"{counted(verdict.judged, 'prediction')} held against the scans"
        return "not checked" if verdict.unjudged else "none is a prediction"


def _with_source(report: Report) -> Report:
    def located(finding: Finding) -> Finding:
        location = finding.location or ("" if finding.step is None else report.steps[finding.step].location)
        return replace(finding, source=source_line(location))

    return replace(report, findings=list(map(located, report.findings)))
