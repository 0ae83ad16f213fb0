"""The finding codes and their explanations, read from the check modules without importing them."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from textwrap import dedent

from voxlint.model.finding import Finding

# What the examples may use. The last line of an example is an expression that gives a report.
PRELUDE = """\
import concurrent.futures

import monai.transforms as T
import numpy as np
import torch
from voxlint import Spec, check_dataset, check_pipeline, compare_pipelines

keys = ["image", "label"]
pair = {"image": Spec((64, 64, 32)), "label": Spec((64, 64, 32), classes=(0, 1, 2))}
load = T.LoadImaged(keys, ensure_channel_first=True)
"""


@dataclass(frozen=True)
class Explanation:
    code: str
    summary: str
    text: str
    bad: str
    good: str


@cache
def codes() -> tuple[str, ...]:
    modules = (path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
    return tuple(sorted(name.replace("_", "-") for name in modules if name != "catalog"))


def explain(code: str) -> Explanation:
    """A module's docstring holds a summary line, the text, and indented examples under ``Bad:`` and ``Good:``."""
    require_code(code)
    source = (Path(__file__).parent / f"{code.replace('-', '_')}.py").read_text(encoding="utf-8")
    prose, bad, good = re.split(r"^(?:Bad|Good):\n", ast.get_docstring(ast.parse(source)) or "", flags=re.MULTILINE)
    summary, _, text = prose.partition("\n\n")
    return Explanation(code, summary, text.strip(), dedent(bad).strip(), dedent(good).strip())


def require_code(code: str) -> None:
    if code not in codes():
        near = get_close_matches(code, codes(), n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"the codes are {', '.join(codes())}"
        raise ValueError(f"{code!r} is not a finding code; {hint}")


class Ignored:
    """The ``ignore`` option: codes, or ``"code:key"``."""

    def __init__(self, entries: str | Iterable[str]) -> None:
        self.entries = {entries} if isinstance(entries, str) else set(entries)
        for entry in self.entries:
            require_code(str(entry).partition(":")[0])

    def covers(self, finding: Finding) -> bool:
        def named(key: Hashable) -> bool:
            return f"{finding.code}:{key}" in self.entries

        if finding.code in self.entries:
            return True
        # A finding about how keys relate goes with any of them; one about each of its keys needs them all.
        return bool(finding.keys) and (any if finding.code == "misaligned" else all)(map(named, finding.keys))
