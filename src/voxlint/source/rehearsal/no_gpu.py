"""Stand-ins for a GPU and for a launcher of several processes, so that a program runs as one process on the CPU."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from voxlint.runtime.errors import call_out, is_installed
from voxlint.runtime.patches import Patches

_LAUNCHER = {
    **dict.fromkeys(("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID", "SLURM_LOCALID"), "0"),
    **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "SLURM_NTASKS"), "1"),
    **{"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"},
}
_MEMORY = 80 * 2**30
_PROPERTIES = SimpleNamespace(name="no GPU", total_memory=_MEMORY, major=8, minor=0, multi_processor_count=1)
# What the functions of torch.cuda return.
_QUERIES: dict[str, object] = {
    **dict.fromkeys(("set_device", "synchronize", "empty_cache", "init", "ipc_collect")),
    **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated", "set_per_process_memory_fraction")),
    **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"), 0),
    "current_device": 0,
    "utilization": 0,
    "memory_summary": "",
    "is_bf16_supported": True,
    "mem_get_info": (_MEMORY, _MEMORY),
    "get_device_name": _PROPERTIES.name,
    "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
    "get_device_properties": _PROPERTIES,
}
_TENSOR_TYPES = ("Float", "Double", "Half", "Long", "Int", "Byte", "Bool")


class NoGpu:
    """The program's own code is told of one GPU, so that it goes its usual way. Libraries are told of none."""

    def __init__(self, patches: Patches) -> None:
        self.uses_autocast = False
        for name, result in _QUERIES.items():
            patches.around(torch.cuda, name, partial(_constant, result))
        patches.around(torch.cuda, "is_available", lambda _: _is_asked_by_program())
        patches.around(torch.cuda, "device_count", lambda _: int(_is_asked_by_program()))
        patches.around(torch.backends.mps, "is_available", lambda _: False)
        for kind in _TENSOR_TYPES:
            patches.set(torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor"))
        patches.set(torch.cuda, "Event", _Event)
        patches.around(torch.cuda.device, "__init__", lambda original, this, _: original(this, -1))
        patches.around(torch, "load", _load_on_cpu)
        patches.around(torch.jit, "load", _load_on_cpu)
        patches.around(torch, "compile", lambda _, model=None, **__: (lambda later: later) if model is None else model)
        patches.around(torch.autocast, "__init__", self._without_autocast)
        _run_as_one_process(patches)

    def _without_autocast(self, original: Callable[..., None], this: object, *args: Any, **kwargs: Any) -> None:
        """The CPU's own autocast has other rules than the GPU's."""
        self.uses_autocast |= bool(kwargs.get("enabled", args[2] if len(args) > 2 else True))
        original(this, "cpu", enabled=False)


class _Event:
    """Takes the place of a CUDA event, with which programs time their steps."""

    def __init__(self, *_: object, **__: object) -> None:
        self.record = self.synchronize = self.wait = lambda *_: None

    def elapsed_time(self, _: object) -> float:
        return 1.0


def _constant(result: object, *_: object, **__: object) -> object:
    return result


def _is_asked_by_program() -> bool:
    """Whether the caller of a patched function is one of the project's files."""
    file = sys._getframe(3).f_code.co_filename
    return not (file.startswith("<") or is_installed(file))


def _load_on_cpu(original: Callable[..., object], *args: object, **kwargs: object) -> object:
    if len(args) > 1:
        return original(args[0], "cpu", *args[2:], **kwargs)
    return original(*args, **kwargs | {"map_location": "cpu"})


def _run_as_one_process(patches: Patches) -> None:
    patches.around(type(os.environ), "__getitem__", _launcher_variable)
    patches.around(torch.multiprocessing, "spawn", lambda _, fn, args=(), *__, **___: call_out(fn, 0, *args))
    patches.around(torch.distributed, "init_process_group", _join_alone)
    patches.around(torch.distributed, "barrier", lambda *_, **__: None)
    patches.around(torch.nn.SyncBatchNorm, "convert_sync_batchnorm", lambda _, kind, module, *__, **___: module)
    patches.around(DistributedDataParallel, "__init__", _wrap_plainly)
    patches.around(DistributedDataParallel, "forward", lambda _, this, *args, **kwargs: this.module(*args, **kwargs))
    patches.around(DistributedDataParallel, "no_sync", lambda *_: nullcontext())


def _launcher_variable(original: Callable[..., str], environment: object, name: str) -> str:
    """A variable of torchrun's, where the program cannot do without it. ``get`` and ``in`` still find none."""
    try:
        return original(environment, name)
    except KeyError:
        if name in _LAUNCHER and not is_installed(sys._getframe(2).f_code.co_filename):
            return _LAUNCHER[name]
        raise


def _join_alone(original: Callable[..., None], *_: object, **__: object) -> None:
    os.environ.update({name: value for name, value in _LAUNCHER.items() if "SLURM" not in name})
    if sys.platform == "linux":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    original("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)


def _wrap_plainly(_: object, wrapper: Any, module: torch.nn.Module, *__: object, **___: object) -> None:
    torch.nn.Module.__init__(wrapper)
    wrapper.module, wrapper.use_side_stream_for_tensor_copies, wrapper._use_replicated_tensor_module = (
        module,
        False,
        False,
    )
