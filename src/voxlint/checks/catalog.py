"""The finding codes and their explanations, read from the check modules without importing them."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path, PurePath
from textwrap import dedent
from typing import TYPE_CHECKING, NamedTuple

from voxlint.checks import codes
from voxlint.model.case import Case
from voxlint.model.finding import Finding
from voxlint.model.wording import case_names

if TYPE_CHECKING:
    from voxlint.analysis.run import Run

# What the examples may use. The last line of an example is an expression that gives a report.
PRELUDE = """\
import concurrent.futures
import os

import monai
import monai.transforms as T
import nibabel as nib
import numpy as np
import torch
from voxlint import Spec, check_dataset, check_pipeline, check_program, check_training, compare_pipelines

keys = ["image", "label"]
pair = {"image": Spec((64, 64, 32)), "label": Spec((64, 64, 32), classes=(0, 1, 2))}
load = T.LoadImaged(keys, ensure_channel_first=True)
dice = monai.losses.DiceLoss(to_onehot_y=True, softmax=True)


def loader(*steps):
    return monai.data.DataLoader(monai.data.Dataset([pair], T.Compose([load, *steps])))


def scan(name):
    nib.save(nib.Nifti1Image(np.random.normal(0, 100, (16, 16, 16)), np.eye(4)), f"{name}.nii.gz")
    return f"{name}.nii.gz"


def mask(name):
    nib.save(nib.Nifti1Image(np.pad(np.ones((8, 8, 8), "uint8"), 4), np.eye(4)), f"{name}.nii.gz")
    return f"{name}.nii.gz"


def series(folder, heights):
    import pydicom

    os.makedirs(folder, exist_ok=True)
    for number, height in enumerate(heights):
        tags = pydicom.Dataset()
        tags.SOPClassUID, tags.SeriesInstanceUID, tags.InstanceNumber = pydicom.uid.CTImageStorage, "1.2", number
        tags.ImagePositionPatient, tags.ImageOrientationPatient = [0, 0, height], [1, 0, 0, 0, 1, 0]
        tags.PixelSpacing = [1, 1]
        tags.set_pixel_data(np.eye(16, dtype="int16"), "MONOCHROME2", 16)
        tags.save_as(f"{folder}/{number}.dcm", enforce_file_format=True)
    return folder


def run_program(*lines):
    with open("train.py", "w") as file:
        print(*lines, sep="\\n", file=file)
    return check_program("train.py")


def check_source(*lines):
    from pathlib import Path

    from voxlint.source.check import CheckOptions, check_sources

    Path("train.py").write_text("\\n".join([*lines, "steps = Compose([])"]))
    return check_sources([Path("train.py")], CheckOptions()).reports[0]  # the first that `voxlint check` gives


def small_loader():
    cases = [{"image": scan(f"ct_{n}"), "label": mask(f"seg_{n}")} for n in range(2)]
    return monai.data.DataLoader(monai.data.Dataset(cases, load))


def unet(out_channels=3, spatial_dims=3):
    return monai.networks.nets.UNet(spatial_dims, 1, out_channels, (4, 8, 16), (2, 2))
"""


@dataclass(frozen=True)
class Explanation:
    """What a check's docstring tells users."""

    code: str
    summary: str
    text: str
    bad: str
    good: str


def explain(code: str) -> Explanation:
    """Read a code's explanation.

    A module's docstring holds a summary line, the text, and indented examples under ``Bad:`` and ``Good:``.
    """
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


class _Entry(NamedTuple):
    code: str
    key: str | None
    step: int | None
    case: str | None  # its number, or the end of the path of one of its files

    @classmethod
    def parsed(cls, text: str) -> _Entry:
        head, *rest = re.split(r":(step|case)=", text)
        (code, colon, key), given = head.partition(":"), dict(zip(rest[::2], rest[1::2]))
        require_code(code)
        if not given.get("step", "0").isdecimal() or given.get("case") == "" or 2 * len(given) < len(rest):
            form = "'code:key:step=3:case=17', where only the code is needed and a case may be a file's name"
            raise ValueError(f"cannot ignore {text!r}: the form is {form}")
        return cls(code, key if colon else None, int(given["step"]) if "step" in given else None, given.get("case"))

    def names(self, case: int, cases: Sequence[Case]) -> bool:
        if self.case is None or self.case == str(case):
            return True
        files = (file for given in cases[case].inputs.values() for file in given.files) if case < len(cases) else ()
        ending = PurePath(self.case).parts
        return not self.case.isdecimal() and any(PurePath(file).parts[-len(ending) :] == ending for file in files)


class Ignored:
    """The ``ignore`` option: codes, each of which may be narrowed as in ``"code:key:step=3:case=17"``."""

    def __init__(self, entries: str | Iterable[str] | None) -> None:
        self.entries = {entries} if isinstance(entries, str) else set(entries or ())
        self._parsed = [_Entry.parsed(str(entry)) for entry in self.entries]

    def covers(self, finding: Finding, cases: Sequence[Case] = ()) -> bool:
        """Whether the finding is ignored in all its cases."""
        if _name_its_keys([entry for entry in self._about(finding) if entry.case is None], finding):
            return True
        return bool(finding.cases) and len(self._hidden_cases(finding, cases)) == len(finding.cases)

    def sift(
        self, find: Callable[[], list[Finding]], cases: Sequence[Case], run: Run | None = None
    ) -> tuple[list[Finding], int]:
        """The findings that stay, without their ignored cases, and how many were hidden wholly or in part."""
        found = find()
        left = [finding for finding in found if not self.covers(finding, cases)]
        partly = [(f, hidden) for f in left if not f.of_pipeline and (hidden := self._hidden_cases(f, cases))]
        count = len(found) - len(left) + len(partly)
        if partly and run is not None:
            for finding, hidden in partly:
                run.forget(finding, hidden)
            left = [finding for finding in find() if not self.covers(finding, cases)]
        return [self._narrowed(finding, cases) for finding in left] if partly else left, count

    def _narrowed(self, finding: Finding, cases: Sequence[Case]) -> Finding:
        """The finding without its ignored cases, for one that was worded from all cases at once."""
        if finding.of_pipeline or not (hidden := self._hidden_cases(finding, cases)):
            return finding
        line = f"ignored: {case_names(cases, hidden)}"
        return replace(
            finding.reworded(lambda wording: wording._replace(details=(*wording.details, line))),
            cases=tuple(case for case in finding.cases if case not in hidden),
            reasons={case: reason for case, reason in finding.reasons.items() if case not in hidden},
        )

    def _about(self, finding: Finding) -> list[_Entry]:
        return [entry for entry in self._parsed if entry.code == finding.code and entry.step in (None, finding.step)]

    def _hidden_cases(self, finding: Finding, cases: Sequence[Case]) -> list[int]:
        about = self._about(finding)
        if all(entry.case is None for entry in about):
            return []
        return [case for case in finding.cases if _name_its_keys([e for e in about if e.names(case, cases)], finding)]


def _name_its_keys(entries: Sequence[_Entry], finding: Finding) -> bool:
    """Whether the entries name enough of a finding's keys to hide it.

    A finding about how keys relate goes with any of them; one about each of its keys needs them all.
    """
    named = {entry.key for entry in entries}
    each = (str(key) in named for key in finding.keys)
    return None in named or (bool(finding.keys) and (any if finding.code == "misaligned" else all)(each))


def reference() -> str:
    """The page docs/findings.md."""
    entries = [explain(code) for code in codes()]
    rows = "\n".join(f"| [{entry.code}](#{entry.code}) | {entry.summary} |" for entry in entries)
    sections = "\n".join(
        f"## {entry.code}\n\n{entry.summary}\n\n{entry.text}\n\n"
        f"Bad:\n\n```python\n{entry.bad}\n```\n\nGood:\n\n```python\n{entry.good}\n```\n"
        for entry in entries
    )
    return (
        "# Findings\n\n<!-- Generated by: python -m voxlint.checks.catalog > docs/findings.md -->\n\n"
        f"`voxlint explain CODE` prints any of these.\n\n| Code | Meaning |\n|---|---|\n{rows}\n\n"
        f"The examples start from:\n\n```python\n{PRELUDE}```\n\n{sections}"
    )


if __name__ == "__main__":
    print(reference(), end="")
