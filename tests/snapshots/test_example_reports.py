from pathlib import Path

import pytest
from catalog_examples import prepare_bad_example, report_of

from voxlint.checks import catalog

# These reports hang on the clock, on a line number in voxlint or on which readers are installed.
UNSTEADY = ("code-hangs", "internal-error", "changed-reader", "missing-reader")
# An example that runs a whole program takes seconds, and tests/source covers it.
CODES = [code for code in catalog.codes() if code not in UNSTEADY and "_program(" not in catalog.explain(code).bad]


@pytest.mark.parametrize("code", CODES)
def test_the_reports_on_an_example_are_as_recorded(code, assert_snapshot, monkeypatch, request):
    example = catalog.explain(code)
    good = report_of(example.good)
    prepare_bad_example(code, monkeypatch, request)
    assert_snapshot(f"examples/{code}", bad=report_of(example.bad), good=good)


def test_every_snapshot_has_its_example():
    recorded = {file.stem for file in (Path(__file__).parent / "examples").iterdir()}
    assert recorded <= set(CODES)
