"""Reads the items that MONAI before 1.5.1 pickles into its caches, and runs no code that a file names."""

from __future__ import annotations

import pickle
import re
import zipfile
from io import BytesIO
from types import SimpleNamespace
from typing import Any

import torch

_DATA = re.compile(
    r"torch\.(_utils\._rebuild_tensor_v[23]|_tensor\._rebuild_from_type_v2|Tensor|Size|device|\w+Storage)"
    r"|torch\.(bool|u?int\d+|b?float\d+|complex\d+)|monai\.data\.meta_tensor\.MetaTensor"
    r"|numpy\.(_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer)|ndarray|dtype|u?int\d+|float\d+)"
    r"|monai\.utils\.enums\.[A-Z]\w+|collections\.OrderedDict|_codecs\.encode"
    r"|(builtins|__builtin__)\.(bytes|bytearray|complex|float|set|slice)"
)


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch.storage", "_load_from_bytes"):  # which would unpickle anything
            return _with_torch
        if "." in name or not _DATA.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return super().find_class(module, name)


def unpickled(content: bytes) -> Any:
    """What ``torch.save`` or ``pickle.dumps`` wrote. Raises where it holds anything but arrays and their metadata."""
    return _with_torch(content) if content.startswith(b"PK") else _DataUnpickler(BytesIO(content)).load()


def _with_torch(content: bytes) -> Any:
    if content.startswith(b"PK"):
        with zipfile.ZipFile(BytesIO(content)) as archive:
            if any(name.endswith("constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError("TorchScript is not plain data")
    pickler = SimpleNamespace(
        __name__="pickle", Unpickler=_DataUnpickler, load=lambda file, **options: _DataUnpickler(file, **options).load()
    )
    return torch.load(BytesIO(content), map_location="cpu", pickle_module=pickler, weights_only=False)
