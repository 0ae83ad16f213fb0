"""One CT case: the check beside the real run, in one warm process, with a new pipeline and new files each time."""

import tempfile
import tracemalloc
from statistics import median

import numpy as np
from ct import KEYS, pipeline, timed, write_pair

from voxlint import check_pipeline

ROUNDS = 7


def check(case, **arguments):
    transform = pipeline(**arguments)
    seconds, report = timed(lambda: check_pipeline(transform, KEYS, case))
    assert report.ok, report
    return seconds


def peak_memory(case):
    transform = pipeline()
    tracemalloc.start()
    check_pipeline(transform, KEYS, case)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        small = write_pair(folder, "small", (64, 64, 20), rng)
        cases = [write_pair(folder, number, (512, 512, 90), rng) for number in range(2 * ROUNDS)]
        first = check(small)
        pipeline()(small)
        for _ in range(10):
            check(small)
        checks = [check(case, patch=90 + number) for number, case in enumerate(cases[:ROUNDS])]
        unseen = [check(case, window=(-100 - number, 200)) for number, case in enumerate(cases[ROUNDS:])]
        real = median(timed(lambda case=case: pipeline()(case))[0] for case in cases[:ROUNDS])
        print(f"real run                         {real * 1e3:8.1f} ms")
        for name, seconds in (("check", median(checks)), ("check, with a new intensity window", median(unseen))):
            print(f"{name:<33}{seconds * 1e3:8.2f} ms  {real / seconds:6.0f}x")
        print(f"first check of the process       {first * 1e3:8.1f} ms")
        for name, case in (("64x64x20", small), ("512x512x90", cases[0])):
            print(f"peak memory, {name:<20}{peak_memory(case) / 1e3:8.0f} kB")


if __name__ == "__main__":
    main()
