from pathlib import Path

import pytest
from catalog_examples import prepare_bad_example, report_of

from voxlint.checks import catalog


@pytest.mark.parametrize("code", catalog.codes())
def test_the_bad_example_gives_the_code(code, monkeypatch, tmp_path, request):
    monkeypatch.chdir(tmp_path)
    prepare_bad_example(code, monkeypatch, request)
    found = [finding for finding in report_of(catalog.explain(code).bad).findings if finding.code == code]
    assert found
    assert all(finding.message and finding.fix for finding in found)


@pytest.mark.parametrize("code", catalog.codes())
def test_the_good_example_is_clean(code, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    report = report_of(catalog.explain(code).good)
    assert report, report
    assert code not in [finding.code for finding in report.findings]


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "findings.md"
    assert page.read_text(encoding="utf-8") == catalog.reference(), (
        "run: python -m voxlint.checks.catalog > docs/findings.md"
    )
