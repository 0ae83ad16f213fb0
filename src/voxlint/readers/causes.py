"""Turns a reader's failure into its cause: a missing file, a missing package, a wrong extension or damage."""

from __future__ import annotations

import os
import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import NamedTuple

from voxlint.model.header import Unreadable
from voxlint.model.privacy import private
from voxlint.readers.errors import NeedsLoading, NotChecked
from voxlint.runtime.errors import obstacle, require_theirs


class Kind(NamedTuple):
    """A file format: how it is recognised, and what MONAI needs to read it."""

    name: str
    suffixes: tuple[str, ...]
    signs: tuple[tuple[int, bytes], ...]  # an offset and the bytes found there
    reader: str  # the reader that suits it best
    package: str | None = None  # what MONAI needs to read it without being told a reader
    module: str = ""


_KINDS = (
    Kind("NIfTI", (".nii", ".nii.gz"), ((344, b"n+1\0"), (4, b"n+2\0")), "NibabelReader"),
    Kind("Analyze", (".hdr", ".img", ".hdr.gz", ".img.gz"), (), "NibabelReader", "itk", "itk"),
    Kind("MGH", (".mgz", ".mgh"), (), "NibabelReader"),
    Kind("NRRD", (".nrrd",), ((0, b"NRRD000"),), "NrrdReader", "pynrrd", "nrrd"),
    Kind("NRRD", (".nhdr",), (), "NrrdReader", "itk", "itk"),
    Kind("MetaImage", (".mha", ".mhd"), ((0, b"ObjectType"),), "ITKReader", "itk", "itk"),
    Kind("PNG", (".png",), ((0, b"\x89PNG"),), "PILReader", "pillow", "PIL"),
    Kind("JPEG", (".jpg", ".jpeg"), ((0, b"\xff\xd8\xff"),), "PILReader", "pillow", "PIL"),
    Kind("BMP", (".bmp",), (), "PILReader", "pillow", "PIL"),
    Kind("GIF", (".gif",), ((0, b"GIF8"),), "PILReader"),
    Kind("WebP", (".webp",), ((8, b"WEBP"),), "PILReader"),
    Kind("Netpbm", (".pbm", ".pgm", ".ppm"), (), "PILReader"),
    Kind("DICOM", (".dcm", ".dicom", ".ima"), ((128, b"DICM"),), "PydicomReader", "pydicom", "pydicom"),
    Kind("TIFF", (".tif", ".tiff"), ((0, b"II*\0"), (0, b"MM\0*")), "PILReader", "itk", "itk"),
    Kind("NumPy", (".npy",), ((0, b"\x93NUMPY"),), "NumpyReader"),
    Kind("zip", (".npz",), ((0, b"PK\x03\x04"),), "NumpyReader"),
    Kind("Git LFS pointer", (), ((0, b"version https://git-lfs"),), ""),
    Kind("AppleDouble", (), ((0, b"\0\x05\x16\x07"),), ""),
)
_UNKNOWN_TO_ITK = ("MGH", "GIF", "WebP", "Netpbm")
_DICOM = next(kind for kind in _KINDS if kind.name == "DICOM")


def kind_by_name(path: str) -> Kind | None:
    return next((kind for kind in _KINDS if path.lower().endswith(kind.suffixes)), None)


def require_file(path: str) -> None:
    """Raise for what no reader could load, whatever its format."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        if "\\" in path and os.path.exists(path.replace("\\", "/")):
            cause = "is written with backslashes, which only Windows takes to part folders"
            raise Unreadable(path, cause, fix="write the paths with '/', which every system takes") from None
        cause = "does not exist"
        if os.path.islink(path):
            cause = private(f"is a broken link to {os.readlink(path)}", "is a broken link")
        raise Unreadable(path, cause) from None
    except (OSError, ValueError) as error:
        raise Unreadable(path, "cannot be opened" + private(f": {getattr(error, 'strerror', error)}")) from None
    if not os.access(path, os.R_OK):
        raise Unreadable(path, "cannot be opened: permission denied")
    if stat.S_ISDIR(status.st_mode):
        return
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable(path, "is not a regular file")
    if not status.st_size:
        raise Unreadable(path, "is empty")


@contextmanager
def blaming(path: str, reader: str, opened: bool = False) -> Iterator[None]:
    """Turn whatever a library raises into ``Unreadable``. ``opened`` says that the reader knew the format."""
    try:
        yield
    except (Unreadable, NeedsLoading):
        raise
    except MemoryError:
        raise NotChecked(path, "was not checked: there is not enough memory to load it") from None
    except Exception as error:
        require_theirs(error)
        if why := obstacle(error):
            raise NotChecked(path, f"was not checked with {reader}: {why}") from None
        mismatch = None if opened else _mismatch(path, reader)
        raise mismatch or _failure(path, reader, error) from None


def without_reader(paths: Sequence[str]) -> Unreadable:
    """The error for files whose names no registered reader takes."""
    return mixed_formats(paths) or _mismatch(paths[0], "") or Unreadable(paths[0], "has no reader in MONAI")


def mixed_formats(paths: Sequence[str]) -> Unreadable | None:
    first = kind_by_name(paths[0])
    for path in paths[1:]:
        kind = kind_by_name(path)
        if first and kind and kind.reader != first.reader:
            return Unreadable(path, f"is {kind.name} in a list with {first.name}, and one reader must take them all")
    return None


def _failure(path: str, reader: str, error: Exception) -> Unreadable:
    if isinstance(error, EOFError):
        return Unreadable(path, "is truncated: it ends before its voxels do")
    if isinstance(error, FileNotFoundError) and error.filename not in (None, path):
        return _lost_data_file(path, error.filename)
    text = " ".join(str(error).split())[:300]
    if type(error).__name__ in ("error", "IsalError", "BadGzipFile", "BadZipFile"):
        return Unreadable(
            path, "is truncated or damaged: its compressed data cannot be unpacked" + private(f" ({text})")
        )
    fix = "correct that argument of the loading step, which hands those that it does not know to the reader"
    cause = f"cannot be read by MONAI's {reader}: {type(error).__name__}" + private(f": {text}")
    return Unreadable(path, cause, fix=fix if "unexpected keyword" in text else "")


def _lost_data_file(path: str, data_file: str) -> Unreadable:
    cause = private(f"needs the file {data_file}, which", "needs a file that") + " does not exist"
    return Unreadable(path, cause, fix="put the data file beside its header again: the two are one image")


def _mismatch(path: str, reader: str) -> Unreadable | None:
    """The error for a file whose content, name and reader do not belong together, if they do not."""
    named = kind_by_name(path)
    if os.path.isdir(path):
        if reader in ("", "ITKReader", "PydicomReader") and not named:
            return None if reader else _missing_package(path, _DICOM)
        return Unreadable(path, "is a folder, not a file")
    found, zipped, length = _kind_by_content(path)
    if found and found.name == "AppleDouble":
        fix = "leave the files whose names start with '._' out of the list"
        return Unreadable(path, "is a side file in which macOS keeps attributes, and no image", fix=fix)
    if found and not found.reader:
        return Unreadable(path, f"is a {found.name}, not the image itself: run 'git lfs pull'")
    if found and (named.name != found.name if named else found is not _DICOM):
        suffix = found.suffixes[-1 if zipped else 0]
        return Unreadable(path, f"has the wrong extension: it holds {found.name} data ({suffix})")
    kind = named or found
    if kind is None:
        return Unreadable(path, "is in no format that MONAI's installed readers know")
    if kind.name == "NIfTI":
        if zipped != path.lower().endswith(".gz"):
            return Unreadable(path, f"has the wrong extension: it is {'' if zipped else 'not '}compressed with gzip")
        if not found and length < 348:
            return Unreadable(path, "is truncated or damaged: it ends before a NIfTI header does")
    if reader == kind.reader or (reader == "ITKReader" and kind.name not in _UNKNOWN_TO_ITK):
        is_foreign = kind.signs and not found and kind.name in ("NIfTI", "NRRD", "PNG", "JPEG", "DICOM")
        return Unreadable(path, f"is not a {kind.name} file, or its header is damaged") if is_foreign else None
    cause = f"is {kind.name}, which the reader that MONAI picks for it does not read"
    fix = f"pass reader='{kind.reader}' to the step that loads it"
    return _missing_package(path, kind) or Unreadable(path, cause, fix=fix)


def _missing_package(path: str, kind: Kind) -> Unreadable | None:
    if kind.package is None or find_spec(kind.module):
        return None
    other = f", or reader='{kind.reader}'" if kind.package == "itk" and kind.reader != "ITKReader" else ""
    return Unreadable(path, f"needs the package {kind.package}{other}, for MONAI to read {kind.name}", kind.package)


def _kind_by_content(path: str) -> tuple[Kind | None, bool, int]:
    """The format that the first bytes show, whether they are gzipped, and how many there are."""
    start = b""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        start = file.read(4096)
    zipped = start.startswith(b"\x1f\x8b")
    if zipped:
        with suppress(zlib.error):
            start = zlib.decompressobj(31).decompress(start, 352)
    found = next((kind for kind in _KINDS for offset, sign in kind.signs if start.startswith(sign, offset)), None)
    return found, zipped, len(start)
