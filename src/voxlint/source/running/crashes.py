"""The finding on a program that ends by an exception or a crash."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from voxlint.checks import program_raises
from voxlint.model.finding import Finding
from voxlint.runtime.errors import is_installed, public_error_text
from voxlint.source.files import SourceFile

FATAL_ERROR = "fatal-error"  # in the mailbox: what faulthandler says of a crash in native code


def removed_name(error: BaseException) -> Finding | None:
    """The finding, if the program uses a class in a way that MONAI no longer has."""
    from voxlint.checks.removed_transform import removed_argument, removed_class, replacement_for  # with MONAI

    text = public_error_text(error)
    if rejected := re.search(r"(\w+)\.__init__\(\) got an unexpected keyword argument '(\w+)'", text):
        return removed_argument(rejected[1], rejected[2], rejected=True)
    missing = re.search(r"(?:cannot import name|has no attribute) '(\w+)'", text)
    if missing and "monai" in text and (replacement := replacement_for(missing[1])):
        return replace(removed_class(missing[1], replacement, {}), raises=None)
    return None


def finding_on_death(trace: Path, how: str) -> Finding | None:
    """At the program's innermost line in what faulthandler has written, if it has."""
    text = trace.read_text(encoding="utf-8", errors="replace") if trace.exists() else ""
    for file, line in re.findall(r'File "(.+)", line (\d+) in', text):
        if not is_installed(file) and not file.startswith("<"):
            return program_raises.death(how, SourceFile(Path(file)).location(int(line)))
    return None
