"""Finds the data list and the transforms inside MONAI's data sets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from monai import data, transforms
from monai.transforms import Compose, MapTransform, RandSpatialCrop, RandSpatialCropd
from torch.utils.data import ConcatDataset, Subset

from voxlint.engine.plan import MONAI_VERSION, flatten
from voxlint.engine.wrappers import ARRAY_KEY
from voxlint.model.store import Store
from voxlint.trace.stores import store_of
from voxlint.trace.zipped import ZippedPipeline, composed, seeds_by_place, seeds_by_state, zipped

_ITEM_METHODS = (
    "__getitem__", "__getitems__", "__iter__", "_transform", "_pre_transform", "_post_transform", "_load_cache_item",
    "_cachecheck", "_generate_patches", "generate_item", "randomize",
)  # fmt: skip
_LISTS = (list, tuple, range, np.ndarray, torch.Tensor)


class DatasetPipeline(NamedTuple):
    """The samples of a data set, and the one pipeline that makes its items from them."""

    transform: Any
    samples: Sequence[Any]
    arrays: bool = False  # each sample is the one value of an array pipeline
    is_zipped: bool = False  # of array pipelines, one for each key
    columns: tuple[Hashable, ...] = ()  # the keys under which the places of a tuple are traced
    lengths: tuple[int, ...] = ()  # of the lists that are zipped
    store: Store | None = None
    seeders: tuple[Any, ...] = ()  # data sets that seed the steps anew for each item
    streams: tuple[str, ...] = ()  # the classes that each give a worker its share, innermost first
    splits: bool = False  # each patch of a case is an item
    patches_each: int | None = None  # as the data set demands


def takes_arrays(transform: object) -> bool | None:
    """Whether its first step that tells is an array transform; ``None`` where none does."""
    for step in flatten(transform):
        if isinstance(step, MapTransform) or isinstance(getattr(step, "keys", None), tuple | list):
            return False
        if any(hasattr(transforms, f"{cls.__name__}d") for cls in type(step).__mro__ if "Lambda" not in cls.__name__):
            return True
    return None


def pipeline_of(dataset: object, reseeded: bool = False) -> DatasetPipeline | None:
    """The pipeline of a data set; ``None`` where items are made by code that is not MONAI's plain way.

    ``reseeded`` says that a loader's workers seed the data sets in a list alike, whatever their generators hold now.
    """
    if type(dataset) in _LISTS:
        return _listed(dataset)
    if _makes_own_items(dataset):
        return None
    if isinstance(dataset, Subset):
        whole = pipeline_of(dataset.dataset, reseeded)
        if whole is None or not all(-len(whole.samples) <= index < len(whole.samples) for index in dataset.indices):
            return None
        return whole._replace(samples=[whole.samples[index] for index in dataset.indices])
    if isinstance(dataset, ConcatDataset):
        return _concatenated([pipeline_of(part, reseeded) for part in dataset.datasets])
    if isinstance(dataset, data.ImageDataset):
        return _of_images(dataset)
    if isinstance(dataset, data.ArrayDataset):
        inner = dataset.dataset
        found = _of_zip(inner, True) if isinstance(inner, data.ZipDataset) else pipeline_of(inner)
        return found and found._replace(seeders=(dataset,))
    if isinstance(dataset, data.ZipDataset):
        return _of_zip(dataset, reseeded)
    if isinstance(dataset, data.NPZDictItemDataset | data.CSVIterableDataset):
        return None
    if isinstance(dataset, data.IterableDataset):
        return _of_stream(dataset, pipeline_of(dataset.data, reseeded))
    if not isinstance(dataset, data.Dataset) or isinstance(dataset, data.PatchDataset):  # no stream in MONAI 1.3.0
        return None
    is_bare = MONAI_VERSION < (1, 4) and (dataset.transform is None or callable(dataset.transform))
    if not (isinstance(dataset.transform, Compose) or is_bare):  # later releases wrap whatever they are given
        return None
    inner = pipeline_of(dataset.data, reseeded)
    if inner is None or (found := _followed_by(inner, dataset.transform)) is None:
        return None
    return found._replace(store=store_of(dataset, inner.transform) or inner.store)


def _listed(samples: Any) -> DatasetPipeline | None:
    samples = list(samples)
    kinds = {issubclass(kind, Mapping) for kind in set(map(type, samples))}
    return DatasetPipeline(None, samples, arrays=True not in kinds) if len(kinds) == 1 else None


def _followed_by(pipeline: DatasetPipeline, *steps: object) -> DatasetPipeline | None:
    chain = [step for step in (pipeline.transform, *steps) if step is not None]
    added = [inner for step in steps if step is not None for inner in flatten(step)]
    if added and (pipeline.is_zipped or (pipeline.arrays and not is_array_pipeline(chain, pipeline.samples[0]))):
        return None
    is_whole = len(chain) == 1 and isinstance(chain[0], Compose)
    return pipeline._replace(transform=chain[0] if is_whole else composed(chain, _lazy=None))


def is_array_pipeline(transform: object, sample: object) -> bool:
    """Whether a pipeline that is given no dictionary takes arrays. User code may come first, and make one of an id."""
    is_mapped = isinstance(sample, list | tuple)
    return not is_mapped and (takes_arrays(flatten(transform)[:1]) is not None or bool(takes_arrays(transform)))


def _concatenated(parts: Sequence[DatasetPipeline | None]) -> DatasetPipeline | None:
    found = [part for part in parts if part is not None]
    if len(found) < len(parts) or len({id(part.transform) for part in found}) != 1:
        return None
    most_cached = max(found, key=lambda part: part.store.steps if part.store else 0)
    samples, seeders = [sample for part in found for sample in part.samples], sum((p.seeders for p in found), ())
    return most_cached._replace(samples=samples, seeders=seeders)


def _of_zip(dataset: data.ZipDataset, reseeded: bool) -> DatasetPipeline | None:
    parts = list(map(pipeline_of, dataset.data))
    plain = [part for part in parts if part and part.arrays and not (part.store or part.streams or part.seeders)]
    if not 1 < len(plain) == len(parts) <= 3 or (dataset.transform is not None and flatten(dataset.transform)):
        return None
    pipelines = [composed(()) if part.transform is None else part.transform for part in plain]
    seeds = list(map(seeds_by_place if reseeded else seeds_by_state, pipelines))
    uses = Counter(step for own in seeds for step in own)  # a shared step goes on drawing from one value to the next
    seeds = [{step: seed for step, seed in own.items() if uses[step] == 1} for own in seeds]
    return _zipped([part.samples for part in plain], pipelines, seeds)


def _of_images(dataset: data.ImageDataset) -> DatasetPipeline | None:
    if not dataset.image_only:
        return None
    given = (
        (dataset.image_files, dataset.loader, dataset.transform),
        (dataset.seg_files, dataset.loader, dataset.seg_transform),
        (dataset.labels, None, dataset.label_transform),
    )
    lists, pipelines, seeds = [], [], []
    for values, loader, transform in given:
        if values is not None:
            lists.append(values)
            pipelines.append(composed([step for step in (loader, transform) if step is not None], _lazy=None))
            seeds.append(seeds_by_place(transform) if loader else {})
    if not all(type(values) in _LISTS and len(values) >= len(lists[0]) for values in lists):
        return None
    found = _zipped(lists, pipelines, seeds)
    return found and found._replace(seeders=(dataset,))


def _zipped(lists: Sequence[Any], pipelines: Sequence[Any], seeds: Sequence[Any]) -> DatasetPipeline | None:
    keys = (ARRAY_KEY, "label", "class")[: len(lists)]
    transform = zipped(list(map(ZippedPipeline, keys, pipelines, seeds)))
    samples = [dict(zip(keys, values)) for values in zip(*lists)]
    if transform is None or not samples:
        return None
    return DatasetPipeline(transform, samples, is_zipped=True, columns=keys, lengths=tuple(map(len, lists)))


def _of_stream(dataset: data.IterableDataset, inner: DatasetPipeline | None) -> DatasetPipeline | None:
    if inner is None:
        return None
    inner = inner._replace(streams=(*inner.streams, type(dataset).__name__))
    if isinstance(dataset, data.PatchDataset) and not inner.splits:
        cut = inner._replace(splits=True, patches_each=dataset.samples_per_image)
        return _followed_by(cut, dataset.patch_func, dataset.patch_transform)
    if isinstance(dataset, data.GridPatchDataset):
        crop = _as_crop(dataset.patch_iter, inner.arrays)
        return crop and _followed_by(inner, crop, dataset.patch_transform)
    return None if isinstance(dataset, data.PatchDataset) else _followed_by(inner, dataset.transform)


def _as_crop(patch_iter: Any, arrays: bool) -> Any:
    """The crop that gives any one of a grid's patches, which are no larger than their image."""
    if type(patch_iter) is not (data.PatchIter if arrays else data.PatchIterd):
        return None
    if arrays:
        crop = RandSpatialCrop([length or -1 for length in patch_iter.patch_size[1:]], random_size=False)
    else:
        size = [length or -1 for length in patch_iter.patch_iter.patch_size[1:]]
        crop = RandSpatialCropd(patch_iter.keys, size, random_size=False)
    crop.voxlint_name = type(patch_iter).__name__
    return crop


def _makes_own_items(dataset: object) -> bool:
    classes = type(dataset).__mro__
    owners = (next((cls for cls in classes if name in vars(cls)), Subset) for name in _ITEM_METHODS)
    return not all(owner.__module__.startswith(("monai.data.", "monai.transforms.", "torch.")) for owner in owners)
