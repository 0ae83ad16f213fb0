"""A sampler does not fit its data set: it draws items that do not exist, or can never draw some that do.

The usual causes are a sampler that was made before the data was split, and a `WeightedRandomSampler` with one weight
for each class. That draws only the first few items.

Bad:
    by_class = torch.utils.data.WeightedRandomSampler([0.2, 0.8], num_samples=6)
    check_dataset(torch.utils.data.DataLoader(torch.zeros(6, 1, 8, 8), sampler=by_class))
Good:
    by_item = torch.utils.data.WeightedRandomSampler([0.2] * 4 + [0.8] * 2, num_samples=6)
    check_dataset(torch.utils.data.DataLoader(torch.zeros(6, 1, 8, 8), sampler=by_item))
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.datasets.loader import Loader
from voxlint.model.finding import Finding
from voxlint.model.wording import counted

CODE = "wrong-sampler"
_FIX = "make the sampler from this very data set, with one weight or index for each of its items"


def find(loader: Loader) -> Iterator[Finding]:
    sampling, length = loader.sampling, loader.length
    if sampling.raises:
        fix = "iterate over the sampler to see the traceback, and mend the cause"
        yield Finding(CODE, "error", (), None, (), "the sampler raises", fix, (), sampling.raises, of_pipeline=True)
    if not length or sampling.reach is None:
        return
    if sampling.reach > length:
        message = f"the sampler draws indices up to {sampling.reach - 1:,}, but there are {counted(length, 'item')}"
        yield Finding(CODE, "error", (), None, (), message, _FIX, (), "IndexError", of_pipeline=True)
    elif sampling.reach < length and sampling.is_for_all:
        message = f"the sampler draws only from the first {sampling.reach:,} of {counted(length, 'item')}"
        yield Finding(CODE, "warning", (), None, (), message, _FIX, of_pipeline=True)
