"""The values that random pipelines are said to give, against real MONAI."""

import os
from collections import Counter
from random import Random

import numpy as np
import pytest
from rules.random_chains import random_chain

from voxlint import check_pipeline
from voxlint.runtime.structure import as_numpy
from voxlint.voxels import fields, flow, whole

COUNT = int(os.environ.get("VOXLINT_CHAINS", "200"))


def faults(report, real):
    for given in report.cases[0].inputs.values():
        for each in given.delivered:
            values = as_numpy(real[each.key]).astype(float)
            slack = 0.25 * max(np.ptp(values), each.high - each.low) + 1e-3
            if values.min() < each.low - slack or values.max() > each.high + slack:
                yield f"{each}, really {values.min()}..{values.max()}"
    for finding in report.findings:
        is_certain = finding.severity == "warning" and finding.keys and finding.keys[0] in real
        if is_certain and "one value throughout" in finding.message and "channel" not in finding.message:
            yield from [finding.message] * (finding.step == len(report.steps) - 1 and np.ptp(real[finding.keys[0]]) > 0)


@pytest.mark.parametrize("by_sample", [False, True])
def test_random_chains_give_the_values_that_monai_does(by_sample, tmp_path, monkeypatch):
    for module in (fields, flow, whole) if by_sample else ():
        monkeypatch.setattr(module, "SMALL", 0)
    seen, failures = Counter(), []
    for seed in range(COUNT):
        chain = random_chain(Random(seed))
        pipeline, sample = chain.pipeline.build(), chain.sample(tmp_path)
        report = check_pipeline(pipeline, None, [sample], voxels=True, batch_size=1)
        failures += [f"{f.details}\n  {chain}" for f in report.findings if f.code == "internal-error"]
        if any(step.random for step in report.steps) or not report.cases[0].outputs:
            continue
        try:
            real = pipeline(sample)
        except RuntimeError:
            continue
        if isinstance(real, dict):
            seen.update(bool(given.delivered) for given in report.cases[0].inputs.values())
            failures += [f"{fault}\n  {chain}" for fault in faults(report, real)]
    assert not failures, "\n".join(failures)
    assert seen[True] > max(2 * seen[False], COUNT / 10)
