"""The constructor arguments of data sets and loaders that voxlint accounts for. Any other is listed as not checked."""

from __future__ import annotations

from collections.abc import Iterator
from inspect import Parameter, signature
from typing import Any

from torch.utils.data import DataLoader, Dataset


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MODELLED = _names(
    """
    data dataset datasets indices transform img img_transform seg seg_transform labels label_transform image_files
    seg_files image_only transform_with_metadata dtype reader patch_func samples_per_image patch_iter with_coordinates
    cache_dir cache_n_trans cache_num cache_rate hash_func hash_transform hash_as_key track_meta copy_cache
    as_contiguous batch_size shuffle sampler batch_sampler num_workers collate_fn drop_last worker_init_fn
    multiprocessing_context persistent_workers use_thread_workers pin_memory func src row_indices col_names col_types
    col_groups kwargs_read_csv npzfile keys other_keys chunksize tensors
    """
)
# They bear on speed, on order or on where bytes are kept, and leave every item as it is.
HARMLESS = _names(
    """
    progress num_init_workers num_replace_workers replace_rate seed epochs buffer_size buffer_timeout repeats
    pickle_module pickle_protocol db_name lmdb_kwargs reset_ops_id weights_only pin_memory_device
    prefetch_factor generator in_order
    """
)
_LIBRARIES = ("monai.data.", "torch.utils.data.")
_ALWAYS = {
    "GDSDataset": "the GDSDataset's cache and its device",
}


def arguments_of(kind: type) -> dict[str, Any]:
    """The arguments that the constructors of its library classes take, with their defaults."""
    owners = (cls for cls in reversed(kind.__mro__) if cls.__module__.startswith(_LIBRARIES))
    parameters = (
        each
        for cls in owners
        if "__init__" in vars(cls)
        for each in signature(vars(cls)["__init__"]).parameters.values()
    )
    named = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    return {each.name: each.default for each in parameters if each.kind in named and each.name != "self"}


def layers_of(given: object) -> Iterator[Any]:
    """A loader or a data set, and the data sets that it reads."""
    yield given
    is_known = any(cls.__module__.startswith(_LIBRARIES) and "__init__" in vars(cls) for cls in type(given).__mro__)
    fields: dict[str, Any] = vars(given) if is_known else {}
    for held in (fields[name] for name in ("dataset", "data", "datasets") if name in fields):
        is_several = type(held) is list and bool(held) and isinstance(held[0], Dataset)
        inners = held if is_several else [held]
        for inner in inners:
            if isinstance(inner, Dataset | DataLoader):
                yield from layers_of(inner)


def unchecked_options(given: object) -> Iterator[str]:
    for layer in layers_of(given):
        kind = type(layer)
        yield from (_ALWAYS[cls.__name__] for cls in kind.__mro__ if cls.__name__ in _ALWAYS)
        for name, default in arguments_of(kind).items():
            if name not in MODELLED and name not in HARMLESS:
                held = vars(layer).get(name, default)
                if held is not default and not (type(held) in (int, float, str) and held == default):
                    yield f"the {kind.__name__}'s option {name}"
