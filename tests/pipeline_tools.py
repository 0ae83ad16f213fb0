"""What the tests of whole pipelines share."""

import monai.transforms as T
import numpy as np
import pytest

from voxlint import check_pipeline
from voxlint.api.inspection import packed
from voxlint.runtime.pool import isolated

KEYS = ["image", "label"]
MODES = ("bilinear", "nearest")


def load(keys=KEYS, **options):
    return T.LoadImaged(keys, ensure_channel_first=True, **options)


def alarms(report):
    return [(finding.code, finding.step) for finding in report.findings if finding.severity != "note"]


def notes(report):
    return [finding.code for finding in report.findings if finding.severity == "note"]


def check(steps, sample, keys=None, **options):
    return check_pipeline(T.Compose(steps), keys, sample, **options)


def watching(seen, work):
    """What ``work`` returns, and ``seen`` as the user's code leaves it in the worker."""
    return isolated(lambda: (packed(work()), seen))


def overlap(image, label):
    """How well the bright part of an image and a label agree, from 0 to 1."""
    grey, marked = np.asarray(image)[0], np.asarray(label)[0] > 0.5
    bright = grey > (grey.min() + grey.max()) / 2
    return (bright & marked).sum() / max((bright | marked).sum(), 1) if bright.shape == marked.shape else 0.0


def skip_without_its_reader(code):
    """The example of this code asks for a reader that the tests do not require."""
    if code == "changed-reader":
        pytest.importorskip("itk")
