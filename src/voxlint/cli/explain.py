"""``voxlint explain``."""

from __future__ import annotations

import re
from argparse import Namespace
from textwrap import fill, indent

from voxlint.checks.catalog import codes, explain

_WIDTH = 80


def run(arguments: Namespace) -> bool:
    if arguments.code is None:
        margin = max(map(len, codes())) + 2
        for code in codes():
            print(
                fill(explain(code).summary, _WIDTH, initial_indent=code.ljust(margin), subsequent_indent=" " * margin)
            )
        return True
    # Also takes a code as a report prints it: error[skipped-resize].
    entry = explain(re.sub(r"^\w*\[|\]$", "", arguments.code).lower().replace("_", "-"))
    paragraphs = [fill(text, _WIDTH) for text in (f"{entry.code}: {entry.summary}", *entry.text.split("\n\n"))]
    print(*paragraphs, f"Bad:\n{indent(entry.bad, '    ')}", f"Good:\n{indent(entry.good, '    ')}", sep="\n\n")
    return True
