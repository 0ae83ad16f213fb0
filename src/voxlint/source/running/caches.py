"""Keeps MONAI's data sets from filling their caches. An item is computed when it is asked for, from its files."""

from __future__ import annotations

from collections.abc import Sized
from copy import deepcopy

from monai.data import CacheDataset, LMDBDataset, PersistentDataset, SmartCacheDataset

from voxlint.runtime.patches import Patches


def leave_caches_empty(patches: Patches) -> None:
    patches.around(CacheDataset, "_fill_cache", _gaps)
    patches.around(SmartCacheDataset, "start", lambda *_: None)
    patches.around(SmartCacheDataset, "update_cache", lambda *_: None)
    patches.around(LMDBDataset, "_fill_cache_start_reader", lambda *_, **__: None)
    for kind in (PersistentDataset, *PersistentDataset.__subclasses__()):
        patches.around(kind, "_cachecheck", lambda _, dataset, item: dataset._pre_transform(deepcopy(item)))


def _gaps(_: object, dataset: CacheDataset, indices: Sized | None = None) -> list[None]:
    """This is how a cache with ``runtime_cache`` starts."""
    return [None] * (dataset.cache_num if indices is None else len(indices))
