import ast

import pytest

from voxlint.runtime.patches import Patches
from voxlint.source.rehearsal.epochs import cut_epochs, with_cut_loops


class ThreeSteps:
    steps_taken = 0

    def step(self):
        self.steps_taken += 1

    def skips(self, steps):
        return steps > 0 and self.steps_taken >= 3


@pytest.mark.parametrize(
    "loop, seen",
    [
        ("for n in range(1, 601): step(); seen.append(n)", [1, 2, 3, 600]),
        ("bar = tqdm(range(0, 50, 10), disable=True)\nfor n in bar: step(); seen.append(n)", [0, 10, 20, 40]),
        ("while len(seen) < 500: step(); seen.append(0)", [0, 0, 0]),
        ("step(); step(); step()\nfor n in range(6): seen.append(n)", [0, 1, 2, 3, 4, 5]),
        ("for n in range(4): step(); seen.append(n)\nelse: seen.append('else')", [0, 1, 2, 3, "else"]),
        ("while True:\n step(); seen.append(0)\n if len(seen) == 5: break", [0] * 5),
        ("n = 0\nwhile (n := n + 1) < 5:\n if n == 2: continue\n seen.append(n)", [1, 3, 4]),
    ],
)
def test_only_a_loop_that_trains_is_cut_and_its_last_turn_is_run(loop, seen):
    pace = ThreeSteps()
    namespace = {"step": pace.step, "seen": []}
    with Patches() as patches:
        cut_epochs(patches, pace)
        exec(with_cut_loops(ast.parse(f"from tqdm import tqdm\n{loop}"), "train.py"), namespace)
    assert namespace["seen"] == seen
