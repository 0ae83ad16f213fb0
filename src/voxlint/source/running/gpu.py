"""Lets the CPU stand in for a GPU that this machine lacks, so that a program still builds all of its parts."""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable, Mapping, Sequence

import torch

from voxlint.runtime.errors import call_out, public_error_text
from voxlint.runtime.patches import Patches
from voxlint.source.running.origins import own_frames
from voxlint.training.devices import Redirect

_WANTS_GPU = re.compile(r"(?i)compiled with CUDA|no NVIDIA driver|no CUDA GPUs|no supported gpu|NCCL|CUDAAccelerator")
_NAMES_GPU = re.compile(r"(?i)cuda|gpu|nvidia|nccl")
_NAMES_CPU = re.compile(r"(?i)\bcpu\b|_cpu|half|float16")
_WANTS_LAUNCHER = re.compile(r"\b((LOCAL_)?RANK|WORLD_SIZE|MASTER_ADDR|SLURM_\w+)\b")


class CpuStandIn(Redirect):
    """Only a call that has failed for want of a GPU is changed."""

    def __init__(self, patches: Patches) -> None:
        super().__init__("cpu")
        self.since = ""  # where the program first asked for a GPU
        if not torch.cuda.is_available():
            self.__enter__()  # for good: it holds in this thread alone, and the check has another
            patches.around(torch.cuda, "set_device", lambda *_, **__: self._note())

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        try:
            return call_out(func, *args, **kwargs or {})
        except (AssertionError, RuntimeError) as error:
            by_number = func is torch.Tensor.to and type(args[-1]) is int
            if not (by_number or _WANTS_GPU.search(public_error_text(error))):
                raise
        self._note()
        return super().__torch_function__(func, types, args, kwargs)

    def explains(self, error: BaseException) -> bool:
        """Whether the program may have failed only for want of a GPU, or of the launcher for several."""
        text = public_error_text(error)
        if isinstance(error, AssertionError | SystemExit):  # whose condition may be all that it says
            text += "".join(linecache.getline(line.filename, line.number) for _, line in own_frames(error)[:1])
        if _WANTS_LAUNCHER.search(text):
            return True
        if torch.cuda.is_available():
            return False
        return bool(_NAMES_GPU.search(text) or (self.since and _NAMES_CPU.search(text)))

    def _note(self) -> None:
        self.since = self.since or next((line.location for _, line in own_frames()), "its start")
