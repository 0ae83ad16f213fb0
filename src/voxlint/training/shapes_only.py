"""Runs torch's functions on the ``meta`` device, and asks the CPU wherever that device's answer is in doubt."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

import torch
from torch.utils._pytree import tree_map_only

from voxlint.runtime.errors import call_out, require_theirs
from voxlint.training.devices import CannotRun, Redirect

_PLAIN = (int, float, bool, str, type(None), torch.dtype)
_READS_VALUES = frozenset(
    ("item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__", "__contains__")
)
# These keep their input's shape, and ask of a spatial axis only whether it is 1.
_KEEPS_SHAPE = frozenset(("batch_norm", "instance_norm", "group_norm", "prelu", "leaky_relu", "relu", "gelu"))


def bytes_in(tensors: Iterable[torch.Tensor]) -> int:
    """The memory that these tensors take. Views count once."""
    storages = (tensor.untyped_storage() for tensor in tensors)
    return sum({storage._cdata: storage.nbytes() for storage in storages}.values())


class ShapesOnly(Redirect):
    """A torch mode that makes the ``meta`` device behave as a real one would.

    ``meta`` words its errors badly, raises where values are needed, and lets some mixed types pass.
    """

    def __init__(self) -> None:
        super().__init__("meta")
        self.widest = 0  # the most bytes that one function has held
        self._results: dict[Hashable, tuple[torch.Size, tuple[int, ...], torch.dtype]] = {}
        self._mixable: set[Hashable] = set()

    def call(
        self,
        func: Callable[..., object],
        args: Sequence[object],
        kwargs: dict[str, object],
        tensors: list[torch.Tensor],
    ) -> object:
        if not any(tensor.is_meta for tensor in tensors):
            return call_out(func, *args, **kwargs)
        if (name := getattr(func, "__name__", "")) in _READS_VALUES:
            raise CannotRun("it reads values")
        types = (func, *(tensor.dtype for tensor in tensors))
        if len(set(types)) > 2 and types not in self._mixable and _has_weights(tensors):
            _on_cpu(func, args, kwargs)
            self._mixable.add(types)
        keeps_shape = name in _KEEPS_SHAPE and args and args[0] is tensors[0] and tensors[0].is_contiguous()
        given = (_outline(tensors[0]), *args[1:]) if keeps_shape else args
        key = None if torch.is_grad_enabled() else _signature((func, given, tuple(kwargs.items())))
        if key in self._results:
            shape, strides, dtype = self._results[key]
            shape, strides = (tensors[0].shape, tensors[0].stride()) if keeps_shape else (shape, strides)
            return torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        try:
            result = call_out(func, *args, **kwargs)
        except Exception as error:
            require_theirs(error)
            if not isinstance(error, NotImplementedError):
                _on_cpu(func, args, kwargs)
            raise CannotRun("it needs real values") from None
        if isinstance(result, torch.Tensor) and not result.is_sparse:
            held = bytes_in([*tensors, result])
            self.widest = max(self.widest, held)
            if key is not None and held > bytes_in(tensors) and result.is_meta:  # neither a view nor in place
                self._results[key] = (result.shape, result.stride(), result.dtype)
        return result


def _outline(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.dtype, *tensor.shape[:2], *(min(size, 2) for size in tensor.shape[2:])


def _has_weights(tensors: list[torch.Tensor]) -> bool:
    return any(isinstance(tensor, torch.nn.Parameter) for tensor in tensors)


def _on_cpu(func: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> None:
    """Raises what a real run would. Arguments are checked before any work, so their memory is never touched."""

    def real(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_meta:
            return tensor
        made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
        if not made.is_floating_point():
            made = torch.zeros_like(made)  # it may hold indices
        return made

    try:
        args, kwargs = tree_map_only(torch.Tensor, real, (tuple(args), kwargs))
    except RuntimeError:
        raise CannotRun("it does not fit in memory") from None
    call_out(func, *args, **kwargs)


def _signature(value: object) -> object:
    """A value that is equal for calls that give results of one form; ``None`` where that cannot be told."""
    if isinstance(value, torch.Tensor):
        return (value.shape, value.stride(), value.dtype) if value.is_meta else None
    if isinstance(value, list | tuple):
        parts = tuple(map(_signature, value))
        return None if None in parts else parts
    return (type(value), value) if isinstance(value, _PLAIN) or callable(value) else None
