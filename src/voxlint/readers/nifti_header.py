"""The common NIfTI-1 header, parsed without nibabel or NumPy. Every other one is left to ``nibabel_images``."""

from __future__ import annotations

import os
import zlib
from math import hypot, inf, isfinite, prod, sqrt
from struct import Struct
from typing import Any

from voxlint.model.affine import Affine, maps_agree
from voxlint.model.header import Header
from voxlint.readers.limits import MAX_DEFLATE_RATIO

_LENGTH = 352  # the header and its extension flag
_SIZE = b"\x5c\x01\0\0"  # with which a little-endian header starts
_TEMPLATE = 3  # from this code on, a form maps to an atlas, and so differs from the other by design
_PREFIX = 1024  # compressed bytes that hold it
_OPEN = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)  # a named pipe must not block
_LAYOUT = Struct("<40x8h14xh4x5f12x3f132x2h").unpack_from
_QUATERNION = Struct("<256x6f").unpack_from
_SFORM = Struct("<280x12f").unpack_from
_SINGLES = Struct("12f")
_TYPES = {
    2: ("uint8", 1), 4: ("int16", 2), 8: ("int32", 4), 16: ("float32", 4), 64: ("float64", 8), 256: ("int8", 1),
    512: ("uint16", 2), 768: ("uint32", 4), 1024: ("int64", 8), 1280: ("uint64", 8),
}  # fmt: skip
_HALF_TURN = 3 * 2.0**-23  # nibabel takes a quaternion's real part as zero when its square is within this


def quick_header(path: str) -> Header | None:
    """What a plain ``NibabelReader`` gives for a sound and ordinary .nii or .nii.gz; ``None`` for any other file."""
    start = _read_start(path)
    if start is None:
        return None
    raw, size, inflated_size = start
    if raw[:4] != _SIZE or raw[344:349] != b"n+1\0\0":
        return None
    fields = _LAYOUT(raw)
    rank = fields[0]
    code, qfac, dx, dy, dz, dt, offset, slope, intercept, qform_code, sform_code = fields[8:]
    shape = fields[1 : rank + 1]
    if not (1 < rank < 8 and code in _TYPES and min(shape) > 0 and 0 <= qform_code < 6 and 0 <= sform_code < 6):
        return None
    if not _LENGTH <= offset < inf or shape[0] == 27307:  # FreeSurfer's sign of a longer axis
        return None
    dtype, itemsize = _TYPES[code]
    end = int(offset) + prod(shape) * itemsize
    if inflated_size is None:
        is_whole = end <= size
    else:
        is_whole = end & 0xFFFFFFFF == inflated_size and end <= size * MAX_DEFLATE_RATIO
    if not is_whole:
        return None
    if (slope != 1.0 or intercept != 0.0) and slope and isfinite(slope):
        if not isfinite(intercept):
            return None
        dtype = "float64"
    zooms = (abs(dx) or 1.0, abs(dy) or 1.0, abs(dz) or 1.0, dt)
    affine = _affine(raw, rank, zooms, qfac, qform_code, sform_code) if isfinite(dx + dy + dz + dt) else None
    if affine is None:
        return None
    unused = _unused_form(raw, fields, affine) if qform_code and sform_code else None
    return Header(shape, dtype, affine, -1 if rank > 3 else None, "nifti", unused_form=unused)


def unused_form(path: str, affine: Affine) -> tuple[str, Affine] | None:
    """The one of a NIfTI-1 file's qform and sform that disagrees with the ``affine`` that a reader took from it."""
    raw = (_read_start(path) or (b"",))[0]
    return _unused_form(raw, _LAYOUT(raw), affine) if raw[:4] == _SIZE and len(raw) >= _LENGTH else None


def _unused_form(raw: bytes, fields: tuple[Any, ...], affine: Affine) -> tuple[str, Affine] | None:
    rank, size, (qfac, dx, dy, dz), (qform_code, sform_code) = fields[0], fields[1:4], fields[9:13], fields[-2:]
    if rank < 3 or not 0 < qform_code < _TEMPLATE or not 0 < sform_code < _TEMPLATE:
        return None
    sform, qform = _SFORM(raw), _qform(raw, (abs(dx) or 1.0, abs(dy) or 1.0, abs(dz) or 1.0), qfac)
    if qform is None or maps_agree(sform, qform, size):
        return None
    if maps_agree(affine, sform, size):
        return "qform", qform
    return ("sform", sform) if maps_agree(affine, qform, size) else None


def _read_start(path: str) -> tuple[bytes, int, int | None] | None:
    """A file's first bytes, inflated; its size; and if it is gzipped, the inflated size that its trailer states."""
    zipped = path.endswith(".nii.gz")
    if not (zipped or path.endswith(".nii")) or path[: -7 if zipped else -4][-1:] in "./\\":
        return None
    try:
        file = os.open(path, _OPEN)
        try:
            raw = os.read(file, _PREFIX)
            size = os.lseek(file, -4, os.SEEK_END) + 4
            if not zipped:
                return raw, size, None
            return zlib.decompressobj(31).decompress(raw, _LENGTH), size, int.from_bytes(os.read(file, 4), "little")
        finally:
            os.close(file)
    except (OSError, ValueError, zlib.error):
        return None


def _affine(
    raw: bytes, rank: int, zooms: tuple[float, ...], qfac: float, qform_code: int, sform_code: int
) -> Affine | None:
    """nibabel's choice of form, after MONAI has preferred the one that agrees with ``pixdim``."""
    sform = _SFORM(raw)
    if sform_code and (rank > 4 or _agrees(sform, zooms, rank)):
        return sform
    qform = _qform(raw, zooms, qfac)
    if qform is None:
        return None
    if sform_code:
        return _SINGLES.unpack(_SINGLES.pack(*qform)) if _agrees(qform, zooms, rank) else sform
    if qform_code and (rank > 4 or _agrees(qform, zooms, rank) or not _agrees(sform, zooms, rank)):
        return qform
    return None


def _agrees(affine: Affine, zooms: tuple[float, ...], rank: int) -> bool:
    """Whether an affine fits ``pixdim``. MONAI measures the leading ``rank`` columns, so in 4D the origin is one."""
    a, b, c, d, e, f, g, h, i, j, k, m = affine
    x, y, z, t = zooms
    if rank == 2:
        i = j = 0.0
    return (
        abs((hypot(a, e, i) or 1.0) - x) <= 1e-8 + 1e-5 * x
        and abs((hypot(b, f, j) or 1.0) - y) <= 1e-8 + 1e-5 * y
        and (rank < 3 or abs((hypot(c, g, k) or 1.0) - z) <= 1e-8 + 1e-5 * z)
        and (rank < 4 or abs(hypot(d, h, m, 1.0) - t) <= 1e-8 + 1e-5 * t)
    )


def _qform(raw: bytes, zooms: tuple[float, ...], qfac: float) -> Affine | None:
    b, c, d, x, y, z = _QUATERNION(raw)
    square = 1.0 - (b * b + c * c + d * d)
    if not square > -_HALF_TURN or max(zooms) > 1e30:
        return None
    a = sqrt(square) if square >= _HALF_TURN else 0.0
    s = 2.0 / (a * a + b * b + c * c + d * d)
    u, v, w = zooms[0], zooms[1], -zooms[2] if qfac == -1 else zooms[2]
    return (
        u * (1 - s * (c * c + d * d)), v * s * (b * c - a * d), w * s * (b * d + a * c), x,
        u * s * (b * c + a * d), v * (1 - s * (b * b + d * d)), w * s * (c * d - a * b), y,
        u * s * (b * d - a * c), v * s * (c * d + a * b), w * (1 - s * (b * b + c * c)), z,
    )  # fmt: skip
