"""A step moves the data to the GPU, and the loader cannot take it from there.

A forked worker cannot use CUDA once its parent has, which it does for the network. Memory that is already on the GPU
cannot be pinned. Neither shows on a machine without a GPU, so both are judged from the options alone.

Bad:
    on_gpu = monai.data.Dataset([pair], T.Compose([load, T.EnsureTyped(keys, device="cuda:0")]))
    check_dataset(monai.data.DataLoader(on_gpu, pin_memory=True))
Good:
    on_gpu = monai.data.Dataset([pair], T.Compose([load, T.EnsureTyped(keys, device="cuda:0")]))
    check_dataset(monai.data.DataLoader(on_gpu, pin_memory=False))
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from voxlint.analysis.datasets.loader import Loader
from voxlint.engine.plan import PlanStep
from voxlint.model.finding import Finding
from voxlint.model.wording import quoted

_FORKED = "RuntimeError: Cannot re-initialize CUDA in forked subprocess"
_PINNED = "RuntimeError: cannot pin 'torch.cuda.FloatTensor' only dense CPU tensors can be pinned"


def find(loader: Loader) -> Iterator[Finding]:
    moving = next((step for step in loader.steps if step.facts.device == "cuda"), None)
    if moving and loader.workers.are_processes and not loader.workers.start_afresh:
        fix = "set num_workers=0, as with a ThreadDataLoader; or move each batch to the GPU in the training loop"
        yield _finding(moving, "which the loader's forked workers cannot use", fix, _FORKED)
    elif moving and loader.workers.pin and (last := _left_on_gpu(loader)):
        yield _finding(last, "where the loader cannot pin it", "set pin_memory=False", _PINNED)


def _left_on_gpu(loader: Loader) -> PlanStep | None:
    """The step that leaves an entry on the GPU. The user's own code may bring anything back."""
    last: dict[Hashable, PlanStep] = {}
    for step in loader.steps:
        if step.rule is None:
            last.clear()
        elif step.facts.device:
            last.update(dict.fromkeys(step.keys, step))
    return None if loader.is_read else next((step for step in last.values() if step.facts.device == "cuda"), None)


def _finding(step: PlanStep, trouble: str, fix: str, raises: str) -> Finding:
    message = f"{step}, moves {quoted(step.keys)} to the GPU, {trouble}"
    return Finding("gpu-in-loader", "warning", step.keys, step.index, (), message, fix, (), raises, of_pipeline=True)
