"""A loader's workers are spawned, and cannot be sent its data set or its functions.

Spawned workers, the default on macOS and Windows, and those of a fork server receive everything as a pickle. A lambda,
a function or class that is defined inside another function or in a notebook, an open file and a lock cannot travel so.

Bad:
    scans = monai.data.Dataset([pair], T.Compose([load, T.Lambdad("image", lambda x: x.abs())]))
    check_dataset(monai.data.DataLoader(scans, num_workers=1, multiprocessing_context="spawn"))
Good:
    scans = monai.data.Dataset([pair], T.Compose([load, T.Lambdad("image", torch.abs)]))
    check_dataset(monai.data.DataLoader(scans, num_workers=1, multiprocessing_context="spawn"))
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch

from voxlint.analysis.datasets.loader import Loader
from voxlint.model.finding import Finding
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import error_text, obstacle, require_theirs
from voxlint.runtime.pickling import Unsent


class Unsendable(NamedTuple):
    """Something that cannot be pickled for a loader's workers."""

    what: str
    raises: str
    held: Any = None


def find(loader: Loader) -> Iterator[Finding]:
    workers = loader.workers
    if loader.dataset is None or not workers.start_afresh:
        return
    sent = {"the data set": loader.dataset, "collate_fn": loader.batching.collate_fn, "worker_init_fn": workers.init}
    for name, held in sent.items():
        if found := unsendable(held, workers.in_notebook):
            steps = loader.steps if held is loader.dataset else ()
            step = next((step for step in steps if unsendable(step.original, workers.in_notebook)), None)
            verb = "is" if found.held is held else "holds"
            where = f"{step}," if step else name
            message = f"{where} {verb} {found.what}, and cannot be sent to workers that start by {workers.start}"
            fix = "define it at the top level of a module that can be imported"
            if found.held is None:
                fix = "open or make it in the worker, on first use, and not in __init__"
            keys, index = (step.keys, step.index) if step else ((), None)
            yield Finding(
                "unpicklable",
                "error",
                keys,
                index,
                (),
                message,
                f"{fix}; or set num_workers=0 and multiprocessing_context=None",
                (),
                found.raises,
                of_pipeline=True,
            )


class _Refused(Exception):
    pass


class _Nowhere:
    def write(self, _: object) -> None:
        pass


class _PicklingTrial(pickle.Pickler):
    """A pickler that finds what cannot be sent.

    Code goes by its name. That is judged from the name alone, since a worker's copy may stand in no module.
    """

    def __init__(self, in_notebook: bool) -> None:
        super().__init__(_Nowhere())
        self._in_notebook = in_notebook

    def reducer_override(self, held: object) -> Any:
        if isinstance(held, type | FunctionType):
            self._require_importable(held)
            return NotImplemented if held is int else (int, ())
        if isinstance(held, Unsent):
            raise TypeError(f"cannot pickle '{vars(held)['_kind']}' object")
        is_sent = isinstance(held, np.ndarray | torch.Tensor) or type(held).__module__.startswith("multiprocessing")
        return (int, ()) if is_sent else NotImplemented

    def _require_importable(self, code: Any) -> None:
        name = code.__qualname__
        kind = "the class" if isinstance(code, type) else "the function"
        if code.__name__ == "<lambda>":
            raise _Refused(Unsendable("a lambda", "PicklingError: Can't pickle <function <lambda>>", code))
        if "<locals>" in name:
            what = f"{kind} {code.__name__}, which is defined inside a function"
            raise _Refused(Unsendable(what, f"AttributeError: Can't pickle local object '{name}'", code))
        if self._in_notebook and code.__module__ == "__main__":
            what = f"{kind} {name}, which is defined in the notebook"
            raise _Refused(
                Unsendable(what, f"AttributeError: Can't get attribute '{name}' on <module '__main__'>", code)
            )


def unsendable(held: object, in_notebook: bool) -> Unsendable | None:
    try:
        with user_call("pickling"):
            _PicklingTrial(in_notebook).dump(held)
    except _Refused as refused:
        return refused.args[0]
    except Exception as error:
        require_theirs(error)
        return None if obstacle(error) else Unsendable("an object that cannot be pickled", error_text(error))
    return None
