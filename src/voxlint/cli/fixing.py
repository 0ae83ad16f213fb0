"""``--fix`` and ``--diff``."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import diff_bytes, unified_diff
from pathlib import Path

from voxlint.cli import tell
from voxlint.cli.targets import Targets
from voxlint.model.finding import Finding
from voxlint.model.privacy import private
from voxlint.model.wording import inert
from voxlint.report.report import Report
from voxlint.source.check import SourceCheck
from voxlint.source.fixing.mending import Mender
from voxlint.source.fixing.projects import mend_bundle, mend_sources


def mended(
    targets: Targets, sources: Callable[[Sequence[Path]], SourceCheck], bundle: Callable[[str], Sequence[Report]]
) -> Mender:
    """The edits for the targets, none of which is written yet."""
    if targets.named:
        tell(f"{targets.named[0]} is an object, which is not edited; name its file to fix that")
    mender = Mender()
    if targets.sources:
        mend_sources(mender, targets.sources, sources)
    for target in targets.bundles:
        mend_bundle(mender, target, bundle)
    return mender


def with_refusals(report: Report, mender: Mender) -> Report:
    """The report, saying of each error and warning why it is left."""

    def explained(finding: Finding) -> Finding:
        if finding.severity == "note":
            return finding
        why = private(f"not fixed: {mender.refusal(report, finding)}", "not fixed")
        return finding.reworded(lambda wording: wording._replace(details=(*wording.details, why)))

    return replace(report, findings=list(map(explained, report.findings)))


def show_diff(mender: Mender) -> None:
    """Print a patch that ``git apply`` takes. A terminal gets control characters spelt out."""
    for path, content in sorted(mender.contents.items()):
        name = (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix().lstrip("/")
        old, new = (_lines(each) for each in (mender.originals[path], content))
        for line in diff_bytes(unified_diff, old, new, os.fsencode(f"a/{name}"), os.fsencode(f"b/{name}")):
            if sys.stdout.isatty():
                print(inert(line.decode(errors="replace").rstrip("\r\n").expandtabs(4)))
            else:
                sys.stdout.buffer.write(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")


def _lines(content: bytes) -> list[bytes]:
    *whole, last = content.split(b"\n")
    return [line + b"\n" for line in whole] + ([last] if last else [])
