"""A step names a key that the dictionary does not hold.

The name is misspelt, the data list uses another, or an earlier step removed the key. Without a sample, keys that no
step loads may come from the data list, so only a near miss of a loaded key is reported.

Bad:
    check_pipeline([load, T.ScaleIntensityd("imgae")], keys, [pair])
Good:
    check_pipeline([load, T.ScaleIntensityd("image")], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.names import words
from voxlint.model.observations import MissingKey
from voxlint.model.wording import nearest, quoted


def _fix(key: Hashable, near: str | None, argument: str) -> str:
    if str(key).endswith("_meta_dict"):
        return "load with image_only=False, or read the MetaTensor's .meta"
    if near:
        return f"did you mean '{near}'?"
    if argument in ("keys", "code"):
        return f"add '{key}' to the data{', or set allow_missing_keys=True' if argument == 'keys' else ''}"
    return f"set {argument} to one of the keys that it holds"


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(MissingKey):
        (key, *_), what, step = group.keys, group.what, group.step
        guessed = group.severity == "note"
        siblings = run.steps[step].keys if step is not None else ()
        known = list(run.samples[run.first_case]) if guessed else what.known
        near = nearest(
            key,
            [name for name in known if name not in siblings or what.argument != "keys"],
            0.8 if guessed else 0.6,
        )
        if guessed and (near is None or words(near)[:1] == words(key)[:1] or near in str(key) or str(key) in near):
            continue
        needs = "needs" if what.argument in ("keys", "code") else f"has {what.argument}"
        if what.removed is not None:
            message = f"{run.at(step)}, {needs} '{key}', which {run.at(what.removed)}, removed"
            fix = f"remove '{key}' only after step {step}, or take it out of that step"
        else:
            message = (
                f"{run.at(step)}, {needs} '{key}', which {'no step loads' if guessed else 'is not in the dictionary'}"
            )
            fix = _fix(key, near, what.argument)
        finding = run.finding(
            group, message, fix, [f"it holds {quoted(what.known[:12]) or 'nothing'}"], reason=lambda _: "is missing"
        )
        typo = what.removed is None and not str(key).endswith("_meta_dict")
        severity = "warning" if guessed else finding.severity
        yield replace(finding, severity=severity, meant=near if typo else None, quoted_keys=tuple(what.known))
