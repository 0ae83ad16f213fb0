"""What keeps an object from reaching a process that is spawned. For workers only, where it is the user's."""

from __future__ import annotations

import pickle
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch

from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import error_text, obstacle, require_theirs
from voxlint.runtime.pickling import Unsent


class Unsendable(NamedTuple):
    what: str
    raises: str
    held: Any = None


class _Refused(Exception):
    pass


class _Nowhere:
    def write(self, _: object) -> None:
        pass


class _PicklingTrial(pickle.Pickler):
    """Code goes by its name. That is judged from the name alone, since a worker's copy may stand in no module."""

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
