"""Picks the reader that ``LoadImage`` would pick, and asks its format for a header, metadata or voxels."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from monai.data import ImageReader, NibabelReader, PILReader, get_track_meta
from monai.transforms import LoadImage
from monai.transforms.io.array import switch_endianness

from voxlint.model.affine import IDENTITY
from voxlint.model.header import Header, Unreadable
from voxlint.readers import real_loader
from voxlint.readers.causes import blaming, kind_by_name, mixed_formats, require_file, without_reader
from voxlint.readers.errors import NeedsLoading, NotChecked, TooLarge, WrongSize
from voxlint.readers.limits import require_within_limit
from voxlint.readers.nifti_header import quick_header, unused_form
from voxlint.readers.parts import Meta, Part, cpu_copy, part_of, stacked
from voxlint.readers.registry import Format, builtin_base, builtin_name, format_of
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import require_theirs
from voxlint.runtime.quiet import quiet

Files: TypeAlias = "str | os.PathLike[str] | Sequence[str | os.PathLike[str]]"

_shared_metas: dict[object, Meta] = {}  # one for each structure, so it stays small


class _Load(NamedTuple):
    reader: ImageReader
    part: Part
    array: np.ndarray | None = None  # where the file had to be loaded
    opened: Sequence[object] = ()  # else what its format made of each path

    def with_header(self, header: Header) -> _Load:
        return self._replace(part=self.part._replace(header=header))


class FileReader:
    """Reads files as one ``LoadImage`` would, or MONAI's default. Its methods raise only ``Unreadable``."""

    def __init__(self, loader: LoadImage | None = None) -> None:
        self._given = loader
        self._last: tuple[list[str], _Load] | None = None
        self._prunes = loader is not None and loader.pattern is not None and get_track_meta()
        self._channel_option: object = None
        self._quick = not os.environ.get("MONAI_DICOM_READER")  # which puts another reader before nibabel
        if loader is not None:
            first = loader.readers[-1] if loader.readers else None
            self._quick = type(first) is NibabelReader and not (
                first.kwargs or first.as_closest_canonical or first.squeeze_non_spatial_dims  # type: ignore[union-attr]
            )
            self._channel_option = getattr(first, "channel_dim", None)

    def __reduce__(self) -> tuple[type[FileReader], tuple[LoadImage | None]]:
        return FileReader, (self._given,)  # without the last file's metadata

    def header(self, files: Files, keep: bool = False) -> Header:
        """The header of the array as the reader returns it, before ``LoadImage`` casts it or moves its channel axis.

        ``keep`` says that ``voxels`` will follow, which then reads nothing a second time.
        """
        header = self._quick_header(files) or self._remembered(self._paths(files), keep).part.header
        if self._prunes:
            self.meta(files)  # raises where MONAI cannot apply the pattern
            if self._loader.sep not in self._loader.pattern and re.search(self._loader.pattern, "affine"):
                return header._replace(affine=IDENTITY, located=False)
        return header

    def meta(self, files: Files) -> Meta:
        """The keys, types and shapes of the metadata. NIfTI files of one structure share one dictionary."""
        loader = self._loader
        options = (loader.simple_keys, loader.pattern, loader.sep, get_track_meta())
        quick = self._quick_header(files)
        key = quick and (options, len(quick.shape), quick.channel_dim, isinstance(files, list | tuple) and len(files))
        if key in _shared_metas:
            return _shared_metas[key]
        paths, last = self._paths(files), self._last
        reader, part, *_ = last[1] if last and last[0] == paths else self._load(paths)
        with quiet(), blaming(part.path, type(reader).__name__, opened=True):
            meta = real_loader.final_meta(loader, part.path, part.meta)
        if builtin_name(type(reader)) == "NibabelReader":
            if "filename_or_obj" in meta:
                meta["filename_or_obj"] = ""  # it outlives this file
            structure = ((name, type(v), np.shape(v), getattr(v, "dtype", None)) for name, v in meta.items())
            meta = _shared_metas.setdefault(tuple(structure), meta)
            if key:
                _shared_metas[key] = meta
        return meta

    def voxels(self, files: Files, narrow: bool = False) -> np.ndarray:
        """The array in ``Header.shape``; if ``narrow``, perhaps in a smaller type. Raises ``TooLarge`` if it is."""
        paths, last = self._paths(files), self._last
        if quick := self._quick_header(files):
            load = _Load(self._loader.readers[-1], Part(paths[0], quick, {}))
        elif last and last[0] == paths and (last[1].opened or last[1].array is not None):
            load, self._last = last[1], (paths, _Load(*last[1][:2]))
        else:
            load = self._load(paths)
        reader, part, array, opened = load
        if array is None:
            require_within_limit(part.path, part.header)
            quickly = getattr(format_of(type(reader)), "voxels", lambda *given: None)
            with quiet(), blaming(part.path, type(reader).__name__, opened=True):
                array = quickly(reader, paths, opened, narrow)
                if array is None:
                    array = _monai_voxels(reader, paths)
                elif not narrow and not array.dtype.names:
                    array = array.astype(part.header.dtype, copy=False)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    @property
    def _loader(self) -> LoadImage:
        return real_loader.default_loader() if self._given is None else self._given

    def _quick_header(self, files: object) -> Header | None:
        if not self._quick:
            return None
        if type(files) is not str:
            if isinstance(files, list | tuple):
                return self._quick_stack(files)
            if not isinstance(files, Path):
                return None
            files = str(files)
        header, axis = quick_header(files), self._channel_option
        if header is None or axis is None:
            return header
        if axis != axis:  # "no_channel"
            return header._replace(channel_dim=None)
        return header._replace(channel_dim=axis) if type(axis) is int and -7 <= axis < 7 else None

    def _quick_stack(self, files: Sequence[object]) -> Header | None:
        parts: list[Part] = []
        for file in files:
            header = None if isinstance(file, list | tuple) else self._quick_header(file)
            if header is None or (parts and header.shape != parts[0].header.shape):
                return None
            parts.append(Part(str(file), header, {}))
        return stacked(parts).header if parts else None

    def _paths(self, files: Files) -> list[str]:
        listed = list(files) if isinstance(files, list | tuple) else [cast(str, files)]
        if not listed:
            raise Unreadable("[]", "is an empty list of files")
        for file in listed:
            if not isinstance(file, str | os.PathLike):
                raise Unreadable(f"<{type(file).__name__}>", "is not a path")
            if file == "":
                raise Unreadable("''", "is an empty path")
        if self._loader.expanduser:
            return [os.path.expanduser(Path(os.fsdecode(file))) for file in listed]
        return [os.fsdecode(file) for file in listed]

    def _remembered(self, paths: list[str], keep: bool) -> _Load:
        """Load, and keep the result: ``meta`` usually follows ``header``, and need not read a whole series again."""
        self._last = None
        load = self._load(paths)
        self._last = paths, load if keep else _Load(*load[:2])
        return load

    def _load(self, paths: list[str]) -> _Load:
        with quiet():
            reader, finish, fell_back = self._open(paths)
            with blaming(paths[0], type(reader).__name__, opened=True):
                load = finish()
                if fell_back:
                    load = load.with_header(load.part.header._replace(stand_by=type(reader).__name__))
                if load.part.header.format == "nifti" and (unused := unused_form(paths[0], load.part.header.affine)):
                    load = load.with_header(load.part.header._replace(unused_form=unused))
                switch_endianness(load.part.meta)  # raises on metadata of a type that it does not know
                if load.part.stored is not None:
                    real_loader.require_castable(paths[0], load.part.stored, self._loader.dtype)
        return load

    def _open(self, paths: list[str]) -> tuple[ImageReader, Callable[[], _Load], bool]:
        """The reader that takes the files, the rest of the load, and whether an earlier reader refused them.

        The last reader registered comes first. Left to itself MONAI goes by name; given a reader, it tries all.
        """
        loader = self._loader
        failures: dict[str, Unreadable] = {}
        for reader in reversed(loader.readers):
            if loader.auto_select and not _takes(reader, paths):
                continue
            try:
                return reader, _open_with(reader, paths), bool(failures)
            except NotChecked:
                raise
            except Unreadable as error:
                failures.setdefault(type(reader).__name__, error)
                if loader.auto_select:
                    break
        for path in paths:
            require_file(path)
        if not failures:
            raise without_reader(paths)
        kind = kind_by_name(paths[0])
        suited = failures.get(kind.reader) if kind and builtin_name(type(loader.readers[-1])) else None
        mixed = None if "ITKReader" in failures else mixed_formats(paths)  # ITK takes lists of several formats
        raise mixed or suited or next(iter(failures.values()))


def _takes(reader: ImageReader, paths: list[str]) -> bool:
    name = builtin_name(type(reader))
    if name == "NvImgCodecPydicomReader":  # asking it registers a decoder; the next reader gives the same array
        return False
    if name:
        return reader.verify_suffix(paths)
    with blaming(paths[0], type(reader).__name__, opened=True), user_call("reader"):
        return real_loader.copy_of(reader, paths[0]).verify_suffix(tuple(paths))


def _open_with(reader: ImageReader, paths: list[str]) -> Callable[[], _Load]:
    """Does what ``reader.read`` does, and returns the rest of the load."""
    format = format_of(type(reader))
    if format is None:
        _require_sane_size(reader, paths)
        return _open_really(reader, paths)
    opened = []
    try:
        for path in paths:
            require_file(path)
            with blaming(path, type(reader).__name__):
                opened.append(format.open_file(reader, path))
    except NeedsLoading:
        really = _open_really(reader, paths)
        return lambda: _with_tags(really(), format, paths, [None] * len(paths))

    def finish() -> _Load:
        parts = []
        try:
            for path, item in zip(paths, opened):
                with blaming(path, type(reader).__name__, opened=True):
                    parts += format.describe(reader, path, item)
        except NeedsLoading:
            return _open_really(reader, paths)()
        return _Load(reader, stacked(parts), None, opened)

    return lambda: _with_tags(finish(), format, paths, opened)


def _with_tags(load: _Load, format: Format, paths: list[str], opened: Sequence[object]) -> _Load:
    if not hasattr(format, "tags"):
        return load
    found = [format.tags(load.reader, path, item) for path, item in zip(paths, opened)]
    flaws = tuple(flaw for tags in found for flaw in tags.flaws)
    return load.with_header(load.part.header._replace(flaws=flaws, patient=found[0].patient))


def _require_sane_size(reader: ImageReader, paths: list[str]) -> None:
    """Refuse a header that would exhaust the memory, as a reader's base class parses it, before a subclass loads it."""
    base = builtin_base(type(reader))
    format = format_of(base) if base else None
    if base is None or format is None:
        return
    for path in filter(os.path.isfile, paths):
        try:
            plain = base()
            for part in format.describe(plain, path, format.open_file(plain, path)):
                require_within_limit(path, part.header)
        except (WrongSize, TooLarge):
            raise
        except Exception as error:  # the subclass may know better
            require_theirs(error)
            continue


def _open_really(reader: ImageReader, paths: list[str]) -> Callable[[], _Load]:
    get_data = real_loader.load(reader, paths)

    def finish() -> _Load:
        data = get_data()
        kind = kind_by_name(paths[0])
        transposed = isinstance(reader, PILReader) and getattr(reader, "reverse_indexing", False)
        return _Load(reader, part_of(paths[0], data, kind.name.lower() if kind else "other", transposed), data[0])

    return finish


def _monai_voxels(reader: ImageReader, paths: list[str]) -> np.ndarray:
    copy = cpu_copy(reader)
    return copy.get_data(copy.read(paths))[0]
