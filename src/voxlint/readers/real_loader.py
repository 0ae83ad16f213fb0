"""Runs copies of the user's ``LoadImage``: on a file where no header will do, and on stand-ins for its last steps."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import TypeVar

import numpy as np
from monai.data import ImageReader
from monai.transforms import LoadImage
from monai.utils import convert_to_numpy
from numpy.typing import DTypeLike

from voxlint.model.header import Unreadable
from voxlint.model.privacy import private
from voxlint.readers.causes import blaming
from voxlint.readers.errors import NotChecked
from voxlint.readers.no_pickles import no_pickles
from voxlint.readers.numpy_arrays import refuse_pickles
from voxlint.readers.parts import Meta, altered
from voxlint.runtime.calls import user_call
from voxlint.runtime.copies import runnable_copy
from voxlint.runtime.errors import error_text, require_theirs, throw

Result = TypeVar("Result")


@cache
def default_loader() -> LoadImage:
    return LoadImage()


def copy_of(reader: ImageReader, path: str) -> ImageReader:
    try:
        copy = runnable_copy(reader)
    except Exception as error:
        require_theirs(error)
        raise NotChecked(
            path, f"was not checked: its {type(reader).__name__} cannot be copied{private(f' ({error})')}"
        ) from None
    if getattr(copy, "to_gpu", False):
        copy.to_gpu = False
    return copy


def load(reader: ImageReader, paths: list[str]) -> Callable[[], tuple[np.ndarray, Meta]]:
    """Run ``reader.read`` on a copy. The result is called for the array and its metadata."""
    for path in paths:
        refuse_pickles(path, getattr(reader, "npz_keys", None))
    name = type(reader).__name__
    copy = copy_of(reader, paths[0])

    def guarded(method: Callable[[object], Result], argument: object) -> Result:
        with blaming(paths[0], name, opened=True), no_pickles(paths[0]), user_call("reader"):
            return method(argument)

    def data(image: object) -> tuple[np.ndarray, Meta]:
        array, meta = copy.get_data(image)
        if not isinstance(meta, dict):
            throw(TypeError(f"get_data must return a dictionary of metadata, not {type(meta).__name__}"))
        return array if isinstance(array, np.ndarray) else convert_to_numpy(array, wrap_sequence=True), meta

    image = guarded(copy.read, tuple(paths))
    return lambda: guarded(data, image)


def final_meta(loader: LoadImage, path: str, meta: Meta, dtype: DTypeLike = np.float32) -> Meta:
    """A reader's metadata after ``LoadImage`` has named the file in it, pruned it and converted its affine."""
    stand_in = SimpleNamespace(read=lambda _: path, get_data=lambda _: (np.zeros((1, 1, 1), dtype), dict(meta)))
    try:
        return altered(loader, image_only=False, ensure_channel_first=False)(path, stand_in)[1]
    except (KeyError, re.error) as error:
        if loader.pattern is None:
            raise
        pattern = f"prune_meta_pattern={loader.pattern!r}, which MONAI splits at each {loader.sep!r}"
        raise Unreadable(path, f"cannot be loaded with {pattern}: {error_text(error)}") from None


def require_castable(path: str, stored: np.dtype, target: object) -> None:
    if stored.kind in "biuf" and stored.isnative and stored.itemsize <= 8:
        return
    if stored.kind in "SU":
        raise Unreadable(path, "holds text, not numbers")
    try:
        final_meta(altered(default_loader(), dtype=target), path, {}, stored)
    except (TypeError, ValueError, RuntimeError, KeyError):
        if stored.names:
            raise Unreadable(
                path, f"holds records{private(' of ' + ', '.join(stored.names))}, which MONAI cannot cast"
            ) from None
        order = "" if stored.isnative else "big-endian "
        raise Unreadable(path, f"holds {order}{stored.name}, which torch does not take with dtype={target}") from None
