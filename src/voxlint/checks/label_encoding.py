"""A label is stored as 0 and 255, or with fractions, and nothing converts it.

Losses and one-hot encoding take 255 for class 255. Fractions come from a scale factor in the header, or from
interpolation before the file was saved. JPEG leaves a ring of greys around every edge. But for JPEG, it
needs `voxels=True`.

Bad:
    image, label = torch.rand(1, 16, 16), 255 * torch.eye(16)[None]
    check_pipeline([], keys, [{"image": image, "label": label}], voxels=True)
Good:
    image, label = torch.rand(1, 16, 16), torch.eye(16)[None]
    check_pipeline([], keys, [{"image": image, "label": label}], voxels=True)
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.harms import LabelEncoding, shown
from voxlint.model.wording import quoted


def find(run: Run) -> Iterator[Finding]:
    for group in run.groups(LabelEncoding):
        names, found = quoted(group.keys), shown(group.what.found)
        discretising = partial(run.spelling.call, "AsDiscrete", list(group.keys))
        if group.what.why == "255":
            message = f"{names} holds 0 and 255, and no step makes that 0 and 1"
            fix = f"add {discretising('threshold=0.5')} after loading"
        elif group.what.why == "compressed":
            message = f"{names} holds greys between 0 and 255, as JPEG leaves them, and no step makes them 0 and 1"
            fix = f"add {discretising('threshold=128')} after loading"
        else:
            message = f"{names} holds values between its classes{f': {found}' if found else ''}"
            rounding = discretising("rounding='torchrounding'")
            fix = f"save the label again with nearest resampling, or add {rounding} after loading"
        yield run.finding(group, message, fix)
