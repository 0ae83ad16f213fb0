"""Stands in for a weights file that is not there yet, so that a program can be rehearsed before its training."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch

from voxlint.runtime.errors import call_out
from voxlint.runtime.patches import Patches
from voxlint.source.running.origins import own_location

_KEY = "voxlint_missing"  # survives the program's renaming of keys
_READERS = ("torch:load", "safetensors.torch:load_file")


class _Checkpoint(dict[str, Any]):
    """Holds whatever is looked up in it, and passes for a number, as an epoch or a best score would."""

    def __init__(self) -> None:
        super().__init__({_KEY: torch.zeros(1)})

    def __missing__(self, _: object) -> _Checkpoint:
        return _Checkpoint()

    def __contains__(self, _: object) -> bool:
        return True

    def get(self, key: str, default: object = None) -> object:
        """An optional entry, such as the settings of training, is left to its default."""
        return self[key] if default is None or isinstance(default, Mapping) else default

    def __float__(self) -> float:
        return 0.0

    def __int__(self) -> int:
        return 0

    def __add__(self, other: object) -> object:
        return other

    def __format__(self, form: str) -> str:
        return format(0, form)


class MissingFile(NamedTuple):
    path: str
    location: str


class MissingWeights:
    """``may_stand_in`` says whether a file that the program asks for just now may be made up."""

    def __init__(self, patches: Patches, may_stand_in: Callable[[], bool]) -> None:
        self.files: list[MissingFile] = []
        self.are_loaded = False  # into a module, so they have been taken for weights
        self._may_stand_in = may_stand_in
        for target in _READERS:
            patches.around_import(target, self._read)
        for package in ("pytorch_lightning", "lightning.pytorch"):
            patches.on_import(f"{package}.core.module", partial(self._fit_lightning, patches))

    def without_stand_ins(self, given: Mapping[str, object], module: torch.nn.Module) -> Mapping[str, object]:
        """What ``load_state_dict`` is to load. In the place of a missing file's weights, the module keeps its own."""
        if not self.files:
            return given
        self.are_loaded = True
        real = {key: weight for key, weight in given.items() if _KEY not in str(key)}
        if len(real) == len(given) > 0:
            return given
        return real or module.state_dict()

    def _is_missing(self, path: object) -> bool:
        if not isinstance(path, str | os.PathLike) or "://" in str(path) or os.path.exists(path):
            return False
        if self._may_stand_in():
            self.files.append(MissingFile(os.fspath(path), own_location()))
            return True
        return False

    def _read(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        path = args[0] if args else kwargs.get("f", kwargs.get("filename"))
        return _Checkpoint() if self._is_missing(path) else original(*args, **kwargs)

    def _fit_lightning(self, patches: Patches, module: object) -> None:
        patches.around(module, "_load_from_checkpoint", self._build)

    def _build(self, original: Callable[..., object], kind: Any, path: object, *args: object, **kwargs: Any) -> object:
        """Lightning's module, from the arguments that the program gives beside the checkpoint."""
        if not self._is_missing(path):
            return original(kind, path, *args, **kwargs)
        self.are_loaded = True
        of_loading = ("map_location", "hparams_file", "strict", "weights_only")
        return call_out(kind, **{name: value for name, value in kwargs.items() if name not in of_loading})
