"""An image holds NaN or infinity, or one value throughout.

One NaN spreads through normalisation to the whole image, and from the loss to every weight. It needs `voxels=True`.

Bad:
    image, label = torch.rand(1, 16, 16) / 0, torch.eye(16)[None]
    check_pipeline([], keys, [{"image": image, "label": label}], voxels=True)
Good:
    image, label = torch.rand(1, 16, 16), torch.eye(16)[None]
    check_pipeline([], keys, [{"image": image, "label": label}], voxels=True)
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.harms import BadVoxels
from voxlint.model.wording import case_names, quoted, share

_HOLDS = {"constant": "one value throughout", "non-finite": "NaN or infinity", "computed": "NaN or infinity"}


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(BadVoxels):
        holds = _HOLDS[group.what.why]
        message = f"{quoted(group.keys)} holds {holds} in {share(len(group.cases), len(run.cases))}"
        cleaning = run.spelling.call("Lambda", list(group.keys), "lambda x: x.nan_to_num(0, 0, 0)")
        fix = f"add {cleaning} after loading, or leave these cases out"
        if group.what.why == "constant":
            fix = "export these files again, or leave them out"
        if group.what.why == "computed":
            message += f" after {run.at(group.step)}"
            fix = "keep the values where the step is defined: no logarithm, root or divisor of zero or less"
        yield run.finding(
            group,
            message,
            fix,
            [case_names(run.cases, group.cases, group.first.keys[0])],
            named=False,
            reason=lambda own: f"holds {_HOLDS[own.why]}",
        )
