"""Describes the caches of MONAI's data sets."""

from __future__ import annotations

from monai import data
from monai.transforms import RandomizableTrait, Transform

from voxlint.engine.plan import flatten
from voxlint.model.store import Store


def store_of(dataset: data.Dataset, earlier: object) -> Store | None:
    """The cache of a data set, if it has one. ``earlier`` is the pipeline of a data set that this one reads."""
    if not getattr(dataset, "cache_num", 0) and getattr(dataset, "cache_dir", None) is None:
        return None
    steps = list(dataset.transform.transforms)
    fresh = (
        at for at, step in enumerate(steps) if isinstance(step, RandomizableTrait) or not isinstance(step, Transform)
    )
    end = int(dataset.cache_n_trans) if isinstance(dataset, data.CacheNTransDataset) else next(fresh, len(steps))
    cached = steps[:end] if earlier is None else [earlier, *steps[:end]]
    store = Store(type(dataset).__name__, len(flatten(cached)))
    if isinstance(dataset, data.CacheDataset):
        whole = dataset.cache_num >= len(dataset.data) or isinstance(dataset, data.SmartCacheDataset)
        whole = whole or (dataset.hash_as_key and dataset.set_rate >= 1 and dataset.set_num >= len(dataset.data))
        return store._replace(
            contiguous=dataset.as_contiguous and whole, shares=dataset.copy_cache is not True, whole=whole
        )
    if not isinstance(dataset, data.PersistentDataset) or isinstance(dataset, data.GDSDataset):
        return store
    store = store._replace(hash_func=dataset.hash_func if earlier is None else None)
    if isinstance(dataset, data.LMDBDataset):
        return store._replace(forgets=hasattr(dataset, "_safe_serialize"), database=dataset.db_file)
    # Releases differ in this, and their numbers do not tell.
    converts = "convert_to_tensor" in data.PersistentDataset._cachecheck.__code__.co_names
    return store._replace(
        forgets=converts and not getattr(dataset, "track_meta", False),
        folder=dataset.cache_dir,
        suffix=f"{dataset.transform_hash}.pt",
    )
