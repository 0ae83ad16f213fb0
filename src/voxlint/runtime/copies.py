"""Copies of transforms that are fit to be run."""

from __future__ import annotations

from copy import copy as shallow_copy
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from monai.transforms import OneOf, Randomizable

from voxlint.runtime.calls import in_worker
from voxlint.runtime.errors import require_theirs
from voxlint.runtime.reach import parts


class Uncopyable(TypeError):
    """A transform cannot be copied. Only copies are ever run or changed, so nothing can be done with it."""


def copied(transform: object) -> Any:
    try:
        return deepcopy(transform)
    except Exception as error:
        require_theirs(error)
        if in_worker():  # where the original is a copy itself
            return shallow_copy(transform)
        raise Uncopyable(f"a transform cannot be copied, and voxlint never changes the original: {error}") from error


def runnable_copy(transform: object, seed: int = 0, always: bool = False) -> Any:
    """A copy that runs on the CPU, saves nothing and has random states of its own. ``always`` makes it fire."""
    copy = copied(transform)
    shared = {id(part) for part in parts(transform)}  # functions are not copied
    for number, part in enumerate(parts(copy)):
        if id(part) in shared:
            continue
        fields = vars(part)
        if isinstance(part, Randomizable):
            fields["R"] = np.random.RandomState([seed, number])
        if always and fields.get("prob"):
            fields["prob"] = 1.0
        if isinstance(fields.get("device"), str | int | torch.device):
            fields["device"] = "cpu"
        if isinstance(fields.get("transforms"), list | tuple):
            fields["transforms"] = type(fields["transforms"])(t for t in fields["transforms"] if not only_outputs(t))
            evened = always and isinstance(part, OneOf) and all(fields["weights"])
            if evened or len(fields.get("weights") or ()) > len(fields["transforms"]):
                fields["weights"] = [1 / len(fields["transforms"]) for _ in fields["transforms"]]
    return copy


def only_outputs(transform: object) -> bool:
    """Whether a step exists to write files, to print or to wait, and leaves the data as it is."""
    names = {"SaveImaged", "SaveClassificationd", "WriteFileMappingd", "SimulateDelayd", "DataStatsd"}
    return any(cls.__name__ in names or f"{cls.__name__}d" in names for cls in type(transform).__mro__)
