"""Judges what the code around a pipeline does with its output: the keys that it reads, and the parts that it feeds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from voxlint.model.finding import Finding
from voxlint.model.names import words
from voxlint.model.size import FILE, Span
from voxlint.model.wording import nearest, quoted
from voxlint.report.report import Report
from voxlint.source.reading.pipelines import KeyRead
from voxlint.training.feed import Feed

_OF_THE_LABEL = ("loss-raises", "validation-raises", "broadcast-target", "class-without-output")


def missing_keys(reads: tuple[KeyRead, ...], report: Report) -> Iterator[Finding]:
    """The keys that are read and that no data list would bring: lost metadata, removed keys and misspelt ones."""
    layouts = [layout for case in report.cases for layout in case.outputs]
    held = list(dict.fromkeys(leaf.path[0] for layout in layouts for leaf in layout.leaves if leaf.path))
    if not held or any(step.basis == "unknown" for step in report.steps):
        return
    for key, place in (read for read in reads if read.key not in held):
        remover = next((step for step in reversed(report.steps) if key in step.removes), None)
        stem, near = key.removesuffix("_meta_dict"), nearest(key, held, 0.8)
        is_unlike = near is None or near in key or key in near or words(near)[:1] == words(key)[:1]
        if remover:
            why, fix = f"step {remover.index}, {remover.name}, removed", f"keep '{key}' in step {remover.index}"
        elif stem in held:
            why, fix = "the pipeline does not make", f"read the .meta of '{stem}', or load with image_only=False"
        elif not is_unlike and not key.endswith("_meta_dict"):
            why, fix = "no step loads", f"did you mean '{near}'?"
        else:
            continue
        message, details = f"the code reads '{key}', which {why}", (f"the pipeline gives {quoted(held[:12])}",)
        finding = Finding("missing-key", "error", (key,), None, (), message, fix, details, f"KeyError: '{key}'")
        finding = replace(finding, severity="error" if remover or stem in held else "warning", location=place.location)
        if not place.hides(finding):
            yield finding


def as_guessed(finding: Finding, feed: Feed | None) -> Finding:
    """The finding, as a note if it hangs on the channels of a file that was not shown."""
    labels = [form.label for form in feed.forms if form.label] if feed and feed.is_guessed else []
    is_open = any(len(shape) < 2 or (isinstance(shape[1], Span) and shape[1].origin & FILE) for shape in labels)
    if finding.severity == "note" or not (is_open and finding.code in _OF_THE_LABEL):
        return finding
    guess = finding.reworded(lambda text: text._replace(message=f"if the label has one channel, {text.message}"))
    return replace(guess, severity="note")
