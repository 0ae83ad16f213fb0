from itertools import count
from uuid import uuid4

import nibabel as nib
import numpy as np
import pytest
from report.report_makers import one_short_case, skipped_resize

from voxlint.report.report import Report


def pytest_configure(config):
    config.addinivalue_line("markers", "internal_error: the test breaks voxlint on purpose")


@pytest.fixture(scope="session", autouse=True)
def internal_errors():
    """Those of every report that is made here, or that arrives from another process."""
    seen, post_init = [], Report.__post_init__

    def look(report):
        seen.extend(finding for finding in report.findings if finding.code == "internal-error")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Report, "__post_init__", lambda report: post_init(report) or look(report))
        patch.setattr(Report, "__setstate__", lambda report, state: vars(report).update(state) or look(report), False)
        yield seen


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """A verdict cache for this test alone."""
    folder = tmp_path_factory.getbasetemp() / f"cache{uuid4().hex}"
    monkeypatch.setenv("VOXLINT_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_internal_error(request, internal_errors):
    yield
    found = [(finding.message, *finding.details) for finding in internal_errors]
    internal_errors.clear()
    assert not found or request.node.get_closest_marker("internal_error"), found


class Scans:
    """Writes small NIfTI files: images that are bright exactly where their labels are set."""

    def __init__(self, folder):
        self.folder, self._numbers = folder, count()

    def write(self, array, spacing=(1, 1, 1), affine=None):
        path = self.folder / f"scan{next(self._numbers)}.nii.gz"
        nib.save(nib.Nifti1Image(array, np.diag([*spacing, 1.0]) if affine is None else affine), path)
        return str(path)

    @staticmethod
    def mask(shape, classes=(1,)):
        mask = np.zeros(shape, np.uint8)
        for depth, value in enumerate(classes):
            mask[tuple(slice(n // 6 + depth, n // 2 + 1 + axis - depth) for axis, n in enumerate(shape))] = value
        return mask

    def image(self, shape):
        texture = np.random.default_rng(0).uniform(1, 20, shape)
        return (texture + 200.0 * self.mask(shape)).astype(np.float32)

    def pair(self, shape=(24, 22, 20), classes=(1,), names=("image", "label"), **geometry):
        arrays = (self.image(shape), self.mask(shape, classes))
        return {name: self.write(array, **geometry) for name, array in zip(names, arrays)}


@pytest.fixture
def scans(tmp_path):
    return Scans(tmp_path)


@pytest.fixture(scope="session")
def founding_report(tmp_path_factory):
    return skipped_resize(tmp_path_factory.mktemp("secret study") / "scans")


@pytest.fixture(scope="session")
def audit_report(tmp_path_factory):
    return one_short_case(tmp_path_factory.mktemp("secret study") / "scans", voxels=True)
