"""A loader gives no batch at all, so that the training loop does nothing.

`drop_last=True` drops the only batch of a data set that is smaller than `batch_size`. A generator that is given as a
sampler, or as the data of a stream, is used up by the first epoch. With `batch_size=None` MONAI's loader still
collates, and so takes each item for a batch.

Bad:
    check_dataset(torch.utils.data.DataLoader(torch.zeros(3, 1, 8, 8), batch_size=4, drop_last=True))
Good:
    check_dataset(torch.utils.data.DataLoader(torch.zeros(3, 1, 8, 8), batch_size=2, drop_last=True))
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from monai.data import IterableDataset

from voxlint.analysis.datasets.loader import Loader
from voxlint.model.finding import Finding, Severity
from voxlint.model.wording import counted


def find(loader: Loader) -> Iterator[Finding]:
    batching, count = loader.batching, loader.drawn_from
    layouts = (layout for case in loader.cases for layout in case.outputs)
    if loader.collates_items and (lone := next((layout for layout in layouts if not layout.patches), None)):
        message = "with batch_size=None, MONAI's collate is given one item and takes it for a batch"
        fix = "set batch_size=1; or, to have the items as they are, pass collate_fn=monai.data.utils.no_collation"
        is_dictionary = any(isinstance(step, str) for leaf in lone.leaves for step in leaf.path[:1])
        yield (
            replace(_finding(message, fix, "error"), raises="KeyError: 0") if is_dictionary else _finding(message, fix)
        )
    elif loader.sampling.once:
        fix = "pass a list, or an object whose __iter__ starts again"
        yield _finding("the sampler is used up by the first epoch, and later ones have no batch", fix)
    elif _streams_an_iterator(loader.dataset) and loader.workers.keep_changes:
        fix = "nothing, if one pass is meant; otherwise give it a list, or make the data set anew for each epoch"
        yield _finding("the data set streams an iterator, so epochs after the first have no batch", fix, "note")
    elif count and loader.given and not batching.sizes(count):
        draws = count if batching.epoch.draws is None else batching.epoch.draws
        if batching.epoch.drop_last and draws:
            message = f"drop_last leaves no batch of {batching.batch_size}, since an epoch has {counted(draws, 'item')}"
            yield _finding(message, f"set batch_size to {draws} or less, or drop_last=False")
        else:
            yield _finding("the sampler gives no batch", "check what it is built from")


def _streams_an_iterator(dataset: object) -> bool:
    while type(dataset).__module__.startswith("monai.") and isinstance(dataset, IterableDataset):
        dataset = dataset.data
        if isinstance(dataset, Iterator) and not isinstance(dataset, IterableDataset):
            return True
    return False


def _finding(message: str, fix: str, severity: Severity = "warning") -> Finding:
    return Finding("no-batch", severity, (), None, (), message, fix, of_pipeline=True)
