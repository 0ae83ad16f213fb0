"""Sees each call of torch's that a program makes, in any of its threads."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from voxlint.runtime.errors import call_out
from voxlint.runtime.patches import Patches
from voxlint.source.rehearsal.losses import Losses
from voxlint.source.rehearsal.provenance import Provenance
from voxlint.training.devices import Redirect

# They neither make a tensor nor decide anything.
_QUERIES = frozenset(("size", "dim", "numel", "stride", "__len__", "is_floating_point", "item", "untyped_storage"))


class _ThreadState(threading.local):
    is_paused = False  # voxlint is at work, or the program's data set is
    is_in_module = False  # one that is really run, and that may hold others


class Observer(Redirect):
    """Sends to the CPU what is meant for a GPU, and tells the provenance and the tapes of each call."""

    def __init__(
        self, patches: Patches, provenance: Provenance, losses: Losses, fail: Callable[[Exception], NoReturn]
    ) -> None:
        super().__init__("cpu")
        self._fail = fail
        self._provenance, self._losses, self._thread = provenance, losses, _ThreadState()
        self._free_thread: int | None = None  # the one that goes on once the program is held
        self.__enter__()  # for good: it holds in the program's threads alone, and the check has another
        patches.around(threading.Thread, "start", self._start)

    @property
    def is_paused(self) -> bool:
        return self._thread.is_paused

    @property
    def is_in_module(self) -> bool:
        return self._thread.is_in_module

    @contextmanager
    def paused(self) -> Iterator[bool]:
        """Gives whether it was at work until now."""
        was_paused, self._thread.is_paused = self._thread.is_paused, True
        try:
            yield not was_paused and torch.utils.data.get_worker_info() is None
        finally:
            self._thread.is_paused = was_paused

    @contextmanager
    def in_module(self, is_inside: bool) -> Iterator[None]:
        before, self._thread.is_in_module = self._thread.is_in_module, self._thread.is_in_module or is_inside
        try:
            yield
        finally:
            self._thread.is_in_module = before

    def hold_other_threads(self) -> None:
        """Have them wait at their next call of torch's, so that none trains on beside the check."""
        self._free_thread = threading.get_ident()

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        while self._free_thread not in (None, threading.get_ident()):
            time.sleep(60)
        name = getattr(func, "__name__", "")
        if name in _QUERIES or (name == "__get__" and self._thread.is_paused):
            return call_out(func, *args, **kwargs or {})
        if name == "pin_memory":
            return args[0]
        if func is torch.device and args:
            return torch.device("cpu") if self._here(args[0]) == "cpu" else call_out(func, *args, **kwargs or {})
        if name == "type" and isinstance(args[-1], str):
            args = (*args[:-1], args[-1].replace(".cuda", ""))
        if kwargs and kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        return super().__torch_function__(func, types, args, kwargs)

    def call(
        self,
        func: Callable[..., object],
        args: Sequence[object],
        kwargs: dict[str, object],
        tensors: list[torch.Tensor],
    ) -> object:
        if self._thread.is_paused or not tensors:
            return call_out(func, *args, **kwargs)
        recorded = []
        if tapes := self._losses.tapes:
            with self._unobserved():
                recorded = [(tape, tape.arguments(args, kwargs, tensors)) for tape in tapes]
        result = call_out(func, *args, **kwargs)
        with self._unobserved():
            self._provenance.follow(func, args, kwargs, tensors, result)
            for tape, arguments in recorded:
                if arguments is not None:
                    tape.record(func, arguments, result)
        return result

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        try:
            with torch._C.DisableTorchFunction():
                yield
        except Exception as error:
            self._fail(error)

    def _start(self, original: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
        run, state = thread.run, vars(self._thread).copy()

        def observed() -> None:
            vars(self._thread).update(state)
            with self:
                call_out(run)

        thread.run = observed  # type: ignore[method-assign]
        original(thread)
