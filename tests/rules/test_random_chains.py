"""Random pipelines against real MONAI. VOXLINT_CHAINS sets how many, and VOXLINT_SEED which."""

import os
import traceback
from collections import Counter

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from rules.chain_judge import judge
from rules.random_chains import random_chain

COUNT = int(os.environ.get("VOXLINT_CHAINS", "600"))


def test_random_chains_agree_with_monai(tmp_path):
    outcomes, failures = Counter(), []

    @seed(int(os.environ.get("VOXLINT_SEED", "0")))
    @settings(max_examples=COUNT, phases=[Phase.generate], deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True).map(random_chain))
    def collect(chain):
        try:
            outcome, faults, _ = judge(chain.pipeline.build(), chain.sample(tmp_path))
        except Exception:
            outcome, faults = "the check raised", [traceback.format_exc(-2)]
        outcomes[outcome] += 1
        failures.extend(f"{fault}\n  {chain}" for fault in faults[:1])

    collect()
    print(f"{outcomes.total()} chains: {dict(outcomes)}; {len(failures)} judged wrongly")
    assert not failures, "\n".join(failures)
    assert outcomes["runs"] > 0.5 * COUNT
    assert outcomes["error"] > 0.1 * COUNT
    assert outcomes["not analysed"] < 0.02 * COUNT
