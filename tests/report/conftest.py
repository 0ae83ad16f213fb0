import pytest
from report.report_makers import one_short_case, skipped_resize


@pytest.fixture(scope="session")
def founding_report(tmp_path_factory):
    return skipped_resize(tmp_path_factory.mktemp("secret study") / "scans")


@pytest.fixture(scope="session")
def audit_report(tmp_path_factory):
    return one_short_case(tmp_path_factory.mktemp("secret study") / "scans", voxels=True)
