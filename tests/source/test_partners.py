"""Inference is compared with training in another file."""

import pytest

from voxlint.source.check import check_sources
from voxlint.source.options import CheckOptions


def script(name, keys, highest):
    window = f"T.ScaleIntensityRanged('image', -175, {highest}, 0, 1, clip=True)"
    return (
        f"import monai.transforms as T\n{name} = T.Compose([T.LoadImaged({keys}, ensure_channel_first=True), {window}])"
    )


TRAIN = script("train_steps", ["image", "label"], 250)


@pytest.mark.parametrize(
    ("files", "is_found"),
    [
        ({"train.py": TRAIN, "predict.py": script("steps", ["image"], 500)}, True),
        ({"data/loaders.py": TRAIN, "main.py": script("test_steps", ["image"], 500)}, True),
        ({"train.py": TRAIN, "predict.py": script("steps", ["image"], 250)}, False),
        ({"train.py": script("steps", ["image", "pet"], 250), "predict.py": script("steps", ["image"], 500)}, False),
        ({"train_ct.py": TRAIN, "train_mr.py": TRAIN, "predict.py": script("steps", ["image"], 500)}, False),
        ({"liver/train.py": TRAIN, "lung/predict.py": script("steps", ["image"], 500)}, False),
    ],
)
def test_a_window_that_differs_from_that_of_training(files, is_found, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    reports = check_sources([tmp_path], CheckOptions()).reports
    assert [finding.code for report in reports for finding in report.findings] == ["preprocessing-mismatch"] * is_found
