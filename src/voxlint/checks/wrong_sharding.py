"""With several workers, a stream gives every item several times, or loses most of them.

Each worker runs the whole of an `IterableDataset`, unless it takes its own share by `get_worker_info()`. MONAI's
streams all do, so one around another takes a share of a share: a `ShuffleBuffer` of a `PatchDataset` loses half of
the patches with two workers.

Bad:
    patches = monai.data.GridPatchDataset(loader().dataset, monai.data.PatchIterd(keys, (16, 16, 16)))
    check_dataset(monai.data.DataLoader(monai.data.ShuffleBuffer(patches), num_workers=2))
Good:
    patches = monai.data.GridPatchDataset(loader().dataset, monai.data.PatchIterd(keys, (16, 16, 16)))
    check_dataset(monai.data.DataLoader(monai.data.ShuffleBuffer(patches), num_workers=1))
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from torch.utils.data import IterableDataset

from voxlint.analysis.datasets.loader import Loader
from voxlint.analysis.datasets.loader_workers import MOST_STREAMED, shares_of
from voxlint.model.finding import Finding, Severity

_ONCE = "let only one of them take a worker's share, or use one worker"
_SHARE = "give each worker its share by torch.utils.data.get_worker_info(), or wrap it in monai.data.IterableDataset"


def find(loader: Loader) -> Iterator[Finding]:
    count = loader.workers.number
    if count < 2 or not loader.workers.are_processes:
        return
    streams = loader.pipeline.streams if loader.pipeline else _monai_streams(loader.dataset)
    if len(streams) > 1:
        kept = count ** (len(streams) - 1)
        message = f"{streams[-1]} and {streams[-2]} each share out the items, so {count} workers give one in {kept}"
        yield _finding("warning", message, _ONCE)
    elif loader.is_read and isinstance(loader.dataset, IterableDataset) and (shares := shares_of(loader)):
        alone, (first, second, *_) = shares
        total, is_short = sum(map(len, shares.of_workers)), len(alone) < MOST_STREAMED
        if len(set(first)) > 1 and len(first) == len(alone) and Counter(first) == Counter(second):
            yield _finding(
                "warning", f"each of {count} workers gives the whole stream, so every item comes {count} times", _SHARE
            )
        elif is_short and total < len(alone):
            yield _finding("warning", f"{count} workers give {total} of the stream's {len(alone)} items", _ONCE)
        elif is_short and alone and total == count * len(alone):
            message = f"each of {count} workers gives {len(alone)} items, as many as the stream has"
            yield _finding("note", message, f"nothing, if they are drawn at random; otherwise {_SHARE}")


def _monai_streams(dataset: object) -> tuple[str, ...]:
    is_monai = isinstance(dataset, IterableDataset) and type(dataset).__iter__.__module__.startswith("monai.")
    return (*_monai_streams(vars(dataset).get("data")), type(dataset).__name__) if is_monai else ()


def _finding(severity: Severity, message: str, fix: str) -> Finding:
    return Finding("wrong-sharding", severity, (), None, (), message, fix, of_pipeline=True)
