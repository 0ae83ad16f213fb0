"""Watches the checkpoints that a program loads, and keeps those that it saves from taking time and room."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from voxlint.runtime.patches import Patches
from voxlint.source.rehearsal.batches import copied
from voxlint.source.rehearsal.missing_weights import MissingWeights
from voxlint.source.running.origins import own_location

LEAST_HOLLOWED = 256  # elements of a weight that is saved as one number


class Load(NamedTuple):
    """One call of ``load_state_dict``."""

    own: Sequence[str]  # the keys of the module
    given: Sequence[str]
    location: str


class Checkpoints:
    def __init__(self, patches: Patches, weights: Callable[[], set[int]], missing: MissingWeights) -> None:
        """``weights`` gives the addresses of those that no answer depends on."""
        self.loads: list[Load] = []
        self._missing = missing
        self._weights, self.has_read = weights, False  # a checkpoint's file
        patches.around(torch, "load", self._read)
        patches.around(torch.nn.Module, "load_state_dict", self._load)
        patches.around(torch, "save", self._save)

    def _read(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        self.has_read = True
        return original(*args, **kwargs)

    def _load(self, original: Callable[..., Any], module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        given = args[0] if args else kwargs.get("state_dict")
        if not isinstance(given, Mapping):
            return original(module, *args, **kwargs)
        given = self._missing.without_stand_ins(given, module)
        args, kwargs = (given, *args[1:]), {name: value for name, value in kwargs.items() if name != "state_dict"}
        load = Load(list(module.state_dict()), list(map(str, given)), own_location())
        try:
            result = original(module, *args, **kwargs)
        except RuntimeError as error:
            vars(error)["voxlint_load"] = load
            raise
        self.loads.append(load)
        return result

    def _save(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        weights = self._weights()

        def hollowed(tensor: torch.Tensor) -> torch.Tensor:
            if type(tensor) is not torch.Tensor or tensor.numel() < LEAST_HOLLOWED or tensor.is_sparse:
                return tensor
            return tensor.new_zeros(()).expand(tensor.shape) if tensor.data_ptr() in weights else tensor

        if args and weights:
            args = (copied(args[0], hollowed), *args[1:])
        original(*args, **kwargs)


def renaming(own: Sequence[str], given: Sequence[str]) -> tuple[str, str] | None:
    """The prefix of the checkpoint's keys, and the one in its place with which most of them are the module's."""
    by_ending: dict[str, list[str]] = {}
    for key in own:
        for start in _starts(key):
            by_ending.setdefault(key[start:], []).append(key[:start])
    votes = Counter(
        (key[:start], prefix)
        for key in given
        for start in _starts(key)
        for prefix in by_ending.get(key[start:], ())[:8]
    )
    best = max(votes, key=lambda pair: (votes[pair], -len("".join(pair))), default=None)
    return best if best and best[0] != best[1] and 2 * votes[best] >= min(len(own), len(given)) else None


def _starts(key: str) -> list[int]:
    """Where each of its first few parts begins."""
    return [0, *(place + 1 for place, letter in enumerate(key) if letter == ".")][:4]
