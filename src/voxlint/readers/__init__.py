"""Reads what ``LoadImage`` would make of a file, from its header wherever that is enough."""

from voxlint.readers.errors import NotChecked, Pickled, TooLarge
from voxlint.readers.file_reader import FileReader
from voxlint.readers.limits import MAX_VOXEL_BYTES

__all__ = ["MAX_VOXEL_BYTES", "FileReader", "NotChecked", "Pickled", "TooLarge"]
