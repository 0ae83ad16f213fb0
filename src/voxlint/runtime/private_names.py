"""The private names that voxlint reads or patches. Any release of a library may drop one, and reports then say so."""

from __future__ import annotations

import sys
from functools import cache
from typing import Literal

from voxlint.model.finding import Gap

Use = Literal["pipelines", "training", "programs"]

# By their use, and by their owner as "module:Class". A name with "?" is in some releases only, and tells them apart.
PRIVATE_NAMES: dict[Use, dict[str, str]] = {
    "pipelines": {
        "concurrent.futures.process:ProcessPoolExecutor": (
            "_executor_manager_thread _max_workers _mp_context _initializer _initargs"
        ),
        "concurrent.futures.thread:ThreadPoolExecutor": "_threads _work_queue _idle_semaphore",
        "multiprocessing.context:SpawnContext": "_name",
        "multiprocessing.pool:Pool": "_check_running _state _worker_handler _processes _initializer _initargs",
        "sys:": "_getframe",
        "monai.data:CacheDataset": "_cache _hash_keys _load_cache_item",
        "monai.data:Dataset": "_transform",
        "monai.data:GridPatchDataset": "_generate_patches?",
        "monai.data:ITKReader": "_get_array_data",
        "monai.data:LMDBDataset": "_safe_serialize?",
        "monai.data:MetaTensor": "_meta",
        "monai.data:NibabelReader": "_get_array_data",
        "monai.data:PersistentDataset": "_cachecheck _pre_transform _post_transform",
        "monai.data:PydicomReader": "_get_array_data _setup_done?",
        "monai.transforms:Compose": "_lazy",
        "monai.transforms:LoadImaged": "_loader",
        "monai.transforms:RandomizableTransform": "_do_transform",
        "monai.transforms:RandShiftIntensity": "_shifter",
        "monai.transforms:SpatialCropd": "_has_str_roi?",
        "nibabel.dataobj_images:DataobjImage": "_dataobj",
        "nrrd.reader:": "_determine_datatype",
        "torch:": "_C",
        "torch._C:": "DisableTorchFunctionSubclass PyTorchFileWriter",
        "torch.cuda:": "_is_in_bad_fork",
        "torch.storage:": "_load_from_bytes",
        "torch.utils.data:": "_utils",
        "torch.utils.data:RandomSampler": "_num_samples",
        "torch.utils.data._utils.collate:": "default_collate_fn_map",
        "torch.utils.data._utils.worker:": "_worker_info WorkerInfo",
    },
    "training": {
        "torch._C:_functions.SoftmaxBackward0": "_saved_dim _saved_result _input_metadata?",
        "torch._dynamo:": "disable",
        "torch._dynamo.eval_frame:OptimizedModule": "_orig_mod",
        "torch.nn.modules.loss:": "_Loss",
        "torch.utils._pytree:": "tree_flatten tree_map_only",
        "torch:Tensor": "_version",
        "torch:UntypedStorage": "_cdata",
    },
    "programs": {
        "lightning.pytorch.core.module:": "_load_from_checkpoint",
        "monai.data:CacheDataset": "_fill_cache",
        "monai.data:LMDBDataset": "_fill_cache_start_reader",
        "pytorch_lightning.core.module:": "_load_from_checkpoint",
        "runpy:": "_run_module_as_main",
        "sys:": "_current_frames",
        "threading:": "_register_atexit",
        "torch._C:": "DisableTorchFunction",
        "torch.nn:Module": "_call_impl _parameters _buffers",
        "torch.nn.modules.batchnorm:": "_BatchNorm",
        "torch.nn.modules.dropout:": "_DropoutNd",
        "torch.utils._pytree:": "tree_unflatten",
        "torch:Tensor": "_is_view",
    },
}


def gaps_for(use: Use) -> list[Gap]:
    """A clause for the names that the imported libraries lack, if there are any."""
    owners = (item for item in PRIVATE_NAMES[use].items() if item[0].partition(":")[0] in sys.modules)
    if missing := [name for owner, names in owners for name in missing_from(owner, names)]:
        return [Gap(f"what depends on {', '.join(missing)}, which this version lacks")]
    return []


@cache
def missing_from(owner: str, names: str) -> list[str]:
    module, _, kind = owner.partition(":")
    holder: object = sys.modules[module]
    for part in filter(None, kind.split(".")):
        holder = getattr(holder, part, None)
    needed = (name for name in names.split() if not name.endswith("?"))
    return [".".join(filter(None, (module, kind, name))) for name in needed if not _has(holder, name)]


def _has(holder: object, name: str) -> bool:
    """An instance's attribute is there if a method of its class names it."""
    if hasattr(holder, name):
        return True
    methods = (member for kind in getattr(holder, "__mro__", ()) for member in vars(kind).values())
    codes = (getattr(getattr(method, "__wrapped__", method), "__code__", None) for method in methods)
    return any(name in code.co_names or name in code.co_consts for code in codes if code)
