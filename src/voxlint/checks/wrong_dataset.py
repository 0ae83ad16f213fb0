"""A class stands where a data set belongs, or a data set where a tensor belongs.

A DataLoader needs an instance with ``__getitem__`` and ``__len__`` and at least one item, or an ``IterableDataset``.
Its items hold tensors, not further data sets. The lists of an ``ArrayDataset`` or a ``ZipDataset`` have one length,
and a ``PatchDataset``'s function gives ``samples_per_image`` patches.

Bad:
    check_dataset(torch.utils.data.TensorDataset)

Good:
    check_dataset(torch.utils.data.TensorDataset(torch.zeros(4, 1, 8, 8)))
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from voxlint.analysis.batches import batch_findings
from voxlint.analysis.datasets.loader import Loader
from voxlint.analysis.run import Run
from voxlint.analysis.subjects import GivenDataset, ReadItems
from voxlint.model.finding import Finding
from voxlint.model.size import highest, lowest, show
from voxlint.model.wording import listed
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import error_text, obstacle, require_theirs

CODE = "wrong-dataset"


def find(subject: GivenDataset | ReadItems | Run | Loader) -> list[Finding]:
    if isinstance(subject, Loader):
        return list(_ill_built(subject))
    if isinstance(subject, GivenDataset):
        return [unusable] if (unusable := finding(subject.dataset)) else []
    if isinstance(subject, ReadItems) and not subject.cases:
        return [_empty(subject.name)]
    return batch_findings(subject, CODE)


def finding(dataset: Any, needs_length: bool = True) -> Finding | None:
    """What keeps a DataLoader from reading any item."""
    while isinstance(dataset, Subset) and len(dataset.indices):
        dataset, needs_length = dataset.dataset, False
    name = type(dataset).__name__
    if isinstance(dataset, type):
        message = f"the class {dataset.__name__} was given where a data set belongs"
        raises = f"TypeError: object of type '{name}' has no len()" if needs_length else None
        return _error(message, f"make an instance: {dataset.__name__}(...)", raises)
    if isinstance(dataset, DataLoader):
        message = "a DataLoader was given where a data set belongs"
        return _error(message, "pass its .dataset", f"TypeError: '{name}' object is not subscriptable")
    if isinstance(dataset, IterableDataset):
        return None
    if getattr(type(dataset), "__getitem__", Dataset.__getitem__) is Dataset.__getitem__:
        fix = "derive it from IterableDataset" if hasattr(dataset, "__iter__") else "define it, and check its spelling"
        return _error(f"{name} has no __getitem__", fix, None)
    if not needs_length:
        return None
    try:
        with user_call("length"):
            return None if len(dataset) else _empty(name)
    except Exception as error:
        require_theirs(error)
        if why := obstacle(error):
            message = f"the {name} went unchecked, since its length could not be had here: {why}"
            return Finding(CODE, "note", (), None, (), message, "call len() on it once before the check", is_gap=True)
        return _error(
            f"the length of {name} cannot be had", "make __len__ return the number of items", error_text(error)
        )


def _ill_built(loader: Loader) -> Iterator[Finding]:
    if loader.pipeline is None:
        return
    lengths, each = loader.pipeline.lengths, loader.pipeline.patches_each
    if len(set(lengths)) > 1:
        message = f"lists of {listed(lengths)} entries are paired by position, and the longer is cut short"
        fix = "find the files that lack a partner; those after the first of them are paired with another case's"
        yield Finding(CODE, "warning", (), None, (), message, fix, of_pipeline=True)
    if odd := {case: n for case, n in loader.patch_counts.items() if not lowest(n) <= (each or 0) <= highest(n)}:
        message = f"patch_func gives {show((next(iter(odd.values())),))} patches, but samples_per_image is {each}"
        raises = "RuntimeWarning: `patch_func` must return a sequence of length: samples_per_image"
        yield Finding(
            CODE, "error", (), loader.splitting, tuple(odd), message, "make the two equal", (), raises, of_pipeline=True
        )


def _empty(name: str) -> Finding:
    return _error(f"the {name} has no items", "check the folder or pattern that it lists", None)


def _error(message: str, fix: str, raises: str | None) -> Finding:
    return Finding(CODE, "error", (), None, (), message, fix, (), raises)
