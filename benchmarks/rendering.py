"""Times each format of a report beside the check that made it: python benchmarks/rendering.py [CASES]"""

import random
import sys
import tempfile
import time
import warnings
from pathlib import Path

import monai.transforms as T
import nibabel as nib
import numpy as np

from voxlint import check_pipeline
from voxlint.report.formats import FORMATS, render

KEYS = ["image", "label"]


def write_cases(folder, count):
    """Small files of different sizes and spacings. A few are thinner than the crop."""
    draw, samples = random.Random(0), []
    for number in range(count):
        shape = (draw.randint(12, 20), draw.randint(12, 20), 3 if number % 1000 == 7 else draw.randint(12, 20))
        affine = np.diag([draw.uniform(0.8, 1.2), draw.uniform(0.8, 1.2), draw.uniform(1, 2), 1])
        content = nib.Nifti1Image(np.zeros(shape, np.uint8), affine).to_bytes()
        samples.append({key: str(folder / f"{key}_{number}.nii") for key in KEYS})
        for path in samples[-1].values():
            Path(path).write_bytes(content)
    return samples


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def main(count):
    warnings.simplefilter("ignore")
    pipeline = [
        T.LoadImaged(KEYS, ensure_channel_first=True),
        T.Orientationd(KEYS, "RAS"),
        T.Spacingd(KEYS, (1, 1, 1), mode=("bilinear", "nearest")),
        T.NormalizeIntensityd("image"),
        T.RandSpatialCropd(KEYS, (8, 8, 8)),
        T.RandFlipd(KEYS, 0.5, 0),
    ]
    with tempfile.TemporaryDirectory() as folder:
        samples = write_cases(Path(folder), count)
        check_pipeline(pipeline, KEYS, samples[:2])  # imports are not part of the check
        report, check = timed(check_pipeline, pipeline, KEYS, samples)
    print(f"{count:,} cases, {len(report.bad_cases)} bad; the check took {check:.2f} s")
    print(f"{'format':10}{'seconds':>8}{'of check':>10}{'kB':>8}")
    results = {format: timed(render, [report], format) for format in FORMATS} | {"notebook": timed(report._repr_html_)}
    for format, (output, seconds) in results.items():
        print(f"{format:10}{seconds:8.3f}{seconds / check:10.1%}{len(output.encode()) / 1000:8,.0f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
