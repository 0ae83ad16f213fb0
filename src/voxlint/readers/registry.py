"""Which module stands in for which of MONAI's readers."""

from __future__ import annotations

from importlib import import_module
from typing import Protocol, cast

from monai.data import ImageReader

from voxlint.readers.parts import Part

_MODULES = {
    "NibabelReader": "nibabel_images",
    "NumpyReader": "numpy_arrays",
    "PILReader": "pictures",
    "NrrdReader": "nrrd_files",
    "PydicomReader": "dicom",
    "NvImgCodecPydicomReader": "dicom",
    "ITKReader": "itk_images",
}


class Format(Protocol):
    """A reader's two stages, without the voxels. Either may raise ``NeedsLoading``.

    A module may also have ``voxels(reader, paths, opened, narrow)``, which is faster than MONAI or gives ``None``, and
    for DICOM ``tags(reader, path, opened)``, where ``opened`` is ``None`` if the file had to be loaded.
    """

    def open_file(self, reader: ImageReader, path: str) -> object:
        """Open a file. Raises where ``reader.read`` would, after which MONAI may try another reader."""

    def describe(self, reader: ImageReader, path: str, opened: object, /) -> list[Part]:
        """Describe the arrays of an opened file. Raises where ``reader.get_data`` would, which is final."""


def builtin_name(kind: type) -> str | None:
    """The name of one of MONAI's readers; ``None`` for a user's reader, subclasses included."""
    return kind.__name__ if kind.__module__ == "monai.data.image_reader" and kind.__name__ in _MODULES else None


def builtin_base(kind: type) -> type | None:
    return next(filter(builtin_name, kind.__mro__), None)


def format_of(kind: type) -> Format | None:
    name = builtin_name(kind)
    return cast(Format, import_module(f"voxlint.readers.{_MODULES[name]}")) if name else None
