"""Inflates gzip data straight into an array, with ISA-L, which takes half the time of zlib."""

from __future__ import annotations

import numpy as np
from isal import igzip

_PIECE = 1 << 18  # bytes that are inflated at once, in a buffer that then stays in the cache


def inflate_into(array: np.ndarray, path: str, start: int = 0, offset: int = 0) -> int:
    """Fill an array from the stream at ``start`` in a file, after ``offset`` inflated bytes. Returns the bytes read."""
    with open(path, "rb") as file:
        file.seek(start)
        with igzip.open(file) as stream:
            stream.read(offset)
            room = array.reshape(-1, order="A").view(np.uint8)
            held = sum(stream.readinto(room[at : at + _PIECE]) for at in range(0, len(room), _PIECE))
            stream.read(1 << 20)  # reaches the checksum
    return held
