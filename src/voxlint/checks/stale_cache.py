"""A `PersistentDataset`'s folder, or an `LMDBDataset`'s database, holds what other steps, or other files, gave.

It names each file after its sample alone, so after a change to the steps or to a scan it goes on serving the old
result. voxlint runs the cached steps on the cases of the oldest and the newest file, and compares. It writes nothing
there.

Bad:
    scans = [{"image": torch.rand(1, 8, 8)}]
    list(monai.data.PersistentDataset(scans, T.Resized("image", (6, 6)), "cache"))
    check_dataset(monai.data.PersistentDataset(scans, T.Resized("image", (4, 4)), "cache"))
Good:
    scans = [{"image": torch.rand(1, 8, 8)}]
    list(monai.data.PersistentDataset(scans, T.Resized("image", (6, 6)), "cache"))
    check_dataset(monai.data.PersistentDataset(scans, T.Resized("image", (4, 4)), "another cache"))
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.datasets.second_epoch import Epochs
from voxlint.model.finding import Finding
from voxlint.model.wording import case_names, share


def find(epochs: Epochs) -> Iterator[Finding]:
    run = epochs.run
    for stale in filter(None, epochs.compared.values()):
        message = f"the cache is out of date: its '{stale.key}' {stale.difference}"
        details = [
            f"seen in {case_names(run.cases, [stale.case], stale.key)}",
            f"the cache holds {share(len(epochs.entries), len(run.cases))}",
        ]
        fix = "empty cache_dir, or give each pipeline its own"
        if stale.file_is_newer:
            details.append("that case's file is newer than its copy in the cache")
            fix = "empty cache_dir"
        yield Finding("stale-cache", "warning", (stale.key,), None, (), message, fix, tuple(details), of_pipeline=True)
