"""Runs every check, and leaves one finding for each cause."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import cache
from importlib import import_module

from voxlint.checks import skipped_resize
from voxlint.checks._batching import judge_batches
from voxlint.checks._run import Run
from voxlint.checks.catalog import codes
from voxlint.model.finding import SEVERITIES, Finding
from voxlint.model.size import Size, origin_of
from voxlint.model.value import UNKNOWN, Value

_CAUSES = ("no-channel", "extra-axis", "bad-file", "empty-label")
_SYMPTOMS = (
    "no-channel",
    "extra-axis",
    "wrong-rank",
    "step-raises",
    "size-mismatch",
    "crop-too-large",
    "unexpected-shape",
    "batch-size",
)


@cache
def _checks() -> list[Callable[[Run], Iterable[Finding]]]:
    modules = (import_module(f"voxlint.checks.{code.replace('-', '_')}") for code in codes())
    return [module.find for module in modules if hasattr(module, "find")]


def find_all(run: Run) -> list[Finding]:
    names = [f"{step.name} in a {step.within}" if step.within else step.name for step in run.steps]
    batch = judge_batches(
        run.cases, run.batching, example=run.outlook.example, blame=lambda key: _blame(run, key), step_names=names
    )
    findings = skipped_resize.explain(run, [_at_divergence(run, finding) for finding in batch])
    for check in _checks():
        findings += check(run)
    if len(findings) < 2:
        return findings
    findings = _without_implied_misalignment([f for f in findings if not _is_implied(f, findings)])
    findings.sort(
        key=lambda finding: -1 if finding.step is None and finding.code in _CAUSES else _position(run, finding)
    )
    return sorted(_one_per_cause(run, findings), key=lambda finding: SEVERITIES.index(finding.severity))


def _is_implied(finding: Finding, findings: list[Finding]) -> bool:
    """A key that skips a resize misses its shape, and one that is misspelt in the loader is not loaded."""
    if finding.code == "unexpected-shape":
        return any(f.code == "skipped-resize" and finding.keys[0] in f.keys for f in findings)
    meant = {f"did you mean '{key}'?" for key in finding.keys} if finding.code == "not-loaded" else ()
    return any(f.code == "missing-key" and f.fix in meant for f in findings) if len(meant) == 1 else False


def _without_implied_misalignment(findings: list[Finding]) -> list[Finding]:
    """Keys that will not stack or combine, or that a misspelling leaves out of a step, are bound to part."""
    failing = {
        key
        for f in findings
        if f.code in ("skipped-resize", "size-mismatch") and f.severity == "error"
        for key in f.keys
    }
    parted = {f.step: f.keys[:1] for f in findings if f.code == "misaligned"}
    typos = {
        f.step for f in findings if f.code == "no-effect" and f.severity == "warning" and "did you mean '" in f.fix
    }
    kept = [f for f in findings if f.code != "misaligned" or not (f.step in typos or f.keys[0] in failing)]
    return [
        replace(f, keys=f.keys + parted.get(f.step, ())) if f.code == "no-effect" and f.step in typos else f
        for f in kept
    ]


def _position(run: Run, finding: Finding) -> int:
    return len(run.steps) if finding.step is None else finding.step


def _blame(run: Run, key: Hashable) -> int | None:
    """The last step that changes a key's size; for no key, the first that makes a list of patches."""
    if key is None:
        return min((index for index, world in run.first.context.visits.items() if world.patches), default=None)
    for world in run.first.ends[0].trail():
        if world.previous and world.step is not None and key in world.writes and key in world.values:
            before, step = world.previous.values.get(key), run.steps[world.step]
            # A crop that leaves this case as it is may still be what cuts another short.
            sizing = step.spatial and any(word in step.known_as for word in ("Crop", "Pad", "Resize", "Spacing"))
            if before is None or before.spatial != world.values[key].spatial or sizing:
                return world.step
    return None


def _at_divergence(run: Run, finding: Finding) -> Finding:
    """Blames sizes that differ between cases on the step after which an odd and a usual case no longer agree."""
    odd = set(finding.cases)
    usual = next((index for index, case in enumerate(run.cases) if case.outputs and index not in odd), None)
    if finding.code != "batch-size" or usual is None or not finding.keys or run.examiner.options.voxels:
        return finding
    trails = (run.trace(case).ends[0].trail() for case in (finding.cases[0], usual))
    pairs = [
        (a.step, a.values.get(finding.keys[0], UNKNOWN), b.values.get(finding.keys[0], UNKNOWN))
        for a, b in zip(*trails)
    ]
    _, first, second = pairs[0]
    if origin_of(first.shape + second.shape) or first.shape == second.shape:
        return finding
    in_channels, step = first.spatial == second.spatial, None
    for earlier, first, second in pairs:
        if not first.is_array:
            return replace(finding, step=step) if in_channels else finding
        if first.shape == second.shape or (in_channels and _channels(first) == _channels(second)):
            return replace(finding, step=step)
        step = earlier
    return finding


def _channels(value: Value) -> Size:
    return 1 if value.channel is None else value.shape[value.channel]


def _one_per_cause(run: Run, findings: list[Finding]) -> list[Finding]:
    """What a missing axis or a bad file makes later steps do is a symptom, which can only make the cause graver."""
    kept: list[Finding] = []
    for finding in findings:
        for index, cause in enumerate(kept):
            if _explains(cause, finding):
                graver = SEVERITIES.index(finding.severity) < SEVERITIES.index(cause.severity)
                kept[index] = replace(
                    cause,
                    severity=finding.severity if graver else cause.severity,
                    keys=tuple(dict.fromkeys(cause.keys + finding.keys)),
                    raises=cause.raises or finding.raises,
                    details=(*cause.details, finding.message)
                    if graver and finding.code != cause.code
                    else cause.details,
                )
                break
        else:
            kept.append(finding)
    return kept


def _explains(cause: Finding, later: Finding) -> bool:
    if cause.code not in _CAUSES or later.code not in _SYMPTOMS or set(cause.keys).isdisjoint(later.keys):
        return False
    return (cause.severity != "note" or cause.code == later.code) and set(later.cases) <= set(cause.cases)
