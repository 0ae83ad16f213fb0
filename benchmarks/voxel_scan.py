"""``voxels=True`` on CT-sized pairs, beside MONAI's ``DataAnalyzer``."""

import tempfile

import numpy as np
from ct import KEYS, pipeline, timed, write_pair
from monai.apps.auto3dseg import DataAnalyzer

from voxlint import check_pipeline

CASES = 12


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        cases = [write_pair(folder, number, (512, 512, int(rng.integers(70, 110))), rng) for number in range(CASES)]
        check_pipeline(pipeline(), KEYS, [write_pair(folder, "warm", (64, 64, 20), rng)], voxels=True)
        checking, report = timed(lambda: check_pipeline(pipeline(), KEYS, cases, voxels=True))
        assert report.ok and all(size.min == size.max for size in report.steps[5].shapes["image"]), report
        analyzer = DataAnalyzer({"training": cases}, output_path=f"{folder}/stats.yaml", device="cpu", worker=2)
        analysing, _ = timed(analyzer.get_all_case_stats)
        print(
            f"{CASES} pairs: DataAnalyzer {analysing:.1f} s, voxels=True {checking:.2f} s, {analysing / checking:.0f}x"
        )


if __name__ == "__main__":
    main()
