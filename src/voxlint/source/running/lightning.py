"""Lets Lightning come to its first training step, in this process and on this machine."""

from __future__ import annotations

from collections.abc import Callable

import torch

from voxlint.runtime.patches import Patches

_PACKAGES = ("pytorch_lightning", "lightning.pytorch")
_OF_SEVERAL_DEVICES = ("devices", "gpus", "strategy", "num_nodes", "sync_batchnorm")


def keep_lightning_on_one_device(patches: Patches) -> None:
    for package in _PACKAGES:
        patches.around_import(f"{package}.trainer.trainer:Trainer.__init__", _on_one_device)


def _on_one_device(original: Callable[..., None], trainer: object, *args: object, **kwargs: object) -> None:
    """It makes its loaders only once it has its devices. Its sanity check would predict before the loss is seen."""
    kept = {name: value for name, value in kwargs.items() if name not in _OF_SEVERAL_DEVICES}
    if not torch.cuda.is_available():
        kept.pop("precision", None)
        kept["accelerator"] = "cpu"  # left to itself, it would pick MPS on a Mac
    original(trainer, *args, **kept | {"devices": 1, "num_sanity_val_steps": 0})
