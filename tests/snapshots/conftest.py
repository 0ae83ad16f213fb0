"""Compares a report with the text that it had before. ``VOXLINT_REFRESH=1 pytest tests/snapshots`` rewrites them."""

import os
import random
from dataclasses import replace
from pathlib import Path

import monai
import numpy as np
import pytest
import torch

# Reports quote the libraries' errors, which differ between releases.
RECORDED_WITH = {monai: "1.6.", torch: "2.13."}


def described(report):
    """The report as it is printed, and the fields of its findings that printing leaves out."""
    # The line at which a test defines a step differs between checkouts.
    unplaced = [replace(step, location="") if ".py:" in step.location else step for step in report.steps]
    lines = [str(replace(report, steps=unplaced)), ""]
    for finding in report.findings:
        lines.append(
            f"{finding.code}: keys={finding.keys} step={finding.step} cases={finding.cases} "
            f"raises_at={finding.raises_at} edits={len(finding.edits)}"
        )
    lines.append(f"complete: {report.complete}")
    lines += [f"unchecked: {clause}" for clause in report.unchecked]
    return "\n".join(line.rstrip() for line in "\n".join(lines).splitlines()) + "\n"


@pytest.fixture
def assert_snapshot(tmp_path, monkeypatch):
    """Also gives the test an empty working folder and fixed seeds."""
    for library, release in RECORDED_WITH.items():
        if not library.__version__.startswith(release):
            pytest.skip(f"the snapshots were recorded with {library.__name__} {release}x")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)

    def compare(name, **reports):
        text = "\n".join(f"==== {title}\n{described(report)}" for title, report in reports.items())
        text = text.replace(str(tmp_path), "<folder>")
        file = Path(__file__).parent / f"{name}.txt"
        if os.environ.get("VOXLINT_REFRESH"):
            file.parent.mkdir(exist_ok=True)
            file.write_text(text, encoding="utf-8")
        recorded = file.read_text(encoding="utf-8") if file.exists() else ""
        assert text == recorded, "if the change is meant, run: VOXLINT_REFRESH=1 pytest tests/snapshots"

    return compare
