"""Each case gives a list of patches, and torch's collate leaves the batch a list.

MONAI's collate puts the patches of all cases into one batch. torch's makes one batch of the first patches, one of the
second and so on, and `batch["image"]` then raises "list indices must be integers".

Bad:
    patches = loader(T.RandSpatialCropSamplesd(keys, 16, num_samples=2)).dataset
    check_dataset(torch.utils.data.DataLoader(patches))
Good:
    patches = loader(T.RandSpatialCropSamplesd(keys, 16, num_samples=2)).dataset
    check_dataset(monai.data.DataLoader(patches))
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.datasets.loader import Loader
from voxlint.model.finding import Finding
from voxlint.trace.collate import style_of


def find(loader: Loader) -> Iterator[Finding]:
    if not loader.given or style_of(loader.batching.collate_fn) != "torch":
        return
    if loader.splitting is not None and any(layout.patches for case in loader.cases for layout in case.outputs):
        step = loader.steps[loader.splitting]
        message = f"{step}, gives a list of patches, which torch's collate leaves as a list of batches"
        fix = "use monai.data.DataLoader, or pass collate_fn=monai.data.list_data_collate"
        yield Finding("unflattened-patches", "warning", (), step.index, (), message, fix, of_pipeline=True)
